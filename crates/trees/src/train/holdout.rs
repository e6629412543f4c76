//! Chooses the rows that are held out from training, for early stopping and for scoring.

use std::ops::Range;

use tabmill_base::{Note, Result};
use tabmill_learn::{Training, full_folds, hold_out};

use crate::config::TreeLearner;

/// Below this many rows, a single holdout is too noisy for early stopping, and folds are cheap.
const MIN_ROWS_FOR_SINGLE_HOLDOUT: usize = 5000;
const DEFAULT_FOLDS: usize = 4;
const HELD_OUT_FRACTION: f64 = 0.2;
const MAX_HELD_OUT_ROWS: f64 = 50_000.0;
/// Fewer held-out rows than this are useless for early stopping.
const MIN_HELD_OUT_ROWS: usize = 5;
const ROWS_FOR_FOLDS: Range<usize> = DEFAULT_FOLDS * MIN_HELD_OUT_ROWS..MIN_ROWS_FOR_SINGLE_HOLDOUT;

/// The held-out rows of extra boosters that are trained only to measure the predicted prevalence
/// of each class. Empty if there are too few rows.
pub fn prevalence_holdouts(
    Training { target, examples, seed, .. }: Training<'_>,
) -> Vec<Vec<usize>> {
    let labels = examples.truth;
    let has_folds = labels.groups.is_none() && ROWS_FOR_FOLDS.contains(&labels.all_rows());
    has_folds
        .then(|| full_folds(target, labels, DEFAULT_FOLDS, seed).ok())
        .flatten()
        .unwrap_or_else(|| {
            let held_out = hold_out(target, labels, HELD_OUT_FRACTION, seed);
            Vec::from_iter(
                (labels.shard.count(held_out.len()) >= MIN_HELD_OUT_ROWS).then_some(held_out),
            )
        })
}

impl TreeLearner {
    /// The number of cross-validation folds, if any. Grouped rows get a single holdout instead,
    /// since that can keep every class in the training rows.
    pub fn folds(&self, Training { folds, valid, examples, .. }: Training<'_>) -> Option<usize> {
        let stops_early =
            matches!(self, Self::Boost(params) if params.early_stopping) && valid.is_empty();
        folds.or((stops_early
            && examples.truth.groups.is_none()
            && ROWS_FOR_FOLDS.contains(&examples.truth.all_rows()))
        .then_some(DEFAULT_FOLDS))
    }

    /// The held-out rows of each booster of the first stage.
    pub fn held_out(&self, input: Training<'_>, notes: &mut Vec<Note>) -> Result<Vec<Vec<usize>>> {
        let Training { target, seed, .. } = input;
        let labels = input.examples.truth;
        let default_folds = || full_folds(target, labels, self.folds(input)?, seed).ok().map(Ok);
        if let Some(folds) = input.chosen_folds().or_else(default_folds) {
            return folds;
        }
        if !self.holds_out() || !input.valid.is_empty() {
            return Ok(vec![Vec::new()]);
        }
        let mut held = hold_out(
            target,
            labels,
            HELD_OUT_FRACTION.min(MAX_HELD_OUT_ROWS / labels.all_rows() as f64),
            seed,
        );
        if labels.shard.count(held.len()) < MIN_HELD_OUT_ROWS {
            held.clear();
            let message = "there are too few rows to hold some out, so there is no early stopping and no score";
            notes.push(Note::new("too_few_rows", message).counting(labels.all_rows()));
        }
        Ok(vec![held])
    }
}
