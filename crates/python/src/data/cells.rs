//! Python objects as cells.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyFloat, PyInt, PyString};
use tabmill::Value;

/// Converts a `None`, `bool`, `int`, `float` or `str`. Any other object gives `None`.
pub fn plain<'a>(object: &'a Bound<'_, PyAny>) -> Option<Value<'a>> {
    if let Ok(float) = object.cast::<PyFloat>() {
        Some(if float.value().is_nan() { Value::Missing } else { Value::Float(float.value()) })
    } else if let Ok(text) = object.cast::<PyString>() {
        text.to_str().ok().map(Value::Text)
    } else if let Ok(flag) = object.cast::<PyBool>() {
        Some(Value::Bool(flag.is_true()))
    } else if object.is_instance_of::<PyInt>() {
        object.extract().map(Value::Int).ok()
    } else {
        object.is_none().then_some(Value::Missing)
    }
}

/// Replaces every other object by a plain one, or raises an error that names its column and row.
pub fn make_plain(objects: &mut [Bound<'_, PyAny>], column: &str) -> PyResult<()> {
    for (row, object) in
        objects.iter_mut().enumerate().filter(|(_, object)| plain(object).is_none())
    {
        static CONVERT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        *object = CONVERT
            .import(object.py(), "tabmill._data.cells", "plain_cell")?
            .call1((&*object, column, row))?;
    }
    Ok(())
}
