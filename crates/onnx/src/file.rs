//! Serializes a finished graph, for the oldest runtime that can hold it.

use prost::Message;

use crate::graph::ML_DOMAIN;
use crate::messages::{self, Entry, OperatorSet};
use crate::tree_regressor;

/// The versions of the file format and of the operators, and the first onnxruntime that is known to
/// run them.
struct Versions {
    format: i64,
    operators: i64,
    ml_operators: i64,
    onnxruntime: &'static str,
}

const PORTABLE: Versions =
    Versions { format: 8, operators: 18, ml_operators: 3, onnxruntime: "1.15" };
/// With `TreeEnsemble`, whose trees take far fewer bytes.
const COMPACT: Versions =
    Versions { format: 10, operators: 21, ml_operators: 5, onnxruntime: "1.23" };
/// Protobuf's limit.
const MAX_BYTES: usize = i32::MAX as usize;

/// The file of a `graph` with its `metadata`. `None` if it exceeds protobuf's size limit.
pub fn to_bytes(graph: messages::Graph, metadata: &[(&str, String)]) -> Option<Vec<u8>> {
    to_bytes_within(graph, metadata, MAX_BYTES)
}

fn to_bytes_within(
    graph: messages::Graph,
    metadata: &[(&str, String)],
    max_bytes: usize,
) -> Option<Vec<u8>> {
    let encode = |graph, versions| {
        let model = model(graph, versions, metadata);
        (model.encoded_len() < max_bytes).then(|| model.encode_to_vec())
    };
    with_tree_regressors(&graph, max_bytes)
        .and_then(|portable| encode(portable, PORTABLE))
        .or_else(|| encode(graph, COMPACT))
}

/// The same graph without `TreeEnsemble`. It gives up once the trees exceed `max_bytes`.
fn with_tree_regressors(graph: &messages::Graph, max_bytes: usize) -> Option<messages::Graph> {
    let mut initializer = graph.initializer.clone();
    let mut nodes = Vec::new();
    let mut bytes = 0;
    for node in &graph.node {
        if node.op_type != "TreeEnsemble" {
            nodes.push(node.clone());
            continue;
        }
        // Rewriting at least doubles the size, and takes several times that in memory.
        (bytes + 2 * node.encoded_len() < max_bytes).then_some(())?;
        let rewritten = tree_regressor::rewrite(node, &mut initializer);
        bytes += rewritten.iter().map(Message::encoded_len).sum::<usize>();
        nodes.extend(rewritten);
    }
    let (name, input, output) = (graph.name.clone(), graph.input.clone(), graph.output.clone());
    Some(messages::Graph { node: nodes, name, initializer, input, output })
}

fn model(
    graph: messages::Graph,
    versions: Versions,
    metadata: &[(&str, String)],
) -> messages::Model {
    let runtime = ("min_onnxruntime", versions.onnxruntime.to_owned());
    let entry =
        |(key, value): &(&str, String)| Entry { key: (*key).to_owned(), value: value.clone() };
    messages::Model {
        ir_version: versions.format,
        producer_name: "tabmill".to_owned(),
        producer_version: env!("CARGO_PKG_VERSION").to_owned(),
        graph: Some(graph),
        opset_import: [("", versions.operators), (ML_DOMAIN, versions.ml_operators)]
            .map(|(domain, version)| OperatorSet { domain: domain.to_owned(), version })
            .into(),
        metadata_props: metadata.iter().chain([&runtime]).map(entry).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Attribute::{Int, Ints, Tensor};
    use crate::Tensor::{Bytes, Doubles};
    use crate::{DataType, Graph};

    #[test]
    fn trees_are_written_compactly_only_if_they_would_not_fit_otherwise() {
        let (graph, inputs) = Graph::new(&[("x", DataType::Double)]);
        let stump = [
            ("n_targets", Int(1)),
            ("tree_roots", Ints(&[0])),
            ("nodes_featureids", Ints(&[0])),
            ("nodes_modes", Tensor(Bytes(&[0]))),
            ("nodes_splits", Tensor(Doubles(&[0.5]))),
            ("nodes_missing_value_tracks_true", Ints(&[0])),
            ("nodes_truenodeids", Ints(&[0])),
            ("nodes_trueleafs", Ints(&[1])),
            ("nodes_falsenodeids", Ints(&[1])),
            ("nodes_falseleafs", Ints(&[1])),
            ("leaf_targetids", Ints(&[0, 0])),
            ("leaf_weights", Tensor(Doubles(&[0.1, 0.2]))),
        ];
        graph.output("y", graph.op_with("TreeEnsemble", &inputs, &stump), DataType::Double, 1);
        let graph = graph.finish();
        let written = |max_bytes| {
            let bytes = to_bytes_within(graph.clone(), &[], max_bytes)?;
            let model = messages::Model::decode(&*bytes).unwrap();
            Some((bytes.len(), model.graph?.node[0].op_type.clone(), model.opset_import[1].version))
        };
        let (portable_bytes, operator, version) = written(MAX_BYTES).unwrap();
        assert_eq!((&*operator, version), ("TreeEnsembleRegressor", 3));
        let (compact_bytes, operator, version) = written(portable_bytes).unwrap();
        assert_eq!((&*operator, version), ("TreeEnsemble", 5));
        assert_eq!(written(compact_bytes), None);
    }
}
