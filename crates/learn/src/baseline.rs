//! Scores that rows have before the model adds its own.

use tabmill_base::math::ln;
use tabmill_base::memory::zeros;
use tabmill_base::text::{count, quoted};
use tabmill_base::{Error, Result};
use tabmill_table::{Column, Rows, Value};

use crate::Target;
use crate::target::number;

/// As for a target, squared errors must not overflow.
const LARGEST_SCORE: f64 = 1e140;

/// A score on the link scale for each row and output. The default is none, which counts as 0.
#[derive(Clone, Debug, Default)]
pub struct Baseline {
    outputs: usize,
    scores: Vec<f64>,
}

impl Baseline {
    /// Reads one column for each output, or none. Messages count `rows_before` the table's first.
    pub fn read(
        target: &Target,
        columns: &[Column<'_>],
        rows: &Rows<'_>,
        rows_before: usize,
    ) -> Result<Self> {
        let outputs = columns.len();
        if outputs > 0 && outputs != target.outputs() {
            let wanted = match target.outputs() {
                1 => "one".to_owned(),
                classes if target.task.has_classes() => {
                    format!("one for each of its {classes} classes, in sorted order")
                }
                outputs => format!("one for each of its {outputs} outputs"),
            };
            return Err(Error::data(format!(
                "the baseline has {}. Give a {} model {wanted}",
                count(outputs, "column"),
                target.task
            )));
        }
        let mut scores = zeros(rows.len() * outputs, "the baseline")?;
        for (output, column) in columns.iter().enumerate() {
            for (score, row) in scores.iter_mut().skip(output).step_by(outputs).zip(rows.iter()) {
                *score = Self::score(target, column.name(), column.value(row), rows_before + row)?;
            }
        }
        Ok(Self { outputs, scores })
    }

    /// The score in one cell of a baseline column.
    pub fn score(target: &Target, column: &str, cell: Value<'_>, row: usize) -> Result<f64> {
        if target.has_exposure() && number(cell) == Some(0.0) {
            return Ok(f64::NEG_INFINITY);
        }
        let (score, what, wanted) = match target.has_exposure() {
            true => (
                number(cell).filter(|own| own.is_normal() && *own > 0.0).map(ln),
                "exposure",
                "that is 0 or more",
            ),
            false => (
                number(cell).map(|score| target.score_sign() * score),
                "baseline",
                "on the link scale",
            ),
        };
        score.filter(|score| score.abs() < LARGEST_SCORE).ok_or_else(|| {
            Error::data(format!(
                "column {}, row {}: the {what} is {}. Give a finite number {wanted}",
                quoted(column),
                row + 1,
                cell.label().map_or("missing".to_owned(), quoted)
            ))
        })
    }

    /// Whether the rows have none.
    pub fn is_absent(&self) -> bool {
        self.outputs == 0
    }

    /// One row's score for one output.
    #[inline]
    pub fn at(&self, row: usize, output: usize) -> f64 {
        if self.is_absent() { 0.0 } else { self.scores[row * self.outputs + output] }
    }

    /// Adds it to a model's scores of the same rows.
    pub fn add_to(&self, scores: &mut [f64]) {
        scores.iter_mut().zip(&self.scores).for_each(|(score, own)| *score += own);
    }

    /// This one on top of a model's `scores` of the same rows.
    pub fn over(&self, mut scores: Vec<f64>, outputs: usize) -> Self {
        self.add_to(&mut scores);
        Self { outputs, scores }
    }

    /// That of one of several outputs.
    pub(crate) fn of_output(&self, output: usize) -> Self {
        let scores = self.scores.iter().skip(output).step_by(self.outputs.max(1));
        Self { outputs: self.outputs.min(1), scores: scores.copied().collect() }
    }

    /// That of the other one of two classes.
    #[must_use]
    pub fn negated(&self) -> Self {
        Self { outputs: self.outputs, scores: self.scores.iter().map(|score| -score).collect() }
    }

    pub(crate) fn mapped(self, change: impl FnOnce(Vec<f64>) -> Vec<f64>) -> Self {
        Self { scores: change(self.scores), ..self }
    }

    /// A copy of some rows.
    pub fn select(&self, rows: &[usize]) -> Self {
        let of_row = |row: &usize| &self.scores[row * self.outputs..][..self.outputs];
        Self { outputs: self.outputs, scores: rows.iter().flat_map(of_row).copied().collect() }
    }
}
