//! The gradients and hessians of the losses that `crate::objective` declares.
//!
//! With several outputs, scores and derivatives are stored output-major: all rows of the first
//! output, then all rows of the second.

mod balance;
mod joint;
mod pointwise;
mod quantile;
mod softmax;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use balance::balancing_shift;
pub use joint::{CustomLoss, JointLoss};
pub use quantile::weighted_quantile;
use tabmill_base::{OrderFreeSum, Simd};

use self::pointwise::{MAX_LOG_ODDS_STEP, MAX_LOG_STEP, PointwiseLoss, log_probability};
use crate::survival::aft;
use crate::{Labels, Metric, Objective, Target, Task};

/// An objective that is ready for training, scaled to the range of the targets.
#[derive(Clone, Debug)]
pub struct Loss {
    /// The loss of each output.
    pointwise: Vec<PointwiseLoss>,
    kind: LossKind,
}

/// How the scores of outputs and rows interact in a loss.
#[derive(Clone, Copy, Debug, PartialEq)]
enum LossKind {
    /// Each score has its own pointwise loss.
    Pointwise,
    /// The scores of one row share a softmax.
    Softmax,
    /// The loss only compares rows, so adding a constant changes nothing. See [`JointLoss`].
    Relative,
    Custom {
        is_softmax: bool,
    },
}

/// A loss of one target column that a GPU kernel computes.
#[derive(Clone, Copy, Debug)]
pub enum KernelLoss {
    /// The squared error.
    Squared {
        /// The unit of the residuals.
        unit: f64,
    },
    /// The log loss of two classes.
    Logistic,
    /// The log loss of more.
    Softmax,
    /// The Poisson, gamma or Tweedie loss.
    Tweedie {
        /// The variance power.
        power: f64,
        /// The logarithm of the mean target.
        shift: f64,
    },
}

impl KernelLoss {
    /// Whether `metric` is the loss's own, which the kernel computes too.
    pub fn has_metric(self, metric: Metric) -> bool {
        match (self, metric) {
            (Self::Squared { .. }, Metric::Rmse) => true,
            (Self::Logistic | Self::Softmax, Metric::LogLoss) => true,
            (Self::Tweedie { power, .. }, Metric::Deviance(link)) => power == link.power,
            _ => false,
        }
    }
}

/// The largest absolute gradient and hessian of some rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct MaxDerivatives {
    /// The largest absolute gradient.
    pub gradient: f32,
    /// The largest hessian.
    pub hessian: f32,
}

impl MaxDerivatives {
    /// The maxima of both sets of rows together.
    pub fn merge(self, other: Self) -> Self {
        Self {
            gradient: self.gradient.max(other.gradient),
            hessian: self.hessian.max(other.hessian),
        }
    }

    /// The maxima of some `[gradient, hessian]` pairs. It compares bit patterns, which order like
    /// magnitudes, because an integer maximum vectorises and a float maximum does not.
    #[inline(always)]
    pub fn of(derivatives: &[[f32; 2]]) -> Self {
        let mut gradient = 0;
        let mut hessian = 0;
        for pair in derivatives {
            gradient = pair[0].abs().to_bits().max(gradient);
            hessian = pair[1].to_bits().max(hessian);
        }
        Self { gradient: f32::from_bits(gradient), hessian: f32::from_bits(hessian) }
    }
}

impl Target {
    /// Estimates from the training labels the loss parameters that the user did not give.
    pub fn estimate_loss_parameters(&mut self, labels: &Labels) {
        let sample = || labels.sample(0..labels.rows());
        match &mut self.loss {
            Objective::Huber { delta } if *delta == 0.0 => {
                *delta = quantile::huber_delta(&sample())
            }
            Objective::Aft { scale, periods, .. } => {
                let sample = sample();
                *periods = aft::periods(&sample);
                *scale = aft::initial_scale(&sample, periods);
            }
            _ => {}
        }
    }
}

impl Loss {
    /// Prepares the loss of `target` for these training labels.
    pub fn new(target: &Target, labels: &Labels) -> Self {
        let is_softmax = target.task == Task::Multiclass;
        let kind = match target.loss {
            Objective::LogLoss if is_softmax => LossKind::Softmax,
            Objective::Lambdamart | Objective::Pairwise | Objective::Cox { .. } => {
                LossKind::Relative
            }
            Objective::Custom => LossKind::Custom { is_softmax },
            _ => LossKind::Pointwise,
        };
        let pointwise =
            (0..target.outputs()).map(|output| PointwiseLoss::new(target, labels, output));
        Self { pointwise: pointwise.collect(), kind }
    }

