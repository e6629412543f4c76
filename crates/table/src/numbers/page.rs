//! Pages of numbers in the narrowest lossless type, in memory or in the spill file.

use std::cell::RefCell;
use std::sync::Arc;

use tabmill_base::Result;

use super::Chunks;
use crate::{Numbers, Rows, Spill, StorageKind, Value};

const MAX_PAGE_ROWS: usize = 1 << 16;
/// From this magnitude on, floats skip some integers.
const MIN_INEXACT_INTEGER: f64 = (1u64 << 53) as f64;

/// The type of a column's cells.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LogicalType {
    Bool,
    Integer,
    Float,
}

/// The type that a page stores. Each integer type reserves one extreme for a missing value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum PhysicalType {
    U8,
    I16,
    I32,
    I64,
    F32,
    F64,
}

enum Bytes {
    Resident(Vec<u8>),
    Spilled(Arc<Spill>, u64),
}

struct Page {
    bytes: Bytes,
    rows: u32,
    logical_type: LogicalType,
    physical_type: PhysicalType,
}

/// Copies `numbers` into pages: on disk if there is a `spill`.
pub(crate) fn copy(numbers: &dyn Numbers, spill: Option<&Arc<Spill>>) -> Result<Chunks> {
    let logical_type = match numbers.typical_value() {
        None | Some(Value::Bool(_)) => LogicalType::Bool,
        Some(Value::Int(_)) => LogicalType::Integer,
        _ => LogicalType::Float,
    };
    let mut pages = Chunks::default();
    let mut values = Vec::new();
    for rows in Rows::Span(0..numbers.rows()).chunks(MAX_PAGE_ROWS) {
        values.resize(rows.len(), 0.0);
        numbers.read(&rows, &mut values);
        let (physical_type, bytes) = match large_integers(numbers, &rows, &values, logical_type) {
            Some(integers) => (PhysicalType::I64, encode(&integers, i64::to_le_bytes)),
            None => narrowest(&values),
        };
        let bytes = match spill {
            Some(spill) => Bytes::Spilled(Arc::clone(spill), spill.append(&bytes)?),
            None => Bytes::Resident(bytes),
        };
        pages.push(Box::new(Page { bytes, rows: rows.len() as u32, logical_type, physical_type }));
    }
    Ok(pages)
}

/// The exact cells, if they are integers that floats would round.
fn large_integers(
    numbers: &dyn Numbers,
    rows: &Rows<'_>,
    values: &[f64],
    logical_type: LogicalType,
) -> Option<Vec<i64>> {
    if logical_type != LogicalType::Integer
        || !values.iter().any(|value| value.abs() >= MIN_INEXACT_INTEGER)
    {
        return None;
    }
    let as_integer = |row| match numbers.value(row) {
        Value::Int(integer) => (integer != i64::MIN).then_some(integer),
        other => (other == Value::Missing).then_some(i64::MIN),
    };
    rows.iter().map(as_integer).collect()
}

fn narrowest(values: &[f64]) -> (PhysicalType, Vec<u8>) {
    let all = |fits: fn(f64) -> bool| values.iter().all(|&value| fits(value) || value.is_nan());
    macro_rules! integer {
        ($type:ty, $missing:expr, $physical_type:expr) => {
            if all(|value| f64::from(value as $type) == value && value as $type != $missing) {
                let narrow = |value: f64| if value.is_nan() { $missing } else { value as $type };
                return ($physical_type, encode(values, |value| narrow(value).to_le_bytes()));
            }
        };
    }
    integer!(u8, u8::MAX, PhysicalType::U8);
    integer!(i16, i16::MIN, PhysicalType::I16);
    integer!(i32, i32::MIN, PhysicalType::I32);
    if all(|value| f64::from(value as f32) == value) {
        (PhysicalType::F32, encode(values, |value| (value as f32).to_le_bytes()))
    } else {
        (PhysicalType::F64, encode(values, f64::to_le_bytes))
    }
}

fn encode<T: Copy, const N: usize>(values: &[T], bytes: impl Fn(T) -> [u8; N]) -> Vec<u8> {
    values.iter().map(|&value| bytes(value)).collect::<Vec<_>>().into_flattened()
}

fn decode<const N: usize>(
    bytes: &[u8],
    rows: &Rows<'_>,
    out: &mut [f64],
    number: impl Fn([u8; N]) -> f64,
) {
    let cells = bytes.as_chunks::<N>().0;
    match rows {
        Rows::Span(_) => out.iter_mut().zip(cells).for_each(|(slot, &cell)| *slot = number(cell)),
        Rows::List(list) => {
            out.iter_mut().zip(*list).for_each(|(slot, row)| *slot = number(cells[row - list[0]]));
        }
    }
}

