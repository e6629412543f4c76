//! Arrow arrays to columns.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, TimeUnit};
use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};

use crate::spelling::seconds_of_ticks;
use crate::{Coded, Column, Number, Origin, Value};

/// Joins one or more chunks of the same type.
pub(super) fn column(name: &str, chunks: &[ArrayRef]) -> Result<Column<'static>> {
    use DataType::*;
    use TimeUnit::*;
    let parts = Chunks { name, chunks };
    let seconds = |per_second| move |ticks: i64| seconds_of_ticks(ticks.into(), per_second);
    // Through text, which gives the float nearest to the decimal, as a CSV file would.
    let decimal = |digits: &dyn std::fmt::Display, scale: i8| {
        format!("{digits}e{}", -i16::from(scale)).parse().unwrap_or(f64::NAN)
    };
    Ok(match chunks[0].data_type() {
        Null => Column::gaps(name, chunks.iter().map(|chunk| chunk.len()).sum()),
        Boolean => {
            parts.masked(chunks.iter().flat_map(|chunk| chunk.as_boolean().values()).collect())
        }
        Int8 => parts.numbers::<Int8Type, _>(|n| n),
        Int16 => parts.numbers::<Int16Type, _>(|n| n),
        Int32 => parts.numbers::<Int32Type, _>(|n| n),
        Int64 => parts.numbers::<Int64Type, _>(|n| n),
        UInt8 => parts.numbers::<UInt8Type, _>(|n| n),
        UInt16 => parts.numbers::<UInt16Type, _>(|n| n),
        UInt32 => parts.numbers::<UInt32Type, _>(|n| n),
        UInt64 => parts.numbers::<UInt64Type, _>(|n| n),
        Float16 => parts.numbers::<Float16Type, _>(|n| n.to_f32()),
        Float32 => parts.numbers::<Float32Type, _>(|n| n),
        Float64 => parts.numbers::<Float64Type, _>(|n| n),
        Decimal32(_, scale) => parts.numbers::<Decimal32Type, _>(|n| decimal(&n, *scale)),
        Decimal64(_, scale) => parts.numbers::<Decimal64Type, _>(|n| decimal(&n, *scale)),
        Decimal128(_, scale) => parts.numbers::<Decimal128Type, _>(|n| decimal(&n, *scale)),
        Decimal256(_, scale) => parts.numbers::<Decimal256Type, _>(|n| decimal(&n, *scale)),
        Duration(Second) => parts.numbers::<DurationSecondType, _>(seconds(1)),
        Duration(Millisecond) => parts.numbers::<DurationMillisecondType, _>(seconds(1_000)),
        Duration(Microsecond) => parts.numbers::<DurationMicrosecondType, _>(seconds(1_000_000)),
        Duration(Nanosecond) => parts.numbers::<DurationNanosecondType, _>(seconds(1_000_000_000)),
        Date32 => parts.numbers::<Date32Type, _>(|days| f64::from(days) * 86_400.0).into_times(),
        Date64 => parts.times::<Date64Type>(1_000),
        Timestamp(Second, _) => parts.times::<TimestampSecondType>(1),
        Timestamp(Millisecond, _) => parts.times::<TimestampMillisecondType>(1_000),
        Timestamp(Microsecond, _) => parts.times::<TimestampMicrosecondType>(1_000_000),
        Timestamp(Nanosecond, _) => parts.times::<TimestampNanosecondType>(1_000_000_000),
        Utf8 => parts.text(chunks.iter().flat_map(|chunk| chunk.as_string::<i32>())),
        LargeUtf8 => parts.text(chunks.iter().flat_map(|chunk| chunk.as_string::<i64>())),
        Utf8View => parts.text(chunks.iter().flat_map(|chunk| chunk.as_string_view())),
        Dictionary(..) => parts.dictionary()?,
        other => {
            return Err(Error::data(format!(
                "column {} has the type {other}, which is not a number, a time or text. Convert \
                 it, or leave it out (--drop)",
                quoted(name)
            )));
        }
    })
}

