//! Binned features that stay on a CUDA device.

use std::sync::Arc;

use pyo3::prelude::*;
use tabmill::internal::Binned;

#[pyclass(frozen, module = "tabmill._native")]
pub struct CudaBins {
    pub binned: Arc<Binned>,
    /// Keeps alive the array of values, in which duplicate rows are found.
    _values: Option<Py<PyAny>>,
}

impl CudaBins {
    pub fn new(binned: Binned, values: Option<Py<PyAny>>) -> Self {
        Self { binned: binned.into(), _values: values }
    }
}

#[pymethods]
impl CudaBins {
    #[getter]
    fn column_names(&self) -> Vec<String> {
        self.binned.schema.features().map(|column| column.name.clone()).collect()
    }

    fn __len__(&self) -> usize {
        self.binned.rows
    }
}
