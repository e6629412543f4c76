//! The engine's host for guests and embeddings: the functions of `tabmill._guests`.

use numpy::{IntoPyArray, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};
use scoped_tls_hkt::scoped_thread_local;
use serde::de::DeserializeOwned;
use serde_json::json;
use tabmill::Result;
use tabmill::internal::guests::{
    self, Batch, Berth, Contributions, Embedder, Host, Job, Opened, Pretrained, Pulse, Trained,
};

use crate::signals::engine_error;

scoped_thread_local!(static PULSE: for<'a> &'a (dyn Fn(usize, usize) -> bool + 'a));

/// Tells of a guest's round, and says whether it is to be the last.
#[pyfunction]
pub fn pulse(done: usize, limit: usize) -> bool {
    PULSE.is_set() && PULSE.with(|own| own(done, limit))
}

pub fn welcome() {
    guests::welcome(&Package);
    guests::welcome_embedder(&Package);
}

struct Package;

struct Lodger(Py<PyAny>);

/// Runs `work` with the GIL and the module, and makes an error of what it raises.
fn hosted<T>(work: impl FnOnce(&Bound<'_, PyModule>) -> PyResult<T>) -> Result<T> {
    Python::attach(|py| {
        py.import("tabmill._guests")
            .and_then(|module| work(&module))
            .map_err(|error| engine_error(py, error))
    })
}

fn parsed<T: DeserializeOwned>(json: &Bound<'_, PyAny>) -> PyResult<T> {
    crate::model::parsed(&json.extract::<String>()?)
}

fn numbers<T: numpy::Element + Copy>(array: &Bound<'_, PyAny>) -> PyResult<Vec<T>> {
    Ok(array.extract::<PyReadonlyArray1<'_, T>>()?.as_array().to_vec())
}

fn arrays(
    py: Python<'_>,
    Batch { cells, targets, weights }: Batch,
) -> PyResult<Bound<'_, PyTuple>> {
    (cells.into_pyarray(py), targets.into_pyarray(py), weights.map(|own| own.into_pyarray(py)))
        .into_pyobject(py)
}

impl Host for Package {
    fn place(&self, job: &Job) -> Result<Berth> {
        hosted(|host| parsed(&host.call_method1("place", (json!(job).to_string(),))?))
    }

    fn fit(
        &self,
        job: &Job,
        learned: Batch,
        stop_on: Option<Batch>,
        pulse: Pulse<'_>,
    ) -> Result<Trained> {
        let fit = |host: &Bound<'_, PyModule>| {
            let learned = arrays(host.py(), learned)?;
            let stop_on = stop_on.map(|own| arrays(host.py(), own)).transpose()?;
            let found = host.call_method1("fit", (json!(job).to_string(), learned, stop_on))?;
            let (bytes, rounds, parameters, library, stores_rows): (
                Bound<'_, PyBytes>,
                _,
                Bound<'_, PyAny>,
                _,
                _,
            ) = found.extract()?;
            Ok(Trained {
                bytes: bytes.as_bytes().to_vec(),
                rounds,
                parameters: parsed(&parameters)?,
                library,
                stores_rows,
            })
        };
        PULSE.set(pulse, || hosted(fit))
    }

    fn open(&self, job: &Job, bytes: &[u8]) -> Result<Box<dyn Opened>> {
        let open = |host: &Bound<'_, PyModule>| {
            Ok(host.call_method1("Lodger", (json!(job).to_string(), bytes))?.unbind())
        };
        Ok(Box::new(Lodger(hosted(open)?)))
    }
}

impl Opened for Lodger {
    fn predict(&self, cells: Vec<f64>, request: &str, threads: usize) -> Result<Vec<f64>> {
        hosted(|host| {
            numbers(
                &self
                    .0
                    .bind(host.py())
                    .call_method1("predict", (cells.into_pyarray(host.py()), request, threads))?,
            )
        })
    }

    fn importance(&self, cells: Vec<f64>, request: &str, threads: usize) -> Result<Vec<f64>> {
        hosted(|host| {
            numbers(
                &self.0.bind(host.py()).call_method1(
                    "importance",
                    (cells.into_pyarray(host.py()), request, threads),
                )?,
            )
        })
    }

    fn contributions(&self, cells: Vec<f64>, threads: usize) -> Result<Contributions> {
        hosted(|host| {
            let both = self
                .0
                .bind(host.py())
                .call_method1("contributions", (cells.into_pyarray(host.py()), threads))?;
            Ok(Contributions {
                base: numbers(&both.get_item(0)?)?,
                values: numbers(&both.get_item(1)?)?,
            })
        })
    }
}

impl Embedder for Package {
    fn find(&self, name: &str, request: &str) -> Result<(Pretrained, Berth)> {
        hosted(|host| parsed(&host.call_method1("find_embedding", (name, request))?))
    }

    fn embed(
        &self,
        model: &Pretrained,
        texts: &[&str],
        request: &str,
        threads: usize,
    ) -> Result<Vec<f32>> {
        hosted(|host| {
            numbers(
                &host.call_method1("embed", (json!(model).to_string(), texts, request, threads))?,
            )
        })
    }
}
