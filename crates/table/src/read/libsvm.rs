//! LIBSVM: on each line a label, then `index:value` for the cells that are not zero.

use std::ops::Range;

use tabmill_base::text::quoted;
use tabmill_base::{Context, Error, Result};

use super::reader::Reader;
use super::text::{TextBatch, TextReader};
use super::{Batch, Dialect, ReadJob, limits, memory};
use crate::parse::{NotationResolver, parse_plain};
use crate::{Column, SparseMatrix, Storage, Table, Value};

const LABEL: &str = "label";
const QUERY: &str = "qid";
const LINES_TO_RECOGNISE: usize = 1000;
/// The memory that a matrix takes once it is stored by column.
const BYTES_PER_CELL: usize = 16;
const BYTES_PER_COLUMN: usize = 256;

/// Whether a file that starts with `sample` is LIBSVM. Only the first line that has more than a
/// label decides, so that an error in a later line is reported as a LIBSVM error.
pub(super) fn recognises(sample: &str) -> bool {
    let mut lines = sample.split(['\n', '\r']).map(strip_comment).take(LINES_TO_RECOGNISE);
    lines.find(|line| parse_plain(line).is_none()).is_some_and(|line| {
        let start: Vec<&str> = line.split_ascii_whitespace().take(2).collect();
        SparseRows::default().push(&start.join(" ")).is_ok()
    })
}

/// A line without its comment.
fn strip_comment(line: &str) -> &str {
    line.split('#').next().unwrap_or_default().trim()
}

/// The index in a name such as `x7`.
fn index_of(name: &str) -> Option<usize> {
    name.strip_prefix('x')?.parse().ok()
}

/// Parsed lines, in compressed sparse row form.
#[derive(Default)]
struct SparseRows {
    labels: Vec<Value<'static>>,
    queries: Vec<Value<'static>>,
    /// For each row, how many cells it has.
    lengths: Vec<usize>,
    indices: Vec<u32>,
    values: Vec<f64>,
}

impl SparseRows {
    /// Adds a line, or returns the token that cannot be parsed.
    fn push<'l>(&mut self, line: &'l str) -> Result<(), &'l str> {
        let mut words = line.split_ascii_whitespace().peekable();
        // Rows that are to be predicted may have no label.
        let label = words.next_if(|word| !word.contains(':'));
        self.labels.push(label.map_or(Ok(Value::Missing), |word| parse_plain(word).ok_or(word))?);
        let query = words.next_if(|word| word.starts_with("qid:"));
        self.queries
            .push(query.map_or(Ok(Value::Missing), |word| parse_plain(&word[4..]).ok_or(word))?);
        let start = self.indices.len();
        for word in words {
            let (index, value) = word.split_once(':').ok_or(word)?;
            let (index, value) = index.parse().ok().zip(value.parse().ok()).ok_or(word)?;
            self.indices.push(index);
            self.values.push(value);
        }
        self.lengths.push(self.indices.len() - start);
        Ok(())
    }

    fn parse(lines: &TextBatch<'_>, piece: Range<usize>) -> Result<Self> {
        let mut rows = Self::default();
        for (offset, line) in
            lines.piece_lines(piece).filter(|(_, line)| !strip_comment(line).is_empty())
        {
            rows.push(strip_comment(line)).map_err(|word| {
                Error::data(format!(
                    "line {}: {} is neither a numeric label nor index:value. Write each line as \
                     in \"1 3:0.5 7:2\"",
                    lines.line(offset),
                    quoted(word)
                ))
            })?;
        }
        Ok(rows)
    }

    fn append(&mut self, other: Self) {
        self.labels.extend(other.labels);
        self.queries.extend(other.queries);
        self.lengths.extend(other.lengths);
        self.indices.extend(other.indices);
        self.values.extend(other.values);
    }
}

pub(super) struct LibsvmReader {
    text: TextReader,
    has_ended: bool,
    /// Whether any row so far had the index 0, which files that count from 1 lack.
    has_index_zero: bool,
}

