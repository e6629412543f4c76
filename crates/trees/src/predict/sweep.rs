//! Batch prediction without following any path.
//!
//! The rows of a block that are in a leaf, or that pass a condition, are a mask of one bit each. The
//! splits are applied in the order in which the tree was grown, each to all rows by two bitwise
//! operations. The cost grows with the number of leaves, and a byte can number only 256, so larger
//! trees are traversed instead.

use std::collections::HashMap;

use tabmill_base::{Simd, prefetch};

use super::block::{BLOCK_ROWS, BlockBins};
use super::leaf_values::add_leaf_values;
use crate::tree::Tree;
use crate::tree::rule::{BinSet, SplitRule, Threshold};

const MAX_LEAVES: usize = 256;
const WORD_ROWS: usize = u64::BITS as usize;

/// One bit for each row of a block.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct RowMask([u64; BLOCK_ROWS / WORD_ROWS]);

/// One thread's masks for a block.
#[derive(Default)]
pub struct Masks {
    /// The rows that go right: for the current tree's sets of levels, and then for each threshold.
    conditions: Vec<RowMask>,
    leaves: Vec<RowMask>,
}

/// The distinct thresholds of all swept trees. Each is evaluated once for a block.
#[derive(Default)]
pub struct Thresholds {
    /// The column and the threshold of each.
    list: Vec<(u32, Threshold)>,
    positions: HashMap<(u32, Threshold), u32>,
}

pub struct SweptTree {
    /// For each split, the leaf that it divides and its position in [`Masks::conditions`].
    splits: Vec<(u8, u32)>,
    /// The column and the set of each categorical split. Trees seldom share these.
    sets: Vec<(u32, BinSet)>,
}

impl Thresholds {
    fn position(&mut self, threshold: (u32, Threshold)) -> u32 {
        *self.positions.entry(threshold).or_insert_with(|| {
            self.list.push(threshold);
            (MAX_LEAVES + self.list.len() - 1) as u32
        })
    }

    /// Prepares the `masks` for a new block.
    pub fn evaluate(&self, columns: &[BlockBins], simd: Simd, masks: &mut Masks) {
        masks.leaves.resize(MAX_LEAVES, RowMask::default());
        masks.conditions.resize(MAX_LEAVES + self.list.len(), RowMask::default());
        simd.run(
            #[inline(always)]
            || {
                for (mask, &(column, threshold)) in
                    masks.conditions[MAX_LEAVES..].iter_mut().zip(&self.list)
                {
                    for (word, bins) in mask.0.iter_mut().zip(words_of(columns, column)) {
                        *word = threshold.right_bits(bins, simd);
                    }
                }
            },
        );
    }
}

#[inline(always)]
pub fn words_of(columns: &[BlockBins], column: u32) -> &[[u8; WORD_ROWS]] {
    columns[column as usize].0.as_chunks().0
}

/// Starts loading every cache line of `items`.
#[inline(always)]
pub fn prefetch_all<T>(items: &[T]) {
    for index in (0..items.len()).step_by((64 / size_of::<T>()).max(1)) {
        prefetch::<false>(items, index);
    }
}

impl SweptTree {
    /// `None` for a tree that has too many leaves.
    pub fn new(tree: &Tree, thresholds: &mut Thresholds) -> Option<Self> {
        if tree.values.len() > MAX_LEAVES {
            return None;
        }
        let mut sets = Vec::new();
        let splits = tree.splits.iter().map(|split| {
            let condition = match split.rule {
                SplitRule::Above { bin, missing_right } => {
                    thresholds.position((split.column, Threshold::new(bin, missing_right)))
                }
                SplitRule::Among(set) => {
                    sets.push((split.column, set));
                    sets.len() as u32 - 1
                }
            };
            (split.leaf as u8, condition)
        });
        Some(Self { splits: splits.collect(), sets })
    }

