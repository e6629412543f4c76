//! Reads Parquet, from one file or a folder of parts. A decoder holds a page and a dictionary for
//! each of its columns, so each task decodes only a few columns, for one range of rows.

mod decode;
mod footer;
mod parts;

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::path::Path;

use tabmill_base::text::listed;
use tabmill_base::{Context, Error, Result};

use self::decode::{ColumnSource, OpenPart};
use self::parts::Part;
use super::bytes::SeekableBytes;
use super::reader::Reader;
use super::{
    ArrowColumn, Batch, ColumnRequest, Dialect, ReadAs, ReadJob, TableBuilder, arrow, memory,
};
use crate::parse::NotationResolver;
use crate::{Coded, Column, Label, Origin, Storage, Table};

/// Small enough that Ctrl-C is noticed soon.
const ROWS_PER_TASK: usize = 1 << 20;
const ROWS_PER_CHUNK: usize = 1 << 16;
/// Opening a decoder costs time for every column of the file, so in a wide file columns share one.
const MAX_TASKS: usize = 512;
/// A batch must be long, since each one decodes every column's dictionary again.
const BATCH_BYTES_PER_COLUMN: usize = 1 << 19;
/// How many times larger than the job's batch size a batch may be for that reason.
const MAX_BATCH_FACTOR: usize = 8;
/// Caps the estimate of a page's size, since the footer gives only the size of a column chunk.
const MAX_PAGE_BYTES: i64 = 32 << 20;

pub(super) struct ParquetReader {
    parts: VecDeque<Part>,
    part_count: usize,
    names: Vec<String>,
    requests: Vec<ColumnRequest>,
    file: OpenPart,
    /// The number of rows of `file` that have been read.
    rows_read: usize,
    is_at_start: bool,
}

impl ParquetReader {
    pub fn from_file(bytes: SeekableBytes, job: &ReadJob<'_>) -> Result<Self> {
        Self::open(vec![Part::Bytes(bytes)], job)
    }

    pub fn from_folder(folder: &Path, job: &ReadJob<'_>) -> Result<Self> {
        Self::open(parts::in_folder(folder)?, job)
    }

    fn open(parts: Vec<Part>, job: &ReadJob<'_>) -> Result<Self> {
        let part_count = parts.len();
        let mut parts = VecDeque::from(parts);
        let (file, names) =
            OpenPart::open(parts.pop_front().expect("a table has at least one part"))?;
        let requests = (job.requests)(&names);
        let fields = file.metadata.schema().fields().iter();
        arrow::reject_periods(
            fields.zip(requests.iter().map(|request| request.read_as != ReadAs::NameOnly)),
        )?;
        Ok(Self { parts, part_count, names, requests, file, rows_read: 0, is_at_start: true })
    }

    /// Returns the next range of up to `max_rows` rows, ending at a row group's end if possible.
    fn advance(&mut self, max_rows: usize) -> Result<Option<Range<usize>>> {
        while self.rows_read == self.file.rows() {
            let Some(part) = self.parts.pop_front() else {
                return Ok(std::mem::take(&mut self.is_at_start).then_some(0..0));
            };
            let (mut file, names) = OpenPart::open(part)?;
            if names != self.names {
                file.columns = self
                    .align_columns(&names, &file.columns)
                    .map_err(|error| file.part.add_context(error))?;
            }
            self.file = file;
            self.rows_read = 0;
        }
        let start = self.rows_read;
        let limit = self.file.rows().min(self.rows_read + max_rows);
        let group_end =
            self.file.row_group_starts.iter().rfind(|&&end| end <= limit && end > start);
        self.rows_read = group_end.copied().unwrap_or(limit);
        self.is_at_start = false;
        Ok(Some(start..self.rows_read))
    }

    /// Reorders the columns of a later part to match those of the first.
    fn align_columns(
        &self,
        names: &[String],
        sources: &[ColumnSource],
    ) -> Result<Vec<ColumnSource>> {
        let mut unmatched: HashMap<&String, &ColumnSource> = names.iter().zip(sources).collect();
        let found: Vec<ColumnSource> =
            self.names.iter().filter_map(|name| unmatched.remove(name).cloned()).collect();
        if found.len() == self.names.len() && unmatched.is_empty() {
            return Ok(found);
        }
        let extra = names.iter().filter(|name| unmatched.contains_key(name));
        Err(Error::data(format!(
            "this part and the first differ in the columns {}. Give every part the same ones",
            listed(extra.chain(self.names.iter().filter(|name| !names.contains(name))))
        )))
    }

