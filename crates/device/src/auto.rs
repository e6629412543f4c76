//! `auto`: a GPU if the job is expected to end sooner there, starting the GPU included.

use std::sync::{Arc, Mutex, PoisonError};

use crate::adapter::Adapter;
use crate::cost::{self, Cost, DRIVER_START, Forecast, OPEN_AND_CLOSE, SELF_TEST, Work};
use crate::problem::Problem;
use crate::request::Request;
use crate::{Demand, Gpu, Seat, probe};

/// A seat on a GPU and the reason, or the reason against.
type Choice = Result<(Seat, String), String>;

#[derive(Default)]
pub struct Auto {
    /// The GPU that was last chosen stays open for the later jobs of a search or a model.
    kept_open: Mutex<Option<Arc<Gpu>>>,
}

impl Auto {
    pub fn choose(&self, demand: &Demand, threads: usize) -> Choice {
        let mut works = demand.works.clone();
        if !probe::has_started_a_driver() {
            works.extend([calls(&DRIVER_START, 1), calls(&OPEN_AND_CLOSE, 1)]);
            works.push(calls(&SELF_TEST, demand.kernels.len()));
        }
        if !cost::any_gpu_could_win(&works, threads) {
            return Err("no GPU is expected to be faster for a job of this size".to_owned());
        }
        probe::first(Request::Auto, |adapter| self.compare(adapter, demand, threads))
            .map_err(|why| format!("no GPU is usable: {why}"))?
    }

    /// Opens the GPU only if it is expected to win. A problem passes the job on to the next GPU.
    fn compare(
        &self,
        adapter: &'static Adapter,
        demand: &Demand,
        threads: usize,
    ) -> Result<Choice, Problem> {
        adapter.check()?;
        let untested = demand.kernels.iter().filter(|kernels| !adapter.has_tested(kernels));
        let start = [
            calls(&OPEN_AND_CLOSE, usize::from(!adapter.is_open())),
            calls(&SELF_TEST, untested.count()),
        ];
        let works = [&demand.works[..], &start].concat();
        let forecast = Forecast::new(&works, adapter.found.kind, &cost::timings(adapter), threads);
        let basis = if forecast.is_measured { "by this host's timings" } else { "by estimate" };
        let name = adapter.name();
        if forecast.gpu >= forecast.cpu {
            return Ok(Err(format!("{basis} {name} is no faster for a job of this size")));
        }

        let gpu = adapter.open_for(&demand.kernels)?;
        if let Some(problem) = demand.memory_shortage(&gpu) {
            return Ok(Err(format!("{name} cannot be used: {problem}")));
        }
        let mut seat = Seat::trying(&gpu);
        seat.failed_self_tests = adapter.failed_self_tests(&gpu, &demand.kernels)?;
        *self.kept_open.lock().unwrap_or_else(PoisonError::into_inner) = Some(gpu);
        let ratio = forecast.cpu / forecast.gpu.max(f64::MIN_POSITIVE);
        Ok(Ok((seat, format!("{basis} its part is {ratio:.1} times as fast there"))))
    }
}

fn calls(cost: &'static Cost, count: usize) -> Work {
    Work { cost, calls: count as f64, units: 0.0 }
}