impl Page {
    /// Calls `work` with the bytes from the first of `rows` to the last.
    fn with_bytes<T>(&self, rows: &Rows<'_>, work: impl FnOnce(&[u8]) -> T) -> T {
        thread_local! {
            static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
        }
        let width = match self.physical_type {
            PhysicalType::U8 => 1,
            PhysicalType::I16 => 2,
            PhysicalType::I32 | PhysicalType::F32 => 4,
            PhysicalType::I64 | PhysicalType::F64 => 8,
        };
        let span = rows.span().start * width..rows.span().end * width;
        match &self.bytes {
            Bytes::Resident(bytes) => work(&bytes[span]),
            Bytes::Spilled(spill, offset) => BUFFER.with_borrow_mut(|buffer| {
                buffer.resize(buffer.len().max(span.len()), 0);
                let bytes = &mut buffer[..span.len()];
                // Only a failing disk can cause an error here, so it unwinds to spare callers a
                // `Result`.
                spill
                    .read(offset + span.start as u64, bytes)
                    .unwrap_or_else(|error| error.unwind());
                work(bytes)
            }),
        }
    }
}

impl Numbers for Page {
    fn rows(&self) -> usize {
        self.rows as usize
    }

    fn value(&self, row: usize) -> Value<'static> {
        let rows = Rows::Span(row..row + 1);
        let mut number = [0.0];
        self.read(&rows, &mut number);
        match (self.logical_type, number[0]) {
            (_, number) if number.is_nan() => Value::Missing,
            _ if self.physical_type == PhysicalType::I64 => Value::Int(
                self.with_bytes(&rows, |bytes| i64::from_le_bytes(bytes.as_chunks().0[0])),
            ),
            (LogicalType::Bool, number) => Value::Bool(number != 0.0),
            (LogicalType::Integer, number) if number.abs() < MIN_INEXACT_INTEGER => {
                Value::Int(number as i64)
            }
            (_, number) => Value::Float(number),
        }
    }

    fn read(&self, rows: &Rows<'_>, out: &mut [f64]) {
        macro_rules! integer {
            ($type:ty, $missing:expr) => {
                |cell| match <$type>::from_le_bytes(cell) {
                    integer if integer == $missing => f64::NAN,
                    integer => integer as f64,
                }
            };
        }
        self.with_bytes(rows, |bytes| match self.physical_type {
            PhysicalType::U8 => decode(bytes, rows, out, integer!(u8, u8::MAX)),
            PhysicalType::I16 => decode(bytes, rows, out, integer!(i16, i16::MIN)),
            PhysicalType::I32 => decode(bytes, rows, out, integer!(i32, i32::MIN)),
            PhysicalType::I64 => decode(bytes, rows, out, integer!(i64, i64::MIN)),
            PhysicalType::F32 => decode(bytes, rows, out, |cell| f32::from_le_bytes(cell).into()),
            PhysicalType::F64 => decode(bytes, rows, out, f64::from_le_bytes),
        });
    }

    fn storage_kind(&self) -> StorageKind {
        if let Bytes::Spilled(..) = self.bytes { StorageKind::Spilled } else { StorageKind::Dense }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Column, Data, Storage};

    #[test]
    fn every_physical_type_round_trips() {
        let missing = Value::Missing;
        let columns: [(PhysicalType, [Value<'_>; 3]); 9] = [
            (PhysicalType::U8, [true.into(), missing, false.into()]),
            (PhysicalType::U8, [254.into(), missing, 0.into()]),
            (PhysicalType::U8, [3.0.into(), missing, 0.0.into()]),
            (PhysicalType::I16, [255.into(), missing, 0.into()]),
            (PhysicalType::I32, [(-32_768).into(), missing, 1.into()]),
            (PhysicalType::F32, [0.5.into(), missing, f64::INFINITY.into()]),
            (PhysicalType::F64, [0.1.into(), missing, 1e300.into()]),
            (PhysicalType::F64, [((1i64 << 40) + 1).into(), missing, 1.into()]),
            (PhysicalType::F32, [i64::MAX.into(), missing, (-(1i64 << 53) - 1).into()]),
        ];
        for storage in [Storage::Memory, Storage::new(Some(1), None).unwrap()] {
            for (physical_type, cells) in columns {
                let column = Column::values("c", cells);
                let Data::Numbers(numbers) = column.data() else { panic!("{cells:?}") };
                let mut plain = [0.0; 3];
                let mut paged = [0.0; 2];
                numbers.read(&Rows::Span(0..3), &mut plain);
                assert_eq!(narrowest(&plain).0, physical_type, "{cells:?}");
                let pages = copy(&**numbers, storage.spill()).unwrap();
                assert_eq!([0, 1, 2].map(|row| pages.value(row)), cells);
                pages.read(&Rows::List(&[1, 2]), &mut paged);
                assert!(paged[0].is_nan() && paged[1] == plain[2]);
            }
        }
    }
}
