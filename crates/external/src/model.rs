//! External models, kept as their library saved them. docs/deployment/model-file.md describes the arrays.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use tabmill_base::memory::zeros;
use tabmill_base::{Context, Error, Result};
use tabmill_device::{DeviceHandle, ResourceEstimate};
use tabmill_learn::parameters::{Settings, json};
use tabmill_learn::{Contributions, Explainer, LabelledData, Predictor, Stored, Target, Tensor};
use tabmill_table::{Features, Rows, Schema};

use crate::host::{LoadedModel, host};
use crate::job::Job;
use crate::kind::ESTIMATOR_NAME;

/// A library gets about this many values in one call, so that Ctrl-C is noticed between calls.
const CELLS_PER_CALL: usize = 1 << 22;
const EXPLAINED_ROWS_PER_CALL: usize = 256;
const ROWS_FOR_IMPORTANCE: usize = 2000;
const PICKLE: &str = ".pickle";

/// Whether these arrays hold a pickle, so that loading the model could run arbitrary code.
pub fn has_pickle(stored: &Stored) -> bool {
    stored.0.keys().any(|name| name.ends_with(PICKLE))
}

fn array_name(family: &str, index: usize) -> String {
    format!("{index}{}", if family == ESTIMATOR_NAME { PICKLE } else { ".model" })
}

/// Copies the feature values of some rows, column after column.
pub fn cells(features: &Features<'_>, rows: &Rows<'_>) -> Result<Vec<f64>> {
    let mut cells = zeros(rows.len() * features.width(), "an external model's copy of the rows")?;
    for (column, values) in cells.chunks_mut(rows.len().max(1)).enumerate() {
        features.read(column, rows, values);
    }
    Ok(cells)
}

/// The cells of a systematic sample of the rows by weight, in which a heavy row may occur many
/// times.
fn sample_for_importance(LabelledData { features, labels }: LabelledData<'_>) -> Result<Vec<f64>> {
    let Some(weights) = &labels.weights else {
        return cells(
            features,
            &Rows::List(&features.rows().stratified_sample(ROWS_FOR_IMPORTANCE)),
        );
    };
    let step = weights.iter().sum::<f64>() / ROWS_FOR_IMPORTANCE.min(weights.len()) as f64;
    let mut total = 0.0;
    let mut rows = Vec::new();
    // For each draw, its position in `rows`.
    let mut draws = Vec::new();
    for (row, weight) in features.rows().iter().zip(weights) {
        total += weight;
        let expected_draws = (total / step).round() as usize;
        if expected_draws > draws.len() {
            draws.resize(expected_draws, rows.len());
            rows.push(row);
        }
    }
    let distinct = cells(features, &Rows::List(&rows))?;
    Ok(distinct
        .chunks(rows.len())
        .flat_map(|column| draws.iter().map(|&position| column[position]))
        .collect())
}

/// One model. It is always run from its saved bytes, so it predicts the same before and after
/// saving.
pub struct ExternalModel {
    pub bytes: Vec<u8>,
    loaded: OnceLock<Box<dyn LoadedModel>>,
}

impl ExternalModel {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, loaded: OnceLock::new() }
    }

    /// Loads the model on first use. No lock is held meanwhile, since the host takes its own.
    fn open(&self, job: &Job) -> Result<&dyn LoadedModel> {
        if let Some(loaded) = self.loaded.get() {
            return Ok(&**loaded);
        }
        let loaded = host(job.family)?.open(job, &self.bytes)?;
        Ok(&**self.loaded.get_or_init(|| loaded))
    }

    pub fn predict(
        &self,
        job: &Job,
        features: &Features<'_>,
        rows: &Rows<'_>,
        device: &str,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        let mut scores = Vec::new();
        for rows in rows.chunks(CELLS_PER_CALL.div_ceil(features.width())) {
            context.check()?;
            let chunk =
                self.open(job)?.predict(cells(features, &rows)?, device, context.threads())?;
            scores.extend(job.check_output(chunk, rows.len() * job.outputs())?);
        }
        Ok(scores)
    }
}

#[derive(Serialize, Deserialize)]
struct Metadata {
    library: String,
    models: usize,
    importance: Vec<f64>,
    #[serde(rename = "start")]
    base_scores: Vec<f64>,
    #[serde(rename = "is_exact")]
    has_exact_contributions: bool,
    /// Added to each output's raw score to match the prevalence. Empty if there is no correction.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    shifts: Vec<f64>,
}

/// The mean of the raw scores of one library's models: one for each fold, or a single one.
pub struct FoldEnsemble {
    job: Job,
    models: Vec<ExternalModel>,
    metadata: Metadata,
}

