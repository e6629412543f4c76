//! The trained model and its accessors. Other modules add prediction, explanation and saving.

pub(crate) mod container;
mod expected_range;
pub(crate) mod export;
pub(crate) mod file;
pub(crate) mod leaderboard;
mod manifest;
pub(crate) mod out_of_fold;

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use tabmill_auto::RoutedEnsemble;
use tabmill_auto::checks::Signal;
use tabmill_base::memory::parse_size;
use tabmill_base::{Note, Result, catch_panic};
use tabmill_device::{Placement, Policy};
use tabmill_learn::{Bounds, Direction, Objective, Predictor, Task};
use tabmill_table::{ColumnSchema, Encoder, Label, Schema};

use self::expected_range::expected_range;
pub(crate) use self::manifest::{Manifest, ValidationResults};
pub use self::manifest::{RowDependence, Strength};
use crate::data::read_plan::ReadPlan;
use crate::model::out_of_fold::OutOfFold;
use crate::{Entry, PredictOptions, Scores, families};

/// A trained pipeline from raw columns to predictions. It may be used from many threads at once.
#[derive(Clone)]
pub struct Model {
    pub(crate) manifest: Arc<Manifest>,
    pub(crate) encoder: Arc<Encoder>,
    pub(crate) predictor: Arc<dyn Predictor>,
    /// The predictor's intercepts, oriented towards the positive class.
    pub(crate) start: Vec<f64>,
    /// For each feature, the range outside which a value gets an `out_of_range` note.
    pub(crate) expected_ranges: Arc<[Bounds]>,
    /// A model of the log of the error's scale, by which each row's interval is widened.
    pub(crate) error_scale_model: Option<Arc<dyn Predictor>>,
    /// The out-of-fold scores of the training rows. They are not saved.
    pub(crate) out_of_fold: Option<Arc<OutOfFold>>,
    /// The device that tables are predicted on. It is not saved.
    pub(crate) policy: Policy,
}

impl Model {
    pub(crate) fn new(manifest: Manifest, predictor: Box<dyn Predictor>) -> Self {
        let Manifest { schema, read, special_columns: uses, .. } = &manifest;
        let special_columns = uses.iter().map(|(name, _)| name.clone());
        let encoder = Encoder::for_model(schema, read.notation, special_columns).into();
        let mut start = predictor.base_scores().to_vec();
        manifest.target.orient_scores(&mut start);
        // The number of a new entity may be any.
        let entity = manifest
            .validation
            .dependence
            .as_ref()
            .and_then(|dependence| dependence.entity.as_ref());
        let range = |column: &ColumnSchema| {
            if Some(&column.name) == entity { Bounds::NONE } else { expected_range(column) }
        };
        Self {
            encoder,
            start,
            expected_ranges: schema.features().map(range).collect(),
            manifest: manifest.into(),
            predictor: predictor.into(),
            error_scale_model: None,
            out_of_fold: None,
            policy: Policy::default(),
        }
    }

