//! The trees of an ensemble, and their splits in terms of bins.

use std::collections::HashMap;

use crate::builder::{Builder, Scalar};
use crate::dialect::digits;
use crate::expressions::Expr;
use crate::steps::Steps;

/// Bins count from here, as SQL's indices do. Those of values follow.
const MISSING_BIN: usize = 1;

#[derive(Clone, Copy)]
pub enum Branch {
    Split(usize),
    Leaf(usize),
}

pub enum Rule {
    /// Values up to this pass. None does if it is NaN.
    AtMost(f64),
    /// These values pass. They are sorted.
    OneOf(Vec<f64>),
}

pub struct Split {
    pub column: usize,
    pub rule: Rule,
    pub missing_passes: bool,
    /// For the rows that pass, and for the others. A split comes before those below it.
    pub branches: [Branch; 2],
}

pub struct Ensemble {
    /// The first split of each tree.
    pub roots: Vec<usize>,
    pub splits: Vec<Split>,
    pub leaf_values: Vec<f64>,
    pub leaf_outputs: Vec<usize>,
}

#[derive(PartialEq, Eq, Hash)]
pub enum BinRule {
    /// The bins above this one take the second branch.
    Above(usize),
    /// For each bin, whether it takes the second branch.
    Table(Vec<bool>),
}

pub struct Binned {
    /// The columns of bins. A column may be there twice, with its missing values first and last.
    pub columns: Vec<Expr>,
    /// The highest bin of any column.
    pub last_bin: usize,
    /// For each split, the index of its column and its rule.
    pub rules: Vec<(usize, BinRule)>,
}

impl Ensemble {
    pub fn output_of(&self, mut split: usize) -> usize {
        loop {
            match self.splits[split].branches[0] {
                Branch::Split(next) => split = next,
                Branch::Leaf(leaf) => return self.leaf_outputs[leaf],
            }
        }
    }

    /// For each split, a measure of its subtree that `combine` computes from those of its branches.
    /// A leaf measures 0.
    pub fn measure(&self, combine: impl Fn([usize; 2]) -> usize) -> Vec<usize> {
        let mut measures = vec![0; self.splits.len()];
        for (index, split) in self.splits.iter().enumerate().rev() {
            measures[index] = combine(split.branches.map(|branch| branch.of(&measures)));
        }
        measures
    }

    /// For each column, the upper ends of bins that no split divides. The last is infinite.
    fn edges(&self, columns: &[Scalar]) -> Vec<Vec<f64>> {
        let mut edges = vec![vec![f64::INFINITY]; columns.len()];
        let mut has_all_values = vec![false; columns.len()];
        for Split { column, rule, .. } in &self.splits {
            match (rule, &columns[*column]) {
                (Rule::AtMost(threshold), _) => edges[*column].push(*threshold),
                (Rule::OneOf(_), Scalar::Steps(_, steps)) => {
                    if !std::mem::replace(&mut has_all_values[*column], true) {
                        edges[*column].extend(steps.values.iter().chain([&steps.missing]));
                    }
                }
                (Rule::OneOf(values), _) => {
                    edges[*column]
                        .extend(values.iter().flat_map(|&value| [value.next_down(), value]));
                }
            }
        }
        for edges in &mut edges {
            edges.retain(|edge| !edge.is_nan());
            edges.sort_by(f64::total_cmp);
            edges.dedup();
        }
        edges
    }

    pub(super) fn bin(&self, builder: &mut Builder, columns: &[Scalar]) -> Binned {
        let edges = self.edges(columns);
        let last_bin = MISSING_BIN + edges.iter().map(Vec::len).max().unwrap_or(0) + 1;
        let mut binned = Binned { columns: Vec::new(), last_bin, rules: Vec::new() };
        let mut indices = HashMap::new();
        for split in &self.splits {
            let (column, edges) = (&columns[split.column], &edges[split.column]);
            let (rule, is_missing_last) = match &split.rule {
                Rule::AtMost(threshold) => {
                    let passing = edges.partition_point(|edge| edge <= threshold);
                    (BinRule::Above(MISSING_BIN + passing), !split.missing_passes)
                }
                Rule::OneOf(values) => {
                    let fails = |edge: &f64| {
                        values.binary_search_by(|value| value.total_cmp(edge)).is_err()
                    };
                    let table = [!split.missing_passes].into_iter().chain(edges.iter().map(fails));
                    (BinRule::Table(table.collect()), false)
                }
            };
            let can_be_missing = !matches!(column, Scalar::Steps(_, steps)
                if !steps.values.iter().chain([&steps.missing]).any(|value| value.is_nan()));
            let is_missing_last = is_missing_last && can_be_missing;
            let index = *indices.entry((split.column, is_missing_last)).or_insert_with(|| {
                binned.columns.push(bin_column(builder, column, edges, is_missing_last));
                binned.columns.len() - 1
            });
            binned.rules.push((index, rule));
        }
        binned
    }
}

impl Branch {
    /// This branch's entry of [`Ensemble::measure`].
    pub fn of(self, measures: &[usize]) -> usize {
        if let Self::Split(split) = self { measures[split] } else { 0 }
    }
}

fn bin_column(
    builder: &mut Builder,
    column: &Scalar,
    edges: &[f64],
    is_missing_last: bool,
) -> Expr {
    let bin = |value: f64| match value.is_nan() {
        true => MISSING_BIN as f64,
        false => (MISSING_BIN + 1 + edges.partition_point(|&edge| edge < value)) as f64,
    };
    let mut bins = match column.through(Steps::of(edges.iter().copied(), bin)) {
        Scalar::Steps(argument, steps) => builder.look_up(argument, &steps, true),
        Scalar::Number(bin) => builder.expressions.add(digits(bin)),
        Scalar::Expr(_) => unreachable!("a step function stays one"),
    };
    if is_missing_last {
        let last = MISSING_BIN + edges.len() + 1;
        let moved = format!("CASE {bins} WHEN {MISSING_BIN} THEN {last} ELSE {bins} END");
        bins = builder.expressions.add(moved);
    }
    builder.expressions.column(bins)
}
