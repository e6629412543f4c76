//! A small booster of how much larger a row's error is than its prediction suggests.

use tabmill_base::Result;
use tabmill_base::math::exp;
use tabmill_learn::{Examples, Family, HeldOut, Predictor, Training, Truth};
use tabmill_table::Rows;

use super::bench::{Bench, Trial};
use super::portfolio;
use crate::blend::{Blend, Member};
use crate::view::View;
use crate::{Conformal, size_target};

const ROWS: std::ops::Range<usize> = 200..20_000;
const FOLDS: usize = 4;

/// The errors in the sizes that the booster gives rows which it has not learned, and the booster.
pub fn fit(
    bench: &Bench<'_>,
    (family, view): (&'static Family, &View),
    held: &HeldOut,
    (conformal, responses): (&Conformal, &[f64]),
) -> Result<Option<(Conformal, Box<dyn Predictor>)>> {
    let Training { schema, target, examples, valid, seed, .. } = bench.training;
    let own_target = &size_target();
    let sample = Rows::Span(0..held.truth.rows()).spread(ROWS.end);
    let errors = conformal.errors_of(0, target, &held.truth, responses);
    if sample.len() < ROWS.start
        || target.names.len() > 1
        || sample.iter().all(|&own| errors[own] == 0.0)
    {
        return Ok(None);
    }
    let table = valid.last().unwrap_or(&examples).features;
    let in_table: Vec<usize> = sample
        .iter()
        .map(|&own| table.rows().at(held.rows.get(own).map_or(own, |&row| row)))
        .collect();
    let targets = sample.iter().map(|&row| errors[row].abs()).collect();
    let Truth { groups, weights, .. } = held.truth.select(&sample);
    let examples = Examples {
        features: &table.select(Rows::List(&in_table)),
        truth: &Truth { targets, groups, weights, ..Truth::default() },
    };
    let training =
        Training { seed, folds: Some(FOLDS), ..Training::new(schema, own_target, examples) };
    let trial = Trial { family, settings: portfolio::of_sizes(), view: view.clone() };
    let mut bench =
        Bench { training, ledger: None, errands: None, plan: bench.plan.clone(), ..*bench };
    let (fitted, _) =
        bench.with_view(&trial, |bench, training| bench.fit(family, &trial.settings, training))?;
    let Some(HeldOut { rows, scores, .. }) = fitted.held_out else { return Ok(None) };
    let scored = rows.iter().map(|&position| sample[position]).zip(scores);
    let errors =
        scored.map(|(row, score)| [errors[row] / exp(score), held.truth.weight(row)]).collect();
    let member = Member { family, view: trial.view, weight: 1.0, predictor: fitted.predictor };
    let blend = Blend::new(vec![member], [vec![0.0], vec![0.0]], schema, own_target);
    Ok(Some((conformal.with_errors(errors), Box::new(blend))))
}