struct Chunks<'c> {
    name: &'c str,
    chunks: &'c [ArrayRef],
}

impl Chunks<'_> {
    fn masked<T: Number>(&self, values: Vec<T>) -> Column<'static> {
        let has_nulls = self.chunks.iter().any(|chunk| chunk.null_count() > 0);
        let nulls =
            self.chunks.iter().flat_map(|chunk| (0..chunk.len()).map(|row| chunk.is_null(row)));
        Column::masked(self.name, values, has_nulls.then(|| nulls.collect()))
    }

    fn numbers<A: ArrowPrimitiveType, T: Number>(
        &self,
        convert: impl Fn(A::Native) -> T,
    ) -> Column<'static> {
        let values = self.chunks.iter().flat_map(|chunk| chunk.as_primitive::<A>().values().iter());
        self.masked(values.copied().map(convert).collect())
    }

    fn times<A: ArrowPrimitiveType<Native = i64>>(&self, per_second: i64) -> Column<'static> {
        self.numbers::<A, _>(|ticks| seconds_of_ticks(ticks.into(), per_second)).into_times()
    }

    fn text<'v>(&self, cells: impl Iterator<Item = Option<&'v str>>) -> Column<'static> {
        Column::coded(self.name, Coded::from_values(cells.map(Value::from), Origin::Typed))
    }

    /// Each chunk may have a dictionary of its own, so cells are matched by value.
    fn dictionary(&self) -> Result<Column<'static>> {
        let (mut dictionaries, mut cells) = (Vec::<(&ArrayRef, Column<'_>)>::new(), Vec::new());
        for chunk in self.chunks {
            let array = chunk.as_any_dictionary();
            if array.values().is_empty() {
                cells.resize(cells.len() + chunk.len(), None);
                continue;
            }
            let is_same =
                |(last, _): &(&ArrayRef, _)| last.to_data().ptr_eq(&array.values().to_data());
            if !dictionaries.last().is_some_and(is_same) {
                dictionaries.push((
                    array.values(),
                    column(self.name, std::slice::from_ref(array.values()))?,
                ));
            }
            let keys = array.normalized_keys().into_iter().enumerate();
            cells.extend(
                keys.map(|(row, key)| chunk.is_valid(row).then_some((dictionaries.len() - 1, key))),
            );
        }
        let value = |cell: Option<(usize, usize)>| {
            cell.map_or(Value::Missing, |(dictionary, key)| dictionaries[dictionary].1.value(key))
        };
        Ok(Column::coded(
            self.name,
            Coded::from_values(cells.into_iter().map(value), Origin::Declared),
        ))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{Decimal128Array, DictionaryArray, Int32Array};

    use super::*;

    fn assert_cells(chunks: &[ArrayRef], expected: &[Value<'_>]) {
        let column = column("c", chunks).unwrap();
        assert_eq!((0..column.len()).map(|row| column.value(row)).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn nulls_offsets_and_empty_chunks_read_like_a_flat_copy() {
        let array = Int32Array::from(vec![Some(9), Some(1), None, Some(3)]);
        let chunks =
            [(1, 2), (0, 0), (3, 1)].map(|(at, rows)| Arc::new(array.slice(at, rows)) as ArrayRef);
        assert_cells(&chunks, &[1.into(), Value::Missing, 3.into()]);
    }

    #[test]
    fn each_chunk_may_have_its_own_dictionary() {
        let chunk = |cells: &[Option<&str>]| -> ArrayRef {
            Arc::new(cells.iter().copied().collect::<DictionaryArray<Int8Type>>())
        };
        let chunks = [chunk(&[Some("a"), Some("b")]), chunk(&[None]), chunk(&[Some("b"), None])];
        assert_cells(&chunks, &[Some("a"), Some("b"), None, Some("b"), None].map(Value::from));
    }

    #[test]
    fn a_decimal_is_the_number_that_its_text_spells() {
        let cents = Decimal128Array::from(vec![1999, -7]).with_precision_and_scale(9, 2).unwrap();
        assert_cells(&[Arc::new(cents)], &[19.99.into(), (-0.07).into()]);
    }
}
