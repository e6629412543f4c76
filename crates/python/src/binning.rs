//! A model's binning, and bins that are on a CUDA device.

use std::sync::Arc;

use numpy::PyArray1;
use pyo3::prelude::*;
use serde_json::json;
use tabmill::internal::{BinArray, Binned, Producer};

use crate::model::Scoring;
use crate::raise;
use crate::signals::interruptibly;
use crate::tables::Source;

#[pyclass(frozen, eq, module = "tabmill._native")]
#[derive(PartialEq)]
pub struct Binning(pub tabmill::Binning);

#[pyclass(frozen, module = "tabmill._native")]
pub struct CudaBins(pub Arc<Binned>);

/// `tabmill._cuda.BinArray`.
#[derive(FromPyObject)]
struct Declared {
    address: u64,
    shape: [usize; 2],
    item_bytes: usize,
    is_fortran: bool,
    stream: Option<usize>,
    is_stream_known: bool,
}

#[pymethods]
impl Binning {
    #[staticmethod]
    fn from_json(text: &str) -> PyResult<Self> {
        tabmill::Binning::from_json(text).map(Self).map_err(raise)
    }

    fn to_json(&self) -> String {
        self.0.to_json()
    }

    fn names(&self) -> Vec<String> {
        self.0.schema().features().map(|column| column.name.clone()).collect()
    }

    fn counts(&self) -> Vec<usize> {
        self.0.counts()
    }

    /// The flat bins, and the notes.
    fn transform<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        scoring: Scoring,
    ) -> PyResult<(Bound<'py, PyArray1<u8>>, String)> {
        let options = scoring.options()?;
        let made = table.with(|table| {
            interruptibly(py, |signals| self.0.transform_with(table, &options, signals))
        })?;
        Ok((PyArray1::from_vec(py, made.bins), json!(made.notes).to_string()))
    }

    fn import_bins(&self, py: Python<'_>, array: Declared) -> PyResult<CudaBins> {
        let Declared { address, shape, item_bytes, is_fortran, stream, is_stream_known } = array;
        let producer = match stream {
            Some(stream) => Producer::Stream(stream),
            None if is_stream_known => Producer::Finished,
            None => Producer::Unknown,
        };
        let array = BinArray { address, shape, item_bytes, is_fortran, producer };
        py.detach(|| self.0.import(array)).map(|binned| CudaBins(binned.into())).map_err(raise)
    }
}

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
