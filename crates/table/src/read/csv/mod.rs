//! Reads delimited text, and sheets that were rendered as such.
//!
//! Opening a file detects its `header` and guesses a parse plan for each column (`plans`). The
//! `parser` then turns batches of text into columns: `body` classifies each row, and `cells`
//! parses its values. `summary`, `totals` and `footnotes` find the rows that are not data.

mod body;
mod cells;
mod footnotes;
mod header;
mod parser;
mod plans;
mod prefilter;
mod short_cell;
mod summary;
mod totals;

use tabmill_base::text::{count, listed, quoted};
use tabmill_base::{Context, Note, Result};

use self::body::{Body, Skipped};
use self::cells::Plan;
use self::header::{FileStart, Header, SAMPLE_ROWS};
use self::parser::Parser;
use self::summary::{Audit, SummaryDetector};
use super::archive::Reopenable;
use super::delimited::detect_escape;
use super::options::{Escape, SummaryRows};
use super::reader::Reader;
use super::text::{TextBatch, TextReader};
use super::workbook::{Sheet, UNSAVED_FORMULA, unsaved_formula};
use super::{Batch, ColumnRequest, Dialect, ReadAs, ReadJob, memory};
use crate::parse::{self, NotationResolver};
use crate::{Column, Data, Storage, Table, Value};

const PLAN_SAMPLE_ROWS: usize = 1000;
/// An unnamed column holds remarks if at most one row in this many has a cell in it.
const ROWS_PER_REMARK: usize = 5;
/// A label such as `Average` is an ordinary level if this many of the first rows have it, and their
/// numbers do not show them to be summaries.
const MIN_ROWS_OF_LEVEL: usize = 3;

pub(super) struct CsvReader {
    text: TextReader,
    has_ended: bool,
    parser: Parser,
    requests: Vec<ColumnRequest>,
    plans: Vec<Plan>,
    /// The columns that were left out as remarks.
    remark_columns: Vec<String>,
}

impl CsvReader {
    pub fn from_text(
        mut text: TextReader,
        source: Option<Reopenable>,
        job: &ReadJob<'_>,
        resolver: &mut NotationResolver,
        context: &Context<'_>,
    ) -> Result<Self> {
        let delimiter = job.options.delimiter.map(|delimiter| delimiter as u8);
        let detected = detect_escape(text.sample(SAMPLE_ROWS, context)?.0, delimiter);
        text.escape = job.options.escape.or(detected);
        Self::open(text, source, false, job, resolver, context)
    }

    pub fn from_sheet(
        sheet: Sheet,
        job: &ReadJob<'_>,
        resolver: &mut NotationResolver,
        context: &Context<'_>,
    ) -> Result<Self> {
        let mut text = TextReader::new(Box::new(sheet.text.clone()), None);
        text.escape = Some(Escape::Quote);
        let mut csv = Self::open(text, Some(sheet.text.into()), true, job, resolver, context)?;
        if sheet.has_unsaved_formulas {
            let body = &mut csv.parser.body;
            if let Some(name) = body.header.names.iter().find(|name| name.contains(UNSAVED_FORMULA))
            {
                return Err(unsaved_formula(name, "the row of names"));
            }
            body.has_unsaved_formulas = true;
            let named = 0..body.header.named_width();
            body.required_columns =
                named.filter(|&column| csv.requests[column].needs_cells()).collect();
        }
        Ok(csv)
    }

