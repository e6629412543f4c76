//! Parquet, in one file or several. A decoder holds a page and a dictionary for each of its
//! columns, so each task opens only a few, for one stretch of rows.

use std::collections::{HashMap, VecDeque};
use std::io::{BufReader, Read};
use std::ops::Range;

use arrow_array::{ArrayRef, new_empty_array};
use arrow_schema::DataType;
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use tabmill_base::text::listed;
use tabmill_base::{Context, Error, Result};

use super::bytes::Stored;
use super::parts::Part;
use super::{
    Batch, Dialect, Job, Joined, Original, Reader, Want, damaged, decoding, limits, parquet_footer,
    room,
};
use crate::spelling::Reading;
use crate::{Coded, Column, Label, Order, Origin, Storage, Table};

const FORMAT: &str = "Parquet";
/// Few enough that Ctrl-C is noticed soon.
const ROWS_PER_TASK: usize = 1 << 20;
const ROWS_PER_CHUNK: usize = 1 << 16;
/// Opening a decoder takes time for every column of the file, so those of a wide one share it.
const MOST_TASKS: usize = 512;
/// A batch must be long, since each one decodes every column's dictionary again.
const BATCH_BYTES_PER_COLUMN: usize = 1 << 19;
const MOST_BATCHES_IN_ONE: usize = 8;
/// The footer gives only the size of all pages of a column in a row group. Few pages are larger.
const MAX_PAGE_BYTES: i64 = 32 << 20;

pub(super) struct Parquet {
    parts: VecDeque<Part>,
    part_count: usize,
    names: Vec<String>,
    wants: Vec<Want>,
    file: File,
    /// The rows of `file` that have been read.
    done: usize,
    is_at_start: bool,
}

/// An open part.
struct File {
    part: Part,
    bytes: Stored,
    metadata: ArrowReaderMetadata,
    /// The first row of each row group, and then the number of rows.
    starts: Vec<usize>,
    /// For each column of the table, where this part has it.
    columns: Vec<Place>,
    /// For each field, that of an ordered category.
    orders: Vec<Option<Order>>,
}

#[derive(Clone)]
enum Place {
    Field(usize),
    Constant(String),
}

impl Length for Stored {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for Stored {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::new(self.at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if start.saturating_add(length as u64) > self.length {
            return Err(ParquetError::EOF("a page lies beyond the end".to_owned()));
        }
        let mut bytes = vec![0; length];
        self.at(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

impl File {
    fn open(part: Part) -> Result<(Self, Vec<String>)> {
        let load = || {
            let bytes = part.open()?;
            let metadata = parquet_footer::load(&bytes).map_err(|error| damaged(FORMAT, error))?;
            Ok((bytes, metadata))
        };
        let (bytes, metadata) = decoding(FORMAT, load).map_err(|error| part.blame(error))?;
        let mut names: Vec<_> =
            metadata.schema().fields().iter().map(|f| f.name().clone()).collect();
        let mut columns: Vec<_> = (0..names.len()).map(Place::Field).collect();
        for (name, value) in part.constants() {
            if !names.contains(&name) {
                names.push(name);
                columns.push(Place::Constant(value));
            }
        }
        let mut starts = vec![0_usize];
        for group in metadata.metadata().row_groups() {
            starts.push(starts[starts.len() - 1].saturating_add(group.num_rows().max(0) as usize));
        }
        limits::check_columns(names.len())?;
        let mut file = Self { part, bytes, metadata, starts, columns, orders: Vec::new() };
        file.orders =
            (0..file.metadata.schema().fields().len()).map(|field| file.order(field)).collect();
        Ok((file, names))
    }

    /// The decoder keeps the dictionary that was written only for text, and within one row group.
    fn order(&self, position: usize) -> Option<Order> {
        let field = self.metadata.schema().field(position);
        let DataType::Dictionary(_, values) = field.data_type() else { return None };
        field.dict_is_ordered()?.then_some(())?;
        if values.is_primitive() {
            return Some(Order::default());
        }
        let mut order = None;
        let first_row = 0..self.rows().min(1);
        let decoded = self.decode(&[position], first_row, 1, &mut |_, array| {
            order = super::arrow::order_of(field, &array);
            Ok(())
        });
        // Damage is reported when the column is read, if it is needed.
        decoded.ok().and(order)
    }

    fn rows(&self) -> usize {
        self.starts[self.starts.len() - 1]
    }

    /// Gives `take` the arrays of `rows`, at most `chunk` rows at a time, for each of `fields`.
    fn decode(
        &self,
        fields: &[usize],
        rows: Range<usize>,
        chunk: usize,
        take: &mut dyn FnMut(usize, ArrayRef) -> Result<()>,
    ) -> Result<()> {
        if rows.is_empty() {
            let empty = |field| new_empty_array(self.metadata.schema().field(field).data_type());
            return fields.iter().try_for_each(|&field| take(field, empty(field)));
        }
        let first = self.starts.partition_point(|&start| start <= rows.start) - 1;
        let groups = first..self.starts.partition_point(|&start| start < rows.end);
        let mut fields = fields.to_vec();
        fields.sort_unstable();
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), fields.iter().copied());
        let bytes = self.bytes.clone();
        let metadata = self.metadata.clone();
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, metadata)
            .with_projection(mask)
            .with_row_groups(groups.collect())
            .with_offset(rows.start - self.starts[first])
            .with_limit(rows.len())
            .with_batch_size(chunk);
        let mut batches = decoding(FORMAT, || builder.build().map_err(|e| damaged(FORMAT, e)))?;
        let mut found = 0;
        let mut next = || batches.next().transpose().map_err(|error| damaged(FORMAT, error));
        while let Some(batch) = decoding(FORMAT, &mut next)? {
            found += batch.num_rows();
            fields
                .iter()
                .zip(batch.columns())
                .try_for_each(|(&f, array)| take(f, array.clone()))?;
        }
        if found == rows.len() { Ok(()) } else { Err(damaged(FORMAT, "it lacks some of its rows")) }
    }
}

impl Parquet {
    pub fn open(parts: Vec<Part>, job: &Job<'_>) -> Result<Self> {
        let part_count = parts.len();
        let mut parts = VecDeque::from(parts);
        let (file, names) = File::open(parts.pop_front().expect("a table has at least one part"))?;
        let wants = (job.wants)(&names);
        let fields = file.metadata.schema().fields().iter();
        super::arrow::check_meanings(
            fields.zip(wants.iter().map(|want| want.wanted != super::Wanted::Name)),
        )?;
        Ok(Self { parts, part_count, names, wants, file, done: 0, is_at_start: true })
    }

