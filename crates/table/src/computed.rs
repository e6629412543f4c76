use crate::numbers::cell;
use crate::{Numbers, Rows, Value};

/// A column of so many rows whose numbers a function writes when they are read.
pub struct Computed<F>(pub usize, pub F);

impl<F: Fn(&Rows<'_>, &mut [f64]) + Send + Sync> Numbers for Computed<F> {
    fn rows(&self) -> usize {
        self.0
    }

    fn value(&self, row: usize) -> Value<'static> {
        let mut number = [0.0];
        self.read(&Rows::Span(row..row + 1), &mut number);
        cell(number[0])
    }

    fn read(&self, rows: &Rows<'_>, out: &mut [f64]) {
        self.1(rows, out);
    }
}
