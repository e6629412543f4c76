//! The trees as ONNX's `TreeEnsemble`. Numbers are compared as they are, and levels by their bins.

use tabmill_learn::onnx::Attribute::{List, Whole, Wholes};
use tabmill_learn::onnx::Tensor::{Bytes, Doubles};
use tabmill_learn::onnx::{Graph, Kind, Wire};
use tabmill_table::bins::{ColumnBins, MISSING_BIN};

use super::Ensemble;
use crate::derived::{Derived, Statistic};
use crate::rule::BinSet;
use crate::tree::Linked;

const AT_MOST: u8 = 0;
const BELOW: u8 = 1;
const MEMBER: u8 = 6;

/// What the operator is given of a column.
enum Given<'a> {
    /// Its values, and these are the edges of its bins.
    Values(&'a [f64]),
    /// Its bins, which are among these, in rising order.
    Bins(Vec<u8>),
}

#[derive(Default)]
struct Nodes {
    roots: Vec<i64>,
    features: Vec<i64>,
    modes: Vec<u8>,
    splits: Vec<f64>,
    gaps_pass: Vec<i64>,
    members: Vec<f64>,
    /// For rows that pass the test, and for the others.
    next: [Vec<i64>; 2],
    is_leaf: [Vec<i64>; 2],
    outputs: Vec<i64>,
    values: Vec<f64>,
}

impl Nodes {
    /// Adds a test, and returns the side that passes it.
    fn test(&mut self, column: &Given<'_>, right: BinSet) -> usize {
        let (mode, split, side) = match column {
            Given::Values(edges) => {
                match (1..=u8::MAX).take_while(|&bin| !right.contains(bin)).count() {
                    0 => (BELOW, f64::NEG_INFINITY, 0),
                    below => (AT_MOST, edges.get(below - 1).copied().unwrap_or(f64::INFINITY), 0),
                }
            }
            Given::Bins(bins) => {
                let sides = [false, true].map(|side| {
                    Vec::from_iter(bins.iter().filter(|&&own| right.contains(own) == side))
                });
                if bins.is_sorted_by_key(|&own| right.contains(own)) {
                    (AT_MOST, sides[0].last().map_or(-1.0, |&&own| own.into()), 0)
                } else {
                    let side = usize::from(sides[1].len() < sides[0].len());
                    self.members
                        .extend(sides[side].iter().map(|&&own| f64::from(own)).chain([f64::NAN]));
                    (MEMBER, 0.0, side)
                }
            }
        };
        self.modes.push(mode);
        self.splits.push(split);
        self.gaps_pass
            .push((matches!(column, Given::Values(_)) && !right.contains(MISSING_BIN)).into());
        side
    }
}

fn of_bins(mut bins: Vec<u8>) -> Given<'static> {
    bins.sort_unstable();
    bins.dedup();
    Given::Bins(bins)
}

impl Ensemble {
    fn given(&self, position: usize, graph: &Graph, features: &[Wire]) -> (Wire, Given<'_>) {
        let (feature, rule) = match self.source(position) {
            Err(feature) => (features[feature], &self.binning.columns[feature]),
            Ok(Derived::Rebinned(feature, rule)) => (features[*feature], rule),
            Ok(Derived::Statistic(Statistic { levels, bins, .. })) => {
                let [first, second] = levels.features.map(|own| graph.code(features[own]));
                let key = graph.op(
                    "Add",
                    &[graph.op("Mul", &[first, graph.whole(levels.stride as usize)]), second],
                );
                // No row has the last key, which keeps the list from being empty.
                let keys: Vec<i64> =
                    levels.keys.iter().map(|&own| own as i64).chain([-1]).collect();
                let ranks: Vec<i64> = bins.iter().map(|&own| own.into()).collect();
                let table = [
                    ("keys_int64s", Wholes(&keys)),
                    ("values_int64s", Wholes(&ranks)),
                    ("default_int64", Whole(ranks[ranks.len() - 1])),
                ];
                return (
                    graph.cast(graph.op_with("LabelEncoder", &[key], &table), Kind::Double),
                    of_bins(bins.clone()),
                );
            }
        };
        match rule {
            ColumnBins::Edges(edges) => (feature, Given::Values(edges.values())),
            ColumnBins::Levels(bins) => {
                let bins = [&[MISSING_BIN], &bins[..]].concat();
                let table: Vec<f64> = bins.iter().map(|&own| own.into()).collect();
                (graph.look_up(&table, 1, graph.code(feature)), of_bins(bins))
            }
        }
    }

    pub(super) fn export_trees(&self, graph: &Graph, features: &[Wire]) -> Wire {
        let (wires, columns): (Vec<_>, Vec<_>) =
            (0..self.used.len()).map(|own| self.given(own, graph, features)).unzip();
        let mut all = Nodes::default();
        let mut base = self.base.clone();
        for ((tree, walker), output) in
            self.trees.iter().zip(&self.walkers).zip((0..base.len()).cycle())
        {
            if tree.splits.is_empty() {
                base[output] += tree.values[0];
                continue;
            }
            let root = all.modes.len();
            let first_leaf = all.values.len();
            all.roots.push(root as i64);
            all.values.extend(&tree.values);
            all.outputs.resize(all.values.len(), output as i64);
            for (split, links) in tree.splits.iter().zip(walker.links().1) {
                all.features.push(split.column.into());
                let passing = all.test(&columns[split.column as usize], split.rule.to_set());
                for (branch, side) in [passing, 1 - passing].into_iter().enumerate() {
                    let (next, is_leaf) = match links[side] {
                        Linked::Split(own) => (root + own, 0),
                        Linked::Leaf(own) => (first_leaf + own, 1),
                    };
                    all.next[branch].push(next as i64);
                    all.is_leaf[branch].push(is_leaf);
                }
            }
        }
        if all.roots.is_empty() {
            return graph.repeated(&base, features[0]);
        }
        let mut settings = vec![
            ("n_targets", Whole(base.len() as i64)),
            ("tree_roots", Wholes(&all.roots)),
            ("nodes_featureids", Wholes(&all.features)),
            ("nodes_modes", List(Bytes(&all.modes))),
            ("nodes_splits", List(Doubles(&all.splits))),
            ("nodes_missing_value_tracks_true", Wholes(&all.gaps_pass)),
            ("nodes_truenodeids", Wholes(&all.next[0])),
            ("nodes_trueleafs", Wholes(&all.is_leaf[0])),
            ("nodes_falsenodeids", Wholes(&all.next[1])),
            ("nodes_falseleafs", Wholes(&all.is_leaf[1])),
            ("leaf_targetids", Wholes(&all.outputs)),
            ("leaf_weights", List(Doubles(&all.values))),
        ];
        settings.extend(
            (!all.members.is_empty()).then_some(("membership_values", List(Doubles(&all.members)))),
        );
        graph.op(
            "Add",
            &[graph.op_with("TreeEnsemble", &[graph.join(&wires)], &settings), graph.line(&base)],
        )
    }
}
