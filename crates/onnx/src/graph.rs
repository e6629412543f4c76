//! Nodes, constants, inputs and outputs.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use prost::Message;

use crate::messages::{self, Dimension, Node, Shape, TensorType, Type, ValueInfo};
use crate::{Attribute, DataType, Tensor};

pub(crate) const ML_DOMAIN: &str = "ai.onnx.ml";
/// Larger nodes and constants are not searched for repeats, which would double their memory.
const MAX_SHARED_BYTES: usize = 1 << 20;

/// A handle to a value in a graph: an input, a constant or a node's output.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ValueId(usize);

/// What generated features read of a column besides its one number for each row.
#[derive(Clone, Copy)]
pub enum Source {
    /// A time with a zone.
    Time {
        /// The seconds since 1970 that its local clock shows.
        local: ValueId,
    },
    /// Free text, whose own number is its length.
    Text {
        /// Its length without outer spaces.
        trimmed_length: ValueId,
        /// The hashes of the n-grams of all rows, in one list.
        hashes: ValueId,
        /// The row of each of those. The number of rows stands for none.
        rows: ValueId,
    },
}

/// A graph under construction. Its methods take `&self`, so that calls can nest like formulas.
/// A node or a constant that is added twice is there once.
pub struct Graph {
    message: RefCell<messages::Graph>,
    names: RefCell<Vec<String>>,
    /// The prefix of all intermediate values' names. No input's name starts with it.
    prefix: String,
    /// The values so far, by their messages without their names.
    known_nodes: RefCell<HashMap<Vec<u8>, ValueId>>,
    known_constants: RefCell<HashMap<Vec<u8>, ValueId>>,
    sources: RefCell<HashMap<ValueId, Source>>,
    /// The matrix and the position of each value that [`Self::split`] gave.
    pub(crate) matrix_columns: RefCell<HashMap<ValueId, (ValueId, usize)>>,
    refused: RefCell<Vec<&'static str>>,
}

fn value_info(name: &str, kind: DataType, dim: Vec<Dimension>) -> ValueInfo {
    let tensor_type = Some(TensorType { elem_type: kind as i32, shape: Some(Shape { dim }) });
    ValueInfo { name: name.to_owned(), kind: Some(Type { tensor_type }) }
}

/// The shape of a table. Without a `width`, any will do.
fn table_shape(width: Option<usize>) -> Vec<Dimension> {
    vec![
        Dimension { dim_value: None, dim_param: Some("rows".to_owned()) },
        Dimension { dim_value: width.map(|width| width as i64), dim_param: None },
    ]
}

/// The value that is `known` for an equal `message`, or else the one that `add` makes of it.
fn shared<M: Message>(
    known: &RefCell<HashMap<Vec<u8>, ValueId>>,
    message: M,
    add: impl FnOnce(M) -> ValueId,
) -> ValueId {
    if message.encoded_len() > MAX_SHARED_BYTES {
        return add(message);
    }
    *known.borrow_mut().entry(message.encode_to_vec()).or_insert_with(|| add(message))
}

impl Graph {
    /// Creates a graph with the given `inputs`. Each is one column, but one of `Int32` holds the
    /// characters of a text, and has any width.
    pub fn new(inputs: &[(&str, DataType)]) -> (Self, Vec<ValueId>) {
        let mut prefix = "_".to_owned();
        while inputs.iter().any(|(name, _)| name.starts_with(&prefix)) {
            prefix.push('_');
        }
        let info = |&(name, kind): &(&str, DataType)| {
            value_info(name, kind, table_shape((kind != DataType::Int32).then_some(1)))
        };
        let input = inputs.iter().map(info).collect();
        let graph = Self {
            message: messages::Graph { name: "model".to_owned(), input, ..Default::default() }
                .into(),
            names: RefCell::new(inputs.iter().map(|&(name, _)| name.to_owned()).collect()),
            prefix,
            known_nodes: RefCell::default(),
            known_constants: RefCell::default(),
            sources: RefCell::default(),
            matrix_columns: RefCell::default(),
            refused: RefCell::default(),
        };
        (graph, (0..inputs.len()).map(ValueId).collect())
    }

    /// Records the `source` of a `feature`.
    pub fn set_source(&self, feature: ValueId, source: Source) {
        self.sources.borrow_mut().insert(feature, source);
    }

    /// The source of a `feature` that is more than one number.
    pub fn source(&self, feature: ValueId) -> Option<Source> {
        self.sources.borrow().get(&feature).copied()
    }

    /// Names a `part` of the model that cannot be exported, and returns `None`.
    pub fn refuse<T>(&self, part: &'static str) -> Option<T> {
        let mut refused = self.refused.borrow_mut();
        if !refused.contains(&part) {
            refused.push(part);
        }
        None
    }

