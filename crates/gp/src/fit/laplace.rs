//! Classification by the Laplace approximation (Rasmussen and Williams 2006, chapters 3 and 5).
//!
//! A Newton step is a regression on working targets, so any solver serves. Several classes are
//! fitted one against the rest, each with a latent function of its own, and all share the kernel.

use std::sync::Arc;

use faer::{Mat, MatRef};
use tabmill_base::Result;
use tabmill_base::math::sigmoid;

use super::{Hyperparameters, Inference, Job, SolverSetup};
use crate::covariance::Covariance;
use crate::data::typical_weight;
use crate::linalg::{as_column, inner_products, multiply, scaled_rows};
use crate::mean::least_squares;
use crate::real::dot;
use crate::solver::{Factor, Solution, Solved, Solver};

const MAX_NEWTON_STEPS: usize = 100;
/// Keeps the working target of a row that is surely wrong finite.
const MIN_CURVATURE: f64 = 1e-10;

/// The latent values f at the training rows, and α = K⁻¹ f.
#[derive(Clone)]
struct Latent {
    values: Vec<f64>,
    alpha: Vec<f64>,
}

/// The Laplace approximation at the posterior mode.
pub(super) struct Mode {
    pub factor: Box<dyn Factor>,
    pub solved: Solved,
    log_likelihood: f64,
    is_converged: bool,
}

/// One class against the rest.
pub(super) struct BinaryProblem<'a> {
    job: &'a Job<'a>,
    labels: &'a [f64],
    weights: Vec<f64>,
    /// Each row's log odds before the latent function is added.
    offsets: Vec<f64>,
    /// The steepness of each row's logistic link: 1, until the variational correction lowers it.
    pub link_scales: Vec<f64>,
}

fn log_sigmoid(log_odds: f64) -> f64 {
    log_odds.min(0.0) - (-log_odds.abs()).exp().ln_1p()
}

impl<'a> BinaryProblem<'a> {
    /// The ratio of the two classes' weights says how they were sampled, and not how informative a
    /// row is. So it is moved from the weights into an offset (King and Zeng 2001).
    pub fn new(job: &'a Job<'a>, class_index: usize) -> Self {
        let labels = job.data.targets.col_as_slice(class_index);
        let rows = job.data.weights.iter().zip(labels);
        let typical_weights = [0.0, 1.0].map(|class| {
            typical_weight(
                rows.clone().filter(|(_, label)| **label == class).map(|(weight, _)| *weight),
            )
        });
        Self {
            job,
            labels,
            weights: rows
                .map(|(weight, &label)| weight / typical_weights[label as usize])
                .collect(),
            offsets: vec![(typical_weights[0] / typical_weights[1]).ln(); labels.len()],
            link_scales: vec![1.0; labels.len()],
        }
    }

    /// Adds the prior mean of each row to its offset.
    pub fn with_prior_means(mut self, means: &[f64]) -> Self {
        self.offsets.iter_mut().zip(means).for_each(|(offset, mean)| *offset += mean);
        self
    }

    fn log_odds(&self, values: &[f64], row: usize) -> f64 {
        self.link_scales[row] * (values[row] + self.offsets[row])
    }

    /// Returns the unnormalised log posterior, which Newton's method maximises.
    fn log_posterior(&self, Latent { values, alpha }: &Latent) -> f64 {
        let log_likelihood = |row: usize| {
            self.weights[row] / self.link_scales[row]
                * log_sigmoid((2.0 * self.labels[row] - 1.0) * self.log_odds(values, row))
        };
        (0..values.len()).map(log_likelihood).sum::<f64>() - 0.5 * dot(values, alpha)
    }

    /// Returns the precisions and the working targets of a Newton step from `values`.
    fn working_response(&self, values: &[f64]) -> (Vec<f64>, Vec<f64>) {
        let row_response = |row: usize| {
            let log_odds = self.log_odds(values, row);
            let positive = sigmoid(log_odds);
            let negative = sigmoid(-log_odds);
            let curvature = (self.link_scales[row] * positive * negative).max(MIN_CURVATURE);
            let residual = if self.labels[row] > 0.0 { negative } else { -positive };
            (self.weights[row] * curvature, values[row] + residual / curvature)
        };
        (0..values.len()).map(row_response).unzip()
    }

    /// Finds the mode by Newton's method with step halving. It starts from `values`, which may come
    /// from another kernel, and overwrites them. `None` means that the solver failed.
    pub fn find_mode(&self, solver: &Solver, values: &mut Vec<f64>) -> Result<Option<Mode>> {
        let Job { data, backend, .. } = self.job;
        let zeros = vec![0.0; self.labels.len()];
        let points = solver.covariance.embed::<f64>((*data.points).as_ref());
        let sites = solver.covariance.embed::<f64>((*solver.sites).as_ref());
        let tolerance = if solver.config.is_float32 { 1e-2 } else { 1e-5 };
        let mut best = Latent { values: zeros.clone(), alpha: zeros };
        for step in 1..=MAX_NEWTON_STEPS {
            let (precisions, targets) = self.working_response(values);
            let Some(factor) = solver.factorise(&data.points, precisions.clone(), *backend)? else {
                break;
            };
            let Solution { solved, log_determinant, .. } =
                factor.solve(as_column(&targets).to_owned(), *backend)?;
            let updated = solver.covariance.product(
                &points,
                &sites,
                solved.weights.as_ref(),
                backend.context,
            )?;
            let updated = updated.col_as_slice(0);
            let alpha = (0..updated.len())
                .map(|row| precisions[row] * (targets[row] - updated[row]))
                .collect();
            let mut next = Latent { values: updated.to_vec(), alpha };
            let is_converged =
                values.iter().zip(updated).all(|(old, new)| (old - new).abs() < tolerance);
            let is_out_of_time = self.job.is_past_deadline()
                && self.job.stopwatch.seconds() >= self.job.newton_deadline;
            if is_converged || step == MAX_NEWTON_STEPS || is_out_of_time {
                values.copy_from_slice(updated);
                return Ok(Some(Mode {
                    factor,
                    solved,
                    log_likelihood: self.log_posterior(&next) - 0.5 * log_determinant,
                    is_converged,
                }));
            }
            let floor = self.log_posterior(&best) - tolerance;
            for _ in 0..30 {
                if self.log_posterior(&next) >= floor {
                    break;
                }
                for (proposed, best) in
                    [(&mut next.values, &best.values), (&mut next.alpha, &best.alpha)]
                {
                    proposed
                        .iter_mut()
                        .zip(best)
                        .for_each(|(value, best)| *value = 0.5 * (*value + best));
                }
            }
            values.clone_from(&next.values);
            best = next;
        }
        Ok(None)
    }

