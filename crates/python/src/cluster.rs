//! The engine's view of other machines: objects of `tabmill.dask`.

use numpy::{PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;
use tabmill::Result;
use tabmill::internal::{Crew, Hands};

use crate::signals::{engine_error, interruption};

/// A `tabmill.dask._crew.Crew`. What it raises ends the fit, and is raised from there as it is.
pub struct Workers(pub Py<PyAny>, pub [usize; 2]);

impl Workers {
    pub fn keep(&self, trees: &[u8]) -> Result<()> {
        Python::attach(|py| {
            self.0.call_method1(py, "keep", (trees,)).map(drop).map_err(interruption)
        })
    }
}

impl Crew for Workers {
    fn place(&self) -> [usize; 2] {
        self.1
    }

    fn send(&self, to: usize, message: &[u8]) -> Result<()> {
        let send = |crew: &Bound<'_, PyAny>| {
            let envelope = crew.call_method1("envelope", (message.len(),))?;
            envelope
                .extract::<PyReadwriteArray1<'_, u8>>()?
                .as_slice_mut()?
                .copy_from_slice(message);
            crew.call_method1("send", (to, envelope)).map(drop)
        };
        Python::attach(|py| send(self.0.bind(py)).map_err(interruption))
    }

    fn receive(&self, from: usize, read: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut receive = |crew: &Bound<'_, PyAny>| {
            let letter = crew.call_method1("receive", (from,))?;
            Ok(read(letter.extract::<PyReadonlyArray1<'_, u8>>()?.as_slice()?))
        };
        Python::attach(|py| receive(self.0.bind(py)).map_err(interruption)?)
    }
}

/// A `tabmill.dask._errands.Hands`, and how many errands it can run at once.
pub struct Tasks(pub Py<PyAny>, pub usize);

impl Hands for Tasks {
    fn count(&self) -> usize {
        self.1
    }

    fn start(&self, errand: &[u8], after: &[u64]) -> Result<u64> {
        Python::attach(|py| {
            self.0
                .call_method1(py, "start", (errand, after))
                .and_then(|own| own.extract(py))
                .map_err(interruption)
        })
    }

    fn poll(&self, ticket: u64) -> Result<Option<Vec<u8>>> {
        Python::attach(|py| {
            let found = self.0.bind(py).call_method1("poll", (ticket,));
            found.and_then(|own| own.extract()).map_err(|error| engine_error(py, error))
        })
    }

    fn release(&self, ticket: u64) {
        Python::attach(|py| {
            self.0
                .call_method1(py, "release", (ticket,))
                .map_or_else(|error| drop(interruption(error)), drop)
        });
    }
}
