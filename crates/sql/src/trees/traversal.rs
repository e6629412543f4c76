//! Writes trees as data for DuckDB, with one small expression that takes every row down every tree.
//!
//! In the list of integers, a split is four entries: its column, the position of a table that gives
//! each bin's side, and its two branches. A branch is the index of a split, or minus the index of a
//! leaf in the list of doubles. A tree is two entries: its root and its depth. An output is the
//! index of its first tree.

use std::collections::HashMap;

use super::ensemble::{BinRule, Binned, Branch, Ensemble};
use crate::builder::{Builder, Scalar};

/// The trees of the inner loop. DuckDB keeps a number for each of them, for 2,048 rows at a time.
const TREES_PER_SUM: i64 = 128;

pub fn write(
    builder: &mut Builder,
    ensemble: &Ensemble,
    binned: &Binned,
    roots: &[Vec<usize>],
) -> Vec<Scalar> {
    let first_leaf = builder.lists.doubles.extend(ensemble.leaf_values.iter().copied());
    let integers = &mut builder.lists.integers;
    // The table of every threshold is a window on one run of zeros and ones.
    integers.extend(vec![0.0; binned.last_bin]);
    let first_one = integers.extend(vec![1.0; binned.last_bin]);
    let mut tables = HashMap::new();
    let before_tables = Vec::from_iter(binned.rules.iter().map(|(_, rule)| {
        match rule {
            BinRule::Above(last) => first_one - 1 - *last as i64,
            BinRule::Table(table) => *tables
                .entry(table)
                .or_insert_with(|| integers.extend(table.iter().map(|&side| side.into())) - 1),
        }
    }));
    let first_split = integers.next_index();
    let index = |branch| match branch {
        Branch::Split(split) => first_split + 4 * split as i64,
        Branch::Leaf(leaf) => -(first_leaf + leaf as i64),
    };
    for ((split, (column, _)), table) in
        ensemble.splits.iter().zip(&binned.rules).zip(before_tables)
    {
        let [first, second] = split.branches.map(index);
        integers.extend([*column as i64 + 1, table, first, second].map(|entry| entry as f64));
    }

    let depths = ensemble.measure(|[a, b]| a.max(b) + 1);
    let columns = Vec::from_iter(binned.columns.iter().map(ToString::to_string));
    let bins = builder.expressions.add(format!("[{}]", columns.join(", ")));
    let bins = builder.expressions.column(bins);
    let (nodes, leaves) = (builder.lists.integers.column, builder.lists.doubles.column);
    let step = format!(
        "CASE WHEN node < 0 THEN node \
         ELSE {nodes}[node + 2 + {nodes}[{nodes}[node + 1] + {bins}[{nodes}[node]]]] END"
    );
    let leaf = format!(
        "{leaves}[-list_reduce(range({nodes}[tree + 1]), lambda node, step: {step}, {nodes}[tree])]"
    );
    let integers = &mut builder.lists.integers;
    let entries = |&root: &usize| [index(Branch::Split(root)) as f64, depths[root] as f64];
    let mut starts = Vec::from_iter(
        roots.iter().map(|roots| integers.extend(roots.iter().flat_map(entries)) as f64),
    );
    starts.push(integers.next_index() as f64);
    let first = integers.extend(starts);
    let (end, stride) = (first + roots.len() as i64, 2 * TREES_PER_SUM);
    let part = format!("range(part, least(part + {stride}, {nodes}[output + 1]), 2)");
    let sums = builder.expressions.add(format!(
        "list_transform(range({first}, {end}), lambda output: \
         list_sum(list_transform(range({nodes}[output], {nodes}[output + 1], {stride}), lambda part: \
         list_sum(list_transform({part}, lambda tree: {leaf})))))"
    ));
    let sum = |(output, roots): (usize, &Vec<usize>)| match roots.is_empty() {
        true => 0.0.into(),
        false => builder.scalar(format!("{sums}[{}]", output + 1)),
    };
    roots.iter().enumerate().map(sum).collect()
}
