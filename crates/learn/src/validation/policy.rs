//! How rows are held out when the user gives neither `cv` nor a validation table.

use std::ops::RangeInclusive;

use tabmill_base::Note;

use super::split::{checked_kfold_split, holdout_split};
use crate::FitInput;

/// Fewer rows give no useful score, and cannot tell when to stop.
const MIN_VALIDATION_ROWS: usize = 5;

/// From this many rows on, one small hold-out set tells reliably what helps.
pub const LARGE_TABLE_ROWS: usize = 50_000;

/// Cross-validation if it is possible, or else one hold-out set.
#[derive(Clone, Debug)]
pub struct ValidationPolicy {
    /// The numbers of folds to try, largest first.
    pub folds: Option<RangeInclusive<usize>>,
    /// The fraction of the rows in the hold-out set; 0 for none.
    pub fraction: f64,
    /// Replaces `fraction` from [`LARGE_TABLE_ROWS`] on.
    pub large_table_fraction: Option<f64>,
    /// The largest size of the hold-out set.
    pub max_rows: usize,
}

impl ValidationPolicy {
    /// Holds out no row.
    pub const NONE: Self = Self::holdout(0.0);

    /// One hold-out set of this `fraction` of the rows.
    pub const fn holdout(fraction: f64) -> Self {
        Self { folds: None, fraction, large_table_fraction: None, max_rows: 20_000 }
    }

    /// Tries `count` folds first, if `is_wanted`.
    #[must_use]
    pub fn with_folds_if(self, is_wanted: bool, count: usize) -> Self {
        Self { folds: is_wanted.then_some(count..=count), ..self }
    }

    /// Whether it holds out any rows of a table that has enough.
    pub fn holds_out_rows(&self) -> bool {
        self.folds.is_some() || self.fraction > 0.0
    }

    /// The sorted rows of each validation fold. There are none if `input` has a validation table,
    /// or too few rows, which gets a note.
    pub fn split(&self, input: FitInput<'_>, notes: &mut Vec<Note>) -> Vec<Vec<usize>> {
        let FitInput { target, seed, .. } = input;
        let labels = input.train.labels;
        if !input.valid.is_empty() {
            return Vec::new();
        }
        let mut counts = self.folds.clone().into_iter().flatten().rev();
        if let Some(folds) =
            counts.find_map(|count| checked_kfold_split(target, labels, count, seed).ok())
        {
            return folds;
        }
        if self.fraction == 0.0 {
            return Vec::new();
        }
        let rows = labels.total_rows();
        let fraction = self.large_table_fraction.filter(|_| rows >= LARGE_TABLE_ROWS);
        let fraction = fraction.unwrap_or(self.fraction).min(self.max_rows as f64 / rows as f64);
        let held_out = holdout_split(target, labels, fraction, seed);
        if (MIN_VALIDATION_ROWS..labels.total_rows()).contains(&labels.shard.count(held_out.len()))
        {
            return vec![held_out];
        }
        let what = if labels.groups.is_some() { "rows or groups" } else { "rows" };
        let message = format!(
            "there are too few {what} to hold some out, so there is no early stopping and no score"
        );
        notes.push(Note::new("too_few_rows", message).with_count(labels.total_rows()));
        Vec::new()
    }
}
