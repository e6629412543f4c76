//! The losses of one output, which need no other output and no other row.

use tabmill_base::math::{exp, exponent_above, ln, power_of_two, sigmoid};

use crate::quantile::weighted_quantile;
use crate::survival::aft;
use crate::{LogLink, Objective, Target, Task, Truth};

/// Where a sure model is wrong the hessian is tiny, and an unbounded Newton step would be huge.
pub(super) const LONGEST_LOG_ODDS_STEP: f64 = 20.0;
/// The same where a mean is far below a count, or far above an amount.
pub(super) const LONGEST_LOG_STEP: f64 = 3.0;

/// The loss of one score. Errors are measured in a `unit`, so that they fit f32.
#[derive(Clone, Debug)]
pub(super) enum Single {
    /// Half the squared error. The unit is a power of two near the targets' range.
    Squared {
        unit: f64,
    },
    /// The same for whether the target is `class`.
    Brier {
        class: f64,
    },
    /// Its hessian is that of the least parabola above it, so that a Newton step is always safe.
    Huber {
        unit: f64,
    },
    /// It has no curvature, so a leaf takes a quantile in place of a Newton step.
    Pinball {
        level: f64,
    },
    /// Targets are measured in their mean, whose logarithm is `shift`, so that their unit does not
    /// decide how strong a penalty is.
    Tweedie {
        link: LogLink,
        shift: f64,
    },
    Logistic,
    Aft {
        unit: f64,
        periods: Vec<f64>,
    },
}

impl Single {
    pub fn of(target: &Target, truth: &Truth, output: usize) -> Self {
        match (&target.loss, target.task) {
            (Objective::Brier, Task::Multiclass) => Self::Brier { class: output as f64 },
            (Objective::Brier, _) => Self::Brier { class: 1.0 },
            (Objective::AbsoluteError, _) => Self::Pinball { level: 0.5 },
            (Objective::Quantile { levels }, _) => Self::Pinball { level: levels[output] },
            (&Objective::Huber { delta }, _) => Self::Huber { unit: delta },
            (Objective::Aft { scale, periods, .. }, _) => {
                Self::Aft { unit: *scale, periods: periods.clone() }
            }
            (&Objective::Tweedie(link), _) => {
                let mean = mean(truth, 0..truth.rows(), |row| truth.targets[row]);
                Self::Tweedie { link, shift: ln(mean.max(f64::MIN_POSITIVE)) }
            }
            (_, task) if task.has_probabilities() => Self::Logistic,
            _ => {
                let of_first = |row| [truth.residual(row, output), truth.of_output(output)[row]];
                let [origin, first] = truth
                    .shard
                    .first(truth.rows_with_target(output).next(), of_first)
                    .unwrap_or_default();
                let distance = |row| (truth.residual(row, output) - origin).abs();
                let range = truth
                    .shard
                    .merged((0..truth.rows()).map(distance).fold(0.0, f64::max), f64::max);
                let largest = first.abs() * f64::EPSILON;
                Self::Squared { unit: power_of_two(exponent_above(range.max(largest))) }
            }
        }
    }

    /// About the constant with the least loss on `rows`. Classes that have a baseline start at it.
    pub fn base_score(
        &self,
        truth: &Truth,
        output: usize,
        rows: impl Iterator<Item = usize> + Clone,
    ) -> f64 {
        let share = |class: f64| {
            mean(truth, rows.clone(), |row| f64::from(truth.of_output(output)[row] == class))
        };
        let quantile = |truth: Truth, level: f64| {
            let residuals =
                (0..truth.rows()).map(|row| [truth.residual(row, output), truth.weight(row)]);
            weighted_quantile(&mut residuals.collect::<Vec<_>>(), level)
        };
        match *self {
            Self::Squared { .. } => {
                // Relative to one target, so that a constant target is met exactly.
                let origin = truth
                    .shard
                    .first(rows.clone().next(), |row| truth.residual(row, output))
                    .unwrap_or(0.0);
                origin + mean(truth, rows, |row| truth.residual(row, output) - origin)
            }
            Self::Brier { class } => share(class),
            Self::Huber { .. } => quantile(truth.sample(rows), 0.5),
            Self::Pinball { level } => quantile(truth.gathered(&Vec::from_iter(rows)), level),
            Self::Tweedie { link, .. } => link.best_score(truth, rows),
            Self::Logistic if truth.baseline.is_absent() => {
                log_share(share(1.0)) - log_share(share(0.0))
            }
            Self::Logistic => 0.0,
            Self::Aft { unit, ref periods } => aft::best_shift(&truth.sample(rows), unit, periods),
        }
    }

    pub fn unit(&self) -> f64 {
        match *self {
            Self::Squared { unit } | Self::Huber { unit } | Self::Aft { unit, .. } => unit,
            _ => 1.0,
        }
    }

    pub fn longest_step(&self) -> f64 {
        match self {
            Self::Tweedie { .. } | Self::Aft { .. } => LONGEST_LOG_STEP,
            Self::Logistic => LONGEST_LOG_ODDS_STEP,
            _ => f64::INFINITY,
        }
    }

    /// Writes each row's weighted gradient and hessian, with respect to the score in units.
    #[inline(always)]
    pub fn derivatives(
        &self,
        scores: &[f64],
        (targets, events): (&[f64], &[bool]),
        weights: &[f32],
        out: &mut [[f32; 2]],
    ) {
        let rows = out.iter_mut().zip(scores).zip(targets).zip(weights);
        macro_rules! each {
            (|$score:ident, $target:ident| $pair:expr) => {
                for (((out, &$score), &$target), &weight) in rows {
                    *out = weighted($pair, weight);
                }
            };
        }
        let per_unit = 1.0 / self.unit();
        match *self {
            Self::Squared { .. } => each!(|score, target| [(score - target) * per_unit, 1.0]),
            Self::Brier { class } => {
                each!(|score, target| [score - f64::from(target == class), 1.0])
            }
            Self::Huber { .. } => each!(|score, target| {
                let error = (score - target) * per_unit;
                [error.clamp(-1.0, 1.0), 1.0 / error.abs().max(1.0)]
            }),
            Self::Pinball { level } => each!(|score, target| {
                [f64::from(score > target) * (1.0 - level) - f64::from(score < target) * level, 1.0]
            }),
            Self::Tweedie { link, shift } => {
                let per_mean = exp(-shift);
                each!(|score, target| link.derivatives(score - shift, target * per_mean));
            }
            Self::Logistic => {
                for (((out, &score), &target), &weight) in rows {
                    *out = of_probability(sigmoid(score), target, 1.0, weight);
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

pub(super) fn mean(
    truth: &Truth,
    rows: impl Iterator<Item = usize> + Clone,
    of: impl Fn(usize) -> f64,
) -> f64 {
    truth.shard.sum(rows.clone().map(|row| truth.weight(row) * of(row)))
        / truth.shard.sum(rows.map(|row| truth.weight(row)))
}

pub(super) fn log_share(share: f64) -> f64 {
    ln(share.max(1e-15))
}

#[inline(always)]
fn weighted([gradient, hessian]: [f64; 2], weight: f32) -> [f32; 2] {
    [gradient as f32 * weight, hessian as f32 * weight]
}

#[inline(always)]
pub(super) fn of_probability(probability: f64, target: f64, damping: f64, weight: f32) -> [f32; 2] {
    weighted([probability - target, probability * (1.0 - probability) * damping], weight)
}
