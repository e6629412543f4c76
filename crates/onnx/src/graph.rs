//! Nodes, constants, inputs and outputs.

use std::cell::RefCell;

use prost::Message;

use crate::messages::{
    self, Dimension, Entry, Node, OperatorSet, Shape, TensorType, Type, ValueInfo,
};

const IR_VERSION: i64 = 10;
const ML_DOMAIN: &str = "ai.onnx.ml";
const OPERATOR_SETS: [(&str, i64); 2] = [("", 21), (ML_DOMAIN, 5)];

/// The type of a tensor's elements, by ONNX's number.
#[derive(Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub enum DataType {
    Float = 1,
    Uint8 = 2,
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
    fn message(self, shape: Option<&[usize]>) -> messages::Tensor {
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
    Strings(&'a [String]),
    Tensor(Tensor<'a>),
}

impl Attribute<'_> {
    fn message(self, name: &str) -> messages::Attribute {
        let empty = messages::Attribute { name: name.to_owned(), ..Default::default() };
        match self {
            Self::Int(value) => messages::Attribute { kind: 2, i: Some(value), ..empty },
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

/// A handle to a value in a graph: an input, a constant or a node's output.
#[derive(Clone, Copy)]
pub struct ValueId(usize);

/// A graph under construction. Its methods take `&self`, so that calls can nest like formulas.
pub struct Graph {
    message: RefCell<messages::Graph>,
    names: RefCell<Vec<String>>,
    /// The prefix of all intermediate values' names. No input's name starts with it.
    prefix: String,
}

fn value_info(name: &str, kind: DataType, width: usize) -> ValueInfo {
    let dim = vec![
        Dimension { dim_value: None, dim_param: Some("rows".to_owned()) },
        Dimension { dim_value: Some(width as i64), dim_param: None },
    ];
    let tensor_type = Some(TensorType { elem_type: kind as i32, shape: Some(Shape { dim }) });
    ValueInfo { name: name.to_owned(), kind: Some(Type { tensor_type }) }
}

impl Graph {
    /// Creates a graph with the given `inputs`, each of which is one column.
    pub fn new(inputs: &[(&str, DataType)]) -> (Self, Vec<ValueId>) {
        let mut prefix = "_".to_owned();
        while inputs.iter().any(|(name, _)| name.starts_with(&prefix)) {
            prefix.push('_');
        }
        let input = inputs.iter().map(|&(name, kind)| value_info(name, kind, 1)).collect();
        let message =
            messages::Graph { name: "model".to_owned(), input, ..Default::default() }.into();
        let names = RefCell::new(inputs.iter().map(|&(name, _)| name.to_owned()).collect());
        (Self { message, names, prefix }, (0..inputs.len()).map(ValueId).collect())
    }

    fn new_value(&self) -> (ValueId, String) {
        let mut names = self.names.borrow_mut();
        let name = format!("{}{}", self.prefix, names.len());
        names.push(name.clone());
        (ValueId(names.len() - 1), name)
    }

    fn push(
        &self,
        operator: &str,
        inputs: &[ValueId],
        attributes: &[(&str, Attribute<'_>)],
        output: Vec<String>,
    ) {
        let is_ml_operator = ["LabelEncoder", "TreeEnsemble"].contains(&operator);
        self.message.borrow_mut().node.push(Node {
            input: inputs.iter().map(|input| self.names.borrow()[input.0].clone()).collect(),
            output,
            op_type: operator.to_owned(),
            attribute: attributes.iter().map(|(name, attribute)| attribute.message(name)).collect(),
            domain: if is_ml_operator { ML_DOMAIN } else { "" }.to_owned(),
        });
    }

    /// Adds a node without attributes, and returns its output.
    pub fn op(&self, operator: &str, inputs: &[ValueId]) -> ValueId {
        self.op_with(operator, inputs, &[])
    }

    /// Adds a node with attributes, and returns its output.
    pub fn op_with(
        &self,
        operator: &str,
        inputs: &[ValueId],
        attributes: &[(&str, Attribute<'_>)],
    ) -> ValueId {
        let (value, name) = self.new_value();
        self.push(operator, inputs, attributes, vec![name]);
        value
    }

    /// Sorts each row of `width` values in ascending order.
    pub fn sorted(&self, values: ValueId, width: usize) -> ValueId {
        let (sorted, name) = self.new_value();
        let (_, indices) = self.new_value();
        let count = self.constant(&[1], Tensor::Ints(&[width as i64]));
        self.push("TopK", &[values, count], &[("largest", Attribute::Int(0))], vec![name, indices]);
        sorted
    }

    /// Adds a constant of the given `shape`.
    pub fn constant(&self, shape: &[usize], elements: Tensor<'_>) -> ValueId {
        let (value, name) = self.new_value();
        self.message
            .borrow_mut()
            .initializer
            .push(messages::Tensor { name, ..elements.message(Some(shape)) });
        value
    }

    /// Declares an output of `width` columns. Underscores are appended to `name` if an input has
    /// it.
    pub fn output(&self, name: &str, value: ValueId, kind: DataType, width: usize) {
        let mut name = name.to_owned();
        while self.message.borrow().input.iter().any(|input| input.name == name) {
            name.push('_');
        }
        self.message.borrow_mut().output.push(value_info(&name, kind, width));
        self.push("Identity", &[value], &[], vec![name]);
    }

    /// Serializes the model with its `metadata`. `None` if it exceeds protobuf's size limit.
    pub fn into_bytes(self, metadata: &[(&str, String)]) -> Option<Vec<u8>> {
        let model = messages::Model {
            ir_version: IR_VERSION,
            producer_name: "tabmill".to_owned(),
            producer_version: env!("CARGO_PKG_VERSION").to_owned(),
            graph: Some(self.message.into_inner()),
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
}
