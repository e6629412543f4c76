//! Arrow IPC, as a file (Feather) or as a stream.

use std::io::BufReader;

use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchReader};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::ArrowError;
use tabmill_base::{Context, Result};

use super::bytes::{SeekableBytes, Stream};
use super::errors::{catch_decoder_panic, damaged};
use super::reader::Reader;
use super::{ArrowColumn, Batch, ColumnRequest, Dialect, ReadJob, limits, memory};
use crate::Table;
use crate::parse::NotationResolver;

const FORMAT: &str = "Arrow";
/// A compressed batch is in memory both compressed and decoded.
const BYTES_PER_STORED_BYTE: usize = 6;
const BYTES_PER_LABEL: usize = 128;
const MAX_UNCHECKED_BYTES: usize = 1 << 20;

pub(super) struct IpcReader {
    batches: Box<dyn RecordBatchReader>,
    requests: Vec<ColumnRequest>,
    is_at_start: bool,
    /// The estimated memory for decoding the next batch.
    batch_bytes: usize,
    /// The estimated memory that was allocated since the last check.
    unchecked_bytes: usize,
}

impl IpcReader {
    pub fn from_file(bytes: SeekableBytes, job: &ReadJob<'_>) -> Result<Self> {
        let length = bytes.length as usize;
        let open =
            || FileReader::try_new_buffered(bytes, None).map_err(|error| damaged(FORMAT, error));
        let batches = catch_decoder_panic(FORMAT, open)?;
        let batch_bytes = length / batches.num_batches().max(1) * BYTES_PER_STORED_BYTE;
        Ok(Self { batch_bytes, ..Self::new(Box::new(batches), job)? })
    }

    pub fn from_stream(bytes: Stream, job: &ReadJob<'_>) -> Result<Self> {
        let open = || {
            StreamReader::try_new(BufReader::new(bytes), None)
                .map_err(|error| damaged(FORMAT, error))
        };
        Self::new(Box::new(catch_decoder_panic(FORMAT, open)?), job)
    }

    pub fn new(batches: Box<dyn RecordBatchReader>, job: &ReadJob<'_>) -> Result<Self> {
        let names: Vec<_> =
            batches.schema().fields().iter().map(|field| field.name().clone()).collect();
        limits::check_columns(names.len())?;
        let requests = (job.requests)(&names);
        let are_read = requests.iter().map(|request| request.read_as != super::ReadAs::NameOnly);
        super::arrow::reject_periods(batches.schema().fields().iter().zip(are_read))?;
        Ok(Self { batches, requests, is_at_start: true, batch_bytes: 0, unchecked_bytes: 0 })
    }

    /// Checks memory only now and then, since a check takes longer than a batch of a few rows.
    fn check_memory(&mut self, bytes: usize) -> Result<()> {
        self.unchecked_bytes += bytes;
        if self.unchecked_bytes < MAX_UNCHECKED_BYTES {
            return Ok(());
        }
        self.unchecked_bytes = 0;
        memory::check(bytes, 0)
    }
}

impl Reader for IpcReader {
    fn next(
        &mut self,
        job: &ReadJob<'_>,
        _: &mut NotationResolver,
        context: &Context<'_>,
    ) -> Result<Option<Batch>> {
        self.check_memory(self.batch_bytes)?;
        let to_error = |error| match error {
            ArrowError::MemoryError(_) => memory::exhausted(),
            _ => damaged(FORMAT, error),
        };
        let next = || self.batches.next().transpose().map_err(to_error);
        let batch =
            match (catch_decoder_panic(FORMAT, next)?, std::mem::take(&mut self.is_at_start)) {
                (Some(batch), _) => batch,
                (None, true) => RecordBatch::new_empty(self.batches.schema()),
                (None, false) => return Ok(None),
            };
        let size = |array: &ArrayRef| array.to_data().get_slice_memory_size().unwrap_or(0);
        self.batch_bytes = 2 * batch.columns().iter().map(size).sum::<usize>();
        self.check_memory(self.batch_bytes + batch.num_rows() * BYTES_PER_LABEL)?;
        let arrays = || batch.schema_ref().fields().iter().zip(batch.columns()).zip(&self.requests);
        let columns = context.map(arrays(), |((field, array), request), _| {
            let column = job.column(field.name(), array, *request)?;
            Ok(column.with_order(super::arrow::category_order(field, array)))
        })?;
        let originals =
            arrays().filter(|(_, request)| request.is_kept).map(|((field, array), _)| {
                (field.name().clone(), ArrowColumn { field: field.clone(), array: array.clone() })
            });
        let table = Table::new(columns.into_iter().collect::<Result<Vec<_>>>()?)?;
        Ok(Some(Batch { table, originals: originals.collect() }))
    }

    fn describe(&self, dialect: &mut Dialect) {
        dialect.format = "arrow";
    }
}
