//! How long work would take on the CPU and on a GPU: by estimate, or as measured on this host.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tabmill_base::file::write_atomically;
use tabmill_base::{Error, ErrorKind, Result};

use crate::adapter::Adapter;
use crate::gpu::Kind;

/// Threads share memory bandwidth, so speed grows about as this power of their number.
const THREAD_SCALING: f64 = 0.8;

/// The seconds of one call, as a function of its size.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    /// What any call takes.
    pub fixed: f64,
    /// What each unit adds.
    pub per_unit: f64,
}

impl Line {
    const FREE: Self = Self { fixed: 0.0, per_unit: 0.0 };

    /// From the microseconds of a call, and the nanoseconds of a unit.
    pub const fn of_microseconds(call: f64, unit_nanoseconds: f64) -> Self {
        Self { fixed: call * 1e-6, per_unit: unit_nanoseconds * 1e-9 }
    }

    /// The line through two pairs of units and seconds, with no negative part.
    pub fn through([(few, quick), (many, slow)]: [(f64, f64); 2]) -> Self {
        let per_unit = ((slow - quick) / (many - few)).max(0.0);
        Self { fixed: (quick - per_unit * few).max(0.0), per_unit }
    }
}

/// What one kernel is taken to cost until it is measured. The GPUs' lines include the host's part.
pub struct Cost {
    /// The family and the kernel, such as `boost.histogram`.
    pub kernel: &'static str,
    /// What its size is counted in.
    pub unit: &'static str,
    /// On one thread.
    pub cpu: Line,
    /// On a GPU that has its own memory.
    pub discrete: Line,
    /// On one that shares the host's.
    pub integrated: Line,
}

const fn start_cost(step: &'static str, seconds: f64) -> Cost {
    let gpu = Line { fixed: seconds, per_unit: 0.0 };
    Cost { kernel: step, unit: "", cpu: Line::FREE, discrete: gpu, integrated: gpu }
}

/// Loading a driver and listing its GPUs, once in a process.
pub(crate) static DRIVER_START: Cost = start_cost("start.driver", 0.2);
/// Making a context and releasing it, unless something keeps the GPU open.
pub(crate) static OPEN_AND_CLOSE: Cost = start_cost("start.open_and_close", 0.4);
/// Loading and testing one set of kernels, once in a process.
pub(crate) static SELF_TEST: Cost = start_cost("start.self_test", 0.05);

/// Those three, as they were measured.
pub(crate) struct StartTimes {
    pub driver: Duration,
    pub open_and_close: Duration,
    pub self_test: Duration,
}

impl StartTimes {
    pub fn timings(&self) -> [Timing; 3] {
        let timing = |cost: &Cost, time: Duration| {
            Timing::new(cost, 1, [Line::FREE, Line { fixed: time.as_secs_f64(), per_unit: 0.0 }])
        };
        [
            timing(&DRIVER_START, self.driver),
            timing(&OPEN_AND_CLOSE, self.open_and_close),
            timing(&SELF_TEST, self.self_test),
        ]
    }
}

/// How much a job uses one kernel.
#[derive(Clone, Copy)]
pub struct Work {
    /// The kernel.
    pub cost: &'static Cost,
    /// How often it is called.
    pub calls: f64,
    /// The sizes of all calls together.
    pub units: f64,
}

/// One kernel as it was measured.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timing {
    #[serde(flatten)]
    crossover: Crossover,
    threads: usize,
    cpu: Line,
    gpu: Line,
}

/// The size of a call from which a GPU was measured to be quicker than the CPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Crossover {
    /// The family and the kernel, such as `boost.histogram`.
    pub kernel: String,
    /// What its size is counted in.
    pub unit: String,
    /// `None` if large calls are not quicker there.
    pub from: Option<u64>,
}

impl Timing {
    /// The lines of the kernel that `cost` describes, with the CPU's on so many `threads`.
    pub fn new(cost: &Cost, threads: usize, [cpu, gpu]: [Line; 2]) -> Self {
        let gain = cpu.per_unit - gpu.per_unit;
        let from = (gain > 0.0).then(|| ((gpu.fixed - cpu.fixed) / gain) as u64);
        let crossover = Crossover { kernel: cost.kernel.into(), unit: cost.unit.into(), from };
        Self { crossover, threads, cpu, gpu }
    }

    /// The steps of starting have no size, and so none.
    pub(crate) fn crossover(self) -> Option<Crossover> {
        Some(self.crossover).filter(|crossover| !crossover.unit.is_empty())
    }
}

/// The seconds that a job is expected to take.
pub(crate) struct Forecast {
    pub cpu: f64,
    pub gpu: f64,
    pub is_measured: bool,
}

