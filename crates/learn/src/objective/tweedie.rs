//! The Tweedie family, for counts and amounts. It uses a log link: the mean is `exp(score)`.

use serde::{Deserialize, Serialize};
use tabmill_base::math::{exp, ln};

/// The loss of a target whose variance is proportional to a power of its mean.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TweedieLoss {
    /// The variance power, from 1 (Poisson) to 2 (gamma).
    pub power: f64,
    /// Whether the baseline column is an exposure, whose logarithm is the baseline.
    pub has_exposure: bool,
}

impl TweedieLoss {
    /// The name that users give.
    pub fn name(self) -> &'static str {
        match self.power {
            1.0 => "poisson",
            2.0 => "gamma",
            _ => "tweedie",
        }
    }

    /// The observed and the expected term of the gradient, which is `expected - observed`.
    #[inline(always)]
    pub(crate) fn terms(self, score: f64, target: f64) -> [f64; 2] {
        [target * exp((1.0 - self.power) * score), exp((2.0 - self.power) * score)]
    }

    /// The gradient and hessian with respect to the score.
    #[inline(always)]
    pub(crate) fn derivatives(self, score: f64, target: f64) -> [f64; 2] {
        let [observed, expected] = self.terms(score, target);
        [expected - observed, (self.power - 1.0) * observed + (2.0 - self.power) * expected]
    }

    /// The negative log-likelihood, up to a term that depends only on the target.
    #[inline]
    pub(crate) fn loss(self, score: f64, target: f64) -> f64 {
        let [observed, expected] = self.terms(score, target);
        match self.power {
            1.0 => expected - target * score,
            2.0 => observed + score,
            power => observed / (power - 1.0) + expected / (2.0 - power),
        }
    }

    /// The unit deviance: twice the loss in excess of that of a perfect prediction.
    pub fn deviance(self, mean: f64, target: f64) -> f64 {
        let saturated = if target > 0.0 { self.loss(ln(target), target) } else { 0.0 };
        2.0 * (self.loss(ln(mean.max(f64::MIN_POSITIVE)), target) - saturated)
    }
}
