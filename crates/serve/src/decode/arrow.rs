//! Decodes Arrow IPC. A small body can stand for a huge table, through compression, runs, nulls or
//! repeated references to one text, so its size is checked before each step that would expand it.

use std::fmt::Display;
use std::io::Cursor;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatchReader, downcast_dictionary_array, downcast_run_array};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_ipc::{root_as_footer, root_as_message};
use arrow_schema::DataType;
use tabmill_base::catch_panic;
use tabmill_table::read::Payload;

use crate::error::{HttpError, HttpResult};
use crate::limits::TableLimits;

const FILE_MAGIC: &[u8] = b"ARROW1";
const CONTINUATION_MARKER: &[u8] = &[0xff; 4];
const DECODED: &str = "the decoded Arrow data";

pub fn decode(body: &[u8], limits: TableLimits) -> HttpResult<Payload> {
    // The decoder panics on some damaged input.
    catch_panic(|| Ok(check_and_decode(body, limits)))
        .unwrap_or_else(|_| Err(damaged("it contradicts itself")))
}

fn check_and_decode(body: &[u8], limits: TableLimits) -> HttpResult<Payload> {
    let mut size = DeclaredSize { limits, rows: 0, bytes: 0 };
    let reader: Box<dyn RecordBatchReader> = if body.starts_with(FILE_MAGIC) {
        size.add_file(body)?;
        Box::new(FileReader::try_new(Cursor::new(body), None).map_err(damaged)?)
    } else {
        size.add_stream(body)?;
        Box::new(StreamReader::try_new(body, None).map_err(damaged)?)
    };
    let schema = reader.schema();
    limits.check_columns(schema.fields().len())?;
    let mut batches = Vec::new();
    let mut text_bytes = 0_usize;
    for batch in reader {
        let batch = batch.map_err(damaged)?;
        for array in batch.columns().iter().filter(|array| may_repeat_values(array.data_type())) {
            for row in 0..array.len() {
                text_bytes = text_bytes.saturating_add(cell_bytes(array, row));
            }
            limits.limits.check_bytes(text_bytes, DECODED)?;
        }
        batches.push(batch);
    }
    Ok(Payload::Arrow(schema, batches))
}

fn damaged(cause: impl Display) -> HttpError {
    HttpError::bad_request(format!(
        "the body cannot be read as Arrow ({cause}). Send a whole IPC stream or file"
    ))
}

fn truncated() -> HttpError {
    damaged("a length points beyond its end")
}

fn to_length(number: impl TryInto<usize>) -> HttpResult<usize> {
    number.try_into().map_err(|_| truncated())
}

/// Removes the first `length` of `bytes`, and returns them.
fn take<'b>(bytes: &mut &'b [u8], length: impl TryInto<usize>) -> HttpResult<&'b [u8]> {
    bytes.split_off(..to_length(length)?).ok_or_else(truncated)
}

/// The rows and the uncompressed bytes that the messages declare. The decoder holds them to it.
struct DeclaredSize {
    limits: TableLimits,
    rows: usize,
    bytes: usize,
}

impl DeclaredSize {
    fn add_stream(&mut self, mut rest: &[u8]) -> HttpResult<()> {
        while !rest.is_empty() && self.add_message(&mut rest, None)? {}
        Ok(())
    }

    fn add_file(&mut self, file: &[u8]) -> HttpResult<()> {
        let rest = file.strip_suffix(FILE_MAGIC).and_then(<[u8]>::split_last_chunk);
        let (rest, &length) = rest.ok_or_else(truncated)?;
        let start = rest.len().checked_sub(to_length(i32::from_le_bytes(length))?);
        let footer = root_as_footer(&rest[start.ok_or_else(truncated)?..]).map_err(damaged)?;
        for block in footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten() {
            let mut rest = file.get(to_length(block.offset())?..).ok_or_else(truncated)?;
            let metadata_bytes = to_length(block.metaDataLength())?;
            let mut message = take(&mut rest, metadata_bytes + to_length(block.bodyLength())?)?;
            let body = &message[metadata_bytes..];
            // Blocks may overlap, and each is copied.
            let (bytes_before, stored_bytes) = (self.bytes, message.len());
            self.add_message(&mut message, Some(body))?;
            self.add_bytes(stored_bytes.saturating_sub(self.bytes - bytes_before))?;
        }
        Ok(())
    }

    /// Consumes one message, and returns `false` at the end of a stream. Only a file says apart
    /// where the `body` is.
    fn add_message(&mut self, rest: &mut &[u8], body: Option<&[u8]>) -> HttpResult<bool> {
        *rest = rest.strip_prefix(CONTINUATION_MARKER).unwrap_or(rest);
        let (&length, after) = rest.split_first_chunk().ok_or_else(truncated)?;
        *rest = after;
        let metadata = match (i32::from_le_bytes(length), body) {
            (_, Some(_)) => *rest,
            (0, None) => return Ok(false),
            (length, None) => take(rest, length)?,
        };
        let message = root_as_message(metadata).map_err(damaged)?;
        let body = body.map_or_else(|| take(rest, message.bodyLength()), Ok)?;
        let records = message.header_as_record_batch();
        if let Some(records) = records {
            self.rows = self.rows.saturating_add(to_length(records.length())?);
            self.limits.check_rows(self.rows)?;
        }
        let Some(batch) = records.or_else(|| message.header_as_dictionary_batch()?.data()) else {
            return Ok(true);
        };
        for node in batch.nodes().into_iter().flatten() {
            self.limits.limits.check_bytes(to_length(node.length())?, DECODED)?;
        }
        for buffer in batch.buffers().into_iter().flatten() {
            let mut rest = body.get(to_length(buffer.offset())?..).ok_or_else(truncated)?;
            let stored = take(&mut rest, buffer.length())?;
            // A compressed buffer starts with its full length, or with -1 if it is stored as it is.
            let prefix = batch.compression().and(stored.first_chunk());
            let full_length = prefix.and_then(|&prefix| i64::from_le_bytes(prefix).try_into().ok());
            self.add_bytes(full_length.unwrap_or(stored.len()))?;
        }
        Ok(true)
    }

    fn add_bytes(&mut self, bytes: usize) -> HttpResult<()> {
        self.bytes = self.bytes.saturating_add(bytes);
        self.limits.limits.check_bytes(self.bytes, DECODED)
    }
}

fn may_repeat_values(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(data_type, Dictionary(..) | RunEndEncoded(..) | Utf8View | BinaryView)
}

/// The bytes of text in one cell. A list or struct counts as its whole array.
fn cell_bytes(array: &dyn Array, row: usize) -> usize {
    use DataType::*;
    match array.data_type() {
        Dictionary(..) => downcast_dictionary_array! {
            array => array.key(row).map_or(0, |key| cell_bytes(array.values(), key)),
            _ => 0,
        },
        RunEndEncoded(..) => downcast_run_array! {
            array => cell_bytes(array.values(), array.get_physical_index(row)),
            _ => 0,
        },
        Utf8 => array.as_string::<i32>().value(row).len(),
        LargeUtf8 => array.as_string::<i64>().value(row).len(),
        Utf8View => array.as_string_view().value(row).len(),
        Binary => array.as_binary::<i32>().value(row).len(),
        LargeBinary => array.as_binary::<i64>().value(row).len(),
        BinaryView => array.as_binary_view().value(row).len(),
        FixedSizeBinary(bytes) => *bytes as usize,
        other if other.is_nested() => array.get_buffer_memory_size(),
        _ => 0,
    }
}
