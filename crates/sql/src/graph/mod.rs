//! Runs an ONNX graph on one symbolic row.

mod tensor;
mod tree_ensemble;

use std::collections::HashMap;

use tabmill_base::{Error, Result};
use tabmill_onnx::DataType;
use tabmill_onnx::messages::{Graph, Node, Tensor};

use self::tensor::{attribute, doubles, has_type, integers};
use crate::arithmetic::Comparison;
use crate::builder::{Builder, Scalar};
use crate::steps::Steps;

/// A double holds every integer up to this.
const MAX_EXACT_INTEGER: u64 = 1 << 53;

/// The columns of a tensor in one row, or all elements of a constant.
pub type Values = Vec<Scalar>;

impl Builder {
    /// The outputs of `graph` in their order, each cast to its declared type.
    pub fn run(&mut self, graph: &Graph, inputs: Vec<Scalar>) -> Result<Vec<Values>> {
        let mut values: HashMap<&str, Values> = HashMap::new();
        let mut widths = HashMap::new();
        for (port, input) in graph.input.iter().zip(inputs) {
            values.insert(&port.name, vec![input]);
        }
        for constant in &graph.initializer {
            widths.insert(&*constant.name, constant.dims.last().map_or(1, |&width| width as usize));
            values.extend(self.constant(constant).map(|elements| (&*constant.name, elements)));
        }
        for node in &graph.node {
            let operands: Option<Vec<&[Scalar]>> =
                node.input.iter().map(|name| values.get(&**name).map(Vec::as_slice)).collect();
            let width = node.input.first().and_then(|name| widths.get(&**name).copied());
            let result =
                operands.and_then(|operands| self.node(node, &operands, width.unwrap_or(1)));
            let result = result.ok_or_else(|| {
                Error::parameter(format!(
                    "SQL cannot hold the operator {} of this model. Export it to ONNX",
                    node.op_type
                ))
            })?;
            values.insert(&node.output[0], result);
        }
        let outputs = graph.output.iter().map(|port| {
            let kind = port.kind.as_ref().and_then(|kind| kind.tensor_type.as_ref());
            let kind = kind.map_or(0, |kind| kind.elem_type.into());
            Vec::from_iter(values[&*port.name].iter().map(|value| self.typed(value, kind)))
        });
        Ok(outputs.collect())
    }

    pub fn typed(&mut self, value: &Scalar, kind: i64) -> Scalar {
        let text = match kind {
            _ if has_type(kind, DataType::Int64) => {
                format!("CAST({} AS BIGINT)", self.operand(value))
            }
            _ if has_type(kind, DataType::Bool) => format!("({} = 1)", self.operand(value)),
            _ => return value.clone(),
        };
        self.scalar(text)
    }

    /// Strings and large integers occur only as the labels of classes, and stay literals.
    fn constant(&mut self, tensor: &Tensor) -> Option<Values> {
        let is = |expected| has_type(tensor.data_type.into(), expected);
        let dialect = self.dialect;
        Some(if is(DataType::Double) {
            doubles(tensor).map(Scalar::Number).collect()
        } else if is(DataType::String) {
            tensor.string_data.iter().map(|text| self.scalar(dialect.string(text))).collect()
        } else if !is(DataType::Int64) {
            return None;
        } else if integers(tensor).all(|value| value.unsigned_abs() <= MAX_EXACT_INTEGER) {
            integers(tensor).map(|value| Scalar::Number(value as f64)).collect()
        } else {
            integers(tensor).map(|value| self.scalar(value.to_string())).collect()
        })
    }

