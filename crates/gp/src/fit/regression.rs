//! Regression with Gaussian noise. A row of weight w counts as w rows, so its noise is divided by
//! w.

use std::f64::consts::TAU;
use std::sync::Arc;

use faer::Mat;
use tabmill_base::Result;
use tabmill_base::math::{exponent_above, power_of_two};

use super::{Hyperparameters, Inference, Job, SolverSetup};
use crate::covariance::Covariance;
use crate::linalg::{hstack, multiply};
use crate::mean::least_squares;
use crate::real::Real;
use crate::solver::{Solution, Solver, SolverConfig, SolverKind};

/// Rounding may move a mean by this fraction of the largest target before jitter is added.
const MEAN_ROUNDING_TOLERANCE: f64 = 1e-3;
const VARIANCE_ROUNDING_TOLERANCE: f64 = 5e-3;
/// Beyond about this many length scales from the origin, rounding merges neighbouring points.
const MAX_ERROR_AMPLIFICATION: f64 = 1e13;
/// The floor on noise, as a fraction of the signal, for the solvers other than `cholesky`. They
/// subtract from the identity, and so need a wider margin above rounding.
const MIN_APPROXIMATE_NOISE: f64 = 1e-10;

impl Job<'_> {
    /// Conditions on the targets, raising the jitter tenfold until the solver is accurate. `None`
    /// means that no jitter below the signal variance is enough, or that `f32` is too coarse.
    pub(super) fn regress(
        &self,
        SolverSetup { config, sites }: &SolverSetup,
        hyperparameters: &Hyperparameters,
        wants_gradient: bool,
    ) -> Result<Option<Inference>> {
        let data = self.data;
        let points = (*self.data.points).as_ref();
        let covariance = Covariance::new(&hyperparameters.kernel, self.space)?;
        let signal_variance = covariance.diagonal(points).into_iter().fold(1e-290, f64::max);
        let amplification = covariance.error_amplification(points);
        if !(signal_variance.is_finite() && amplification < MAX_ERROR_AMPLIFICATION) {
            return Ok(None);
        }
        let target_scale =
            power_of_two(exponent_above(signal_variance.max(hyperparameters.noise)) / 2);
        let covariance = Arc::new(covariance.rescaled(target_scale));
        let solver = Solver { config: config.clone(), covariance, sites: sites.clone() };
        let signal_variance = signal_variance / (target_scale * target_scale);
        let outputs = data.targets.ncols();
        let noises: Vec<f64> = (0..data.rows())
            .map(|row| {
                data.noise_variances.get(row).unwrap_or(&hyperparameters.noise)
                    / (target_scale * target_scale)
                    / data.weights[row]
            })
            .collect();
        let targets = Mat::from_fn(data.rows(), outputs, |row, output| {
            data.targets[(row, output)] / target_scale
        });
        let rhs = hstack(targets.as_ref(), self.mean.basis(&self.space.inputs, points).as_ref());

        let rounding_error = relative_rounding_error(config) * signal_variance;
        let min_noise = noises.iter().copied().fold(f64::MAX, f64::min);
        let floor = if config.kind == SolverKind::Cholesky {
            rounding_error
        } else {
            rounding_error.max(MIN_APPROXIMATE_NOISE * signal_variance)
        };
        let first_jitter = if min_noise < floor { floor } else { 0.0 };
        let larger_jitters =
            std::iter::successors(Some(10.0 * min_noise.max(floor)), |jitter| Some(10.0 * jitter));
        // Single precision gets no jitter: the caller retries in double precision instead.
        let is_low_precision = rounding_error > f64::MACHINE_EPSILON * signal_variance;
        let jitters = [first_jitter]
            .into_iter()
            .chain(larger_jitters.take_while(|&jitter| jitter < signal_variance));
        for jitter in jitters.take_while(|&jitter| jitter == 0.0 || !is_low_precision) {
            let precisions = noises.iter().map(|noise| 1.0 / (noise + jitter)).collect();
            let Some(factor) = solver.factorise(&data.points, precisions, self.backend)? else {
                continue;
            };
            let solution = factor.solve(rhs.clone(), self.backend)?;
            let (coefficients, combination) = fit_mean(&solution, outputs);
            let solved = solution.solved.combined(combination.as_ref());
            let tolerance = MEAN_ROUNDING_TOLERANCE * targets.norm_max();
            if (is_low_precision || config.kind == SolverKind::Cholesky)
                && rounding_error * amplification * solved.weights.norm_l2() > tolerance
            {
                continue;
            }
            // Estimate a typical posterior variance: each well-determined direction adds some units
            // to the log determinant, and its fraction of the noise to a variance.
            let variance =
                min_noise * (solution.log_determinant / 10.0 / data.rows() as f64).min(1.0);
            if is_low_precision
                && config.kind == SolverKind::Cholesky
                && rounding_error > VARIANCE_ROUNDING_TOLERANCE * variance
            {
                continue;
            }
            let coefficients = coefficients + &data.trend / target_scale;
            let quadratic = multiply(
                combination.transpose(),
                multiply(solution.gram.as_ref(), combination.as_ref()).as_ref(),
            );
            let quadratic: f64 = (0..outputs).map(|output| quadratic[(output, output)]).sum();
            let total_weight = data.total_weight();
            let n_outputs = outputs as f64;
            let log_noises = noises
                .iter()
                .zip(&data.weights)
                .map(|(noise, weight)| weight * (TAU * (noise + jitter) * weight).ln());
            let log_jacobian: f64 = data
                .output_scales
                .iter()
                .map(|output_scale| total_weight * (output_scale * target_scale).ln())
                .sum();
            let log_likelihood = -0.5
                * (quadratic + n_outputs * (solution.log_determinant + log_noises.sum::<f64>()))
                - log_jacobian;
            if !log_likelihood.is_finite() {
                continue;
            }
            let mut gradient = Vec::new();
            let mut covariance_caches = Vec::new();
            if wants_gradient {
                let kernel_gradient = factor.gradient(&solved, &solved, n_outputs, self.backend)?;
                // Scaling the kernel and the noise together has a known derivative. Subtracting the
                // kernel's part leaves that of the noise.
                let noise_derivative =
                    0.5 * (quadratic - n_outputs * total_weight) - kernel_gradient.overall_scale;
                gradient = kernel_gradient.free;
                gradient.push(
                    noise_derivative * min_noise / (min_noise + jitter).max(f64::MIN_POSITIVE),
                );
            } else {
                covariance_caches.push(factor.covariance_cache());
            }
            let weights = solved.weights;
            let jitter = jitter * target_scale * target_scale;
            let is_converged = solution.is_converged;
            return Ok(Some(Inference {
                solver,
                target_scale,
                log_likelihood,
                gradient,
                weights,
                coefficients,
                covariance_caches,
                jitter,
                is_converged,
            }));
        }
        Ok(None)
    }
}

/// Returns the relative rounding error of a solver. Conjugate gradients refine theirs in `f64`.
fn relative_rounding_error(config: &SolverConfig) -> f64 {
    if config.is_float32 && config.kind != SolverKind::Cg {
        f32::MACHINE_EPSILON
    } else {
        f64::MACHINE_EPSILON
    }
}

/// Fits the mean function by generalised least squares. Returns its coefficients, and the linear
/// combination of targets and basis functions that gives each output's residual.
fn fit_mean(Solution { gram, .. }: &Solution, outputs: usize) -> (Mat<f64>, Mat<f64>) {
    let (_, _, basis_by_targets, basis_by_basis) = gram.split_at(outputs, outputs);
    let coefficients = least_squares(basis_by_basis, basis_by_targets);
    let combination =
        Mat::from_fn(gram.nrows(), outputs, |row, output| match row.checked_sub(outputs) {
            None => f64::from(row == output),
            Some(index) => -coefficients[(index, output)],
        });
    (coefficients, combination)
}
