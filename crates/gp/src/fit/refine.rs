//! From the mode of a class's posterior to its mean.
//!
//! A probability is an average over the posterior, and about the mode that lies too near a half: rare
//! classes come out too common, and separated ones too unsure. The variational Gaussian (Opper and
//! Archambeau 2009) has the mode of a likelihood that is averaged in the same way.

use std::f64::consts::PI;

use tabmill_base::Result;
use tabmill_base::math::exp;

use super::laplace::Class;
use super::{Inference, Job};
use crate::linear::times;
use crate::model::chances;
use crate::solver::Certainty;

const ROUNDS: usize = 2;
const MAX_SHIFT_STEPS: usize = 10;
const SHIFT_TOLERANCE: f64 = 5e-3;
/// Keeps the shift finite for a class that has no row.
const SHIFT_PRECISION: f64 = 0.1;
const ROWS_PER_TASK: usize = 4096;

/// MacKay's: the mean of the logistic function over this variance is itself with about this slope.
fn flattening(variance: f64) -> f64 {
    (1.0 + PI / 8.0 * variance).sqrt().recip()
}

impl Job<'_> {
    /// For the `inference` that this job made last.
    pub(super) fn refine(&self, inference: &mut Inference) -> Result<()> {
        let points = (*self.data.points).as_ref();
        let basis = self.mean.basis(&self.space.inputs, points);
        let prior = inference.solver.covariance.diagonal(points);
        let variances_under = |certainty: &dyn Certainty| -> Result<Vec<f64>> {
            let explained = certainty.explained(points, false, self.machine)?;
            let pairs = prior.iter().zip(explained.col_as_slice(0));
            Ok(pairs.map(|(prior, explained)| (prior - explained).max(0.0)).collect())
        };
        for (place, values) in self.modes.borrow_mut().iter_mut().enumerate() {
            let means = times(basis.as_ref(), inference.coefficients.subcols(place, 1));
            let means = means.col_as_slice(0);
            let mut class = Class::new(self, place).about(means);
            let mut variances = variances_under(&*inference.certainties[place])?;
            for _ in 0..ROUNDS {
                class.slopes = variances.iter().copied().map(flattening).collect();
                let mut next = values.clone();
                let Some(mode) = class.mode(&inference.solver, &mut next)? else { break };
                *values = next;
                inference.weights.col_mut(place).copy_from(mode.solved.weights.col(0));
                inference.certainties[place] = mode.factor.certainty();
                variances = variances_under(&*inference.certainties[place])?;
            }
            let odds: Vec<f64> =
                values.iter().zip(means).map(|(value, mean)| value + mean).collect();
            inference.coefficients[(0, place)] += self.shift(place, &odds, &variances)?;
        }
        Ok(())
    }

    /// What must be added to a class's log `odds` for its mean probability to be its share of the weight.
    fn shift(&self, class: usize, odds: &[f64], variances: &[f64]) -> Result<f64> {
        let data = self.data;
        let unit = data.total_weight() / data.rows() as f64;
        let mut shift = 0.0;
        for _ in 0..MAX_SHIFT_STEPS {
            let tasks = crate::linear::spans(data.rows(), ROWS_PER_TASK);
            let parts = self.machine.context.map(tasks, |rows, _| {
                rows.fold([0.0; 2], |[lack, slope], row| {
                    let [no, yes] = chances::logarithms(odds[row] + shift, variances[row]).map(exp);
                    let weight = data.weights[row] / unit;
                    [
                        lack + weight * (data.targets[(row, class)] - yes),
                        slope + weight * yes * no * flattening(variances[row]),
                    ]
                })
            })?;
            let [lack, slope] = [0, 1].map(|at| parts.iter().map(|part| part[at]).sum::<f64>());
            let step = (lack - SHIFT_PRECISION * shift) / (slope + SHIFT_PRECISION);
            shift += step.clamp(-1.0, 1.0);
            if step.abs() < SHIFT_TOLERANCE {
                break;
            }
        }
        Ok(shift)
    }
}
