//! Arrow IPC, as a file (Feather) or as a stream.

use std::io::BufReader;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::ArrowError;
use tabmill_base::{Context, Result};

use super::bytes::{Stored, Stream};
use super::{Batch, Dialect, Job, Original, Reader, Want, damaged, decoding, limits, room};
use crate::Table;
use crate::spelling::Reading;

const FORMAT: &str = "Arrow";

pub(super) struct Ipc {
    batches: Box<dyn RecordBatchReader>,
    wants: Vec<Want>,
    is_at_start: bool,
    batch_bytes: usize,
}

impl Ipc {
    pub fn of_file(bytes: Stored, job: &Job<'_>) -> Result<Self> {
        let open = || FileReader::try_new_buffered(bytes, None).map_err(|e| damaged(FORMAT, e));
        Self::new(Box::new(decoding(FORMAT, open)?), job)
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
        Ok(Self { batches, wants, is_at_start: true, batch_bytes: 0 })
    }
}

impl Reader for Ipc {
    fn next(
        &mut self,
        job: &Job<'_>,
        _: &mut Reading,
        context: &Context<'_>,
    ) -> Result<Option<Batch>> {
        room::check(self.batch_bytes, 0)?;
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
        // The next batch is likely to be as large, and this one's cells are converted first.
        self.batch_bytes = 2 * batch.num_rows() * batch.num_columns() * size_of::<f64>();
        room::check(self.batch_bytes, batch.num_rows())?;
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