    /// Fails unless there is memory to decode `rows`, and to keep `kept_rows` of them in memory.
    fn check_memory(
        &self,
        rows: &Range<usize>,
        kept_rows: usize,
        held_rows: usize,
        context: &Context<'_>,
    ) -> Result<()> {
        let columns = self.requests.iter().filter(|request| request.needs_cells()).count();
        let fields = self
            .file
            .columns
            .iter()
            .zip(&self.requests)
            .filter(|(_, request)| request.needs_cells());
        let cell_bytes = |source: &ColumnSource| match source {
            ColumnSource::Field(field) => {
                self.file.metadata.schema().field(*field).data_type().primitive_width()
            }
            ColumnSource::Constant(_) => None,
        };
        let row_bytes: usize =
            fields.map(|(source, _)| cell_bytes(source).unwrap_or(size_of::<u32>())).sum();
        let groups = self
            .file
            .metadata
            .metadata()
            .row_groups()
            .iter()
            .zip(self.file.row_group_starts.windows(2));
        let groups = groups.filter(|(_, span)| span[0] < rows.end && span[1] > rows.start);
        let chunks = groups.flat_map(|(group, _)| group.columns());
        let sizes = chunks.map(|chunk| chunk.uncompressed_size().clamp(0, MAX_PAGE_BYTES) as usize);
        let pages = 2 * sizes.max().unwrap_or(0) * context.threads().min(columns);
        memory::check(pages + kept_rows * row_bytes, held_rows)
    }

    /// Decodes `rows` in parallel, and passes each chunk of a column to `visit` with its slot.
    fn read<S: Send>(
        &self,
        slots: &mut [S],
        rows: Range<usize>,
        chunk_rows: usize,
        job: &ReadJob<'_>,
        context: &Context<'_>,
        visit: impl Fn(&mut S, Column<'static>, Option<ArrowColumn>) -> Result<()> + Sync,
    ) -> Result<()> {
        let width = slots.len().div_ceil(MAX_TASKS).max(1);
        let outcomes = context.map(slots.chunks_mut(width).enumerate(), |(task, slots), _| {
            let mut slots_by_field = HashMap::new();
            for (slot, column) in slots.iter_mut().zip(task * width..) {
                let name = &self.names[column];
                match &self.file.columns[column] {
                    _ if !self.requests[column].needs_cells() => {
                        visit(slot, Column::all_missing(name, rows.len()), None)?;
                    }
                    ColumnSource::Field(field) => {
                        slots_by_field.insert(*field, (slot, column));
                    }
                    ColumnSource::Constant(value) => {
                        let labels = vec![Label::Text(value.clone())];
                        let cells = Coded::new(vec![0; rows.len()], labels, Origin::FileWithNa);
                        visit(slot, Column::coded(name, cells), None)?;
                    }
                }
            }
            let fields: Vec<usize> = slots_by_field.keys().copied().collect();
            if fields.is_empty() {
                return Ok(());
            }
            self.file.decode(&fields, rows.clone(), chunk_rows, &mut |field, array| {
                let (slot, column) =
                    slots_by_field.get_mut(&field).expect("only these were asked for");
                let order = self.file.orders[field].clone();
                let request = self.requests[*column];
                let field = &self.file.metadata.schema().fields()[field];
                let cells = job.column(field.name(), &array, request)?.with_order(order);
                visit(
                    slot,
                    cells,
                    request.is_kept.then(|| ArrowColumn { field: field.clone(), array }),
                )
            })
        })?;
        outcomes
            .into_iter()
            .collect::<Result<()>>()
            .map_err(|error| self.file.part.add_context(error))
    }
}

impl Reader for ParquetReader {
    fn next(
        &mut self,
        job: &ReadJob<'_>,
        _: &mut NotationResolver,
        context: &Context<'_>,
    ) -> Result<Option<Batch>> {
        let columns = self.requests.iter().filter(|request| request.needs_cells()).count().max(1);
        let min_bytes = job.batch_bytes();
        let bytes =
            (columns * BATCH_BYTES_PER_COLUMN).clamp(min_bytes, min_bytes * MAX_BATCH_FACTOR);
        let max_rows = (bytes / size_of::<f64>() / columns).clamp(256, ROWS_PER_TASK);
        let Some(rows) = self.advance(max_rows)? else { return Ok(None) };
        self.check_memory(&rows, rows.len(), 0, context)?;
        let mut slots: Vec<_> = self.names.iter().map(|_| None).collect();
        self.read(&mut slots, rows, max_rows, job, context, |slot, column, original| {
            *slot = Some((column, original));
            Ok(())
        })?;
        let (columns, originals): (Vec<_>, Vec<_>) = slots.into_iter().flatten().unzip();
        let originals = originals
            .into_iter()
            .flatten()
            .map(|original| (original.field.name().clone(), original));
        Ok(Some(Batch { table: Table::new(columns)?, originals: originals.collect() }))
    }

    fn whole(
        &mut self,
        job: &ReadJob<'_>,
        storage: &Storage,
        _: &mut NotationResolver,
        context: &Context<'_>,
    ) -> Result<Table<'static>> {
        let mut table = TableBuilder::new(self.names.iter(), storage);
        let mut held_rows = 0;
        while let Some(rows) = self.advance(ROWS_PER_TASK)? {
            held_rows += rows.len();
            let kept_rows = if storage.spill().is_some() { 0 } else { rows.len() };
            self.check_memory(&rows, kept_rows, held_rows, context)?;
            let builders = &mut table.builders;
            self.read(builders, rows, ROWS_PER_CHUNK, job, context, |builder, chunk, _| {
                builder.push(chunk)
            })?;
        }
        table.finish()
    }

    fn describe(&self, dialect: &mut Dialect) {
        dialect.format = "parquet";
        if matches!(self.file.part, Part::File { .. }) {
            dialect.set("parts", self.part_count);
        }
    }
}
