use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use tabmill_auto::checks::Signal;
use tabmill_auto::{Conformal, Diagnostics};
use tabmill_base::file::write_atomically;
use tabmill_base::memory::parse_size;
use tabmill_base::{Error, Note, Result, catch_panic};
use tabmill_device::{Placement, Policy};
use tabmill_learn::{Bounds, Direction, Objective, Predictor, Stored, Target, Task, Uses};
use tabmill_table::{Encoder, Label, Schema, Summary};

use crate::file::Guests;
use crate::needs::{Needs, Remembered};
use crate::out_of_fold::OutOfFold;
use crate::{Entry, PredictOptions, ReadOptions, Strength, families, file, out_of_range};

/// All that a model file holds besides the predictor's arrays.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub written_by: String,
    pub fingerprint: String,
    pub family: String,
    pub target: Target,
    pub uses: Uses<String>,
    #[serde(default)]
    pub monotone: BTreeMap<String, Direction>,
    pub class_weights: Vec<f64>,
    pub rows: u64,
    pub seed: u64,
    pub schema: Schema,
    #[serde(default)]
    pub read: Remembered,
    /// The keys that the training table was read with, for a fit that goes on from this model.
    #[serde(default)]
    pub read_options: ReadOptions,
    /// For each feature, the training rows counted by their weights; empty if they had none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub weighted_summaries: Vec<Summary>,
    pub plan: Vec<Placement>,
    pub leaderboard: Vec<Entry>,
    pub history: IndexMap<String, Vec<Option<f64>>>,
    pub notes: Vec<Note>,
    #[serde(flatten)]
    pub evidence: Evidence,
}

/// What the held-out rows showed besides the scores. All is absent if there were none.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Evidence {
    pub order_by: Option<String>,
    /// In survival, that of the training rows. It tells times in another unit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub longest_duration: Option<f64>,
    pub signal: Option<Signal>,
    pub strengths: Vec<Strength>,
    pub conformal: Option<Conformal>,
    pub diagnostics: Diagnostics,
}

/// The whole path from raw columns to predictions. It may be used from many threads at once.
#[derive(Clone)]
pub struct Model {
    pub(crate) manifest: Arc<Manifest>,
    pub(crate) encoder: Arc<Encoder>,
    pub(crate) predictor: Arc<dyn Predictor>,
    /// The predictor's starting scores, as users see them.
    pub(crate) start: Vec<f64>,
    /// The numbers of each feature that are not far beyond those of training.
    pub(crate) expected_ranges: Arc<[Bounds]>,
    /// A model of the sizes of its errors, which its intervals follow.
    pub(crate) sizer: Option<Arc<dyn Predictor>>,
    /// It is not saved.
    pub(crate) out_of_fold: Option<Arc<OutOfFold>>,
    /// Where it predicts tables. It is not saved.
    pub(crate) policy: Policy,
}

impl Model {
    pub(crate) fn new(manifest: Manifest, predictor: Box<dyn Predictor>) -> Self {
        let Manifest { schema, read, uses, .. } = &manifest;
        let others = uses.iter().map(|(name, _)| name.clone());
        let encoder = Encoder::of_model(schema, read.notation, others).into();
        let mut start = predictor.start().to_vec();
        manifest.target.orient_scores(&mut start);
        Self {
            encoder,
            start,
            expected_ranges: schema.features().map(out_of_range::expected_range).collect(),
            manifest: manifest.into(),
            predictor: predictor.into(),
            sizer: None,
            out_of_fold: None,
            policy: Policy::default(),
        }
    }