    /// The result of `node`, whose first operand has rows of `width` if it is a table. `None` for an
    /// operator that has no translation.
    fn node(&mut self, node: &Node, operands: &[&[Scalar]], width: usize) -> Option<Values> {
        Some(match (&*node.op_type, operands) {
            ("Identity", &[values]) => values.to_vec(),
            ("Concat", _) => operands.concat(),
            ("ReduceSum", &[values, _]) => vec![self.sum(values)],
            ("ReduceMax", &[values, _]) => vec![self.largest(values)],
            ("ArgMax", &[values]) => vec![self.position_of_largest(values)],
            ("TopK", &[values, _]) => {
                let mut sorted = values.to_vec();
                self.sort(&mut sorted);
                sorted
            }
            ("Gather", &[table, [index]]) => vec![self.select(table, index)],
            ("GatherND", &[table, [index]]) => {
                let column =
                    |first| Vec::from_iter(table.iter().skip(first).step_by(width).cloned());
                (0..width).map(|first| self.select(&column(first), index)).collect()
            }
            ("LabelEncoder", &[[key]]) => vec![encode_label(node, key)?],
            ("TreeEnsemble", &[columns]) => {
                let outputs = attribute(node, "n_targets")?.i? as usize;
                self.trees(&tree_ensemble::decode(node)?, columns, outputs)
            }
            _ => {
                // An operand of one column is broadcast.
                let width = operands.iter().map(|values| values.len()).max()?;
                let columns = (0..width).map(|column| {
                    let row = operands.iter().map(|values| values[column % values.len()].clone());
                    self.elementwise(node, &Vec::from_iter(row))
                });
                columns.collect::<Option<_>>()?
            }
        })
    }

    fn elementwise(&mut self, node: &Node, operands: &[Scalar]) -> Option<Scalar> {
        Some(match (&*node.op_type, operands) {
            ("Add", [a, b]) => self.add(a, b),
            ("Sum", _) => self.sum(operands),
            ("Sub", [a, b]) => self.subtract(a, b),
            ("Mul", [a, b]) => self.multiply(a, b),
            ("Div", [a, b]) => self.divide(a, b),
            // The space keeps two minus signs from starting a comment.
            ("Neg", [x]) => self.apply([x], |[x]| -x, |[x]| format!("(- {x})")),
            ("Abs", [x]) => self.abs(x),
            ("Floor", [x]) => self.floor(x),
            ("Exp", [x]) => self.exp(x),
            ("Log", [x]) => self.log(x),
            ("Sqrt", [x]) => self.apply([x], |[x]| x.sqrt(), |[x]| format!("sqrt({x})")),
            ("Sin", [x]) => self.apply([x], |[x]| x.sin(), |[x]| format!("sin({x})")),
            ("Clip", [x, low, high]) => self.clip(x, low, high),
            ("Where", [condition, yes, no]) => self.choose(condition, yes, no),
            ("IsNaN", [x]) => x.is_missing(),
            // DuckDB and PostgreSQL order NaN above infinity, so the NaN of a formula counts too.
            ("IsInf", [x]) => {
                let size = self.abs(x);
                self.comparison(&size, Comparison::Greater, &f64::MAX.into())
            }
            ("Less", [a, b]) => self.comparison(a, Comparison::Less, b),
            ("LessOrEqual", [a, b]) => self.comparison(a, Comparison::LessOrEqual, b),
            ("Equal", [a, b]) => self.comparison(a, Comparison::Equal, b),
            ("GreaterOrEqual", [a, b]) => self.comparison(a, Comparison::GreaterOrEqual, b),
            ("Greater", [a, b]) => self.comparison(a, Comparison::Greater, b),
            ("Not", [x]) => self.subtract(&1.0.into(), x),
            ("And", [a, b]) => self.choose(a, b, &0.0.into()),
            ("Or", [a, b]) => self.choose(a, &1.0.into(), b),
            ("Cast", [x]) => match attribute(node, "to")?.i? {
                kind if has_type(kind, DataType::Double) => x.clone(),
                kind if has_type(kind, DataType::Int64) => self.truncate(x),
                kind if has_type(kind, DataType::Bool) => {
                    x.through(Steps::of_pairs(vec![(0.0, 0.0)], f64::next_down, 1.0))
                }
                _ => return None,
            },
            _ => return None,
        })
    }
}

fn encode_label(node: &Node, key: &Scalar) -> Option<Scalar> {
    let values = attribute(node, "values_int64s")?.ints.iter().map(|&value| value as f64);
    let pairs = match attribute(node, "keys_int64s") {
        Some(keys) => keys.ints.iter().map(|&key| key as f64).zip(values).collect(),
        // An input of strings arrives as the position of its level.
        None => (0..).map(f64::from).zip(values).collect(),
    };
    let default = attribute(node, "default_int64")?.i? as f64;
    Some(key.through(Steps::of_pairs(pairs, |key| key - 1.0, default)))
}
