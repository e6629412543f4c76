//! Converts Arrow arrays to columns. Primitive numbers stay in Arrow's buffers, with no copy.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, PrimitiveArray, RecordBatchReader, UInt64Array};
use arrow_schema::{ArrowError, DataType, Field, TimeUnit};
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};

use super::limits;
use super::table_builder::TableBuilder;
use crate::numbers::to_value;
use crate::parse::seconds_of_ticks;
use crate::{Coded, Column, Label, Number, Numbers, Order, Origin, Rows, Storage, Table, Value};

/// Builds a table from record batches. A column whose name fails `is_needed` is all missing.
pub fn table_of_batches(
    reader: impl RecordBatchReader,
    is_needed: &dyn Fn(&str) -> bool,
) -> Result<Table<'static>> {
    let fields = reader.schema().fields().clone();
    limits::check_columns(fields.len())?;
    let needed: Vec<bool> = fields.iter().map(|field| is_needed(field.name())).collect();
    reject_periods(fields.iter().zip(needed.iter().copied()))?;
    let mut table = TableBuilder::new(fields.iter().map(|field| field.name()), &Storage::Memory);
    for batch in reader {
        let batch = batch.map_err(unreadable)?;
        for (((builder, array), field), &is_needed) in
            table.builders.iter_mut().zip(batch.columns()).zip(&fields).zip(&needed)
        {
            let name = field.name();
            builder.push(if is_needed {
                column(name, array)?.with_order(category_order(field, array))
            } else {
                Column::all_missing(name, array.len())
            })?;
        }
    }
    table.finish()
}

/// Refuses pandas' periods among the columns that are read. They are stored as a count of periods,
/// and would pass for numbers.
pub(super) fn reject_periods<'f>(
    mut fields: impl Iterator<Item = (&'f arrow_schema::FieldRef, bool)>,
) -> Result<()> {
    match fields
        .find(|(field, is_read)| *is_read && field.extension_type_name() == Some("pandas.period"))
    {
        Some((field, _)) => Err(Error::data(format!(
            "column {} holds pandas periods. Convert them with to_timestamp, or drop the column",
            quoted(field.name())
        ))),
        None => Ok(()),
    }
}

/// The categories of an ordered dictionary. `array` must have the dictionary that was written.
pub(crate) fn category_order(field: &Field, array: &ArrayRef) -> Option<Order> {
    // Polars may omit unused categories from the dictionary, but lists all in the field's metadata,
    // each as a length, a semicolon and the text.
    let listed =
        ["_PL_ENUM_VALUES2", "_PL_ENUM_VALUES"].iter().find_map(|&key| field.metadata().get(key));
    if let Some(mut rest) = listed.map(|listed| &listed[..]) {
        let mut order = Vec::new();
        while let Some((length, after)) = rest.split_once(';') {
            let (label, after) = after.split_at_checked(length.parse().ok()?)?;
            order.push(Label::Text(label.to_owned()));
            rest = after;
        }
        return Some(order.into());
    }
    field.dict_is_ordered()?.then_some(())?;
    let values = column(field.name(), array.as_any_dictionary_opt()?.values()).ok()?;
    let labels = values.to_coded().into_owned().labels;
    (!labels.is_empty()).then(|| labels.into())
}

pub(crate) fn unreadable(cause: ArrowError) -> Error {
    Error::data(format!("the Arrow data cannot be read ({cause}). Write or copy it again"))
}

pub(crate) fn ticks_per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

/// The raw 64-bit values of a timestamp, a duration or a time of day.
pub(crate) fn ticks(array: &dyn Array) -> Result<PrimitiveArray<Int64Type>> {
    let data = array.to_data().into_builder().data_type(DataType::Int64).build();
    data.map(Into::into).map_err(unreadable)
}

