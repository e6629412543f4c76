//! Converts the engine's errors to the exceptions of `tabmill._errors`.

use pyo3::prelude::*;
use serde::de::DeserializeOwned;
use tabmill::{Error, ErrorKind};

pub mod exceptions {
    pyo3::import_exception!(tabmill._errors, TabmillError);
    pyo3::import_exception!(tabmill._errors, DataError);
    pyo3::import_exception!(tabmill._errors, ParameterError);
    pyo3::import_exception!(tabmill._errors, ModelFileError);
    pyo3::import_exception!(tabmill._errors, DeviceError);
    pyo3::import_exception!(tabmill._errors, SystemRefusalError);
}

pub fn to_exception(error: Error) -> PyErr {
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

/// Parses JSON that Python wrote, and raises a `ParameterError` if it does not fit `T`.
pub fn parse_json<T: DeserializeOwned>(json: &str) -> PyResult<T> {
    serde_json::from_str(json).map_err(|error| to_exception(Error::parameter(error.to_string())))
}
