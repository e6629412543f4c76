//! Functions that give the same bits on every machine, in scalar and in SIMD form.
//!
//! The system's `exp` and `ln` differ in the last bit between platforms, which can flip a split.
//! These use only `+`, `-`, `*` and `/`, which Rust never fuses or reorders, and have no branches,
//! so that loops over them vectorise.

use std::f64::consts::{LN_2, LOG2_E, SQRT_2};

/// Adding this to a float below 2^51 leaves the nearest integer in the low bits.
const ROUNDER: f64 = (3u64 << 51) as f64;
/// The leading bits of ln 2, few enough that a product with an exponent is exact.
const LN_2_HEAD: f64 = f64::from_bits(LN_2.to_bits() & !0xffff_ffff);
/// ln 2 less its head, including the part of ln 2 that `LN_2` itself rounds away.
const LN_2_TAIL: f64 = (LN_2 - LN_2_HEAD) + 2.319_046_813_846_299_6e-17;

/// The integer nearest to `x`, for `|x| < 2^51`. Unlike `as`, it vectorises without AVX-512.
#[inline(always)]
pub fn round_to_int(x: f64) -> i64 {
    (x + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i64
}

/// `n as f64`, for `|n| < 2^51`. Unlike `as`, it vectorises without AVX-512.
#[inline(always)]
pub fn int_to_float(n: i64) -> f64 {
    f64::from_bits(ROUNDER.to_bits().wrapping_add(n as u64)) - ROUNDER
}

/// 2^`exponent`, for exponents from -1022 to 1023.
#[inline(always)]
pub fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits((exponent.wrapping_add(1023) as u64) << 52)
}

/// The smallest `e` with `|x| < 2^e` for normal `x`, and -1022 for zero and subnormals.
pub fn exponent_above(x: f64) -> i64 {
    ((x.to_bits() >> 52) & 0x7ff) as i64 - 1022
}

/// An integer with the same order as `x`, which is faster to sort and search. -0 comes before 0.
#[inline(always)]
pub fn order_key(x: f64) -> i64 {
    let bits = x.to_bits() as i64;
    bits ^ ((bits >> 63) & i64::MAX)
}

/// The number whose [`order_key`] this is.
#[inline(always)]
pub fn from_order_key(key: i64) -> f64 {
    f64::from_bits(order_key(f64::from_bits(key as u64)) as u64)
}

/// e^x to about two units in the last place. Arguments beyond ±700 are taken as ±700.
#[inline(always)]
pub fn exp(x: f64) -> f64 {
    let x = x.clamp(-700.0, 700.0);
    let exponent = round_to_int(x * LOG2_E);
    let r = (x - int_to_float(exponent) * LN_2_HEAD) - int_to_float(exponent) * LN_2_TAIL;
    // Taylor's series from the square on, in pairs so that the chain of dependent steps is short.
    let pair = |factorial: f64, next: f64| 1.0 / factorial + r * (1.0 / (factorial * next));
    let r2 = r * r;
    let r4 = r2 * r2;
    let low = pair(2.0, 3.0) + r2 * pair(24.0, 5.0);
    let middle = pair(720.0, 7.0) + r2 * pair(40_320.0, 9.0);
    let high = pair(3_628_800.0, 11.0) + r2 * pair(479_001_600.0, 13.0);
    (1.0 + (r + r2 * (low + r4 * (middle + r4 * high)))) * power_of_two(exponent)
}

/// The natural logarithm of a positive normal number, to about two units in the last place.
#[inline(always)]
pub fn ln(x: f64) -> f64 {
    let exponent = (x.to_bits() as i64).wrapping_sub((SQRT_2 / 2.0).to_bits() as i64) >> 52;
    let mantissa = f64::from_bits(x.to_bits().wrapping_sub((exponent << 52) as u64));
    // ln m = 2 atanh(s), and |s| < 0.18 because m lies within a factor of √2 of one.
    let s = (mantissa - 1.0) / (mantissa + 1.0);
    let series = (1..=10).rev().fold(0.0, |sum, k| (sum + 1.0 / f64::from(2 * k + 1)) * (s * s));
    let exponent = int_to_float(exponent);
    exponent * LN_2_HEAD + (2.0 * s + (2.0 * s * series + exponent * LN_2_TAIL))
}

/// The logistic function.
#[inline(always)]
pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + exp(-x))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_close(ours: f64, system: f64) {
        assert!((ours - system).abs() <= 3.0 * f64::EPSILON * system.abs(), "{ours} {system}");
    }

    #[test]
    fn exp_and_ln_match_the_system_functions() {
        for step in -70_000..=70_000 {
            let x = f64::from(step) * 0.009_999_7;
            assert_close(exp(x), x.exp());
            assert_close(ln(x.exp()), x.exp().ln());
        }
        assert_eq!((exp(0.0), ln(1.0)), (1.0, 0.0));
    }

    #[test]
    fn exp_stays_positive_and_finite() {
        assert!(exp(f64::NEG_INFINITY) > 0.0 && exp(f64::INFINITY).is_finite());
    }

    #[test]
    fn conversions_match_the_casts() {
        for n in [0, 1, -1, 12_345, (1 << 51) - 1, 1 - (1 << 51)] {
            assert_eq!(int_to_float(n), n as f64);
            assert_eq!(round_to_int(n as f64 + 0.25), n);
        }
        assert_eq!([0.99, 1.0, -1.5, 2.0].map(exponent_above), [0, 1, 1, 2]);
    }
}
