//! `tabmill._native`: the engine as Python sees it. `python/tabmill` is the public face.

mod arrow;
mod binning;
mod cells;
mod cluster;
mod devices;
mod guests;
mod model;
mod signals;
mod sparse;
mod spool;
mod tables;
mod trainer;

use std::ffi::OsString;

use pyo3::prelude::*;
use serde_json::json;
use tabmill::internal::{Context, FAMILIES, MOST_COLUMNS, USUAL_EMBEDDING};
use tabmill::{Error, ErrorKind, Silent};

mod exceptions {
    pyo3::import_exception!(tabmill._errors, TabmillError);
    pyo3::import_exception!(tabmill._errors, DataError);
    pyo3::import_exception!(tabmill._errors, ParameterError);
    pyo3::import_exception!(tabmill._errors, ModelFileError);
    pyo3::import_exception!(tabmill._errors, DeviceError);
    pyo3::import_exception!(tabmill._errors, SystemRefusalError);
}

fn raise(error: Error) -> PyErr {
    use exceptions::*;
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Data => DataError::new_err(message),
        ErrorKind::Parameter => ParameterError::new_err(message),
        ErrorKind::ModelFile => ModelFileError::new_err(message),
        ErrorKind::Device => DeviceError::new_err(message),
        ErrorKind::System => SystemRefusalError::new_err(message),
        ErrorKind::Interrupted => pyo3::exceptions::PyKeyboardInterrupt::new_err(()),
        _ => TabmillError::new_err(message),
    }
}

/// Runs the `tabmill` command and returns its exit status.
#[pyfunction]
fn command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| tabmill_cli::run(arguments))
}

/// The threads that are used when none are asked for.
#[pyfunction]
fn default_threads() -> PyResult<usize> {
    Context::new(None, &Silent).map(|context| context.threads()).map_err(raise)
}

/// Every family's parameters, as JSON.
#[pyfunction]
fn parameters() -> String {
    let declared = FAMILIES.iter().flat_map(|family| {
        (family.parameters)().into_iter().map(|p| {
            let allowed = p.domain.to_string();
            json!({
                "family": family.name,
                "name": p.name,
                "default": p.default,
                "allowed": allowed,
                "description": p.description,
            })
        })
    });
    json!(declared.collect::<Vec<_>>()).to_string()
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    guests::welcome();
    devices::register(module)?;
    module.add("USUAL_EMBEDDING", USUAL_EMBEDDING)?;
    module.add_function(wrap_pyfunction!(guests::pulse, module)?)?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("MOST_COLUMNS", MOST_COLUMNS)?;
    module.add_class::<arrow::Arrow>()?;
    module.add_class::<binning::Binning>()?;
    module.add_class::<binning::CudaBins>()?;
    module.add_class::<spool::Spool>()?;
    module.add_class::<spool::Spooled>()?;
    module.add_class::<model::Model>()?;
    module.add_class::<trainer::Trainer>()?;
    module.add_function(wrap_pyfunction!(trainer::check, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_function(wrap_pyfunction!(default_threads, module)?)?;
    module.add_function(wrap_pyfunction!(parameters, module)?)
}
