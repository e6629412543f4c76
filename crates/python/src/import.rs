//! Imports another library's model.

use std::path::PathBuf;

use pyo3::prelude::*;
use tabmill::ImportOptions;

use crate::errors::{parse_json, to_exception};
use crate::model::Model;

/// `names` is JSON: the targets, classes, feature names, categories and query.
#[pyfunction]
pub fn import_model(
    py: Python<'_>,
    path: PathBuf,
    names: &str,
    rounds: Option<usize>,
    raw: bool,
) -> PyResult<Model> {
    let mut options = ImportOptions::default();
    (options.target, options.classes, options.feature_names, options.categories, options.query) =
        parse_json(names)?;
    (options.rounds, options.raw) = (rounds, raw);
    py.detach(|| tabmill::import_model(path, &options)).map(Model).map_err(to_exception)
}