    /// Starts loading the tree and its leaf `values` into the cache.
    #[inline(always)]
    pub fn prefetch(&self, values: &[f64]) {
        prefetch_all(&self.splits);
        prefetch_all(&self.sets);
        prefetch_all(values);
    }

    /// Adds each row's leaf value to its score. The thresholds must have been evaluated.
    pub fn add_values(
        &self,
        values: &[f64],
        columns: &[BlockBins],
        masks: &mut Masks,
        simd: Simd,
        scores: &mut [f64],
    ) {
        simd.run(
            #[inline(always)]
            || {
                self.find_leaves(columns, masks, simd);
                let leaves = leaf_numbers(&mut masks.leaves[..values.len()], simd);
                add_leaf_values(values, &leaves, simd, scores);
            },
        );
    }

    #[inline(always)]
    fn find_leaves(&self, columns: &[BlockBins], masks: &mut Masks, simd: Simd) {
        let conditions = &mut masks.conditions[..];
        let leaves = &mut masks.leaves[..MAX_LEAVES];
        for (mask, &(column, set)) in conditions.iter_mut().zip(&self.sets) {
            for (word, bins) in mask.0.iter_mut().zip(words_of(columns, column)) {
                *word = set.right_bits(bins, simd);
            }
        }
        leaves[0].0.fill(u64::MAX);
        for (&(leaf, condition), right) in self.splits.iter().zip(1..MAX_LEAVES) {
            let (rows, passes) = (leaves[usize::from(leaf)], conditions[condition as usize]);
            let moved = rows.combine(passes, |rows, passes| rows & passes);
            leaves[usize::from(leaf)] = rows.combine(moved, |rows, moved| rows ^ moved);
            leaves[right] = moved;
        }
    }
}

impl RowMask {
    #[inline(always)]
    fn combine(mut self, other: Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        for word in 0..self.0.len() {
            self.0[word] = operation(self.0[word], other.0[word]);
        }
        self
    }
}

/// The number of each row's leaf. Folding the upper half of the `leaves` onto the lower one gives
/// the rows whose number has the highest bit, and leaves the same problem with one bit fewer.
#[inline(always)]
fn leaf_numbers(mut leaves: &mut [RowMask], simd: Simd) -> BlockBins {
    let mut numbers = BlockBins([0; BLOCK_ROWS]);
    while leaves.len() > 1 {
        let bit = leaves.len().next_power_of_two() / 2;
        let upper;
        (leaves, upper) = leaves.split_at_mut(bit);
        let mut has_bit = RowMask::default();
        for (low, &high) in leaves.iter_mut().zip(&*upper) {
            *low = low.combine(high, |low, high| low | high);
            has_bit = has_bit.combine(high, |found, high| found | high);
        }
        for (numbers, rows) in numbers.0.as_chunks_mut().0.iter_mut().zip(has_bit.0) {
            add_where(numbers, rows, bit as u8, simd);
        }
    }
    numbers
}

/// Adds `bit` to the `numbers` of the `rows` in a mask.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn add_where(numbers: &mut [u8; WORD_ROWS], rows: u64, bit: u8, simd: Simd) {
    use bytemuck::cast;
    #[cfg(target_arch = "x86_64")]
    if let Some(level) = simd.avx512() {
        let before = cast(*numbers);
        *numbers = cast(level.avx512bw._mm512_mask_add_epi8(before, rows, before, cast([bit; 64])));
        return;
    }
    // Each of eight bytes gets a copy of the byte of the mask that has its bit.
    let mut copies = [[0; 8]; 8];
    for (copies, byte) in copies.iter_mut().zip(rows.to_le_bytes()) {
        *copies = [byte; 8];
    }
    let [copies, selectors]: [[u8; WORD_ROWS]; 2] =
        cast([copies, [[1u8, 2, 4, 8, 16, 32, 64, 128]; 8]]);
    for row in 0..WORD_ROWS {
        numbers[row] |= if copies[row] & selectors[row] == 0 { 0 } else { bit };
    }
}
