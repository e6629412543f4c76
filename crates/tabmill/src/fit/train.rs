//! The plan and train stages: configuring the search, and running it.

use std::time::Instant;

use tabmill_auto::{
    Executor, FeatureGeneration, SearchConfig, SearchResult, SplitScheme, SubModelJob, SubModels,
    TimeLimit, predict_in_place, search,
};
use tabmill_base::clock::Stopwatch;
use tabmill_base::{Context, Error, Note, Result, Silent};
use tabmill_learn::{Checkpoint, Effort, FitInput, Objective, balancing_shift};

use super::dataset::Dataset;
use super::spec::{FitSpec, SnapshotOrigin};
use super::split::SplitData;
use super::structure::{Structure, probe};
use super::warm_start;
use crate::model::RowDependence;

/// The fraction of a time limit that the main search gets if sub-models follow it, or a forecaster.
const MAIN_TIME_FRACTION: f64 = 0.55;
const TIME_FRACTION_BEFORE_FORECASTER: f64 = 0.25;

pub struct Trained {
    pub result: SearchResult,
    /// The seconds that training took.
    pub fit_time: f64,
    pub sub_models: SubModels,
    pub dependence: Option<RowDependence>,
}

/// What the search is to do. The `stopwatch` has run since the fit began.
pub fn plan<'a>(
    spec: &'a FitSpec,
    data: &Dataset<'_>,
    split: &SplitData<'_>,
    stopwatch: Stopwatch,
    executor: Option<&'a dyn Executor>,
) -> SearchConfig<'a> {
    let candidates = &spec.candidates;
    let time_limit = candidates.time_limit.map(|limit| TimeLimit {
        seconds: limit.as_secs_f64(),
        stopwatch,
        seconds_before: 0.0,
    });
    SearchConfig {
        candidates: &candidates.list,
        mode: split.mode,
        effort: candidates.effort,
        time_limit,
        max_models: spec.options.max_models,
        is_transparent: candidates.is_transparent,
        feature_generation: match spec.snapshot_origin {
            _ if data.train.features.binned().is_some() => FeatureGeneration::Off,
            Some(SnapshotOrigin::PlainLearner) => FeatureGeneration::Off,
            Some(SnapshotOrigin::Search) => FeatureGeneration::FirstRelease,
            None => FeatureGeneration::Standard,
        },
        has_default_splits: matches!(data.train.scheme, SplitScheme::Random)
            && spec.options.cv.is_none()
            && !split.has_unscored_rows
            && data.eval_sets.is_empty(),
        embed: spec.options.embed.as_deref(),
        // Other machines do not see the snapshot, and would split the rows otherwise. Nor do they
        // repeat the choice of features.
        executor: executor
            .filter(|_| spec.snapshot_origin.is_none() && spec.options.max_features.is_none()),
        device_policy: &spec.device_policy,
        sub_model: None,
    }
}

pub fn train(
    spec: &FitSpec,
    config: SearchConfig<'_>,
    split: &SplitData<'_>,
    structure: Structure,
    checkpoint: Option<&dyn Checkpoint>,
    context: &Context<'_>,
) -> Result<Trained> {
    let started = Instant::now();
    let valid = split.eval_data();
    let input = FitInput { checkpoint, ..split.input(&valid) };
    let mut result = search(main_config(config, &structure), input, &split.splits, context)?;

    if result.rows < input.train.labels.total_rows() {
        // A time limit allowed only a sample. This step must finish even after an interruption.
        balance(input, &mut result, &Context::new(Some(context.threads()), &Silent)?)?;
    } else if config.is_single() {
        balance(input, &mut result, context)?;
    }

    let left_out = spec.candidates.notes.iter().filter(|_| !config.is_single());
    let mut notes: Vec<Note> = left_out.chain(&split.notes).cloned().collect();
    notes.append(&mut result.notes);
    if let Some(model) = &spec.init_model {
        notes.extend(warm_start::read_note(&spec.options.read, model));
    }
    if result.validation.is_some() {
        notes.extend(doubtful_score_note(spec, input));
    }
    let fit_time = started.elapsed().as_secs_f64();

    let probe = &probe();
    let job = SubModelJob { config, input, probe, periods: spec.options.fold_count(), context };
    let was_interrupted = notes.iter().any(|note| note.code == "interrupted");
    let sub_models = match &structure.backtest {
        Some(_) if was_interrupted => return Err(Error::interrupted()),
        Some(backtest) => job.train_forecaster(backtest)?,
        None if structure.has_sub_models && !was_interrupted => job.train(structure.dependence)?,
        None => SubModels::default(),
    };
    // Without its sub-models, the model is one of shuffled rows.
    let is_served = !(structure.has_sub_models && sub_models.models.is_empty());
    let dependence = structure.summary.filter(|_| is_served);
    Ok(Trained { result: SearchResult { notes, ..result }, fit_time, sub_models, dependence })
}

/// The main search leaves time for any sub-models. Beside a forecaster it serves only past rows.
fn main_config<'a>(mut config: SearchConfig<'a>, structure: &Structure) -> SearchConfig<'a> {
    let mut time_fraction = if structure.has_sub_models { MAIN_TIME_FRACTION } else { 1.0 };
    if structure.backtest.is_some() {
        config.effort = Effort::Fast;
        time_fraction = TIME_FRACTION_BEFORE_FORECASTER;
    }
    // Other machines would not repeat the change of a transparent model's splits.
    if structure.summary.is_some() && !structure.has_sub_models {
        config.executor = None;
    }
    config.time_limit.iter_mut().for_each(|limit| limit.seconds *= time_fraction);
    config
}

/// Under a log link, shifts the model so that the predicted total of the training rows is the actual one.
fn balance(input: FitInput<'_>, result: &mut SearchResult, context: &Context<'_>) -> Result<()> {
    if result.target.tweedie().is_none() {
        return Ok(());
    }
    let features = input.train.features;
    let scores = predict_in_place(&*result.predictor, features, features.rows(), context)?;
    if let Some(shift) = balancing_shift(&result.target, input.train.labels, &scores)
        && result.predictor.shift_scores(shift)
        && let Some(validation) = &mut result.validation
    {
        validation.scores.iter_mut().for_each(|score| *score += shift);
    }
    Ok(())
}

/// A note if the options make the validation score misleading.
fn doubtful_score_note(spec: &FitSpec, input: FitInput<'_>) -> Option<Note> {
    let message = if spec.init_model.is_some() && input.valid.is_empty() {
        "if the initial model learned from these rows, the score is optimistic and early stopping is \
         misled. Give a validation table"
            .to_owned()
    } else if input.target.loss == Objective::Custom
        && spec.options.metric.is_none()
        && spec.custom_metric.is_none()
    {
        format!(
            "the score and early stopping follow {}, not the loss function. Choose a metric that suits it",
            input.metric
        )
    } else {
        return None;
    };
    Some(Note::new("doubtful_score", message))
}
