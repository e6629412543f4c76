//! Split scores in single precision, which has twice as many SIMD lanes.
//!
//! [`max_score`] only rules out columns that cannot win. The split is then chosen by exact scores.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256, __m256i, __m512i};

use bytemuck::{cast, cast_slice};
use tabmill_base::Simd;

use super::SplitParams;
use crate::histogram::quantize::GradientSums;

/// Far above the error of an estimate, which is a few roundings of sums and products of positive
/// numbers: under 1e-6.
pub const TOLERANCE: f64 = 1e-5;
/// With more L2 regularization than this, products could overflow single precision.
pub const MAX_L2_REGULARIZATION: f64 = 1e12;

/// Approximates the score that [`numeric::best`](super::numeric::best) finds for packed cells.
#[inline(always)]
pub fn max_score(words: &[i64], params: SplitParams, simd: Simd) -> f64 {
    let missing = words[0];
    let total = words[words.len() - 1];
    let mut highest = max_score_bits(words, ThresholdScorer::new(params, total, 0), simd);
    if missing != 0 {
        highest =
            highest.max(max_score_bits(words, ThresholdScorer::new(params, total, missing), simd));
    }
    f32::from_bits(highest as u32).into()
}

#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn max_score_bits(words: &[i64], scorer: ThresholdScorer, simd: Simd) -> i32 {
    #[cfg(target_arch = "x86_64")]
    if let Some((level, last)) = simd.avx512().zip(words.last_chunk()) {
        // The last sixteen words may overlap the previous chunk, which does not change a maximum.
        let mut highest = scorer.max_avx512(cast([0; 16]), last, level);
        for words in words[..words.len() - 1].as_chunks().0 {
            highest = scorer.max_avx512(highest, words, level);
        }
        return level.avx512f._mm512_reduce_max_epi32(highest);
    }
    #[cfg(target_arch = "x86_64")]
    if let (Some(level), (groups, [])) = (simd.avx2(), words.as_chunks()) {
        let mut highest: __m256i = cast([0; 8]);
        for words in groups {
            highest = level.avx2._mm256_max_epi32(highest, scorer.score_bits_avx2(words, level));
        }
        return cast::<_, [i32; 8]>(highest).into_iter().fold(0, i32::max);
    }
    let mut highest = 0;
    for &halves in cast_slice::<_, [u32; 2]>(words) {
        highest = highest.max(scorer.score_bits(halves));
    }
    highest
}

/// Adds the gain of each threshold to `gains`, with the rows in `skipped` sent right. These gains
/// do choose rules, so they are bit-identical at every SIMD level.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn add_gains(params: SplitParams, words: &[i64], skipped: i64, gains: &mut [f32], simd: Simd) {
    let scorer = ThresholdScorer::new(params, words[words.len() - 1], skipped);
    let [gradient, hessian, _] = scorer.total;
    let unsplit = gradient as f32 * gradient as f32 / (hessian as f32 + scorer.l2_regularization);
    #[cfg(target_arch = "x86_64")]
    if let (Some(level), (groups, [])) = (simd.avx2(), words.as_chunks()) {
        let avx = level.avx;
        for (sums, words) in gains.as_chunks_mut::<8>().0.iter_mut().zip(groups) {
            let scores = scorer.score_bits_avx2(words, level);
            let scores = cast(level.avx2._mm256_permute4x64_epi64::<0b11_01_10_00>(scores));
            let gain = avx._mm256_sub_ps(scores, cast([unsplit; 8]));
            *sums = cast(avx._mm256_add_ps(cast(*sums), avx._mm256_max_ps(gain, cast([0f32; 8]))));
        }
        return;
    }
    for (sum, &halves) in gains.iter_mut().zip(cast_slice::<_, [u32; 2]>(words)) {
        let gain = f32::from_bits(scorer.score_bits(halves) as u32) - unsplit;
        *sum += if gain > 0.0 { gain } else { 0.0 };
    }
}

/// Scores the thresholds of one column. The rows in `skipped` go right at every threshold.
#[derive(Clone, Copy)]
struct ThresholdScorer {
    total: [i32; 3],
    skipped: [i32; 3],
    l2_regularization: f32,
    min_samples_leaf: i32,
}

