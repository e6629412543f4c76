//! The learners that were trained, and their scores.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use tabmill_auto::RowKind;

/// Metrics by name, the main one first. `None` marks one that the rows leave undefined.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scores(pub(crate) IndexMap<String, Option<f64>>);

impl Scores {
    /// The value of one metric, such as `log_loss` or `rmse`.
    pub fn get(&self, metric: &str) -> Option<f64> {
        self.0.get(metric).copied().flatten()
    }

    /// The name and value of each metric.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Option<f64>)> {
        self.0.iter().map(|(name, score)| (name.as_str(), *score))
    }
}

/// One row of the leaderboard: a trained learner, or the ensemble.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    /// `ensemble`, or the family's name, with a number from its second learner on.
    pub name: String,
    /// `ensemble`, or the family's name.
    pub family: String,
    /// The learner's weight in the final model.
    pub weight: f64,
    /// The name of the main metric.
    pub metric: String,
    /// The main metric on held-out rows, if any were held out.
    pub score: Option<f64>,
    /// All metrics on those rows.
    pub scores: Scores,
    /// A description of those rows, and of what else they were used for.
    pub scored_on: Option<String>,
    /// The kind of those rows, if the model has a [sub-model](crate::Model::dependence) for each.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<RowKind>,
    /// Seconds that training took.
    pub fit_time: f64,
    /// Seconds to predict a thousand rows.
    pub predict_time: f64,
    /// The parameters as they were used, with those chosen from the data filled in.
    pub params: serde_json::Map<String, serde_json::Value>,
}
