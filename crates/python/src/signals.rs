//! Long work without the GIL, which Ctrl-C can still stop.

use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use tabmill::Observer;
use tabmill::internal::catch_panic;

use crate::raise;

/// Taking the GIL can mean waiting for another thread, so it is done seldom.
const INTERVAL: Duration = Duration::from_millis(100);

struct Signals {
    last_check: Mutex<Instant>,
    raised: OnceLock<PyErr>,
}

impl Observer for Signals {
    fn interrupted(&self) -> bool {
        let mut last_check = self.last_check.lock().unwrap_or_else(PoisonError::into_inner);
        if last_check.elapsed() > INTERVAL {
            if let Some(Err(error)) = Python::try_attach(|py| py.check_signals()) {
                self.raised.get_or_init(|| error);
            }
            *last_check = Instant::now();
        }
        self.raised.get().is_some()
    }
}

/// Releases the GIL for `work`. What a signal handler raises meanwhile is raised from here.
pub fn interruptibly<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(&dyn Observer) -> tabmill::Result<T> + Send,
) -> PyResult<T> {
    let signals = Signals { last_check: Mutex::new(Instant::now()), raised: OnceLock::new() };
    let outcome = py.detach(|| catch_panic(|| work(&signals)));
    signals.raised.into_inner().map_or_else(|| outcome.map_err(raise), Err)
}
