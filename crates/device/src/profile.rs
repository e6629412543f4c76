//! Where the time of GPU work goes, for benchmarks.
//!
//! While a profile is recorded, every queue waits after each step so that it can be timed. That
//! adds the latency of a wait to each step, and ends any overlap with the host.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde::Serialize;

/// The totals of each kernel by its name, and of `upload`, `download`, `allocate`, `clear` and
/// `copy`.
pub type Profile = BTreeMap<&'static str, Totals>;

/// All calls of one kind of step.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Totals {
    calls: u64,
    seconds: f64,
}

static IS_RECORDING: AtomicBool = AtomicBool::new(false);
static RECORDED: Mutex<Profile> = Mutex::new(Profile::new());

/// Starts to record the GPU work of all threads.
pub fn start() {
    IS_RECORDING.store(true, Relaxed);
}

/// Stops, and returns what was recorded.
pub fn stop() -> Profile {
    IS_RECORDING.store(false, Relaxed);
    std::mem::take(&mut RECORDED.lock().unwrap_or_else(PoisonError::into_inner))
}

pub(crate) fn is_recording() -> bool {
    IS_RECORDING.load(Relaxed)
}

pub(crate) fn add(step: &'static str, time: Duration) {
    let mut recorded = RECORDED.lock().unwrap_or_else(PoisonError::into_inner);
    let totals = recorded.entry(step).or_default();
    totals.calls += 1;
    totals.seconds += time.as_secs_f64();
}
