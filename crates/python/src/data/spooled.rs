//! A finished table of batches, most of which is on disk.

use pyo3::prelude::*;
use tabmill::{Column, Table};

use super::part::Part;

#[pyclass(frozen, module = "tabmill._native")]
pub struct Spooled(pub Table<'static>);

#[pymethods]
impl Spooled {
    #[getter]
    fn column_names(&self) -> Vec<&str> {
        self.0.columns().iter().map(Column::name).collect()
    }

    fn __len__(&self) -> usize {
        self.0.rows()
    }
}

impl Part for Bound<'_, Spooled> {
    fn columns(&self) -> PyResult<Vec<Column<'_>>> {
        Part::columns(&self.get().0)
    }
}