impl FoldEnsemble {
    /// Measures the importance on a sample of the `train_set`. `base_scores` are the raw scores of
    /// the constant model.
    pub fn new(
        job: Job,
        models: Vec<ExternalModel>,
        train_set: LabelledData<'_>,
        library: String,
        base_scores: Vec<f64>,
        has_exact_contributions: bool,
    ) -> Result<Self> {
        let metadata = Metadata {
            library,
            models: models.len(),
            importance: Vec::new(),
            base_scores,
            has_exact_contributions,
            shifts: Vec::new(),
        };
        let mut ensemble = Self { job, models, metadata };
        let job = &ensemble.job;
        let sample = sample_for_importance(train_set)?;
        let importance = ensemble.mean(|model| {
            job.check_output(
                model.open(job)?.importance(sample.clone(), &job.device, job.threads)?,
                job.columns.len(),
            )
        })?;
        let total = importance.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        ensemble.metadata.importance = importance.iter().map(|value| value / total).collect();
        Ok(ensemble)
    }

    pub fn set_shifts(&mut self, shifts: Vec<f64>) {
        self.metadata.shifts = shifts;
    }

    fn shifted(&self, mut scores: Vec<f64>) -> Vec<f64> {
        let shifts = self.metadata.shifts.iter().cycle();
        scores.iter_mut().zip(shifts).for_each(|(score, shift)| *score += shift);
        scores
    }

    /// The elementwise mean of what `compute` gives for each model.
    fn mean(
        &self,
        mut compute: impl FnMut(&ExternalModel) -> Result<Vec<f64>>,
    ) -> Result<Vec<f64>> {
        let mut sums = compute(&self.models[0])?;
        for model in &self.models[1..] {
            sums.iter_mut().zip(compute(model)?).for_each(|(sum, value)| *sum += value);
        }
        Ok(sums.into_iter().map(|sum| sum / self.models.len() as f64).collect())
    }
}

pub fn load(
    family: &'static str,
    stored: &Stored,
    schema: &Schema,
    target: &Target,
) -> Result<FoldEnsemble> {
    let metadata: Metadata = stored.json("guest")?;
    let job = Job::new(family, schema, target);
    let is_valid = metadata.models > 0
        && metadata.importance.len() == job.columns.len()
        && metadata.base_scores.len() == target.outputs()
        && job.outputs() == target.outputs();
    if !is_valid {
        return Err(Error::model_file("its external model does not suit its columns"));
    }
    let model = |index| Ok(ExternalModel::new(stored.bytes(&array_name(family, index))?.to_vec()));
    Ok(FoldEnsemble {
        models: (0..metadata.models).map(model).collect::<Result<_>>()?,
        job,
        metadata,
    })
}

impl Predictor for FoldEnsemble {
    fn load_external_models(&self) -> Result<()> {
        self.models.iter().try_for_each(|model| model.open(&self.job).map(drop))
    }

    fn predict(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        features.require_values(self.job.family)?;
        self.mean(|model| model.predict(&self.job, features, rows, device.request(), context))
            .map(|scores| self.shifted(scores))
    }

    fn estimate_resources(&self, _: &Features<'_>) -> ResourceEstimate {
        ResourceEstimate::default()
    }

    fn predict_row(&self, row: &[f64], scores: &mut [f64]) {
        let job = &self.job;
        let mean = self.mean(|model| {
            job.check_output(model.open(job)?.predict(row.to_vec(), "cpu", 1)?, scores.len())
        });
        scores.copy_from_slice(&self.shifted(mean.unwrap_or_else(|error| error.unwind())));
    }

    fn store(&self) -> Stored {
        let mut stored = Stored::from([("guest", Tensor::json(&self.metadata))]);
        for (index, model) in self.models.iter().enumerate() {
            stored.0.insert(array_name(self.job.family, index), Tensor::U8(model.bytes.clone()));
        }
        stored
    }
}

impl Explainer for FoldEnsemble {
    fn feature_importances(&self) -> Vec<f64> {
        self.metadata.importance.clone()
    }

    fn terms(&self, _: &Schema, _: &Target) -> Vec<Settings> {
        let Metadata { library, models, .. } = &self.metadata;
        json!({"family": self.job.family, "library": library, "models": models})
            .as_object()
            .cloned()
            .into_iter()
            .collect()
    }

    fn base_scores(&self) -> &[f64] {
        &self.metadata.base_scores
    }

    fn contributions(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        let job = &self.job;
        let outputs = self.job.outputs();
        let mut contributions =
            Contributions { base: self.metadata.base_scores.clone(), values: Vec::new() };
        for rows in features.rows().chunks(EXPLAINED_ROWS_PER_CALL) {
            let mut base_and_values = self.mean(|model| {
                context.check()?;
                let Contributions { base, values } =
                    model.open(job)?.contributions(cells(features, &rows)?, context.threads())?;
                job.check_output(
                    [base, values].concat(),
                    (1 + rows.len() * features.width()) * outputs,
                )
            })?;
            contributions.values.extend(base_and_values.drain(outputs..));
            contributions.base = self.shifted(base_and_values);
        }
        Ok(contributions)
    }

    fn is_exact(&self) -> bool {
        self.metadata.has_exact_contributions
    }
}
