//! An elastic net by iteratively reweighted least squares and coordinate descent, as in glmnet
//! (Friedman et al. 2010).

use tabmill_base::math::{exp, ln};

use super::design::{Column, Design};
use crate::likelihood::{Distribution, log_sum_exp};

const MAX_REWEIGHTINGS: usize = 50;
const MAX_SWEEPS: usize = 2000;
const MAX_HALVINGS: usize = 30;

/// The solver for one design. It keeps its state between penalties, as a warm start.
pub struct CoordinateDescent {
    pub design: Design,
    pub state: State,
    problem: Problem,
    /// The loss of the intercept-only model.
    null_loss: f64,
}

/// The current solution.
#[derive(Clone)]
pub struct State {
    /// The coefficients, indexed by output and then column.
    pub coefficients: Vec<f64>,
    scores: Vec<f64>,
    /// The columns whose coefficients may change, besides the intercept.
    active: Vec<usize>,
}

/// The penalty that is being solved for, and when to stop.
#[derive(Clone, Copy, Default)]
struct Problem {
    penalty: PenaltyWeights,
    /// The solver has converged when no step gains more than this.
    min_gain: f64,
    passes_left: usize,
}

/// The penalty on a coefficient `b` is `l1 * |b| + l2 * b² / 2`, added to the summed loss.
#[derive(Clone, Copy, Default)]
struct PenaltyWeights {
    l1: f64,
    l2: f64,
}

/// The quadratic approximation of one output's loss. The intercept is re-optimised implicitly after
/// every step, so that columns need not be centred.
struct Quadratic<'a> {
    columns: &'a [Column],
    penalty: PenaltyWeights,
    /// A row's actual gradient is its entry here plus `shift` times its hessian.
    gradients: Vec<f64>,
    /// The change of the intercept so far.
    shift: f64,
    hessians: Vec<f64>,
    total_hessian: f64,
    /// For each column that has been visited: its hessian-weighted sum, and its centred curvature.
    moments: Vec<Option<[f64; 2]>>,
    coefficients: Vec<f64>,
}

impl Quadratic<'_> {
    /// Soft-thresholds one coefficient to its best value, and returns the approximate gain.
    fn step(&mut self, index: usize) -> f64 {
        let column = &self.columns[index];
        let old = self.coefficients[index];
        let [sum, curvature] = *self.moments[index].get_or_insert_with(|| {
            let mut sum = 0.0;
            let mut squares = 0.0;
            column.visit(|row, value| {
                sum += self.hessians[row] * value;
                squares += self.hessians[row] * value * value;
            });
            let centred = squares - sum * sum / self.total_hessian;
            [sum, if centred > 1e-10 * squares { centred } else { 0.0 }]
        });
        let lasso = self.penalty.l1 * column.penalty_factor;
        let ridge = self.penalty.l2 * column.penalty_factor * column.penalty_factor;
        let correlation = curvature * old - column.dot(&self.gradients) - self.shift * sum;
        let is_zero =
            correlation.abs() <= lasso || correlation * column.sign < 0.0 || curvature == 0.0;
        let new = if is_zero {
            0.0
        } else {
            (correlation - lasso.copysign(correlation)) / (curvature + ridge)
        };
        let change = new - old;
        if change != 0.0 {
            column.visit(|row, value| self.gradients[row] += change * value * self.hessians[row]);
            self.shift -= change * sum / self.total_hessian;
            self.coefficients[index] = new;
        }
        0.5 * (curvature + ridge) * change * change
    }

    /// Alternates a sweep over all `active` columns with sweeps over the non-zero ones only.
    fn solve(&mut self, active: &[usize], min_gain: f64) {
        let mut is_full_sweep = true;
        for _ in 0..MAX_SWEEPS {
            let mut gain = 0.0_f64;
            for &index in active {
                if is_full_sweep || self.coefficients[index] != 0.0 {
                    gain = gain.max(self.step(index));
                }
            }
            if gain <= min_gain && is_full_sweep {
                break;
            }
            is_full_sweep = gain <= min_gain;
        }
        self.coefficients[0] += self.shift;
    }
}

impl CoordinateDescent {
    pub fn new(design: Design) -> Self {
        let scores = design.likelihood.constant_scores(&design.intercepts);
        let null_loss = design.likelihood.loss(&scores);
        let active = (1..design.columns.len()).collect();
        let state = State { coefficients: design.null_coefficients(), scores, active };
        Self { design, state, problem: Problem::default(), null_loss }
    }

    /// The smallest lasso penalty at which all coefficients are 0: glmnet's `lambda_max`.
    pub fn alpha_max(&self) -> f64 {
        let Design { likelihood, columns, .. } = &self.design;
        let gradients: Vec<f64> = likelihood
            .derivatives_at(&self.state.scores)
            .iter()
            .map(|&[gradient, _]| gradient)
            .collect();
        let correlations = gradients.chunks(likelihood.rows).flat_map(|gradients| {
            columns[1..].iter().map(|column| column.dot(gradients).abs() / column.penalty_factor)
        });
        correlations.fold(0.0, f64::max) / likelihood.total_weight()
    }

    fn penalty_of(&self, penalty: PenaltyWeights, coefficients: &[f64]) -> f64 {
        let sizes = coefficients
            .iter()
            .zip(&self.design.columns)
            .map(|(coefficient, column)| (coefficient * column.penalty_factor).abs());
        sizes.map(|size| penalty.l1 * size + 0.5 * penalty.l2 * size * size).sum()
    }

