//! Loads the footer of a Parquet file, and corrects the known quirks of some writers.

use arrow_schema::{DataType, FieldRef, Schema, TimeUnit};
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type;
use parquet::errors::Result;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader};

use crate::read::bytes::SeekableBytes;

pub(super) fn load(bytes: &SeekableBytes) -> Result<ArrowReaderMetadata> {
    let footer = corrected(ParquetMetaDataReader::new().parse_and_finish(bytes)?)?;
    with_readable_types(ArrowReaderMetadata::try_new(footer.into(), ArrowReaderOptions::new())?)
}

fn corrected(footer: ParquetMetaData) -> Result<ParquetMetaData> {
    let file = footer.file_metadata().clone();
    let mut groups = footer.into_builder().take_row_groups();
    // Some writers give the offset 0 for "no dictionary page", although the magic bytes are there.
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()) {
        if chunk.dictionary_page_offset() == Some(0) {
            *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
        }
    }
    // Some writers leave the file's row count at 0, so it is summed from the row groups.
    let rows = groups.iter().map(|group| group.num_rows().max(0)).fold(0, i64::saturating_add);
    let file = FileMetaData::new(
        file.version(),
        rows,
        file.created_by().map(str::to_owned),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(file, groups))
}

fn with_readable_types(metadata: ArrowReaderMetadata) -> Result<ArrowReaderMetadata> {
    let mut keys = metadata.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    let has_arrow_schema = keys.any(|entry| entry.key == ARROW_SCHEMA_META_KEY);
    let stored_types = metadata.parquet_schema().root_schema().get_fields();
    let readable = |(index, field): (usize, &FieldRef)| {
        let stored = stored_types.get(index).filter(|stored| stored.is_primitive());
        let is_int96 = stored.is_some_and(|stored| stored.get_physical_type() == Type::INT96);
        let data_type = match field.data_type() {
            // The decoder panics on these, which pandas writes for categories of booleans.
            DataType::Dictionary(_, values) if **values == DataType::Boolean => DataType::Boolean,
            // Nanoseconds wrap around outside the years 1677 to 2262.
            DataType::Timestamp(TimeUnit::Nanosecond, zone) if is_int96 && !has_arrow_schema => {
                DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
            }
            _ => return field.clone(),
        };
        field.as_ref().clone().with_data_type(data_type).into()
    };
    let fields: Vec<FieldRef> =
        metadata.schema().fields().iter().enumerate().map(readable).collect();
    if fields[..] == metadata.schema().fields()[..] {
        return Ok(metadata);
    }
    let options = ArrowReaderOptions::new().with_schema(Schema::new(fields).into());
    ArrowReaderMetadata::try_new(metadata.metadata().clone(), options)
}
