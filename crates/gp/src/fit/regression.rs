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

        let rounding = Rounding {
            solver: config.kind,
            error: relative_rounding_error(config) * signal_variance,
            amplification,
            signal_variance,
            min_noise: noises.iter().copied().fold(f64::MAX, f64::min),
        };
        for jitter in rounding.jitters() {
            let precisions = noises.iter().map(|noise| 1.0 / (noise + jitter)).collect();
            let Some(factor) = solver.factorise(&data.points, precisions, self.backend)? else {
                continue;
            };
            let solution = factor.solve(rhs.clone(), self.backend)?;
            let (coefficients, combination) = fit_mean(&solution, outputs);
            let solved = solution.solved.combined(combination.as_ref());
            if rounding.spoils_means(&solved.weights, &targets)
                || rounding.spoils_variances(&solution, data.rows())
            {
                continue;
            }
            let quadratic = residual_quadratic(&solution, &combination);
            let log_likelihood =
                self.gaussian_log_likelihood(quadratic, &solution, &noises, jitter, target_scale);
            if !log_likelihood.is_finite() {
                continue;
            }
            let mut gradient = Vec::new();
            let mut covariance_caches = Vec::new();
            if wants_gradient {
                let n_outputs = outputs as f64;
                let kernel_gradient = factor.gradient(&solved, &solved, n_outputs, self.backend)?;
                // Scaling the kernel and the noise together has a known derivative. Subtracting the
                // kernel's part leaves that of the noise.
                let noise_derivative = 0.5 * (quadratic - n_outputs * data.total_weight())
                    - kernel_gradient.overall_scale;
                let min_noise = rounding.min_noise;
                gradient = kernel_gradient.free;
                gradient.push(
                    noise_derivative * min_noise / (min_noise + jitter).max(f64::MIN_POSITIVE),
                );
            } else {
                covariance_caches.push(factor.covariance_cache());
            }
            return Ok(Some(Inference {
                solver,
                target_scale,
                log_likelihood,
                gradient,
                weights: solved.weights,
                coefficients: coefficients + &data.trend / target_scale,
                covariance_caches,
                jitter: jitter * target_scale * target_scale,
                is_converged: solution.is_converged,
            }));
        }
        Ok(None)
    }

    /// The log marginal likelihood in the targets' original units. The arguments are those of the
    /// targets divided by `target_scale`.
    fn gaussian_log_likelihood(
        &self,
        quadratic: f64,
        solution: &Solution,
        noises: &[f64],
        jitter: f64,
        target_scale: f64,
    ) -> f64 {
        let data = self.data;
        let total_weight = data.total_weight();
        let n_outputs = data.targets.ncols() as f64;
        let log_noises = noises
            .iter()
            .zip(&data.weights)
            .map(|(noise, weight)| weight * (TAU * (noise + jitter) * weight).ln());
        let log_jacobian: f64 = data
            .output_scales
            .iter()
            .map(|output_scale| total_weight * (output_scale * target_scale).ln())
            .sum();
        -0.5 * (quadratic + n_outputs * (solution.log_determinant + log_noises.sum::<f64>()))
            - log_jacobian
    }
}

/// The rounding error of one solve, which decides how much jitter it needs.
#[derive(Clone, Copy)]
struct Rounding {
    solver: SolverKind,
    /// The absolute rounding error of a covariance.
    error: f64,
    /// The factor by which the points' distance from the origin enlarges that error.
    amplification: f64,
    signal_variance: f64,
    min_noise: f64,
}

impl Rounding {
    fn is_low_precision(self) -> bool {
        self.error > f64::MACHINE_EPSILON * self.signal_variance
    }

    /// The jitters to try, in ascending order.
    fn jitters(self) -> impl Iterator<Item = f64> {
        let floor = if self.solver == SolverKind::Cholesky {
            self.error
        } else {
            self.error.max(MIN_APPROXIMATE_NOISE * self.signal_variance)
        };
        let first = if self.min_noise < floor { floor } else { 0.0 };
        let larger = std::iter::successors(Some(10.0 * self.min_noise.max(floor)), |jitter| {
            Some(10.0 * jitter)
        });
        // Single precision gets no jitter: the caller retries in double precision instead.
        std::iter::once(first)
            .chain(larger.take_while(move |&jitter| jitter < self.signal_variance))
            .take_while(move |&jitter| jitter == 0.0 || !self.is_low_precision())
    }

    /// Whether rounding moves the posterior means that these `weights` give beyond the tolerance.
    fn spoils_means(self, weights: &Mat<f64>, targets: &Mat<f64>) -> bool {
        let tolerance = MEAN_ROUNDING_TOLERANCE * targets.norm_max();
        (self.is_low_precision() || self.solver == SolverKind::Cholesky)
            && self.error * self.amplification * weights.norm_l2() > tolerance
    }

    /// Whether rounding moves a typical posterior variance beyond the tolerance.
    fn spoils_variances(self, solution: &Solution, rows: usize) -> bool {
        // Each well-determined direction adds some units to the log determinant, and its fraction
        // of the noise to a variance.
        let variance = self.min_noise * (solution.log_determinant / 10.0 / rows as f64).min(1.0);
        self.is_low_precision()
            && self.solver == SolverKind::Cholesky
            && self.error > VARIANCE_ROUNDING_TOLERANCE * variance
    }
}

/// The sum over outputs of rᵀ (K + D)⁻¹ r, for the residuals r that `combination` gives.
fn residual_quadratic(solution: &Solution, combination: &Mat<f64>) -> f64 {
    let products = multiply(
        combination.transpose(),
        multiply(solution.gram.as_ref(), combination.as_ref()).as_ref(),
    );
    (0..combination.ncols()).map(|output| products[(output, output)]).sum()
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
