//! Exact Shapley values of one tree, where a column that is left out sends a row both ways in the
//! shares of the training rows' weight (Lundberg, Erion and Lee 2018).
//!
//! On the path to a leaf, let `z` be the share of rows that pass a column's splits, and `o` be 1 if
//! this row does and else 0. The column gets `value * (o - z)` times the integral from 0 to 1 of the
//! other columns' product of `z + (o - z) t`. That is a polynomial, so Gauss-Legendre quadrature is
//! exact; and the products share their beginnings, so one pass down and one up serve all leaves.

use crate::rule::BinSet;
use crate::tree::{Linked, Tree, sums_of_splits};

/// One side of a split. Those of split `k` are numbered `2k` and `2k + 1`.
struct Branch {
    column: usize,
    /// The bins that go right at its split.
    right: BinSet,
    /// The branch that leads to its split, and the nearest above it on the same column.
    parent: Option<usize>,
    earlier: Option<usize>,
    /// `z`, for its column down to here.
    share: f64,
    /// Of the leaf that it ends in; 0 if it leads to a split.
    value: f64,
}

pub struct Shapley {
    branches: Vec<Branch>,
    /// Places and weights.
    quadrature: Vec<[f64; 2]>,
    /// The tree's mean value over its training rows.
    pub mean: f64,
}

/// Working space, with a run of the quadrature's length for each branch.
#[derive(Default)]
pub struct Passes {
    follows: Vec<bool>,
    products: Vec<f64>,
    sums: Vec<f64>,
}

impl Shapley {
    /// Columns that have the same `owners` are known or left out together.
    pub fn new(tree: &Tree, links: &[[Linked; 2]], owners: &[[usize; 2]]) -> Self {
        let weights = tree.leaf_weights();
        let rows = sums_of_splits(weights, links);
        let mut branches = Vec::<Branch>::new();
        let mut parents = vec![None; links.len()];
        let mut columns_down_to = Vec::new();
        for (number, (split, sides)) in tree.splits.iter().zip(links).enumerate() {
            let column = split.column as usize;
            let parent: Option<usize> = parents[number];
            let mut above = std::iter::successors(parent, |&own| branches[own].parent);
            let earlier = above.find(|&own| owners[branches[own].column] == owners[column]);
            let columns: usize = parent.map_or(0, |own| columns_down_to[own / 2]);
            columns_down_to.push(columns + usize::from(earlier.is_none()));
            for &side in sides {
                let (own_rows, value) = match side {
                    Linked::Leaf(leaf) => (weights[leaf], tree.values[leaf]),
                    Linked::Split(child) => {
                        parents[child] = Some(branches.len());
                        (rows[child], 0.0)
                    }
                };
                let share =
                    earlier.map_or(1.0, |own| branches[own].share) * own_rows / rows[number];
                branches.push(Branch {
                    column,
                    right: split.rule.to_set(),
                    parent,
                    earlier,
                    share,
                    value,
                });
            }
        }
        let total: f64 =
            tree.values.iter().zip(weights).map(|(value, weight)| value * weight).sum();
        // A tree that has no split may have been grown on an empty sample.
        let mean = rows.first().map_or(tree.values[0], |all| total / all);
        let points = columns_down_to.into_iter().max().unwrap_or(0).div_ceil(2);
        Self { branches, quadrature: gauss_legendre(points), mean }
    }

    /// Gives `add` each column's part, in pieces, for the row that has these bins.
    pub fn explain(
        &self,
        bin: impl Fn(usize) -> u8,
        passes: &mut Passes,
        mut add: impl FnMut(usize, f64),
    ) {
        let Passes { follows, products, sums } = passes;
        let points = self.quadrature.len();
        follows.clear();
        products.clear();
        sums.clear();
        // The `z` and `o - z` of a column down to a branch, or before its first.
        let line = |branch: Option<usize>, follows: &[bool]| {
            branch.map_or([1.0, 0.0], |own| {
                let share = self.branches[own].share;
                [share, f64::from(follows[own]) - share]
            })
        };
        for (number, own) in self.branches.iter().enumerate() {
            let is_taken = own.right.contains(bin(own.column)) == (number % 2 == 1);
            follows.push(is_taken && own.earlier.is_none_or(|earlier| follows[earlier]));
            let [now, before] = [Some(number), own.earlier].map(|branch| line(branch, follows));
            for (point, [t, _]) in self.quadrature.iter().enumerate() {
                let above = own.parent.map_or(1.0, |parent| products[parent * points + point]);
                products.push(above * (now[0] + now[1] * t) / (before[0] + before[1] * t));
                sums.push(own.value * products[number * points + point]);
            }
        }
        for (number, own) in self.branches.iter().enumerate().rev() {
            let [now, before] = [Some(number), own.earlier].map(|branch| line(branch, follows));
            let mut part = 0.0;
            for (point, [t, weight]) in self.quadrature.iter().enumerate() {
                let sum = sums[number * points + point];
                // The earlier branch counts these leaves too, in its own terms, so that is taken back.
                part += weight
                    * sum
                    * (now[1] / (now[0] + now[1] * t) - before[1] / (before[0] + before[1] * t));
                own.parent.into_iter().for_each(|parent| sums[parent * points + point] += sum);
            }
            add(own.column, part);
        }
    }
}

/// Places and weights on the range from 0 to 1, by Newton's method on Legendre's polynomial.
fn gauss_legendre(points: usize) -> Vec<[f64; 2]> {
    let n = points as f64;
    let value_and_slope = |x: f64| {
        let next = |(before, now): (f64, f64), k: f64| {
            (now, ((2.0 * k + 1.0) * x * now - k * before) / (k + 1.0))
        };
        let (before, now) = (1..points).map(|k| k as f64).fold((1.0, x), next);
        (now, n * (x * now - before) / (x * x - 1.0))
    };
    let point = |index: usize| {
        let mut x = (std::f64::consts::PI * (index as f64 + 0.75) / (n + 0.5)).cos();
        for _ in 0..6 {
            let (value, slope) = value_and_slope(x);
            x -= value / slope;
        }
        [(1.0 + x) / 2.0, 1.0 / ((1.0 - x * x) * value_and_slope(x).1.powi(2))]
    };
    (0..points).map(point).collect()
}