    /// The loss as a GPU kernel knows it, if one does.
    pub fn for_kernel(&self) -> Option<KernelLoss> {
        match (self.kind, &self.pointwise[..]) {
            (LossKind::Softmax, _) => Some(KernelLoss::Softmax),
            (LossKind::Pointwise, &[PointwiseLoss::Squared { unit }]) => {
                Some(KernelLoss::Squared { unit })
            }
            (LossKind::Pointwise, [PointwiseLoss::Logistic]) => Some(KernelLoss::Logistic),
            (LossKind::Pointwise, &[PointwiseLoss::Tweedie { link, shift }]) => {
                Some(KernelLoss::Tweedie { power: link.power, shift })
            }
            _ => None,
        }
    }

    /// The number of raw scores for each row.
    pub fn outputs(&self) -> usize {
        self.pointwise.len()
    }

    /// The best constant score of each output on `rows`, which training starts from.
    pub fn base_scores(
        &self,
        labels: &Labels,
        rows: impl Iterator<Item = usize> + Clone,
    ) -> Vec<f64> {
        let is_softmax =
            matches!(self.kind, LossKind::Softmax | LossKind::Custom { is_softmax: true });
        if self.kind == LossKind::Relative || (is_softmax && !labels.baseline.is_absent()) {
            return vec![0.0; self.outputs()];
        }
        if !is_softmax {
            let base_score = |(output, loss): (usize, &PointwiseLoss)| {
                let targets = labels.output_targets(output);
                let rows = rows.clone().filter(|&row| !targets[row].is_nan());
                let has_rows = labels.extra_targets.is_empty()
                    || labels.shard.any(rows.clone().next().is_some());
                if has_rows { loss.base_score(labels, output, rows) } else { 0.0 }
            };
            return self.pointwise.iter().enumerate().map(base_score).collect();
        }
        let mut sums = vec![OrderFreeSum::default(); self.outputs()];
        rows.for_each(|row| sums[labels.targets[row] as usize].add(labels.weight(row)));
        let sums = labels.shard.values(sums);
        let total: f64 = sums.iter().sum();
        sums.iter().map(|sum| log_probability(sum / total)).collect()
    }

    /// The unit in which an output's score is measured when derivatives are taken.
    pub fn score_unit(&self, output: usize) -> f64 {
        if self.kind == LossKind::Pointwise { self.pointwise[output].unit() } else { 1.0 }
    }

    /// Clips a Newton step and converts it to a change of the output's score. It is monotone, so
    /// it preserves monotone constraints.
    pub fn score_update(&self, output: usize, step: f64) -> f64 {
        let max_step = match self.kind {
            LossKind::Softmax => MAX_LOG_ODDS_STEP,
            LossKind::Relative => MAX_LOG_STEP,
            LossKind::Pointwise | LossKind::Custom { .. } => self.pointwise[output].max_step(),
        };
        step.clamp(-max_step, max_step) * self.score_unit(output)
    }

    /// For a loss with no curvature, the quantile of the residuals that replaces the Newton step.
    pub fn leaf_quantile(&self, output: usize) -> Option<f64> {
        if let PointwiseLoss::Pinball { level } = self.pointwise[output] {
            Some(level)
        } else {
            None
        }
    }

    /// Whether an output's loss is the squared error, so that its gradient is the residual as a
    /// fraction of the targets' range.
    pub fn is_squared_error(&self, output: usize) -> bool {
        self.kind == LossKind::Pointwise
            && matches!(self.pointwise[output], PointwiseLoss::Squared { .. })
    }

    /// Writes the weighted gradients and hessians of the rows `span` of `labels`, and returns each
    /// output's maxima. It writes nothing for a [`JointLoss`] loss.
    pub fn derivatives(
        &self,
        simd: Simd,
        scores: &[f64],
        labels: &Labels,
        span: Range<usize>,
        weights: &[f32],
        out: &mut [[f32; 2]],
    ) -> Vec<MaxDerivatives> {
        let mut maxima = vec![MaxDerivatives::default(); self.outputs()];
        let rows = span.len();
        let events = labels.events.get(span.clone()).unwrap_or_default();
        simd.run(
            #[inline(always)]
            || {
                if self.kind == LossKind::Softmax {
                    softmax::derivatives(
                        self.outputs(),
                        scores,
                        &labels.targets[span.clone()],
                        weights,
                        out,
                    );
                }
                for (output, (scores, out)) in
                    scores.chunks(rows).zip(out.chunks_mut(rows)).enumerate()
                {
                    if self.kind == LossKind::Pointwise {
                        let targets = &labels.output_targets(output)[span.clone()];
                        self.pointwise[output].derivatives(scores, targets, events, weights, out);
                        if !labels.extra_targets.is_empty() {
                            let missing =
                                out.iter_mut().zip(targets).filter(|(_, target)| target.is_nan());
                            missing.for_each(|(derivatives, _)| *derivatives = [0.0; 2]);
                        }
                    }
                    maxima[output] = MaxDerivatives::of(out);
                }
            },
        );
        maxima
    }
}
