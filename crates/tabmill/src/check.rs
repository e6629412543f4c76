//! A quick look at a table: is there signal, and is there too much.

use serde::{Deserialize, Serialize};
use tabmill_base::{Note, Observer, Result};
use tabmill_learn::Task;

use crate::{FitOptions, Input, Signal, Trainer};

const MOST_ROWS: usize = 10_000;

/// From [`check`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// What a model would predict.
    pub task: Task,
    /// The rows that were looked at.
    pub rows: u64,
    /// How a small booster did. None if the rows are too few, or the target never varies.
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

/// Makes the checks of a fit in seconds, with a small booster on up to 10,000 rows. What `options`
/// say of learners and effort is not used.
///
/// # Errors
/// As for [`fit`](crate::fit), and if `observer` interrupts.
pub fn check<'a>(
    input: impl Into<Input<'a>>,
    options: &FitOptions,
    observer: &dyn Observer,
) -> Result<Check> {
    let (models, params, init_model, checkpoint, time_limit) = Default::default();
    let quick = FitOptions {
        effort: Some("fast".to_owned()),
        models,
        params,
        init_model,
        checkpoint,
        time_limit,
        ..options.clone()
    };
    let quick = quick
        .set("boost.learning_rate", 0.15)
        .set("boost.n_estimators", 80)
        .set("boost.n_iter_no_change", 15);
    let mut trainer = Trainer::new(&quick.set("boost.max_depth", 4).set("boost.max_bins", 63))?;
    trainer.most_rows = Some(MOST_ROWS);
    let model = trainer.fit(input.into(), &[], observer)?;
    let (signal, columns) = (model.signal().cloned(), model.manifest.evidence.strengths.clone());
    Ok(Check {
        task: model.task(),
        rows: model.rows(),
        signal,
        columns,
        notes: model.notes().to_vec(),
    })
}
