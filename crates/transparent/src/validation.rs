//! Scoring models on held-out rows, and assembling the result of a fit.

use serde::Serialize;
use tabmill_base::text::count;
use tabmill_base::{Context, Error, Note, Result};
use tabmill_learn::parameters::{Setting, json};
use tabmill_learn::{
    FitInput, FitResult, LabelledData, Labels, ValidationPolicy, ValidationScore, complement_rows,
    describe_folds,
};
use tabmill_table::Rows;

use crate::term_model::TermModel;

/// Tables of this size are cross-validated by default. For larger ones, one hold-out is enough.
const ROWS_FOR_FOLDS: std::ops::Range<usize> = 20..20_000;
const DEFAULT_FOLDS: usize = 5;
const HOLDOUT_FRACTION: f64 = 0.1;

/// The policy of a learner that holds out rows only if a score `is_wanted`.
pub fn policy(input: FitInput<'_>, is_wanted: bool) -> ValidationPolicy {
    if !is_wanted {
        return ValidationPolicy::NONE;
    }
    let suits_folds = ROWS_FOR_FOLDS.contains(&input.train.labels.rows());
    ValidationPolicy::holdout(HOLDOUT_FRACTION).with_folds_if(suits_folds, DEFAULT_FOLDS)
}

/// The rows that a fit is scored on: folds of the training rows, or else the last validation set.
pub struct Validation<'a> {
    pub input: FitInput<'a>,
    /// The held-out rows of each fold. A single hold-out is one fold.
    pub folds: &'a [Vec<usize>],
    pub notes: Vec<Note>,
}

impl<'a> Validation<'a> {
    pub fn new(input: FitInput<'a>) -> Self {
        Self { input, folds: input.folds, notes: Vec::new() }
    }

    /// Calls `fit` on the training rows of each fold, and last on all rows.
    pub fn fit_each<T>(&self, mut fit: impl FnMut(FitInput<'_>) -> Result<T>) -> Result<Vec<T>> {
        let total = self.input.train.labels.rows();
        let training_rows = self
            .folds
            .iter()
            .map(|fold| complement_rows(fold, total))
            .chain([(0..total).collect()]);
        training_rows.map(|rows| self.input.with_rows(&rows, &mut fit)).collect()
    }

    /// The labels of the rows that are scored, in the order of [`Self::scores`].
    pub fn labels(&self) -> Labels {
        self.input.valid.last().map_or_else(
            || self.input.train.labels.select(&self.folds.concat()),
            |valid| valid.labels.clone(),
        )
    }

    /// The raw scores of the held-out rows, from `models` in the order of [`Self::fit_each`].
    pub fn scores(&self, models: &[TermModel], context: &Context<'_>) -> Result<Vec<f64>> {
        if let Some((LabelledData { features, .. }, final_model)) =
            self.input.valid.last().zip(models.last())
        {
            return final_model.scores(features, features.rows(), context);
        }
        let features = self.input.train.features;
        let mut scores = Vec::new();
        for (rows, model) in self.folds.iter().zip(models) {
            let table_rows: Vec<usize> = rows.iter().map(|&row| features.rows().at(row)).collect();
            scores.extend(model.scores(features, &Rows::List(&table_rows), context)?);
        }
        Ok(scores)
    }

    /// Measures the final `model` on the training rows, and packs it with its held-out `scores`.
    /// `remark` is appended to the description of how the scores were obtained.
    pub fn finish(
        mut self,
        mut model: TermModel,
        scores: Vec<f64>,
        remark: &str,
        used: &impl Serialize,
        context: &Context<'_>,
    ) -> Result<FitResult> {
        model.measure(self.input.train, self.input.target, context)?;
        if !model
            .terms
            .iter()
            .flat_map(|term| term.values.iter().chain(&term.means))
            .all(|value| value.is_finite())
        {
            return Err(Error::data(
                "the numbers are too large for a finite model. Rescale the target and the largest columns",
            ));
        }
        let validation = (!scores.is_empty()).then(|| {
            let labels = self.labels();
            let rows = match self.folds.len() {
                0 => format!("{} of the validation table", count(labels.rows(), "row")),
                folds => describe_folds(labels.rows(), folds),
            };
            ValidationScore { labels, rows: self.folds.concat(), scores, method: rows + remark }
        });
        self.notes.extend(
            validation
                .as_ref()
                .and_then(|validation| validation.reliability_note(self.input.target)),
        );
        let Setting::Object(parameters) = json!(used) else {
            unreachable!("a struct is an object")
        };
        Ok(FitResult {
            predictor: Box::new(model),
            validation,
            history: Vec::new(),
            parameters,
            notes: self.notes,
        })
    }

    /// The remark for a model that was refitted on all rows after it was scored.
    pub fn refit_remark(&self, chose_penalty: bool) -> String {
        let penalty = if chose_penalty { ", which also chose the penalty" } else { "" };
        let refit = if self.folds.is_empty() { "" } else { "; refitted on all rows" };
        [penalty, refit].concat()
    }
}
