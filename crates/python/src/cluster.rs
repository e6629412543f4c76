//! Connects the engine to other machines through the objects of `tabmill.dask`.

use numpy::{PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;
use tabmill::Result;
use tabmill::internal::{Communicator, Executor};

use crate::signals::{engine_error, interruption};

/// A `tabmill.dask._communicator.Communicator`. Any exception from it ends the fit, and is raised
/// again unchanged.
pub struct PyCommunicator {
    object: Py<PyAny>,
    rank: usize,
    size: usize,
}

impl PyCommunicator {
    pub fn new(object: Bound<'_, PyAny>) -> PyResult<Self> {
        let rank = object.getattr("rank")?.extract()?;
        let size = object.getattr("size")?.extract()?;
        Ok(Self { object: object.unbind(), rank, size })
    }

    /// Saves the trees so far, from which the fit resumes if a worker is lost.
    pub fn save_trees(&self, trees: &[u8]) -> Result<()> {
        Python::attach(|py| {
            self.object.call_method1(py, "save_trees", (trees,)).map(drop).map_err(interruption)
        })
    }
}

impl Communicator for PyCommunicator {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn send(&self, to: usize, message: &[u8]) -> Result<()> {
        let send = |communicator: &Bound<'_, PyAny>| {
            let buffer = communicator.call_method1("buffer", (message.len(),))?;
            buffer.extract::<PyReadwriteArray1<'_, u8>>()?.as_slice_mut()?.copy_from_slice(message);
            communicator.call_method1("send", (to, buffer)).map(drop)
        };
        Python::attach(|py| send(self.object.bind(py)).map_err(interruption))
    }

    fn receive(&self, from: usize, read: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut receive = |communicator: &Bound<'_, PyAny>| {
            let message = communicator.call_method1("receive", (from,))?;
            Ok(read(message.extract::<PyReadonlyArray1<'_, u8>>()?.as_slice()?))
        };
        Python::attach(|py| receive(self.object.bind(py)).map_err(interruption)?)
    }
}

/// A `tabmill.dask._search.Executor`.
pub struct PyExecutor {
    object: Py<PyAny>,
    /// How many tasks it can run at once.
    slots: usize,
}

impl PyExecutor {
    pub fn new(object: Bound<'_, PyAny>) -> PyResult<Self> {
        let slots = object.getattr("slots")?.extract()?;
        Ok(Self { object: object.unbind(), slots })
    }
}

impl Executor for PyExecutor {
    fn workers(&self) -> usize {
        self.slots
    }

    fn submit(&self, task: &[u8], dependencies: &[u64]) -> Result<u64> {
        Python::attach(|py| {
            let id = self.object.call_method1(py, "start", (task, dependencies));
            id.and_then(|id| id.extract(py)).map_err(interruption)
        })
    }

    fn poll(&self, id: u64) -> Result<Option<Vec<u8>>> {
        Python::attach(|py| {
            let result = self.object.bind(py).call_method1("poll", (id,));
            result.and_then(|bytes| bytes.extract()).map_err(|error| engine_error(py, error))
        })
    }

    fn release(&self, id: u64) {
        Python::attach(|py| {
            if let Err(error) = self.object.call_method1(py, "release", (id,)) {
                interruption(error);
            }
        });
    }
}
