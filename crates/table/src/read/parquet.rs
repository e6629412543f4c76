use arrow_array::{ArrayRef, new_empty_array};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use tabmill_base::{Context, Error, ErrorKind, Result, catch_panic};

use super::{Wanted, arrow};
use crate::{Column, Table};

const MAGIC: &[u8] = b"PAR1";
const BATCH_ROWS: usize = 1 << 14;

/// A CSV header may begin with the same four letters, but a Thrift field follows them here.
pub(super) fn is_parquet(bytes: &[u8]) -> bool {
    bytes
        .strip_prefix(MAGIC)
        .is_some_and(|rest| rest.ends_with(MAGIC) || rest.first() == Some(&0x15))
}

pub(super) fn read(
    bytes: Vec<u8>,
    wanted: &dyn Fn(&str) -> Wanted,
    context: &Context<'_>,
) -> Result<Table<'static>> {
    // The decoder panics on some damaged pages.
    catch_panic(|| decode(bytes.into(), wanted, context)).map_err(|error| match error.kind() {
        ErrorKind::Internal => damaged("a page cannot be decoded"),
        _ => error,
    })
}

fn decode(
    bytes: Bytes,
    wanted: &dyn Fn(&str) -> Wanted,
    context: &Context<'_>,
) -> Result<Table<'static>> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(bytes).map_err(damaged)?;
    let fields = builder.schema().fields().clone();
    let needed: Vec<usize> =
        (0..fields.len()).filter(|&i| wanted(fields[i].name()) != Wanted::Name).collect();
    let mask = ProjectionMask::roots(builder.parquet_schema(), needed.iter().copied());
    let mut chunks: Vec<Vec<ArrayRef>> = vec![Vec::new(); fields.len()];
    needed.iter().for_each(|&i| chunks[i].push(new_empty_array(fields[i].data_type())));
    let mut rows = 0;
    for batch in
        builder.with_projection(mask).with_batch_size(BATCH_ROWS).build().map_err(damaged)?
    {
        context.check()?;
        let batch = batch.map_err(damaged)?;
        rows += batch.num_rows();
        needed.iter().zip(batch.columns()).for_each(|(&i, array)| chunks[i].push(array.clone()));
    }
    let columns =
        context.map(fields.iter().zip(chunks), |(field, chunks), _| match &chunks[..] {
            [] => Ok(Column::gaps(field.name(), rows)),
            chunks => arrow::column(field.name(), chunks),
        })?;
    Table::new(columns.into_iter().collect::<Result<Vec<_>>>()?)
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::data(format!("the Parquet file is damaged ({cause}). Write or copy it again"))
}
