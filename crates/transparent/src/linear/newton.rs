//! Maximum likelihood by Newton's method, with an active set for the sign constraints.

use tabmill_base::math::{exp, ln};
use tabmill_base::{Context, PerWorker, Result};

use super::cholesky::Cholesky;
use super::design::Design;
use crate::likelihood::Distribution;

const MAX_STEPS: usize = 100;
const MAX_HALVINGS: usize = 40;
/// It has converged when a step gains less than this fraction of the intercept-only model's loss.
const TOLERANCE: f64 = 1e-12;
/// A coefficient that still steps this far at convergence is diverging: it separates the rows.
const DIVERGING_STEP: f64 = 0.05;
/// The precision of the prior that then keeps it finite, which has a standard deviation of 5.
const WEAK_PRECISION: f64 = 0.04;
/// A lower dispersion changes standard errors by under a tenth.
const MIN_OVERDISPERSION: f64 = 1.2;
const MIN_OVERDISPERSION_Z_SCORE: f64 = 3.0;

/// The columns of the design that have no unique finite coefficient, and other doubts about a fit.
#[derive(Default)]
pub struct Diagnostics {
    /// These are collinear with earlier columns, so their coefficients stay 0.
    pub collinear: Vec<usize>,
    /// These predict some rows perfectly.
    pub separating: Vec<usize>,
    /// Pearson's dispersion, if counts vary clearly more than their standard errors assume.
    pub overdispersion: Option<f64>,
}

pub struct Solution {
    /// The coefficients, indexed by output and then column.
    pub coefficients: Vec<f64>,
    pub errors: Vec<f64>,
    pub diagnostics: Diagnostics,
}

struct Newton<'a> {
    design: &'a Design,
    context: &'a Context<'a>,
    /// The precision of the normal prior on every coefficient except the intercepts.
    precision: f64,
    /// 1 under a softmax, whose first class is the reference and has no unknowns; otherwise 0.
    first_output: usize,
    unknowns: Vec<f64>,
    scores: Vec<f64>,
}

/// The most likely coefficients under a normal prior of this `precision`, which may be 0.
pub fn solve(design: &Design, precision: f64, context: &Context<'_>) -> Result<Solution> {
    let mut newton = Newton::new(design, precision, context);
    let width = design.columns.len();
    let lower = newton.hessian(false)?;
    let mut free: Vec<usize> = Cholesky::new(&lower, 0..lower.len(), context)?.unknowns().collect();
    let mut diagnostics = Diagnostics {
        collinear: (0..width).filter(|column| !free.contains(column)).collect(),
        ..Diagnostics::default()
    };
    let diverging = newton.run(&free)?;
    if !diverging.is_empty() && precision == 0.0 {
        diagnostics.separating = (0..width)
            .filter(|&column| diverging.iter().any(|unknown| unknown % width == column))
            .collect();
        newton = Newton::new(
            design,
            WEAK_PRECISION * design.likelihood.total_weight() / design.likelihood.rows as f64,
            context,
        );
        newton.run(&free)?;
    }
    free.retain(|&unknown| newton.sign(unknown) == 0.0 || newton.unknowns[unknown] != 0.0);
    diagnostics.overdispersion = newton.overdispersion(free.len());
    let errors = [vec![f64::NAN; newton.first_output * width], newton.errors(&free)?].concat();
    Ok(Solution {
        coefficients: [vec![0.0; newton.first_output * width], newton.unknowns].concat(),
        errors,
        diagnostics,
    })
}

impl<'a> Newton<'a> {
    fn new(design: &'a Design, precision: f64, context: &'a Context<'a>) -> Self {
        let first_output = usize::from(design.likelihood.distribution == Distribution::Softmax);
        let width = design.columns.len();
        let shift = if first_output == 1 { design.intercepts[0] } else { 0.0 };
        let start: Vec<f64> = design.intercepts.iter().map(|intercept| intercept - shift).collect();
        let mut unknowns = vec![0.0; (start.len() - first_output) * width];
        unknowns
            .iter_mut()
            .step_by(width)
            .zip(&start[first_output..])
            .for_each(|(unknown, start)| *unknown = *start);
        Self {
            design,
            context,
            precision,
            first_output,
            unknowns,
            scores: design.likelihood.constant_scores(&start),
        }
    }

    fn sign(&self, unknown: usize) -> f64 {
        self.design.columns[unknown % self.design.columns.len()].sign
    }

    fn precision(&self, unknown: usize) -> f64 {
        if unknown.is_multiple_of(self.design.columns.len()) { 0.0 } else { self.precision }
    }

    fn objective(&self, unknowns: &[f64], scores: &[f64]) -> f64 {
        let prior: f64 = unknowns
            .iter()
            .enumerate()
            .map(|(index, coefficient)| 0.5 * self.precision(index) * coefficient * coefficient)
            .sum();
        self.design.likelihood.loss(scores) + prior
    }

