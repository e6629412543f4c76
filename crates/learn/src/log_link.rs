//! Counts and amounts, whose mean is the exponential of the score: the Tweedie family.

use serde::{Deserialize, Serialize};
use tabmill_base::math::{exp, ln};

use crate::{Target, Truth};

/// A total that is off by less is left as it is, so that a GLM stays the maximum-likelihood fit.
const BALANCE_TOLERANCE: f64 = 0.009;

/// What to add to the raw `scores` of the training rows, which lack the baseline, so that the predicted
/// total is the actual one. None if it is near enough. `truth` has the weights of the fit.
pub fn balancing_shift(target: &Target, truth: &Truth, scores: &[f64]) -> Option<f64> {
    let truth = truth.clone().for_scoring(target);
    let total = |of: &dyn Fn(usize) -> f64| {
        truth.shard.sum((0..truth.rows()).map(|row| truth.weight(row) * of(row)))
    };
    let predicted = total(&|row| exp(scores[row] + truth.baseline.at(row, 0)));
    let ratio = predicted / total(&|row| truth.targets[row]);
    (ratio.is_normal() && (ratio - 1.0).abs() > BALANCE_TOLERANCE).then(|| -ln(ratio))
}

/// A target whose variance is a power of its mean.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogLink {
    /// From 1, which is Poisson's, to 2, which is the gamma distribution's.
    pub power: f64,
    /// Whether the baseline column is an exposure, whose logarithm is the baseline.
    pub has_exposure: bool,
}

impl LogLink {
    /// The loss's name for users.
    pub fn name(self) -> &'static str {
        match self.power {
            1.0 => "poisson",
            2.0 => "gamma",
            _ => "tweedie",
        }
    }

    /// The gradient is the second less the first.
    #[inline(always)]
    fn terms(self, score: f64, target: f64) -> [f64; 2] {
        [target * exp((1.0 - self.power) * score), exp((2.0 - self.power) * score)]
    }

    #[inline(always)]
    pub(crate) fn derivatives(self, score: f64, target: f64) -> [f64; 2] {
        let [seen, expected] = self.terms(score, target);
        [expected - seen, (self.power - 1.0) * seen + (2.0 - self.power) * expected]
    }

    /// Minus the log-likelihood, but for a term of the target alone.
    #[inline]
    pub(crate) fn loss(self, score: f64, target: f64) -> f64 {
        let [seen, expected] = self.terms(score, target);
        match self.power {
            1.0 => expected - target * score,
            2.0 => seen + score,
            power => seen / (power - 1.0) + expected / (2.0 - power),
        }
    }

    /// Twice the loss above that of a perfect prediction.
    pub fn deviance(self, mean: f64, target: f64) -> f64 {
        let least = if target > 0.0 { self.loss(ln(target), target) } else { 0.0 };
        2.0 * (self.loss(ln(mean.max(f64::MIN_POSITIVE)), target) - least)
    }

    /// The constant to add to the baseline that has the least loss on `rows`.
    pub(crate) fn best_score(
        self,
        truth: &Truth,
        rows: impl Iterator<Item = usize> + Clone,
    ) -> f64 {
        let sum = |side: usize| {
            let term = |row| {
                truth.weight(row) * self.terms(truth.baseline.at(row, 0), truth.targets[row])[side]
            };
            truth.shard.sum(rows.clone().map(term))
        };
        ln((sum(0) / sum(1)).max(f64::MIN_POSITIVE))
    }
}