    fn open(
        mut text: TextReader,
        source: Option<Reopenable>,
        is_sheet: bool,
        job: &ReadJob<'_>,
        resolver: &mut NotationResolver,
        context: &Context<'_>,
    ) -> Result<Self> {
        let options = job.options;
        let escape = text.escape;
        let has_backslashes = escape == Some(Escape::Backslash);
        let lines = SAMPLE_ROWS.saturating_add(options.header_row.unwrap_or(0));
        let (sample, is_whole) = text.sample(lines, context)?;
        let header = Header::detect(
            FileStart { text: sample, is_whole_file: is_whole, is_sheet, has_backslashes },
            options,
        )?;
        resolver.table_evidence.has_semicolons = header.delimiter == b';';
        resolver.table_evidence.has_commas = header.delimiter == b',';
        resolver.table_evidence.has_typed_numbers = is_sheet;

        let name = |(column, name): (usize, &String)| match name.as_str() {
            "" if column > 0 => format!("Unnamed: {column}"),
            name => name.to_owned(),
        };
        let names: Vec<String> = header.names.iter().enumerate().map(name).collect();
        let requests = (job.requests)(&names);
        let mut body = Body {
            is_sheet,
            has_unsaved_formulas: false,
            required_columns: Vec::new(),
            keeps_empty_rows: job.keeps_empty_rows,
            footer_rows: options.footer_rows,
            missing: options.missing.clone(),
            missing_applies: requests
                .iter()
                .map(|request| request.read_as != ReadAs::NameOnly)
                .collect(),
            padded_levels: options.padded_levels.clone(),
            summary_detector: None,
            summaries: None,
            header,
        };

        let sample_batch = TextBatch::from_sample(sample, has_backslashes);
        let span = body.header.body_offset..sample.len();
        let rows = sample_batch.rows(span.clone(), body.header.delimiter).all();
        let mut rows: Vec<_> = rows.take(PLAN_SAMPLE_ROWS).map(|row| row.cells).collect();
        rows.truncate(rows.len().saturating_sub(usize::from(!is_whole)));
        rows.retain(|cells| !body.header.is_repeated_by(cells));
        rows.iter_mut().for_each(|cells| body.clear_missing(cells));
        let cells_of =
            |column: usize| rows.iter().filter_map(|row| Some(&**row.get(column)?)).collect();
        let samples: Vec<Vec<&str>> = (0..names.len()).map(cells_of).collect();
        let plans = plans::guess(&requests, &samples, resolver);
        let keeps_all = options.footer_rows == Some(0) && options.summary_rows.is_none();
        if !keeps_all && options.summary_rows != Some(SummaryRows::Keep) {
            let mut detector =
                SummaryDetector::new(&body.header, &samples, options.notation().decimal);
            options.known_levels.iter().for_each(|level| detector.add_level(level.clone(), None));
            if rows.iter().any(|cells| detector.is_candidate(cells)) {
                let mut audit = Audit::new(&detector);
                audit.read(&sample_batch, span, body.header.delimiter, context)?;
                for (level, column) in audit.levels(MIN_ROWS_OF_LEVEL, context)? {
                    detector.add_level(level, Some(column));
                }
            }
            body.summary_detector = Some(detector);
        }
        text.skip(body.header.body_offset, context)?;
        let parser = Parser {
            body,
            names,
            source,
            escape,
            skipped: Skipped::default(),
            pending_empty_rows: 0,
            summary_example: String::new(),
        };
        Ok(Self { text, has_ended: false, parser, requests, plans, remark_columns: Vec::new() })
    }

    /// Removes the unnamed columns that are empty spacers or hold only a few remarks.
    fn drop_unnamed(&mut self, columns: &mut Vec<Column<'static>>) {
        let mut headings = self.parser.body.header.names.iter().zip(&self.requests);
        columns.retain(|column| {
            let Some((_, request)) = headings.next().filter(|(name, _)| name.is_empty()) else {
                return true;
            };
            let is_needed = request.is_kept || request.read_as != ReadAs::Any;
            let max_cells = if is_needed { 0 } else { (column.len() / ROWS_PER_REMARK).max(1) };
            let cells = filled_cells(column).take(max_cells + 1).count();
            let is_dropped = cells == 0 || (cells <= max_cells && cells < column.len());
            if is_dropped && cells > 0 {
                self.remark_columns.push(column.name().to_owned());
            }
            !is_dropped
        });
    }

    fn table(
        &self,
        columns: Vec<Column<'static>>,
        resolver: &NotationResolver,
    ) -> Result<Table<'static>> {
        let mut table = Table::new(columns)?;
        table.evidence = Some(resolver.table_evidence);
        Ok(table)
    }
}

impl Reader for CsvReader {
    fn next(
        &mut self,
        job: &ReadJob<'_>,
        resolver: &mut NotationResolver,
        context: &Context<'_>,
    ) -> Result<Option<Batch>> {
        if self.has_ended {
            return Ok(None);
        }
        let Self { text, parser, requests, plans, .. } = self;
        let batch_bytes = memory::batch_bytes(job.batch_bytes(), 0)?;
        let lines = text.next(batch_bytes, Some(parser.body.header.delimiter), context)?;
        self.has_ended = lines.is_last;
        // A pipe cannot be read twice, so each of its batches is audited separately.
        if parser.source.is_none() {
            parser.body.summaries = None;
        }
        let names = parser.names.clone();
        let skipped_before = parser.skipped;
        let pending_before = parser.pending_empty_rows;
        let pass = |plans: &[Plan]| {
            parser.skipped = skipped_before;
            parser.pending_empty_rows = pending_before;
            parser.columns(&lines, plans, job, context).map(|(columns, _)| columns)
        };
        let columns = plans::parse_with_retries(plans, &names, requests, resolver, pass)?;
        self.table(columns, resolver).map(|table| Some(table.into()))
    }

