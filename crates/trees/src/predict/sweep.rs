//! Batch prediction without following any path.
//!
//! Each row of a block carries its leaf number in one byte, and every split is applied to all rows
//! in the order in which the tree was grown. That is far more comparisons than a traversal, but
//! they are done 32 or 64 at a time with no branch and no scattered load. The cost grows with the
//! number of leaves, and a byte can index only 256, so larger trees are traversed instead.

use tabmill_base::Simd;

use crate::tree::Tree;
use crate::tree::rule::{SplitRule, Threshold};

pub const BLOCK_ROWS: usize = 512;
pub const MAX_LEAVES: usize = 256;

/// One byte for each row of a block.
#[derive(Clone)]
#[repr(align(64))]
pub struct BlockBins(pub [u8; BLOCK_ROWS]);

/// Adds each row's leaf value to its score.
pub fn add_values(tree: &Tree, columns: &[BlockBins], simd: Simd, scores: &mut [f64]) {
    simd.run(
        #[inline(always)]
        || {
            let leaves = find_leaves(tree, columns, simd);
            for (score, &leaf) in scores.iter_mut().zip(&leaves.0) {
                *score += tree.values[usize::from(leaf)];
            }
        },
    );
}

#[inline(always)]
fn find_leaves(tree: &Tree, columns: &[BlockBins], simd: Simd) -> BlockBins {
    #[cfg(target_arch = "x86_64")]
    if let Some(level) = simd.avx512() {
        return find_leaves_avx512(tree, columns, level);
    }
    let mut leaves = BlockBins([0; BLOCK_ROWS]);
    for (split, right) in tree.splits.iter().zip(1..=u8::MAX) {
        let bins = &columns[split.column as usize].0;
        let from = split.leaf as u8;
        // The new leaf has the highest number so far, and a maximum is cheaper than a
        // blend.
        let moved = |leaf: u8, goes_right: bool| {
            leaf.max(if (leaf == from) & goes_right { right } else { 0 })
        };
        match split.rule {
            SplitRule::Above { bin, missing_right } => {
                let threshold = Threshold::new(bin, missing_right);
                for (leaf, &bin) in leaves.0.iter_mut().zip(bins) {
                    *leaf = moved(*leaf, threshold.goes_right(bin));
                }
            }
            SplitRule::Among(set) => {
                for (leaves, &bins) in
                    leaves.0.as_chunks_mut::<32>().0.iter_mut().zip(bins.as_chunks().0)
                {
                    for (leaf, side) in leaves.iter_mut().zip(set.right_mask(bins, simd)) {
                        *leaf = moved(*leaf, side != 0);
                    }
                }
            }
        }
    }
    leaves
}

/// The leaves of a whole block stay in eight registers, and masks replace the blends.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn find_leaves_avx512(tree: &Tree, columns: &[BlockBins], level: pulp::x86::V4) -> BlockBins {
    use bytemuck::cast;
    let bytes = level.avx512bw;
    let mut leaves: [std::arch::x86_64::__m512i; BLOCK_ROWS / 64] = cast([0u8; BLOCK_ROWS]);
    for (split, right) in tree.splits.iter().zip(1..=u8::MAX) {
        let from = cast([split.leaf as u8; 64]);
        let right = cast([right; 64]);
        let vectors = leaves.iter_mut().zip(columns[split.column as usize].0.as_chunks::<64>().0);
        match split.rule {
            SplitRule::Above { bin, missing_right } => {
                let threshold = Threshold::new(bin, missing_right);
                for (leaves, &bins) in vectors {
                    let moving = threshold.right_bits_avx512(
                        bytes._mm512_cmpeq_epi8_mask(*leaves, from),
                        cast(bins),
                        level,
                    );
                    *leaves = bytes._mm512_mask_blend_epi8(moving, *leaves, right);
                }
            }
            SplitRule::Among(set) => {
                for (leaves, &bins) in vectors {
                    let moving = set.right_bits_avx512(
                        bytes._mm512_cmpeq_epi8_mask(*leaves, from),
                        cast(bins),
                        level,
                    );
                    *leaves = bytes._mm512_mask_blend_epi8(moving, *leaves, right);
                }
            }
        }
    }
    BlockBins(cast(leaves))
}