    /// Moves on by about `most` rows, to the end of a row group if one is among them.
    fn advance(&mut self, most: usize) -> Result<Option<Range<usize>>> {
        while self.done == self.file.rows() {
            let Some(part) = self.parts.pop_front() else {
                return Ok(std::mem::take(&mut self.is_at_start).then_some(0..0));
            };
            let (mut file, names) = File::open(part)?;
            if names != self.names {
                file.columns =
                    self.matched(&names, &file.columns).map_err(|e| file.part.blame(e))?;
            }
            (self.file, self.done) = (file, 0);
        }
        let start = self.done;
        let reach = self.file.rows().min(self.done + most);
        let group_end = self.file.starts.iter().rfind(|&&end| end <= reach && end > start);
        (self.done, self.is_at_start) = (group_end.copied().unwrap_or(reach), false);
        Ok(Some(start..self.done))
    }

    /// The places of another part's columns, in the order of the first part's.
    fn matched(&self, names: &[String], places: &[Place]) -> Result<Vec<Place>> {
        let mut own: HashMap<&String, &Place> = names.iter().zip(places).collect();
        let found: Vec<Place> = self.names.iter().filter_map(|n| own.remove(n).cloned()).collect();
        if found.len() == self.names.len() && own.is_empty() {
            return Ok(found);
        }
        let odd = names.iter().filter(|name| own.contains_key(name));
        Err(Error::data(format!(
            "this part and the first differ in the columns {}. Give every part the same ones",
            listed(odd.chain(self.names.iter().filter(|name| !names.contains(name))))
        )))
    }

    /// Fails unless there is memory to decode `rows`, and to keep `kept_rows` of them in memory.
    fn check_room(
        &self,
        rows: &Range<usize>,
        kept_rows: usize,
        held_rows: usize,
        context: &Context<'_>,
    ) -> Result<()> {
        let columns = self.wants.iter().filter(|want| want.needs_cells()).count();
        let fields =
            self.file.columns.iter().zip(&self.wants).filter(|(_, want)| want.needs_cells());
        let cell_bytes = |place: &Place| match place {
            Place::Field(field) => {
                self.file.metadata.schema().field(*field).data_type().primitive_width()
            }
            Place::Constant(_) => None,
        };
        let row_bytes: usize =
            fields.map(|(place, _)| cell_bytes(place).unwrap_or(size_of::<u32>())).sum();
        let groups =
            self.file.metadata.metadata().row_groups().iter().zip(self.file.starts.windows(2));
        let groups = groups.filter(|(_, span)| span[0] < rows.end && span[1] > rows.start);
        let chunks = groups.flat_map(|(group, _)| group.columns());
        let sizes = chunks.map(|chunk| chunk.uncompressed_size().clamp(0, MAX_PAGE_BYTES) as usize);
        let pages = 2 * sizes.max().unwrap_or(0) * context.threads().min(columns);
        room::check(pages + kept_rows * row_bytes, held_rows)
    }

