//! The baseline survival curve. It is fitted to out-of-sample scores where possible, because a
//! model's scores of its own training rows know too well which of them lasted.

use tabmill_auto::{
    Candidate, Quiet, SearchConfig, SearchResult, Splits, predict_in_place, search,
};
use tabmill_base::{Context, Result};
use tabmill_learn::{FitInput, Labels, Objective, Target, complement_rows, holdout_split};

use super::spec::FitSpec;

const HOLDOUT_FRACTION: f64 = 0.25;
const MIN_HELD_OUT_EVENTS: usize = 10;

/// Some rows, with their raw scores before the baseline is added.
struct ScoredRows {
    labels: Labels,
    scores: Vec<f64>,
    are_held_out: bool,
}

/// Gives `target` the curve that turns the model's scores into probabilities of survival.
pub fn fit_curve(
    target: &mut Target,
    spec: &FitSpec,
    config: SearchConfig<'_>,
    input: FitInput<'_>,
    result: &SearchResult,
    context: &Context<'_>,
) -> Result<()> {
    let features = input.train.features;
    let labels = input.train.labels;
    let is_cox = matches!(target.loss, Objective::Cox { .. });
    // The latest rows, and those of another table, may have been followed for less long.
    let is_random_sample = spec.options.order_by.is_none()
        && result.validation.as_ref().is_none_or(|validation| !validation.rows.is_empty());
    let validation = result.validation.as_ref().filter(|validation| {
        validation.labels.events.contains(&true) && (is_random_sample || !is_cox)
    });
    let held_out = match validation {
        Some(validation) => Some(ScoredRows {
            labels: validation.labels.clone(),
            scores: validation.scores.clone(),
            are_held_out: true,
        }),
        None if is_cox && config.is_single() => score_by_refit(config, input, result, context)?,
        None => None,
    };
    let mut scored = match held_out {
        Some(scored) => scored,
        None => ScoredRows {
            labels: labels.clone(),
            scores: predict_in_place(&*result.predictor, features, features.rows(), context)?,
            are_held_out: false,
        },
    };
    scored.labels.baseline.add_to(&mut scored.scores);
    let population = if is_random_sample || is_cox { labels } else { &scored.labels };
    // The model of a warm start may have learned from any row.
    let is_out_of_sample = scored.are_held_out && spec.init_model.is_none();
    target.fit_survival_curve(population, &scored.labels, &scored.scores, is_out_of_sample);
    Ok(())
}

/// Trains the single learner again without some rows, only to score those.
fn score_by_refit(
    config: SearchConfig<'_>,
    input: FitInput<'_>,
    result: &SearchResult,
    context: &Context<'_>,
) -> Result<Option<ScoredRows>> {
    let labels = input.train.labels;
    // Under a time limit there is no time left for another fit.
    if !labels.shard.is_single_process() || config.time_limit.is_some() {
        return Ok(None);
    }
    let test = holdout_split(input.target, labels, HOLDOUT_FRACTION, input.seed);
    if test.iter().filter(|&&row| labels.events[row]).count() < MIN_HELD_OUT_EVENTS {
        return Ok(None);
    }
    let family = config.candidates[0].family;
    let mut settings = result.parameters.clone();
    settings.extend(family.refit_settings());
    let candidates = [Candidate { family, settings, is_named: true }];
    let config = SearchConfig { candidates: &candidates, executor: None, ..config };
    let observer = Quiet(context);
    let quiet = Context::new(Some(context.threads()), &observer)?;
    let refitted = input.with_rows(&complement_rows(&test, labels.rows()), |train| {
        search(config, train, &Splits::Folds(Vec::new()), &quiet)
    })?;
    let scores = input.with_rows(&test, |test| {
        let features = test.train.features;
        predict_in_place(&*refitted.predictor, features, features.rows(), context)
    })?;
    Ok(Some(ScoredRows { labels: labels.select(&test), scores, are_held_out: true }))
}
