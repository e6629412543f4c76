//! A tree as the list of its splits, in the order in which they were made.
//!
//! A tree starts as leaf 0. Split number `k` divides an existing leaf: the rows that go left keep
//! its number, and those that go right become leaf `k + 1`. So no list can describe a cycle.

pub mod derived;
pub mod linked;
pub mod rule;

use self::rule::SplitRule;

pub const MAX_LEAVES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Split {
    pub leaf: u32,
    pub column: u32,
    pub rule: SplitRule,
}

/// A node of a finished tree: the index of a split or of a leaf.
#[derive(Clone, Copy)]
pub enum NodeRef {
    Split(usize),
    Leaf(usize),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tree {
    pub splits: Vec<Split>,
    /// What each leaf adds to the score; one more than there are splits.
    pub values: Vec<f64>,
    /// How many rows each leaf was grown on.
    pub rows: Vec<f64>,
    /// The sample weight in each leaf, where the mean row weighs 1. Empty if rows are unweighted.
    pub weights: Vec<f64>,
    /// The loss reduction of each split, in a unit that all trees of a model share.
    pub gains: Vec<f64>,
}

/// For each split, the sum of a per-leaf quantity over all leaves below it.
pub fn subtree_sums(leaves: &[f64], links: &[[NodeRef; 2]]) -> Vec<f64> {
    let mut sums = vec![0.0; links.len()];
    for (split, sides) in links.iter().enumerate().rev() {
        let of_side = |side: &NodeRef| match *side {
            NodeRef::Split(child) => sums[child],
            NodeRef::Leaf(leaf) => leaves[leaf],
        };
        sums[split] = sides.iter().map(of_side).sum();
    }
    sums
}

impl Tree {
    /// The weight of the rows that each leaf was grown on.
    pub fn leaf_weights(&self) -> &[f64] {
        if self.weights.is_empty() { &self.rows } else { &self.weights }
    }

    /// The leaf of a row, straight from the definition above. Tests compare each predictor with it.
    #[cfg(test)]
    pub fn leaf(&self, bin: impl Fn(usize) -> u8) -> usize {
        self.splits.iter().enumerate().fold(0, |leaf, (k, split)| {
            let moves =
                leaf == split.leaf as usize && split.rule.goes_right(bin(split.column as usize));
            if moves { k + 1 } else { leaf }
        })
    }
}
