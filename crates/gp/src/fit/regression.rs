//! Gaussian noise. A row of weight w counts as w rows, so its noise is divided by w.

use std::f64::consts::TAU;
use std::sync::Arc;

use faer::Mat;
use tabmill_base::Result;
use tabmill_base::math::{exponent_above, power_of_two};

use super::{Hyperparameters, Inference, Job, Setup};
use crate::covariance::Covariance;
use crate::linear::{beside, times};
use crate::mean::least_squares;
use crate::real::Real;
use crate::solver::{Kind, Method, Solution, Solver};

/// Rounding may move a mean by this share of the target's size before the noise is raised.
const ROUNDING_OF_MEANS: f64 = 1e-3;
const ROUNDING_OF_VARIANCES: f64 = 5e-3;
/// Beyond so many length scales, neighbours cannot be told apart.
const FARTHEST_REACH: f64 = 1e13;
/// Solvers that subtract from the identity need more room above rounding than a factorisation.
const LEAST_APPROXIMATE_NOISE: f64 = 1e-10;

impl Job<'_> {
    /// `None` if no noise below the signal lets the solver work, or single precision is too coarse.
    pub(super) fn regress(
        &self,
        Setup { method, sites }: &Setup,
        given: &Hyperparameters,
        wants_gradient: bool,
    ) -> Result<Option<Inference>> {
        let data = self.data;
        let points = (*self.data.points).as_ref();
        let covariance = Covariance::new(&given.kernel, self.space)?;
        let signal = covariance.diagonal(points).into_iter().fold(1e-290, f64::max);
        let reach = covariance.reach(points);
        if !(signal.is_finite() && reach < FARTHEST_REACH) {
            return Ok(None);
        }
        let unit = power_of_two(exponent_above(signal.max(given.noise)) / 2);
        let covariance = Arc::new(covariance.in_unit(unit));
        let solver = Solver { method: method.clone(), covariance, sites: sites.clone() };
        let signal = signal / (unit * unit);
        let outputs = data.targets.ncols();
        let noises: Vec<f64> = (0..data.rows())
            .map(|row| {
                data.noises.get(row).unwrap_or(&given.noise) / (unit * unit) / data.weights[row]
            })
            .collect();
        let targets =
            Mat::from_fn(data.rows(), outputs, |row, output| data.targets[(row, output)] / unit);
        let sides = beside(targets.as_ref(), self.mean.basis(&self.space.inputs, points).as_ref());

        let rounding = rounding(method) * signal;
        let least = noises.iter().copied().fold(f64::MAX, f64::min);
        let floor = if method.kind == Kind::Cholesky {
            rounding
        } else {
            rounding.max(LEAST_APPROXIMATE_NOISE * signal)
        };
        let first = if least < floor { floor } else { 0.0 };
        let higher = std::iter::successors(Some(10.0 * least.max(floor)), |own| Some(10.0 * own));
        // Single precision gets no jitter: double precision is the better cure.
        let is_rough = rounding > f64::GAP * signal;
        let jitters = [first].into_iter().chain(higher.take_while(|&own| own < signal));
        for jitter in jitters.take_while(|&own| own == 0.0 || !is_rough) {
            let precisions = noises.iter().map(|own| 1.0 / (own + jitter)).collect();
            let Some(factor) = solver.factorise(&data.points, precisions, self.machine)? else {
                continue;
            };
            let solution = factor.solve(sides.clone(), self.machine)?;
            let (coefficients, shares) = fit_mean(&solution, outputs);
            let solved = solution.solved.mixed(shares.as_ref());
            let bearable = ROUNDING_OF_MEANS * targets.norm_max();
            if (is_rough || method.kind == Kind::Cholesky)
                && rounding * reach * solved.weights.norm_l2() > bearable
            {
                continue;
            }
            // Each well-known direction adds some units to the log determinant, and its share of the noise to a variance.
            let variance = least * (solution.log_determinant / 10.0 / data.rows() as f64).min(1.0);
            if is_rough
                && method.kind == Kind::Cholesky
                && rounding > ROUNDING_OF_VARIANCES * variance
            {
                continue;
            }
            let coefficients = coefficients + &data.trend / unit;
            let quadratic =
                times(shares.transpose(), times(solution.gram.as_ref(), shares.as_ref()).as_ref());
            let quadratic: f64 = (0..outputs).map(|own| quadratic[(own, own)]).sum();
            let total = data.total_weight();
            let times = outputs as f64;
            let logs = noises
                .iter()
                .zip(&data.weights)
                .map(|(noise, weight)| weight * (TAU * (noise + jitter) * weight).ln());
            let units: f64 = data.stretches.iter().map(|own| total * (own * unit).ln()).sum();
            let log_likelihood =
                -0.5 * (quadratic + times * (solution.log_determinant + logs.sum::<f64>())) - units;
            if !log_likelihood.is_finite() {
                continue;
            }
            let mut gradient = Vec::new();
            let mut certainties = Vec::new();
            if wants_gradient {
                let slopes = factor.slopes([&solved; 2], times, self.machine)?;
                // Scaling the kernel and the noise together has a known effect, which leaves the noise's.
                let of_noise = 0.5 * (quadratic - times * total) - slopes.whole;
                gradient = slopes.free;
                gradient.push(of_noise * least / (least + jitter).max(f64::MIN_POSITIVE));
            } else {
                certainties.push(factor.certainty());
            }
            let weights = solved.weights;
            let jitter = jitter * unit * unit;
            let is_converged = solution.is_converged;
            return Ok(Some(Inference {
                solver,
                unit,
                log_likelihood,
                gradient,
                weights,
                coefficients,
                certainties,
                jitter,
                is_converged,
            }));
        }
        Ok(None)
    }
}

/// The share by which a solver's values are off. Conjugate gradients refine theirs.
fn rounding(method: &Method) -> f64 {
    if method.is_single && method.kind != Kind::Cg { f32::GAP } else { f64::GAP }
}

/// The mean's coefficients by generalised least squares, and the mixture of the targets and the
/// mean's functions that leaves each output's residual.
fn fit_mean(Solution { gram, .. }: &Solution, outputs: usize) -> (Mat<f64>, Mat<f64>) {
    let (_, _, across, among) = gram.split_at(outputs, outputs);
    let coefficients = least_squares(among, across);
    let shares =
        Mat::from_fn(gram.nrows(), outputs, |row, output| match row.checked_sub(outputs) {
            None => f64::from(row == output),
            Some(place) => -coefficients[(place, output)],
        });
    (coefficients, shares)
}
