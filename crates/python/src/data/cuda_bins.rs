//! Binned features that stay on a CUDA device.

use std::sync::Arc;

use pyo3::prelude::*;
use tabmill::internal::Binned;

#[pyclass(frozen, module = "tabmill._native")]
pub struct CudaBins(pub Arc<Binned>);

#[pymethods]
impl CudaBins {
    #[getter]
    fn column_names(&self) -> Vec<String> {
        self.0.schema.features().map(|column| column.name.clone()).collect()
    }

    fn __len__(&self) -> usize {
        self.0.rows
    }
}