    /// The plan for reading the model's features from a new table.
    pub(crate) fn read_plan(&self, options: &PredictOptions) -> Result<ReadPlan<'_>> {
        let mut plan = ReadPlan::for_prediction(
            self.schema(),
            &self.encoder,
            &self.manifest.read,
            &options.read,
        );
        plan.memory_budget = options.memory.as_deref().map(parse_size).transpose()?;
        Ok(plan)
    }

    /// A copy of the model without what only continued training needs: a Tsetlin machine's states,
    /// which are most of its file. The fingerprint and the predictions stay the same.
    ///
    /// # Errors
    /// Only through a bug in tabmill.
    pub fn for_prediction(&self) -> Result<Self> {
        let Manifest { family, schema, target, .. } = &*self.manifest;
        let predictor =
            catch_panic(|| families::load(family, &self.predictor.store(), schema, target))?;
        Ok(Self { predictor: predictor.into(), ..self.clone() })
    }

    /// A hash of what was learned. Timings, threads, devices and column names do not affect it.
    pub fn fingerprint(&self) -> &str {
        &self.manifest.fingerprint
    }

    /// The task that the model was trained for.
    pub fn task(&self) -> Task {
        self.manifest.target.task
    }

    /// The names of the target columns. Usually there is one.
    pub fn targets(&self) -> &[String] {
        &self.manifest.target.names
    }

    /// The name of each raw score: a class, a quantile or a target. Usually there is one.
    pub fn outputs(&self) -> Vec<String> {
        self.manifest.target.output_names()
    }

    /// The number of responses per row: one for each class, or else for each output.
    pub fn response_count(&self) -> usize {
        self.manifest.target.response_count()
    }

    /// The quantile levels that the model predicts. Empty unless its loss is `quantile`.
    pub fn quantiles(&self) -> &[f64] {
        if let Objective::Quantile { levels } = &self.manifest.target.loss { levels } else { &[] }
    }

    /// The learning curves: the early-stopping metric after each round, under the name `held_out`
    /// or `valid_0`, `valid_1` and so on. With folds it is their mean. After a search there is one
    /// curve for each member, under the member's name.
    pub fn history(&self) -> impl Iterator<Item = (&str, &[Option<f64>])> {
        self.manifest.history.iter().map(|(name, scores)| (&**name, &**scores))
    }

    /// The name of the column that weighted the training rows.
    pub fn weight(&self) -> Option<&str> {
        self.manifest.special_columns.weight.as_deref()
    }

    /// The names of the baseline columns, which are added to the raw scores. Usually there is none.
    pub fn baseline(&self) -> &[String] {
        if self.exposure().is_some() { &[] } else { self.offset_columns() }
    }

    /// The name of the exposure column, which the predictions are proportional to.
    pub fn exposure(&self) -> Option<&str> {
        self.offset_columns()
            .first()
            .filter(|_| self.manifest.target.has_exposure())
            .map(String::as_str)
    }

    /// The baseline columns or the exposure column, whichever the model has.
    pub(crate) fn offset_columns(&self) -> &[String] {
        &self.manifest.special_columns.baseline
    }

    /// The name of the training loss.
    pub fn loss(&self) -> &'static str {
        self.manifest.target.loss.name()
    }

    /// The monotone constraints, by column name.
    pub fn monotone(&self) -> &BTreeMap<String, Direction> {
        &self.manifest.monotone
    }

    /// The classes in sorted order; none unless the task is binary or multiclass.
    pub fn classes(&self) -> &[Label] {
        &self.manifest.target.classes
    }

    /// The positive class of a binary model. Raw scores, constraints, the
    /// [threshold](Self::threshold) and F1 refer to it.
    pub fn positive(&self) -> Option<&Label> {
        (self.task() == Task::Binary)
            .then(|| &self.classes()[self.manifest.target.positive_class()])
    }

    /// The probability from which a binary model predicts the positive class.
    pub fn threshold(&self) -> Option<f64> {
        self.positive().map(|_| self.manifest.target.decision.threshold.unwrap_or(0.5))
    }

    /// The index of the class that one row's responses give under the model's threshold or costs.
    /// `None` if the model has no classes.
    #[doc(hidden)]
    pub fn predicted_class(&self, responses: &[f64]) -> Option<usize> {
        let has_class = !self.classes().is_empty() && !responses[0].is_nan();
        has_class.then(|| self.manifest.target.predict_class(responses))
    }

    /// The model's gain over a constant prediction on held-out rows, if enough were held out.
    pub fn signal(&self) -> Option<&Signal> {
        self.manifest.validation.signal.as_ref()
    }

    /// The scores of the best constant prediction, on the rows of the leaderboard's first score.
    pub fn constant_scores(&self) -> Option<&Scores> {
        self.manifest.validation.constant_scores.as_ref()
    }

    /// The time or the repeated entity that makes rows alike, if one was given or found.
    pub fn dependence(&self) -> Option<&RowDependence> {
        self.manifest.validation.dependence.as_ref()
    }

    /// The predictor, if it has sub-models.
    pub(crate) fn routed(&self) -> Option<&RoutedEnsemble> {
        (&*self.predictor as &dyn Any).downcast_ref()
    }

    /// The number of training rows that had a target and a weight above zero.
    pub fn rows(&self) -> u64 {
        self.manifest.rows
    }

    /// The columns of the training table, with their roles and summaries.
    pub fn schema(&self) -> &Schema {
        &self.manifest.schema
    }

    /// Where each learner ran, and why.
    pub fn plan(&self) -> &[Placement] {
        &self.manifest.plan
    }

    /// The final model and, after a search, each learner that was trained, best first.
    pub fn leaderboard(&self) -> &[Entry] {
        &self.manifest.leaderboard
    }

    /// The notes that training gave about the data and the fit.
    pub fn notes(&self) -> &[Note] {
        &self.manifest.notes
    }

    /// Prepends notes that the caller, such as the Python package, made before training.
    #[doc(hidden)]
    pub fn add_notes(&mut self, notes: Vec<Note>) {
        Arc::make_mut(&mut self.manifest).notes.splice(0..0, notes);
    }

    /// Appends `reason` to the explanation of each placement in the device plan.
    #[doc(hidden)]
    pub fn add_reason(&mut self, reason: &str) {
        Arc::make_mut(&mut self.manifest)
            .plan
            .iter_mut()
            .for_each(|placement| placement.reason = format!("{}; {reason}", placement.reason));
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Model({} of {:?}, {})", self.task(), self.targets(), self.fingerprint())
    }
}