    fn whole(
        &mut self,
        job: &ReadJob<'_>,
        storage: &Storage,
        resolver: &mut NotationResolver,
        context: &Context<'_>,
    ) -> Result<Table<'static>> {
        let Self { text, has_ended, parser, requests, plans, .. } = self;
        let names = parser.names.clone();
        let pass = |plans: &[Plan]| loop {
            if std::mem::replace(has_ended, true)
                && let Some(reopened) = parser.reopen(job, context)?
            {
                *text = reopened;
            }
            parser.skipped = Skipped::default();
            parser.pending_empty_rows = 0;
            let columns = parser.whole_columns(text, plans, job, storage, context)?;
            // If backslash escapes were detected only in a later batch, the file is read again.
            let earlier = std::mem::replace(&mut parser.escape, text.escape);
            if earlier == text.escape || text.escape == Some(Escape::Quote) {
                break Ok(columns);
            }
        };
        let mut columns = plans::parse_with_retries(plans, &names, requests, resolver, pass)?;
        self.drop_unnamed(&mut columns);
        self.table(columns, resolver)
    }

    fn describe(&self, dialect: &mut Dialect) {
        let Body { header, is_sheet, .. } = &self.parser.body;
        let Header { delimiter, line, last_line, title_rows: titles, .. } = *header;
        if !is_sheet {
            dialect.format = "csv";
            dialect.set("encoding", self.text.encoding());
            if self.text.escape == Some(Escape::Backslash) {
                dialect.set("escape", "backslash");
            }
            if header.has_delimiter() {
                dialect.set("delimiter", char::from(delimiter).to_string());
            }
        }
        dialect.set("header_row", line);
        dialect.notes.extend((last_line > line).then(|| {
            let message = format!(
                "took lines {line} to {last_line} as one header, and joined the names of each \
                 column, as in {}. Set header_row (--read, or read=) if one line has the names",
                quoted(header.names.last().map_or("", String::as_str))
            );
            Note::new("joined_header", message)
        }));
        dialect.notes.extend(header.looks_like_data().then(|| {
            let message = format!(
                "took line {line} as the column names, although it has numbers. If it is data, say \
                 header_row=0 (--read, or read=)"
            );
            Note::new("numbers_as_names", message)
        }));
        dialect.notes.extend((titles > 0).then(|| {
            let message = format!(
                "took line {line} as the column names, and left out {} above it. Set header_row \
                 (--read, or read=) if that is wrong",
                count(titles, "row")
            );
            Note::new("title_rows", message).with_count(titles)
        }));
        dialect.notes.extend((!self.remark_columns.is_empty()).then(|| {
            let message = format!(
                "left out {} as remarks beside the table, for having no name and few cells. Give a \
                 column a name to use it",
                listed(&self.remark_columns)
            );
            Note::new("remarks", message)
        }));
        let remarks = self.parser.skipped.remarks;
        dialect.notes.extend((remarks > 0 && self.remark_columns.is_empty()).then(|| {
            let message = format!(
                "left out remarks beside the table in {}. Give their column a name to use it",
                count(remarks, "row")
            );
            Note::new("remarks", message).with_count(remarks)
        }));
    }

    fn rows_left_out(&self) -> Vec<Note> {
        let Skipped {
            summary_rows,
            footnotes,
            repeated_headers: headers,
            empty_records,
            blank_lines,
            ..
        } = self.parser.skipped;
        let summaries = (summary_rows > 0).then(|| {
            let message = format!(
                "left out {} of totals or other summaries, such as {}. Say summary_rows=keep \
                 (--read, or read=) if they are data",
                count(summary_rows, "row"),
                self.parser.summary_example
            );
            Note::new("summary_rows", message).with_count(summary_rows)
        });
        let footnotes = (footnotes > 0).then(|| {
            let message = format!(
                "left out {} of text below the table. Say footer_rows=0 (--read, or read=) if that \
                 is data",
                count(footnotes, "row")
            );
            Note::new("footnotes", message).with_count(footnotes)
        });
        let headers = (headers > 0).then(|| {
            let message = format!("left out {} with the column names again", count(headers, "row"));
            Note::new("repeated_header", message).with_count(headers)
        });
        // No data followed the rows that are still pending, so they were left out too.
        let trailing = if self.parser.body.is_sheet { 0 } else { self.parser.pending_empty_rows };
        let empty_records = empty_records + trailing;
        // In a file that also has blank lines, empty rows are spacers and need no note.
        let empty = (empty_records > 0 && blank_lines == 0).then(|| {
            let message = format!(
                "left out {} in which every cell is empty. To keep such rows, write their missing \
                 values as NA, or add a column of identifiers",
                count(empty_records, "row")
            );
            Note::new("empty_rows", message).with_count(empty_records)
        });
        [summaries, footnotes, headers, empty].into_iter().flatten().collect()
    }
}

/// The rows in which a column has a value.
fn filled_cells(column: &Column<'_>) -> impl Iterator<Item = usize> {
    let is_blank = match column.data() {
        Data::Numbers(numbers) | Data::Times(numbers) => numbers.typical_value().is_none(),
        Data::Coded(coded) => {
            coded.labels.iter().all(|label| label.text().is_some_and(parse::is_missing))
        }
    };
    (0..if is_blank { 0 } else { column.len() }).filter(|&row| match column.value(row) {
        Value::Text(text) => !parse::is_missing(text),
        value => value != Value::Missing,
    })
}
