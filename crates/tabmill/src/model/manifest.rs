//! The JSON part of a model file. See docs/deployment/model-file.md.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use tabmill_auto::checks::Signal;
use tabmill_auto::{Conformal, Diagnostics, Timeline};
use tabmill_base::Note;
use tabmill_device::Placement;
use tabmill_learn::{Direction, SpecialColumns, Target};
use tabmill_table::{Schema, Summary};

use crate::data::read_plan::ReadSettings;
use crate::{Entry, ReadOptions, Scores};

/// Everything in a model file except the predictor's arrays.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub written_by: String,
    /// The library that trained the model, if it was imported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imported_from: Option<String>,
    pub fingerprint: String,
    pub family: String,
    pub target: Target,
    /// The names of the target, weight, group and other special columns.
    #[serde(rename = "uses")]
    pub special_columns: SpecialColumns<String>,
    #[serde(default)]
    pub monotone: BTreeMap<String, Direction>,
    pub class_weights: Vec<f64>,
    pub rows: u64,
    pub seed: u64,
    pub schema: Schema,
    /// The notation and units of the training table, which are the defaults for new tables.
    #[serde(default)]
    pub read: ReadSettings,
    /// The options that the training table was read with. A fit that continues from this model
    /// inherits them.
    #[serde(default)]
    pub read_options: ReadOptions,
    /// Each feature's summary with rows counted by weight. Empty if training had no weights.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub weighted_summaries: Vec<Summary>,
    pub plan: Vec<Placement>,
    pub leaderboard: Vec<Entry>,
    pub history: IndexMap<String, Vec<Option<f64>>>,
    pub notes: Vec<Note>,
    #[serde(flatten)]
    pub validation: ValidationResults,
}

/// What was measured on the held-out rows, other than the scores. The measurements are absent if no
/// rows were held out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ValidationResults {
    pub order_by: Option<String>,
    /// In survival, the longest duration in training. It is used to detect prediction times that
    /// are given in another unit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub longest_duration: Option<f64>,
    pub signal: Option<Signal>,
    /// The scores of the best constant prediction, on the rows of the first score.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub constant_scores: Option<Scores>,
    /// The cost of misclassifying a row of each class, if the user gave costs.
    #[serde(rename = "misclassification_costs", skip_serializing_if = "Vec::is_empty")]
    pub costs: Vec<f64>,
    pub strengths: Vec<Strength>,
    pub conformal: Option<Conformal>,
    pub diagnostics: Diagnostics,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dependence: Option<RowDependence>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeline: Option<Timeline>,
}

/// How the training rows depend on each other.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RowDependence {
    /// One plain line about it.
    pub description: String,
    /// The column that holds the time.
    pub time: Option<String>,
    /// Whether the order of the rows stood for the time.
    pub follows_row_order: bool,
    /// The column that names a repeated entity.
    pub entity: Option<String>,
    /// Whether the options gave it. Otherwise it was found.
    pub is_given: bool,
    /// For a forecast, the columns that name a series.
    pub series: Vec<String>,
    /// The number of steps that it forecasts.
    pub horizon: Option<usize>,
    /// The length of a step, such as `1 month`.
    pub step: Option<String>,
    /// The columns that change within a series, which a forecast uses if they are known ahead.
    pub known_ahead: Vec<String>,
}

/// How well one column predicts the target on its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Strength {
    /// The column's name.
    pub column: String,
    /// From about 0, for no association, to 1.
    pub strength: f64,
}
