//! Prediction for a symmetric tree: one comparison for each level, whose bits index a table.
//!
//! It serves any tree that has at most eight different conditions, so the file need not say how
//! the tree was grown.

use tabmill_base::Simd;

use super::sweep::{BLOCK_ROWS, BlockBins};
use super::walk::Walker;
use crate::rule::{BinSet, Rule, Threshold};
use crate::tree::{Linked, Tree};

const MOST_LEVELS: usize = u8::BITS as usize;

pub struct Levels {
    /// Each one's column and rule, and the bins that go right. The first gives the highest bit.
    conditions: Vec<(usize, Rule, BinSet)>,
    values: Vec<f64>,
}

impl Levels {
    /// `None` for a tree that has too many conditions, or repeats none.
    pub fn new(tree: &Tree, walker: &Walker) -> Option<Self> {
        let mut conditions = Vec::<(usize, Rule, BinSet)>::new();
        let mut of_split = Vec::new();
        for split in &tree.splits {
            let column = split.column as usize;
            let known = conditions.iter().rposition(|own| (own.0, own.1) == (column, split.rule));
            of_split.push(known.unwrap_or(conditions.len()));
            if known.is_none() {
                (conditions.len() < MOST_LEVELS)
                    .then(|| conditions.push((column, split.rule, split.rule.to_set())))?;
            }
        }
        let (root, links) = walker.links();
        let links: Vec<_> = links.collect();
        let value = |index: usize| {
            let mut link = root;
            loop {
                match link {
                    Linked::Split(own) => {
                        link = links[own][index >> (conditions.len() - 1 - of_split[own]) & 1]
                    }
                    Linked::Leaf(leaf) => return tree.values[leaf],
                }
            }
        };
        let values = (conditions.len() < tree.splits.len())
            .then(|| (0..1 << conditions.len()).map(value).collect())?;
        Some(Self { conditions, values })
    }

    /// For the row that has these bins.
    #[inline]
    pub fn value(&self, bins: &[u8]) -> f64 {
        let bit = |index: usize, own: &(usize, Rule, BinSet)| {
            2 * index + usize::from(own.2.contains(bins[own.0]))
        };
        self.values[self.conditions.iter().fold(0, bit)]
    }

    /// Adds each row's leaf value to its score.
    pub fn add_values(&self, columns: &[BlockBins], simd: Simd, scores: &mut [f64]) {
        simd.run(
            #[inline(always)]
            || {
                let mut indices = BlockBins([0; BLOCK_ROWS]);
                for &(column, rule, set) in &self.conditions {
                    let bins = &columns[column].0;
                    if let Rule::Above { bin, missing_right } = rule {
                        let threshold = Threshold::new(bin, missing_right);
                        for (index, &bin) in indices.0.iter_mut().zip(bins) {
                            *index = (*index << 1) | u8::from(threshold.goes_right(bin));
                        }
                        continue;
                    }
                    for (indices, &bins) in
                        indices.0.as_chunks_mut::<32>().0.iter_mut().zip(bins.as_chunks().0)
                    {
                        for (index, side) in indices.iter_mut().zip(set.sides(bins, simd)) {
                            *index = (*index << 1) | (side & 1);
                        }
                    }
                }
                for (score, &index) in scores.iter_mut().zip(&indices.0) {
                    *score += self.values[usize::from(index)];
                }
            },
        );
    }
}
