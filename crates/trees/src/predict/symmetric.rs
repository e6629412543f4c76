//! Prediction for a symmetric tree: one comparison for each level, whose bits index a table.
//!
//! This works for any tree with at most eight distinct conditions, so the model file need not say
//! how the tree was grown.

use tabmill_base::Simd;

use super::sweep::{BLOCK_ROWS, BlockBins, add_leaf_values};
use crate::tree::linked::LinkedTree;
use crate::tree::rule::{BinSet, SplitRule, Threshold};
use crate::tree::{NodeRef, Tree};

const MAX_LEVELS: usize = u8::BITS as usize;

struct Condition {
    column: usize,
    rule: SplitRule,
    /// The bins that go right.
    right: BinSet,
}

pub struct SymmetricTree {
    /// The tree's distinct conditions. The first gives the highest bit of the index.
    conditions: Vec<Condition>,
    /// The leaf value for each combination of the conditions' outcomes.
    values: Vec<f64>,
}

impl SymmetricTree {
    /// `None` for a tree that has too many conditions, or repeats none.
    pub fn new(tree: &Tree, linked: &LinkedTree) -> Option<Self> {
        let mut conditions = Vec::<Condition>::new();
        let mut condition_of_split = Vec::new();
        for split in &tree.splits {
            let column = split.column as usize;
            let known = conditions
                .iter()
                .rposition(|other| other.column == column && other.rule == split.rule);
            condition_of_split.push(known.unwrap_or(conditions.len()));
            if known.is_none() {
                (conditions.len() < MAX_LEVELS).then(|| {
                    conditions.push(Condition {
                        column,
                        rule: split.rule,
                        right: split.rule.to_set(),
                    })
                })?;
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

    /// The tree's value for the row that has these bins.
    #[inline]
    pub fn value(&self, bins: &[u8]) -> f64 {
        let bit = |index: usize, condition: &Condition| {
            2 * index + usize::from(condition.right.contains(bins[condition.column]))
        };
        self.values[self.conditions.iter().fold(0, bit)]
    }

    /// Adds each row's leaf value to its score.
    pub fn add_values(&self, columns: &[BlockBins], simd: Simd, scores: &mut [f64]) {
        simd.run(
            #[inline(always)]
            || {
                let mut indices = BlockBins([0; BLOCK_ROWS]);
                for &Condition { column, rule, right: set } in &self.conditions {
                    let bins = &columns[column].0;
                    if let SplitRule::Above { bin, missing_right } = rule {
                        let threshold = Threshold::new(bin, missing_right);
                        for (index, &bin) in indices.0.iter_mut().zip(bins) {
                            *index = (*index << 1) | u8::from(threshold.goes_right(bin));
                        }
                        continue;
                    }
                    for (indices, &bins) in
                        indices.0.as_chunks_mut::<32>().0.iter_mut().zip(bins.as_chunks().0)
                    {
                        for (index, side) in indices.iter_mut().zip(set.right_mask(bins, simd)) {
                            *index = (*index << 1) | (side & 1);
                        }
                    }
                }
                add_leaf_values(&self.values, &indices, scores);
            },
        );
    }
}
