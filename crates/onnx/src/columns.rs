//! Common operations on tensors whose first axis is the rows of a table. A feature is one double
//! per row: NaN if it is missing, and the level's position if it is categorical.

use crate::{Attribute, Graph, Kind, Tensor, Wire};

impl Graph {
    /// A scalar double constant.
    pub fn number(&self, value: f64) -> Wire {
        self.constant(&[], Tensor::Doubles(&[value]))
    }

    /// A scalar integer constant.
    pub fn whole(&self, value: usize) -> Wire {
        self.constant(&[], Tensor::Wholes(&[value as i64]))
    }

    /// A constant row vector of doubles, which broadcasts over all rows.
    pub fn line(&self, values: &[f64]) -> Wire {
        self.constant(&[1, values.len()], Tensor::Doubles(values))
    }

    /// Applies a binary operator to `values` and a scalar.
    pub fn by(&self, operator: &str, values: Wire, number: f64) -> Wire {
        self.op(operator, &[values, self.number(number)])
    }

    /// Casts `values` to another element type.
    pub fn cast(&self, values: Wire, kind: Kind) -> Wire {
        self.op_with("Cast", &[values], &[("to", Attribute::Whole(kind as i64))])
    }

    /// Clips `values`, which must have no NaN, to an interval.
    pub fn clip(&self, values: Wire, [low, high]: [f64; 2]) -> Wire {
        self.op("Clip", &[values, self.number(low), self.number(high)])
    }

    /// Concatenates `columns` side by side.
    pub fn join(&self, columns: &[Wire]) -> Wire {
        self.op_with("Concat", columns, &[("axis", Attribute::Whole(1))])
    }

    /// Reshapes each row to `shape`.
    pub fn reshape(&self, values: Wire, shape: &[usize]) -> Wire {
        let dimensions: Vec<i64> = [0].iter().chain(shape).map(|&length| length as i64).collect();
        self.op(
            "Reshape",
            &[values, self.constant(&[dimensions.len()], Tensor::Wholes(&dimensions))],
        )
    }

    /// Applies a reduction operator along axis 1, and keeps that axis.
    pub fn reduce(&self, operator: &str, values: Wire) -> Wire {
        self.op(operator, &[values, self.constant(&[1], Tensor::Wholes(&[1]))])
    }

    /// Sums along axis 1, and keeps that axis.
    pub fn total(&self, values: Wire) -> Wire {
        self.reduce("ReduceSum", values)
    }

    /// Selects `instead` where `feature` is missing, and `values` elsewhere.
    pub fn at_gaps(&self, feature: Wire, instead: Wire, values: Wire) -> Wire {
        self.op("Where", &[self.op("IsNaN", &[feature]), instead, values])
    }

    /// Replaces the missing values of `feature` with `value`.
    pub fn filled(&self, feature: Wire, value: f64) -> Wire {
        self.at_gaps(feature, self.number(value), feature)
    }

    /// The integer code of a categorical feature: 0 if missing, and else the level's position plus
    /// 1.
    pub fn code(&self, feature: Wire) -> Wire {
        self.cast(self.by("Add", self.filled(feature, -1.0), 1.0), Kind::Whole)
    }

    /// Counts the `edges` for which a value satisfies `comparison`, such as `Greater`.
    pub fn passed(&self, values: Wire, comparison: &str, edges: &[f64]) -> Wire {
        // Every comparison with NaN is false, so this stands in for an empty list.
        let edges = self.line(if edges.is_empty() { &[f64::NAN] } else { edges });
        self.total(self.cast(self.op(comparison, &[values, edges]), Kind::Whole))
    }

    /// For each row, the row of `table` at its integer `index`. The table has `width` columns.
    pub fn look_up(&self, table: &[f64], width: usize, index: Wire) -> Wire {
        self.op(
            "GatherND",
            &[self.constant(&[table.len() / width, width], Tensor::Doubles(table)), index],
        )
    }

    /// Repeats `values` once for each row of `feature`.
    pub fn repeated(&self, values: &[f64], feature: Wire) -> Wire {
        self.look_up(
            &values.repeat(2),
            values.len(),
            self.cast(self.op("IsNaN", &[feature]), Kind::Whole),
        )
    }
}
