//! Steps on values that have a line for each row. A feature is one double: NaN for a gap, and for a
//! level its position.

use crate::{Attribute, Graph, Kind, Tensor, Wire};

impl Graph {
    /// One double.
    pub fn number(&self, value: f64) -> Wire {
        self.constant(&[], Tensor::Doubles(&[value]))
    }

    /// One integer.
    pub fn whole(&self, value: usize) -> Wire {
        self.constant(&[], Tensor::Wholes(&[value as i64]))
    }

    /// A line of doubles, which every row shares.
    pub fn line(&self, values: &[f64]) -> Wire {
        self.constant(&[1, values.len()], Tensor::Doubles(values))
    }

    /// An operator on `values` and one double.
    pub fn by(&self, operator: &str, values: Wire, number: f64) -> Wire {
        self.op(operator, &[values, self.number(number)])
    }

    /// The same values as another type.
    pub fn cast(&self, values: Wire, kind: Kind) -> Wire {
        self.op_with("Cast", &[values], &[("to", Attribute::Whole(kind as i64))])
    }

    /// Values that have no gaps, kept between two ends.
    pub fn clip(&self, values: Wire, [low, high]: [f64; 2]) -> Wire {
        self.op("Clip", &[values, self.number(low), self.number(high)])
    }

    /// Columns side by side.
    pub fn join(&self, columns: &[Wire]) -> Wire {
        self.op_with("Concat", columns, &[("axis", Attribute::Whole(1))])
    }

    /// The same rows, each with another `shape`.
    pub fn reshape(&self, values: Wire, shape: &[usize]) -> Wire {
        let all: Vec<i64> = [0].iter().chain(shape).map(|&own| own as i64).collect();
        self.op("Reshape", &[values, self.constant(&[all.len()], Tensor::Wholes(&all))])
    }

    /// A reduction along each row's first axis, which stays.
    pub fn reduce(&self, operator: &str, values: Wire) -> Wire {
        self.op(operator, &[values, self.constant(&[1], Tensor::Wholes(&[1]))])
    }

    /// The sum along it.
    pub fn total(&self, values: Wire) -> Wire {
        self.reduce("ReduceSum", values)
    }

    /// `instead` where `feature` has a gap, and else `values`.
    pub fn at_gaps(&self, feature: Wire, instead: Wire, values: Wire) -> Wire {
        self.op("Where", &[self.op("IsNaN", &[feature]), instead, values])
    }

    /// A feature with `value` for its gaps.
    pub fn filled(&self, feature: Wire, value: f64) -> Wire {
        self.at_gaps(feature, self.number(value), feature)
    }

    /// An integer: 0 for a gap, and else one more than the level's position.
    pub fn code(&self, feature: Wire) -> Wire {
        self.cast(self.by("Add", self.filled(feature, -1.0), 1.0), Kind::Whole)
    }

    /// An integer: how many of the `edges` a value passes in a `comparison`, such as `Greater`.
    pub fn passed(&self, values: Wire, comparison: &str, edges: &[f64]) -> Wire {
        // Nothing passes a NaN.
        let edges = self.line(if edges.is_empty() { &[f64::NAN] } else { edges });
        self.total(self.cast(self.op(comparison, &[values, edges]), Kind::Whole))
    }

    /// For each row, the line of a `table` of so many columns that an integer names.
    pub fn look_up(&self, table: &[f64], width: usize, line: Wire) -> Wire {
        self.op(
            "GatherND",
            &[self.constant(&[table.len() / width, width], Tensor::Doubles(table)), line],
        )
    }

    /// The same `values` for each row of a feature.
    pub fn repeated(&self, values: &[f64], feature: Wire) -> Wire {
        self.look_up(
            &values.repeat(2),
            values.len(),
            self.cast(self.op("IsNaN", &[feature]), Kind::Whole),
        )
    }
}
