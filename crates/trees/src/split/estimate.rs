//! A column's best score in single precision, which has twice the lanes.
//!
//! [`greatest_score`] only rules out columns that cannot win, and the split is then chosen from
//! exact scores.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::__m512i;

use bytemuck::{cast, cast_slice};
use tabmill_base::Simd;

use super::Limits;
use crate::sums::Sums;

/// Far above the error of an estimate, which is a few roundings of sums and products of positive
/// numbers: under 1e-6.
pub const TOLERANCE: f64 = 1e-5;
/// Beyond this, products could overflow single precision.
pub const LARGEST_PENALTY: f64 = 1e12;

/// About the greatest score that [`numeric::best`](super::numeric::best) finds for packed cells.
#[inline(always)]
pub fn greatest_score(words: &[i64], limits: Limits, simd: Simd) -> f64 {
    let (missing, total) = (words[0], words[words.len() - 1]);
    let mut greatest = greatest_of_cuts(words, Cut::new(limits, total, 0), simd);
    if missing != 0 {
        greatest = greatest.max(greatest_of_cuts(words, Cut::new(limits, total, missing), simd));
    }
    f32::from_bits(greatest as u32).into()
}

#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn greatest_of_cuts(words: &[i64], cut: Cut, simd: Simd) -> i32 {
    #[cfg(target_arch = "x86_64")]
    if let Some((level, last)) = simd.avx512().zip(words.last_chunk()) {
        // The last sixteen may overlap those before, which a maximum does not mind.
        let mut greatest = cut.raise_avx512(cast([0; 16]), last, level);
        for words in words[..words.len() - 1].as_chunks().0 {
            greatest = cut.raise_avx512(greatest, words, level);
        }
        return level.avx512f._mm512_reduce_max_epi32(greatest);
    }
    let mut greatest = 0;
    for &halves in cast_slice::<_, [u32; 2]>(words) {
        greatest = greatest.max(cut.score_bits(halves));
    }
    greatest
}

/// What scoring the cuts of one column needs. The rows of the word `skipped` go right.
#[derive(Clone, Copy)]
pub struct Cut {
    total: [i32; 3],
    skipped: [i32; 3],
    penalty: f32,
    fewest: i32,
}

impl Cut {
    #[inline(always)]
    pub fn new(limits: Limits, total: i64, skipped: i64) -> Self {
        let (total, skipped) =
            (Sums::unpack_halves(cast(total)), Sums::unpack_halves(cast(skipped)));
        Self { total, skipped, penalty: limits.penalty as f32, fewest: limits.fewest_rows as i32 }
    }

    /// For a cumulated word; 0 if the cut is not allowed. Scores are not negative, so their bits
    /// order like them.
    #[inline(always)]
    pub fn score_bits(self, halves: [u32; 2]) -> i32 {
        let Self { total: [gradient, hessian, rows], skipped, penalty, fewest } = self;
        let [g, h, n] = Sums::unpack_halves(halves);
        let (g, h, n) = (g - skipped[0], h - skipped[1], n - skipped[2]);
        let (g_left, g_right) = (g as f32, (gradient - g) as f32);
        let (h_left, h_right) = (h as f32 + penalty, (hessian - h) as f32 + penalty);
        let score = (g_left * g_left * h_right + g_right * g_right * h_left) / (h_left * h_right);
        let is_allowed = (n >= fewest) & (n <= rows - fewest);
        score.to_bits() as i32 & -i32::from(is_allowed)
    }

    /// Raises each lane of `greatest` to [`Self::score_bits`]. The compiler would use half the lanes.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn raise_avx512(self, greatest: __m512i, words: &[i64; 16], level: pulp::x86::V4) -> __m512i {
        let Self { total, skipped, penalty, fewest } = self;
        let (avx, [first, second]) = (level.avx512f, cast::<_, [__m512i; 2]>(*words));
        let even: __m512i = cast([0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30]);
        let odd = avx._mm512_add_epi32(even, cast([1; 16]));
        let low = avx._mm512_permutex2var_epi32(first, even, second);
        let high = avx._mm512_permutex2var_epi32(first, odd, second);
        let [g, h, n] = Sums::unpack_halves_avx512([low, high], level);
        let g = avx._mm512_sub_epi32(g, cast([skipped[0]; 16]));
        let h = avx._mm512_sub_epi32(h, cast([skipped[1]; 16]));
        let n = avx._mm512_sub_epi32(n, cast([skipped[2]; 16]));
        let g_left = avx._mm512_cvtepi32_ps(g);
        let g_right = avx._mm512_cvtepi32_ps(avx._mm512_sub_epi32(cast([total[0]; 16]), g));
        let h_right = avx._mm512_cvtepi32_ps(avx._mm512_sub_epi32(cast([total[1]; 16]), h));
        let h_left = avx._mm512_add_ps(avx._mm512_cvtepi32_ps(h), cast([penalty; 16]));
        let h_right = avx._mm512_add_ps(h_right, cast([penalty; 16]));
        let right = avx._mm512_mul_ps(avx._mm512_mul_ps(g_right, g_right), h_left);
        let both = avx._mm512_fmadd_ps(avx._mm512_mul_ps(g_left, g_left), h_right, right);
        let score = avx._mm512_div_ps(both, avx._mm512_mul_ps(h_left, h_right));
        let is_allowed = avx._mm512_cmple_epi32_mask(cast([fewest; 16]), n)
            & avx._mm512_cmple_epi32_mask(n, cast([total[2] - fewest; 16]));
        avx._mm512_mask_max_epi32(greatest, is_allowed, greatest, cast(score))
    }
}

#[cfg(test)]
mod tests {
    use tabmill_base::random::{Purpose, Stream};

    use super::*;
    use crate::histogram::Cells;
    use crate::split::numeric;

    #[test]
    fn an_estimate_is_well_within_the_tolerance_of_the_exact_score() {
        for (case, simd) in (0..600).zip(Simd::supported().into_iter().cycle()) {
            let draws = Stream::new(case, Purpose::RowSample);
            let (bins, bias) = (
                [8, 16, 24, 64, 136, 256][case as usize / 54 % 6],
                [0, 8000, -8000][case as usize / 6 % 3],
            );
            let cell = |bin: u64| {
                let draw = |purpose: u64, end: u64| (draws.branch(purpose).bits(bin) % end) as i64;
                let rows = draw(0, 4095 / bins + 1) * i64::from(bin > 0 || case % 5 < 2);
                let (gradient, hessian) = (bias + draw(1, 385) - 192, 1 + draw(2, 16_384));
                Sums { gradient: gradient * rows, hessian: hessian * rows, rows }.pack()
            };
            let sums = (0..bins).scan(0, |sum, bin| Some(*sum + cell(bin)).inspect(|s| *sum = *s));
            let words: Vec<i64> = sums.collect();
            let penalty = [0.0, 16_384.0, LARGEST_PENALTY][case as usize / 18 % 3];
            let limits = Limits { fewest_rows: 1 + case as i64 % 700, penalty };
            let exact = numeric::best(Cells::Packed(&words), limits, 0.0, &mut [0.0; 256]);
            let exact = exact.map_or(0.0, |found| found.score);
            let estimate = simd.run(
                #[inline(always)]
                || greatest_score(&words, limits, simd),
            );
            assert!((estimate - exact).abs() <= exact * TOLERANCE / 10.0, "{estimate} for {exact}");
        }
    }
}