/// Converts an array to a column, or fails if its type is not a number, a time or text.
pub(crate) fn column(name: &str, array: &ArrayRef) -> Result<Column<'static>> {
    use DataType::*;
    let converter = Converter { name, array };
    let seconds = |unit| {
        let ticks = ticks(array)?;
        let per_second = ticks_per_second(unit);
        Ok(converter
            .masked(ticks.values().iter().map(|&tick| seconds_of_ticks(tick.into(), per_second))))
    };
    Ok(match *array.data_type() {
        Null => Column::all_missing(name, array.len()),
        Boolean => converter.masked(array.as_boolean().values().iter()),
        Int8 => converter.borrowed::<Int8Type>(),
        Int16 => converter.borrowed::<Int16Type>(),
        Int32 => converter.borrowed::<Int32Type>(),
        Int64 => converter.borrowed::<Int64Type>(),
        UInt8 => converter.borrowed::<UInt8Type>(),
        UInt16 => converter.borrowed::<UInt16Type>(),
        UInt32 => converter.borrowed::<UInt32Type>(),
        UInt64 => converter.unsigned(),
        Float16 => converter.converted::<Float16Type, _>(|n| n.to_f32()),
        Float32 => converter.borrowed::<Float32Type>(),
        Float64 => converter.borrowed::<Float64Type>(),
        Decimal32(_, scale) => converter.decimals::<Decimal32Type>(scale, |n| Some(n.into())),
        Decimal64(_, scale) => converter.decimals::<Decimal64Type>(scale, Some),
        Decimal128(_, scale) => converter.decimals::<Decimal128Type>(scale, |n| n.try_into().ok()),
        Decimal256(_, scale) => {
            converter.decimals::<Decimal256Type>(scale, |n| n.to_i128()?.try_into().ok())
        }
        Time32(TimeUnit::Second) => converter.borrowed::<Time32SecondType>(),
        Time32(_) => {
            converter.converted::<Time32MillisecondType, _>(|n| seconds_of_ticks(n.into(), 1000))
        }
        Duration(unit) | Time64(unit) => return seconds(unit),
        Date32 => {
            converter.converted::<Date32Type, _>(|days| f64::from(days) * 86_400.0).into_times()
        }
        Date64 => seconds(TimeUnit::Millisecond)?.into_times(),
        Timestamp(unit, None) => seconds(unit)?.into_times(),
        Timestamp(unit, Some(ref zone)) => seconds(unit)?.in_zone(zone).ok_or_else(|| {
            Error::data(format!(
                "column {} has the time zone {}, which is not known. Convert it to one such as \
                 UTC or Europe/Paris",
                quoted(name),
                quoted(zone)
            ))
        })?,
        Utf8 => converter.text(array.as_string::<i32>()),
        LargeUtf8 => converter.text(array.as_string::<i64>()),
        Utf8View => converter.text(array.as_string_view()),
        Binary => converter.bytes(array.as_binary::<i32>())?,
        LargeBinary => converter.bytes(array.as_binary::<i64>())?,
        BinaryView => converter.bytes(array.as_binary_view())?,
        Dictionary(..) => converter.dictionary()?,
        RunEndEncoded(..) => column(name, &flatten(array)?)?,
        _ => return Err(converter.unsupported_type()),
    })
}

/// Expands a dictionary or a run-end encoded array to a plain array of its values.
pub(crate) fn flatten(array: &ArrayRef) -> Result<ArrayRef> {
    fn of_runs<R: RunEndIndexType>(array: &ArrayRef) -> Option<Result<ArrayRef>> {
        let runs = array.as_run_opt::<R>()?;
        Some(take(runs.values(), (0..runs.len()).map(|row| runs.get_physical_index(row))))
    }
    if let Some(coded) = array.as_any_dictionary_opt() {
        return arrow_select::take::take(coded.values(), coded.keys(), None).map_err(unreadable);
    }
    let runs = [of_runs::<Int16Type>, of_runs::<Int32Type>, of_runs::<Int64Type>];
    runs.iter().find_map(|of_runs| of_runs(array)).unwrap_or_else(|| Ok(array.clone()))
}

fn take(values: &ArrayRef, positions: impl Iterator<Item = usize>) -> Result<ArrayRef> {
    let positions = UInt64Array::from_iter_values(positions.map(|position| position as u64));
    arrow_select::take::take(values, &positions, None).map_err(unreadable)
}

