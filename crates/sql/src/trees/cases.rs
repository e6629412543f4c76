//! Writes each tree as a `CASE`, for databases that evaluate one row at a time.
//!
//! A `CASE` takes one path down the tree as its list of `WHEN`s, and nests only the branches that
//! leave that path. So even a deep tree is nested no deeper than the logarithm of its leaves.

use std::fmt::Write;

use super::ensemble::{BinRule, Binned, Branch, Ensemble};
use crate::builder::{Builder, Scalar};
use crate::dialect::Dialect;
use crate::layers::MAX_NESTING;

/// The trees of one expression. Each adds one to its depth.
const TREES_PER_SUM: usize = 50;
/// A sum's parentheses, a condition's, and one pair to spare take the rest.
const MAX_CASES: usize = MAX_NESTING - 3;

struct Writer<'w> {
    dialect: Dialect,
    ensemble: &'w Ensemble,
    binned: &'w Binned,
    /// For each split, how deeply the `CASE`s of its subtree nest.
    nesting: Vec<usize>,
}

pub fn write(
    builder: &mut Builder,
    ensemble: &Ensemble,
    binned: &Binned,
    roots: &[Vec<usize>],
) -> Vec<Scalar> {
    let nesting = ensemble.measure(|[a, b]| a.max(b).max(a.min(b) + 1));
    let writer = Writer { dialect: builder.dialect, ensemble, binned, nesting };
    let mut sum = |roots: &Vec<usize>| {
        let parts = roots.chunks(TREES_PER_SUM).map(|roots| {
            let mut text = String::new();
            for (index, &root) in roots.iter().enumerate() {
                text.push_str(if index == 0 { "(" } else { "\n      + " });
                writer.value(Branch::Split(root), &mut text);
            }
            builder.scalar(text + ")")
        });
        let parts = Vec::from_iter(parts);
        builder.sum(&parts)
    };
    roots.iter().map(&mut sum).collect()
}

impl Writer<'_> {
    fn value(&self, branch: Branch, out: &mut String) {
        match branch {
            Branch::Leaf(leaf) => {
                out.push_str(&self.dialect.double(self.ensemble.leaf_values[leaf]))
            }
            Branch::Split(_) => {
                out.push_str("CASE");
                let last = self.path(branch, "", out);
                out.push_str(" ELSE ");
                self.value(last, out);
                out.push_str(" END");
            }
        }
    }

    /// Writes a `WHEN` for each branch that leaves the path, and returns the leaf at its end. Every
    /// condition starts with `prefix`.
    fn path(&self, mut branch: Branch, prefix: &str, out: &mut String) -> Branch {
        while let Branch::Split(split) = branch {
            let branches = self.ensemble.splits[split].branches;
            let side = usize::from(branches[1].of(&self.nesting) < branches[0].of(&self.nesting));
            let condition = format!("{prefix}{}", self.condition(split, side == 1));
            let mut leaving = branches[side];
            if leaving.of(&self.nesting) >= MAX_CASES {
                // Its own path joins this one.
                leaving = self.path(leaving, &format!("{condition} AND "), out);
            }
            let _ = write!(out, " WHEN {condition} THEN ");
            self.value(leaving, out);
            branch = branches[1 - side];
        }
        branch
    }

    /// The condition that a row takes the second branch of `split`, or else the first.
    fn condition(&self, split: usize, is_second: bool) -> String {
        let (column, rule) = &self.binned.rules[split];
        let bin = self.binned.columns[*column];
        match rule {
            BinRule::Above(last) => format!("{bin} {} {last}", if is_second { ">" } else { "<=" }),
            // For each `IN`, SQLite would build a temporary index.
            BinRule::Table(table) => {
                let digit = |&side: &bool| if side == is_second { '1' } else { '0' };
                let bits = String::from_iter(table.iter().map(digit));
                match self.dialect {
                    Dialect::Postgres => format!("get_bit(B'0{bits}', {bin}) = 1"),
                    _ => format!("substr('{bits}', {bin}, 1) = '1'"),
                }
            }
        }
    }
}
