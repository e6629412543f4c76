//! Pointwise losses, which depend on one score and one target. Most new losses belong here.

use tabmill_base::math::{exp, exponent_above, ln, power_of_two, sigmoid};

use super::quantile::weighted_quantile;
use crate::survival::aft;
use crate::{Labels, Objective, Target, Task, TweedieLoss};

/// Where a confident model is wrong, the hessian is tiny and a full Newton step would be huge.
pub(super) const MAX_LOG_ODDS_STEP: f64 = 20.0;
/// The same limit under a log link, where a mean may be far below a count or far above an amount.
pub(super) const MAX_LOG_STEP: f64 = 3.0;

/// The loss of one output. Residuals are measured in a `unit`, so that they fit in an `f32`.
#[derive(Clone, Debug)]
pub(super) enum PointwiseLoss {
    /// Half the squared error. The unit is a power of two near the targets' range.
    Squared {
        unit: f64,
    },
    /// Half the squared error against the indicator that the target is `class`.
    Brier {
        class: f64,
    },
    /// Its hessian is that of the tightest parabola above the loss, so a Newton step is safe.
    Huber {
        unit: f64,
    },
    /// It has no curvature, so a leaf takes a quantile in place of a Newton step.
    Pinball {
        level: f64,
    },
    /// Targets are divided by their mean, whose logarithm is `shift`, so that the strength of
    /// regularisation does not depend on their unit.
    Tweedie {
        link: TweedieLoss,
        shift: f64,
    },
    Logistic,
    Aft {
        unit: f64,
        periods: Vec<f64>,
    },
}

impl PointwiseLoss {
    pub fn new(target: &Target, labels: &Labels, output: usize) -> Self {
        match (&target.loss, target.task) {
            (Objective::Brier, Task::Multiclass) => Self::Brier { class: output as f64 },
            (Objective::Brier, _) => Self::Brier { class: 1.0 },
            (Objective::AbsoluteError, _) => Self::Pinball { level: 0.5 },
            (Objective::Quantile { levels }, _) => Self::Pinball { level: levels[output] },
            (&Objective::Huber { delta }, _) => Self::Huber { unit: delta },
            (Objective::Aft { scale, periods, .. }, _) => {
                Self::Aft { unit: *scale, periods: periods.clone() }
            }
            (&Objective::Tweedie(tweedie), _) => {
                let mean = weighted_mean(labels, 0..labels.rows(), |row| labels.targets[row]);
                Self::Tweedie { link: tweedie, shift: ln(mean.max(f64::MIN_POSITIVE)) }
            }
            (_, task) if task.has_probabilities() => Self::Logistic,
            // Listed in full, so that a new loss cannot fall back to the squared error unnoticed.
            (
                Objective::SquaredError
                | Objective::LogLoss
                | Objective::Lambdamart
                | Objective::Pairwise
                | Objective::Cox { .. }
                | Objective::Custom,
                _,
            ) => {
                let residual_and_target =
                    |row| [labels.residual(row, output), labels.output_targets(output)[row]];
                let [origin, first] = labels
                    .shard
                    .first(labels.rows_with_target(output).next(), residual_and_target)
                    .unwrap_or_default();
                let distance = |row| (labels.residual(row, output) - origin).abs();
                let range = labels
                    .shard
                    .all_reduce((0..labels.rows()).map(distance).fold(0.0, f64::max), f64::max);
                let resolution = first.abs() * f64::EPSILON;
                Self::Squared { unit: power_of_two(exponent_above(range.max(resolution))) }
            }
        }
    }

    /// The constant score with about the lowest loss on `rows`. A classifier that has a baseline
    /// starts from the baseline alone.
    pub fn base_score(
        &self,
        labels: &Labels,
        output: usize,
        rows: impl Iterator<Item = usize> + Clone,
    ) -> f64 {
        let frequency = |class: f64| {
            weighted_mean(labels, rows.clone(), |row| {
                f64::from(labels.output_targets(output)[row] == class)
            })
        };
        let quantile = |labels: Labels, level: f64| {
            let residuals =
                (0..labels.rows()).map(|row| [labels.residual(row, output), labels.weight(row)]);
            weighted_quantile(&mut residuals.collect::<Vec<_>>(), level)
        };
        match *self {
            Self::Squared { .. } => {
                // Averaging relative to one target makes a constant target come out exactly.
                let origin = labels
                    .shard
                    .first(rows.clone().next(), |row| labels.residual(row, output))
                    .unwrap_or(0.0);
                origin + weighted_mean(labels, rows, |row| labels.residual(row, output) - origin)
            }
            Self::Brier { class } => frequency(class),
            Self::Huber { .. } => quantile(labels.sample(rows), 0.5),
            Self::Pinball { level } => quantile(labels.gather(&Vec::from_iter(rows)), level),
            Self::Tweedie { link: tweedie, .. } => tweedie_base_score(tweedie, labels, rows),
            Self::Logistic if labels.baseline.is_absent() => {
                log_probability(frequency(1.0)) - log_probability(frequency(0.0))
            }
            Self::Logistic => 0.0,
            Self::Aft { unit, ref periods } => aft::best_shift(&labels.sample(rows), unit, periods),
        }
    }

