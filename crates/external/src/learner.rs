//! Fitting an external model: which rows it is trained on, stops on and is scored on.

use std::cell::Cell;

use tabmill_base::clock::Stopwatch;
use tabmill_base::text::count;
use tabmill_base::{Context, Note, Progress, Result};
use tabmill_device::{DeviceHandle, ExternalPlacement, ResourceEstimate};
use tabmill_learn::parameters::{Settings, json};
use tabmill_learn::{
    FitInput, FitResult, LabelledData, Learner, Stored, Tensor, ValidationPolicy, ValidationScore,
    checked_kfold_split, complement_rows, describe_folds,
};

use crate::host::{Batch, TrainedModel, host};
use crate::job::Job;
use crate::kind::Kind;
use crate::model::{ExternalModel, FoldEnsemble, cells};

const VALIDATION_FRACTION: f64 = 0.2;
const CALIBRATION_FOLDS: usize = 4;
/// From this many rows on, one fold is enough to measure the prevalence.
const MIN_ROWS_FOR_ONE_FOLD: usize = 5000;
/// The only setting that is not passed on to the library.
const HELD_OUT_SCORE: &str = "held_out_score";

/// Checks the settings of an external `family` and chooses its device, as far as that can be done
/// before the table is read.
pub fn check_device(
    family: &'static str,
    settings: &Settings,
    device: String,
    is_monotone: bool,
) -> Result<ExternalPlacement> {
    let mut settings = settings.clone();
    settings.remove(HELD_OUT_SCORE);
    host(family)?.choose_device(&Job { family, settings, device, is_monotone, ..Job::default() })
}

pub struct ExternalLearner {
    name: &'static str,
    kind: Kind,
    settings: Settings,
    held_out_score: bool,
}

/// One trained model, with its raw scores on the rows that it was scored on.
struct FoldResult {
    model: ExternalModel,
    /// What the host reported. Its `bytes` have been moved to `model`.
    report: TrainedModel,
    scores: Vec<f64>,
}

impl FoldResult {
    /// The form in which a worker sends the result. A model that will be refitted is left out.
    fn store(self, keeps_model: bool) -> Stored {
        let bytes = if keeps_model { self.model.bytes } else { Vec::new() };
        Stored::from([
            ("scores", Tensor::F64(self.scores)),
            ("bytes", Tensor::U8(bytes)),
            ("account", Tensor::json(&self.report)),
        ])
    }

    fn load(stored: &Stored) -> Result<Self> {
        Ok(Self {
            scores: stored.f64s("scores")?.to_vec(),
            model: ExternalModel::new(stored.bytes("bytes")?.to_vec()),
            report: stored.json("account")?,
        })
    }
}

/// Trains the models of one fit in turn, and divides the time limit among them.
struct FoldTrainer<'a> {
    input: FitInput<'a>,
    job: &'a Job,
    context: &'a Context<'a>,
    stops_early: bool,
    stopwatch: Stopwatch,
    planned_fits: usize,
    started_fits: usize,
    hit_time_limit: Cell<bool>,
}

impl FoldTrainer<'_> {
    /// Trains one model, which may stop early on `eval_set`, and predicts the rows to be `scored`.
    fn train(
        &mut self,
        train_set: LabelledData<'_>,
        eval_set: Option<LabelledData<'_>>,
        scored: Option<LabelledData<'_>>,
    ) -> Result<FoldResult> {
        let Self { job, context, .. } = *self;
        self.started_fits += 1;
        let deadline = self.input.time_limit * self.started_fits as f64 / self.planned_fits as f64;
        let on_progress = |round, max_rounds| {
            context.report(Progress::round(job.family, round, max_rounds, "", &[]));
            let is_late = self.stopwatch.seconds() > deadline;
            self.hit_time_limit.set(self.hit_time_limit.get() || is_late);
            is_late || context.has_enough() || context.check().is_err()
        };
        let eval_set = eval_set.filter(|_| self.stops_early).map(batch).transpose()?;
        let mut report = host(job.family)?.fit(job, batch(train_set)?, eval_set, &on_progress)?;
        context.check()?;
        let model = ExternalModel::new(std::mem::take(&mut report.bytes));
        let scores = match scored {
            Some(LabelledData { features, .. }) => {
                model.predict(job, features, features.rows(), &job.device, context)?
            }
            None => Vec::new(),
        };
        Ok(FoldResult { model, report, scores })
    }

    /// Trains without the rows of `fold`, and scores them. It stops early on the validation table
    /// if there is one, and otherwise on the fold.
    fn train_fold(&mut self, fold: &[usize]) -> Result<FoldResult> {
        let input = self.input;
        input.with_rows(&complement_rows(fold, input.train.labels.rows()), |rest| {
            input.with_rows(fold, |held_out| {
                let eval_set = input.valid.last().copied().unwrap_or(held_out.train);
                self.train(rest.train, Some(eval_set), Some(held_out.train))
            })
        })
    }

    /// Trains a further model for each fold, and returns the shifts with which their predictions
    /// match the prevalence of the rows that they did not see.
    fn prevalence_shifts(&mut self, folds: &[Vec<usize>]) -> Result<Vec<f64>> {
        let mut scores = Vec::new();
        for fold in folds {
            scores.extend(self.train_fold(fold)?.scores);
        }
        let rows = folds.concat();
        let labels = self.input.train.labels.select(&rows);
        let mut validation = ValidationScore { labels, rows, scores, method: String::new() };
        validation.match_prevalence(self.input.target, self.context)
    }
}

