//! Rewrites `TreeEnsemble` as `TreeEnsembleRegressor`, which far older runtimes have.

mod nodes;
mod weights;

use self::nodes::Nodes;
use self::weights::{PARTS, Weights};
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

fn attribute<'a>(node: &'a Node, name: &str) -> Option<&'a messages::Attribute> {
    node.attribute.iter().find(|attribute| attribute.name == name)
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
