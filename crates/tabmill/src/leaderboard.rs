//! The learners that were trained, and their scores.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

/// Metrics by name, the main one first. `None` marks one that the rows leave undefined.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scores(pub(crate) IndexMap<String, Option<f64>>);

impl Scores {
    /// The value of one metric, such as `log_loss` or `rmse`.
    pub fn get(&self, metric: &str) -> Option<f64> {
        self.0.get(metric).copied().flatten()
    }

    /// All metrics.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Option<f64>)> {
        self.0.iter().map(|(name, score)| (name.as_str(), *score))
    }
}

/// One trained learner, or the ensemble of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    /// `ensemble`, or its family with a number from the second on.
    pub name: String,
    /// `ensemble`, or its family.
    pub family: String,
    /// Its share of the model.
    pub weight: f64,
    /// The name of the main metric.
    pub metric: String,
    /// The main metric on held-out rows, if any were held out.
    pub score: Option<f64>,
    /// All metrics on those rows.
    pub scores: Scores,
    /// Which rows those were, and what else they were used for.
    pub scored_on: Option<String>,
    /// Seconds that training took.
    pub fit_time: f64,
    /// Seconds to predict a thousand rows.
    pub predict_time: f64,
    /// The parameters as they were used, with those chosen from the data filled in.
    pub params: serde_json::Map<String, serde_json::Value>,
}
