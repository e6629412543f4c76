//! The rows that a booster or a forest asks to have held out.

use std::ops::Range;

use tabmill_learn::{FitInput, ValidationPolicy};

use crate::config::TreeLearner;

/// In a table of this size a single hold-out set is too noisy for early stopping, and folds are
/// cheap.
const ROWS_FOR_FOLDS: Range<usize> = 20..5000;
const FOLDS: usize = 4;
const HOLDOUT: ValidationPolicy = ValidationPolicy::holdout(0.2);
const MAX_HOLDOUT_ROWS: usize = 50_000;

/// Grouped rows get a single hold-out set, since that can keep every class in the training rows.
fn suits_folds(input: FitInput<'_>) -> bool {
    let labels = input.train.labels;
    labels.groups.is_none() && ROWS_FOR_FOLDS.contains(&labels.total_rows())
}

pub fn policy(learner: &TreeLearner, input: FitInput<'_>) -> ValidationPolicy {
    if !learner.holds_out() {
        return ValidationPolicy::NONE;
    }
    let stops_early = matches!(learner, TreeLearner::Boost(params) if params.early_stopping);
    ValidationPolicy { max_rows: MAX_HOLDOUT_ROWS, large_table_fraction: Some(0.1), ..HOLDOUT }
        .with_folds_if(stops_early && suits_folds(input), FOLDS)
}

/// The held-out rows of extra boosters that are trained only to measure the predicted prevalence
/// of each class. Empty if there are too few rows.
pub fn prevalence_holdouts(input: FitInput<'_>) -> Vec<Vec<usize>> {
    let policy = ValidationPolicy { max_rows: usize::MAX, ..HOLDOUT }
        .with_folds_if(suits_folds(input), FOLDS);
    policy.split(FitInput { valid: &[], ..input }, &mut Vec::new())
}
