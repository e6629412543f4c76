//! Prediction for a symmetric tree: one comparison for each level, whose bits index a table.
//!
//! This works for any tree with at most eight distinct conditions, so the model file need not say
//! how the tree was grown.

use tabmill_base::Simd;

use super::block::{BLOCK_ROWS, BlockBins};
use super::leaf_values::add_leaf_values;
use super::sweep::prefetch_all;
use crate::tree::linked::LinkedTree;
use crate::tree::rule::{SplitRule, Threshold};
use crate::tree::{NodeRef, Tree};

pub const MAX_LEVELS: usize = u8::BITS as usize;

#[derive(Clone, Copy, PartialEq)]
pub struct Condition {
    pub column: u32,
    pub rule: SplitRule,
}

pub struct SymmetricTree {
    /// The tree's distinct conditions. The first gives the highest bit of the index.
    pub conditions: Vec<Condition>,
    /// The leaf value for each combination of the conditions' outcomes.
    pub values: Vec<f64>,
}

impl SymmetricTree {
    /// `None` for a tree that has too many conditions, or repeats none.
    pub fn new(tree: &Tree, linked: &LinkedTree) -> Option<Self> {
        let mut conditions = Vec::<Condition>::new();
        let mut condition_of_split = Vec::new();
        for split in &tree.splits {
            let condition = Condition { column: split.column, rule: split.rule };
            let known = conditions.iter().rposition(|other| *other == condition);
            condition_of_split.push(known.unwrap_or(conditions.len()));
            if known.is_none() {
                (conditions.len() < MAX_LEVELS).then(|| conditions.push(condition))?;
            }
        }
        let (root, links) = linked.links();
        let links: Vec<_> = links.collect();
        let value = |index: usize| {
            let mut link = root;
            loop {
                match link {
                    NodeRef::Split(split) => {
                        link = links[split]
                            [index >> (conditions.len() - 1 - condition_of_split[split]) & 1]
                    }
                    NodeRef::Leaf(leaf) => return tree.values[leaf],
                }
            }
        };
        let values = (conditions.len() < tree.splits.len())
            .then(|| (0..1 << conditions.len()).map(value).collect())?;
        Some(Self { conditions, values })
    }

    /// Starts loading the tree into the cache.
    #[inline(always)]
    pub fn prefetch(&self) {
        prefetch_all(&self.conditions);
        prefetch_all(&self.values);
    }

    /// Adds each row's leaf value to its score.
    pub fn add_values(&self, columns: &[BlockBins], simd: Simd, scores: &mut [f64]) {
        simd.run(
            #[inline(always)]
            || {
                #[cfg(target_arch = "x86_64")]
                if simd.avx512().is_some() {
                    let indices = self.indices_by_masks(columns, simd);
                    return add_leaf_values(&self.values, &indices, simd, scores);
                }
                add_leaf_values(&self.values, &self.indices(columns, simd), simd, scores);
            },
        );
    }

    /// Each row's index into the values.
    #[inline(always)]
    fn indices(&self, columns: &[BlockBins], simd: Simd) -> BlockBins {
        let mut indices = BlockBins([0; BLOCK_ROWS]);
        for &Condition { column, rule } in &self.conditions {
            let bins = &columns[column as usize].0;
            match rule {
                SplitRule::Above { bin, missing_right } => {
                    let threshold = Threshold::new(bin, missing_right);
                    for (index, &bin) in indices.0.iter_mut().zip(bins) {
                        *index = (*index << 1) | u8::from(threshold.goes_right(bin));
                    }
                }
                SplitRule::Among(set) => {
                    let parts = indices.0.as_chunks_mut::<32>().0.iter_mut();
                    for (indices, &bins) in parts.zip(bins.as_chunks().0) {
                        for (index, side) in indices.iter_mut().zip(set.right_mask(bins, simd)) {
                            *index = (*index << 1) | (side & 1);
                        }
                    }
                }
            }
        }
        indices
    }

    /// [`Self::indices`] for AVX-512, where a comparison gives a mask and a block fits the registers.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn indices_by_masks(&self, columns: &[BlockBins], simd: Simd) -> BlockBins {
        use super::sweep::{add_where, words_of};
        let mut indices = [[0; 64]; BLOCK_ROWS / 64];
        for (level, Condition { column, rule }) in self.conditions.iter().rev().enumerate() {
            let (bins, bit) = (words_of(columns, *column), 1 << level);
            macro_rules! add_bit_where {
                ($condition:expr) => {
                    for (indices, bins) in indices.iter_mut().zip(bins) {
                        add_where(indices, $condition.right_bits(bins, simd), bit, simd);
                    }
                };
            }
            match *rule {
                // The usual case has a loop of its own, which needs no subtraction.
                SplitRule::Above { bin, missing_right: false } => {
                    add_bit_where!(Threshold::new(bin, false))
                }
                SplitRule::Above { bin, .. } => add_bit_where!(Threshold::new(bin, true)),
                SplitRule::Among(set) => add_bit_where!(set),
            }
        }
        BlockBins(bytemuck::cast(indices))
    }
}