    fn gradient(&self) -> Vec<f64> {
        let Design { likelihood, columns, .. } = self.design;
        let gradients: Vec<f64> =
            likelihood.derivatives_at(&self.scores).iter().map(|&[gradient, _]| gradient).collect();
        let data_gradient = gradients
            .chunks(likelihood.rows)
            .skip(self.first_output)
            .flat_map(|gradients| columns.iter().map(|column| column.dot(gradients)));
        data_gradient
            .enumerate()
            .map(|(index, gradient)| gradient + self.precision(index) * self.unknowns[index])
            .collect()
    }

    /// The lower triangle of the hessian. Standard errors use the expected hessian, the Fisher
    /// information, which differs from the observed one only for gamma and Tweedie targets.
    fn hessian(&self, is_expected: bool) -> Result<Vec<Vec<f64>>> {
        let Design { likelihood, columns, .. } = self.design;
        let mut means = Vec::new();
        let rows = likelihood.rows;
        let width = columns.len();
        let derivatives = likelihood.derivatives_at(&self.scores);
        likelihood.write_means(&self.scores, &mut means);
        let curvature = |[one, other]: [usize; 2], row: usize| match likelihood.distribution {
            Distribution::Tweedie(power) if is_expected => {
                likelihood.weights[row] * exp((2.0 - power) * ln(means[row]))
            }
            _ if one == other => derivatives[one * rows + row][1],
            _ => -likelihood.weights[row] * means[one * rows + row] * means[other * rows + row],
        };
        let scratch = PerWorker::<Vec<f64>>::new(self.context);
        self.context.map(0..self.unknowns.len(), |unknown, worker| {
            let output = unknown / width;
            let column = &columns[unknown % width];
            let weighted = &mut *scratch.get(worker);
            let mut matrix_row = vec![0.0; unknown + 1];
            for (other, matrix_row) in
                matrix_row.chunks_mut(width).enumerate().filter(|&(other, _)| {
                    other == output || likelihood.distribution == Distribution::Softmax
                })
            {
                weighted.resize(rows, 0.0);
                let outputs = [output + self.first_output, other + self.first_output];
                column.visit(|row, value| weighted[row] = value * curvature(outputs, row));
                matrix_row
                    .iter_mut()
                    .zip(columns)
                    .for_each(|(entry, other_column)| *entry = other_column.dot(weighted));
                column.visit(|row, _| weighted[row] = 0.0);
            }
            matrix_row[unknown] += self.precision(unknown);
            matrix_row
        })
    }

    /// The Newton step in the `free` unknowns, except those at a bound that it would cross.
    fn direction(&self, free: &[usize], gradient: &[f64]) -> Result<Vec<f64>> {
        let lower = self.hessian(false)?;
        let descent = Vec::from_iter(gradient.iter().map(|gradient| -gradient));
        let is_blocked = |unknown: usize, step: &[f64]| {
            self.unknowns[unknown] == 0.0 && self.sign(unknown) * step[unknown] < 0.0
        };
        let mut moving: Vec<usize> =
            free.iter().copied().filter(|&unknown| !is_blocked(unknown, &descent)).collect();
        loop {
            let step = Cholesky::new(&lower, moving.iter().copied(), self.context)?.solve(&descent);
            let before = moving.len();
            moving.retain(|&unknown| !is_blocked(unknown, &step));
            if moving.len() == before {
                return Ok(step);
            }
        }
    }

    /// Iterates to convergence, and returns the unknowns that diverge.
    fn run(&mut self, free: &[usize]) -> Result<Vec<usize>> {
        let Design { likelihood, columns, .. } = self.design;
        let bounded = free.iter().filter(|&&unknown| self.sign(unknown) != 0.0).count();
        let mut objective = self.objective(&self.unknowns, &self.scores);
        let tolerance = TOLERANCE * objective;
        let mut step = Vec::new();
        for _ in 0..MAX_STEPS + 2 * bounded {
            let gradient = self.gradient();
            step = self.direction(free, &gradient)?;
            let mut change = vec![0.0; self.scores.len()];
            for (change, step) in change
                .chunks_mut(likelihood.rows)
                .skip(self.first_output)
                .zip(step.chunks(columns.len()))
            {
                columns
                    .iter()
                    .zip(step)
                    .for_each(|(column, &column_step)| column.add(column_step, change));
            }
            let distance_to_bound = |unknown: usize| {
                if self.sign(unknown) * step[unknown] < 0.0 {
                    -self.unknowns[unknown] / step[unknown]
                } else {
                    f64::INFINITY
                }
            };
            let max_length = (0..step.len()).map(distance_to_bound).fold(1.0, f64::min);
            let attempt = |length: f64| {
                let moved = |unknown: usize| {
                    if distance_to_bound(unknown) <= length {
                        0.0
                    } else {
                        self.unknowns[unknown] + length * step[unknown]
                    }
                };
                let unknowns: Vec<f64> = (0..step.len()).map(moved).collect();
                let scores: Vec<f64> = self
                    .scores
                    .iter()
                    .zip(&change)
                    .map(|(score, change)| score + length * change)
                    .collect();
                (self.objective(&unknowns, &scores), unknowns, scores)
            };
            let lengths = std::iter::successors(Some(max_length), |length| Some(length / 2.0))
                .take(MAX_HALVINGS);
            let Some((new_objective, unknowns, scores)) = lengths
                .map(attempt)
                .find(|(new_objective, ..)| *new_objective <= objective + tolerance)
            else {
                break;
            };
            objective = new_objective;
            self.unknowns = unknowns;
            self.scores = scores;
            if -gradient.iter().zip(&step).map(|(a, b)| a * b).sum::<f64>() <= tolerance {
                break;
            }
            // Before convergence, a long step does not show that an unknown diverges.
            if self.context.has_enough() {
                return Ok(Vec::new());
            }
        }
        Ok((0..step.len())
            .filter(|&unknown| {
                likelihood.distribution != Distribution::Gaussian
                    && step[unknown].abs() > DIVERGING_STEP
            })
            .collect())
    }

