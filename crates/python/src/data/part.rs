//! The pieces from which a table is assembled.

use std::cell::Cell;

use pyo3::prelude::*;
use tabmill::{Column, Table};

/// One or more columns, which stay borrowed for as long as this lives.
pub trait Part {
    fn columns(&self) -> PyResult<Vec<Column<'_>>>;
}

/// Columns that had to be converted. They are moved out on first use.
impl Part for Cell<Vec<Column<'static>>> {
    fn columns(&self) -> PyResult<Vec<Column<'_>>> {
        Ok(self.take())
    }
}

impl Part for Table<'static> {
    fn columns(&self) -> PyResult<Vec<Column<'_>>> {
        Ok(self.columns().iter().map(Column::borrowed).collect())
    }
}
