//! Path-dependent TreeSHAP (Lundberg, Erion and Lee 2018): exact Shapley values of one tree, where
//! a column that is left out sends a row both ways in proportion to the training weight.
//!
//! On the path to a leaf, let `z` be the fraction of rows that pass a column's splits, and `o` be 1
//! if this row does and else 0. The column gets `value * (o - z)` times the integral from 0 to 1 of
//! the other columns' product of `z + (o - z) t`. That is a polynomial, so Gauss-Legendre
//! quadrature is exact; and the products share their beginnings, so one pass down and one up serve
//! all leaves.

use crate::tree::rule::BinSet;
use crate::tree::{NodeRef, Tree, subtree_sums};

/// One side of a split. Those of split `k` are numbered `2k` and `2k + 1`.
struct Branch {
    column: usize,
    /// The bins that go right at its split.
    right: BinSet,
    /// The branch that leads to this branch's split.
    parent: Option<usize>,
    /// The nearest branch above this one that splits on the same features.
    same_column: Option<usize>,
    /// `z`, over the splits on this column down to here.
    fraction: f64,
    /// The value of the leaf that the branch ends in, or 0 if it leads to a split.
    value: f64,
}

pub struct TreeShap {
    branches: Vec<Branch>,
    /// The node and the weight of each quadrature point.
    quadrature: Vec<[f64; 2]>,
    /// The tree's mean value over its training rows.
    pub mean: f64,
}

/// Scratch space. `products` and `sums` have one element for each branch and quadrature point.
#[derive(Default)]
pub struct ShapWorkspace {
    follows: Vec<bool>,
    products: Vec<f64>,
    sums: Vec<f64>,
}

impl TreeShap {
    /// Columns that have the same `source_features` are included or left out together.
    pub fn new(tree: &Tree, links: &[[NodeRef; 2]], source_features: &[[usize; 2]]) -> Self {
        let weights = tree.leaf_weights();
        let rows = subtree_sums(weights, links);
        let mut branches = Vec::<Branch>::new();
        let mut parents = vec![None; links.len()];
        let mut columns_down_to = Vec::new();
        for (index, (split, sides)) in tree.splits.iter().zip(links).enumerate() {
            let column = split.column as usize;
            let parent: Option<usize> = parents[index];
            let mut above = std::iter::successors(parent, |&branch| branches[branch].parent);
            let same_column = above.find(|&branch| {
                source_features[branches[branch].column] == source_features[column]
            });
            let columns: usize = parent.map_or(0, |branch| columns_down_to[branch / 2]);
            columns_down_to.push(columns + usize::from(same_column.is_none()));
            for &side in sides {
                let (side_weight, value) = match side {
                    NodeRef::Leaf(leaf) => (weights[leaf], tree.values[leaf]),
                    NodeRef::Split(child) => {
                        parents[child] = Some(branches.len());
                        (rows[child], 0.0)
                    }
                };
                let fraction = same_column.map_or(1.0, |branch| branches[branch].fraction)
                    * side_weight
                    / rows[index];
                branches.push(Branch {
                    column,
                    right: split.rule.to_set(),
                    parent,
                    same_column,
                    fraction,
                    value,
                });
            }
        }
        let total: f64 =
            tree.values.iter().zip(weights).map(|(value, weight)| value * weight).sum();
        // A tree that has no split may have been grown on an empty sample.
        let mean = rows.first().map_or(tree.values[0], |root_weight| total / root_weight);
        let points = columns_down_to.into_iter().max().unwrap_or(0).div_ceil(2);
        Self { branches, quadrature: gauss_legendre(points), mean }
    }

