//! The [`Learner`] of the family: it plans the solver, scores the folds, and fits on all rows.

use std::sync::Arc;

use tabmill_base::clock::Stopwatch;
use tabmill_base::text::count;
use tabmill_base::{Context, Error, Note, Result};
use tabmill_device::{DeviceHandle, ResourceEstimate};
use tabmill_learn::parameters::{Setting, json};
use tabmill_learn::{
    FitInput, FitResult, Labels, Learner, PerTargetPredictor, Predictor, Task, Tensor,
    ValidationPolicy, ValidationScore,
};

use crate::backend::Backend;
use crate::covariance::InputSpace;
use crate::data::TrainingData;
use crate::fit::{Hyperparameters, Job};
use crate::inputs::{Inputs, Points, select_rows};
use crate::mean::Mean;
use crate::model::GaussianProcess;
use crate::parameters::GpLearner;
use crate::plan::Plan;
use crate::solver::SolverKind;

/// The fraction of a fit's time that goes to the hyperparameters. The rest is for the final solve.
const OPTIMISATION_TIME_FRACTION: f64 = 0.6;

impl Learner for GpLearner {
    fn estimate_resources(&self, input: FitInput<'_>, _: usize) -> Result<ResourceEstimate> {
        let inputs = Inputs::new(input.schema);
        Ok(crate::resources::estimate_fit(self, Plan::new(self, input, &inputs)?, input))
    }

    fn validation_policy(&self, _: FitInput<'_>) -> ValidationPolicy {
        ValidationPolicy::holdout(self.parameters.validation_fraction)
    }

    /// The fit on all rows is warm-started from the last fold, so that fold cannot run elsewhere.
    fn separable_folds(&self, input: FitInput<'_>) -> usize {
        if self.fits_targets_separately(input) { 0 } else { input.folds.len().saturating_sub(1) }
    }

