//! SciPy's compressed matrices.

use std::cell::Cell;

use numpy::{Element, PyReadonlyArray1};
use pyo3::prelude::*;
use tabmill::internal::{Context, SparseMatrix};
use tabmill::{Column, Error, Number};

use super::part::Part;
use crate::errors::to_exception;
use crate::signals::interruptibly;

/// The sparsity structure of a matrix: `tabmill._data.parts.Compressed`.
#[derive(FromPyObject)]
pub struct Indices<'py> {
    by_row: bool,
    rows: usize,
    offsets: PyReadonlyArray1<'py, usize>,
    indices: PyReadonlyArray1<'py, u32>,
}

/// Compressed columns, which are read in place.
struct ByColumn<'py, T: Element> {
    names: Vec<String>,
    indices: Indices<'py>,
    values: PyReadonlyArray1<'py, T>,
}

impl<T: Element + Number> Part for ByColumn<'_, T> {
    fn columns(&self) -> PyResult<Vec<Column<'_>>> {
        let Indices { rows, offsets, indices, .. } = &self.indices;
        let offsets = offsets.as_slice()?.to_vec();
        let values = self.values.as_slice()?.into();
        let matrix = SparseMatrix::from_columns(*rows, offsets, indices.as_slice()?.into(), values);
        Ok(matrix.map_err(to_exception)?.into_columns(self.names.iter().cloned()))
    }
}

pub fn part<'py, T: Element + Number>(
    names: Vec<String>,
    values: PyReadonlyArray1<'py, T>,
    indices: Indices<'py>,
) -> PyResult<Box<dyn Part + 'py>> {
    let lines = if indices.by_row { indices.rows } else { names.len() };
    if indices.offsets.len()? != lines + 1 {
        return Err(to_exception(Error::data(
            "the sparse matrix does not fit its shape. Build it again",
        )));
    }
    if !indices.by_row {
        return Ok(Box::new(ByColumn { names, indices, values }));
    }
    let offsets = indices.offsets.as_slice()?;
    let columns = indices.indices.as_slice()?;
    let py = values.py();
    let values = values.as_slice()?;
    let matrix = interruptibly(py, |observer| {
        SparseMatrix::from_rows(
            names.len(),
            offsets,
            columns,
            values,
            &Context::new(Some(1), observer)?,
        )
    })?;
    Ok(Box::new(Cell::new(matrix.into_columns(names))))
}