    /// The parts that were refused.
    pub fn refused(&self) -> Vec<&'static str> {
        self.refused.borrow().clone()
    }

    fn new_value(&self) -> (ValueId, String) {
        let mut names = self.names.borrow_mut();
        let name = format!("{}{}", self.prefix, names.len());
        names.push(name.clone());
        (ValueId(names.len() - 1), name)
    }

    fn name(&self, value: ValueId) -> String {
        self.names.borrow()[value.0].clone()
    }

    fn node(
        &self,
        operator: &str,
        inputs: &[ValueId],
        attributes: &[(&str, Attribute<'_>)],
    ) -> Node {
        let is_ml_operator = ["LabelEncoder", "TreeEnsemble"].contains(&operator);
        Node {
            input: inputs.iter().map(|&input| self.name(input)).collect(),
            op_type: operator.to_owned(),
            attribute: attributes.iter().map(|(name, attribute)| attribute.message(name)).collect(),
            domain: if is_ml_operator { ML_DOMAIN } else { "" }.to_owned(),
            ..Node::default()
        }
    }

    /// Gives a `node` one more output, and adds it.
    fn push(&self, mut node: Node) -> ValueId {
        let (value, name) = self.new_value();
        node.output.insert(0, name);
        self.message.borrow_mut().node.push(node);
        value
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
        shared(&self.known_nodes, self.node(operator, inputs, attributes), |node| self.push(node))
    }

    /// Sorts each row of `width` values in ascending order.
    pub fn sorted(&self, values: ValueId, width: usize) -> ValueId {
        let (_, indices) = self.new_value();
        let count = self.constant(&[1], Tensor::Ints(&[width as i64]));
        let node = self.node("TopK", &[values, count], &[("largest", Attribute::Int(0))]);
        self.push(Node { output: vec![indices], ..node })
    }

    /// The integer 0, or a failure of the run if the integer `faults` is more than 0. A runtime
    /// names the node that failed, so its name is the `message`.
    pub fn zero_or_failure(&self, faults: ValueId, message: &str) -> ValueId {
        let node = self.node("Gather", &[self.constant(&[1], Tensor::Ints(&[0])), faults], &[]);
        self.push(Node { name: message.to_owned(), ..node })
    }

    /// Updates a list of integers `count` times, from `initial`. `step` is given the number of the
    /// update and the list.
    pub fn fold(
        &self,
        count: ValueId,
        initial: ValueId,
        step: impl FnOnce(ValueId, ValueId) -> ValueId,
    ) -> ValueId {
        let first_node = self.message.borrow().node.len();
        let [index, goes_on, state] = [(); 3].map(|()| self.new_value().0);
        let next = step(index, state);
        let [still_goes_on, next] =
            [goes_on, next].map(|value| self.push(self.node("Identity", &[value], &[])));
        // The values of the body cannot be used outside it.
        self.known_nodes.borrow_mut().retain(|_, value| value.0 < index.0);
        let scalar = |value, kind| value_info(&self.name(value), kind, Vec::new());
        let list = |value| value_info(&self.name(value), DataType::Int64, vec![Default::default()]);
        let body = messages::Graph {
            name: self.new_value().1,
            node: self.message.borrow_mut().node.split_off(first_node),
            input: vec![
                scalar(index, DataType::Int64),
                scalar(goes_on, DataType::Bool),
                list(state),
            ],
            output: vec![scalar(still_goes_on, DataType::Bool), list(next)],
            initializer: Vec::new(),
        };
        let always = self.cast(self.integer(1), DataType::Bool);
        self.push(self.node(
            "Loop",
            &[count, always, initial],
            &[("body", Attribute::Graph(&body))],
        ))
    }

    /// Adds a constant of the given `shape`.
    pub fn constant(&self, shape: &[usize], elements: Tensor<'_>) -> ValueId {
        shared(&self.known_constants, elements.message(Some(shape)), |tensor| {
            let (value, name) = self.new_value();
            self.message.borrow_mut().initializer.push(messages::Tensor { name, ..tensor });
            value
        })
    }

    /// Declares an output of `width` columns. Underscores are appended to `name` if an input has
    /// it.
    pub fn output(&self, name: &str, value: ValueId, kind: DataType, width: usize) {
        let mut name = name.to_owned();
        let node = self.node("Identity", &[value], &[]);
        let mut message = self.message.borrow_mut();
        while message.input.iter().any(|input| input.name == name) {
            name.push('_');
        }
        message.output.push(value_info(&name, kind, table_shape(Some(width))));
        message.node.push(Node { output: vec![name], ..node });
    }

    /// The graph, without the nodes and constants that no output needs. A node comes after those
    /// that it reads.
    pub fn finish(self) -> messages::Graph {
        let mut graph = self.message.into_inner();
        let mut needed: HashSet<String> =
            graph.output.iter().map(|output| output.name.clone()).collect();
        graph.node.reverse();
        graph.node.retain(|node| {
            let is_needed = node.output.iter().any(|output| needed.contains(output));
            if is_needed {
                let bodies = node.attribute.iter().filter_map(|attribute| attribute.g.as_ref());
                let nodes = bodies.flat_map(|body| &body.node).chain([node]);
                needed.extend(nodes.flat_map(|node| node.input.iter().cloned()));
            }
            is_needed
        });
        graph.node.reverse();
        graph.initializer.retain(|constant| needed.contains(&constant.name));
        graph
    }
}
