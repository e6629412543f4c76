//! Arrow IPC, as a file (Feather) or as a stream.

use std::io::BufReader;

use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchReader};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::ArrowError;
use tabmill_base::{Context, Result};

use super::bytes::{Stored, Stream};
use super::{Batch, Dialect, Job, Original, Reader, Want, damaged, decoding, limits, room};
use crate::Table;
use crate::spelling::Reading;

const FORMAT: &str = "Arrow";
/// A batch may be compressed, and is then held both ways.
const BYTES_PER_STORED_BYTE: usize = 6;
const BYTES_PER_LABEL: usize = 128;
const MAX_UNCHECKED_BYTES: usize = 1 << 20;

pub(super) struct Ipc {
    batches: Box<dyn RecordBatchReader>,
    wants: Vec<Want>,
    is_at_start: bool,
    /// What decoding the next batch is likely to take.
    batch_bytes: usize,
    /// What the steps since the last check of memory may have taken.
    unchecked_bytes: usize,
}

impl Ipc {
    pub fn of_file(bytes: Stored, job: &Job<'_>) -> Result<Self> {
        let length = bytes.length as usize;
        let open = || FileReader::try_new_buffered(bytes, None).map_err(|e| damaged(FORMAT, e));
        let batches = decoding(FORMAT, open)?;
        let batch_bytes = length / batches.num_batches().max(1) * BYTES_PER_STORED_BYTE;
        Ok(Self { batch_bytes, ..Self::new(Box::new(batches), job)? })
    }

    pub fn of_stream(bytes: Stream, job: &Job<'_>) -> Result<Self> {
        let open =
            || StreamReader::try_new(BufReader::new(bytes), None).map_err(|e| damaged(FORMAT, e));
        Self::new(Box::new(decoding(FORMAT, open)?), job)
    }

    fn new(batches: Box<dyn RecordBatchReader>, job: &Job<'_>) -> Result<Self> {
        let names: Vec<_> = batches.schema().fields().iter().map(|f| f.name().clone()).collect();
        limits::check_columns(names.len())?;
        let wants = (job.wants)(&names);
        let are_read = wants.iter().map(|want| want.wanted != super::Wanted::Name);
        super::arrow::check_meanings(batches.schema().fields().iter().zip(are_read))?;
        Ok(Self { batches, wants, is_at_start: true, batch_bytes: 0, unchecked_bytes: 0 })
    }

    /// A stream may have a batch for every few rows, and a check takes longer than such a batch.
    fn check_room(&mut self, bytes: usize) -> Result<()> {
        self.unchecked_bytes += bytes;
        if self.unchecked_bytes < MAX_UNCHECKED_BYTES {
            return Ok(());
        }
        self.unchecked_bytes = 0;
        room::check(bytes, 0)
    }
}

impl Reader for Ipc {
    fn next(
        &mut self,
        job: &Job<'_>,
        _: &mut Reading,
        context: &Context<'_>,
    ) -> Result<Option<Batch>> {
        self.check_room(self.batch_bytes)?;
        let fault = |error| match error {
            ArrowError::MemoryError(_) => room::exhausted(),
            _ => damaged(FORMAT, error),
        };
        let next = || self.batches.next().transpose().map_err(fault);
        let batch = match (decoding(FORMAT, next)?, std::mem::take(&mut self.is_at_start)) {
            (Some(batch), _) => batch,
            (None, true) => RecordBatch::new_empty(self.batches.schema()),
            (None, false) => return Ok(None),
        };
        let size = |array: &ArrayRef| array.to_data().get_slice_memory_size().unwrap_or(0);
        self.batch_bytes = 2 * batch.columns().iter().map(size).sum::<usize>();
        self.check_room(self.batch_bytes + batch.num_rows() * BYTES_PER_LABEL)?;
        let arrays = || batch.schema_ref().fields().iter().zip(batch.columns()).zip(&self.wants);
        let columns = context.map(arrays(), |((field, array), want), _| {
            let column = job.column(field.name(), array, *want)?;
            Ok(column.with_order(super::arrow::order_of(field, array)))
        })?;
        let originals = arrays().filter(|(_, want)| want.is_kept).map(|((field, array), _)| {
            (field.name().clone(), Original { field: field.clone(), array: array.clone() })
        });
        let table = Table::new(columns.into_iter().collect::<Result<Vec<_>>>()?)?;
        Ok(Some(Batch { table, originals: originals.collect() }))
    }

    fn describe(&self, dialect: &mut Dialect) {
        dialect.format = "arrow";
    }
}
