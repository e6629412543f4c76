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
            for (score, &leaf) in scores.iter_mut().zip(&leaves.0) {
                *score += tree.values[usize::from(leaf)];
            }
        },
    );
}
