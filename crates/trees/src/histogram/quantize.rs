//! Gradients and hessians quantized to integers, so that their sums are the same in any order.
//!
//! To choose splits, a row is one 64-bit word: 26 bits of gradient, 26 of hessian and 12 of count.
//! A row uses 14 bits of each field, so one addition sums all three for up to 4,095 rows.
//! Leaf values come from a second, much finer quantization.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256i, __m512i};
use std::ops::{Add, Sub};

use tabmill_base::math::{exponent_above, power_of_two, round_to_int};
use tabmill_learn::MaxDerivatives;

/// The maximum number of packed words that can be added before one field overflows into the next.
pub const MAX_PACKED_ROWS: usize = (1 << HESSIAN_SHIFT) - 1;
const HESSIAN_SHIFT: u32 = 12;
const GRADIENT_SHIFT: u32 = 38;
const GRADIENT_BITS: i64 = 13;
const HESSIAN_BITS: i64 = 14;
const NOISE_BITS: i64 = 16;
/// Leaves room to add the 2^16 rows of a block in 64 bits.
const PRECISE_BITS: i64 = 46;

/// The quantized gradient and hessian sums of some rows, and the number of those rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GradientSums {
    pub gradient: i64,
    pub hessian: i64,
    pub rows: i64,
}

impl GradientSums {
    #[inline(always)]
    pub fn unpack(word: i64) -> Self {
        Self {
            // A logical shift, because AVX2 has no arithmetic one for 64 bits.
            gradient: ((word ^ i64::MIN) as u64 >> GRADIENT_SHIFT) as i64
                - (1 << (63 - GRADIENT_SHIFT)),
            hessian: (word & ((1 << GRADIENT_SHIFT) - 1)) >> HESSIAN_SHIFT,
            rows: word & MAX_PACKED_ROWS as i64,
        }
    }

    /// Unpacks the gradient, hessian and row count from the two halves of a word, in memory order.
    /// A loop that uses only 32-bit integers gets twice as many SIMD lanes.
    #[inline(always)]
    pub fn unpack_halves(halves: [u32; 2]) -> [i32; 3] {
        let [low, high] = if cfg!(target_endian = "big") { [halves[1], halves[0]] } else { halves };
        let top = high & ((1 << (GRADIENT_SHIFT - 32)) - 1);
        let hessian = (top << (32 - HESSIAN_SHIFT)) | (low >> HESSIAN_SHIFT);
        [
            high as i32 >> (GRADIENT_SHIFT - 32),
            hessian as i32,
            (low & MAX_PACKED_ROWS as u32) as i32,
        ]
    }

    /// [`Self::unpack_halves`] for eight words.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub fn unpack_halves_avx2([low, high]: [__m256i; 2], level: pulp::x86::V3) -> [__m256i; 3] {
        const TOP_BITS: i32 = GRADIENT_SHIFT as i32 - 32;
        const SHIFT: i32 = HESSIAN_SHIFT as i32;
        let avx = level.avx2;
        let top = avx._mm256_and_si256(high, bytemuck::cast([(1i32 << TOP_BITS) - 1; 8]));
        let top = avx._mm256_slli_epi32::<{ 32 - SHIFT }>(top);
        [
            avx._mm256_srai_epi32::<TOP_BITS>(high),
            avx._mm256_or_si256(top, avx._mm256_srli_epi32::<SHIFT>(low)),
            avx._mm256_and_si256(low, bytemuck::cast([MAX_PACKED_ROWS as i32; 8])),
        ]
    }

    /// [`Self::unpack_halves`] for sixteen words.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub fn unpack_halves_avx512([low, high]: [__m512i; 2], level: pulp::x86::V4) -> [__m512i; 3] {
        const TOP_BITS: u32 = GRADIENT_SHIFT - 32;
        let avx = level.avx512f;
        let top = avx._mm512_and_si512(high, avx._mm512_set1_epi32((1 << TOP_BITS) - 1));
        let top = avx._mm512_slli_epi32::<{ 32 - HESSIAN_SHIFT }>(top);
        [
            avx._mm512_srai_epi32::<TOP_BITS>(high),
            avx._mm512_or_si512(top, avx._mm512_srli_epi32::<HESSIAN_SHIFT>(low)),
            avx._mm512_and_si512(low, avx._mm512_set1_epi32(MAX_PACKED_ROWS as i32)),
        ]
    }

    #[inline(always)]
    pub fn pack(self) -> i64 {
        (self.gradient << GRADIENT_SHIFT) + (self.hessian << HESSIAN_SHIFT) + self.rows
    }
}

impl Add for GradientSums {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self {
            gradient: self.gradient + other.gradient,
            hessian: self.hessian + other.hessian,
            rows: self.rows + other.rows,
        }
    }
}

impl Sub for GradientSums {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        self + Self { gradient: -other.gradient, hessian: -other.hessian, rows: -other.rows }
    }
}

/// A leaf's gradient and hessian sums at the finer quantization.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct PreciseSums(pub [i128; 2]);

impl Add for PreciseSums {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self([self.0[0] + other.0[0], self.0[1] + other.0[1]])
    }
}

/// Quantizes one tree's gradients and hessians. It holds the powers of two that scale them below 1.
#[derive(Clone, Copy, Debug)]
pub struct Quantizer {
    gradient: f64,
    hessian: f64,
}

impl Quantizer {
    pub fn new(peaks: MaxDerivatives) -> Self {
        let below_one =
            |peak: f32| power_of_two(-exponent_above(peak.max(f32::MIN_POSITIVE).into()));
        Self { gradient: below_one(peaks.gradient), hessian: below_one(peaks.hessian) }
    }

