//! The scores of a column's cuts in single precision, which has twice the lanes.
//!
//! [`greatest_score`] only rules out columns that cannot win, and the split is then chosen from
//! exact scores.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256, __m256i, __m512i};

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
    let missing = words[0];
    let total = words[words.len() - 1];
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
    #[cfg(target_arch = "x86_64")]
    if let (Some(level), (groups, [])) = (simd.avx2(), words.as_chunks()) {
        let mut greatest: __m256i = cast([0; 8]);
        for words in groups {
            greatest = level.avx2._mm256_max_epi32(greatest, cut.score_bits_avx2(words, level));
        }
        return cast::<_, [i32; 8]>(greatest).into_iter().fold(0, i32::max);
    }
    let mut greatest = 0;
    for &halves in cast_slice::<_, [u32; 2]>(words) {
        greatest = greatest.max(cut.score_bits(halves));
    }
    greatest
}

/// Adds to each of `gains` that of its cut, with `skipped` moved to the right. These do choose rules,
/// so they are the same to the bit at every level.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn add_gains(limits: Limits, words: &[i64], skipped: i64, gains: &mut [f32], simd: Simd) {
    let cut = Cut::new(limits, words[words.len() - 1], skipped);
    let [gradient, hessian, _] = cut.total;
    let unsplit = gradient as f32 * gradient as f32 / (hessian as f32 + cut.penalty);
    #[cfg(target_arch = "x86_64")]
    if let (Some(level), (groups, [])) = (simd.avx2(), words.as_chunks()) {
        let avx = level.avx;
        for (sums, words) in gains.as_chunks_mut::<8>().0.iter_mut().zip(groups) {
            let scores = cut.score_bits_avx2(words, level);
            let scores = cast(level.avx2._mm256_permute4x64_epi64::<0b11_01_10_00>(scores));
            let gain = avx._mm256_sub_ps(scores, cast([unsplit; 8]));
            *sums = cast(avx._mm256_add_ps(cast(*sums), avx._mm256_max_ps(gain, cast([0f32; 8]))));
        }
        return;
    }
    for (sum, &halves) in gains.iter_mut().zip(cast_slice::<_, [u32; 2]>(words)) {
        let gain = f32::from_bits(cut.score_bits(halves) as u32) - unsplit;
        *sum += if gain > 0.0 { gain } else { 0.0 };
    }
}

/// What scoring the cuts of one column needs. The rows of the word `skipped` go right.
#[derive(Clone, Copy)]
struct Cut {
    total: [i32; 3],
    skipped: [i32; 3],
    penalty: f32,
    fewest: i32,
}

impl Cut {
    #[inline(always)]
    fn new(limits: Limits, total: i64, skipped: i64) -> Self {
        let total = Sums::unpack_halves(cast(total));
        let skipped = Sums::unpack_halves(cast(skipped));
        Self { total, skipped, penalty: limits.penalty as f32, fewest: limits.fewest_rows as i32 }
    }

    /// For a cumulated word; 0 if the cut is not allowed. Scores are not negative, so their bits
    /// order like them.
    #[inline(always)]
    fn score_bits(self, halves: [u32; 2]) -> i32 {
        let Self { total: [gradient, hessian, rows], skipped, penalty, fewest } = self;
        let [g, h, n] = Sums::unpack_halves(halves);
        let g = g - skipped[0];
        let h = h - skipped[1];
        let n = n - skipped[2];
        let g_left = g as f32;
        let g_right = (gradient - g) as f32;
        let h_left = h as f32 + penalty;
        let h_right = (hessian - h) as f32 + penalty;
        let score = (g_left * g_left * h_right + g_right * g_right * h_left) / (h_left * h_right);
        let is_allowed = (n >= fewest) & (n <= rows - fewest);
        score.to_bits() as i32 & -i32::from(is_allowed)
    }

    /// [`Self::score_bits`] of the words 0, 1, 4, 5, 2, 3, 6 and 7. The compiler would use half the lanes.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn score_bits_avx2(self, words: &[i64; 8], level: pulp::x86::V3) -> __m256i {
        let Self { total, skipped, penalty, fewest } = self;
        let avx = level.avx;
        let avx2 = level.avx2;
        let [first, second] = cast::<_, [__m256; 2]>(*words);
        let low = cast(avx._mm256_shuffle_ps::<0b10_00_10_00>(first, second));
        let high = cast(avx._mm256_shuffle_ps::<0b11_01_11_01>(first, second));
        let [g, h, n] = Sums::unpack_halves_avx2([low, high], level);
        let g = avx2._mm256_sub_epi32(g, cast([skipped[0]; 8]));
        let h = avx2._mm256_sub_epi32(h, cast([skipped[1]; 8]));
        let n = avx2._mm256_sub_epi32(n, cast([skipped[2]; 8]));
        let g_left = avx._mm256_cvtepi32_ps(g);
        let g_right = avx._mm256_cvtepi32_ps(avx2._mm256_sub_epi32(cast([total[0]; 8]), g));
        let h_right = avx._mm256_cvtepi32_ps(avx2._mm256_sub_epi32(cast([total[1]; 8]), h));
        let h_left = avx._mm256_add_ps(avx._mm256_cvtepi32_ps(h), cast([penalty; 8]));
        let h_right = avx._mm256_add_ps(h_right, cast([penalty; 8]));
        let left = avx._mm256_mul_ps(avx._mm256_mul_ps(g_left, g_left), h_right);
        let right = avx._mm256_mul_ps(avx._mm256_mul_ps(g_right, g_right), h_left);
        let both = avx._mm256_add_ps(left, right);
        let score = avx._mm256_div_ps(both, avx._mm256_mul_ps(h_left, h_right));
        let too_few = avx2._mm256_cmpgt_epi32(cast([fewest; 8]), n);
        let too_many = avx2._mm256_cmpgt_epi32(n, cast([total[2] - fewest; 8]));
        avx2._mm256_andnot_si256(avx2._mm256_or_si256(too_few, too_many), cast(score))
    }

    /// Raises each lane of `greatest` to [`Self::score_bits`]. The compiler would use half the lanes.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn raise_avx512(self, greatest: __m512i, words: &[i64; 16], level: pulp::x86::V4) -> __m512i {
        let Self { total, skipped, penalty, fewest } = self;
        let avx = level.avx512f;
        let [first, second] = cast::<_, [__m512i; 2]>(*words);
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
    fn an_estimate_is_close_to_the_exact_score_and_gains_are_alike_at_every_level() {
        for (case, simd) in (0..600).zip(Simd::supported().into_iter().cycle()) {
            let draws = Stream::new(case, Purpose::RowSample);
            let bins = [8, 16, 24, 64, 136, 256][case as usize / 54 % 6];
            let bias = [0, 8000, -8000][case as usize / 6 % 3];
            let cell = |bin: u64| {
                let draw = |purpose: u64, end: u64| (draws.branch(purpose).bits(bin) % end) as i64;
                let rows = draw(0, 4095 / bins + 1) * i64::from(bin > 0 || case % 5 < 2);
                let gradient = bias + draw(1, 385) - 192;
                let hessian = 1 + draw(2, 16_384);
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
            let gains = |simd: Simd| {
                let mut gains = [0.5; 256];
                add_gains(limits, &words, words[0], &mut gains, simd);
                gains.map(f32::to_bits)
            };
            assert_eq!(gains(simd), gains(Simd::supported()[0]));
        }
    }
}