    /// The sandwich variance of a contrast. `response` is the inverse hessian times that contrast.
    fn robust_variance(&self, response: &[f64], derivatives: &[[f64; 2]]) -> f64 {
        let Design { likelihood, columns, .. } = self.design;
        let mut influences = vec![0.0; likelihood.rows];
        let outputs = derivatives.chunks(likelihood.rows).skip(self.first_output);
        for (derivatives, response) in outputs.zip(response.chunks(columns.len())) {
            for (column, &multiplier) in
                columns.iter().zip(response).filter(|&(_, &multiplier)| multiplier != 0.0)
            {
                column.visit(|row, value| {
                    influences[row] += multiplier * value * derivatives[row][0]
                });
            }
        }
        influences.iter().map(|influence| influence * influence).sum()
    }

    /// The dispersion of unweighted Poisson counts, if it is clearly above 1.
    fn overdispersion(&self, coefficients: usize) -> Option<f64> {
        let likelihood = &self.design.likelihood;
        if likelihood.distribution != Distribution::Tweedie(1.0) || likelihood.has_unequal_weights()
        {
            return None;
        }
        let mut means = Vec::new();
        likelihood.write_means(&self.scores, &mut means);
        let cells = means.iter().zip(&likelihood.targets);
        let pearson: f64 = cells.map(|(mean, count)| (count - mean).powi(2) / mean).sum();
        let variance: f64 = means.iter().map(|mean| 2.0 + 1.0 / mean).sum();
        let degrees = means.len().checked_sub(coefficients).filter(|&degrees| degrees > 0)? as f64;
        let is_significant = pearson - degrees > MIN_OVERDISPERSION_Z_SCORE * variance.sqrt();
        Some(pearson / degrees)
            .filter(|&dispersion| is_significant && dispersion > MIN_OVERDISPERSION)
    }

    /// Standard errors from the Fisher information, scaled by Pearson's dispersion for continuous
    /// targets. Classes and counts have no dispersion to absorb the scale of the weights, so with
    /// unequal weights they get sandwich errors.
    fn errors(&self, free: &[usize]) -> Result<Vec<f64>> {
        let Design { likelihood, columns, .. } = self.design;
        let mut means = Vec::new();
        let factor = Cholesky::new(&self.hessian(true)?, free.iter().copied(), self.context)?;
        let width = columns.len();
        likelihood.write_means(&self.scores, &mut means);
        let dispersion = |output: usize| {
            let power = match likelihood.distribution {
                Distribution::Gaussian => 0.0,
                Distribution::Tweedie(power) if power > 1.0 => power,
                _ => return 1.0,
            };
            let cells = means
                .iter()
                .zip(&likelihood.targets)
                .skip(output * likelihood.rows)
                .zip(&likelihood.weights);
            let squares: f64 = cells
                .map(|((mean, target), weight)| {
                    weight * (target - mean).powi(2) / mean.abs().powf(power)
                })
                .sum();
            squares
                / (likelihood.rows as f64
                    - factor.unknowns().filter(|unknown| unknown / width == output).count() as f64)
        };
        let dispersions = Vec::from_iter((0..likelihood.outputs).map(dispersion));
        let mut errors = vec![f64::NAN; self.unknowns.len()];
        let is_robust = matches!(
            likelihood.distribution,
            Distribution::Logistic | Distribution::Softmax | Distribution::Tweedie(1.0)
        ) && likelihood.has_unequal_weights();
        let derivatives = is_robust.then(|| likelihood.derivatives_at(&self.scores));
        let estimates = self.context.map(factor.unknowns(), |unknown, _| {
            let mut contrast = vec![0.0; self.unknowns.len()];
            if unknown.is_multiple_of(width) {
                // The reported intercept is that of the uncentred columns.
                contrast[unknown..]
                    .iter_mut()
                    .zip(columns)
                    .for_each(|(weight, column)| *weight = -column.centre / column.scale);
            }
            contrast[unknown] = 1.0;
            let variance = match &derivatives {
                Some(derivatives) => self.robust_variance(&factor.solve(&contrast), derivatives),
                None => dispersions[unknown / width] * factor.variance(&contrast),
            };
            (unknown, variance.sqrt())
        })?;
        estimates
            .into_iter()
            .filter(|(_, error)| error.is_finite())
            .for_each(|(unknown, error)| errors[unknown] = error);
        Ok(errors)
    }
}