    /// Returns the gradient of the approximate log marginal likelihood. The mode moves with the
    /// kernel, and the curvature with the mode; that implicit term is added to the left vector.
    fn gradient(&self, solver: &Solver, mode: &Mode, values: &[f64]) -> Result<Vec<f64>> {
        let points = (*self.job.data.points).as_ref();
        let backend = self.job.backend;
        let prior = solver.covariance.diagonal(points);
        let explained =
            mode.factor.covariance_cache().explained_covariance(points, false, backend)?;
        let shifts = Mat::from_fn(values.len(), 1, |row, _| {
            (prior[row] - explained[(row, 0)]) * (2.0 * sigmoid(self.log_odds(values, row)) - 1.0)
        });
        let Solved { rhs, weights } = mode.factor.solve(shifts, backend)?.solved;
        let left = Solved { rhs: rhs + &mode.solved.rhs, weights: weights + &mode.solved.weights };
        Ok(mode.factor.gradient(&left, &mode.solved, 1.0, backend)?.free)
    }
}

impl Job<'_> {
    /// Conditions on class labels, starting from the last modes. `None` means that the solver
    /// failed.
    pub(super) fn classify(
        &self,
        SolverSetup { config, sites }: &SolverSetup,
        hyperparameters: &Hyperparameters,
        wants_gradient: bool,
    ) -> Result<Option<Inference>> {
        let data = self.data;
        let classes = self.data.targets.ncols();
        let covariance = Arc::new(Covariance::new(&hyperparameters.kernel, self.space)?);
        let basis = self.mean.basis(&self.space.inputs, (*data.points).as_ref());
        let mut inference = Inference {
            gradient: vec![0.0; if wants_gradient { covariance.n_free + 1 } else { 0 }],
            solver: Solver { config: config.clone(), covariance, sites: sites.clone() },
            target_scale: 1.0,
            log_likelihood: 0.0,
            weights: Mat::zeros(sites.nrows(), classes),
            coefficients: Mat::zeros(basis.ncols(), classes),
            covariance_caches: Vec::new(),
            jitter: 0.0,
            is_converged: true,
        };
        let mut modes = self.modes.borrow_mut();
        modes.resize(classes, vec![0.0; data.rows()]);
        for (class_index, values) in modes.iter_mut().enumerate() {
            let class = BinaryProblem::new(self, class_index);
            let coefficients = self.fit_logistic_mean(basis.as_ref(), &class)?;
            let class = class
                .with_prior_means(multiply(basis.as_ref(), coefficients.as_ref()).col_as_slice(0));
            let mode = class
                .find_mode(&inference.solver, values)?
                .filter(|mode| mode.log_likelihood.is_finite());
            let Some(mode) = mode else {
                values.fill(0.0);
                return Ok(None);
            };
            inference.log_likelihood += mode.log_likelihood;
            inference.is_converged &= mode.is_converged;
            inference.weights.col_mut(class_index).copy_from(mode.solved.weights.col(0));
            inference.coefficients.col_mut(class_index).copy_from(coefficients.col(0));
            if wants_gradient {
                let class_gradient = class.gradient(&inference.solver, &mode, values)?;
                inference
                    .gradient
                    .iter_mut()
                    .zip(class_gradient)
                    .for_each(|(sum, derivative)| *sum += derivative);
            } else {
                inference.covariance_caches.push(mode.factor.covariance_cache());
            }
        }
        Ok(Some(inference))
    }

    /// Fits the mean function's coefficients by logistic regression. A standard normal prior on the
    /// slopes, and a wide one on the intercept, keep them finite.
    fn fit_logistic_mean(
        &self,
        basis: MatRef<'_, f64>,
        class: &BinaryProblem<'_>,
    ) -> Result<Mat<f64>> {
        let mut coefficients = Mat::zeros(basis.ncols(), 1);
        let context = self.backend.context;
        for _ in 0..MAX_NEWTON_STEPS {
            let (precisions, targets) =
                class.working_response(multiply(basis, coefficients.as_ref()).col_as_slice(0));
            let weighted = scaled_rows(basis, &precisions);
            let mut gram = inner_products(weighted.as_ref(), basis, context)?;
            (0..basis.ncols())
                .for_each(|index| gram[(index, index)] += if index == 0 { 0.01 } else { 1.0 });
            let step = least_squares(
                gram.as_ref(),
                inner_products(weighted.as_ref(), as_column(&targets), context)?.as_ref(),
            ) - &coefficients;
            let length = step.norm_max();
            coefficients += step / length.max(1.0);
            if length < 1e-9 {
                break;
            }
        }
        Ok(coefficients)
    }
}
