//! A small model of how much larger a row's error is than its prediction suggests.

use tabmill_base::Result;
use tabmill_base::math::exp;
use tabmill_learn::{FitInput, LabelledData, Labels, ValidationScore, checked_kfold_split};
use tabmill_table::Rows;

use super::result::ResidualModel;
use super::runner::{PlacedFit, TrialRunner};
use super::trial::Trial;
use crate::calibration::conformal::WeightedError;
use crate::ensemble::{Ensemble, Member};
use crate::{Conformal, error_scale_target};

const MIN_ROWS: usize = 200;
const MAX_ROWS: usize = 20_000;
const FOLDS: usize = 4;

/// Trains `trial` on the absolute errors of the `validation` rows. `None` if they are too few.
pub fn fit(
    runner: &TrialRunner<'_>,
    trial: Trial,
    validation: &ValidationScore,
) -> Result<Option<ResidualModel>> {
    let FitInput { schema, target, train, valid, seed, .. } = runner.input;
    let responses = validation.responses(target, runner.deadline.caller)?;
    let Some(conformal) = Conformal::new(target, &validation.labels, &responses) else {
        return Ok(None);
    };
    let sample = Rows::Span(0..validation.labels.rows()).stratified_sample(MAX_ROWS);
    let errors = conformal.normalised_errors(0, target, &validation.labels, &responses);
    if sample.len() < MIN_ROWS
        || target.names.len() > 1
        || sample.iter().all(|&row| errors[row] == 0.0)
    {
        return Ok(None);
    }

    let features = valid.last().unwrap_or(&train).features;
    let table_row = |&row: &usize| features.rows().at(*validation.rows.get(row).unwrap_or(&row));
    let table_rows: Vec<usize> = sample.iter().map(table_row).collect();
    let targets = sample.iter().map(|&row| errors[row].abs()).collect();
    let Labels { groups, weights, .. } = validation.labels.select(&sample);
    let data = LabelledData {
        features: &features.select(Rows::List(&table_rows)),
        labels: &Labels { targets, groups, weights, ..Labels::default() },
    };
    let error_target = &error_scale_target();
    let input = FitInput { seed, ..FitInput::new(schema, error_target, data) };
    let mut runner = TrialRunner {
        placements: runner.placements.clone(),
        ..TrialRunner::new(runner.config, input, runner.deadline, runner.context)
    };
    let PlacedFit { fitted, .. } = runner.with_features(&trial, |runner, input| {
        let folds = checked_kfold_split(input.target, input.train.labels, FOLDS, input.seed)?;
        runner.fit(trial.family, &trial.settings, input.with_folds(&folds))
    })?;

    let Some(ValidationScore { rows, scores, .. }) = fitted.validation else { return Ok(None) };
    let scored = rows.iter().map(|&position| sample[position]).zip(scores);
    let scaled_errors = scored
        .map(|(row, score)| WeightedError {
            error: errors[row] / exp(score),
            weight: validation.labels.weight(row),
        })
        .collect();
    let member = Member {
        family: trial.family,
        feature_set: trial.features,
        weight: 1.0,
        predictor: fitted.predictor,
        trend: None,
    };
    let predictor =
        Box::new(Ensemble::new(vec![member], vec![0.0], vec![0.0], schema, error_target));
    Ok(Some(ResidualModel { predictor, conformal: conformal.with_errors(scaled_errors) }))
}