    /// Sets the next penalty to solve for, from the current solution. It converges when no step
    /// gains the fraction `tolerance` of the intercept-only model's loss.
    pub fn set_penalty(&mut self, alpha: f64, l1_ratio: f64, tolerance: f64) {
        let weight = self.design.likelihood.total_weight();
        let outputs = self.design.likelihood.outputs;
        self.problem = Problem {
            penalty: PenaltyWeights {
                l1: l1_ratio * alpha * weight,
                l2: (1.0 - l1_ratio) * alpha * weight,
            },
            min_gain: tolerance * self.null_loss,
            passes_left: MAX_REWEIGHTINGS * outputs,
        };
    }

    pub fn is_done(&self) -> bool {
        self.problem.passes_left == 0
    }

    /// Takes one reweighted least-squares step for each output.
    pub fn pass(&mut self) {
        let likelihood = &self.design.likelihood;
        let mut gain = 0.0;
        let rows = likelihood.rows;
        let outputs = likelihood.outputs;
        // These are updated after each class, or a pass would take time quadratic in the classes.
        let mut normalisers: Vec<f64> = match likelihood.distribution {
            Distribution::Softmax => {
                (0..rows).map(|row| likelihood.normaliser(&self.state.scores, row)).collect()
            }
            _ => Vec::new(),
        };
        for output in 0..outputs {
            let others = |(row, &normaliser): (usize, &f64)| {
                self.normaliser_without(output, row, normaliser)
            };
            let others: Vec<f64> = normalisers.iter().enumerate().map(others).collect();
            gain += self.irls_step(output, &others);
            let rows_of_class = others.iter().zip(&self.state.scores[output * rows..]);
            for (normaliser, (&others, &score)) in normalisers.iter_mut().zip(rows_of_class) {
                *normaliser = log_sum_exp([others, score].into_iter());
            }
        }
        let is_done = gain <= 10.0 * self.problem.min_gain;
        self.problem.passes_left = if is_done { 0 } else { self.problem.passes_left - 1 };
    }

    /// A row's `normaliser` without one class.
    fn normaliser_without(&self, class: usize, row: usize, normaliser: f64) -> f64 {
        let rows = self.design.likelihood.rows;
        let probability = exp(self.state.scores[class * rows + row] - normaliser);
        if probability < 0.5 {
            return normaliser + ln(1.0 - probability);
        }
        // Subtracting the dominant class would cancel the digits of the rest.
        let scores = self.state.scores[row..].iter().step_by(rows).enumerate();
        log_sum_exp(scores.filter(|&(other, _)| other != class).map(|(_, &score)| score))
    }

    /// Restricts the solver to the `max_columns` largest columns, for a relaxed lasso (Meinshausen
    /// 2007). Returns the state from before.
    pub fn restrict(&mut self, max_columns: usize) -> State {
        let Design { likelihood, columns, .. } = &self.design;
        let before = self.state.clone();
        let size = |column: usize| {
            let coefficients = before.coefficients[column..].iter().step_by(columns.len());
            columns[column].penalty_factor
                * coefficients.map(|coefficient| coefficient.abs()).sum::<f64>()
        };
        let State { coefficients, scores, active } = &mut self.state;
        active.retain(|&column| size(column) > 0.0);
        active.sort_by(|&a, &b| size(b).total_cmp(&size(a)));
        for dropped in active.split_off(max_columns.min(active.len())) {
            for (coefficients, scores) in
                coefficients.chunks_mut(columns.len()).zip(scores.chunks_mut(likelihood.rows))
            {
                columns[dropped].add(-std::mem::take(&mut coefficients[dropped]), scores);
            }
        }
        before
    }

    /// Takes one reweighted least-squares step for one output, halving it until the objective
    /// falls, and returns the gain. Under a softmax, `others` is each row's normaliser without this
    /// class.
    fn irls_step(&mut self, output: usize, others: &[f64]) -> f64 {
        let Design { likelihood, columns, .. } = &self.design;
        let Problem { penalty, min_gain, .. } = self.problem;
        let output_rows = output * likelihood.rows..(output + 1) * likelihood.rows;
        let output_columns = output * columns.len()..(output + 1) * columns.len();
        let likelihood = likelihood.for_output(output);
        let mut start = self.state.scores[output_rows.clone()].to_vec();
        start.iter_mut().zip(others).for_each(|(score, others)| *score -= others);
        let (gradients, hessians): (Vec<f64>, Vec<f64>) =
            likelihood.derivatives_at(&start).into_iter().map(<(f64, f64)>::from).unzip();
        let old = &self.state.coefficients[output_columns.clone()];
        let total_hessian = hessians.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let shift = -gradients.iter().sum::<f64>() / total_hessian;
        let moments = vec![None; columns.len()];
        let mut model = Quadratic {
            columns,
            penalty,
            gradients,
            shift,
            hessians,
            total_hessian,
            moments,
            coefficients: old.to_vec(),
        };
        model.solve(&self.state.active, min_gain);
        let mut new = model.coefficients;
        let before = likelihood.loss(&start) + self.penalty_of(penalty, old);
        for _ in 0..MAX_HALVINGS {
            let mut scores = start.clone();
            let changes = columns.iter().zip(new.iter().zip(old));
            changes.for_each(|(column, (new, old))| column.add(new - old, &mut scores));
            let gain = before - likelihood.loss(&scores) - self.penalty_of(penalty, &new);
            if gain >= -1e-14 * self.null_loss {
                scores.iter_mut().zip(others).for_each(|(score, others)| *score += others);
                self.state.coefficients[output_columns].copy_from_slice(&new);
                self.state.scores[output_rows].copy_from_slice(&scores);
                return gain;
            }
            new.iter_mut().zip(old).for_each(|(new, old)| *new = new.midpoint(*old));
        }
        0.0
    }
}
