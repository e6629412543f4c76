//! Rewrites `TreeEnsemble` as `TreeEnsembleRegressor`, which far older runtimes have.
//!
//! That operator compares doubles, but gives floats. So each leaf's value is split into parts, like
//! the digits of a number. The leading parts are integers whose sums a float holds exactly, and the
//! sums of all parts are put together in double precision.

use std::collections::VecDeque;

use crate::graph::ML_DOMAIN;
use crate::messages::{self, Node};
use crate::{Attribute, DataType, Tensor};

/// The modes of a `TreeEnsemble`'s nodes, by their numbers in ONNX.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Branch {
    LessOrEqual = 0,
    Less = 1,
    Member = 6,
}

const PARTS: usize = 3;
/// Half of the range in which a float holds every integer. The other half is for rounding.
const MAX_SUM: f64 = (1 << 23) as f64;

fn attribute<'a>(node: &'a Node, name: &str) -> Option<&'a messages::Attribute> {
    node.attribute.iter().find(|attribute| attribute.name == name)
}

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
struct Nodes {
    trees: Vec<i64>,
    ids: Vec<i64>,
    modes: Vec<String>,
    features: Vec<i64>,
    values: Vec<f64>,
    missing_passes: Vec<i64>,
    /// For the rows that pass the test, and for those that fail it.
    next: [Vec<i64>; 2],
    leaves: Vec<Leaf>,
}

struct Leaf {
    tree: i64,
    id: i64,
    output: usize,
    value: f64,
}

/// A node's mode, feature and value, and whether a missing value passes.
struct Test(&'static str, i64, f64, i64);

impl Nodes {
    fn push(
        &mut self,
        tree: i64,
        id: i64,
        Test(mode, feature, value, missing): Test,
        next: [i64; 2],
    ) {
        self.trees.push(tree);
        self.ids.push(id);
        self.modes.push(mode.to_owned());
        self.features.push(feature);
        self.values.push(value);
        self.missing_passes.push(missing);
        self.next.iter_mut().zip(next).for_each(|(ids, id)| ids.push(id));
    }

    fn new(ensemble: &Node) -> Self {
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
            // A test of membership becomes a chain of tests of equality, with consecutive numbers.
            let length = |index: usize, is_leaf: bool| match is_leaf {
                true => 1,
                false => sets[index].map_or(1, <[f64]>::len) as i64,
            };
            let mut waiting = VecDeque::from([(0, root as usize, false)]);
            let mut count = length(root as usize, false);
            while let Some((id, index, is_leaf)) = waiting.pop_front() {
                if is_leaf {
                    nodes.push(tree, id, Test("LEAF", 0, 0.0, 0), [0; 2]);
                    let output = outputs[index] as usize;
                    nodes.leaves.push(Leaf { tree, id, output, value: values[index] });
                    continue;
                }
                let [passed, failed] = sides.map(|[children, are_leaves]| {
                    let (child, is_leaf) = (children[index] as usize, are_leaves[index] == 1);
                    let id = count;
                    waiting.push_back((id, child, is_leaf));
                    count += length(child, is_leaf);
                    id
                });
                let test = |mode, value| Test(mode, features[index], value, missing_passes[index]);
                let Some(set) = sets[index] else {
                    let is_strict = modes[index] == Branch::Less as u8;
                    let mode = if is_strict { "BRANCH_LT" } else { "BRANCH_LEQ" };
                    nodes.push(tree, id, test(mode, splits[index]), [passed, failed]);
                    continue;
                };
                let last = id + set.len() as i64 - 1;
                for (id, &member) in (id..).zip(set) {
                    let failed = if id == last { failed } else { id + 1 };
                    nodes.push(tree, id, test("BRANCH_EQ", member), [passed, failed]);
                }
            }
        }
        nodes
    }
}

/// What each leaf adds to each of the operator's targets, which are the parts of the outputs.
#[derive(Default)]
struct Weights {
    trees: Vec<i64>,
    ids: Vec<i64>,
    targets: Vec<i64>,
    values: Vec<f32>,
    /// The power of two that each target counts in.
    units: Vec<f64>,
}

