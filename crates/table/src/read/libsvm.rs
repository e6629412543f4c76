//! LIBSVM: on each line a label, then `index:value` for the cells that are not zero.

use std::ops::Range;

use tabmill_base::text::quoted;
use tabmill_base::{Context, Error, Result};

use super::text::{Lines, Text};
use super::{Batch, Dialect, Job, Reader, limits, room};
use crate::spelling::{Reading, plain_value};
use crate::{Column, SparseMatrix, Storage, Table, Value};

const LABEL: &str = "label";
const QUERY: &str = "qid";
const LINES_TO_RECOGNISE: usize = 1000;
/// What a matrix takes once it is stored by column.
const BYTES_PER_CELL: usize = 16;
const BYTES_PER_COLUMN: usize = 256;

/// The first line that is more than a label decides, so a fault in a later one is reported as such.
pub(super) fn recognises(sample: &str) -> bool {
    let mut lines = sample.split(['\n', '\r']).map(content).take(LINES_TO_RECOGNISE);
    lines.find(|line| plain_value(line).is_none()).is_some_and(|line| {
        let start: Vec<&str> = line.split_ascii_whitespace().take(2).collect();
        Entries::default().push(&start.join(" ")).is_ok()
    })
}

fn content(line: &str) -> &str {
    line.split('#').next().unwrap_or_default().trim()
}

/// The index in a name such as `x7`.
fn index_of(name: &str) -> Option<usize> {
    name.strip_prefix('x')?.parse().ok()
}

#[derive(Default)]
struct Entries {
    labels: Vec<Value<'static>>,
    queries: Vec<Value<'static>>,
    /// For each row, how many cells it has.
    lengths: Vec<usize>,
    indices: Vec<u32>,
    values: Vec<f64>,
}

impl Entries {
    /// Adds a line, or gives the word that is wrong in it.
    fn push<'l>(&mut self, line: &'l str) -> Result<(), &'l str> {
        let mut words = line.split_ascii_whitespace().peekable();
        // Rows that are to be predicted may have no label.
        let label = words.next_if(|word| !word.contains(':'));
        self.labels.push(label.map_or(Ok(Value::Missing), |word| plain_value(word).ok_or(word))?);
        let query = words.next_if(|word| word.starts_with("qid:"));
        self.queries
            .push(query.map_or(Ok(Value::Missing), |word| plain_value(&word[4..]).ok_or(word))?);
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

    fn parse(lines: &Lines<'_>, piece: Range<usize>) -> Result<Self> {
        let mut entries = Self::default();
        for (offset, line) in lines.of_piece(piece).filter(|(_, line)| !content(line).is_empty()) {
            entries.push(content(line)).map_err(|word| {
                Error::data(format!(
                    "line {}: {} is neither a numeric label nor index:value. Write each line as \
                     in \"1 3:0.5 7:2\"",
                    lines.line(offset),
                    quoted(word)
                ))
            })?;
        }
        Ok(entries)
    }

    fn append(&mut self, more: Self) {
        self.labels.extend(more.labels);
        self.queries.extend(more.queries);
        self.lengths.extend(more.lengths);
        self.indices.extend(more.indices);
        self.values.extend(more.values);
    }
}

pub(super) struct Libsvm {
    text: Text,
    has_ended: bool,
    /// Whether any row so far had the index 0, which files that count from 1 lack.
    has_zero: bool,
}

impl Libsvm {
    pub fn new(text: Text) -> Self {
        Self { text, has_ended: false, has_zero: false }
    }

    fn read(&mut self, entries: &mut Entries, job: &Job<'_>, context: &Context<'_>) -> Result<()> {
        // Four cells grow as much as a row of another format, and so does each of its two labels.
        let held_rows = 2 * entries.labels.len() + entries.values.len() / 4;
        let batch_bytes = room::batch_bytes(job.batch_bytes(), held_rows)?;
        let lines = self.text.next(batch_bytes, None, context)?;
        self.has_ended = lines.is_last;
        for piece in context.map(lines.pieces.clone(), |piece, _| Entries::parse(&lines, piece))? {
            let piece = piece?;
            limits::check_columns(piece.indices.iter().max().map_or(0, |&last| last as usize))?;
            self.has_zero |= piece.indices.contains(&0);
            entries.append(piece);
        }
        Ok(())
    }

    fn table(
        &self,
        entries: Entries,
        job: &Job<'_>,
        context: &Context<'_>,
    ) -> Result<Table<'static>> {
        let Entries { labels, queries, lengths, indices, values } = entries;
        let found = indices.iter().max().map_or(0, |&last| last as usize + 1);
        let expected = || job.features.iter().filter_map(|name| index_of(name));
        let needed = expected().max().map_or(0, |last| last + 1).min(limits::COLUMNS + 1);
        let needs_zero = expected().any(|index| index == 0);
        let is_shifted = match needs_zero {
            true => !self.has_zero && found == needed + 1,
            false => self.has_zero && found + 1 == needed,
        };
        if is_shifted {
            let [file, model] = [!self.has_zero, !needs_zero].map(u8::from);
            return Err(Error::data(format!(
                "the file counts its columns from {file}, but the model counts them from \
                 {model}. Write it with indices from {model}"
            )));
        }
        let ends =
            lengths.iter().scan(0, |end, length| Some(*end + length).inspect(|&next| *end = next));
        let offsets: Vec<usize> = [0].into_iter().chain(ends).collect();
        let width = found.max(needed);
        room::check(values.len() * BYTES_PER_CELL + width * BYTES_PER_COLUMN, labels.len())?;
        let matrix = SparseMatrix::from_rows(width, &offsets, &indices, &values, context)?;
        let cells = matrix.into_columns((0..width).map(|index| format!("x{index}")));

        let is_free = |name: &&str| index_of(name).is_none() && *name != QUERY;
        let labels = Column::values(job.target.filter(is_free).unwrap_or(LABEL), labels);
        let has_queries = queries.iter().any(|query| *query != Value::Missing);
        let queries = has_queries.then(|| Column::values(QUERY, queries));
        let cells = cells.into_iter().skip(usize::from(!self.has_zero && !needs_zero));
        Table::new([labels].into_iter().chain(queries).chain(cells))
    }
}

impl Reader for Libsvm {
    fn next(
        &mut self,
        job: &Job<'_>,
        _: &mut Reading,
        context: &Context<'_>,
    ) -> Result<Option<Batch>> {
        if self.has_ended {
            return Ok(None);
        }
        let mut entries = Entries::default();
        self.read(&mut entries, job, context)?;
        self.table(entries, job, context).map(|table| Some(table.into()))
    }

    fn whole(
        &mut self,
        job: &Job<'_>,
        _: &Storage,
        _: &mut Reading,
        context: &Context<'_>,
    ) -> Result<Table<'static>> {
        let mut entries = Entries::default();
        while !self.has_ended {
            self.read(&mut entries, job, context)?;
        }
        self.table(entries, job, context)
    }

    fn describe(&self, dialect: &mut Dialect) {
        dialect.format = "libsvm";
    }
}
