//! The cost model: how long work would take on the CPU and on a GPU, by estimate or as measured.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::driver::GpuKind;

/// Threads share memory bandwidth, so speed grows about as this power of their number.
const THREAD_SCALING: f64 = 0.8;

/// The seconds of one call, as a linear function of its size.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LinearCost {
    /// The seconds of any call, however small.
    pub fixed: f64,
    /// The seconds that each unit of size adds.
    pub per_unit: f64,
}
/// The time that one call of a kernel took.
#[derive(Clone, Copy, Debug)]
pub struct Measurement {
    /// The units of work in the call.
    pub units: f64,
    /// Its duration.
    pub seconds: f64,
}

impl LinearCost {
    const FREE: Self = Self { fixed: 0.0, per_unit: 0.0 };

    /// Builds it from the microseconds of a call, and the nanoseconds of a unit.
    pub const fn from_microseconds(call: f64, unit_nanoseconds: f64) -> Self {
        Self { fixed: call * 1e-6, per_unit: unit_nanoseconds * 1e-9 }
    }

    /// Fits it to a small and a large call, clamping both coefficients at zero.
    pub fn from_measurements(small: Measurement, large: Measurement) -> Self {
        let per_unit = ((large.seconds - small.seconds) / (large.units - small.units)).max(0.0);
        Self { fixed: (small.seconds - per_unit * small.units).max(0.0), per_unit }
    }
}

/// The assumed cost of one kernel, until it is measured. A GPU's cost includes the host's part.
pub struct Cost {
    /// The family and the kernel, such as `boost.histogram`.
    pub kernel: &'static str,
    /// The unit that a call's size is counted in.
    pub unit: &'static str,
    /// The cost on one CPU thread.
    pub cpu: LinearCost,
    /// The cost on a GPU that has its own memory.
    pub discrete: LinearCost,
    /// The cost on a GPU that shares the host's memory.
    pub integrated: LinearCost,
}

const fn start_cost(step: &'static str, seconds: f64) -> Cost {
    let gpu = LinearCost { fixed: seconds, per_unit: 0.0 };
    Cost { kernel: step, unit: "", cpu: LinearCost::FREE, discrete: gpu, integrated: gpu }
}

/// Loading a driver and listing its GPUs, once in a process.
pub(crate) static DRIVER_START: Cost = start_cost("start.driver", 0.2);
/// Making a context and releasing it, unless something keeps the GPU open.
pub(crate) static OPEN_AND_CLOSE: Cost = start_cost("start.open_and_close", 0.4);
/// Loading and testing one set of kernels, once in a process.
pub(crate) static SELF_TEST: Cost = start_cost("start.self_test", 0.05);

/// The measured times of the three start-up steps above.
pub(crate) struct StartTimes {
    pub driver: Duration,
    pub open_and_close: Duration,
    pub self_test: Duration,
}

impl StartTimes {
    pub fn timings(&self) -> [Timing; 3] {
        let timing = |cost: &Cost, time: Duration| {
            Timing::new(
                cost,
                1,
                LinearCost::FREE,
                LinearCost { fixed: time.as_secs_f64(), per_unit: 0.0 },
            )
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
pub struct Workload {
    /// The kernel's cost.
    pub cost: &'static Cost,
    /// How often it is called.
    pub calls: f64,
    /// The sizes of all calls together.
    pub units: f64,
}

/// The measured cost of one kernel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timing {
    #[serde(flatten)]
    crossover: Crossover,
    threads: usize,
    cpu: LinearCost,
    gpu: LinearCost,
}

/// The size of a call from which a GPU was measured to be quicker than the CPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Crossover {
    /// The family and the kernel, such as `boost.histogram`.
    pub kernel: String,
    /// The unit that a call's size is counted in.
    pub unit: String,
    /// The size, or `None` if even large calls are not faster on the GPU.
    pub from: Option<u64>,
}

impl Timing {
    /// Records the kernel that `cost` describes, whose CPU version was timed on `threads` threads.
    pub fn new(cost: &Cost, threads: usize, cpu: LinearCost, gpu: LinearCost) -> Self {
        let gain = cpu.per_unit - gpu.per_unit;
        let from = (gain > 0.0).then(|| ((gpu.fixed - cpu.fixed) / gain) as u64);
        let crossover = Crossover { kernel: cost.kernel.into(), unit: cost.unit.into(), from };
        Self { crossover, threads, cpu, gpu }
    }

    /// Returns `None` for a start-up step, which has no size.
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
    pub fn new(workloads: &[Workload], kind: GpuKind, timings: &[Timing], threads: usize) -> Self {
        let mut forecast = Self { cpu: 0.0, gpu: 0.0, is_measured: true };
        for &Workload { cost, calls, units } in workloads {
            let timing = timings.iter().find(|timing| timing.crossover.kernel == cost.kernel);
            let (cpu, timed_threads, gpu) = match (timing, kind) {
                (Some(timing), _) => (timing.cpu, timing.threads, timing.gpu),
                (None, GpuKind::Discrete) => (cost.cpu, 1, cost.discrete),
                (None, GpuKind::Integrated) => (cost.cpu, 1, cost.integrated),
                // A software GPU does the CPU's work on the CPU, with a GPU's overheads.
                (None, GpuKind::Software) => {
                    let per_unit = cost.cpu.per_unit + cost.integrated.per_unit;
                    (cost.cpu, 1, LinearCost { per_unit, ..cost.integrated })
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

#[cfg(test)]
mod tests {
    use super::*;

    const fn line(fixed: f64, per_unit: f64) -> LinearCost {
        LinearCost { fixed, per_unit }
    }

    static COST: Cost = Cost {
        kernel: "k",
        unit: "rows",
        cpu: line(0.0, 1.0),
        discrete: line(90.0, 0.1),
        integrated: line(90.0, 0.5),
    };

    fn prefers_gpu(units: f64, kind: GpuKind, timings: &[Timing], threads: usize) -> bool {
        let forecast =
            Forecast::new(&[Workload { cost: &COST, calls: 1.0, units }], kind, timings, threads);
        forecast.gpu < forecast.cpu
    }

    #[test]
    fn the_estimate_follows_the_size_the_kind_and_the_threads() {
        assert!(!prefers_gpu(99.0, GpuKind::Discrete, &[], 1));
        assert!(prefers_gpu(101.0, GpuKind::Discrete, &[], 1));
        assert!(!prefers_gpu(101.0, GpuKind::Integrated, &[], 1));
        assert!(!prefers_gpu(101.0, GpuKind::Discrete, &[], 2));
        assert!(!prefers_gpu(1e12, GpuKind::Software, &[], 1));
    }

    #[test]
    fn a_measurement_replaces_the_estimate_and_its_crossover_is_where_the_choice_turns() {
        let call = |units, seconds| Measurement { units, seconds };
        let cpu = LinearCost::from_measurements(call(10.0, 40.0), call(20.0, 80.0));
        let gpu = LinearCost::from_measurements(call(10.0, 80.0), call(20.0, 100.0));
        let timings = [Timing::new(&COST, 4, cpu, gpu)];
        assert_eq!(timings[0].crossover.from, Some(30));
        assert_eq!(
            [29.0, 31.0].map(|n| prefers_gpu(n, GpuKind::Software, &timings, 4)),
            [false, true]
        );
        assert_eq!(Timing::new(&COST, 4, gpu, cpu).crossover.from, None);
    }
}
