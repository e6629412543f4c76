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
    /// The bins, in a form that only the family that took them in can read.
    pub cells: Box<dyn Any + Send + Sync>,
}

impl Binned {
    /// Fails unless a bin stands for the same values here as under `binning`.
    pub fn require(&self, binning: &Binning) -> Result<()> {
        if self.binning == *binning { Ok(()) } else { Err(other_binning()) }
    }

    pub(crate) fn suit(&self, encoder: &Encoder) -> Result<()> {
        let mut pairs = self.schema.features().zip(&encoder.features);
        let are_alike = pairs.all(|(own, known)| known.levels.are(own.labels()));
        if are_alike && self.binning.columns.len() == encoder.width() {
            Ok(())
        } else {
            Err(other_binning())
        }
    }
}

fn other_binning() -> Error {
    Error::data(
        "the bins were made with another binning than the model's. Bin the data with its own",
    )
}

impl std::fmt::Debug for Binned {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Binned({} rows)", self.rows)
    }
}

/// As a column it can only refuse, so that no learner mistakes it for gaps.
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
