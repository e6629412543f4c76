//! Falling penalties, for all folds side by side, each from the solution of the last.

use std::time::{Duration, Instant};

use tabmill_base::{Context, Result};

use super::Design;
use super::descent::Descent;
use crate::answers::Answers;
use crate::scoring::Exams;
use crate::sheet::Sheet;

const RATIO: f64 = 0.75;
const MOST_STEPS: usize = 50;
/// Steps without a better held-out loss.
const PATIENCE: usize = 4;
/// The share of the penalty that stays on the terms that it chose.
const RELAXATION: f64 = 0.2;
const LEAST_GAIN: f64 = 1e-5;
/// With no rows to score, the path ends here.
const BLIND_STEPS: usize = 8;
/// A ridge makes nothing 0, so its path starts as if it had this much of a lasso.
const LEAST_RATIO: f64 = 0.01;
/// On the way, and for a penalty that is given.
const TOLERANCES: [f64; 2] = [1e-6, 1e-15];
/// How long a fold goes on before an interruption can be heard. It changes no result.
const STINT: Duration = Duration::from_millis(100);

pub struct Penalty {
    /// None for the held-out rows to choose.
    pub alpha: Option<f64>,
    pub l1_ratio: f64,
    /// If it is given, the lasso chooses at most so many terms, and a weaker one gives their values.
    pub most_terms: Option<usize>,
}

fn solve(
    runs: &mut [Descent],
    [alpha, l1_ratio, tolerance]: [f64; 3],
    context: &Context<'_>,
) -> Result<()> {
    runs.iter_mut().for_each(|own| own.aim(alpha, l1_ratio, tolerance));
    while !runs.iter().all(Descent::has_arrived) {
        context.for_each(runs.iter_mut().filter(|own| !own.has_arrived()), |own, _| {
            let started = Instant::now();
            own.pass();
            while !own.has_arrived() && started.elapsed() < STINT {
                own.pass();
            }
        })?;
        if context.has_enough() {
            break;
        }
    }
    Ok(())
}

/// The coefficients of only the `most` largest columns, under a lasso of `alpha`. The runs stay where they are.
fn relaxed(
    runs: &mut [Descent],
    most: usize,
    alpha: f64,
    context: &Context<'_>,
) -> Result<Vec<Vec<f64>>> {
    let places = context.map(runs.iter_mut(), |own, _| own.narrow(most))?;
    solve(runs, [alpha, 1.0, TOLERANCES[0]], context)?;
    let restore =
        |(run, place): (&mut Descent, _)| std::mem::replace(&mut run.place, place).coefficients;
    Ok(runs.iter_mut().zip(places).map(restore).collect())
}

/// The model of the last of the `designs`, the scores of the exams, and its penalty.
pub fn along_path(
    designs: Vec<Design>,
    penalty: &Penalty,
    exams: &Exams<'_>,
    context: &Context<'_>,
) -> Result<(Sheet, Vec<f64>, f64)> {
    let mut runs: Vec<Descent> = designs.into_iter().map(Descent::new).collect();
    let whole = runs.len() - 1;
    let truth = exams.truth();
    let greatest =
        runs[whole].greatest_penalty().max(f64::MIN_POSITIVE) / penalty.l1_ratio.max(LEAST_RATIO);
    let steps = if truth.rows() == 0 && penalty.alpha.is_none() { BLIND_STEPS } else { MOST_STEPS };
    let path = std::iter::successors(Some(greatest), |own| Some(own * RATIO)).take(steps);
    let path = path.filter(|&own| penalty.alpha.is_none_or(|last| own > last)).chain(penalty.alpha);
    let answers = Answers::new(exams.training.target, &truth);
    let mut best = None;
    let mut least = f64::INFINITY;
    let mut waited = 0;
    for alpha in path {
        let is_given = penalty.alpha == Some(alpha);
        solve(&mut runs, [alpha, penalty.l1_ratio, TOLERANCES[usize::from(is_given)]], context)?;
        if penalty.alpha.is_some() && !is_given {
            continue;
        }
        let used =
            runs[whole].design.sheet(&runs[whole].place.coefficients, &[], false).terms.len() - 1;
        let mut found = match penalty.most_terms {
            Some(most) => relaxed(&mut runs, most, RELAXATION * alpha, context)?,
            None => runs.iter().map(|own| own.place.coefficients.clone()).collect(),
        };
        let sheets: Vec<Sheet> =
            runs.iter().zip(&found).map(|(run, own)| run.design.sheet(own, &[], false)).collect();
        let scores = exams.scores(&sheets, context)?;
        let loss = answers.loss(&answers.scores_of_rows(&scores));
        waited += 1;
        if loss < least * (1.0 - LEAST_GAIN) || truth.rows() == 0 || best.is_none() {
            (best, least, waited) = (Some((found.swap_remove(whole), scores, alpha)), loss, 0);
        }
        if waited == PATIENCE
            || context.has_enough()
            || penalty.most_terms.is_some_and(|most| used > 2 * most + 10)
        {
            break;
        }
    }
    let (coefficients, scores, alpha) = best.expect("a path has a step");
    Ok((runs[whole].design.sheet(&coefficients, &[], penalty.most_terms.is_none()), scores, alpha))
}