struct ArrowNumbers<A: ArrowPrimitiveType>(PrimitiveArray<A>);

impl<A: ArrowPrimitiveType<Native: Number>> Numbers for ArrowNumbers<A> {
    fn rows(&self) -> usize {
        self.0.len()
    }

    fn value(&self, row: usize) -> Value<'static> {
        if self.0.is_null(row) { Value::Missing } else { to_value(self.0.value(row)) }
    }

    fn read(&self, rows: &Rows<'_>, out: &mut [f64]) {
        let values = self.0.values();
        let slots = out.iter_mut();
        match rows {
            Rows::Span(span) => {
                slots.zip(&values[span.clone()]).for_each(|(slot, number)| *slot = number.to_f64())
            }
            Rows::List(list) => {
                slots.zip(*list).for_each(|(slot, &row)| *slot = values[row].to_f64())
            }
        }
        if let Some(nulls) = self.0.nulls().filter(|nulls| nulls.null_count() > 0) {
            let missing = out.iter_mut().zip(rows.iter()).filter(|(_, row)| nulls.is_null(*row));
            missing.for_each(|(slot, _)| *slot = f64::NAN);
        }
    }
}

/// A named array that is being converted to a column.
struct Converter<'a> {
    name: &'a str,
    array: &'a ArrayRef,
}

