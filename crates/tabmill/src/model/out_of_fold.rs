//! Out-of-fold scores: each training row's raw score from a model that was not trained on it.

use tabmill_learn::ValidationScore;
use tabmill_table::{Column, Rows};

pub(crate) struct OutOfFold {
    /// The number of rows in the training table, including those that were left out.
    table_rows: usize,
    /// The table positions of the rows that were held out.
    rows: Vec<usize>,
    /// Their raw scores, row-major, with the baseline added.
    raw: Vec<f64>,
    /// Columns of the table, to repeat beside the predictions.
    pub kept: Vec<Column<'static>>,
}

impl OutOfFold {
    /// `used_rows` maps training rows to table positions. Returns `None` if the scores are those of
    /// a validation table.
    pub fn new(
        validation: ValidationScore,
        used_rows: &Rows<'_>,
        table_rows: usize,
        kept: Vec<Column<'static>>,
    ) -> Option<Self> {
        let ValidationScore { labels, rows, mut scores, .. } = validation;
        labels.baseline.add_to(&mut scores);
        // With several targets, a row that lacks one of them has no out-of-fold score for it.
        let outputs = scores.len() / labels.rows().max(1);
        for (cell, score) in scores.iter_mut().enumerate() {
            if labels.output_targets(cell % outputs)[cell / outputs].is_nan() {
                *score = f64::NAN;
            }
        }
        (!rows.is_empty()).then(|| Self {
            table_rows,
            rows: rows.iter().map(|&row| used_rows.at(row)).collect(),
            raw: scores,
            kept,
        })
    }

    /// The raw scores of every row of the training table, with NaN for one that was not held out.
    pub fn raw_scores(&self, outputs: usize) -> Vec<f64> {
        let mut table_scores = vec![f64::NAN; self.table_rows * outputs];
        for (row, scores) in self.rows.iter().zip(self.raw.chunks(outputs)) {
            table_scores[row * outputs..][..outputs].copy_from_slice(scores);
        }
        table_scores
    }
}
