//! Decodes the constants and attributes of a graph.

use tabmill_onnx::DataType;
use tabmill_onnx::messages::{Attribute, Node, Tensor};

pub fn has_type(kind: i64, expected: DataType) -> bool {
    kind == expected as i64
}

pub fn integers(tensor: &Tensor) -> impl Iterator<Item = i64> {
    tensor.raw_data.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes))
}

pub fn doubles(tensor: &Tensor) -> impl Iterator<Item = f64> {
    tensor.raw_data.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes))
}

pub fn attribute<'n>(node: &'n Node, name: &str) -> Option<&'n Attribute> {
    node.attribute.iter().find(|attribute| attribute.name == name)
}
