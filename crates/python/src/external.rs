//! Runs external models and embeddings for the engine, by calling `tabmill._external.host`.

use numpy::{IntoPyArray, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};
use scoped_tls_hkt::scoped_thread_local;
use serde::de::DeserializeOwned;
use serde_json::json;
use tabmill::Result;
use tabmill::internal::external::{
    self, Batch, Contributions, Embedder, ExternalPlacement, Host, Job, LoadedModel, Pretrained,
    ProgressCallback, TrainedModel,
};

use crate::errors::parse_json;
use crate::signals::engine_error;

scoped_thread_local!(static AFTER_ROUND: for<'a> &'a (dyn Fn(usize, usize) -> bool + 'a));

/// Reports that an external model has finished a round, and returns whether it should stop.
#[pyfunction]
pub fn report_round(done: usize, limit: usize) -> bool {
    AFTER_ROUND.is_set() && AFTER_ROUND.with(|after_round| after_round(done, limit))
}

/// Makes Python the engine's host for external models and embeddings.
pub fn register_host() {
    external::register_host(&PythonHost);
    external::register_embedder(&PythonHost);
}

struct PythonHost;

/// A `tabmill._external.host.ExternalModel`.
struct PyExternalModel(Py<PyAny>);

/// A `tabmill._external.host.FitReport`.
#[derive(FromPyObject)]
struct FitReport<'py> {
    content: Bound<'py, PyBytes>,
    rounds: Option<usize>,
    /// As JSON.
    parameters: String,
    library: String,
    stores_rows: bool,
}

/// Runs `work` with the GIL and the host module, and converts its exception to an engine error.
fn with_host<T>(work: impl FnOnce(&Bound<'_, PyModule>) -> PyResult<T>) -> Result<T> {
    Python::attach(|py| {
        py.import("tabmill._external.host")
            .and_then(|module| work(&module))
            .map_err(|error| engine_error(py, error))
    })
}

fn from_json<T: DeserializeOwned>(json: &Bound<'_, PyAny>) -> PyResult<T> {
    parse_json(&json.extract::<String>()?)
}

fn to_vec<T: numpy::Element + Copy>(array: &Bound<'_, PyAny>) -> PyResult<Vec<T>> {
    Ok(array.extract::<PyReadonlyArray1<'_, T>>()?.as_array().to_vec())
}

/// Moves a batch into a tuple of its cells, targets and weights as NumPy arrays.
fn to_arrays(py: Python<'_>, batch: Batch) -> PyResult<Bound<'_, PyTuple>> {
    let weights = batch.weights.map(|weights| weights.into_pyarray(py));
    (batch.cells.into_pyarray(py), batch.targets.into_pyarray(py), weights).into_pyobject(py)
}

impl Host for PythonHost {
    fn is_installed(&self, family: &str) -> Result<bool> {
        with_host(|host| host.call_method1("is_installed", (family,))?.extract())
    }

    fn choose_device(&self, job: &Job) -> Result<ExternalPlacement> {
        with_host(|host| from_json(&host.call_method1("choose_device", (json!(job).to_string(),))?))
    }

    fn fit(
        &self,
        job: &Job,
        train: Batch,
        valid: Option<Batch>,
        after_round: ProgressCallback<'_>,
    ) -> Result<TrainedModel> {
        let fit = |host: &Bound<'_, PyModule>| {
            let train = to_arrays(host.py(), train)?;
            let valid = valid.map(|batch| to_arrays(host.py(), batch)).transpose()?;
            let report: FitReport<'_> =
                host.call_method1("fit", (json!(job).to_string(), train, valid))?.extract()?;
            Ok(TrainedModel {
                bytes: report.content.as_bytes().to_vec(),
                rounds: report.rounds,
                parameters: parse_json(&report.parameters)?,
                library: report.library,
                stores_rows: report.stores_rows,
            })
        };
        AFTER_ROUND.set(after_round, || with_host(fit))
    }

    fn open(&self, job: &Job, bytes: &[u8]) -> Result<Box<dyn LoadedModel>> {
        let open = |host: &Bound<'_, PyModule>| {
            Ok(host.call_method1("ExternalModel", (json!(job).to_string(), bytes))?.unbind())
        };
        Ok(Box::new(PyExternalModel(with_host(open)?)))
    }
}

impl LoadedModel for PyExternalModel {
    fn predict(&self, cells: Vec<f64>, request: &str, threads: usize) -> Result<Vec<f64>> {
        with_host(|host| {
            let arguments = (cells.into_pyarray(host.py()), request, threads);
            to_vec(&self.0.bind(host.py()).call_method1("predict", arguments)?)
        })
    }

    fn importance(&self, cells: Vec<f64>, request: &str, threads: usize) -> Result<Vec<f64>> {
        with_host(|host| {
            let arguments = (cells.into_pyarray(host.py()), request, threads);
            to_vec(&self.0.bind(host.py()).call_method1("importance", arguments)?)
        })
    }

    fn contributions(&self, cells: Vec<f64>, threads: usize) -> Result<Contributions> {
        with_host(|host| {
            let arguments = (cells.into_pyarray(host.py()), threads);
            let (base, values) =
                self.0.bind(host.py()).call_method1("contributions", arguments)?.extract()?;
            Ok(Contributions { base: to_vec(&base)?, values: to_vec(&values)? })
        })
    }
}

impl Embedder for PythonHost {
    fn find(&self, name: &str, request: &str) -> Result<(Pretrained, ExternalPlacement)> {
        with_host(|host| from_json(&host.call_method1("find_embedding", (name, request))?))
    }

    fn embed(
        &self,
        model: &Pretrained,
        texts: &[&str],
        request: &str,
        threads: usize,
    ) -> Result<Vec<f32>> {
        with_host(|host| {
            let arguments = (json!(model).to_string(), texts, request, threads);
            to_vec(&host.call_method1("embed", arguments)?)
        })
    }
}
