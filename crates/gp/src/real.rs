//! A trait over `f32` and `f64`, the two precisions that kernel matrices are built in.

use std::iter::Sum;
use std::ops::{AddAssign, MulAssign, SubAssign};

use bytemuck::Pod;
use faer::traits::RealField;
use tabmill_base::math;

/// A sum is kept in this many partial sums, so that it vectorises with a fixed order of additions.
const LANES: usize = 16;

pub trait Real: RealField + Pod + Send + Sync + AddAssign + SubAssign + MulAssign + Sum {
    const ZERO: Self;
    const ONE: Self;
    /// The difference between one and the next larger number.
    const MACHINE_EPSILON: f64;

    fn from_f64(value: f64) -> Self;

    fn to_f64(self) -> f64;

    fn square_root(self) -> Self;

    /// Returns e⁻ˣ for x ≥ 0. Negligible results are flushed to 0, since subnormal numbers are
    /// slow.
    fn exp_neg(self) -> Self;

    #[inline(always)]
    fn capped_at(self, limit: Self) -> Self {
        if self < limit { self } else { limit }
    }
}

impl Real for f64 {
    const ZERO: Self = 0.0;
    const ONE: Self = 1.0;
    const MACHINE_EPSILON: f64 = f64::EPSILON;

    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn to_f64(self) -> f64 {
        self
    }

    #[inline(always)]
    fn square_root(self) -> Self {
        self.sqrt()
    }

    #[inline(always)]
    fn exp_neg(self) -> Self {
        let value = math::exp(-self);
        if self < 200.0 { value } else { 0.0 }
    }
}

impl Real for f32 {
    const ZERO: Self = 0.0;
    const ONE: Self = 1.0;
    const MACHINE_EPSILON: f64 = f32::EPSILON as f64;

    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn to_f64(self) -> f64 {
        self.into()
    }

    #[inline(always)]
    fn square_root(self) -> Self {
        self.sqrt()
    }

    #[inline(always)]
    fn exp_neg(self) -> Self {
        const LIMIT: f32 = 28.0;
        /// Adding this leaves the nearest integer in the low bits.
        const ROUNDER: f32 = (3 << 22) as f32;
        const LN_2_HEAD: f32 = 355.0 / 512.0;
        const LN_2_TAIL: f32 = (std::f64::consts::LN_2 - LN_2_HEAD as f64) as f32;
        let x = -self.capped_at(LIMIT);
        let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
        let exponent = shifted - ROUNDER;
        let r = (x - exponent * LN_2_HEAD) - exponent * LN_2_TAIL;
        let r2 = r * r;
        let high = (1.0 / 24.0 + r * (1.0 / 120.0)) + r2 * (1.0 / 720.0 + r * (1.0 / 5040.0));
        let series = 1.0 + (r + r2 * ((0.5 + r * (1.0 / 6.0)) + r2 * high));
        let power = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
        if self < LIMIT { series * power } else { 0.0 }
    }
}

/// Sums `term` over the pairs of two equally long slices.
#[inline(always)]
pub fn sum_pairs<T: Real>(left: &[T], right: &[T], term: impl Fn(T, T) -> T) -> f64 {
    let (left, left_rest) = left.as_chunks::<LANES>();
    let (right, right_rest) = right.as_chunks::<LANES>();
    let mut parts = [T::ZERO; LANES];
    for (left, right) in left.iter().zip(right) {
        for lane in 0..LANES {
            parts[lane] += term(left[lane], right[lane]);
        }
    }
    for (part, (&left, &right)) in parts.iter_mut().zip(left_rest.iter().zip(right_rest)) {
        *part += term(left, right);
    }
    let mut width = LANES / 2;
    while width > 0 {
        for lane in 0..width {
            parts[lane] += parts[lane + width];
        }
        width /= 2;
    }
    parts[0].to_f64()
}

#[inline(always)]
pub fn dot<T: Real>(left: &[T], right: &[T]) -> f64 {
    sum_pairs(left, right, |left, right| left * right)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn single_precision_exp_neg_is_accurate_to_two_ulps() {
        for step in 0..28_000 {
            let x = step as f32 / 1000.0;
            let error = f64::from(x.exp_neg()) / (-f64::from(x)).exp() - 1.0;
            assert!(error.abs() < 2.0 * f32::MACHINE_EPSILON, "{x}: {error}");
        }
        assert_eq!([30.0, f32::INFINITY].map(Real::exp_neg), [0.0; 2]);
    }
}
