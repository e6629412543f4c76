//! Numbers that are stored in one array, and columns with no values.

use std::any::TypeId;

use ndarray::{CowArray, Ix1};

use super::to_value;
use crate::{Number, Numbers, Rows, Value};

/// A one-dimensional array of any stride, with an optional mask of missing values.
pub(crate) struct Strided<'a, T> {
    pub values: CowArray<'a, T, Ix1>,
    pub missing: Option<Vec<bool>>,
}

impl<T: Number> Numbers for Strided<'_, T> {
    fn rows(&self) -> usize {
        self.values.len()
    }

    fn value(&self, row: usize) -> Value<'static> {
        let is_missing = self.missing.as_ref().is_some_and(|missing| missing[row]);
        if is_missing { Value::Missing } else { to_value(self.values[row]) }
    }

    fn read(&self, rows: &Rows<'_>, out: &mut [f64]) {
        let values = self.values.view();
        let fill = |(slot, row): (&mut f64, usize)| *slot = values[row].to_f64();
        match (rows, values.as_slice()) {
            (Rows::Span(span), Some(values)) => {
                out.iter_mut().zip(&values[span.clone()]).for_each(|(slot, n)| *slot = n.to_f64());
            }
            (Rows::Span(span), None) => out.iter_mut().zip(span.clone()).for_each(fill),
            (Rows::List(list), _) => out.iter_mut().zip(list.iter().copied()).for_each(fill),
        }
        if let Some(missing) = &self.missing {
            let missing_slots = out.iter_mut().zip(rows.iter()).filter(|(_, row)| missing[*row]);
            missing_slots.for_each(|(slot, _)| *slot = f64::NAN);
        }
    }

    fn read_bytes(&self, rows: &Rows<'_>, out: &mut [u8]) -> bool {
        let are_bytes = TypeId::of::<T>() == TypeId::of::<u8>() && self.missing.is_none();
        if are_bytes {
            let values = self.values.view();
            let fill = |(slot, row): (&mut u8, usize)| {
                if let Value::Int(byte) = values[row].value() {
                    *slot = byte as u8;
                }
            };
            match rows {
                Rows::Span(span) => out.iter_mut().zip(span.clone()).for_each(fill),
                Rows::List(list) => out.iter_mut().zip(list.iter().copied()).for_each(fill),
            }
        }
        are_bytes
    }
}

/// This many rows of missing values.
pub(crate) struct AllMissing(pub usize);

impl Numbers for AllMissing {
    fn rows(&self) -> usize {
        self.0
    }

    fn value(&self, _row: usize) -> Value<'static> {
        Value::Missing
    }

    fn read(&self, _rows: &Rows<'_>, out: &mut [f64]) {
        out.fill(f64::NAN);
    }

    fn typical_value(&self) -> Option<Value<'static>> {
        None
    }
}
