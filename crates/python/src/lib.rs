//! `tabmill._native`: the engine's Python binding, which `python/tabmill` wraps in the public API.

mod binning;
mod cluster;
mod data;
mod devices;
mod errors;
mod external;
mod import;
mod model;
mod predict_options;
mod signals;
mod trainer;

use std::ffi::OsString;
use std::time::Duration;

use pyo3::prelude::*;
use serde_json::json;
use tabmill::internal::{Context, DEFAULT_EMBEDDING, FAMILIES, MAX_COLUMNS, clock};
use tabmill::{FitOptions, Silent};

use crate::errors::to_exception;

/// Runs the `tabmill` command and returns its exit status.
#[pyfunction]
fn command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| tabmill_cli::run(arguments))
}

/// The threads that are used when none are asked for.
#[pyfunction]
fn default_threads() -> PyResult<usize> {
    Context::new(None, &Silent).map(|context| context.threads()).map_err(to_exception)
}

/// Every family's parameters, as JSON.
#[pyfunction]
fn parameters() -> String {
    let declared = FAMILIES.iter().flat_map(|family| {
        family.parameters().into_iter().map(|parameter| {
            let allowed = parameter.domain.to_string();
            json!({
                "family": family.name(),
                "name": parameter.name,
                "default": parameter.default,
                "allowed": allowed,
                "description": parameter.description,
            })
        })
    });
    json!(declared.collect::<Vec<_>>()).to_string()
}

/// The declaration of every fit option, as JSON.
#[pyfunction]
fn fit_options() -> String {
    let defaults = json!(FitOptions::default());
    let declared = FitOptions::declared().into_iter().map(|option| {
        json!({
            "name": option.name,
            "keyword": option.python_name,
            "default": defaults[option.name],
            "description": option.description,
        })
    });
    json!(declared.collect::<Vec<_>>()).to_string()
}

/// For tests: time limits then see a clock that stands at `now` seconds and moves on by `tick` at
/// each reading. `None` restores the real clock. Returns where the last such clock stood.
#[pyfunction]
fn set_clock(now: Option<f64>, tick: f64) -> Option<f64> {
    let duration = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default();
    let replaced = clock::set_clock(
        now.map(|now| clock::FakeClock { now: duration(now), tick: duration(tick) }),
    );
    replaced.map(|clock| clock.now.as_secs_f64())
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    external::register_host();
    devices::register(module)?;
    module.add("DEFAULT_EMBEDDING", DEFAULT_EMBEDDING)?;
    module.add_function(wrap_pyfunction!(external::report_round, module)?)?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("MAX_COLUMNS", MAX_COLUMNS)?;
    module.add_class::<binning::Binning>()?;
    module.add_class::<data::Arrow>()?;
    module.add_class::<data::CudaBins>()?;
    module.add_class::<data::Spool>()?;
    module.add_class::<data::Spooled>()?;
    module.add_class::<model::Model>()?;
    module.add_class::<trainer::Trainer>()?;
    module.add_function(wrap_pyfunction!(trainer::check, module)?)?;
    module.add_function(wrap_pyfunction!(import::import_model, module)?)?;
    module.add_function(wrap_pyfunction!(set_clock, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_function(wrap_pyfunction!(default_threads, module)?)?;
    module.add_function(wrap_pyfunction!(fit_options, module)?)?;
    module.add_function(wrap_pyfunction!(parameters, module)?)
}
