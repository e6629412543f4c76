//! The nodes of trees, with only tests of order.

use std::collections::VecDeque;

use super::{Branch, attribute};
use crate::messages::Node;

/// A set with more ranges than this is first halved.
const MAX_CHAIN: usize = 6;

fn integers<'a>(node: &'a Node, name: &str) -> &'a [i64] {
    attribute(node, name).map_or(&[], |attribute| &attribute.ints)
}

fn bytes<'a>(node: &'a Node, name: &str) -> &'a [u8] {
    let tensor = attribute(node, name).and_then(|attribute| attribute.t.as_ref());
    tensor.map_or(&[], |tensor| &tensor.raw_data)
}

fn doubles(node: &Node, name: &str) -> Vec<f64> {
    bytes(node, name).as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes)).collect()
}

/// The nodes of all trees. Here a leaf is a node too, and nodes are numbered within their tree.
#[derive(Default)]
pub struct Nodes {
    pub trees: Vec<i64>,
    pub ids: Vec<i64>,
    pub modes: Vec<String>,
    pub features: Vec<i64>,
    pub values: Vec<f64>,
    pub missing_passes: Vec<i64>,
    /// For the rows that pass the test, and for those that fail it.
    pub next: [Vec<i64>; 2],
    pub leaves: Vec<Leaf>,
    /// The tree that is being added, and the last number that was given out in it.
    tree: i64,
    last_id: i64,
}

pub struct Leaf {
    pub tree: i64,
    pub id: i64,
    pub output: usize,
    pub value: f64,
}

#[derive(Clone, Copy)]
struct Test {
    mode: &'static str,
    feature: i64,
    value: f64,
    missing_passes: i64,
}

const LEAF: Test = Test { mode: "LEAF", feature: 0, value: 0.0, missing_passes: 0 };

/// The whole numbers above the range before, and up to `last`. They all go to the node `next`.
#[derive(Clone, Copy)]
struct Range {
    last: f64,
    next: i64,
}

/// Cuts the numbers from 0 up into ranges within and between the sorted `members` of a set.
fn ranges(members: &[f64], [passed, failed]: [i64; 2]) -> Vec<Range> {
    let runs = members.chunk_by(|a, b| a + 1.0 == *b).flat_map(|run| {
        [
            Range { last: run[0] - 1.0, next: failed },
            Range { last: run[run.len() - 1], next: passed },
        ]
    });
    let rest = Range { last: f64::INFINITY, next: failed };
    runs.filter(|range| range.last >= 0.0).chain([rest]).collect()
}

impl Nodes {
    fn new_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }

    fn push(&mut self, id: i64, test: Test, next: [i64; 2]) {
        self.trees.push(self.tree);
        self.ids.push(id);
        self.modes.push(test.mode.to_owned());
        self.features.push(test.feature);
        self.values.push(test.value);
        self.missing_passes.push(test.missing_passes);
        self.next.iter_mut().zip(next).for_each(|(ids, id)| ids.push(id));
    }

    /// Adds a search among `ranges` that starts at the node `id`. Its nodes share their children.
    ///
    /// The usual chain of `BRANCH_EQ` would take onnxruntime 1.21 to 1.23 exponential time to load.
    /// onnxruntime also follows failed tests first, and each must lead to a node that it has not
    /// met. So only the search of a set's last ranges may end in one; others end in an unused leaf.
    fn push_search(&mut self, id: i64, test: Test, ranges: &[Range], is_last: bool) {
        match ranges {
            _ if ranges.len() > MAX_CHAIN => {
                let (low, high) = ranges.split_at(ranges.len() / 2);
                let next = [self.new_id(), self.new_id()];
                self.push(id, Test { value: low[low.len() - 1].last, ..test }, next);
                self.push_search(next[0], test, low, false);
                self.push_search(next[1], test, high, is_last);
            }
            [] => self.push(id, LEAF, [0; 2]),
            [first, last] if is_last => {
                self.push(id, Test { value: first.last, ..test }, [first.next, last.next]);
            }
            [first, rest @ ..] => {
                let failed = self.new_id();
                self.push(id, Test { value: first.last, ..test }, [first.next, failed]);
                self.push_search(failed, test, rest, is_last);
            }
        }
    }

    /// The nodes of a `TreeEnsemble`, whose tests of membership see only whole numbers from 0 up.
    pub fn new(ensemble: &Node) -> Self {
        let modes = bytes(ensemble, "nodes_modes");
        let [splits, members, values] = ["nodes_splits", "membership_values", "leaf_weights"]
            .map(|name| doubles(ensemble, name));
        let [features, missing_passes, outputs] =
            ["nodes_featureids", "nodes_missing_value_tracks_true", "leaf_targetids"]
                .map(|name| integers(ensemble, name));
        let sides =
            [["nodes_truenodeids", "nodes_trueleafs"], ["nodes_falsenodeids", "nodes_falseleafs"]]
                .map(|names| names.map(|name| integers(ensemble, name)));
        let mut sets = members.split(|member| member.is_nan());
        let set = |&mode: &u8| (mode == Branch::Member as u8).then(|| sets.next()).flatten();
        let sets = Vec::from_iter(modes.iter().map(set));

        let mut nodes = Self::default();
        for (tree, &root) in (0..).zip(integers(ensemble, "tree_roots")) {
            (nodes.tree, nodes.last_id) = (tree, 0);
            let mut waiting = VecDeque::from([(0, root as usize, false)]);
            while let Some((id, index, is_leaf)) = waiting.pop_front() {
                if is_leaf {
                    nodes.push(id, LEAF, [0; 2]);
                    let output = outputs[index] as usize;
                    nodes.leaves.push(Leaf { tree, id, output, value: values[index] });
                    continue;
                }
                let next = sides.map(|[children, are_leaves]| {
                    let id = nodes.new_id();
                    waiting.push_back((id, children[index] as usize, are_leaves[index] == 1));
                    id
                });
                let is_strict = modes[index] == Branch::Less as u8;
                let test = Test {
                    mode: if is_strict { "BRANCH_LT" } else { "BRANCH_LEQ" },
                    feature: features[index],
                    value: splits[index],
                    missing_passes: missing_passes[index],
                };
                match sets[index] {
                    Some(members) => nodes.push_search(id, test, &ranges(members, next), true),
                    None => nodes.push(id, test, next),
                }
            }
        }
        nodes
    }
}
