//! The options of prediction, evaluation and explanation.

use std::collections::BTreeMap;

use tabmill_table::read::ReadOptions;

/// How to predict or evaluate.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PredictOptions {
    /// Columns to copy to the output, in addition to those with the role `id`.
    pub keep: Vec<String>,
    /// Refuse an unseen level or class, and a number far outside its range in training.
    pub strict: bool,
    /// For `evaluate`, a column of row weights. The default is the one that training had.
    pub weight: Option<String>,
    /// For `evaluate`, a column whose values, or ranges of them, are also scored apart.
    pub by: Option<String>,
    /// For `evaluate`, by label, the cost of misclassifying a row of that class. The default is the
    /// costs of training.
    pub cost: BTreeMap<String, f64>,
    /// For `evaluate`, the number of bootstrap resamples. The default is none, and 200 in a comparison.
    pub resamples: Option<usize>,
    /// For `explain`, also give the SHAP interaction values of a tree model.
    pub interactions: bool,
    /// For `predict`, use only this many of a booster's rounds.
    pub rounds: Option<usize>,
    /// For `predict` in survival, the times at which to give the survival probability.
    pub times: Vec<f64>,
    /// For `predict` in regression, also give prediction intervals with this coverage.
    pub interval: Option<f64>,
    /// For `predict` with classes, also give prediction sets with this coverage.
    pub label_set: Option<f64>,
    /// For `predict`, also give up to this many [reasons](crate::Predictions::reasons) for each row.
    pub reasons: Option<usize>,
    /// For `predict` and `evaluate` with two classes, the probability from which the positive one is predicted.
    pub threshold: Option<f64>,
    /// For `predict`, also give each row's leaf in each tree.
    pub leaves: bool,
    /// Settings for reading the table, where detection is not enough.
    pub read: ReadOptions,
    /// A budget such as `200MB`, which makes the batches of a file smaller.
    pub memory: Option<String>,
    /// As in [`FitOptions::threads`](crate::FitOptions::threads).
    pub threads: Option<usize>,
}
