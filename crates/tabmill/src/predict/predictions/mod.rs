//! The predictions for a table, with the optional outputs that were asked for.

mod table;

use std::collections::HashMap;

use tabmill_base::{Context, Note, Result};
use tabmill_learn::{Points, Target, expected_value};
use tabmill_table::read::{ArrowColumn, TableBuilder};
use tabmill_table::{Column, Label, Storage};

pub(crate) use self::table::{interval_names, response_names};
use crate::predict::reasons::Reasons;

/// A model's predictions for each row of a table.
#[derive(Debug)]
pub struct Predictions {
    target: Target,
    raw: Vec<f64>,
    responses: Vec<f64>,
    pub(crate) extras: ExtraOutputs,
}

/// The outputs other than the responses. Each is empty unless the options asked for it.
#[derive(Debug, Default)]
pub(crate) struct ExtraOutputs {
    /// The times at which the survival function is evaluated.
    pub times: Vec<f64>,
    /// The number of trees that `leaves` has a node for, per row.
    pub trees: usize,
    pub leaves: Vec<u32>,
    pub intervals: Option<Vec<f64>>,
    pub sets: Option<Vec<bool>>,
    pub reasons: Reasons,
    pub points: Option<Points>,
    /// The identifier and `keep` columns, which are copied to the output.
    pub kept: Vec<Column<'static>>,
    /// The kept columns as the input file stored them, by name.
    pub originals: HashMap<String, ArrowColumn>,
    pub notes: Vec<Note>,
}

impl Predictions {
    pub(crate) fn new(target: Target, mut raw: Vec<f64>, context: &Context<'_>) -> Result<Self> {
        let responses = target.inverse_link(&raw, context)?;
        target.orient_scores(&mut raw);
        Ok(Self { responses, target, raw, extras: ExtraOutputs::default() })
    }

    /// Sets the responses to NaN wherever the raw score is NaN.
    pub(crate) fn with_missing_responses(mut self) -> Self {
        let rows = self
            .responses
            .chunks_mut(self.target.response_count())
            .zip(self.raw.chunks(self.target.outputs()));
        for (responses, raw) in rows {
            if self.target.names.len() > 1 {
                let cells = responses.iter_mut().zip(raw).filter(|(_, score)| score.is_nan());
                cells.for_each(|(response, _)| *response = f64::NAN);
            } else if raw[0].is_nan() {
                responses.fill(f64::NAN);
            }
        }
        self
    }

    /// Concatenates one or more batches.
    pub(crate) fn join(
        mut batches: impl Iterator<Item = Result<Self>>,
        context: &Context<'_>,
    ) -> Result<Self> {
        let mut joined = batches.next().expect("a table has at least one batch")?;
        let mut kept = TableBuilder::new([].iter(), &Storage::Memory);
        kept.push(std::mem::take(&mut joined.extras.kept), context)?;
        for batch in batches {
            let batch = batch?;
            joined.raw.extend(batch.raw);
            joined.responses.extend(batch.responses);
            let extras = &mut joined.extras;
            extras.leaves.extend(batch.extras.leaves);
            extras.reasons.top.extend(batch.extras.reasons.top);
            if let (Some(intervals), Some(more)) = (&mut extras.intervals, batch.extras.intervals) {
                intervals.extend(more);
            }
            if let (Some(sets), Some(more)) = (&mut extras.sets, batch.extras.sets) {
                sets.extend(more);
            }
            kept.push(batch.extras.kept, context)?;
        }
        joined.extras.kept = kept.finish()?.into_columns();
        joined.extras.originals = HashMap::new();
        Ok(joined)
    }

    pub(crate) fn with_notes(mut self, notes: Vec<Note>) -> Self {
        self.extras.notes = notes;
        self
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.raw.len() / self.target.outputs()
    }

    /// The responses, row-major: the probability of each class in sorted order or of each label,
    /// the value of each target or quantile, or a ranking score. In survival, a higher response
    /// means an earlier event.
    pub fn responses(&self) -> &[f64] {
        &self.responses
    }

    /// The scores on the link scale, row-major: the log odds of the positive class, one score for
    /// each of several classes, the value, or for counts and amounts its logarithm.
    pub fn raw(&self) -> &[f64] {
        &self.raw
    }

    /// The survival function, row-major: the probability of no event up to each of
    /// [`PredictOptions::times`](crate::PredictOptions::times).
    pub fn survival(&self) -> Vec<f64> {
        let curve = |&score: &f64| {
            self.extras
                .times
                .iter()
                .filter_map(move |&time| self.target.survival_probability(score, time))
        };
        self.raw.iter().flat_map(curve).collect()
    }

    /// If [asked for](crate::PredictOptions::leaves), each row's leaf in each tree, row-major. The
    /// node numbers are those of [`Model::terms`](crate::Model::terms).
    pub fn leaves(&self) -> &[u32] {
        &self.extras.leaves
    }

    /// For each row and target, if [asked for](crate::PredictOptions::interval), the lower and the
    /// upper end.
    pub fn intervals(&self) -> &[f64] {
        self.extras.intervals.as_deref().unwrap_or_default()
    }

    /// For each row and class, if [asked for](crate::PredictOptions::label_set), whether it is in
    /// the row's set.
    pub fn label_sets(&self) -> &[bool] {
        self.extras.sets.as_deref().unwrap_or_default()
    }

    /// If [asked for](crate::PredictOptions::reasons), the columns that push one row furthest towards
    /// the positive or the predicted class, or its number away from the average. Each comes with its
    /// contribution to the raw score, and all of a row's have one sign.
    pub fn reasons(&self, row: usize) -> Vec<(&str, f64)> {
        let Reasons { names, per_row, top } = &self.extras.reasons;
        let reasons = top.chunks((*per_row).max(1)).nth(row).unwrap_or_default();
        reasons
            .iter()
            .flatten()
            .map(|reason| (&*names[reason.feature], reason.contribution))
            .collect()
    }

    /// Each row's expected value, if the classes are a few whole numbers, such as a rating or a
    /// count.
    pub fn expected(&self) -> Option<Vec<f64>> {
        let values = self.target.class_values()?;
        Some(self.responses.chunks(values.len()).map(|row| expected_value(&values, row)).collect())
    }

    /// Each row's points, if the model is a scorecard.
    pub fn points(&self) -> Option<Vec<i64>> {
        let sign = self.target.score_sign();
        let points =
            |scale: Points| self.raw.iter().map(move |raw| scale.nearest_points(sign * raw) as i64);
        self.extras.points.map(|scale| points(scale).collect())
    }

    /// The class of one row: the most probable, unless there are costs or a threshold. `None` if
    /// there are no classes, or beyond the last row.
    pub fn label(&self, row: usize) -> Option<&Label> {
        self.target
            .classes
            .get(self.class(self.responses.chunks(self.target.response_count()).nth(row)?)?)
    }

    fn class(&self, responses: &[f64]) -> Option<usize> {
        (!responses[0].is_nan()).then(|| self.target.predict_class(responses))
    }

    /// Notes about the rows, such as unseen levels.
    pub fn notes(&self) -> &[Note] {
        &self.extras.notes
    }

    /// [`Self::raw`] or [`Self::response_count`], with no copy.
    #[doc(hidden)]
    pub fn into_numbers(self, raw: bool) -> Vec<f64> {
        if raw { self.raw } else { self.responses }
    }
}