    /// How to read its features from a further table.
    pub(crate) fn needs(&self, options: &PredictOptions) -> Result<Needs<'_>> {
        let mut needs =
            Needs::to_predict((self.schema(), &self.encoder), &self.manifest.read, &options.read);
        needs.budget = options.memory.as_deref().map(parse_size).transpose()?;
        Ok(needs)
    }

    /// Reads a model file. No code in it is run.
    ///
    /// # Errors
    /// If the file is absent, damaged, or from a later version of tabmill; or if the model has guests,
    /// which only the Python package can run.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, Guests::Untrusted)
    }

    #[doc(hidden)]
    pub fn load_with(path: impl AsRef<Path>, guests: Guests) -> Result<Self> {
        let name = path.as_ref().display();
        let bytes = std::fs::read(&path).map_err(|error| {
            Error::model_file(format!(
                "cannot read {name}: {error}. Give the path of a saved model"
            ))
        })?;
        Self::from_bytes_with(&bytes, guests).map_err(|error| error.within(name))
    }

    /// Writes the model file. An existing file is replaced only once the new one is complete.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let bytes = self.to_bytes()?;
        write_atomically(path.as_ref(), |out| out.write_all(&bytes))
    }

    /// Reads the bytes of a model file.
    ///
    /// # Errors
    /// As for [`Self::load`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::from_bytes_with(bytes, Guests::Untrusted)
    }

    #[doc(hidden)]
    pub fn from_bytes_with(bytes: &[u8], guests: Guests) -> Result<Self> {
        catch_panic(|| file::decode(bytes, guests))
    }

    /// The bytes of the model file.
    ///
    /// # Errors
    /// Only through a bug in tabmill.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        catch_panic(|| Ok(file::encode(&self.manifest, &self.stored())))
    }

    /// All arrays, with those for further training and for intervals.
    pub(crate) fn stored(&self) -> Stored {
        let mut stored = self.predictor.store();
        stored.0.extend(self.predictor.store_for_training().0);
        self.sizer.iter().for_each(|own| stored.nest(file::SIZER, own.store()));
        stored
    }

    /// The same model without what only further training needs: a Tsetlin machine's states, which are
    /// most of its file. The fingerprint and the predictions stay the same.
    ///
    /// # Errors
    /// Only through a bug in tabmill.
    pub fn for_prediction(&self) -> Result<Self> {
        let Manifest { family, schema, target, .. } = &*self.manifest;
        let predictor =
            catch_panic(|| families::load(family, &self.predictor.store(), schema, target))?;
        Ok(Self { predictor: predictor.into(), ..self.clone() })
    }

    /// A hash of what was learned. Timings, threads, devices and column names do not enter it.
    pub fn fingerprint(&self) -> &str {
        &self.manifest.fingerprint
    }

    /// What kind of thing the model predicts.
    pub fn task(&self) -> Task {
        self.manifest.target.task
    }

    /// The names of the columns that it predicts; usually one.
    pub fn targets(&self) -> &[String] {
        &self.manifest.target.names
    }

    /// What tells its raw scores apart: their classes, quantiles or targets. Usually there is one.
    pub fn outputs(&self) -> Vec<String> {
        self.manifest.target.output_names()
    }

    /// How many responses it gives for a row: one for each class, or else for each output.
    pub fn response_count(&self) -> usize {
        self.manifest.target.responses()
    }

    /// The levels of the quantiles that it predicts, if it does.
    pub fn quantiles(&self) -> &[f64] {
        if let Objective::Quantile { levels } = &self.manifest.target.loss { levels } else { &[] }
    }

    /// For `held_out` rows or each of `valid_0`, `valid_1` and so on, the metric that early stopping
    /// followed after each round. Folds give their mean. A search has one for each member, by its name.
    pub fn history(&self) -> impl Iterator<Item = (&str, &[Option<f64>])> {
        self.manifest.history.iter().map(|(name, scores)| (&**name, &**scores))
    }

    /// The name of the column that weighted the training rows.
    pub fn weight(&self) -> Option<&str> {
        self.manifest.uses.weight.as_deref()
    }

    /// The names of the columns whose scores it adds to; usually none.
    pub fn baseline(&self) -> &[String] {
        if self.exposure().is_some() { &[] } else { self.offsets() }
    }

    /// The name of the column that its predictions are proportional to.
    pub fn exposure(&self) -> Option<&str> {
        self.offsets().first().filter(|_| self.manifest.target.has_exposure()).map(String::as_str)
    }

    /// The columns of either.
    pub(crate) fn offsets(&self) -> &[String] {
        &self.manifest.uses.baseline
    }

    /// The name of the loss that it was trained under.
    pub fn loss(&self) -> &'static str {
        self.manifest.target.loss.name()
    }

    /// The columns that move its predictions only one way.
    pub fn monotone(&self) -> &BTreeMap<String, Direction> {
        &self.manifest.monotone
    }

    /// The classes in sorted order; none unless the task is binary or multiclass.
    pub fn classes(&self) -> &[Label] {
        &self.manifest.target.classes
    }

    /// Of two classes, the one that its raw scores, constraints, [threshold](Self::threshold) and F1 are about.
    pub fn positive(&self) -> Option<&Label> {
        (self.task() == Task::Binary).then(|| &self.classes()[self.manifest.target.positive()])
    }

    /// The probability from which it gives that class.
    pub fn threshold(&self) -> Option<f64> {
        self.positive().map(|_| self.manifest.target.decision.threshold.unwrap_or(0.5))
    }

    /// How much better than a constant it did on held-out rows, if enough were held out.
    pub fn signal(&self) -> Option<&Signal> {
        self.manifest.evidence.signal.as_ref()
    }

    /// The number of training rows that had a target and a weight above zero.
    pub fn rows(&self) -> u64 {
        self.manifest.rows
    }

    /// The columns that it was given.
    pub fn schema(&self) -> &Schema {
        &self.manifest.schema
    }

    /// Where each learner ran, and why.
    pub fn plan(&self) -> &[Placement] {
        &self.manifest.plan
    }

    /// The model itself, and after a search each learner that was trained, best first.
    pub fn leaderboard(&self) -> &[Entry] {
        &self.manifest.leaderboard
    }

    /// What training found worth telling.
    pub fn notes(&self) -> &[Note] {
        &self.manifest.notes
    }

    /// Adds what a front found about the data before training.
    #[doc(hidden)]
    pub fn add_notes(&mut self, notes: Vec<Note>) {
        Arc::make_mut(&mut self.manifest).notes.splice(0..0, notes);
    }

    /// Adds what a front decided to the reason of each line of the plan.
    #[doc(hidden)]
    pub fn add_reason(&mut self, reason: &str) {
        Arc::make_mut(&mut self.manifest)
            .plan
            .iter_mut()
            .for_each(|own| own.reason = format!("{}; {reason}", own.reason));
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Model({} of {:?}, {})", self.task(), self.targets(), self.fingerprint())
    }
}