    /// Gives `take` each column's slot with its cells in `rows`, at most `chunk` rows at a time.
    fn read<S: Send>(
        &self,
        slots: &mut [S],
        (rows, chunk): (Range<usize>, usize),
        job: &Job<'_>,
        context: &Context<'_>,
        take: impl Fn(&mut S, Column<'static>, Option<Original>) -> Result<()> + Sync,
    ) -> Result<()> {
        let width = slots.len().div_ceil(MOST_TASKS).max(1);
        let outcomes = context.map(slots.chunks_mut(width).enumerate(), |(task, slots), _| {
            let mut wanted = HashMap::new();
            for (slot, column) in slots.iter_mut().zip(task * width..) {
                let name = &self.names[column];
                match &self.file.columns[column] {
                    _ if !self.wants[column].needs_cells() => {
                        take(slot, Column::gaps(name, rows.len()), None)?;
                    }
                    Place::Field(field) => drop(wanted.insert(*field, (slot, column))),
                    Place::Constant(value) => {
                        let labels = vec![Label::Text(value.clone())];
                        let cells = Coded::new(vec![0; rows.len()], labels, Origin::FileWithNa);
                        take(slot, Column::coded(name, cells), None)?;
                    }
                }
            }
            let fields: Vec<usize> = wanted.keys().copied().collect();
            if fields.is_empty() {
                return Ok(());
            }
            self.file.decode(&fields, rows.clone(), chunk, &mut |field, array| {
                let (slot, column) = wanted.get_mut(&field).expect("only these were asked for");
                let order = self.file.orders[field].clone();
                let want = self.wants[*column];
                let field = &self.file.metadata.schema().fields()[field];
                let cells = job.column(field.name(), &array, want)?.with_order(order);
                take(slot, cells, want.is_kept.then(|| Original { field: field.clone(), array }))
            })
        })?;
        outcomes.into_iter().collect::<Result<()>>().map_err(|error| self.file.part.blame(error))
    }
}

impl Reader for Parquet {
    fn next(
        &mut self,
        job: &Job<'_>,
        _: &mut Reading,
        context: &Context<'_>,
    ) -> Result<Option<Batch>> {
        let columns = self.wants.iter().filter(|want| want.needs_cells()).count().max(1);
        let least = job.batch_bytes();
        let bytes = (columns * BATCH_BYTES_PER_COLUMN).clamp(least, least * MOST_BATCHES_IN_ONE);
        let most = (bytes / size_of::<f64>() / columns).clamp(256, ROWS_PER_TASK);
        let Some(rows) = self.advance(most)? else { return Ok(None) };
        self.check_room(&rows, rows.len(), 0, context)?;
        let mut slots: Vec<_> = self.names.iter().map(|_| None).collect();
        self.read(&mut slots, (rows, most), job, context, |slot, column, original| {
            *slot = Some((column, original));
            Ok(())
        })?;
        let (columns, originals): (Vec<_>, Vec<_>) = slots.into_iter().flatten().unzip();
        let originals = originals.into_iter().flatten().map(|own| (own.field.name().clone(), own));
        Ok(Some(Batch { table: Table::new(columns)?, originals: originals.collect() }))
    }

    fn whole(
        &mut self,
        job: &Job<'_>,
        storage: &Storage,
        _: &mut Reading,
        context: &Context<'_>,
    ) -> Result<Table<'static>> {
        let mut joined = Joined::new(self.names.iter(), storage);
        let mut held_rows = 0;
        while let Some(rows) = self.advance(ROWS_PER_TASK)? {
            held_rows += rows.len();
            let kept_rows = if storage.spill().is_some() { 0 } else { rows.len() };
            self.check_room(&rows, kept_rows, held_rows, context)?;
            let stretch = (rows, ROWS_PER_CHUNK);
            self.read(&mut joined.builders, stretch, job, context, |b, chunk, _| b.push(chunk))?;
        }
        joined.finish()
    }

    fn describe(&self, dialect: &mut Dialect) {
        dialect.format = "parquet";
        if matches!(self.file.part, Part::File(..)) {
            dialect.set("parts", self.part_count);
        }
    }
}