    pub fn unit(&self) -> f64 {
        match *self {
            Self::Squared { unit } | Self::Huber { unit } | Self::Aft { unit, .. } => unit,
            _ => 1.0,
        }
    }

    pub fn max_step(&self) -> f64 {
        match self {
            Self::Tweedie { .. } | Self::Aft { .. } => MAX_LOG_STEP,
            Self::Logistic => MAX_LOG_ODDS_STEP,
            _ => f64::INFINITY,
        }
    }

    /// Writes each row's weighted gradient and hessian, with respect to the score in units.
    #[inline(always)]
    pub fn derivatives(
        &self,
        scores: &[f64],
        targets: &[f64],
        events: &[bool],
        weights: &[f32],
        out: &mut [[f32; 2]],
    ) {
        let rows = out.iter_mut().zip(scores).zip(targets).zip(weights);
        macro_rules! for_each_row {
            (|$score:ident, $target:ident| $pair:expr) => {
                for (((out, &$score), &$target), &weight) in rows {
                    *out = weighted($pair, weight);
                }
            };
        }
        let per_unit = 1.0 / self.unit();
        match *self {
            Self::Squared { .. } => {
                for_each_row!(|score, target| [(score - target) * per_unit, 1.0])
            }
            Self::Brier { class } => {
                for_each_row!(|score, target| [score - f64::from(target == class), 1.0])
            }
            Self::Huber { .. } => for_each_row!(|score, target| {
                let error = (score - target) * per_unit;
                [error.clamp(-1.0, 1.0), 1.0 / error.abs().max(1.0)]
            }),
            Self::Pinball { level } => for_each_row!(|score, target| {
                [f64::from(score > target) * (1.0 - level) - f64::from(score < target) * level, 1.0]
            }),
            Self::Tweedie { link: tweedie, shift } => {
                let per_mean = exp(-shift);
                for_each_row!(|score, target| tweedie.derivatives(score - shift, target * per_mean));
            }
            Self::Logistic => {
                for (((out, &score), &target), &weight) in rows {
                    *out = log_loss_derivatives(sigmoid(score), target, 1.0, weight);
                }
            }
            Self::Aft { unit, ref periods } => {
                for ((((out, &score), &target), &weight), &event) in rows.zip(events) {
                    *out = weighted(
                        aft::Interval::new(target, event, periods).derivatives(score, unit),
                        weight,
                    );
                }
            }
        }
    }
}

/// The constant to add to the baseline that minimises a Tweedie loss on `rows`.
fn tweedie_base_score(
    tweedie: TweedieLoss,
    labels: &Labels,
    rows: impl Iterator<Item = usize> + Clone,
) -> f64 {
    let [observed, expected] = [0, 1].map(|index| {
        let term = |row| {
            labels.weight(row)
                * tweedie.terms(labels.baseline.at(row, 0), labels.targets[row])[index]
        };
        labels.shard.sum(rows.clone().map(term))
    });
    ln((observed / expected).max(f64::MIN_POSITIVE))
}

/// The weighted mean of `value` over `rows` of all shards.
pub(super) fn weighted_mean(
    labels: &Labels,
    rows: impl Iterator<Item = usize> + Clone,
    value: impl Fn(usize) -> f64,
) -> f64 {
    labels.shard.sum(rows.clone().map(|row| labels.weight(row) * value(row)))
        / labels.shard.sum(rows.map(|row| labels.weight(row)))
}

pub(super) fn log_probability(probability: f64) -> f64 {
    ln(probability.max(1e-15))
}

#[inline(always)]
fn weighted([gradient, hessian]: [f64; 2], weight: f32) -> [f32; 2] {
    [gradient as f32 * weight, hessian as f32 * weight]
}

/// The weighted derivatives of the log loss, with the hessian multiplied by `damping`.
#[inline(always)]
pub(super) fn log_loss_derivatives(
    probability: f64,
    target: f64,
    damping: f64,
    weight: f32,
) -> [f32; 2] {
    weighted([probability - target, probability * (1.0 - probability) * damping], weight)
}
