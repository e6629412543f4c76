//! A small model of how much larger a row's error is than its prediction suggests.

use tabmill_base::Result;
use tabmill_base::math::exp;
use tabmill_learn::{Examples, HeldOut, Training, Truth, full_folds};
use tabmill_table::Rows;

use super::result::ResidualModel;
use super::runner::{PlacedFit, TrialRunner};
use super::trial::Trial;
use crate::blend::{Blend, Member};
use crate::{Conformal, size_target};

const MIN_ROWS: usize = 200;
const MAX_ROWS: usize = 20_000;
const FOLDS: usize = 4;

/// Trains `trial` on the absolute errors of the `validation` rows. `None` if they are too few.
pub fn fit(
    runner: &TrialRunner<'_>,
    trial: Trial,
    validation: &HeldOut,
) -> Result<Option<ResidualModel>> {
    let Training { schema, target, examples: train, valid, seed, .. } = runner.input;
    let responses = validation.responses(target, runner.deadline.caller)?;
    let Some(conformal) = Conformal::new(target, &validation.truth, &responses) else {
        return Ok(None);
    };
    let sample = Rows::Span(0..validation.truth.rows()).spread(MAX_ROWS);
    let errors = conformal.errors_of(0, target, &validation.truth, &responses);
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
    let Truth { groups, weights, .. } = validation.truth.select(&sample);
    let data = Examples {
        features: &features.select(Rows::List(&table_rows)),
        truth: &Truth { targets, groups, weights, ..Truth::default() },
    };
    let error_target = &size_target();
    let input = Training { seed, ..Training::new(schema, error_target, data) };
    let mut runner = TrialRunner {
        placements: runner.placements.clone(),
        ..TrialRunner::new(runner.config, input, runner.deadline, runner.context)
    };
    let PlacedFit { fitted, .. } = runner.with_features(&trial, |runner, input| {
        let folds = full_folds(input.target, input.examples.truth, FOLDS, input.seed)?;
        runner.fit(trial.family, &trial.settings, input.with_parts(&folds))
    })?;

    let Some(HeldOut { rows, scores, .. }) = fitted.held_out else { return Ok(None) };
    let scored = rows.iter().map(|&position| sample[position]).zip(scores);
    let scaled_errors = scored
        .map(|(row, score)| [errors[row] / exp(score), validation.truth.weight(row)])
        .collect();
    let member = Member {
        family: trial.family,
        view: trial.features,
        weight: 1.0,
        predictor: fitted.predictor,
    };
    let predictor = Box::new(Blend::new(vec![member], vec![0.0], vec![0.0], schema, error_target));
    Ok(Some(ResidualModel { predictor, conformal: conformal.with_errors(scaled_errors) }))
}
