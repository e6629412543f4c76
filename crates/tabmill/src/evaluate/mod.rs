//! Scores a model on a labelled table, in total and by segment, and compares two models.

mod bootstrap;
mod comparison;
mod measures;
mod scored_rows;
mod segments;
mod text;

use indexmap::IndexMap;
use serde::Serialize;
use tabmill_base::{Context, Note, Observer, Result, Silent, catch_panic};
use tabmill_learn::{Decile, RankedRows, Totals};
use tabmill_table::Label;

use self::bootstrap::Bootstrap;
pub use self::bootstrap::DEFAULT_RESAMPLES;
pub use self::comparison::{Comparison, Difference, DoubleLift};
use self::measures::Measures;
use self::scored_rows::ScoredRows;
pub use self::segments::Segment;
pub(crate) use self::text::decile_rows;
use crate::{Input, Model, PredictOptions, Scores};

/// How well a model predicts a table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The number of rows that were scored.
    pub rows: usize,
    /// The metrics. None is negated: a loss is better when lower, and an accuracy when higher.
    pub scores: Scores,
    /// The 95% bootstrap interval of each metric, if there are [resamples](PredictOptions::resamples).
    pub intervals: IndexMap<String, Option<[f64; 2]>>,
    /// The classes in sorted order, if the target has any.
    pub classes: Vec<Label>,
    /// Of two classes, the positive one.
    pub positive: Option<Label>,
    /// The probability from which the positive class was predicted.
    pub threshold: Option<f64>,
    /// The weight of the rows of each actual class, and within that of each predicted class.
    pub confusion: Vec<Vec<f64>>,
    /// For two classes or one numeric target, the actual and the expected total.
    pub total: Option<Totals>,
    /// The same by decile of the prediction, unless a target is negative.
    pub lift: Vec<Decile>,
    /// For more than two classes, the deciles of each class against the rest.
    pub class_lift: Vec<Vec<Decile>>,
    /// The fractions of the exposure and of the actual total, from the lowest prediction up.
    pub lorenz: Vec<[f64; 2]>,
    /// The column that the segments are of.
    pub by: Option<String>,
    /// The scores of each value of that column, or range of its values.
    pub segments: Vec<Segment>,
    /// From [`Model::compare`], the differences from the other model.
    pub comparison: Option<Comparison>,
    /// Notes about rows that were left out, and about unseen levels.
    pub notes: Vec<Note>,
}

impl Model {
    /// Scores the model on a table that has its target. If the table has the column that weighted
    /// the training rows, it weights these too.
    ///
    /// # Errors
    /// As for [`Self::predict`], and if a target is not of the kind that the model predicts.
    pub fn evaluate<'a>(&self, input: impl Into<Input<'a>>) -> Result<Evaluation> {
        self.evaluate_with(input.into(), &[], &PredictOptions::default(), &Silent)
    }

    /// [`Self::evaluate`] with options. It computes only the named `metrics`, or the default ones
    /// if the list is empty.
    ///
    /// # Errors
    /// Also if a metric does not suit the task, or `observer` interrupts.
    pub fn evaluate_with(
        &self,
        input: Input<'_>,
        metrics: &[String],
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<Evaluation> {
        catch_panic(|| self.evaluate_beside(None, input, metrics, options, observer))
    }

    /// [`Self::evaluate_with`], with a paired bootstrap of the differences from an `other` model.
    ///
    /// # Errors
    /// Also if the two do not predict the same target, or do not score the same rows.
    pub fn compare(
        &self,
        other: &Self,
        input: Input<'_>,
        metrics: &[String],
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<Evaluation> {
        comparison::check_comparable(self, other, input, options)?;
        let resamples = options.resamples.or(Some(DEFAULT_RESAMPLES));
        let options = &PredictOptions { resamples, ..options.clone() };
        catch_panic(|| self.evaluate_beside(Some(other), input, metrics, options, observer))
    }

    fn evaluate_beside(
        &self,
        other: Option<&Self>,
        input: Input<'_>,
        metrics: &[String],
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<Evaluation> {
        let context = &Context::new(options.threads, observer)?;
        let mut measures = Measures::new(self, metrics, options)?;
        let bootstrap = Bootstrap::new(options.resamples.unwrap_or(0))?;
        let (scored, table) = ScoredRows::read(self, input, options, context)?;
        measures.adapt_to(&scored);

        let segments = match &table.by {
            Some(column) => segments::score(self, column, &scored, &measures, bootstrap, context)?,
            None => Vec::new(),
        };
        measures.known_class_fraction = table.known_class_fraction;
        let mut notes = table.notes;
        let mut comparison = None;
        if let Some(other) = other {
            let (others, table) = comparison::read(other, &scored, input, options, context)?;
            notes.extend(comparison::other_notes(table.notes, &notes));
            comparison = Some(Comparison::new([&scored, &others], &measures, bootstrap, context)?);
        }
        let (scores, intervals) = measures.with_intervals(&scored, bootstrap, context)?;
        let amounts = scored.amounts();
        let ranked = amounts.as_deref().map(RankedRows::by_prediction);
        Ok(Evaluation {
            rows: scored.labels.rows(),
            scores,
            intervals,
            classes: self.classes().to_vec(),
            positive: self.positive().cloned(),
            threshold: scored.threshold(),
            confusion: scored.confusion(),
            total: amounts.as_deref().map(Totals::sum),
            lift: ranked.as_ref().map(RankedRows::deciles).unwrap_or_default(),
            class_lift: scored.class_lift(),
            lorenz: ranked.as_ref().map(RankedRows::lorenz).unwrap_or_default(),
            by: options.by.clone(),
            segments,
            comparison,
            notes,
        })
    }
}
