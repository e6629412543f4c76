//! A quick look at a table: is there signal, and is there too much.

use serde::{Deserialize, Serialize};
use serde_json::json;
use tabmill_auto::ENSEMBLE;
use tabmill_base::{Note, Observer, Result};
use tabmill_learn::Task;

use crate::{FitOptions, Input, Signal, Trainer};

const MOST_ROWS: usize = 10_000;
/// The work of a model that reads its training rows grows with their square.
const MOST_ROWS_IN_CONTEXT: usize = 1000;

/// From [`check`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// What a model would predict.
    pub task: Task,
    /// The rows that were looked at.
    pub rows: u64,
    /// The learners that were tried.
    pub models: Vec<String>,
    /// How they did. None if the rows are too few, or the target never varies.
    pub signal: Option<Signal>,
    /// The ten columns that tell the most by themselves.
    pub columns: Vec<Strength>,
    /// What training would note.
    pub notes: Vec<Note>,
}

/// How well one column foretells the target.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Strength {
    /// Its name.
    pub column: String,
    /// From about 0, for not at all, to 1.
    pub strength: f64,
}

/// Makes the checks of a fit in seconds, on up to 10,000 rows: with a small booster, or with the
/// `models` of the options. What they say of effort is not used.
///
/// # Errors
/// As for [`fit`](crate::fit), and if `observer` interrupts.
pub fn check<'a>(
    input: impl Into<Input<'a>>,
    options: &FitOptions,
    observer: &dyn Observer,
) -> Result<Check> {
    let (init_model, checkpoint, time_limit) = Default::default();
    let mut quick = FitOptions {
        effort: Some("fast".to_owned()),
        init_model,
        checkpoint,
        time_limit,
        ..options.clone()
    };
    let has = |name: &str| options.models.iter().any(|own| own == name);
    let mut usual = Vec::new();
    if options.models.is_empty() || has("boost") {
        usual.extend([
            ("boost.learning_rate", json!(0.15)),
            ("boost.n_estimators", json!(80)),
            ("boost.n_iter_no_change", json!(15)),
            ("boost.max_depth", json!(4)),
            ("boost.max_bins", json!(63)),
        ]);
    }
    usual.extend(has("tabicl").then(|| ("tabicl.n_estimators", json!(1))));
    for (name, value) in usual {
        quick.params.entry(name.to_owned()).or_insert(value);
    }
    let mut trainer = Trainer::new(&quick)?;
    trainer.most_rows = Some(if has("tabicl") { MOST_ROWS_IN_CONTEXT } else { MOST_ROWS });
    let model = trainer.fit(input.into(), &[], observer)?;
    let signal = model.signal().cloned();
    let columns = model.manifest.evidence.strengths.clone();
    Ok(Check {
        task: model.task(),
        rows: model.rows(),
        models: model
            .leaderboard()
            .iter()
            .map(|own| own.name.clone())
            .filter(|own| own != ENSEMBLE)
            .collect(),
        signal,
        columns,
        notes: model.notes().to_vec(),
    })
}
