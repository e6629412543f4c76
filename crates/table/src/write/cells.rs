//! Prepares cells for the text formats.

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_schema::DataType;
use jiff::Timestamp;
use jiff::tz::Offset;
use tabmill_base::Result;

use crate::read::{Batch, arrow};
use crate::{Coded, Column, Data, Origin, Value, parse};

/// The columns of a batch, with dates as text and no digit added or lost.
pub(super) fn formatted_columns(batch: Batch) -> Result<Vec<Column<'static>>> {
    let format = |column: Column<'static>| match (batch.originals.get(column.name()), column.data())
    {
        (Some(original), _) => format_array(column.name(), &arrow::flatten(&original.array)?),
        (None, Data::Times(_)) => Ok(format_times(&column, parse::iso_time)),
        _ => Ok(column),
    };
    batch.table.into_columns().into_iter().map(format).collect()
}

/// The value of one cell. An empty cell from a text file is a missing value.
pub(super) fn cell<'c>(column: &'c Column<'_>, row: usize) -> Value<'c> {
    match (column.value(row), column.data()) {
        (Value::Text(""), Data::Coded(coded)) if coded.origin.is_file() => Value::Missing,
        (value, _) => value,
    }
}

fn format_array(name: &str, array: &ArrayRef) -> Result<Column<'static>> {
    use DataType::*;
    let civil = |seconds: f64| {
        let instant = jiff::Timestamp::from_microsecond((seconds * 1e6).round() as i64).ok()?;
        Some(Offset::UTC.to_datetime(instant))
    };
    Ok(match array.data_type() {
        Float32 => {
            let shortest = |number: f32| number.to_string().parse::<f64>().ok();
            let numbers = array.as_primitive::<Float32Type>().iter();
            Column::values(name, numbers.map(|number| number.and_then(shortest)))
        }
        Decimal32(..) => decimals::<Decimal32Type>(name, array),
        Decimal64(..) => decimals::<Decimal64Type>(name, array),
        Decimal128(..) => decimals::<Decimal128Type>(name, array),
        Decimal256(..) => decimals::<Decimal256Type>(name, array),
        Date32 | Date64 => format_times(&arrow::column(name, array)?, |seconds| {
            Some(civil(seconds)?.date().to_string())
        }),
        Time32(_) | Time64(_) => format_times(&arrow::column(name, array)?, |seconds| {
            Some(civil(seconds)?.time().to_string())
        }),
        DataType::Timestamp(unit, zone) => {
            let scale = i128::from(1_000_000_000 / arrow::ticks_per_second(*unit));
            let text = |ticks: i64| instant_text(i128::from(ticks) * scale, zone.is_some());
            text_column(name, arrow::ticks(array)?.iter().map(|ticks| ticks.and_then(text)))
        }
        _ => arrow::column(name, array)?,
    })
}

fn instant_text(nanoseconds: i128, has_zone: bool) -> Option<String> {
    let instant = Timestamp::from_nanosecond(nanoseconds).ok()?;
    Some(if has_zone { instant.to_string() } else { Offset::UTC.to_datetime(instant).to_string() })
}

fn decimals<A: DecimalType>(name: &str, array: &ArrayRef) -> Column<'static> {
    let digits = array.as_primitive::<A>();
    text_column(
        name,
        digits.iter().enumerate().map(|(row, number)| number.map(|_| digits.value_as_string(row))),
    )
}

fn format_times(column: &Column<'_>, text: impl Fn(f64) -> Option<String>) -> Column<'static> {
    let seconds =
        (0..column.len()).map(|row| column.value(row).number().filter(|seconds| !seconds.is_nan()));
    text_column(column.name(), seconds.map(|seconds| seconds.and_then(&text)))
}

fn text_column(name: &str, cells: impl Iterator<Item = Option<String>>) -> Column<'static> {
    let cells: Vec<_> = cells.collect();
    Column::coded(
        name,
        Coded::from_values(cells.iter().map(|cell| cell.as_deref().into()), Origin::Typed),
    )
}
