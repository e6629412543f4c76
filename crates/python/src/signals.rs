//! Long work without the GIL, which Ctrl-C can still stop, and from which Python can be called.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use tabmill::internal::catch_panic;
use tabmill::{CustomLoss, Error, Observer, Progress};

use crate::raise;

/// Taking the GIL can mean waiting for another thread, so it is done seldom.
const INTERVAL: Duration = Duration::from_millis(100);

/// What Python raised while the engine was at work.
pub type Raised = Arc<OnceLock<PyErr>>;

struct Signals {
    last_check: Mutex<Instant>,
    raised: Raised,
    /// Takes a round's stage, number, limit, metric and scores, and says whether that is enough.
    after_round: Option<Py<PyAny>>,
    has_enough: AtomicBool,
}

/// A function from flat targets and scores to flat gradients and hessians.
pub struct Loss(pub Py<PyAny>, pub Raised);

impl CustomLoss for Loss {
    fn derivatives(&self, targets: &[f64], scores: &[f64]) -> tabmill::Result<Vec<[f64; 2]>> {
        let called = Python::attach(|py| {
            let given = self
                .0
                .bind(py)
                .call1((PyArray1::from_slice(py, targets), PyArray1::from_slice(py, scores)))?;
            let (gradients, hessians): (PyReadonlyArray1<'_, f64>, PyReadonlyArray1<'_, f64>) =
                given.extract()?;
            Ok(gradients
                .as_array()
                .iter()
                .zip(hessians.as_array())
                .map(|(&gradient, &hessian)| [gradient, hessian])
                .collect())
        });
        called.map_err(|error| {
            self.1.get_or_init(|| error);
            Error::interrupted()
        })
    }
}

impl Observer for Signals {
    fn progress(&self, step: Progress<'_>) {
        if let (Some(call), Progress::Round { stage, done, limit, metric, scores, .. }) =
            (&self.after_round, step)
        {
            let answer = Python::attach(|py| {
                call.bind(py).call1((stage, done, limit, metric, scores.to_vec()))?.is_truthy()
            });
            self.has_enough.store(
                answer.map_err(|error| self.raised.get_or_init(|| error)).unwrap_or(true),
                Relaxed,
            );
        }
    }

    fn has_enough(&self) -> bool {
        self.has_enough.load(Relaxed)
    }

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
    watched(py, None, Raised::default(), work)
}

/// [`interruptibly`] with a function to call after each round, and a place for what others raise.
pub fn watched<T: Send>(
    py: Python<'_>,
    after_round: Option<Py<PyAny>>,
    raised: Raised,
    work: impl FnOnce(&dyn Observer) -> tabmill::Result<T> + Send,
) -> PyResult<T> {
    let signals = Signals {
        last_check: Mutex::new(Instant::now()),
        raised,
        after_round,
        has_enough: false.into(),
    };
    let outcome = py.detach(|| catch_panic(|| work(&signals)));
    signals.raised.get().map_or_else(|| outcome.map_err(raise), |error| Err(error.clone_ref(py)))
}
