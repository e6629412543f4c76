//! From a request and a job's needs to the place where it runs.

use std::sync::Arc;

use tabmill_base::memory::size;
use tabmill_base::{Context, Error, ErrorKind, Result};

use crate::auto::Auto;
use crate::cost::Work;
use crate::request::Request;
use crate::{Berth, Gpu, KernelSet, Placement, Seat, probe};

/// What a job needs, as far as its shape tells.
#[derive(Default)]
pub struct Demand {
    /// The bytes that it would take on the CPU.
    pub cpu_bytes: usize,
    /// The bytes that it would take on a GPU.
    pub gpu_bytes: usize,
    /// The parts of it that a GPU would do.
    pub works: Vec<Work>,
    /// The GPU that has its data, if the host does not.
    pub home: Option<Arc<Gpu>>,
    /// The kernels that it would run there; none if no GPU could do any of it.
    pub kernels: Vec<&'static KernelSet>,
    /// What the plan should add about how the job is done.
    pub explain: Option<Explain>,
    /// How it finds its own device, if it is another library's.
    pub own_choice: Option<OwnChoice>,
}

impl Demand {
    /// Why it does not fit the GPU now, if that is known.
    pub(crate) fn memory_shortage(&self, gpu: &Gpu) -> Option<String> {
        let free = size(gpu.free_bytes().filter(|&free| free < self.gpu_bytes)?);
        let needed = size(self.gpu_bytes);
        Some(format!("about {needed} of its memory is needed, and {free} is free. Free some"))
    }
}

/// Given the device as the user asked for it.
pub type OwnChoice = Box<dyn Fn(&str) -> Result<Berth>>;

/// Given the GPU that a job got, if any.
pub type Explain = Box<dyn Fn(Option<&Arc<Gpu>>) -> String>;

/// A request that this host can serve. It keeps its GPU open. The default is the CPU.
#[derive(Clone, Default)]
pub struct Policy(Option<Answer>);

#[derive(Clone)]
enum Answer {
    Cpu,
    Auto(Arc<Auto>),
    Gpu(Request, Arc<Gpu>),
}

impl Policy {
    /// Accepts or refuses `device`, else `TABMILL_DEVICE`, else `cpu`. Call it before reading data.
    /// A GPU is refused if all of the `wanted` kernels fail their self-tests there.
    pub fn new(device: Option<&str>, wanted: &[&'static KernelSet]) -> Result<Self> {
        let answer = |name: &str| match name.parse()? {
            Request::Cpu => Ok(Answer::Cpu),
            Request::Auto => Ok(Answer::Auto(Arc::default())),
            request => match probe::open_first(request, wanted) {
                Ok(gpu) => Ok(Answer::Gpu(request, gpu)),
                Err(problem) => Err(refusal(request, &problem)),
            },
        };
        let variable = std::env::var("TABMILL_DEVICE").ok().filter(|name| !name.is_empty());
        let by_variable =
            || Some(answer(&variable?).map_err(|error| error.within("TABMILL_DEVICE")));
        device.map(answer).or_else(by_variable).transpose().map(Self)
    }

    /// `cpu`, `auto`, or the GPU that it settled on.
    pub fn device(&self) -> String {
        match &self.0 {
            None | Some(Answer::Cpu) => Request::Cpu.to_string(),
            Some(Answer::Auto(_)) => Request::Auto.to_string(),
            Some(Answer::Gpu(_, gpu)) => gpu.name(),
        }
    }

    /// The device as the user asked for it.
    pub fn request(&self) -> String {
        match &self.0 {
            Some(Answer::Gpu(request, _)) => request.to_string(),
            _ => self.device(),
        }
    }

    /// Fails if a GPU was asked for, which a `learner` cannot use.
    pub fn allow_cpu(&self, learner: &str) -> Result<()> {
        match &self.0 {
            Some(Answer::Gpu(_, gpu)) => Err(refusal(
                gpu.name(),
                &format!("{learner} has no GPU kernels. Choose cpu or auto"),
            )),
            _ => Ok(()),
        }
    }

    /// Decides where one learner's job runs.
    pub fn place(
        &self,
        learner: &str,
        demand: &Demand,
        context: &Context<'_>,
    ) -> Result<(Placement, Seat)> {
        let berth = demand.own_choice.as_ref().map(|choose| choose(&self.request())).transpose()?;
        let (mut seat, mut reason) = match &berth {
            Some(own) if self.0.is_some() => (Seat::default(), own.reason.clone()),
            _ => self.seat(demand, context.threads())?,
        };
        seat.request = Some(self.request());
        if let Some(explain) = &demand.explain {
            reason = format!("{reason}; {}", explain(seat.gpu()));
        }
        let device = berth.map(|own| own.device).or_else(|| Some(seat.gpu()?.name()));
        let placement = Placement {
            name: learner.to_owned(),
            device: device.unwrap_or(Request::Cpu.to_string()),
            hardware: seat.gpu().map(|gpu| gpu.adapter.found.model.clone()),
            reason,
            memory: seat.gpu().map_or(demand.cpu_bytes, |_| demand.gpu_bytes) as u64,
            threads: context.threads(),
            simd: context.simd.name().to_owned(),
        };
        Ok((placement, seat))
    }

    fn seat(&self, demand: &Demand, threads: usize) -> Result<(Seat, String)> {
        let elsewhere = |request: Request, home: &Gpu| {
            Err(refusal(request, &format!("the bins are on {}. Choose that device", home.name())))
        };
        match (&demand.home, &self.0) {
            (Some(home), Some(Answer::Cpu)) => elsewhere(Request::Cpu, home),
            (Some(home), Some(Answer::Gpu(request, _)))
                if !request.allows(home.adapter.back_end, home.adapter.index) =>
            {
                elsewhere(*request, home)
            }
            (Some(home), _) => insist(home, demand, "the bins are there"),
            (_, None) => Ok((Seat::default(), "the default device".to_owned())),
            (_, Some(Answer::Cpu)) => Ok((Seat::default(), "as requested".to_owned())),
            _ if demand.kernels.is_empty() => {
                Ok((Seat::default(), "it has no GPU kernels".to_owned()))
            }
            (_, Some(Answer::Gpu(_, gpu))) => insist(gpu, demand, "as requested"),
            (_, Some(Answer::Auto(auto))) => {
                let (seat, why) =
                    auto.choose(demand, threads).unwrap_or_else(|why| (Seat::default(), why));
                Ok((seat, format!("chosen by auto, as {why}")))
            }
        }
    }
}

/// A seat on a GPU that was asked for. Kernels that fail there leave their family to the CPU, as if
/// it had none: [`Policy::new`] has refused a run in which that would be all of them.
fn insist(gpu: &Arc<Gpu>, demand: &Demand, reason: &str) -> Result<(Seat, String)> {
    let failed = gpu.adapter.failed_self_tests(gpu, &demand.kernels);
    let failed = failed.map_err(|problem| refusal(gpu.name(), &problem.to_string()))?;
    let (mut seat, reason) = match failed.first() {
        Some((_, problem)) if failed.len() == demand.kernels.len() => {
            (Seat::default(), format!("{} cannot be used: {}", gpu.name(), problem.cause))
        }
        _ => match demand.memory_shortage(gpu) {
            Some(problem) => return Err(refusal(gpu.name(), &problem)),
            None => (Seat::on(gpu), reason.to_owned()),
        },
    };
    seat.failed_self_tests = failed;
    Ok((seat, reason))
}

fn refusal(device: impl std::fmt::Display, problem: &str) -> Error {
    Error::new(ErrorKind::Device, format!("cannot use the device {device}: {problem}"))
}