    fn fit(
        &self,
        input: FitInput<'_>,
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<FitResult> {
        if self.fits_targets_separately(input) {
            return PerTargetPredictor::fit(self, input, device, context);
        }
        let stopwatch = Stopwatch::start();
        let backend = Backend { context, device };
        let FitInput { target, train: examples, .. } = input;
        let mut inputs = Inputs::new(input.schema);
        let labels = examples.labels;
        let is_classification = target.task.has_probabilities();
        if is_classification
            && (self.parameters.noise.is_some() || !labels.noise_variances.is_empty())
        {
            return Err(Error::parameter(
                "noise is for regression, since classes have none. Leave it out",
            ));
        }
        let mut plan = Plan::new(self, input, &inputs)?;
        plan.config.is_float32 |= plan.config.kind == SolverKind::Sparse && device.gpu().is_some();
        let weights: Vec<f64> = (0..labels.rows()).map(|row| labels.weight(row)).collect();
        let points = Arc::new(inputs.fit_and_read(examples.features, &weights, context)?);
        let space = InputSpace { inputs, is_normalized: self.parameters.normalize };
        let mean = match Mean::from_name(&self.parameters.mean) {
            Mean::Zero if is_classification && self.parameters.normalize => Mean::Constant,
            mean => mean,
        };
        let fit = |points: Arc<Points>,
                   labels: &Labels,
                   warm_start: Option<&Hyperparameters>,
                   fits_left: usize,
                   notes: &mut Vec<Note>| {
            let used = stopwatch.seconds();
            let allowed =
                OPTIMISATION_TIME_FRACTION * (input.time_limit - used).max(0.0) / fits_left as f64;
            let mut data = TrainingData::new(points, target, labels, &self.parameters);
            data.detrend(mean, &space, context)?;
            let job = Job {
                learner: self,
                plan: &plan,
                space: &space,
                mean,
                data: &data,
                backend,
                modes: Default::default(),
                stopwatch,
                deadline: used + allowed,
            };
            let (hyperparameters, inference) = job.run(warm_start, notes)?;
            let process = GaussianProcess::new(&job, target.task, &hyperparameters, inference);
            let process = if self.parameters.store_rows {
                process
            } else {
                process.distilled(&data, backend)?
            };
            Ok::<_, Error>((process, hyperparameters))
        };

        let mut notes = Vec::new();
        let mut scores = Vec::new();
        let mut last_hyperparameters = None;
        let folds = input.folds;
        let score_fold = |fold: usize, notes: &mut Vec<Note>| {
            let valid_rows = &folds[fold];
            let train_rows = tabmill_learn::complement_rows(valid_rows, labels.rows());
            let [train_points, valid_points] =
                [&train_rows, valid_rows].map(|rows| select_rows((*points).as_ref(), rows));
            let (process, hyperparameters) = fit(
                Arc::new(train_points),
                &labels.select(&train_rows),
                None,
                folds.len() + 1 - fold,
                notes,
            )?;
            Ok::<_, Error>((process.scores(valid_points.as_ref(), backend)?, hyperparameters))
        };
        let remote_results = input.fold_task.fold_results(|fold| {
            Ok([("scores", Tensor::F64(score_fold(fold, &mut Vec::new())?.0))].into())
        })?;
        for result in remote_results {
            scores.extend(result.numbers("scores")?);
        }
        let mut fold_notes = Vec::new();
        for fold in remote_results.len()..folds.len() {
            let (fold_scores, hyperparameters) = score_fold(fold, &mut fold_notes)?;
            scores.extend(fold_scores);
            last_hyperparameters = Some(hyperparameters);
        }
        notes.extend(fold_notes.into_iter().find(|note| note.code == "time_limit"));
        let (process, _) = fit(points, labels, last_hyperparameters.as_ref(), 1, &mut notes)?;

        let held_out = if let Some(valid) = input.valid.last() {
            let description =
                format!("{} of the validation table", count(valid.features.len(), "row"));
            let scores = process.predict(valid.features, valid.features.rows(), device, context)?;
            Some(ValidationScore {
                labels: valid.labels.clone(),
                rows: Vec::new(),
                scores,
                method: description,
            })
        } else {
            let rows = folds.concat();
            let in_folds =
                if folds.len() > 1 { format!(" in {} folds", folds.len()) } else { String::new() };
            let description = format!(
                "{}{in_folds}; the model was then refitted on all rows",
                count(rows.len(), "held-out row")
            );
            (!rows.is_empty()).then(|| ValidationScore {
                labels: labels.select(&rows),
                rows,
                scores,
                method: description,
            })
        };
        notes.extend(held_out.as_ref().and_then(|score| score.reliability_note(target)));
        notes.extend(self.parameters.store_rows.then(|| stored_rows_note(plan.config.kind)));
        let Setting::Object(mut parameters) = json!(self.parameters) else {
            unreachable!("a struct is an object")
        };
        parameters.insert("solver".to_owned(), json!(plan.config.kind));
        Ok(FitResult {
            predictor: Box::new(process),
            validation: held_out,
            history: Vec::new(),
            parameters,
            notes,
        })
    }
}

impl GpLearner {
    /// Whether each target gets its own process. One learned kernel and noise would suit only
    /// targets that are alike.
    fn fits_targets_separately(
        &self,
        FitInput { target, train: examples, .. }: FitInput<'_>,
    ) -> bool {
        let learns_noise =
            self.parameters.noise.is_none() && examples.labels.noise_variances.is_empty();
        target.task == Task::Regression
            && target.names.len() > 1
            && (self.parameters.optimize || learns_noise)
    }
}

fn stored_rows_note(solver: SolverKind) -> Note {
    let contents = match solver {
        SolverKind::Cholesky | SolverKind::Cg => "the features of all training rows",
        SolverKind::Sparse => "the features of some training rows, as inducing points",
        SolverKind::Ski => "the features of some training rows, and the places of all on its grid",
    };
    let message = format!(
        "the Gaussian process stores {contents}, so whoever has the model file has those too. With \
         gp.store_rows=false it stores made-up points instead"
    );
    Note::new("stores_training_rows", message)
}
