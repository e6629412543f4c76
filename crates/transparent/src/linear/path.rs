//! The regularisation path: decreasing penalties with warm starts, for all folds in step.

use std::time::{Duration, Instant};

use tabmill_base::{Context, Result};

use super::Design;
use super::descent::CoordinateDescent;
use crate::likelihood::Likelihood;
use crate::term_model::TermModel;
use crate::validation::Validation;

/// Each penalty of the path is this fraction of the one before.
const ALPHA_RATIO: f64 = 0.75;
const MAX_STEPS: usize = 50;
/// The path ends after this many steps without a better held-out loss.
const PATIENCE: usize = 4;
/// The fraction of the penalty that a relaxed lasso keeps on the terms that it selected.
const RELAXATION: f64 = 0.2;
/// The fraction by which a step must lower the held-out loss to count as better.
const MIN_IMPROVEMENT: f64 = 1e-5;
/// The length of the path if there are no held-out rows to choose by.
const STEPS_WITHOUT_VALIDATION: usize = 8;
/// A ridge never makes coefficients 0, so its path starts as if `l1_ratio` were this.
const MIN_L1_RATIO: f64 = 0.01;
/// The convergence tolerance along the path, and the tighter one for a penalty that the user gave.
const PATH_TOLERANCE: f64 = 1e-6;
const FINAL_TOLERANCE: f64 = 1e-15;
/// How long a fold runs between checks for an interruption. It changes no result.
const TIME_SLICE: Duration = Duration::from_millis(100);

pub struct Penalty {
    /// The strength of the penalty, or `None` to choose it on the held-out rows.
    pub alpha: Option<f64>,
    pub l1_ratio: f64,
    /// If given, the lasso selects at most this many terms, and a weaker one refits their values.
    pub max_terms: Option<usize>,
}

pub struct PathResult {
    /// The model of all rows.
    pub model: TermModel,
    /// The raw scores of the held-out rows.
    pub scores: Vec<f64>,
    pub alpha: f64,
}

fn solve(
    solvers: &mut [CoordinateDescent],
    alpha: f64,
    l1_ratio: f64,
    tolerance: f64,
    context: &Context<'_>,
) -> Result<()> {
    solvers.iter_mut().for_each(|solver| solver.set_penalty(alpha, l1_ratio, tolerance));
    while !solvers.iter().all(CoordinateDescent::is_done) {
        context.for_each(solvers.iter_mut().filter(|solver| !solver.is_done()), |solver, _| {
            let started = Instant::now();
            solver.pass();
            while !solver.is_done() && started.elapsed() < TIME_SLICE {
                solver.pass();
            }
        })?;
        if context.has_enough() {
            break;
        }
    }
    Ok(())
}

/// The relaxed lasso: each solver's coefficients when only its `max_terms` largest columns are
/// refitted at `alpha`. The solvers are then restored, so that the path can continue.
fn relaxed(
    solvers: &mut [CoordinateDescent],
    max_terms: usize,
    alpha: f64,
    context: &Context<'_>,
) -> Result<Vec<Vec<f64>>> {
    let saved = context.map(solvers.iter_mut(), |solver, _| solver.restrict(max_terms))?;
    solve(solvers, alpha, 1.0, PATH_TOLERANCE, context)?;
    let restore = |(solver, state): (&mut CoordinateDescent, _)| {
        std::mem::replace(&mut solver.state, state).coefficients
    };
    Ok(solvers.iter_mut().zip(saved).map(restore).collect())
}

/// Follows the path to the given penalty, or to the one with the best held-out loss. `designs` has
/// one design for each fold, and last that of all rows.
pub fn fit_path(
    designs: Vec<Design>,
    penalty: &Penalty,
    validation: &Validation<'_>,
    context: &Context<'_>,
) -> Result<PathResult> {
    let mut solvers: Vec<CoordinateDescent> =
        designs.into_iter().map(CoordinateDescent::new).collect();
    let full_data = solvers.len() - 1;
    let labels = validation.labels();
    let alpha_max =
        solvers[full_data].alpha_max().max(f64::MIN_POSITIVE) / penalty.l1_ratio.max(MIN_L1_RATIO);
    let steps = if labels.rows() == 0 && penalty.alpha.is_none() {
        STEPS_WITHOUT_VALIDATION
    } else {
        MAX_STEPS
    };
    let path =
        std::iter::successors(Some(alpha_max), |alpha| Some(alpha * ALPHA_RATIO)).take(steps);
    let path =
        path.filter(|&alpha| penalty.alpha.is_none_or(|last| alpha > last)).chain(penalty.alpha);
    let likelihood = Likelihood::new(validation.input.target, &labels);
    let mut best = None;
    let mut best_loss = f64::INFINITY;
    let mut steps_since_best = 0;
    for alpha in path {
        let is_given = penalty.alpha == Some(alpha);
        let tolerance = if is_given { FINAL_TOLERANCE } else { PATH_TOLERANCE };
        solve(&mut solvers, alpha, penalty.l1_ratio, tolerance, context)?;
        if penalty.alpha.is_some() && !is_given {
            continue;
        }
        let term_count = solvers[full_data]
            .design
            .model(&solvers[full_data].state.coefficients, &[], false)
            .terms
            .len()
            - 1;
        let mut coefficients = match penalty.max_terms {
            Some(max_terms) => relaxed(&mut solvers, max_terms, RELAXATION * alpha, context)?,
            None => solvers.iter().map(|solver| solver.state.coefficients.clone()).collect(),
        };
        let models: Vec<TermModel> = solvers
            .iter()
            .zip(&coefficients)
            .map(|(solver, coefficients)| solver.design.model(coefficients, &[], false))
            .collect();
        let scores = validation.scores(&models, context)?;
        let loss = likelihood.loss(&likelihood.with_baseline(&scores));
        steps_since_best += 1;
        if loss < best_loss * (1.0 - MIN_IMPROVEMENT) || labels.rows() == 0 || best.is_none() {
            best = Some((coefficients.swap_remove(full_data), scores, alpha));
            best_loss = loss;
            steps_since_best = 0;
        }
        if steps_since_best == PATIENCE
            || context.has_enough()
            || penalty.max_terms.is_some_and(|max_terms| term_count > 2 * max_terms + 10)
        {
            break;
        }
    }
    let (coefficients, scores, alpha) = best.expect("a path has a step");
    let model = solvers[full_data].design.model(&coefficients, &[], penalty.max_terms.is_none());
    Ok(PathResult { model, scores, alpha })
}
