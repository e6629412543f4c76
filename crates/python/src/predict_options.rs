//! The options that predicting and evaluating share.

use std::collections::BTreeMap;

use pyo3::prelude::*;
use serde_json::Value;
use tabmill::{PredictOptions, ReadOptions};

use crate::errors::{parse_json, to_exception};

/// A `tabmill._options.PredictOptions`.
#[derive(FromPyObject)]
pub struct PyPredictOptions {
    strict: bool,
    threads: Option<usize>,
    /// As JSON.
    read: String,
}

impl PyPredictOptions {
    pub fn parse(self) -> PyResult<PredictOptions> {
        let mut options = PredictOptions::default();
        options.strict = self.strict;
        options.threads = self.threads;
        let read = ReadOptions::try_from(parse_json::<Value>(&self.read)?);
        options.read = read.map_err(|error| to_exception(error.within("read")))?;
        Ok(options)
    }
}

/// A `tabmill._options.EvaluationOptions`.
#[derive(FromPyObject)]
pub struct PyEvaluationOptions {
    shared: PyPredictOptions,
    weight: Option<String>,
    threshold: Option<f64>,
    cost: BTreeMap<String, f64>,
    by: Option<String>,
    resamples: Option<usize>,
}

impl PyEvaluationOptions {
    pub fn parse(self) -> PyResult<PredictOptions> {
        let mut options = self.shared.parse()?;
        options.weight = self.weight;
        options.threshold = self.threshold;
        options.cost = self.cost;
        options.by = self.by;
        options.resamples = self.resamples;
        Ok(options)
    }
}