impl ThresholdScorer {
    #[inline(always)]
    fn new(params: SplitParams, total: i64, skipped: i64) -> Self {
        let total = GradientSums::unpack_halves(cast(total));
        let skipped = GradientSums::unpack_halves(cast(skipped));
        Self {
            total,
            skipped,
            l2_regularization: params.l2_regularization as f32,
            min_samples_leaf: params.min_samples_leaf as i32,
        }
    }

    /// The score of a cumulative word as the bits of an `f32`, or 0 if the split is not allowed.
    /// Scores are not negative, so their bits have the same order as their values.
    #[inline(always)]
    fn score_bits(self, halves: [u32; 2]) -> i32 {
        let Self { total: [gradient, hessian, rows], skipped, l2_regularization, min_samples_leaf } =
            self;
        let [g, h, n] = GradientSums::unpack_halves(halves);
        let g = g - skipped[0];
        let h = h - skipped[1];
        let n = n - skipped[2];
        let g_left = g as f32;
        let g_right = (gradient - g) as f32;
        let h_left = h as f32 + l2_regularization;
        let h_right = (hessian - h) as f32 + l2_regularization;
        let score = (g_left * g_left * h_right + g_right * g_right * h_left) / (h_left * h_right);
        let is_allowed = (n >= min_samples_leaf) & (n <= rows - min_samples_leaf);
        score.to_bits() as i32 & -i32::from(is_allowed)
    }

    /// [`Self::score_bits`] of the words 0, 1, 4, 5, 2, 3, 6 and 7. Auto-vectorisation would use
    /// only half the lanes.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn score_bits_avx2(self, words: &[i64; 8], level: pulp::x86::V3) -> __m256i {
        let Self { total, skipped, l2_regularization, min_samples_leaf } = self;
        let avx = level.avx;
        let avx2 = level.avx2;
        let [first, second] = cast::<_, [__m256; 2]>(*words);
        let low = cast(avx._mm256_shuffle_ps::<0b10_00_10_00>(first, second));
        let high = cast(avx._mm256_shuffle_ps::<0b11_01_11_01>(first, second));
        let [g, h, n] = GradientSums::unpack_halves_avx2([low, high], level);
        let g = avx2._mm256_sub_epi32(g, cast([skipped[0]; 8]));
        let h = avx2._mm256_sub_epi32(h, cast([skipped[1]; 8]));
        let n = avx2._mm256_sub_epi32(n, cast([skipped[2]; 8]));
        let g_left = avx._mm256_cvtepi32_ps(g);
        let g_right = avx._mm256_cvtepi32_ps(avx2._mm256_sub_epi32(cast([total[0]; 8]), g));
        let h_right = avx._mm256_cvtepi32_ps(avx2._mm256_sub_epi32(cast([total[1]; 8]), h));
        let h_left = avx._mm256_add_ps(avx._mm256_cvtepi32_ps(h), cast([l2_regularization; 8]));
        let h_right = avx._mm256_add_ps(h_right, cast([l2_regularization; 8]));
        let left = avx._mm256_mul_ps(avx._mm256_mul_ps(g_left, g_left), h_right);
        let right = avx._mm256_mul_ps(avx._mm256_mul_ps(g_right, g_right), h_left);
        let both = avx._mm256_add_ps(left, right);
        let score = avx._mm256_div_ps(both, avx._mm256_mul_ps(h_left, h_right));
        let too_few = avx2._mm256_cmpgt_epi32(cast([min_samples_leaf; 8]), n);
        let too_many = avx2._mm256_cmpgt_epi32(n, cast([total[2] - min_samples_leaf; 8]));
        avx2._mm256_andnot_si256(avx2._mm256_or_si256(too_few, too_many), cast(score))
    }

    /// The lane-wise maximum of `highest` and [`Self::score_bits`]. Auto-vectorisation would use
    /// only half the lanes.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn max_avx512(self, highest: __m512i, words: &[i64; 16], level: pulp::x86::V4) -> __m512i {
        let Self { total, skipped, l2_regularization, min_samples_leaf } = self;
        let avx = level.avx512f;
        let [first, second] = cast::<_, [__m512i; 2]>(*words);
        let even: __m512i = cast([0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30]);
        let odd = avx._mm512_add_epi32(even, cast([1; 16]));
        let low = avx._mm512_permutex2var_epi32(first, even, second);
        let high = avx._mm512_permutex2var_epi32(first, odd, second);
        let [g, h, n] = GradientSums::unpack_halves_avx512([low, high], level);
        let g = avx._mm512_sub_epi32(g, cast([skipped[0]; 16]));
        let h = avx._mm512_sub_epi32(h, cast([skipped[1]; 16]));
        let n = avx._mm512_sub_epi32(n, cast([skipped[2]; 16]));
        let g_left = avx._mm512_cvtepi32_ps(g);
        let g_right = avx._mm512_cvtepi32_ps(avx._mm512_sub_epi32(cast([total[0]; 16]), g));
        let h_right = avx._mm512_cvtepi32_ps(avx._mm512_sub_epi32(cast([total[1]; 16]), h));
        let h_left = avx._mm512_add_ps(avx._mm512_cvtepi32_ps(h), cast([l2_regularization; 16]));
        let h_right = avx._mm512_add_ps(h_right, cast([l2_regularization; 16]));
        let right = avx._mm512_mul_ps(avx._mm512_mul_ps(g_right, g_right), h_left);
        let both = avx._mm512_fmadd_ps(avx._mm512_mul_ps(g_left, g_left), h_right, right);
        let score = avx._mm512_div_ps(both, avx._mm512_mul_ps(h_left, h_right));
        let is_allowed = avx._mm512_cmple_epi32_mask(cast([min_samples_leaf; 16]), n)
            & avx._mm512_cmple_epi32_mask(n, cast([total[2] - min_samples_leaf; 16]));
        avx._mm512_mask_max_epi32(highest, is_allowed, highest, cast(score))
    }
}

