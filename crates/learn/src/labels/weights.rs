//! Normalising sample weights, so that a model does not depend on their scale.

use tabmill_base::math::exp;

use crate::{Labels, Target};

/// The mantissa bits that a weight keeps, of 52. Dropping the rest hides the rounding error of
/// dividing by the mean.
const KEPT_BITS: u32 = 36;
/// Weights that are all this near their mean are taken as equal.
const EQUAL_TOLERANCE: f64 = 1e-9;

/// A positive weight without its last bits, so that equal ratios give equal floats.
pub fn rounded_weight(weight: f64) -> f64 {
    let dropped = f64::MANTISSA_DIGITS - 1 - KEPT_BITS;
    let bits = (weight.to_bits() + (1 << (dropped - 1))) >> dropped << dropped;
    f64::from_bits(bits).max(f64::MIN_POSITIVE)
}

impl Labels {
    /// A copy with the weights to fit with, which have a mean of 1, or `None` if nothing changes.
    ///
    /// The variance of an amount grows in proportion to its exposure. So under a Tweedie power `p`
    /// a row's weight is also multiplied by `exposure^(p - 1)`, which is the same as fitting the
    /// rate with the exposure as its weight.
    pub fn with_fit_weights(&self, target: &Target) -> Option<Self> {
        let exponent = exposure_exponent(target);
        (self.weights.is_some() || exponent != 0.0).then(|| self.reweighted(exponent))
    }

    /// Undoes what [`Self::with_fit_weights`] did for the exposure.
    #[must_use]
    pub fn with_scoring_weights(self, target: &Target) -> Self {
        let exponent = exposure_exponent(target);
        if exponent == 0.0 { self } else { self.reweighted(-exponent) }
    }

    /// The number of equally weighted rows that would give a mean as precisely (Kish 1965).
    pub fn effective_sample_size(&self) -> f64 {
        let Some(weights) = &self.weights else { return self.rows() as f64 };
        let total: f64 = weights.iter().sum();
        1.0 / weights.iter().map(|weight| (weight / total).powi(2)).sum::<f64>()
    }

    fn reweighted(&self, exponent: f64) -> Self {
        let weight = |row: usize| match exponent {
            0.0 => self.weight(row),
            _ => self.weight(row) * exp(exponent * self.baseline.at(row, 0)),
        };
        let mean = self.shard.sum((0..self.rows()).map(weight)) / self.total_rows() as f64;
        let weights: Vec<f64> =
            (0..self.rows()).map(|row| rounded_weight(weight(row) / mean)).collect();
        let are_unequal = weights.iter().any(|weight| (weight - 1.0).abs() > EQUAL_TOLERANCE);
        Self { weights: self.shard.any(are_unequal).then_some(weights), ..self.clone() }
    }
}

fn exposure_exponent(target: &Target) -> f64 {
    target.tweedie().filter(|link| link.has_exposure).map_or(0.0, |link| link.power - 1.0)
}
