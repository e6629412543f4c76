//! Borrows a record batch through the Arrow C data interface.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use arrow_array::{ArrayRef, NullArray, RecordBatch, RecordBatchIterator, RecordBatchOptions};
use arrow_schema::{ArrowError, DataType, Field, Schema};
use tabmill::Table;
use tabmill::internal::table_of_batches;
use tabmill::internal::text::quoted;

use crate::status::{Failure, Result, Status};

fn malformed(cause: impl std::fmt::Display) -> Failure {
    let message = format!("the Arrow data is not valid ({cause}). Export a record batch again");
    Failure::new(Status::InvalidArgument, message)
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        // Arrow's errors have no variant for this.
        let text = error.to_string();
        if text.to_lowercase().replace('-', "").contains("utf8 sequence")
            || text.contains("non-UTF-8")
        {
            return Self::new(
                Status::InvalidUtf8,
                format!("text is not UTF-8 ({text}). Convert it"),
            );
        }
        malformed(text)
    }
}

/// The columns of a record batch. Those that are not `wanted` are not read, and are all missing.
///
/// # Safety
/// `array` and `schema` follow the Arrow C data interface, and outlive the table.
pub(crate) unsafe fn borrow_table(
    array: &FFI_ArrowArray,
    schema: &FFI_ArrowSchema,
    wanted: &dyn Fn(&str) -> bool,
) -> Result<Table<'static>> {
    // SAFETY: as the caller promises.
    let borrow = AssertUnwindSafe(|| unsafe { borrow_batch(array, schema, wanted) });
    // Arrow's importer panics at a null pointer or a count that does not match.
    let batch = catch_unwind(borrow).unwrap_or_else(|panic| {
        Err(match panic.downcast_ref::<String>() {
            Some(cause) if cause.contains("non-utf8") => {
                Failure::new(Status::InvalidUtf8, "a name in schema is not UTF-8. Convert it")
            }
            _ => malformed("a pointer in it is NULL, or it does not match its schema"),
        })
    })?;
    let schema = batch.schema();
    Ok(table_of_batches(RecordBatchIterator::new([Ok(batch)], schema), wanted)?)
}

unsafe fn borrow_batch(
    array: &FFI_ArrowArray,
    schema: &FFI_ArrowSchema,
    wanted: &dyn Fn(&str) -> bool,
) -> Result<RecordBatch> {
    if array.is_released() || schema.release().is_none() {
        return Err(malformed("it has been released"));
    }
    if schema.format() != "+s" {
        return Err(malformed("it is not a struct with a child for each column"));
    }
    if schema.children().count() != array.num_children() {
        return Err(malformed("the array and the schema differ in their number of columns"));
    }
    if i64::try_from(array.len()).is_err() || i64::try_from(array.offset()).is_err() {
        return Err(malformed("its length or offset is negative"));
    }
    let (offset, rows) = (array.offset(), array.len());
    // SAFETY: as the caller promises.
    if unsafe { has_null_rows(array) } {
        return Err(malformed("whole rows are null, where only cells may be"));
    }
    let mut fields = Vec::new();
    let mut columns = Vec::new();
    for (index, child) in schema.children().enumerate() {
        let name = child.name().unwrap_or_default();
        let (field, column) = if wanted(name) {
            // SAFETY: as the caller promises.
            unsafe { borrow_column(array.child(index), child, offset, rows) }
                .map_err(|failure| failure.within(format_args!("column {}", quoted(name))))?
        } else {
            (Field::new(name, DataType::Null, true), Arc::new(NullArray::new(rows)) as ArrayRef)
        };
        fields.push(field);
        columns.push(column);
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}

unsafe fn has_null_rows(array: &FFI_ArrowArray) -> bool {
    if array.null_count_opt() == Some(0) || array.buffer(0).is_null() {
        return false;
    }
    let end = array.offset() + array.len();
    // SAFETY: the first buffer of a struct array has a validity bit for each row.
    let validity = unsafe { std::slice::from_raw_parts(array.buffer(0), end.div_ceil(8)) };
    (array.offset()..end).any(|row| validity[row / 8] >> (row % 8) & 1 == 0)
}

unsafe fn borrow_column(
    array: &FFI_ArrowArray,
    schema: &FFI_ArrowSchema,
    offset: usize,
    rows: usize,
) -> Result<(Field, ArrayRef)> {
    let field = Field::try_from(schema)?.with_nullable(true);
    if array.len() < offset + rows {
        return Err(malformed("it is shorter than the batch"));
    }
    // Polars exports this type with a buffer, which the importer refuses.
    if field.data_type().is_null() {
        return Ok((field, Arc::new(NullArray::new(rows))));
    }
    // SAFETY: as the caller promises.
    let data = unsafe { from_ffi_and_data_type(unowned(array), field.data_type().clone()) }?;
    // The importer checks neither offsets, dictionary keys nor UTF-8.
    data.validate_full()?;
    Ok((field, arrow_array::make_array(data).slice(offset, rows)))
}

/// A copy that releases nothing. The importer takes ownership, but the caller keeps the original.
///
/// # Safety
/// The original outlives the copy and all that is imported from it.
unsafe fn unowned(array: &FFI_ArrowArray) -> FFI_ArrowArray {
    // SAFETY: the release callback is the only way in which the copy could free or change anything.
    unsafe {
        let mut copy = std::ptr::read(array);
        copy.set_release(None);
        copy
    }
}
