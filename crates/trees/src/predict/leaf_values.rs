//! Adds the value of each row's leaf to its score, for a block of rows.

use tabmill_base::Simd;

use super::block::BlockBins;

#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn add_leaf_values(values: &[f64], leaves: &BlockBins, simd: Simd, scores: &mut [f64]) {
    #[cfg(target_arch = "x86_64")]
    if let Some(level) = simd.avx512() {
        let done = match values.len() {
            ..=32 => avx512::add::<1>(level, values, leaves, scores),
            33..=64 => avx512::add::<2>(level, values, leaves, scores),
            65..=128 => avx512::add::<4>(level, values, leaves, scores),
            _ => avx512::add::<8>(level, values, leaves, scores),
        };
        for row in done..scores.len() {
            scores[row] += values[usize::from(leaves.0[row])];
        }
        return;
    }
    add_one_by_one(values, leaves, scores);
}

#[inline(always)]
#[allow(unsafe_code)]
fn add_one_by_one(values: &[f64], leaves: &BlockBins, scores: &mut [f64]) {
    // One bounds check for all rows is a few vector operations.
    let mut last = 0;
    for leaf in leaves.0 {
        last = last.max(leaf);
    }
    assert!(usize::from(last) < values.len());
    for (score, &leaf) in scores.iter_mut().zip(&leaves.0) {
        // SAFETY: the greatest leaf is within `values`.
        *score += unsafe { *values.get_unchecked(usize::from(leaf)) };
    }
}

/// Keeps the values in registers, each cut into four 16-bit words. One permutation then looks up a
/// word for 32 rows, which is several times as fast as a gather.
#[cfg(target_arch = "x86_64")]
mod avx512 {
    use std::arch::x86_64::__m512i;

    use bytemuck::cast;
    use pulp::x86::V4;

    use super::BlockBins;

    const LANES: usize = 32;
    /// Interleaving works within each quarter of a vector. This order of the rows makes up for it.
    const ROW_PAIRS: [u32; 16] = [0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15];

    /// Takes up to `N` times [`LANES`] values. Returns the number of rows that it did.
    #[inline(always)]
    pub fn add<const N: usize>(
        level: V4,
        values: &[f64],
        leaves: &BlockBins,
        scores: &mut [f64],
    ) -> usize {
        let V4 { avx512f, avx512bw, .. } = level;
        let mut tables = [[cast([0u8; 64]); N]; 4];
        for (vector, values) in values.chunks(LANES).take(N).enumerate() {
            let values = values.try_into().unwrap_or_else(|_| {
                let mut padded = [0.0; LANES];
                padded[..values.len()].copy_from_slice(values);
                padded
            });
            for (table, words) in tables.iter_mut().zip(split_into_words(level, values)) {
                table[vector] = words;
            }
        }
        let groups = scores.as_chunks_mut::<LANES>().0;
        for (scores, &leaves) in groups.iter_mut().zip(leaves.0.as_chunks::<LANES>().0) {
            let leaves = avx512bw._mm512_cvtepu8_epi16(cast(leaves));
            let leaves = avx512f._mm512_permutexvar_epi32(cast(ROW_PAIRS), leaves);
            let mut words = [leaves; 4];
            for (words, table) in words.iter_mut().zip(&tables) {
                *words = look_up(level, table, leaves);
            }
            for (scores, values) in scores.as_chunks_mut::<8>().0.iter_mut().zip(join(level, words))
            {
                *scores = cast(avx512f._mm512_add_pd(cast(*scores), cast(values)));
            }
        }
        groups.len() * LANES
    }

    /// The first word of every value, then the second, and so on.
    #[inline(always)]
    fn split_into_words(level: V4, values: [f64; LANES]) -> [__m512i; 4] {
        const EVEN: [u16; LANES] = [
            0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 32, 34, 36, 38, 40, 42, 44,
            46, 48, 50, 52, 54, 56, 58, 60, 62,
        ];
        let avx = level.avx512bw;
        let (even, odd) = (cast(EVEN), avx._mm512_add_epi16(cast(EVEN), cast([1u16; LANES])));
        let mut words: [__m512i; 4] = cast(values);
        for _ in 0..2 {
            let [a, b, c, d] = words;
            words = [
                avx._mm512_permutex2var_epi16(a, even, b),
                avx._mm512_permutex2var_epi16(c, even, d),
                avx._mm512_permutex2var_epi16(a, odd, b),
                avx._mm512_permutex2var_epi16(c, odd, d),
            ];
        }
        words
    }

    #[inline(always)]
    fn look_up<const N: usize>(level: V4, table: &[__m512i; N], leaves: __m512i) -> __m512i {
        let avx = level.avx512bw;
        if N == 1 {
            return avx._mm512_permutexvar_epi16(leaves, table[0]);
        }
        let mut found = *table;
        for pair in 0..N / 2 {
            found[pair] =
                avx._mm512_permutex2var_epi16(table[2 * pair], leaves, table[2 * pair + 1]);
        }
        for step in 1..N.ilog2() {
            let is_high = avx._mm512_test_epi16_mask(leaves, cast([32u16 << step; LANES]));
            for pair in 0..N >> (step + 1) {
                found[pair] =
                    avx._mm512_mask_blend_epi16(is_high, found[2 * pair], found[2 * pair + 1]);
            }
        }
        found[0]
    }

    /// Joins the four words of each row's value.
    #[inline(always)]
    fn join(level: V4, [a, b, c, d]: [__m512i; 4]) -> [__m512i; 4] {
        let V4 { avx512f, avx512bw, .. } = level;
        let low = [avx512bw._mm512_unpacklo_epi16(a, b), avx512bw._mm512_unpackhi_epi16(a, b)];
        let high = [avx512bw._mm512_unpacklo_epi16(c, d), avx512bw._mm512_unpackhi_epi16(c, d)];
        [
            avx512f._mm512_unpacklo_epi32(low[0], high[0]),
            avx512f._mm512_unpackhi_epi32(low[0], high[0]),
            avx512f._mm512_unpacklo_epi32(low[1], high[1]),
            avx512f._mm512_unpackhi_epi32(low[1], high[1]),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_simd_level_adds_every_bit_of_the_leaf_value() {
        for count in [1, 2, 31, 32, 33, 64, 65, 100, 128, 129, 255, 256] {
            let values = Vec::from_iter((0..count).map(|leaf| (leaf as f64 + 0.1).sin()));
            let leaves = BlockBins(std::array::from_fn(|row| ((row * 37 + row / 9) % count) as u8));
            for (rows, simd) in [512, 509, 31]
                .into_iter()
                .flat_map(|rows| Simd::supported().into_iter().map(move |simd| (rows, simd)))
            {
                let mut scores = Vec::from_iter((0..rows).map(|row| row as f64 / 1e3));
                let expected = scores.iter().zip(leaves.0);
                let expected =
                    Vec::from_iter(expected.map(|(score, leaf)| score + values[usize::from(leaf)]));
                add_leaf_values(&values, &leaves, simd, &mut scores);
                assert_eq!(scores, expected, "{count} leaves, SIMD {}", simd.name());
            }
        }
    }
}
