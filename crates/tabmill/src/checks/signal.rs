//! A quick check of a table for signal and for target leakage.

use serde::Serialize;
use serde_json::json;
use tabmill_auto::{ENSEMBLE, RowKind};
use tabmill_base::{Note, Observer, Result};
use tabmill_learn::Task;

use crate::model::Strength;
use crate::{FitOptions, Input, Signal, Trainer};

const MAX_ROWS: usize = 10_000;
/// The row limit for an in-context learner (TabICL), whose cost is quadratic in the rows.
const MAX_IN_CONTEXT_ROWS: usize = 1000;

/// The result of [`check`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// The task that a fit would solve.
    pub task: Task,
    /// The number of rows that were used.
    pub rows: u64,
    /// The learners that were tried.
    pub models: Vec<String>,
    /// Their gain over a constant prediction. `None` if there are too few rows, or the target is
    /// constant.
    pub signal: Option<Signal>,
    /// The ten columns that predict the target best on their own.
    pub columns: Vec<Strength>,
    /// The notes that a fit would give.
    pub notes: Vec<Note>,
}

/// Runs a fit's data checks in seconds, on at most 10,000 rows. It trains a small booster, or the
/// families in [`FitOptions::models`]. The effort and time limit of the options are ignored.
///
/// # Errors
/// As for [`fit`](crate::fit), and if `observer` interrupts.
pub fn check<'a>(
    input: impl Into<Input<'a>>,
    options: &FitOptions,
    observer: &dyn Observer,
) -> Result<Check> {
    let mut quick_options = FitOptions {
        effort: Some("fast".to_owned()),
        init_model: None,
        checkpoint: None,
        time_limit: None,
        ..options.clone()
    };
    let has_family = |name: &str| options.models.iter().any(|family| family == name);
    let mut defaults = Vec::new();
    if options.models.is_empty() || has_family("boost") {
        defaults.extend([
            ("boost.learning_rate", json!(0.15)),
            ("boost.n_estimators", json!(80)),
            ("boost.n_iter_no_change", json!(15)),
            ("boost.max_depth", json!(4)),
            ("boost.max_bins", json!(63)),
        ]);
    }
    defaults.extend(has_family("tabicl").then(|| ("tabicl.n_estimators", json!(1))));
    for (name, value) in defaults {
        quick_options.params.entry(name.to_owned()).or_insert(value);
    }
    let max_rows = if has_family("tabicl") { MAX_IN_CONTEXT_ROWS } else { MAX_ROWS };
    let trainer = Trainer::new(&quick_options)?.with_max_rows(max_rows);
    let model = trainer.fit(input.into(), &[], observer)?;
    let signal = model.signal().cloned();
    let columns = model.manifest.validation.strengths.clone();
    Ok(Check {
        task: model.task(),
        rows: model.rows(),
        models: model
            .leaderboard()
            .iter()
            .filter(|entry| entry.rows.is_none_or(|rows| rows == RowKind::LikeTraining))
            .map(|entry| entry.name.clone())
            .filter(|name| name != ENSEMBLE)
            .collect(),
        signal,
        columns,
        notes: model.notes().to_vec(),
    })
}