#[cfg(test)]
mod tests {
    use tabmill_base::random::{Purpose, Stream};

    use super::*;
    use crate::histogram::Cells;
    use crate::split::numeric;

    #[test]
    fn an_estimate_is_close_to_the_exact_score_and_gains_are_alike_at_every_level() {
        for (case, simd) in (0..600).zip(Simd::supported().into_iter().cycle()) {
            let stream = Stream::new(case, Purpose::RowSample);
            let bins = [8, 16, 24, 64, 136, 256][case as usize / 54 % 6];
            let bias = [0, 8000, -8000][case as usize / 6 % 3];
            let cell = |bin: u64| {
                let draw = |purpose: u64, end: u64| (stream.branch(purpose).bits(bin) % end) as i64;
                let rows = draw(0, 4095 / bins + 1) * i64::from(bin > 0 || case % 5 < 2);
                let gradient = bias + draw(1, 385) - 192;
                let hessian = 1 + draw(2, 16_384);
                GradientSums { gradient: gradient * rows, hessian: hessian * rows, rows }.pack()
            };
            let sums = (0..bins).scan(0, |sum, bin| Some(*sum + cell(bin)).inspect(|s| *sum = *s));
            let words: Vec<i64> = sums.collect();
            let l2_regularization = [0.0, 16_384.0, MAX_L2_REGULARIZATION][case as usize / 18 % 3];
            let params = SplitParams {
                min_samples_leaf: 1 + case as i64 % 700,
                l2_regularization,
                level_penalty: 0.0,
            };
            let exact = numeric::best(Cells::Packed(&words), params, 0.0, &mut [0.0; 256]);
            let exact = exact.map_or(0.0, |found| found.score);
            let estimate = simd.run(
                #[inline(always)]
                || max_score(&words, params, simd),
            );
            assert!((estimate - exact).abs() <= exact * TOLERANCE / 10.0, "{estimate} for {exact}");
            let gains = |simd: Simd| {
                let mut gains = [0.5; 256];
                add_gains(params, &words, words[0], &mut gains, simd);
                gains.map(f32::to_bits)
            };
            assert_eq!(gains(simd), gains(Simd::supported()[0]));
        }
    }
}
