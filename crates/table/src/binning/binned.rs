//! A table that arrives as bins, and has no cells on the host.

use std::any::Any;

use tabmill_base::{Error, Result};

use super::Binning;
use crate::{Encoder, Numbers, Rows, Schema, Value};

/// Features that were binned elsewhere.
pub struct Binned {
    /// What their columns mean.
    pub schema: Schema,
    /// The rule that gave the bins.
    pub binning: Binning,
    /// How many rows there are.
    pub rows: usize,
    /// The bins, in a form that only the family that imported them can read.
    pub cells: Box<dyn Any + Send + Sync>,
    /// Finds duplicate rows, by their values if those are at hand, and else by their bins.
    pub comparison: Option<Box<dyn RowComparison>>,
}

/// Compares the rows of a table that the host cannot read.
pub trait RowComparison: Send + Sync {
    /// For each row, a hash that it shares with the rows that are equal to it.
    fn hashes(&self) -> Result<Vec<u64>>;

    /// For each column, the number of pairs of these `rows` that have the same value.
    fn equal_pairs(&self, rows: &[usize]) -> Result<Vec<u64>>;
}

impl Binned {
    /// Fails unless a bin stands for the same values here as under `binning`.
    pub fn require(&self, binning: &Binning) -> Result<()> {
        if self.binning == *binning { Ok(()) } else { Err(binning_mismatch()) }
    }

    pub(crate) fn check_encoder(&self, encoder: &Encoder) -> Result<()> {
        let mut pairs = self.schema.features().zip(&encoder.features);
        let have_same_levels =
            pairs.all(|(column, feature)| feature.levels.equals(column.labels()));
        if have_same_levels && self.binning.columns.len() == encoder.width() {
            Ok(())
        } else {
            Err(binning_mismatch())
        }
    }
}

fn binning_mismatch() -> Error {
    Error::data(
        "the bins were made with another binning than the model's. Bin the data with its own",
    )
}

impl std::fmt::Debug for Binned {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Binned({} rows)", self.rows)
    }
}

/// Reading values is an error, so that no learner takes the bins for missing values.
impl Numbers for Binned {
    fn rows(&self) -> usize {
        self.rows
    }

    fn value(&self, _row: usize) -> Value<'static> {
        Error::data("this needs the table's values, and it has only bins. Give the values").unwind()
    }

    fn read(&self, _rows: &Rows<'_>, _out: &mut [f64]) {
        self.value(0);
    }
}
