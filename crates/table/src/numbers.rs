//! The cells of a numeric column, whatever their type and storage.

use std::any::TypeId;
use std::ops::Range;

use ndarray::{CowArray, Ix1};

use crate::{Rows, Value, Zoned};

/// A type that a numeric column can hold without conversion: `bool` and the primitive numbers.
pub trait Number: Copy + Default + Send + Sync + 'static + sealed::Sealed {
    #[doc(hidden)]
    fn value(self) -> Value<'static>;

    #[doc(hidden)]
    #[inline(always)]
    fn float(self) -> f64 {
        self.value().number().unwrap_or(f64::NAN)
    }
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! number {
    ($convert:expr; $($type:ty),*) => {$(
        impl sealed::Sealed for $type {}
        impl Number for $type {
            #[inline(always)]
            fn value(self) -> Value<'static> {
                $convert(self)
            }
        }
    )*};
}
number!(Value::from; bool, i64, f32, f64);
number!(|n| Value::Int(i64::from(n)); i8, i16, i32, u8, u16, u32);
number!(|n: half::f16| Value::Float(n.to_f64()); half::f16);
number!(|n| i64::try_from(n).map_or(Value::Float(n as f64), Value::Int); u64);

/// How numbers are stored, which decides the cheapest way to iterate over them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keeping {
    /// In memory, a value for each row.
    Dense,
    /// In memory, with this many stored entries. The other rows are zero.
    Sparse(usize),
    /// On disk, where each read has a fixed cost.
    Spilled,
}

/// Numbers of any type and stride, owned or borrowed.
pub trait Numbers: Send + Sync {
    /// The number of rows.
    fn rows(&self) -> usize;

    /// The cell of one row.
    fn value(&self, row: usize) -> Value<'static>;

    /// Fills `out` with the values at `rows`, and NaN for those that are missing.
    fn read(&self, rows: &Rows<'_>, out: &mut [f64]);

    /// Like [`Self::read`], if the numbers are stored as bytes and none is missing. Otherwise
    /// returns `false`.
    fn read_bytes(&self, _rows: &Rows<'_>, _out: &mut [u8]) -> bool {
        false
    }

    /// How the numbers are stored.
    fn keeping(&self) -> Keeping {
        Keeping::Dense
    }

    /// Visits the rows of `span` that may not be zero, in order.
    fn visit_stored(&self, span: Range<usize>, visit: &mut dyn FnMut(usize, f64)) {
        span.for_each(|row| visit(row, self.value(row).number().unwrap_or(f64::NAN)));
    }

    /// The numbers with their offsets from UTC, if they are times with a zone.
    fn zoned(&self) -> Option<&Zoned<'_>> {
        None
    }

    /// A cell that is not missing, and whose type can represent all the others.
    fn typical_value(&self) -> Option<Value<'static>> {
        (0..self.rows()).map(|row| self.value(row)).find(|value| *value != Value::Missing)
    }
}

impl Numbers for &dyn Numbers {
    fn rows(&self) -> usize {
        (**self).rows()
    }

    fn value(&self, row: usize) -> Value<'static> {
        (**self).value(row)
    }

    fn read(&self, rows: &Rows<'_>, out: &mut [f64]) {
        (**self).read(rows, out);
    }

    fn read_bytes(&self, rows: &Rows<'_>, out: &mut [u8]) -> bool {
        (**self).read_bytes(rows, out)
    }

    fn keeping(&self) -> Keeping {
        (**self).keeping()
    }

    fn zoned(&self) -> Option<&Zoned<'_>> {
        (**self).zoned()
    }

    fn typical_value(&self) -> Option<Value<'static>> {
        (**self).typical_value()
    }

    fn visit_stored(&self, span: Range<usize>, visit: &mut dyn FnMut(usize, f64)) {
        (**self).visit_stored(span, visit);
    }
}

/// Converts a number to a cell. NaN becomes a missing value.
pub(crate) fn cell<T: Number>(number: T) -> Value<'static> {
    match number.value() {
        Value::Float(number) if number.is_nan() => Value::Missing,
        value => value,
    }
}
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
        if is_missing { Value::Missing } else { cell(self.values[row]) }
    }

    fn read(&self, rows: &Rows<'_>, out: &mut [f64]) {
        let values = self.values.view();
        let fill = |(slot, row): (&mut f64, usize)| *slot = values[row].float();
        match (rows, values.as_slice()) {
            (Rows::Span(span), Some(values)) => {
                out.iter_mut().zip(&values[span.clone()]).for_each(|(slot, n)| *slot = n.float());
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

/// The concatenation of several chunks of rows.
#[derive(Default)]
pub(crate) struct Chunks {
    ends: Vec<usize>,
    chunks: Vec<Box<dyn Numbers>>,
}

impl Chunks {
    pub fn push(&mut self, chunk: Box<dyn Numbers>) {
        if chunk.rows() > 0 {
            self.ends.push(self.rows() + chunk.rows());
            self.chunks.push(chunk);
        }
    }

    pub fn append(&mut self, more: Self) {
        more.chunks.into_iter().for_each(|chunk| self.push(chunk));
    }

    pub fn into_numbers(mut self) -> Box<dyn Numbers> {
        if self.chunks.len() == 1 { self.chunks.remove(0) } else { Box::new(self) }
    }

    /// The chunk that holds `row`, and the rows that it covers.
    fn find(&self, row: usize) -> (&dyn Numbers, Range<usize>) {
        let index = self.ends.partition_point(|&end| end <= row);
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        (self.chunks[index].as_ref(), start..self.ends[index])
    }
}

impl Numbers for Chunks {
    fn rows(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    fn value(&self, row: usize) -> Value<'static> {
        let (chunk, span) = self.find(row);
        chunk.value(row - span.start)
    }

    fn read(&self, rows: &Rows<'_>, out: &mut [f64]) {
        let mut done = 0;
        let mut chunk_rows = Vec::new();
        while done < rows.len() {
            let (chunk, span) = self.find(rows.at(done));
            let positions = done..rows.count_below(span.end);
            let out = &mut out[positions.clone()];
            done = positions.end;
            match rows.slice(positions) {
                Rows::Span(rows) => {
                    chunk.read(&Rows::Span(rows.start - span.start..rows.end - span.start), out);
                }
                Rows::List(rows) => {
                    chunk_rows.clear();
                    chunk_rows.extend(rows.iter().map(|row| row - span.start));
                    chunk.read(&Rows::List(&chunk_rows), out);
                }
            }
        }
    }

    fn keeping(&self) -> Keeping {
        let is_spilled =
            self.chunks.first().is_some_and(|chunk| chunk.keeping() == Keeping::Spilled);
        if is_spilled { Keeping::Spilled } else { Keeping::Dense }
    }

    fn typical_value(&self) -> Option<Value<'static>> {
        let generality = |value: &Value<'_>| match value {
            Value::Bool(_) => 0,
            Value::Int(_) => 1,
            _ => 2,
        };
        self.chunks.iter().filter_map(|chunk| chunk.typical_value()).max_by_key(generality)
    }
}