    /// The factors of the gradients and of the hessians.
    pub fn scales(self) -> [f64; 2] {
        [self.gradient, self.hessian]
    }

    /// Converts a hessian to quantized units.
    pub fn quantize_hessian(self, hessian: f64) -> f64 {
        hessian * self.hessian * power_of_two(HESSIAN_BITS)
    }

    /// Converts a gain, which is a squared gradient over a hessian, back from quantized units.
    pub fn dequantize_gain(self, gain: f64) -> f64 {
        self.dequantize_step(gain) / self.gradient * power_of_two(-GRADIENT_BITS)
    }

    /// Converts a Newton step, which is a gradient over a hessian, back from quantized units.
    pub fn dequantize_step(self, step: f64) -> f64 {
        step * (self.hessian / self.gradient * power_of_two(HESSIAN_BITS - GRADIENT_BITS))
    }

    /// Packs one row into a word. The gradient is rounded stochastically, so that small ones are
    /// unbiased. The hessian is at least 1, so that no sum is zero and light rows cannot show a
    /// huge gain.
    #[inline(always)]
    pub fn word(self, [gradient, hessian]: [f32; 2], noise: u16) -> i64 {
        let precise =
            f64::from(gradient) * (self.gradient * power_of_two(GRADIENT_BITS + NOISE_BITS));
        let hessian = self.quantize_hessian(hessian.into());
        let rounded = (round_to_int(precise) + i64::from(noise)) & (-1 << NOISE_BITS);
        (rounded << (i64::from(GRADIENT_SHIFT) - NOISE_BITS))
            + (round_to_int(if hessian > 1.0 { hessian } else { 1.0 }) << HESSIAN_SHIFT)
            + 1
    }

    /// The precise sums of each of `count` leaves, given the leaf of each of at most 2^16 rows.
    #[inline(always)]
    pub fn precise_sums(
        self,
        derivatives: &[[f32; 2]],
        leaves: &[u16],
        count: usize,
    ) -> Vec<PreciseSums> {
        // Neighbouring rows add to different copies, so that a large leaf's additions can overlap.
        const COPIES: usize = 4;
        const CHUNK: usize = 256;
        let [gradient_factor, hessian_factor] = self.precise_factors();
        let mut sums = vec![[[0i64; 2]; COPIES]; count];
        let mut rounded = [[0; 2]; CHUNK];
        for (derivatives, leaves) in derivatives.chunks(CHUNK).zip(leaves.chunks(CHUNK)) {
            for (rounded, &[gradient, hessian]) in rounded.iter_mut().zip(derivatives) {
                rounded[0] = round_to_int(f64::from(gradient) * gradient_factor);
                rounded[1] = round_to_int(f64::from(hessian) * hessian_factor);
            }
            for (row, (rounded, &leaf)) in rounded.iter().zip(leaves).enumerate() {
                let sums = &mut sums[usize::from(leaf)][row % COPIES];
                *sums = [sums[0] + rounded[0], sums[1] + rounded[1]];
            }
        }
        let total = |copies: &[[i64; 2]; COPIES]| {
            [0, 1].map(|i| copies.iter().map(|sums| i128::from(sums[i])).sum())
        };
        sums.iter().map(total).map(PreciseSums).collect()
    }

    /// Converts a leaf's gradient and hessian sums back to floats.
    pub fn dequantize_sums(self, sums: PreciseSums) -> [f64; 2] {
        [0, 1].map(|i| sums.0[i] as f64 / self.precise_factors()[i])
    }

    #[inline(always)]
    fn precise_factors(self) -> [f64; 2] {
        [self.gradient, self.hessian].map(|quantizer| quantizer * power_of_two(PRECISE_BITS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_words_do_not_spill_between_fields() {
        let peak = 1.0f32.next_down();
        let quantizer = Quantizer::new(MaxDerivatives { gradient: peak, hessian: peak });
        let rows = MAX_PACKED_ROWS as i64;
        for (sign, noise) in [(1, u16::MAX), (-1, 0)] {
            let total =
                GradientSums::unpack(quantizer.word([sign as f32 * peak, peak], noise) * rows);
            assert_eq!(
                total,
                GradientSums { gradient: sign * 8192 * rows, hessian: 16_384 * rows, rows }
            );
            assert_eq!(GradientSums::unpack(total.pack()), total);
        }
    }

    #[test]
    fn a_gradient_below_one_step_is_kept_on_average() {
        let quantizer = Quantizer::new(MaxDerivatives { gradient: 0.75, hessian: 0.75 });
        let small = -0.25 / 8192.0;
        let words =
            (0..=u16::MAX).map(|noise| GradientSums::unpack(quantizer.word([small, 0.0], noise)));
        let total = words.fold(GradientSums::default(), Add::add);
        assert_eq!(total, GradientSums { gradient: -16_384, hessian: 65_536, rows: 65_536 });
    }

    #[test]
    fn fine_sums_keep_rows_a_million_times_lighter_than_the_peak() {
        let quantizer = Quantizer::new(MaxDerivatives { gradient: 1e6, hessian: 1e6 });
        let [gradient, hessian] =
            quantizer.dequantize_sums(quantizer.precise_sums(&[[0.3, 1.0]; 10], &[1; 10], 2)[1]);
        assert!((gradient - 3.0).abs() < 1e-6 && hessian == 10.0);
    }
}
