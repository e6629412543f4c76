//! Kernels for tables of bytes, such as images and bins.

use tabmill_base::Simd;

/// The side of the square that is transposed at a time.
pub(crate) const TILE: usize = 16;

/// Writes byte `b` of `line(l)` to `out[b * lines + l]`, for so many `lines` of equal length.
pub(crate) fn transpose<'a>(
    line: impl Fn(usize) -> &'a [u8],
    lines: usize,
    out: &mut [u8],
    #[allow(unused_variables)] simd: Simd,
) {
    let Some(length) = out.len().checked_div(lines) else { return };
    #[cfg(target_arch = "x86_64")]
    if let Some(level) = simd.avx2().filter(|_| lines.min(length) >= TILE) {
        // The last tile overlaps the one before it.
        let starts = |end: usize| (0..end).step_by(TILE).map(move |start| start.min(end - TILE));
        for first_line in starts(lines) {
            for first_byte in starts(length) {
                let mut tile = [[0; TILE]; TILE];
                for (offset, bytes) in tile.iter_mut().enumerate() {
                    bytes.copy_from_slice(&line(first_line + offset)[first_byte..][..TILE]);
                }
                for (offset, bytes) in transpose_tile(tile, level).iter().enumerate() {
                    out[(first_byte + offset) * lines + first_line..][..TILE]
                        .copy_from_slice(bytes);
                }
            }
        }
        return;
    }
    for index in 0..lines {
        out.chunks_exact_mut(lines).zip(line(index)).for_each(|(out, &byte)| out[index] = byte);
    }
}

/// Interleaving the two halves four times transposes a tile.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn transpose_tile(tile: [[u8; TILE]; TILE], level: pulp::x86::V3) -> [[u8; TILE]; TILE] {
    let mut lines: [std::arch::x86_64::__m128i; TILE] = bytemuck::cast(tile);
    for _ in 0..TILE.ilog2() {
        let before = lines;
        for line in 0..TILE / 2 {
            let (first, second) = (before[line], before[line + TILE / 2]);
            lines[2 * line] = level.sse2._mm_unpacklo_epi8(first, second);
            lines[2 * line + 1] = level.sse2._mm_unpackhi_epi8(first, second);
        }
    }
    bytemuck::cast(lines)
}

/// Replaces each byte by its entry in `table`.
pub(crate) fn look_up(table: &[u8; 256], bytes: &mut [u8], #[allow(unused_variables)] simd: Simd) {
    #[cfg(target_arch = "x86_64")]
    let bytes = match simd.avx512() {
        None => bytes,
        Some(level) => {
            let (vectors, rest) = bytes.as_chunks_mut();
            simd.run(
                #[inline(always)]
                || {
                    for bytes in vectors {
                        look_up_avx512(table, bytes, level);
                    }
                },
            );
            rest
        }
    };
    bytes.iter_mut().for_each(|byte| *byte = table[usize::from(*byte)]);
}

/// A byte's upper seven bits pick a pair of entries, and its lowest bit one of those.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn look_up_avx512(table: &[u8; 256], bytes: &mut [u8; 64], level: pulp::x86::V4) {
    use bytemuck::cast;
    let avx = level.avx512bw;
    let [first, second, third, fourth] = cast::<_, [_; 4]>(*table);
    for half in bytes.as_chunks_mut::<32>().0 {
        let words = avx._mm512_cvtepu8_epi16(cast(*half));
        let indices = avx._mm512_srli_epi16::<1>(words);
        let pairs = avx._mm512_mask_blend_epi16(
            avx._mm512_test_epi16_mask(words, cast([128u16; 32])),
            avx._mm512_permutex2var_epi16(first, indices, second),
            avx._mm512_permutex2var_epi16(third, indices, fourth),
        );
        let is_odd = avx._mm512_test_epi16_mask(words, cast([1u16; 32]));
        let entries = avx._mm512_mask_blend_epi16(is_odd, pairs, avx._mm512_srli_epi16::<8>(pairs));
        *half = cast(avx._mm512_cvtepi16_epi8(entries));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_simd_level_transposes_any_shape() {
        for (lines, length) in [(1, 40), (40, 15), (16, 16), (17, 50), (100, 33)] {
            let bytes = Vec::from_iter((0..lines * length).map(|cell| (cell * cell / 7) as u8));
            let cell = |index: usize| bytes[index % lines * length + index / lines];
            for simd in Simd::supported() {
                let mut out = vec![0; bytes.len()];
                transpose(|line| &bytes[line * length..][..length], lines, &mut out, simd);
                assert_eq!(out, Vec::from_iter((0..bytes.len()).map(cell)));
            }
        }
    }

    #[test]
    fn every_simd_level_looks_up_every_byte() {
        let table: [u8; 256] = std::array::from_fn(|byte| (byte * 37 + 5) as u8);
        for simd in Simd::supported() {
            let mut bytes = Vec::from_iter((0..=u8::MAX).cycle().take(300));
            look_up(&table, &mut bytes, simd);
            assert!(bytes.iter().eq(table.iter().cycle().take(300)));
        }
    }
}