fn batch(LabelledData { features, labels }: LabelledData<'_>) -> Result<Batch> {
    Ok(Batch {
        cells: cells(features, features.rows())?,
        targets: labels.targets.clone(),
        weights: labels.weights.clone(),
    })
}

/// The folds for [`FoldTrainer::prevalence_shifts`]. There are none if the rows are too few.
fn calibration_folds(FitInput { target, train, seed, .. }: FitInput<'_>) -> Vec<Vec<usize>> {
    let mut folds =
        checked_kfold_split(target, train.labels, CALIBRATION_FOLDS, seed).unwrap_or_default();
    if train.labels.rows() >= MIN_ROWS_FOR_ONE_FOLD {
        folds.truncate(1);
    }
    folds
}

impl ExternalLearner {
    pub fn new(name: &'static str, kind: Kind, settings: &Settings) -> Result<Self> {
        host(name)?;
        let mut settings = settings.clone();
        let held_out_score = settings.shift_remove(HELD_OUT_SCORE) != Some(json!(false));
        Ok(Self { name, kind, settings, held_out_score })
    }

    fn job(&self, input: FitInput<'_>, device: &str, threads: usize) -> Job {
        let FitInput { schema, target, train, monotone: directions, seed, .. } = input;
        let mut job = Job {
            settings: self.settings.clone(),
            device: device.to_owned(),
            is_monotone: !directions.is_empty(),
            is_weighted: train.labels.weights.is_some(),
            rows: train.labels.rows(),
            seed,
            threads,
            ..Job::new(self.name, schema, target)
        };
        for (column, &direction) in job.columns.iter_mut().zip(directions) {
            column.direction = direction;
        }
        job
    }

    /// Completes the sentence "scored on ...".
    fn describe_validation(&self, rows: usize, folds: usize) -> String {
        let held_out = describe_folds(rows, folds);
        let stops_early = self.kind.stops_early();
        let role = if stops_early { " with early stopping" } else { "" };
        match folds {
            0 => format!("{} of the validation table{role}", count(rows, "row")),
            1 if stops_early => format!("{held_out}{role}"),
            1 => format!("{held_out}; refitted on all rows"),
            _ if stops_early => {
                format!("{held_out}{role}; the model is the mean of the folds")
            }
            _ => format!("{held_out}; refitted on all rows"),
        }
    }

    /// The parameters of the first model, with the mean number of rounds of all.
    fn used_parameters(&self, reports: &[TrainedModel]) -> Settings {
        let mut parameters = reports[0].parameters.clone();
        if let Some(rounds) = reports.iter().map(|report| report.rounds).sum::<Option<usize>>() {
            let name = if self.kind == Kind::Network { "epochs" } else { "n_estimators" };
            parameters.insert(name.to_owned(), json!(rounds.div_ceil(reports.len())));
        }
        parameters
    }

    fn time_limit_note(&self) -> Note {
        let message = format!(
            "the time limit cut the rounds of {} short, so another run may give another model",
            self.name
        );
        Note::new("time_limit", message)
    }

    fn stored_rows_note(&self, parameters: &Settings) -> Note {
        let repr = parameters.get("estimator").and_then(|repr| repr.as_str());
        let name = repr.and_then(|repr| repr.split('(').next()).unwrap_or(self.name);
        let message = format!(
            "{name} predicts from training rows, so the model file holds them. Share it only as you would the table"
        );
        Note::new("stores_training_rows", message)
    }
}

