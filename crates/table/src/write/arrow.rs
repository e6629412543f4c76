//! Parquet and Arrow IPC. A column that came from such a file keeps its type.

use std::io::{self, Write};
use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray,
    TimestampMicrosecondArray,
};
use arrow_ipc::writer::FileWriter;
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef, TimeUnit};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};

use super::cells::cell;
use crate::read::{Batch, arrow};
use crate::{Column, Data, Value, Zoned};

/// Caps the size of a row group, which the writer holds in memory until it is complete.
const ROW_GROUP_BYTES: usize = 64 << 20;
const ROWS_PER_WRITE: usize = 1 << 16;

pub(super) fn write(
    batches: &mut dyn Iterator<Item = Result<Batch>>,
    as_parquet: bool,
    out: &mut (dyn Write + Send),
) -> io::Result<usize> {
    let Some(first) = batches.next() else { return Ok(0) };
    let first = first.and_then(|batch| record_batch(&batch, None, as_parquet));
    let first = first.map_err(io::Error::other)?;
    let schema = first.schema();
    let mut rows = 0;
    let rest = batches.map(|batch| record_batch(&batch?, Some(&schema), as_parquet));
    let batches = [Ok(first)].into_iter().chain(rest).map(|batch| batch.map_err(io::Error::other));
    let batches = batches.inspect(|batch| rows += batch.as_ref().map_or(0, RecordBatch::num_rows));
    if as_parquet {
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let mut writer =
            ArrowWriter::try_new(out, schema.clone(), Some(properties)).map_err(parquet_error)?;
        for batch in batches {
            let batch = batch?;
            for start in (0..batch.num_rows()).step_by(ROWS_PER_WRITE) {
                let length = ROWS_PER_WRITE.min(batch.num_rows() - start);
                writer.write(&batch.slice(start, length)).map_err(parquet_error)?;
                if writer.memory_size() > ROW_GROUP_BYTES {
                    writer.flush().map_err(parquet_error)?;
                }
            }
        }
        writer.close().map_err(parquet_error)?;
    } else {
        let mut writer = FileWriter::try_new(out, &schema).map_err(arrow_error)?;
        for batch in batches {
            writer.write(&batch?).map_err(arrow_error)?;
        }
        writer.finish().map_err(arrow_error)?;
    }
    Ok(rows)
}

fn parquet_error(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => {
            cause.downcast().map_or_else(io::Error::other, |io_error| *io_error)
        }
        other => unwritable(other),
    }
}

fn arrow_error(error: ArrowError) -> io::Error {
    if let ArrowError::IoError(_, cause) = error { cause } else { unwritable(error) }
}

fn unwritable(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(Error::data(format!(
        "a kept column cannot be written ({cause}). Leave it out"
    )))
}

/// Converts a batch to the types of `schema`. The first batch has none, and decides the types.
fn record_batch(
    batch: &Batch,
    schema: Option<&SchemaRef>,
    as_parquet: bool,
) -> Result<RecordBatch> {
    let mut fields = Vec::new();
    let mut arrays = Vec::new();
    for (position, column) in batch.table.columns().iter().enumerate() {
        let earlier =
            schema.and_then(|schema| schema.fields().get(position)).map(|field| field.data_type());
        let original = batch.originals.get(column.name());
        let array = match original {
            Some(original) if as_parquet => original.array.clone(),
            // An IPC file has one dictionary for all batches, but each input batch has another.
            Some(original) => arrow::flatten(&original.array)?,
            None => array(column, earlier),
        };
        if let Some(earlier) = earlier.filter(|&earlier| earlier != array.data_type()) {
            return Err(Error::data(format!(
                "the kept column {} has the type {earlier} in its first rows and {} further down. \
                 Give it one type, or write CSV or JSON Lines",
                quoted(column.name()),
                array.data_type()
            )));
        }
        let field = original.map(|original| Field::clone(&original.field));
        let field = field.unwrap_or_else(|| Field::new(column.name(), DataType::Null, true));
        fields.push(field.with_data_type(array.data_type().clone()).with_nullable(true));
        arrays.push(array);
    }
    let schema = schema.cloned().unwrap_or_else(|| Arc::new(Schema::new(fields)));
    RecordBatch::try_new(schema, arrays).map_err(arrow::unreadable)
}

/// Converts a column to the `earlier` type if it holds every cell, else the narrowest that does.
fn array(column: &Column<'_>, earlier: Option<&DataType>) -> ArrayRef {
    let cells = || (0..column.len()).map(|row| cell(column, row));
    let holds_all = |data_type: &&DataType| {
        cells().all(|cell| match cell {
            Value::Missing => true,
            Value::Bool(_) => matches!(data_type, DataType::Boolean | DataType::Utf8),
            Value::Int(_) => {
                matches!(data_type, DataType::Int64 | DataType::Float64 | DataType::Utf8)
            }
            Value::Float(_) => matches!(data_type, DataType::Float64 | DataType::Utf8),
            Value::Text(_) => **data_type == DataType::Utf8,
        })
    };
    let data_types = [DataType::Boolean, DataType::Int64, DataType::Float64];
    let has_values = cells().any(|cell| cell != Value::Missing);
    let data_type = match column.data() {
        Data::Times(_) => Some(&DataType::Timestamp(TimeUnit::Microsecond, None)),
        Data::Numbers(_) if column.is_empty() => earlier.or(Some(&DataType::Float64)),
        _ => earlier.into_iter().chain(data_types.iter().filter(|_| has_values)).find(holds_all),
    };
    let numbers = || cells().map(|cell| cell.number().filter(|number| !number.is_nan()));
    match data_type {
        Some(DataType::Timestamp(..)) => {
            let microseconds =
                numbers().map(|seconds| seconds.map(|seconds| (seconds * 1e6).round() as i64));
            let zone = column.zoned().map(|zoned| zoned.zone.as_deref().unwrap_or(Zoned::UTC));
            Arc::new(microseconds.collect::<TimestampMicrosecondArray>().with_timezone_opt(zone))
        }
        Some(DataType::Boolean) => {
            Arc::new(numbers().map(|number| number.map(|n| n != 0.0)).collect::<BooleanArray>())
        }
        Some(DataType::Int64) => {
            let integer = |cell| if let Value::Int(integer) = cell { Some(integer) } else { None };
            Arc::new(cells().map(integer).collect::<Int64Array>())
        }
        Some(DataType::Float64) => Arc::new(numbers().collect::<Float64Array>()),
        _ => {
            let texts = cells().map(|cell| cell.label().map(|label| label.to_string()));
            Arc::new(texts.collect::<StringArray>())
        }
    }
}
