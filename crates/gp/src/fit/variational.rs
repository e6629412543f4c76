//! A variational correction of the Laplace approximation, from the posterior's mode towards its
//! mean.
//!
//! A predicted probability is an average over the posterior. Taken about the mode it lies too near
//! a half: rare classes come out too common, and separable ones too uncertain. The variational
//! Gaussian (Opper and Archambeau 2009) has the mode of a likelihood that is averaged in the same
//! way.

use std::f64::consts::PI;

use tabmill_base::Result;
use tabmill_base::math::exp;

use super::laplace::BinaryProblem;
use super::{Inference, Job};
use crate::linalg::multiply;
use crate::probability;
use crate::solver::CovarianceCache;

const ROUNDS: usize = 2;
const MAX_SHIFT_STEPS: usize = 10;
const SHIFT_TOLERANCE: f64 = 5e-3;
/// Keeps the shift finite for a class that has no row.
const SHIFT_PRECISION: f64 = 0.1;
const ROWS_PER_TASK: usize = 4096;

/// MacKay's approximation: the logistic function, averaged over normal noise of this variance, is
/// close to the logistic function of its argument times this factor.
fn link_scale(variance: f64) -> f64 {
    (1.0 + PI / 8.0 * variance).sqrt().recip()
}

impl Job<'_> {
    /// Corrects the `inference` that this job made last, whose modes it still holds.
    pub(super) fn apply_variational_correction(&self, inference: &mut Inference) -> Result<()> {
        let points = (*self.data.points).as_ref();
        let basis = self.mean.basis(&self.space.inputs, points);
        let prior = inference.solver.covariance.diagonal(points);
        let variances_under = |covariance_cache: &dyn CovarianceCache| -> Result<Vec<f64>> {
            let explained = covariance_cache.explained_covariance(points, false, self.backend)?;
            let pairs = prior.iter().zip(explained.col_as_slice(0));
            Ok(pairs.map(|(prior, explained)| (prior - explained).max(0.0)).collect())
        };
        for (class_index, values) in self.modes.borrow_mut().iter_mut().enumerate() {
            let means = multiply(basis.as_ref(), inference.coefficients.subcols(class_index, 1));
            let means = means.col_as_slice(0);
            let mut class = BinaryProblem::new(self, class_index).with_prior_means(means);
            let mut variances = variances_under(&*inference.covariance_caches[class_index])?;
            for _ in 0..ROUNDS {
                class.link_scales = variances.iter().copied().map(link_scale).collect();
                let mut next = values.clone();
                let Some(mode) = class.find_mode(&inference.solver, &mut next)? else { break };
                *values = next;
                inference.weights.col_mut(class_index).copy_from(mode.solved.weights.col(0));
                inference.covariance_caches[class_index] = mode.factor.covariance_cache();
                variances = variances_under(&*inference.covariance_caches[class_index])?;
            }
            let log_odds: Vec<f64> =
                values.iter().zip(means).map(|(value, mean)| value + mean).collect();
            inference.coefficients[(0, class_index)] +=
                self.intercept_shift(class_index, &log_odds, &variances)?;
        }
        Ok(())
    }

    /// Returns the shift of a class's `log_odds` that makes its mean probability equal its weighted
    /// frequency.
    fn intercept_shift(&self, class: usize, log_odds: &[f64], variances: &[f64]) -> Result<f64> {
        let data = self.data;
        let mean_weight = data.total_weight() / data.rows() as f64;
        let mut shift = 0.0;
        for _ in 0..MAX_SHIFT_STEPS {
            let tasks = crate::linalg::chunk_ranges(data.rows(), ROWS_PER_TASK);
            let parts = self.backend.context.map(tasks, |rows, _| {
                rows.fold([0.0; 2], |[residual, curvature], row| {
                    let [negative, positive] =
                        probability::log_probabilities(log_odds[row] + shift, variances[row])
                            .map(exp);
                    let weight = data.weights[row] / mean_weight;
                    [
                        residual + weight * (data.targets[(row, class)] - positive),
                        curvature + weight * positive * negative * link_scale(variances[row]),
                    ]
                })
            })?;
            let [residual, curvature] =
                [0, 1].map(|index| parts.iter().map(|part| part[index]).sum::<f64>());
            let step = (residual - SHIFT_PRECISION * shift) / (curvature + SHIFT_PRECISION);
            shift += step.clamp(-1.0, 1.0);
            if step.abs() < SHIFT_TOLERANCE {
                break;
            }
        }
        Ok(shift)
    }
}