impl Learner for ExternalLearner {
    fn estimate_resources(&self, input: FitInput<'_>, threads: usize) -> Result<ResourceEstimate> {
        let features = input.train.features;
        features.require_values(self.name)?;
        let job = self.job(input, "", threads);
        let host = host(self.name)?;
        let bytes = 2 * size_of::<f64>() * features.len() * features.width();
        let choose = move |device: &str| {
            host.choose_device(&Job { device: device.to_owned(), ..job.clone() })
        };
        Ok(ResourceEstimate {
            cpu_bytes: bytes,
            choose_device: Some(Box::new(choose)),
            ..ResourceEstimate::default()
        })
    }

    fn validation_policy(&self, _: FitInput<'_>) -> ValidationPolicy {
        ValidationPolicy::holdout(if self.held_out_score { VALIDATION_FRACTION } else { 0.0 })
    }

    fn separable_folds(&self, input: FitInput<'_>) -> usize {
        input.folds.len()
    }

    fn fit(
        &self,
        input: FitInput<'_>,
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<FitResult> {
        let job = self.job(input, device.request(), context.threads());
        let mut notes = host(self.name)?.choose_device(&job)?.notes;
        let stops_early = self.kind.stops_early();
        let train_set = input.train;
        let valid = input.valid.last().copied();
        let folds = input.folds;
        // A model that fits its few heavy rows closely misses their class's prevalence in new rows.
        let needs_shifts = train_set.labels.is_sampled_by_class(input.target);
        let extra_folds =
            if needs_shifts && folds.is_empty() { calibration_folds(input) } else { Vec::new() };
        let mut trainer = FoldTrainer {
            input,
            job: &job,
            context,
            stops_early,
            stopwatch: Stopwatch::start(),
            planned_fits: folds.len().max(1) + extra_folds.len(),
            started_fits: 0,
            hit_time_limit: Cell::new(false),
        };

        let (kept, mut scores) = trainer.train_models()?;

        let mut shifts = Vec::new();
        if !extra_folds.is_empty() {
            shifts = trainer.prevalence_shifts(&extra_folds)?;
            scores.iter_mut().zip(shifts.iter().cycle()).for_each(|(score, shift)| *score += shift);
        }
        let mut validation = (!scores.is_empty()).then(|| {
            let rows = folds.concat();
            let labels =
                valid.map_or_else(|| train_set.labels.select(&rows), |table| table.labels.clone());
            let method = self.describe_validation(labels.rows(), folds.len());
            ValidationScore { method, labels, rows, scores }
        });
        if let Some(validation) = validation.as_mut().filter(|_| needs_shifts && valid.is_none()) {
            shifts = validation.match_prevalence(input.target, context)?;
        }

        let (models, reports): (Vec<_>, Vec<_>) =
            kept.into_iter().map(|result| (result.model, result.report)).unzip();
        let parameters = self.used_parameters(&reports);
        if trainer.hit_time_limit.get() {
            notes.push(self.time_limit_note());
        }
        if reports.iter().any(|report| report.stores_rows) {
            notes.push(self.stored_rows_note(&parameters));
        }
        let library = reports[0].library.clone();
        let has_exact_contributions = self.kind == Kind::Booster;
        let mut ensemble = FoldEnsemble::new(
            job,
            models,
            train_set,
            library,
            input.constant_scores(),
            has_exact_contributions,
        )?;
        ensemble.set_shifts(shifts);
        Ok(FitResult {
            predictor: Box::new(ensemble),
            validation,
            history: Vec::new(),
            parameters,
            notes,
        })
    }
}

impl FoldTrainer<'_> {
    /// Returns the models to keep, and the raw scores of the rows that they were validated on.
    /// Models that stop early are kept for each fold. Any other is refitted on all rows.
    fn train_models(&mut self) -> Result<(Vec<FoldResult>, Vec<f64>)> {
        let Self { input, stops_early, .. } = *self;
        let remote_results = input
            .fold_task
            .fold_results(|fold| Ok(self.train_fold(&input.folds[fold])?.store(stops_early)))?;
        let mut scores = Vec::new();
        let mut kept = Vec::new();
        for (index, fold) in input.folds.iter().enumerate() {
            let mut result = match remote_results.get(index) {
                Some(stored) => FoldResult::load(stored)?,
                None => self.train_fold(fold)?,
            };
            scores.append(&mut result.scores);
            kept.extend(stops_early.then_some(result));
        }
        if kept.is_empty() {
            let valid = input.valid.last().copied();
            let mut result = self.train(input.train, valid, valid)?;
            scores.append(&mut result.scores);
            kept.push(result);
        }
        Ok((kept, scores))
    }
}
