//! Numbers that are computed when they are read.

use super::to_value;
use crate::{Numbers, Rows, Value};

/// A lazy column: its number of rows, and a function that writes the values of some of them.
pub struct Computed<F>(pub usize, pub F);

impl<F: Fn(&Rows<'_>, &mut [f64]) + Send + Sync> Numbers for Computed<F> {
    fn rows(&self) -> usize {
        self.0
    }

    fn value(&self, row: usize) -> Value<'static> {
        let mut number = [0.0];
        self.read(&Rows::Span(row..row + 1), &mut number);
        to_value(number[0])
    }

    fn read(&self, rows: &Rows<'_>, out: &mut [f64]) {
        self.1(rows, out);
    }
}