impl Weights {
    fn new(mut leaves: Vec<Leaf>, outputs: usize) -> Self {
        let mut weights = Self::default();
        let mut parts = vec![[0.0; PARTS]; leaves.len()];
        for part in 0..PARTS {
            let mut bounds = vec![0.0; outputs];
            for tree in leaves.chunk_by(|a, b| a.tree == b.tree) {
                let largest = tree.iter().map(|leaf| leaf.value.abs()).fold(0.0, f64::max);
                bounds[tree[0].output] += largest;
            }
            let units =
                Vec::from_iter(bounds.iter().map(|bound| power_of_two_above(bound / MAX_SUM)));
            for (leaf, parts) in leaves.iter_mut().zip(&mut parts) {
                let multiple = leaf.value / units[leaf.output];
                let multiple = if part + 1 < PARTS { multiple.round() } else { multiple };
                leaf.value -= multiple * units[leaf.output];
                parts[part] = multiple as f32;
            }
            weights.units.extend(units);
        }
        for (leaf, parts) in leaves.iter().zip(parts) {
            for (part, value) in parts.into_iter().enumerate() {
                if part == 0 || value != 0.0 {
                    weights.trees.push(leaf.tree);
                    weights.ids.push(leaf.id);
                    weights.targets.push((part * outputs + leaf.output) as i64);
                    weights.values.push(value);
                }
            }
        }
        weights
    }
}

fn power_of_two_above(value: f64) -> f64 {
    const MANTISSA_BITS: u32 = f64::MANTISSA_DIGITS - 1;
    f64::from_bits(((value.to_bits() >> MANTISSA_BITS) + 1) << MANTISSA_BITS)
}

/// The nodes that replace an `ensemble`, each of whose trees adds to one output. Their constants
/// are added to `constants`.
pub(crate) fn rewrite(ensemble: &Node, constants: &mut Vec<messages::Tensor>) -> Vec<Node> {
    let outputs = attribute(ensemble, "n_targets").and_then(|count| count.i).unwrap_or(1);
    let mut nodes = Nodes::new(ensemble);
    let weights = Weights::new(std::mem::take(&mut nodes.leaves), outputs as usize);
    let trees = [
        ("n_targets", Attribute::Int(weights.units.len() as i64)),
        ("nodes_treeids", Attribute::Ints(&nodes.trees)),
        ("nodes_nodeids", Attribute::Ints(&nodes.ids)),
        ("nodes_modes", Attribute::Strings(&nodes.modes)),
        ("nodes_featureids", Attribute::Ints(&nodes.features)),
        ("nodes_values_as_tensor", Attribute::Tensor(Tensor::Doubles(&nodes.values))),
        ("nodes_missing_value_tracks_true", Attribute::Ints(&nodes.missing_passes)),
        ("nodes_truenodeids", Attribute::Ints(&nodes.next[0])),
        ("nodes_falsenodeids", Attribute::Ints(&nodes.next[1])),
        ("target_treeids", Attribute::Ints(&weights.trees)),
        ("target_nodeids", Attribute::Ints(&weights.ids)),
        ("target_ids", Attribute::Ints(&weights.targets)),
        ("target_weights", Attribute::Floats(&weights.values)),
    ];
    let name = |suffix: &str| format!("{}_{suffix}", ensemble.output[0]);
    let mut constant = |suffix, shape: &[usize], elements: Tensor<'_>| {
        constants.push(messages::Tensor { name: name(suffix), ..elements.message(Some(shape)) });
        Some(name(suffix))
    };
    let shape = constant("shape", &[3], Tensor::Ints(&[0, PARTS as i64, outputs]));
    let units = constant("units", &[PARTS, outputs as usize], Tensor::Doubles(&weights.units));
    let axis = constant("axis", &[1], Tensor::Ints(&[1]));
    let steps: [(_, _, &[_]); 5] = [
        ("TreeEnsembleRegressor", None, &trees),
        ("Cast", None, &[("to", Attribute::Int(DataType::Double as i64))]),
        ("Reshape", shape, &[]),
        ("Mul", units, &[]),
        ("ReduceSum", axis, &[("keepdims", Attribute::Int(0))]),
    ];
    let mut previous = ensemble.input[0].clone();
    let mut chain = Vec::from_iter(steps.map(|(operator, operand, attributes)| Node {
        input:
            [std::mem::replace(&mut previous, name(operator))].into_iter().chain(operand).collect(),
        output: vec![name(operator)],
        op_type: operator.to_owned(),
        attribute: attributes.iter().map(|(name, attribute)| attribute.message(name)).collect(),
        ..Node::default()
    }));
    chain[0].domain = ML_DOMAIN.to_owned();
    chain[4].output = ensemble.output.clone();
    chain
}
