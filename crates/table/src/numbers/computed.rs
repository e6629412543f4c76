//! Numbers that are computed when they are read.

use super::to_value;
use crate::{Numbers, Rows, Value};

/// A column whose values are computed when they are read.
pub struct Computed<F> {
    /// The number of rows.
    pub rows: usize,
    /// Writes the values of the given rows.
    pub compute: F,
}

impl<F: Fn(&Rows<'_>, &mut [f64]) + Send + Sync> Numbers for Computed<F> {
    fn rows(&self) -> usize {
        self.rows
    }

    fn value(&self, row: usize) -> Value<'static> {
        let mut number = [0.0];
        (self.compute)(&Rows::Span(row..row + 1), &mut number);
        to_value(number[0])
    }

    fn read(&self, rows: &Rows<'_>, out: &mut [f64]) {
        (self.compute)(rows, out);
    }
}
