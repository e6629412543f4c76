//! `tabmill._native`: the engine as Python sees it. `python/tabmill` is the public face.

mod arrow;
mod binning;
mod cells;
mod cluster;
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
use tabmill::internal::{Context, FAMILIES, MOST_COLUMNS, USUAL_EMBEDDING, gpu_profile};
use tabmill::{Error, ErrorKind, FitOptions, Silent, Trainer};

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

/// Refuses a device, given as JSON, that cannot be used.
#[pyfunction]
fn check_device(py: Python<'_>, device: &str) -> PyResult<()> {
    let mut options = FitOptions::default();
    options.device = serde_json::from_str(device).unwrap_or_else(|_| Some(device.to_owned()));
    py.detach(|| Trainer::new(&options)).map(drop).map_err(raise)
}

/// The devices of this host, as JSON.
#[pyfunction]
fn devices(py: Python<'_>, measure: bool) -> PyResult<String> {
    let list = |signals: &dyn tabmill::Observer| {
        if measure { tabmill::measure_devices(signals) } else { tabmill::devices() }
    };
    signals::interruptibly(py, list).map(|devices| json!(devices).to_string())
}

/// Starts to time each kernel and transfer, which slows them.
#[pyfunction]
fn start_gpu_profile() {
    gpu_profile::start();
}

/// The calls and seconds of each kernel and transfer since the start, as JSON.
#[pyfunction]
fn stop_gpu_profile() -> String {
    json!(gpu_profile::stop()).to_string()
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
    module.add_function(wrap_pyfunction!(check_device, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_function(wrap_pyfunction!(default_threads, module)?)?;
    module.add_function(wrap_pyfunction!(devices, module)?)?;
    module.add_function(wrap_pyfunction!(start_gpu_profile, module)?)?;
    module.add_function(wrap_pyfunction!(stop_gpu_profile, module)?)?;
    module.add_function(wrap_pyfunction!(parameters, module)?)
}
