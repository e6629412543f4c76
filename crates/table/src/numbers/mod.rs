//! The cells of a numeric column, whatever their type and storage.

mod array;
mod chunks;
mod computed;
mod matrix;
pub(crate) mod page;
mod zoned;

use std::ops::Range;

use crate::{Rows, Value};

pub(crate) use array::{AllMissing, Strided};
pub(crate) use chunks::Chunks;
pub use computed::Computed;
pub use matrix::RowMajor;
pub(crate) use matrix::matrix_columns;
pub use zoned::Zoned;

/// A type that a numeric column can hold without conversion: `bool` and the primitive numbers.
pub trait Number: Copy + Default + PartialOrd + Send + Sync + 'static + sealed::Sealed {
    #[doc(hidden)]
    fn value(self) -> Value<'static>;

    #[doc(hidden)]
    #[inline(always)]
    fn to_f64(self) -> f64 {
        self.value().number().unwrap_or(f64::NAN)
    }

    #[doc(hidden)]
    fn as_bytes(_values: &[Self]) -> Option<&[u8]> {
        None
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
number!(|n| Value::Int(i64::from(n)); i8, i16, i32, u16, u32);
number!(|n: half::f16| Value::Float(n.to_f64()); half::f16);
number!(|n| i64::try_from(n).map_or(Value::Float(n as f64), Value::Int); u64);

impl sealed::Sealed for u8 {}
impl Number for u8 {
    #[inline(always)]
    fn value(self) -> Value<'static> {
        Value::Int(self.into())
    }

    fn as_bytes(values: &[Self]) -> Option<&[u8]> {
        Some(values)
    }
}

/// Receives some rows, in order, and their values.
pub type EntryVisitor<'a> = &'a mut dyn FnMut(&[usize], &[f64]);

/// Receives a row's position, and the columns and values of its entries.
pub type RowEntryVisitor<'a> = &'a mut dyn FnMut(usize, &[u32], &[f64]);

/// How numbers are stored, which decides the cheapest way to iterate over them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StorageKind {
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

    /// The row-major matrix that the numbers are a column of, and the index of that column.
    fn matrix(&self) -> Option<(&dyn RowMajor, usize)> {
        None
    }

    /// How the numbers are stored.
    fn storage_kind(&self) -> StorageKind {
        StorageKind::Dense
    }

    /// Visits the rows of `span` that may not be zero, in order.
    fn visit_stored(&self, span: Range<usize>, visit: EntryVisitor<'_>) {
        span.for_each(|row| visit(&[row], &[self.value(row).number().unwrap_or(f64::NAN)]));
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

    fn matrix(&self) -> Option<(&dyn RowMajor, usize)> {
        (**self).matrix()
    }

    fn storage_kind(&self) -> StorageKind {
        (**self).storage_kind()
    }

    fn zoned(&self) -> Option<&Zoned<'_>> {
        (**self).zoned()
    }

    fn typical_value(&self) -> Option<Value<'static>> {
        (**self).typical_value()
    }

    fn visit_stored(&self, span: Range<usize>, visit: EntryVisitor<'_>) {
        (**self).visit_stored(span, visit);
    }
}

/// Converts a number to a cell. NaN becomes a missing value.
pub(crate) fn to_value<T: Number>(number: T) -> Value<'static> {
    match number.value() {
        Value::Float(number) if number.is_nan() => Value::Missing,
        value => value,
    }
}
