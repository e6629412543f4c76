use serde::{Deserialize, Serialize};

use crate::math::power_of_two;

const EXPONENTS_PER_LIMB: usize = 32;

/// A sum of floats that does not depend on their order or grouping.
///
/// Each term goes unrounded into the integer limb that covers its exponent. A limb has room for
/// 2^42 terms.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Serialized", into = "Serialized")]
pub struct OrderFreeSum {
    limbs: [i128; 2048 / EXPONENTS_PER_LIMB],
    not_finite: f64,
}

/// The serialized form. Serde does not support an array as long as `limbs`.
type Serialized = (Vec<i128>, f64);

impl From<OrderFreeSum> for Serialized {
    fn from(sum: OrderFreeSum) -> Self {
        (sum.limbs.to_vec(), sum.not_finite)
    }
}

impl From<Serialized> for OrderFreeSum {
    fn from((limbs, not_finite): Serialized) -> Self {
        Self {
            limbs: std::array::from_fn(|index| limbs.get(index).copied().unwrap_or(0)),
            not_finite,
        }
    }
}

impl Default for OrderFreeSum {
    fn default() -> Self {
        Self { limbs: [0; _], not_finite: 0.0 }
    }
}

impl OrderFreeSum {
    /// The value of the sum of `terms`.
    pub fn of(terms: impl IntoIterator<Item = f64>) -> f64 {
        let mut sum = Self::default();
        terms.into_iter().for_each(|term| sum.add(term));
        sum.value()
    }

    /// The sum whose `limbs` a GPU kernel has added up.
    pub fn from_limbs(limbs: Vec<i128>) -> Self {
        (limbs, 0.0).into()
    }

    /// Adds one term.
    #[inline]
    pub fn add(&mut self, term: f64) {
        if !term.is_finite() {
            self.not_finite += term;
            return;
        }
        let exponent = (term.to_bits() >> 52) as usize & 0x7ff;
        let mantissa = (term.to_bits() & ((1 << 52) - 1)) | (u64::from(exponent > 0) << 52);
        let signed = if term < 0.0 { -i128::from(mantissa) } else { i128::from(mantissa) };
        let exponent = exponent.max(1);
        self.limbs[exponent / EXPONENTS_PER_LIMB] += signed << (exponent % EXPONENTS_PER_LIMB);
    }

    /// Adds all the terms of another sum.
    pub fn merge(&mut self, other: &Self) {
        self.limbs.iter_mut().zip(other.limbs).for_each(|(limb, addend)| *limb += addend);
        self.not_finite += other.not_finite;
    }

    /// The sum as a float.
    pub fn value(&self) -> f64 {
        let parts = self.limbs.iter().enumerate().map(|(index, &limb)| {
            // In two steps, because the factor of the lowest limbs would underflow.
            let exponent = (index * EXPONENTS_PER_LIMB) as i64 - 1075;
            limb as f64 * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2)
        });
        parts.sum::<f64>() + self.not_finite
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_and_grouping_change_nothing() {
        let terms: Vec<f64> =
            (0..1000).map(|i| f64::from(i).sin() * 1.1f64.powi(i % 300)).collect();
        let mut even = OrderFreeSum::default();
        let mut odd = OrderFreeSum::default();
        for pair in terms.rchunks(2) {
            even.add(pair[0]);
            odd.add(pair[1]);
        }
        odd.merge(&even);
        assert_eq!(odd.value(), OrderFreeSum::of(terms.iter().copied()));
        assert!((odd.value() / terms.iter().sum::<f64>() - 1.0).abs() < 1e-12);
    }

    #[test]
    fn small_terms_survive_beside_huge_ones() {
        assert_eq!(OrderFreeSum::of([1e300, 0.1, -1e300]), 0.1);
        assert_eq!(OrderFreeSum::of([5e-324, 5e-324]), 1e-323);
        assert_eq!(OrderFreeSum::of([1.0, f64::INFINITY]), f64::INFINITY);
    }
}