impl Converter<'_> {
    fn unsupported_type(&self) -> Error {
        Error::data(format!(
            "column {} has the type {}, which is not a number, a time or text. Convert it, or \
             leave it out (--drop, or drop=)",
            quoted(self.name),
            self.array.data_type()
        ))
    }

    fn borrowed<A: ArrowPrimitiveType<Native: Number>>(&self) -> Column<'static> {
        Column::from_numbers(
            self.name,
            Box::new(ArrowNumbers(self.array.as_primitive::<A>().clone())),
        )
    }

    fn masked<T: Number>(&self, values: impl Iterator<Item = T>) -> Column<'static> {
        let missing = self.array.nulls().map(|nulls| nulls.iter().map(|valid| !valid).collect());
        Column::masked(self.name, values.collect(), missing)
    }

    fn converted<A: ArrowPrimitiveType, T: Number>(
        &self,
        convert: impl Fn(A::Native) -> T,
    ) -> Column<'static> {
        self.masked(self.array.as_primitive::<A>().values().iter().copied().map(convert))
    }

    /// Values that overflow an `i64` make the column labels, as they do in a text file.
    fn unsigned(&self) -> Column<'static> {
        let numbers = self.array.as_primitive::<UInt64Type>();
        if numbers.iter().flatten().all(|number| i64::try_from(number).is_ok()) {
            return self.borrowed::<UInt64Type>();
        }
        let label = |n: u64| n.try_into().map_or_else(|_| Label::Text(n.to_string()), Label::Int);
        let labels: Vec<_> = numbers.iter().map(|number| number.map(label)).collect();
        let cells = labels.iter().map(|label| label.as_ref().map_or(Value::Missing, Label::value));
        Column::coded(self.name, Coded::from_values(cells, Origin::Typed))
    }

    /// Converts decimals to the nearest floats, or to labels if they are integers beyond an `i64`.
    fn decimals<A: DecimalType<Native: std::fmt::Display>>(
        &self,
        scale: i8,
        to_i64: impl Fn(A::Native) -> Option<i64>,
    ) -> Column<'static> {
        let digits = self.array.as_primitive::<A>();
        if scale == 0 && digits.iter().flatten().all(|number| to_i64(number).is_some()) {
            return self.converted::<A, _>(|number| to_i64(number).unwrap_or(0));
        }
        if scale == 0 {
            let texts: Vec<_> = digits.iter().map(|number| Some(number?.to_string())).collect();
            return self.text(texts.iter().map(Option::as_deref));
        }
        let power = u32::try_from(scale).ok().and_then(|scale| 10_i64.checked_pow(scale));
        self.converted::<A, _>(|number| match to_i64(number).zip(power) {
            Some((exact, power)) if exact.unsigned_abs() <= 1 << 53 => exact as f64 / power as f64,
            _ => format!("{number}e{}", -i16::from(scale)).parse().unwrap_or(f64::NAN),
        })
    }

    fn text<'v>(&self, cells: impl IntoIterator<Item = Option<&'v str>>) -> Column<'static> {
        let cells = cells.into_iter().map(Value::from);
        Column::coded(self.name, Coded::from_values(cells, Origin::Typed))
    }

    /// Reads binary cells as UTF-8, since some Parquet writers do not mark their text as text.
    fn bytes<'v>(
        &self,
        cells: impl IntoIterator<Item = Option<&'v [u8]>>,
    ) -> Result<Column<'static>> {
        let cells = cells.into_iter().map(|cell| cell.map(str::from_utf8).transpose());
        Ok(self.text(cells.collect::<Result<Vec<_>, _>>().map_err(|_| self.unsupported_type())?))
    }

    /// Converts a dictionary array, leaving out the entries that no row uses.
    fn dictionary(&self) -> Result<Column<'static>> {
        let array = self.array.as_any_dictionary();
        if array.values().is_empty() {
            return Ok(Column::all_missing(self.name, array.len()));
        }
        let mut used = IndexSet::<usize, RandomState>::default();
        let keys = array.normalized_keys().into_iter().enumerate();
        let keys: Vec<_> = keys
            .map(|(row, key)| self.array.is_valid(row).then(|| used.insert_full(key).0))
            .collect();
        let entries = column(self.name, &take(array.values(), used.into_iter())?)?;
        let entries = entries.to_coded();
        let code = |key: Option<usize>| key.map_or(Coded::MISSING, |key| entries.codes.at(key));
        let codes: Vec<u32> = keys.into_iter().map(code).collect();
        Ok(Column::coded(self.name, Coded::new(codes, entries.labels.clone(), Origin::Declared)))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{Decimal128Array, DictionaryArray, Int32Array, RunArray, UInt64Array};

    use super::*;
    use crate::{ColumnBuilder, Storage};

    fn assert_cells(chunks: &[ArrayRef], expected: &[Value<'_>]) {
        let mut builder = ColumnBuilder::new("c", &Storage::Memory, 1);
        chunks.iter().for_each(|chunk| builder.push(column("c", chunk).unwrap()).unwrap());
        let column = builder.finish().unwrap();
        assert_eq!((0..column.len()).map(|row| column.value(row)).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn nulls_offsets_and_empty_chunks_read_like_a_flat_copy() {
        let array = Int32Array::from(vec![Some(9), Some(1), None, Some(3)]);
        let chunks = [(1, 2), (0, 0), (3, 1)]
            .map(|(offset, rows)| Arc::new(array.slice(offset, rows)) as ArrayRef);
        assert_cells(&chunks, &[1.into(), Value::Missing, 3.into()]);
    }

    #[test]
    fn chunks_may_have_different_dictionaries() {
        let chunk = |cells: &[Option<&str>]| -> ArrayRef {
            Arc::new(cells.iter().copied().collect::<DictionaryArray<Int8Type>>())
        };
        let chunks = [chunk(&[Some("a"), Some("b")]), chunk(&[None]), chunk(&[Some("b"), None])];
        assert_cells(&chunks, &[Some("a"), Some("b"), None, Some("b"), None].map(Value::from));
    }

    #[test]
    fn a_decimal_becomes_the_nearest_float() {
        let cents = Decimal128Array::from(vec![1999, -7]).with_precision_and_scale(9, 2).unwrap();
        assert_cells(&[Arc::new(cents)], &[19.99.into(), (-0.07).into()]);
    }

    #[test]
    fn a_whole_number_beyond_63_bits_keeps_its_digits() {
        let ids = UInt64Array::from(vec![7, u64::MAX]);
        assert_cells(&[Arc::new(ids)], &[7.into(), "18446744073709551615".into()]);
    }

    #[test]
    fn a_slice_of_runs_is_expanded() {
        let runs: RunArray<Int16Type> = ["a", "a", "b", "b", "c"].into_iter().collect();
        assert_cells(&[Arc::new(runs.slice(1, 3))], &["a", "b", "b"].map(Value::from));
    }
}
