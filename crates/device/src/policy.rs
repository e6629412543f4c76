//! From a request and a job's needs to the place where it runs.

use std::sync::Arc;

use tabmill_base::memory::size;
use tabmill_base::{Context, Error, ErrorKind, Result};

use crate::cost::{self, Forecast, Work};
use crate::probe::{self, SelfTest};
use crate::request::Request;
use crate::{Berth, Gpu, Placement, Seat};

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
    /// Whether no GPU could do any of it.
    pub is_cpu_only: bool,
    /// What the plan should add about how the job is done.
    pub explain: Option<Explain>,
    /// How it finds its own device, if it is another library's.
    pub own_choice: Option<OwnChoice>,
}

/// Given the device as the user asked for it.
pub type OwnChoice = Box<dyn Fn(&str) -> Result<Berth>>;

/// Given the GPU that a job got, if any.
pub type Explain = Box<dyn Fn(Option<&Arc<Gpu>>) -> String>;

/// A request that this host can serve. The default is the CPU.
#[derive(Clone, Default)]
pub struct Policy(Option<Answer>);

#[derive(Clone)]
enum Answer {
    Cpu,
    /// It starts no driver until a job is large enough.
    Auto(SelfTest),
    Gpu(Request, Arc<Gpu>),
}

impl Policy {
    /// Accepts or refuses `device`, else `TABMILL_DEVICE`, else `cpu`. Call it before reading data.
    pub fn new(device: Option<&str>, self_test: SelfTest) -> Result<Self> {
        let answer = |name: &str| match name.parse()? {
            Request::Cpu => Ok(Answer::Cpu),
            Request::Auto => Ok(Answer::Auto(self_test)),
            request => match probe::first(request, self_test) {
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
            hardware: seat.gpu().map(|gpu| gpu.model.clone()),
            reason,
            memory: seat.gpu().map_or(demand.cpu_bytes, |_| demand.gpu_bytes) as u64,
            threads: context.threads(),
            simd: context.simd.name().to_owned(),
        };
        Ok((placement, seat))
    }

    fn seat(&self, demand: &Demand, threads: usize) -> Result<(Seat, String)> {
        let insist = |gpu: &Arc<Gpu>, reason: &str| match obstacle(gpu, demand) {
            Some(problem) => Err(refusal(gpu.name(), &problem)),
            None => Ok((Seat::on(gpu), reason.to_owned())),
        };
        let elsewhere = |request: Request, home: &Gpu| {
            Err(refusal(request, &format!("the bins are on {}. Choose that device", home.name())))
        };
        match (&demand.home, &self.0) {
            (Some(home), Some(Answer::Cpu)) => elsewhere(Request::Cpu, home),
            (Some(home), Some(Answer::Gpu(request, _)))
                if !request.allows(home.back_end, home.index) =>
            {
                elsewhere(*request, home)
            }
            (Some(home), _) => insist(home, "the bins are there"),
            (_, None) => Ok((Seat::default(), "the default device".to_owned())),
            (_, Some(Answer::Cpu)) => Ok((Seat::default(), "as requested".to_owned())),
            _ if demand.is_cpu_only => Ok((Seat::default(), "it has no GPU kernels".to_owned())),
            (_, Some(Answer::Gpu(_, gpu))) => insist(gpu, "as requested"),
            (_, Some(Answer::Auto(self_test))) => {
                let (seat, why) = choose(demand, threads, *self_test)
                    .unwrap_or_else(|why| (Seat::default(), why));
                Ok((seat, format!("chosen by auto, as {why}")))
            }
        }
    }
}

/// A seat on a GPU and the reason, or the reason against.
fn choose(demand: &Demand, threads: usize, self_test: SelfTest) -> Result<(Seat, String), String> {
    if !cost::any_gpu_could_win(&demand.works, threads) {
        return Err("no GPU is expected to be faster for a job of this size".to_owned());
    }
    let gpu =
        probe::first(Request::Auto, self_test).map_err(|why| format!("no GPU is usable: {why}"))?;
    let forecast = Forecast::new(&demand.works, gpu.kind, &cost::timings(&gpu), threads);
    let (name, ratio) = (gpu.name(), forecast.cpu / forecast.gpu.max(f64::MIN_POSITIVE));
    let basis = if forecast.is_measured { "by this host's timings" } else { "by estimate" };
    match obstacle(&gpu, demand) {
        Some(problem) => Err(format!("{name} cannot be used: {problem}")),
        None if ratio > 1.0 => {
            Ok((Seat::trying(&gpu), format!("{basis} its part is {ratio:.1} times as fast there")))
        }
        None => Err(format!("{basis} {name} is no faster for a job of this size")),
    }
}

fn obstacle(gpu: &Gpu, demand: &Demand) -> Option<String> {
    probe::lapse(gpu).map(|problem| problem.to_string()).or_else(|| {
        let free = gpu.free_bytes().filter(|&free| free < demand.gpu_bytes)?;
        let (needed, free) = (size(demand.gpu_bytes), size(free));
        Some(format!("about {needed} of its memory is needed, and {free} is free. Free some"))
    })
}

fn refusal(device: impl std::fmt::Display, problem: &str) -> Error {
    Error::new(ErrorKind::Device, format!("cannot use the device {device}: {problem}"))
}