impl LibsvmReader {
    pub fn new(text: TextReader) -> Self {
        Self { text, has_ended: false, has_index_zero: false }
    }

    fn read(
        &mut self,
        rows: &mut SparseRows,
        job: &ReadJob<'_>,
        context: &Context<'_>,
    ) -> Result<()> {
        // For the memory estimate, four cells count as one row, as do a label and a query each.
        let held_rows = 2 * rows.labels.len() + rows.values.len() / 4;
        let batch_bytes = memory::batch_bytes(job.batch_bytes(), held_rows)?;
        let lines = self.text.next(batch_bytes, None, context)?;
        self.has_ended = lines.is_last;
        for piece in
            context.map(lines.pieces.clone(), |piece, _| SparseRows::parse(&lines, piece))?
        {
            let piece = piece?;
            limits::check_columns(piece.indices.iter().max().map_or(0, |&last| last as usize))?;
            self.has_index_zero |= piece.indices.contains(&0);
            rows.append(piece);
        }
        Ok(())
    }

    fn table(
        &self,
        rows: SparseRows,
        job: &ReadJob<'_>,
        context: &Context<'_>,
    ) -> Result<Table<'static>> {
        let SparseRows { labels, queries, lengths, indices, values } = rows;
        let file_width = indices.iter().max().map_or(0, |&last| last as usize + 1);
        let expected = || job.features.iter().filter_map(|name| index_of(name));
        let model_width = expected().max().map_or(0, |last| last + 1).min(limits::MAX_COLUMNS + 1);
        let needs_zero = expected().any(|index| index == 0);
        let is_shifted = match needs_zero {
            true => !self.has_index_zero && file_width == model_width + 1,
            false => self.has_index_zero && file_width + 1 == model_width,
        };
        if is_shifted {
            let file = u8::from(!self.has_index_zero);
            let model = u8::from(!needs_zero);
            return Err(Error::data(format!(
                "the file counts its columns from {file}, but the model counts them from \
                 {model}. Write it with indices from {model}"
            )));
        }
        let ends =
            lengths.iter().scan(0, |end, length| Some(*end + length).inspect(|&next| *end = next));
        let offsets: Vec<usize> = [0].into_iter().chain(ends).collect();
        let width = file_width.max(model_width);
        memory::check(values.len() * BYTES_PER_CELL + width * BYTES_PER_COLUMN, labels.len())?;
        let matrix = SparseMatrix::from_rows(width, &offsets, &indices, &values, context)?;
        let cells = matrix.into_columns((0..width).map(|index| format!("x{index}")));

        let is_free = |name: &&str| index_of(name).is_none() && *name != QUERY;
        let labels = Column::values(job.target.filter(is_free).unwrap_or(LABEL), labels);
        let has_queries = queries.iter().any(|query| *query != Value::Missing);
        let queries = has_queries.then(|| Column::values(QUERY, queries));
        let cells = cells.into_iter().skip(usize::from(!self.has_index_zero && !needs_zero));
        Table::new([labels].into_iter().chain(queries).chain(cells))
    }
}

impl Reader for LibsvmReader {
    fn next(
        &mut self,
        job: &ReadJob<'_>,
        _: &mut NotationResolver,
        context: &Context<'_>,
    ) -> Result<Option<Batch>> {
        if self.has_ended {
            return Ok(None);
        }
        let mut rows = SparseRows::default();
        self.read(&mut rows, job, context)?;
        self.table(rows, job, context).map(|table| Some(table.into()))
    }

    fn whole(
        &mut self,
        job: &ReadJob<'_>,
        _: &Storage,
        _: &mut NotationResolver,
        context: &Context<'_>,
    ) -> Result<Table<'static>> {
        let mut rows = SparseRows::default();
        while !self.has_ended {
            self.read(&mut rows, job, context)?;
        }
        self.table(rows, job, context)
    }

    fn describe(&self, dialect: &mut Dialect) {
        dialect.format = "libsvm";
    }
}
