use std::io::{self, Write};
use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray,
    TimestampMicrosecondArray,
};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use crate::{Column, Data, Value};

pub(super) fn write(columns: &[Column<'_>], out: &mut (dyn Write + Send)) -> io::Result<()> {
    let arrays = columns.iter().map(|column| (column.name(), array(column), true));
    let batch = RecordBatch::try_from_iter_with_nullable(arrays).map_err(io::Error::other)?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(out, batch.schema(), Some(properties))?;
    writer.write(&batch)?;
    writer.close()?;
    Ok(())
}

/// The narrowest Arrow type that holds every cell.
fn array(column: &Column<'_>) -> ArrayRef {
    let cells = || (0..column.len()).map(|row| column.value(row));
    let any = |is: fn(Value<'_>) -> bool| cells().any(is);
    let numbers = || cells().map(|cell| cell.number().filter(|number| !number.is_nan()));
    if let Data::Times(_) = column.data() {
        let microseconds = numbers().map(|seconds| seconds.map(|s| (s * 1e6).round() as i64));
        Arc::new(microseconds.collect::<TimestampMicrosecondArray>())
    } else if any(|cell| matches!(cell, Value::Text(_))) {
        let texts = cells().map(|cell| cell.label().map(|label| label.to_string()));
        Arc::new(texts.collect::<StringArray>())
    } else if any(|cell| matches!(cell, Value::Bool(_))) {
        Arc::new(numbers().map(|number| number.map(|n| n != 0.0)).collect::<BooleanArray>())
    } else if any(|cell| matches!(cell, Value::Int(_)))
        && !any(|cell| matches!(cell, Value::Float(_)))
    {
        let wholes =
            cells().map(|cell| if let Value::Int(whole) = cell { Some(whole) } else { None });
        Arc::new(wholes.collect::<Int64Array>())
    } else {
        Arc::new(numbers().collect::<Float64Array>())
    }
}
