//! Long work without the GIL, which Ctrl-C can still stop, and from which Python can be called.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::exceptions::{PyException, PyKeyboardInterrupt};
use pyo3::prelude::*;
use scoped_tls_hkt::scoped_thread_local;
use tabmill::internal::catch_panic;
use tabmill::{CustomLoss, Error, ErrorKind, Observer, Progress};

use crate::exceptions::{DeviceError, ModelFileError, ParameterError};
use crate::raise;

/// Taking the GIL can mean waiting for another thread, so it is done seldom.
const INTERVAL: Duration = Duration::from_millis(100);

/// The first that Python raised while the engine was at work.
#[derive(Clone, Default)]
pub struct Raised(Arc<Mutex<Option<PyErr>>>);

impl Raised {
    fn get(&self) -> MutexGuard<'_, Option<PyErr>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn keep(&self, error: PyErr) {
        self.get().get_or_insert(error);
    }
}

scoped_thread_local!(static RAISED: Raised);

/// What Python raised, as an error that a search may get over. Ctrl-C and exits stay what they are.
pub fn engine_error(py: Python<'_>, error: PyErr) -> Error {
    let kind = match () {
        () if !error.is_instance_of::<PyException>(py) => return interruption(error),
        () if error.is_instance_of::<ParameterError>(py) => ErrorKind::Parameter,
        () if error.is_instance_of::<DeviceError>(py) => ErrorKind::Device,
        () if error.is_instance_of::<ModelFileError>(py) => ErrorKind::ModelFile,
        () => ErrorKind::Data,
    };
    Error::new(kind, error.value(py).to_string())
}

/// Keeps what Python raised, as if a signal handler had.
pub fn interruption(error: PyErr) -> Error {
    if RAISED.is_set() {
        RAISED.with(|own| own.keep(error));
    }
    Error::interrupted()
}

struct Signals {
    last_check: Mutex<Instant>,
    raised: Raised,
    hooks: Hooks,
    has_enough: AtomicBool,
}

#[derive(Default, FromPyObject)]
pub struct Hooks(
    /// Takes a round's stage, number, limit, metric and scores, and says whether that is enough.
    Option<Py<PyAny>>,
    /// Takes a line of progress.
    Option<Py<PyAny>>,
);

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
            self.1.keep(error);
            Error::interrupted()
        })
    }
}

impl Observer for Signals {
    fn progress(&self, step: Progress<'_>) {
        let line = match step {
            Progress::Planned(own) => Some(format!("plan: {own}")),
            Progress::Tried(own) => Some(format!("tried {own}")),
            _ => None,
        };
        if let Some((call, line)) = self.hooks.1.as_ref().zip(line) {
            Python::attach(|py| {
                call.call1(py, (line,)).map_or_else(|error| self.raised.keep(error), drop)
            });
        }
        if let (Some(call), Progress::Round { stage, done, limit, metric, scores, .. }) =
            (&self.hooks.0, step)
        {
            let answer = Python::attach(|py| {
                call.bind(py).call1((stage, done, limit, metric, scores.to_vec()))?.is_truthy()
            });
            self.has_enough
                .store(answer.map_err(|error| self.raised.keep(error)).unwrap_or(true), Relaxed);
        }
    }

    fn has_enough(&self) -> bool {
        self.has_enough.load(Relaxed)
    }

    fn interrupted(&self) -> bool {
        let mut last_check = self.last_check.lock().unwrap_or_else(PoisonError::into_inner);
        if last_check.elapsed() > INTERVAL {
            if let Some(Err(error)) = Python::try_attach(|py| py.check_signals()) {
                self.raised.keep(error);
            }
            *last_check = Instant::now();
        }
        self.raised.get().is_some()
    }

    fn settles(&self) -> bool {
        Python::attach(|py| {
            self.raised.get().take_if(|own| own.is_instance_of::<PyKeyboardInterrupt>(py)).is_some()
        })
    }
}

/// Releases the GIL for `work`. What a signal handler raises meanwhile is raised from here.
pub fn interruptibly<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(&dyn Observer) -> tabmill::Result<T> + Send,
) -> PyResult<T> {
    watched(py, Hooks::default(), Raised::default(), work)
}

/// [`interruptibly`] with functions to call, and a place for what others raise.
pub fn watched<T: Send>(
    py: Python<'_>,
    hooks: Hooks,
    raised: Raised,
    work: impl FnOnce(&dyn Observer) -> tabmill::Result<T> + Send,
) -> PyResult<T> {
    let signals =
        Signals { last_check: Mutex::new(Instant::now()), raised, hooks, has_enough: false.into() };
    let outcome = py.detach(|| RAISED.set(&signals.raised, || catch_panic(|| work(&signals))));
    signals.raised.get().take().map_or_else(|| outcome.map_err(raise), Err)
}
