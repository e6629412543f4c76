//! Nodes, constants, inputs and outputs.

use std::cell::RefCell;

use prost::Message;

use crate::messages::{self, Dimension, Entry, Node, OperatorSet, Port, Shape, TensorType, Type};

const IR_VERSION: i64 = 10;
const CLASSICAL: &str = "ai.onnx.ml";
const OPERATOR_SETS: [(&str, i64); 2] = [("", 21), (CLASSICAL, 5)];

/// The type of a tensor's elements, by ONNX's number.
#[derive(Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub enum Kind {
    Single = 1,
    Byte = 2,
    Whole = 7,
    Text = 8,
    Flag = 9,
    Double = 11,
}

/// The elements of a constant.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Tensor<'a> {
    Singles(&'a [f32]),
    Bytes(&'a [u8]),
    Wholes(&'a [i64]),
    Texts(&'a [String]),
    Doubles(&'a [f64]),
}

impl Tensor<'_> {
    /// With a list for a shape, unless one is given.
    fn message(self, shape: Option<&[usize]>) -> messages::Tensor {
        let (kind, length, raw_data) = match self {
            Self::Singles(all) => {
                (Kind::Single, all.len(), all.iter().flat_map(|own| own.to_le_bytes()).collect())
            }
            Self::Bytes(all) => (Kind::Byte, all.len(), all.to_vec()),
            Self::Wholes(all) => {
                (Kind::Whole, all.len(), all.iter().flat_map(|own| own.to_le_bytes()).collect())
            }
            Self::Texts(all) => (Kind::Text, all.len(), Vec::new()),
            Self::Doubles(all) => {
                (Kind::Double, all.len(), all.iter().flat_map(|own| own.to_le_bytes()).collect())
            }
        };
        messages::Tensor {
            dims: shape.unwrap_or(&[length]).iter().map(|&own| own as i64).collect(),
            data_type: kind as i32,
            string_data: if let Self::Texts(all) = self { all.to_vec() } else { Vec::new() },
            name: String::new(),
            raw_data,
        }
    }
}

/// A setting of a node.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Attribute<'a> {
    Whole(i64),
    Wholes(&'a [i64]),
    Texts(&'a [String]),
    List(Tensor<'a>),
}

impl Attribute<'_> {
    fn message(self, name: &str) -> messages::Attribute {
        let empty = messages::Attribute { name: name.to_owned(), ..Default::default() };
        match self {
            Self::Whole(own) => messages::Attribute { kind: 2, i: Some(own), ..empty },
            Self::List(own) => messages::Attribute { kind: 4, t: Some(own.message(None)), ..empty },
            Self::Wholes(all) => messages::Attribute { kind: 7, ints: all.to_vec(), ..empty },
            Self::Texts(all) => messages::Attribute { kind: 8, strings: all.to_vec(), ..empty },
        }
    }
}

/// A value in a graph.
#[derive(Clone, Copy)]
pub struct Wire(usize);

/// A graph that is being built. It is shared, so that calls can nest as formulas do.
pub struct Graph {
    message: RefCell<messages::Graph>,
    names: RefCell<Vec<String>>,
    /// Starts the name of each inner value, and of no input.
    prefix: String,
}

fn port(name: &str, kind: Kind, width: usize) -> Port {
    let dim = vec![
        Dimension { dim_value: None, dim_param: Some("rows".to_owned()) },
        Dimension { dim_value: Some(width as i64), dim_param: None },
    ];
    let tensor_type = Some(TensorType { elem_type: kind as i32, shape: Some(Shape { dim }) });
    Port { name: name.to_owned(), kind: Some(Type { tensor_type }) }
}

impl Graph {
    /// A graph and its `inputs`, each of which is one column.
    pub fn new(inputs: &[(&str, Kind)]) -> (Self, Vec<Wire>) {
        let mut prefix = "_".to_owned();
        while inputs.iter().any(|own| own.0.starts_with(&prefix)) {
            prefix.push('_');
        }
        let input = inputs.iter().map(|&(name, kind)| port(name, kind, 1)).collect();
        let message =
            messages::Graph { name: "model".to_owned(), input, ..Default::default() }.into();
        let names = RefCell::new(inputs.iter().map(|own| own.0.to_owned()).collect());
        (Self { message, names, prefix }, (0..inputs.len()).map(Wire).collect())
    }

    fn wire(&self) -> (Wire, String) {
        let mut names = self.names.borrow_mut();
        let name = format!("{}{}", self.prefix, names.len());
        names.push(name.clone());
        (Wire(names.len() - 1), name)
    }

    fn push(
        &self,
        operator: &str,
        inputs: &[Wire],
        settings: &[(&str, Attribute<'_>)],
        output: Vec<String>,
    ) {
        let is_classical = ["LabelEncoder", "TreeEnsemble"].contains(&operator);
        self.message.borrow_mut().node.push(Node {
            input: inputs.iter().map(|own| self.names.borrow()[own.0].clone()).collect(),
            output,
            op_type: operator.to_owned(),
            attribute: settings.iter().map(|(name, own)| own.message(name)).collect(),
            domain: if is_classical { CLASSICAL } else { "" }.to_owned(),
        });
    }

    /// The result of an operator.
    pub fn op(&self, operator: &str, inputs: &[Wire]) -> Wire {
        self.op_with(operator, inputs, &[])
    }

    /// The same with attributes.
    pub fn op_with(
        &self,
        operator: &str,
        inputs: &[Wire],
        settings: &[(&str, Attribute<'_>)],
    ) -> Wire {
        let (wire, name) = self.wire();
        self.push(operator, inputs, settings, vec![name]);
        wire
    }

    /// Each row of so many values, in rising order.
    pub fn sorted(&self, values: Wire, width: usize) -> Wire {
        let (wire, name) = self.wire();
        let (_, places) = self.wire();
        let count = self.constant(&[1], Tensor::Wholes(&[width as i64]));
        self.push(
            "TopK",
            &[values, count],
            &[("largest", Attribute::Whole(0))],
            vec![name, places],
        );
        wire
    }

    /// A constant of some `shape`.
    pub fn constant(&self, shape: &[usize], elements: Tensor<'_>) -> Wire {
        let (wire, name) = self.wire();
        self.message
            .borrow_mut()
            .initializer
            .push(messages::Tensor { name, ..elements.message(Some(shape)) });
        wire
    }

    /// Gives out a value of so many columns. Its name gets underscores until no input has it.
    pub fn output(&self, name: &str, value: Wire, kind: Kind, width: usize) {
        let mut name = name.to_owned();
        while self.message.borrow().input.iter().any(|own| own.name == name) {
            name.push('_');
        }
        self.message.borrow_mut().output.push(port(&name, kind, width));
        self.push("Identity", &[value], &[], vec![name]);
    }

    /// The file, with some `facts` as its metadata. None if it would be too large for the format.
    pub fn into_bytes(self, facts: &[(&str, String)]) -> Option<Vec<u8>> {
        let model = messages::Model {
            ir_version: IR_VERSION,
            producer_name: "tabmill".to_owned(),
            producer_version: env!("CARGO_PKG_VERSION").to_owned(),
            graph: Some(self.message.into_inner()),
            opset_import: OPERATOR_SETS
                .map(|(domain, version)| OperatorSet { domain: domain.to_owned(), version })
                .into(),
            metadata_props: facts
                .iter()
                .map(|(key, value)| Entry { key: (*key).to_owned(), value: value.clone() })
                .collect(),
        };
        (model.encoded_len() < i32::MAX as usize).then(|| model.encode_to_vec())
    }
}
