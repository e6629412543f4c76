//! SciPy's compressed matrices.

use numpy::{Element, PyReadonlyArray1};
use pyo3::prelude::*;
use tabmill::internal::{Context, SparseMatrix, SparseRows};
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

/// Compressed rows or columns, which are read in place.
struct Compressed<'py, T: Element> {
    names: Vec<String>,
    indices: Indices<'py>,
    values: PyReadonlyArray1<'py, T>,
}

impl<T: Element + Number> Part for Compressed<'_, T> {
    fn columns(&self) -> PyResult<Vec<Column<'_>>> {
        let Indices { by_row, rows, offsets, indices } = &self.indices;
        if *by_row {
            let names = &self.names;
            let (offsets, columns) = (offsets.as_slice()?, indices.as_slice()?);
            let values = self.values.as_slice()?;
            return interruptibly(self.values.py(), |observer| {
                SparseRows::columns(
                    names,
                    offsets,
                    columns,
                    values,
                    &Context::new(Some(1), observer)?,
                )
            });
        }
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
    Ok(Box::new(Compressed { names, indices, values }))
}
