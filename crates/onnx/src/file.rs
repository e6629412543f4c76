//! Serializes a finished graph.

use prost::Message;

use crate::graph::ML_DOMAIN;
use crate::messages::{self, Entry, OperatorSet};

const IR_VERSION: i64 = 10;
const OPERATOR_SETS: [(&str, i64); 2] = [("", 21), (ML_DOMAIN, 5)];

/// The file of a `graph` with its `metadata`. `None` if it exceeds protobuf's size limit.
pub fn to_bytes(graph: messages::Graph, metadata: &[(&str, String)]) -> Option<Vec<u8>> {
    let model = messages::Model {
        ir_version: IR_VERSION,
        producer_name: "tabmill".to_owned(),
        producer_version: env!("CARGO_PKG_VERSION").to_owned(),
        graph: Some(graph),
        opset_import: OPERATOR_SETS
            .map(|(domain, version)| OperatorSet { domain: domain.to_owned(), version })
            .into(),
        metadata_props: metadata
            .iter()
            .map(|(key, value)| Entry { key: (*key).to_owned(), value: value.clone() })
            .collect(),
    };
    (model.encoded_len() < i32::MAX as usize).then(|| model.encode_to_vec())
}