impl Forecast {
    pub fn new(works: &[Work], kind: Kind, timings: &[Timing], threads: usize) -> Self {
        let mut forecast = Self { cpu: 0.0, gpu: 0.0, is_measured: true };
        for &Work { cost, calls, units } in works {
            let timing = timings.iter().find(|timing| timing.crossover.kernel == cost.kernel);
            let (cpu, timed_threads, gpu) = match (timing, kind) {
                (Some(timing), _) => (timing.cpu, timing.threads, timing.gpu),
                (None, Kind::Discrete) => (cost.cpu, 1, cost.discrete),
                (None, Kind::Integrated) => (cost.cpu, 1, cost.integrated),
                // It does the CPU's work on the CPU, with a GPU's overheads.
                (None, Kind::Software) => {
                    let per_unit = cost.cpu.per_unit + cost.integrated.per_unit;
                    (cost.cpu, 1, Line { per_unit, ..cost.integrated })
                }
            };
            let speed = (threads as f64 / timed_threads as f64).powf(THREAD_SCALING);
            forecast.cpu += calls * cpu.fixed + units * cpu.per_unit / speed;
            forecast.gpu += calls * gpu.fixed + units * gpu.per_unit;
            forecast.is_measured &= timing.is_some();
        }
        forecast
    }
}

/// Whether the quickest kind of GPU, or any that was timed here, would beat the CPU.
pub(crate) fn any_gpu_could_win(works: &[Work], threads: usize) -> bool {
    read_cache().into_values().chain([Vec::new()]).any(|timings| {
        let forecast = Forecast::new(works, Kind::Discrete, &timings, threads);
        forecast.gpu < forecast.cpu
    })
}

/// Timings by GPU. A cache that cannot be read counts as empty.
type Cache = BTreeMap<String, Vec<Timing>>;

/// Another version has other kernels.
fn cache_path() -> Option<PathBuf> {
    let name = concat!("timings-", env!("CARGO_PKG_VERSION"), ".json");
    let own = std::env::var_os("TABMILL_CACHE_DIR").filter(|folder| !folder.is_empty());
    Some(own.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("tabmill")))?.join(name))
}

fn read_cache() -> Cache {
    let read = || serde_json::from_slice(&std::fs::read(cache_path()?).ok()?).ok();
    read().unwrap_or_default()
}

fn key(adapter: &Adapter) -> String {
    format!("{} {}", adapter.back_end.name(), adapter.found.model)
}

pub(crate) fn timings(adapter: &Adapter) -> Vec<Timing> {
    read_cache().remove(&key(adapter)).unwrap_or_default()
}

pub(crate) fn remember(adapter: &Adapter, timings: Vec<Timing>) -> Result<()> {
    let refuse = |cause: String| {
        let message =
            format!("cannot keep the timings: {cause}. Set TABMILL_CACHE_DIR to a folder");
        Error::new(ErrorKind::System, message)
    };
    let path = cache_path().ok_or_else(|| refuse("there is no folder for caches".to_owned()))?;
    let folder = path.parent().unwrap_or(&path);
    std::fs::create_dir_all(folder).map_err(|e| refuse(format!("{}: {e}", folder.display())))?;
    let mut cache = read_cache();
    cache.insert(key(adapter), timings);
    write_atomically(&path, |out| Ok(serde_json::to_writer_pretty(out, &cache)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn line(fixed: f64, per_unit: f64) -> Line {
        Line { fixed, per_unit }
    }

    static COST: Cost = Cost {
        kernel: "k",
        unit: "rows",
        cpu: line(0.0, 1.0),
        discrete: line(90.0, 0.1),
        integrated: line(90.0, 0.5),
    };

    fn prefers_gpu(units: f64, kind: Kind, timings: &[Timing], threads: usize) -> bool {
        let forecast =
            Forecast::new(&[Work { cost: &COST, calls: 1.0, units }], kind, timings, threads);
        forecast.gpu < forecast.cpu
    }

    #[test]
    fn the_estimate_follows_the_size_the_kind_and_the_threads() {
        assert!(!prefers_gpu(99.0, Kind::Discrete, &[], 1));
        assert!(prefers_gpu(101.0, Kind::Discrete, &[], 1));
        assert!(!prefers_gpu(101.0, Kind::Integrated, &[], 1));
        assert!(!prefers_gpu(101.0, Kind::Discrete, &[], 2));
        assert!(!prefers_gpu(1e12, Kind::Software, &[], 1));
    }

    #[test]
    fn a_measurement_replaces_the_estimate_and_its_crossover_is_where_the_choice_turns() {
        let lines =
            [[(10.0, 40.0), (20.0, 80.0)], [(10.0, 80.0), (20.0, 100.0)]].map(Line::through);
        let timings = [Timing::new(&COST, 4, lines)];
        assert_eq!(timings[0].crossover.from, Some(30));
        assert_eq!(
            [29.0, 31.0].map(|n| prefers_gpu(n, Kind::Software, &timings, 4)),
            [false, true]
        );
        assert_eq!(Timing::new(&COST, 4, [lines[1], lines[0]]).crossover.from, None);
    }
}
