//! Common operations on tensors whose first axis is the rows of a table. A feature is one double
//! per row: NaN if it is missing, and the level's position if it is categorical.

use crate::{Attribute, DataType, Graph, Tensor, ValueId};

/// Doubles hold every whole number below this.
const MAX_WHOLE: f64 = (1u64 << 53) as f64;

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

    /// The same for integers.
    pub fn op_integer(&self, operator: &str, values: ValueId, number: i64) -> ValueId {
        self.op(operator, &[values, self.constant(&[], Tensor::Ints(&[number]))])
    }

    /// Casts `values` to another element type.
    pub fn cast(&self, values: ValueId, kind: DataType) -> ValueId {
        self.op_with("Cast", &[values], &[("to", Attribute::Int(kind as i64))])
    }

    /// Rounds doubles to single precision.
    pub fn round_to_single(&self, values: ValueId) -> ValueId {
        // Old runtimes drop two casts that follow each other, so the sign is changed between them.
        let negated = self.op("Neg", &[self.cast(values, DataType::Float)]);
        self.op("Neg", &[self.cast(negated, DataType::Double)])
    }

    /// Clips `values`, which must have no NaN, to an interval.
    pub fn clip(&self, values: ValueId, low: f64, high: f64) -> ValueId {
        self.op("Clip", &[values, self.scalar(low), self.scalar(high)])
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

    /// Keeps `values` where `is_valid` holds, and makes the others missing.
    pub fn missing_unless(&self, is_valid: ValueId, values: ValueId) -> ValueId {
        self.op("Where", &[is_valid, values, self.scalar(f64::NAN)])
    }

    /// Whether each value lies in a closed interval.
    pub fn is_between(&self, values: ValueId, low: f64, high: f64) -> ValueId {
        let is_above = self.op_scalar("GreaterOrEqual", values, low);
        self.op("And", &[is_above, self.op("Not", &[self.op_scalar("Greater", values, high)])])
    }

    /// Divides, and rounds down.
    pub fn floor_div(&self, values: ValueId, divisor: f64) -> ValueId {
        self.op("Floor", &[self.op_scalar("Div", values, divisor)])
    }

    /// The remainder of a division by a whole number, which is never negative.
    pub fn remainder(&self, values: ValueId, divisor: f64) -> ValueId {
        self.op("Sub", &[values, self.op_scalar("Mul", self.floor_div(values, divisor), divisor)])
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

    /// The position of each value among some distinct `keys`, or their number if it is not there.
    pub fn position_among(&self, values: ValueId, keys: &[f64]) -> ValueId {
        let is_whole = |key: &f64| key.fract() == 0.0 && key.abs() < MAX_WHOLE;
        if keys.is_empty() || !keys.iter().all(is_whole) {
            let keys = if keys.is_empty() { &[f64::NAN] } else { keys };
            let is_key = self.op("Equal", &[values, self.row_vector(keys)]);
            let count = keys.iter().filter(|key| !key.is_nan()).count() as f64;
            let from_end = Vec::from_iter((0..keys.len()).map(|position| position as f64 - count));
            let found =
                self.op("Mul", &[self.cast(is_key, DataType::Double), self.row_vector(&from_end)]);
            return self
                .cast(self.op_scalar("Add", self.reduce_sum(found), count), DataType::Int64);
        }
        let bounded = self.clip(self.fill_missing(values, MAX_WHOLE), -MAX_WHOLE, MAX_WHOLE);
        let is_whole = self.op("Equal", &[self.op("Floor", &[bounded]), bounded]);
        let key = self.op("Where", &[is_whole, bounded, self.scalar(MAX_WHOLE)]);
        let pairs = keys.iter().map(|&key| key as i64).zip(0..);
        self.map_integers(self.cast(key, DataType::Int64), pairs, keys.len() as i64)
    }

    /// Maps integers by `pairs` of a key and a value, and any other to `default`.
    pub fn map_integers(
        &self,
        integers: ValueId,
        pairs: impl IntoIterator<Item = (i64, i64)>,
        default: i64,
    ) -> ValueId {
        let (mut keys, mut values): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        // LabelEncoder rejects an empty list of keys.
        if keys.is_empty() {
            (keys, values) = (vec![0], vec![default]);
        }
        let table = [
            ("keys_int64s", Attribute::Ints(&keys)),
            ("values_int64s", Attribute::Ints(&values)),
            ("default_int64", Attribute::Int(default)),
        ];
        self.op_with("LabelEncoder", &[integers], &table)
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
