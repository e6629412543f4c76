//! Batch prediction without following any path.
//!
//! Each row of a block carries its leaf number in one byte, and every split is applied to all rows
//! in the order in which the tree was grown. That is far more comparisons than a walk, but they are
//! done 32 or 64 at a time with no branch and no scattered load. The cost grows with the leaves,
//! and a byte numbers only 256, so larger trees are walked.

use tabmill_base::Simd;

use crate::tree::{BinSet, Rule, Threshold, Tree};

pub const BLOCK_ROWS: usize = 512;
pub const MOST_LEAVES: usize = 256;

/// One byte for each row of a block.
#[derive(Clone)]
#[repr(align(64))]
pub struct BlockBins(pub [u8; BLOCK_ROWS]);

/// Adds each row's leaf value to its score.
pub fn add_values(tree: &Tree, columns: &[BlockBins], simd: Simd, scores: &mut [f64]) {
    simd.run(
        #[inline(always)]
        || {
            let mut leaves = BlockBins([0; BLOCK_ROWS]);
            for (split, right) in tree.splits.iter().zip(1..=u8::MAX) {
                let (bins, leaf) = (&columns[split.column as usize], split.leaf as u8);
                match &split.rule {
                    Rule::Above { bin, missing_right } => {
                        let threshold = Threshold::new(*bin, *missing_right);
                        move_rows(&mut leaves, bins, [leaf, right], |bin| {
                            threshold.goes_right(bin)
                        });
                    }
                    Rule::Among(set) => {
                        move_rows_among(&mut leaves, bins, [leaf, right], set, simd)
                    }
                }
            }
            scores
                .iter_mut()
                .zip(&leaves.0)
                .for_each(|(score, &leaf)| *score += tree.values[usize::from(leaf)]);
        },
    );
}

#[inline(always)]
fn move_rows(
    leaves: &mut BlockBins,
    bins: &BlockBins,
    [from, to]: [u8; 2],
    goes_right: impl Fn(u8) -> bool,
) {
    for (leaf, &bin) in leaves.0.iter_mut().zip(&bins.0) {
        // The new leaf has the highest number so far, and a maximum is cheaper than a blend.
        *leaf = (*leaf).max(if (*leaf == from) & goes_right(bin) { to } else { 0 });
    }
}

#[inline(always)]
#[allow(unused_variables)]
fn move_rows_among(
    leaves: &mut BlockBins,
    bins: &BlockBins,
    ends: [u8; 2],
    set: &BinSet,
    simd: Simd,
) {
    #[cfg(target_arch = "x86_64")]
    if let Some(level) = simd.avx2() {
        return move_rows_among_avx2(level, leaves, bins, ends, set);
    }
    move_rows(leaves, bins, ends, |bin| set.contains(bin));
}

/// Looks 32 bins up in the set at once: byte shuffles pick the set's byte, and then its bit.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn move_rows_among_avx2(
    level: pulp::x86::V3,
    leaves: &mut BlockBins,
    bins: &BlockBins,
    ends: [u8; 2],
    set: &BinSet,
) {
    use bytemuck::cast;
    let (avx, avx2) = (level.avx, level.avx2);
    let splat = |byte: u8| avx._mm256_set1_epi8(byte as i8);
    let halves: [[u8; 16]; 2] = cast(set.0);
    let (low, high) = (cast([halves[0]; 2]), cast([halves[1]; 2]));
    let bits = cast([[1u8, 2, 4, 8, 16, 32, 64, 128]; 4]);
    for (leaves, &bins) in
        leaves.0.as_chunks_mut::<32>().0.iter_mut().zip(bins.0.as_chunks::<32>().0)
    {
        let bins = cast(bins);
        let place = avx2._mm256_and_si256(avx2._mm256_srli_epi16::<3>(bins), splat(15));
        let (low, high) =
            (avx2._mm256_shuffle_epi8(low, place), avx2._mm256_shuffle_epi8(high, place));
        let byte = avx2._mm256_blendv_epi8(low, high, bins);
        let bit = avx2._mm256_shuffle_epi8(bits, avx2._mm256_and_si256(bins, splat(7)));
        let goes_right = avx2._mm256_cmpeq_epi8(avx2._mm256_and_si256(byte, bit), bit);
        let moves = avx2
            ._mm256_and_si256(goes_right, avx2._mm256_cmpeq_epi8(cast(*leaves), splat(ends[0])));
        *leaves =
            cast(avx2._mm256_max_epu8(cast(*leaves), avx2._mm256_and_si256(moves, splat(ends[1]))));
    }
}