    /// Calls `add` with the terms of each column's Shapley value, for the row that has these bins.
    pub fn explain(
        &self,
        bin: impl Fn(usize) -> u8,
        workspace: &mut ShapWorkspace,
        mut add: impl FnMut(usize, f64),
    ) {
        let ShapWorkspace { follows, products, sums } = workspace;
        let points = self.quadrature.len();
        follows.clear();
        products.clear();
        sums.clear();
        // The `z` and `o - z` of a column down to a branch, or before its first.
        let line = |branch: Option<usize>, follows: &[bool]| {
            branch.map_or([1.0, 0.0], |branch| {
                let fraction = self.branches[branch].fraction;
                [fraction, f64::from(follows[branch]) - fraction]
            })
        };
        for (index, branch) in self.branches.iter().enumerate() {
            let is_taken = branch.right.contains(bin(branch.column)) == (index % 2 == 1);
            follows.push(
                is_taken && branch.same_column.is_none_or(|same_column| follows[same_column]),
            );
            let [now, before] =
                [Some(index), branch.same_column].map(|branch| line(branch, follows));
            for (point, [t, _]) in self.quadrature.iter().enumerate() {
                let above = branch.parent.map_or(1.0, |parent| products[parent * points + point]);
                products.push(above * (now[0] + now[1] * t) / (before[0] + before[1] * t));
                sums.push(branch.value * products[index * points + point]);
            }
        }
        for (index, branch) in self.branches.iter().enumerate().rev() {
            let [now, before] =
                [Some(index), branch.same_column].map(|branch| line(branch, follows));
            let mut contribution = 0.0;
            for (point, [t, weight]) in self.quadrature.iter().enumerate() {
                let sum = sums[index * points + point];
                // The earlier branch on this column also counts these leaves, so its term is
                // subtracted.
                contribution += weight
                    * sum
                    * (now[1] / (now[0] + now[1] * t) - before[1] / (before[0] + before[1] * t));
                branch.parent.into_iter().for_each(|parent| sums[parent * points + point] += sum);
            }
            add(branch.column, contribution);
        }
    }

    /// Calls `add` with the terms of the interaction value of each ordered pair of columns. A column's
    /// values with all columns, itself included, add up to its Shapley value.
    ///
    /// At a leaf, a pair gets half of `value * (o - z) * (o' - z')` times the integral of the other
    /// columns' product.
    pub fn explain_interactions(
        &self,
        bin: impl Fn(usize) -> u8,
        workspace: &mut ShapWorkspace,
        mut add: impl FnMut([usize; 2], f64),
    ) {
        self.explain(bin, workspace, |column, value| add([column; 2], value));
        let ShapWorkspace { follows, products, .. } = workspace;
        let points = self.quadrature.len();
        let mut path = Vec::new();
        let mut superseded = Vec::new();
        let mut slopes = Vec::new();
        for (leaf, Branch { value, .. }) in self.branches.iter().enumerate() {
            path.clear();
            superseded.clear();
            slopes.clear();
            let start = Some(leaf).filter(|_| *value != 0.0);
            for index in std::iter::successors(start, |&index| self.branches[index].parent) {
                let Branch { column, same_column, fraction, .. } = self.branches[index];
                superseded.extend(same_column);
                if !superseded.contains(&index) {
                    let change = f64::from(follows[index]) - fraction;
                    path.push(column);
                    slopes.extend(
                        self.quadrature.iter().map(|[t, _]| change / (fraction + change * t)),
                    );
                }
            }
            for (first, &one) in path.iter().enumerate() {
                for (second, &other) in path[..first].iter().enumerate() {
                    let integrand = |(point, [_, weight]): (usize, &[f64; 2])| {
                        let slope = |position: usize| slopes[position * points + point];
                        weight * products[leaf * points + point] * slope(first) * slope(second)
                    };
                    let integral: f64 = self.quadrature.iter().enumerate().map(integrand).sum();
                    for [column, partner] in [[one, other], [other, one]] {
                        add([column, partner], value * integral / 2.0);
                        add([column; 2], -value * integral / 2.0);
                    }
                }
            }
        }
    }
}

/// Gauss-Legendre nodes and weights on the interval from 0 to 1, by Newton's method.
fn gauss_legendre(points: usize) -> Vec<[f64; 2]> {
    let n = points as f64;
    let value_and_derivative = |x: f64| {
        let next = |(before, now): (f64, f64), k: f64| {
            (now, ((2.0 * k + 1.0) * x * now - k * before) / (k + 1.0))
        };
        let (before, now) = (1..points).map(|k| k as f64).fold((1.0, x), next);
        (now, n * (x * now - before) / (x * x - 1.0))
    };
    let point = |index: usize| {
        let mut x = (std::f64::consts::PI * (index as f64 + 0.75) / (n + 0.5)).cos();
        for _ in 0..6 {
            let (value, derivative) = value_and_derivative(x);
            x -= value / derivative;
        }
        [(1.0 + x) / 2.0, 1.0 / ((1.0 - x * x) * value_and_derivative(x).1.powi(2))]
    };
    (0..points).map(point).collect()
}
