//! The validation scores of a model, and of the trials that it was chosen from.

use tabmill_auto::{
    ENSEMBLE, RowKind, SearchResult, SubModel, TrialSummary, seconds_to_predict, threshold,
};
use tabmill_base::{Context, Result};
use tabmill_learn::{FitInput, LabelledData, Labels, Metric, Objective};

use crate::{Entry, Scores};

/// The entries of the main search, and of any `sub_models`. With those, each ensemble comes before
/// all trials, in the order of the sub-models and then the main one.
pub fn leaderboard(
    input: FitInput<'_>,
    result: &SearchResult,
    sub_models: &[SubModel],
    fit_time: f64,
    context: &Context<'_>,
) -> Result<Vec<Entry>> {
    let predict_time = || seconds_to_predict(&*result.predictor, input.train.features, context);
    let main = entries(input, result, fit_time, predict_time, context)?;
    if sub_models.is_empty() {
        return Ok(main);
    }
    let mut groups = Vec::new();
    for sub_model in sub_models {
        let trials = &sub_model.result.trials;
        let fit_time = trials.iter().map(|trial| trial.fit_time).sum();
        let predict_time = || {
            Ok(trials
                .iter()
                .filter(|trial| trial.weight > 0.0)
                .map(|trial| trial.predict_time)
                .sum())
        };
        groups.push((
            sub_model.rows(),
            entries(input, &sub_model.result, fit_time, predict_time, context)?,
        ));
    }
    groups.push((RowKind::LikeTraining, main));
    let labelled = groups.into_iter().flat_map(|(rows, entries)| {
        entries.into_iter().map(move |entry| Entry { rows: Some(rows), ..entry }).enumerate()
    });
    let (models, trials): (Vec<_>, Vec<_>) = labelled.partition(|&(position, _)| position == 0);
    Ok(models.into_iter().chain(trials).map(|(_, entry)| entry).collect())
}

/// The model of one search, and then its other trials, best first.
fn entries(
    input: FitInput<'_>,
    result: &SearchResult,
    fit_time: f64,
    predict_time: impl FnOnce() -> Result<f64>,
    context: &Context<'_>,
) -> Result<Vec<Entry>> {
    let validation = result.validation.as_ref();
    let metric = input.metric.to_string();
    let entry = |trial: &TrialSummary, is_model: bool| {
        let scores = match validation {
            Some(validation) => scores(input, &validation.labels, trial.scores.clone(), context)?,
            None => Scores::default(),
        };
        let scored_on = validation
            .map(|validation| if is_model { &validation.method } else { &trial.scored_on });
        Ok(Entry {
            name: trial.name.clone(),
            family: trial.family.to_owned(),
            weight: trial.weight,
            metric: metric.clone(),
            score: scores.get(&metric),
            scores,
            scored_on: scored_on.cloned(),
            rows: None,
            fit_time: trial.fit_time,
            predict_time: trial.predict_time,
            params: trial.parameters.clone(),
        })
    };

    let is_one_of_the_trials = match result.trials.len() {
        0 => false,
        1 if result.family != ENSEMBLE => true,
        _ => result.predictor.transparent().is_some(),
    };
    if is_one_of_the_trials {
        let mut trials: Vec<_> = result.trials.iter().collect();
        trials.sort_by_key(|trial| trial.weight == 0.0);
        return trials.into_iter().map(|trial| entry(trial, trial.weight > 0.0)).collect();
    }
    let family = if result.trials.is_empty() { result.family } else { ENSEMBLE };
    let model = TrialSummary {
        name: family.to_owned(),
        family,
        weight: 1.0,
        scores: validation.map(|validation| validation.scores.clone()).unwrap_or_default(),
        scored_on: String::new(),
        parameters: result.parameters.clone(),
        fit_time,
        predict_time: predict_time()?,
    };
    let trials = result.trials.iter().map(|trial| entry(trial, false));
    [entry(&model, true)].into_iter().chain(trials).collect()
}

/// The scores of the constant that is best for these `labels`. A custom loss has none.
pub fn constant_scores(
    input: FitInput<'_>,
    labels: &Labels,
    context: &Context<'_>,
) -> Result<Option<Scores>> {
    if input.target.loss == Objective::Custom {
        return Ok(None);
    }
    let weighted = labels.with_fit_weights(input.target);
    let train = LabelledData { labels: weighted.as_ref().unwrap_or(labels), ..input.train };
    let constant = FitInput { train, ..input }.constant_scores();
    scores(input, labels, constant.repeat(labels.rows()), context).map(Some)
}

/// All metrics of some `raw` scores. One that counts classes sees each row under a threshold that
/// was chosen without it.
fn scores(
    input: FitInput<'_>,
    labels: &Labels,
    mut raw: Vec<f64>,
    context: &Context<'_>,
) -> Result<Scores> {
    let FitInput { target, metric: main, seed, .. } = input;
    labels.baseline.add_to(&mut raw);
    let responses = target.inverse_link(&raw, context)?;
    let decided = (main.uses_predicted_class() && target.task.has_classes())
        .then(|| threshold::cross_fitted_classes(main, target, labels, &responses, seed));
    let score = |metric: Metric| {
        let responses =
            decided.as_ref().filter(|_| metric.uses_predicted_class()).unwrap_or(&responses);
        Ok((metric.to_string(), metric.score(target, labels, responses, context)?))
    };
    [main]
        .into_iter()
        .chain(Metric::defaults_for(target))
        .map(score)
        .collect::<Result<_>>()
        .map(Scores)
}
