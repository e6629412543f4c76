//! A model's binning, and the import of bins from a CUDA device.

use numpy::PyArray1;
use pyo3::prelude::*;
use serde_json::json;
use tabmill::internal::{BinArray, Producer};

use crate::data::{CudaBins, Source};
use crate::errors::to_exception;
use crate::predict_options::PyPredictOptions;
use crate::signals::interruptibly;

#[pyclass(frozen, eq, module = "tabmill._native")]
#[derive(PartialEq)]
pub struct Binning(pub tabmill::Binning);

/// The layout of a matrix on a CUDA device: `tabmill._data.cuda.BinArray`.
#[derive(FromPyObject)]
pub struct CudaArray {
    address: u64,
    shape: [usize; 2],
    item_bytes: usize,
    is_fortran: bool,
    stream: Option<usize>,
    is_stream_known: bool,
    owner: Py<PyAny>,
}

impl CudaArray {
    pub fn layout(&self) -> BinArray {
        let Self { address, shape, item_bytes, is_fortran, stream, is_stream_known, .. } = *self;
        let producer = match stream {
            Some(stream) => Producer::Stream(stream),
            None if is_stream_known => Producer::Finished,
            None => Producer::Unknown,
        };
        BinArray { address, shape, item_bytes, is_fortran, producer }
    }
}

#[pymethods]
impl Binning {
    #[staticmethod]
    fn from_json(text: &str) -> PyResult<Self> {
        tabmill::Binning::from_json(text).map(Self).map_err(to_exception)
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

    /// Returns the flat bins, and the notes as JSON.
    fn transform<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        options: PyPredictOptions,
    ) -> PyResult<(Bound<'py, PyArray1<u8>>, String)> {
        let options = options.parse()?;
        let binned = table.with(|table| {
            interruptibly(py, |observer| self.0.transform_with(table, &options, observer))
        })?;
        Ok((PyArray1::from_vec(py, binned.bins), json!(binned.notes).to_string()))
    }

    fn import_bins(&self, py: Python<'_>, array: CudaArray) -> PyResult<CudaBins> {
        let binned = py.detach(|| self.0.import(array.layout())).map_err(to_exception)?;
        Ok(CudaBins::new(binned, None))
    }

    #[staticmethod]
    fn fit_on_device(
        py: Python<'_>,
        array: CudaArray,
        device: &str,
        names: Vec<String>,
        max_bins: usize,
    ) -> PyResult<Option<Self>> {
        py.detach(|| tabmill::Binning::fit_on_device(array.layout(), device, &names, max_bins))
            .map(|binning| binning.map(Self))
            .map_err(to_exception)
    }

    /// Packs bytes of 0 and 1, for a Tsetlin machine.
    #[staticmethod]
    fn import_bits(
        py: Python<'_>,
        array: CudaArray,
        device: &str,
        names: Vec<String>,
    ) -> PyResult<Option<CudaBins>> {
        let binned = py.detach(|| tabmill::Binning::import_bits(array.layout(), device, &names));
        Ok(binned.map_err(to_exception)?.map(|binned| CudaBins::new(binned, Some(array.owner))))
    }

    fn transform_on_device(
        &self,
        py: Python<'_>,
        array: CudaArray,
        device: &str,
    ) -> PyResult<Option<CudaBins>> {
        let binned = py.detach(|| self.0.transform_on_device(array.layout(), device));
        Ok(binned.map_err(to_exception)?.map(|binned| CudaBins::new(binned, Some(array.owner))))
    }
}
