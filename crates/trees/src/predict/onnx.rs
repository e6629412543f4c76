//! Exports the trees as ONNX's `TreeEnsemble`. Numeric columns are compared by value, and
//! categorical ones by bin.

use tabmill_learn::onnx::Attribute::{Int, Ints, Tensor};
use tabmill_learn::onnx::Tensor::{Bytes, Doubles};
use tabmill_learn::onnx::{Branch, DataType, Graph, ValueId};
use tabmill_table::bins::{ColumnBins, MISSING_BIN};

use super::{ColumnSource, TreeEnsemble};
use crate::tree::NodeRef;
use crate::tree::derived::{DerivedColumn, Statistic};
use crate::tree::rule::BinSet;

/// The form in which a column is fed to the operator.
enum ColumnInput<'a> {
    /// As raw values. The slice holds the column's bin edges.
    Values(&'a [f64]),
    /// As bin numbers. The list holds those that can occur, sorted.
    Bins(Vec<u8>),
}

#[derive(Default)]
struct Nodes {
    roots: Vec<i64>,
    features: Vec<i64>,
    modes: Vec<u8>,
    splits: Vec<f64>,
    missing_passes: Vec<i64>,
    members: Vec<f64>,
    /// The next node for rows that pass the test, and for those that fail it.
    next: [Vec<i64>; 2],
    is_leaf: [Vec<i64>; 2],
    outputs: Vec<i64>,
    values: Vec<f64>,
}

impl Nodes {
    /// Appends a node's test, and returns the side, 0 or 1, of the rows that pass it.
    fn test(&mut self, column: &ColumnInput<'_>, right: BinSet) -> usize {
        let (mode, split, side) = match column {
            ColumnInput::Values(edges) => {
                match (1..=u8::MAX).take_while(|&bin| !right.contains(bin)).count() {
                    0 => (Branch::Less, f64::NEG_INFINITY, 0),
                    below => (
                        Branch::LessOrEqual,
                        edges.get(below - 1).copied().unwrap_or(f64::INFINITY),
                        0,
                    ),
                }
            }
            ColumnInput::Bins(bins) => {
                let sides = [false, true].map(|side| {
                    Vec::from_iter(bins.iter().filter(|&&bin| right.contains(bin) == side))
                });
                if bins.is_sorted_by_key(|&bin| right.contains(bin)) {
                    (Branch::LessOrEqual, sides[0].last().map_or(-1.0, |&&bin| bin.into()), 0)
                } else {
                    let side = usize::from(sides[1].len() < sides[0].len());
                    self.members
                        .extend(sides[side].iter().map(|&&bin| f64::from(bin)).chain([f64::NAN]));
                    (Branch::Member, 0.0, side)
                }
            }
        };
        self.modes.push(mode as u8);
        self.splits.push(split);
        self.missing_passes.push(
            (matches!(column, ColumnInput::Values(_)) && !right.contains(MISSING_BIN)).into(),
        );
        side
    }
}

fn of_bins(mut bins: Vec<u8>) -> ColumnInput<'static> {
    bins.sort_unstable();
    bins.dedup();
    ColumnInput::Bins(bins)
}

impl TreeEnsemble {
    fn column_input(
        &self,
        position: usize,
        graph: &Graph,
        features: &[ValueId],
    ) -> (ValueId, ColumnInput<'_>) {
        let (feature, rule) = match self.source(position) {
            ColumnSource::Feature(feature) => (features[feature], &self.binning.columns[feature]),
            ColumnSource::Derived(DerivedColumn::Rebinned(feature, rule)) => {
                (features[*feature], rule)
            }
            ColumnSource::Derived(DerivedColumn::Statistic(Statistic { levels, bins, .. })) => {
                let [first, second] =
                    levels.features.map(|feature| graph.level_code(features[feature]));
                let key = graph.op(
                    "Add",
                    &[graph.op("Mul", &[first, graph.integer(levels.stride as usize)]), second],
                );
                let ranks =
                    levels.keys.iter().zip(bins).map(|(&key, &bin)| (key as i64, bin.into()));
                let rank = graph.map_integers(key, ranks, bins[bins.len() - 1].into());
                return (graph.cast(rank, DataType::Double), of_bins(bins.clone()));
            }
        };
        match rule {
            ColumnBins::Edges(edges) => (feature, ColumnInput::Values(edges.values())),
            ColumnBins::Levels(bins) => {
                let bins = [&[MISSING_BIN], &bins[..]].concat();
                let table: Vec<f64> = bins.iter().map(|&bin| bin.into()).collect();
                (graph.look_up(&table, 1, graph.level_code(feature)), of_bins(bins))
            }
        }
    }

    pub fn export_trees(&self, graph: &Graph, features: &[ValueId]) -> ValueId {
        let (inputs, columns): (Vec<_>, Vec<_>) = (0..self.used.len())
            .map(|position| self.column_input(position, graph, features))
            .unzip();
        let mut nodes = Nodes::default();
        let mut base = self.base_scores.clone();
        for ((tree, linked), output) in
            self.trees.iter().zip(&self.linked_trees).zip((0..base.len()).cycle())
        {
            if tree.splits.is_empty() {
                base[output] += tree.values[0];
                continue;
            }
            let root = nodes.modes.len();
            let first_leaf = nodes.values.len();
            nodes.roots.push(root as i64);
            nodes.values.extend(&tree.values);
            nodes.outputs.resize(nodes.values.len(), output as i64);
            for (split, links) in tree.splits.iter().zip(linked.links().1) {
                nodes.features.push(split.column.into());
                let passing = nodes.test(&columns[split.column as usize], split.rule.to_set());
                for (branch, side) in [passing, 1 - passing].into_iter().enumerate() {
                    let (next, is_leaf) = match links[side] {
                        NodeRef::Split(child) => (root + child, 0),
                        NodeRef::Leaf(leaf) => (first_leaf + leaf, 1),
                    };
                    nodes.next[branch].push(next as i64);
                    nodes.is_leaf[branch].push(is_leaf);
                }
            }
        }
        if nodes.roots.is_empty() {
            return graph.repeated(&base, features[0]);
        }
        let mut attributes = vec![
            ("n_targets", Int(base.len() as i64)),
            ("tree_roots", Ints(&nodes.roots)),
            ("nodes_featureids", Ints(&nodes.features)),
            ("nodes_modes", Tensor(Bytes(&nodes.modes))),
            ("nodes_splits", Tensor(Doubles(&nodes.splits))),
            ("nodes_missing_value_tracks_true", Ints(&nodes.missing_passes)),
            ("nodes_truenodeids", Ints(&nodes.next[0])),
            ("nodes_trueleafs", Ints(&nodes.is_leaf[0])),
            ("nodes_falsenodeids", Ints(&nodes.next[1])),
            ("nodes_falseleafs", Ints(&nodes.is_leaf[1])),
            ("leaf_targetids", Ints(&nodes.outputs)),
            ("leaf_weights", Tensor(Doubles(&nodes.values))),
        ];
        attributes.extend(
            (!nodes.members.is_empty())
                .then_some(("membership_values", Tensor(Doubles(&nodes.members)))),
        );
        graph.op(
            "Add",
            &[
                graph.op_with("TreeEnsemble", &[graph.concat(&inputs)], &attributes),
                graph.row_vector(&base),
            ],
        )
    }
}
