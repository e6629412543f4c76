//! From a request and a job's needs to the place where it runs.

use std::sync::Arc;

use tabmill_base::memory::size;
use tabmill_base::{Context, Error, ErrorKind, Result};

use crate::cost::{self, Forecast, Work};
use crate::probe::{self, SelfTest};
use crate::request::Request;
use crate::{Gpu, Placement, Seat};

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
}

/// A request that this host can serve. The default is the CPU.
#[derive(Clone, Default)]
pub struct Policy {
    request: Option<Request>,
    /// The GPU that it allows; or under `auto`, why there is none.
    gpu: Option<Result<Arc<Gpu>, String>>,
}

impl Policy {
    /// Accepts or refuses `device`, else `TABMILL_DEVICE`, else `cpu`. Call it before reading data.
    pub fn new(device: Option<&str>, self_test: SelfTest) -> Result<Self> {
        let answer = |name: &str| {
            let request = name.parse()?;
            match (request != Request::Cpu).then(|| probe::first(request, self_test)) {
                Some(Err(problem)) if request != Request::Auto => Err(refusal(request, &problem)),
                gpu => Ok(Self { request: Some(request), gpu }),
            }
        };
        match (device, std::env::var("TABMILL_DEVICE").ok().filter(|name| !name.is_empty())) {
            (Some(name), _) => answer(name),
            (None, Some(name)) => answer(&name).map_err(|error| error.within("TABMILL_DEVICE")),
            (None, None) => Ok(Self::default()),
        }
    }

    /// `cpu`, `auto`, or the GPU that it settled on.
    pub fn device(&self) -> String {
        match (self.request, &self.gpu) {
            (Some(Request::Auto), _) => Request::Auto.to_string(),
            (_, Some(Ok(gpu))) => gpu.name(),
            _ => Request::Cpu.to_string(),
        }
    }

    /// Decides where one learner's job runs.
    pub fn place(
        &self,
        learner: &str,
        demand: &Demand,
        context: &Context<'_>,
    ) -> Result<(Placement, Seat)> {
        let (seat, reason) = self.seat(demand, context.threads())?;
        let placement = Placement {
            name: learner.to_owned(),
            device: seat.gpu().map_or(Request::Cpu.to_string(), |gpu| gpu.name()),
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
        let on_cpu = |reason: &str| Ok((Seat::default(), reason.to_owned()));
        match (&demand.home, self.request, &self.gpu) {
            (Some(home), Some(request), _) if !request.allows(home.back_end, home.index) => {
                let home = home.name();
                Err(refusal(request, &format!("the bins are on {home}. Choose that device")))
            }
            (Some(home), ..) => insist(home, "the bins are there"),
            (_, None, _) => on_cpu("the default device"),
            (_, _, None) => on_cpu("as requested"),
            (_, _, Some(Err(problems))) => {
                on_cpu(&format!("chosen by auto, as no GPU is usable: {problems}"))
            }
            (_, Some(Request::Auto), Some(Ok(gpu))) => Ok(choose(gpu, demand, threads)),
            (_, _, Some(Ok(gpu))) => insist(gpu, "as requested"),
        }
    }
}

fn choose(gpu: &Arc<Gpu>, demand: &Demand, threads: usize) -> (Seat, String) {
    let forecast = Forecast::new(&demand.works, gpu.kind, &cost::timings(gpu), threads);
    let (name, ratio) = (gpu.name(), forecast.cpu / forecast.gpu.max(f64::MIN_POSITIVE));
    let basis = if forecast.is_measured { "by this host's timings" } else { "by estimate" };
    let (seat, why) = match obstacle(gpu, demand) {
        Some(problem) => (Seat::default(), format!("{name} cannot be used: {problem}")),
        None if ratio > 1.0 => {
            (Seat::trying(gpu), format!("{basis} its part is {ratio:.1} times as fast there"))
        }
        None => (Seat::default(), format!("{basis} {name} is no faster for a job of this size")),
    };
    (seat, format!("chosen by auto, as {why}"))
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
