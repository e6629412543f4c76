//! Offsets: raw scores that rows have before the model adds to them.

use tabmill_base::math::ln;
use tabmill_base::memory::zeros;
use tabmill_base::text::{count, quoted};
use tabmill_base::{Error, Result};
use tabmill_table::{Column, Rows, Value};

use crate::Target;
use crate::target::cells::number;

/// The limit on a baseline's magnitude, so that squared errors do not overflow.
const MAX_SCORE: f64 = 1e140;

/// A score on the link scale for each row and output. The default is absent, which counts as 0.
#[derive(Clone, Debug, Default)]
pub struct Baseline {
    outputs: usize,
    scores: Vec<f64>,
}

impl Baseline {
    /// Reads one column for each output, or none. `rows_before` is added to the row numbers in
    /// error messages, for a table that is read in batches.
    pub fn read(
        target: &Target,
        columns: &[Column<'_>],
        rows: &Rows<'_>,
        rows_before: usize,
    ) -> Result<Self> {
        let outputs = columns.len();
        if outputs > 0 && outputs != target.outputs() {
            let expected = match target.outputs() {
                1 => "one".to_owned(),
                classes if target.task.has_classes() => {
                    format!("one for each of its {classes} classes, in sorted order")
                }
                outputs => format!("one for each of its {outputs} outputs"),
            };
            return Err(Error::data(format!(
                "the baseline has {}. Give a {} model {expected}",
                count(outputs, "column"),
                target.task
            )));
        }
        let mut scores = zeros(rows.len() * outputs, "the baseline")?;
        for (output, column) in columns.iter().enumerate() {
            for (score, row) in scores.iter_mut().skip(output).step_by(outputs).zip(rows.iter()) {
                *score =
                    Self::parse_score(target, column.name(), column.value(row), rows_before + row)?;
            }
        }
        Ok(Self { outputs, scores })
    }

    /// The raw score that one cell of a baseline column gives. An exposure gives its logarithm.
    pub fn parse_score(target: &Target, column: &str, cell: Value<'_>, row: usize) -> Result<f64> {
        if target.has_exposure() && number(cell) == Some(0.0) {
            return Ok(f64::NEG_INFINITY);
        }
        let (score, what, expected) = match target.has_exposure() {
            true => (
                number(cell).filter(|exposure| exposure.is_normal() && *exposure > 0.0).map(ln),
                "exposure",
                "that is 0 or more",
            ),
            false => (
                number(cell).map(|score| target.score_sign() * score),
                "baseline",
                "on the link scale",
            ),
        };
        score.filter(|score| score.abs() < MAX_SCORE).ok_or_else(|| {
            Error::data(format!(
                "column {}, row {}: the {what} is {}. Give a finite number {expected}",
                quoted(column),
                row + 1,
                cell.label().map_or("missing".to_owned(), quoted)
            ))
        })
    }

    /// Whether there is no baseline.
    pub fn is_absent(&self) -> bool {
        self.outputs == 0
    }

    /// One row's score for one output.
    #[inline]
    pub fn at(&self, row: usize, output: usize) -> f64 {
        if self.is_absent() { 0.0 } else { self.scores[row * self.outputs + output] }
    }

    /// Adds the baseline to a model's raw scores of the same rows.
    pub fn add_to(&self, scores: &mut [f64]) {
        scores.iter_mut().zip(&self.scores).for_each(|(score, baseline)| *score += baseline);
    }

    /// A new baseline that is the sum of this one and a model's `scores` of the same rows.
    pub fn plus_scores(&self, mut scores: Vec<f64>, outputs: usize) -> Self {
        self.add_to(&mut scores);
        Self { outputs, scores }
    }

    /// The baseline of a single output.
    pub(crate) fn for_output(&self, output: usize) -> Self {
        let scores = self.scores.iter().skip(output).step_by(self.outputs.max(1));
        Self { outputs: self.outputs.min(1), scores: scores.copied().collect() }
    }

    /// The baseline with its sign flipped, which is that of the other class of a binary target.
    #[must_use]
    pub fn negated(&self) -> Self {
        Self { outputs: self.outputs, scores: self.scores.iter().map(|score| -score).collect() }
    }

    pub(crate) fn map_scores(self, transform: impl FnOnce(Vec<f64>) -> Vec<f64>) -> Self {
        Self { scores: transform(self.scores), ..self }
    }

    /// A copy of some rows.
    pub fn select(&self, rows: &[usize]) -> Self {
        let row_scores = |row: &usize| &self.scores[row * self.outputs..][..self.outputs];
        Self { outputs: self.outputs, scores: rows.iter().flat_map(row_scores).copied().collect() }
    }
}
