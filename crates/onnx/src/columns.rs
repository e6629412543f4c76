//! Common operations on tensors whose first axis is the rows of a table. A feature is one double
//! per row: NaN if it is missing, and the level's position if it is categorical.

use crate::{Attribute, DataType, Graph, Tensor, ValueId};

impl Graph {
    /// A scalar double constant.
    pub fn scalar(&self, value: f64) -> ValueId {
        self.constant(&[], Tensor::Doubles(&[value]))
    }

    /// A scalar integer constant.
    pub fn integer(&self, value: usize) -> ValueId {
        self.constant(&[], Tensor::Ints(&[value as i64]))
    }

    /// A constant row vector of doubles, which broadcasts over all rows.
    pub fn row_vector(&self, values: &[f64]) -> ValueId {
        self.constant(&[1, values.len()], Tensor::Doubles(values))
    }

    /// Applies a binary operator to `values` and a scalar.
    pub fn op_scalar(&self, operator: &str, values: ValueId, number: f64) -> ValueId {
        self.op(operator, &[values, self.scalar(number)])
    }

    /// Casts `values` to another element type.
    pub fn cast(&self, values: ValueId, kind: DataType) -> ValueId {
        self.op_with("Cast", &[values], &[("to", Attribute::Int(kind as i64))])
    }

    /// Clips `values`, which must have no NaN, to an interval.
    pub fn clip(&self, values: ValueId, low: f64, high: f64) -> ValueId {
        self.op("Clip", &[values, self.scalar(low), self.scalar(high)])
    }

    /// Concatenates `columns` side by side.
    pub fn concat(&self, columns: &[ValueId]) -> ValueId {
        self.op_with("Concat", columns, &[("axis", Attribute::Int(1))])
    }

    /// Reshapes each row to `shape`.
    pub fn reshape(&self, values: ValueId, shape: &[usize]) -> ValueId {
        let dimensions: Vec<i64> = [0].iter().chain(shape).map(|&length| length as i64).collect();
        self.op("Reshape", &[values, self.constant(&[dimensions.len()], Tensor::Ints(&dimensions))])
    }

    /// Applies a reduction operator along axis 1, and keeps that axis.
    pub fn reduce(&self, operator: &str, values: ValueId) -> ValueId {
        self.op(operator, &[values, self.constant(&[1], Tensor::Ints(&[1]))])
    }

    /// Sums along axis 1, and keeps that axis.
    pub fn reduce_sum(&self, values: ValueId) -> ValueId {
        self.reduce("ReduceSum", values)
    }

    /// Selects `instead` where `feature` is missing, and `values` elsewhere.
    pub fn where_missing(&self, feature: ValueId, instead: ValueId, values: ValueId) -> ValueId {
        self.op("Where", &[self.op("IsNaN", &[feature]), instead, values])
    }

    /// Replaces the missing values of `feature` with `value`.
    pub fn fill_missing(&self, feature: ValueId, value: f64) -> ValueId {
        self.where_missing(feature, self.scalar(value), feature)
    }

    /// The integer code of a categorical feature: 0 if missing, and else the level's position plus
    /// 1.
    pub fn level_code(&self, feature: ValueId) -> ValueId {
        self.cast(self.op_scalar("Add", self.fill_missing(feature, -1.0), 1.0), DataType::Int64)
    }

    /// Counts the `edges` for which a value satisfies `comparison`, such as `Greater`.
    pub fn count_edges(&self, values: ValueId, comparison: &str, edges: &[f64]) -> ValueId {
        // Every comparison with NaN is false, so this stands in for an empty list.
        let edges = self.row_vector(if edges.is_empty() { &[f64::NAN] } else { edges });
        self.reduce_sum(self.cast(self.op(comparison, &[values, edges]), DataType::Int64))
    }

    /// For each row, the row of `table` at its integer `index`. The table has `width` columns.
    pub fn look_up(&self, table: &[f64], width: usize, index: ValueId) -> ValueId {
        self.op(
            "GatherND",
            &[self.constant(&[table.len() / width, width], Tensor::Doubles(table)), index],
        )
    }

    /// Repeats `values` once for each row of `feature`.
    pub fn repeated(&self, values: &[f64], feature: ValueId) -> ValueId {
        self.look_up(
            &values.repeat(2),
            values.len(),
            self.cast(self.op("IsNaN", &[feature]), DataType::Int64),
        )
    }
}
