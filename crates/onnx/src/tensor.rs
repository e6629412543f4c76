//! The elements of constants, and the attributes of nodes.

use crate::messages;

/// The type of a tensor's elements, by ONNX's number.
#[derive(Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub enum DataType {
    Float = 1,
    Uint8 = 2,
    Int32 = 6,
    Int64 = 7,
    String = 8,
    Bool = 9,
    Double = 11,
}

/// The elements of a constant.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Tensor<'a> {
    Floats(&'a [f32]),
    Bytes(&'a [u8]),
    Ints(&'a [i64]),
    Strings(&'a [String]),
    Doubles(&'a [f64]),
}

impl Tensor<'_> {
    /// The protobuf message of this tensor. It is one-dimensional unless `shape` is given.
    pub(crate) fn message(self, shape: Option<&[usize]>) -> messages::Tensor {
        let (kind, length, raw_data) = match self {
            Self::Floats(values) => (
                DataType::Float,
                values.len(),
                values.iter().flat_map(|value| value.to_le_bytes()).collect(),
            ),
            Self::Bytes(values) => (DataType::Uint8, values.len(), values.to_vec()),
            Self::Ints(values) => (
                DataType::Int64,
                values.len(),
                values.iter().flat_map(|value| value.to_le_bytes()).collect(),
            ),
            Self::Strings(values) => (DataType::String, values.len(), Vec::new()),
            Self::Doubles(values) => (
                DataType::Double,
                values.len(),
                values.iter().flat_map(|value| value.to_le_bytes()).collect(),
            ),
        };
        messages::Tensor {
            dims: shape.unwrap_or(&[length]).iter().map(|&length| length as i64).collect(),
            data_type: kind as i32,
            string_data: if let Self::Strings(values) = self {
                values.to_vec()
            } else {
                Vec::new()
            },
            name: String::new(),
            raw_data,
        }
    }
}

/// An attribute of a node.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Attribute<'a> {
    Int(i64),
    Ints(&'a [i64]),
    Floats(&'a [f32]),
    String(&'a str),
    Strings(&'a [String]),
    Tensor(Tensor<'a>),
    Graph(&'a messages::Graph),
}

impl Attribute<'_> {
    pub(crate) fn message(self, name: &str) -> messages::Attribute {
        let empty = messages::Attribute { name: name.to_owned(), ..Default::default() };
        match self {
            Self::Int(value) => messages::Attribute { kind: 2, i: Some(value), ..empty },
            Self::String(text) => {
                messages::Attribute { kind: 3, s: Some(text.to_owned()), ..empty }
            }
            Self::Graph(graph) => messages::Attribute { kind: 5, g: Some(graph.clone()), ..empty },
            Self::Floats(values) => {
                messages::Attribute { kind: 6, floats: values.to_vec(), ..empty }
            }
            Self::Tensor(tensor) => {
                messages::Attribute { kind: 4, t: Some(tensor.message(None)), ..empty }
            }
            Self::Ints(values) => messages::Attribute { kind: 7, ints: values.to_vec(), ..empty },
            Self::Strings(values) => {
                messages::Attribute { kind: 8, strings: values.to_vec(), ..empty }
            }
        }
    }
}
