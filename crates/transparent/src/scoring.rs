//! Which rows are held out, and the account of a fit.

use serde::Serialize;
use tabmill_base::memory::{check_room, size};
use tabmill_base::text::count;
use tabmill_base::{Context, Error, Note, Result};
use tabmill_device::Demand;
use tabmill_learn::parameters::{Setting, json};
use tabmill_learn::{
    Examples, Fitted, HeldOut, Training, Truth, full_folds, others, parts_to_score,
};
use tabmill_table::Rows;

use crate::sheet::Sheet;

/// With more, one held-out part is enough.
const ROWS_FOR_FOLDS: std::ops::Range<usize> = 20..20_000;
const USUAL_FOLDS: usize = 5;
const HELD_OUT_SHARE: f64 = 0.1;

/// That of a job of so many `bytes`, unless they are over the budget or the system lacks them.
pub fn demand(family: &str, training: Training<'_>, bytes: usize) -> Result<Demand> {
    training.examples.features.require_values(family)?;
    match training.storage.spill().map(|own| own.budget).filter(|&own| own < bytes) {
        Some(budget) => Err(Error::parameter(format!(
            "{family} needs {}, and the budget is {}. Raise memory, or choose boost",
            size(bytes),
            size(budget)
        ))),
        None => {
            check_room(bytes, family).map(|()| Demand { cpu_bytes: bytes, ..Demand::default() })
        }
    }
}

/// The rows that models are scored on: parts of the training rows, or else the last validation table.
pub struct Exams<'a> {
    pub training: Training<'a>,
    pub parts: Vec<Vec<usize>>,
    pub notes: Vec<Note>,
}

impl<'a> Exams<'a> {
    /// Unless a score `is_wanted`, only those that the user gave.
    pub fn new(training: Training<'a>, is_wanted: bool) -> Result<Self> {
        let Training { target, examples, folds, valid, seed, .. } = training;
        let mut notes = Vec::new();
        let is_free = is_wanted
            && folds.is_none()
            && valid.is_empty()
            && ROWS_FOR_FOLDS.contains(&examples.truth.rows());
        let parts = match is_free
            .then(|| full_folds(target, examples.truth, USUAL_FOLDS, seed).ok())
            .flatten()
        {
            Some(folds) => folds,
            None => {
                parts_to_score(training, if is_wanted { HELD_OUT_SHARE } else { 0.0 }, &mut notes)?
            }
        };
        Ok(Self { training, parts, notes })
    }

    /// What `make` gives for the rows outside each part, and last for all rows.
    pub fn each<T>(&self, mut make: impl FnMut(Training<'_>) -> Result<T>) -> Result<Vec<T>> {
        let all = self.training.examples.truth.rows();
        let lists = self.parts.iter().map(|own| others(own, all)).chain([(0..all).collect()]);
        lists.map(|rows| self.training.on_rows(&rows, &mut make)).collect()
    }

    pub fn truth(&self) -> Truth {
        self.training.valid.last().map_or_else(
            || self.training.examples.truth.select(&self.parts.concat()),
            |own| own.truth.clone(),
        )
    }

    /// The scores of all exams, by `sheets` in the order of [`Self::each`].
    pub fn scores(&self, sheets: &[Sheet], context: &Context<'_>) -> Result<Vec<f64>> {
        if let Some((Examples { features, .. }, whole)) =
            self.training.valid.last().zip(sheets.last())
        {
            return whole.scores(features, features.rows(), context);
        }
        let features = self.training.examples.features;
        let mut all = Vec::new();
        for (rows, sheet) in self.parts.iter().zip(sheets) {
            let in_table: Vec<usize> = rows.iter().map(|&own| features.rows().at(own)).collect();
            all.extend(sheet.scores(features, &Rows::List(&in_table), context)?);
        }
        Ok(all)
    }

    /// `role` completes the account of the score, after the rows.
    pub fn finish(
        mut self,
        mut sheet: Sheet,
        scores: Vec<f64>,
        (role, used): (&str, &impl Serialize),
        context: &Context<'_>,
    ) -> Result<Fitted> {
        sheet.measure(self.training.examples, context)?;
        if !sheet
            .terms
            .iter()
            .flat_map(|own| own.values.iter().chain(&own.means))
            .all(|own| own.is_finite())
        {
            return Err(Error::data(
                "the numbers are too large for a finite model. Rescale the target and the largest columns",
            ));
        }
        let held_out = (!scores.is_empty()).then(|| {
            let truth = self.truth();
            let rows = match self.parts.len() {
                0 => format!("{} of the validation table", count(truth.rows(), "row")),
                1 => count(truth.rows(), "held-out row"),
                folds => format!("{} in {folds} folds", count(truth.rows(), "held-out row")),
            };
            HeldOut { truth, rows: self.parts.concat(), scores, method: rows + role }
        });
        self.notes.extend(held_out.as_ref().and_then(|own| own.doubt(self.training.target)));
        let Setting::Object(parameters) = json!(used) else {
            unreachable!("a struct is an object")
        };
        Ok(Fitted {
            predictor: Box::new(sheet),
            held_out,
            history: Vec::new(),
            parameters,
            notes: self.notes,
        })
    }

    /// The end of the `role` for a model that is fitted to all rows.
    pub fn refitted(&self) -> &'static str {
        if self.parts.is_empty() { "" } else { "; the model was then refitted on all rows" }
    }
}
