//! Parses the rows below the header: a batch of text becomes columns, one piece on each thread.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;
use std::sync::Arc;

use tabmill_base::text::{count, quoted};
use tabmill_base::{Context, Error, Result};

use super::cells::{Cells, Plan};
use super::header::Header;
use super::prefilter::Prefilter;
use super::summary::{Summaries, SummaryDetector};
use super::{footnotes, totals};
use crate::read::delimited::{Row, is_empty};
use crate::read::text::TextBatch;
use crate::read::workbook::{UNSAVED_FORMULA, unsaved_formula};

const PIECES_PER_THREAD: usize = 4;

/// The rules by which the rows of one file are split into cells and classified.
pub(super) struct Body {
    pub header: Header,
    /// Whether the text was rendered from a sheet, whose rows omit their trailing empty cells.
    pub is_sheet: bool,
    pub has_unsaved_formulas: bool,
    /// The columns in which a formula with no stored value is an error.
    pub required_columns: Vec<usize>,
    /// Whether an empty row above further data is a row of missing values, as it is in pandas.
    /// Predictions need that to line up with the rows of the file.
    pub keeps_empty_rows: bool,
    pub footer_rows: Option<usize>,
    /// The strings that the user declared as missing values.
    pub missing: Vec<String>,
    /// For each column, whether `missing` applies to it.
    pub missing_applies: Vec<bool>,
    /// The texts whose outer spaces are kept, since a model has them as levels.
    pub padded_levels: Option<Arc<BTreeSet<String>>>,
    /// `None` if the user turned the detection of summary rows off.
    pub summary_detector: Option<SummaryDetector>,
    /// The confirmed summary rows, or `None` if the file has not been audited yet.
    pub summaries: Option<Summaries>,
}

/// The result of parsing a piece or a batch.
pub(super) struct Parsed<T> {
    pub columns: Vec<T>,
    pub rows: usize,
    pub skipped: Skipped,
    /// The empty rows after the last row of data, which are not among `rows`.
    pub pending_empty_rows: usize,
}

/// Counts of the rows that were not taken as data.
#[derive(Clone, Copy, Default)]
pub(super) struct Skipped {
    pub summary_rows: usize,
    pub footnotes: usize,
    pub repeated_headers: usize,
    /// Rows of a text file that have a cell for each column, all of them empty.
    pub empty_records: usize,
    pub blank_lines: usize,
    /// Rows that have a remark beside the table.
    pub remarks: usize,
}

impl Skipped {
    pub fn add(&mut self, other: Self) {
        self.summary_rows += other.summary_rows;
        self.footnotes += other.footnotes;
        self.repeated_headers += other.repeated_headers;
        self.empty_records += other.empty_records;
        self.blank_lines += other.blank_lines;
        self.remarks += other.remarks;
    }
}

enum RowKind {
    Data,
    /// An empty row, which becomes a row of missing values if data follows it.
    Empty,
    Skipped,
    /// A row that may be a summary, found before the file was audited.
    SummaryCandidate,
}

/// The end of a batch. Only the last batch of a file can have footnotes or totals.
pub(super) struct Footer<'t> {
    /// Where the data ends, without any footer and blank lines.
    pub end: usize,
    footnotes: usize,
    /// The last rows of data, to be checked for totals.
    rows: Vec<Row<'t>>,
    has_all_rows: bool,
}

impl Body {
    /// Returns, for each column, its cells in each piece of the batch.
    ///
    /// If the file has not been audited and a row may be a summary, returns `Break` with the offset
    /// of that row instead. `pending_empty_rows` counts the empty rows that ended the last batch.
    pub fn parse<'t>(
        &self,
        lines: &TextBatch<'t>,
        plans: &[Plan],
        pending_empty_rows: usize,
        context: &Context<'_>,
    ) -> Result<ControlFlow<usize, Parsed<Vec<Cells<'t>>>>> {
        let footer = self.footer(lines)?;
        let end = footer.end;
        // Each piece has its own buffer and labels for every column, so small ones are joined.
        let share = end / (PIECES_PER_THREAD * context.threads());
        let min_bytes = (plans.len() << 8).max(share).min(1 << 23);
        let mut pieces: Vec<Range<usize>> = Vec::new();
        for piece in lines.pieces.iter().filter(|piece| piece.start < end) {
            match pieces.last_mut().filter(|last| last.len() < min_bytes) {
                Some(last) => last.end = piece.end.min(end),
                None => pieces.push(piece.start..piece.end.min(end)),
            }
        }
        let prefilter = self.prefilter(plans);
        let pieces = context.map(pieces, |piece, _| {
            let Some(prefilter) = &prefilter else {
                return self.parse_piece(lines, piece, plans, None);
            };
            match self.parse_piece(lines, piece.clone(), plans, Some(prefilter)) {
                Ok(Continue(parsed)) if !prefilter.may_have_missed(&parsed.columns) => {
                    Ok(Continue(parsed))
                }
                _ => self.parse_piece(lines, piece, plans, None),
            }
        })?;
        if let Some(&Ok(Break(start))) = pieces.iter().find(|piece| matches!(piece, Ok(Break(_)))) {
            return Ok(Break(start));
        }
        if let Some(detector) = &self.summary_detector {
            totals::check(&footer.rows, &self.header, detector, lines, footer.has_all_rows)?;
        }
        let mut batch = Parsed {
            columns: plans.iter().map(|_| Vec::new()).collect(),
            rows: 0,
            skipped: Skipped { footnotes: footer.footnotes, ..Skipped::default() },
            pending_empty_rows,
        };
        for piece in pieces {
            let Continue(piece) = piece? else { continue };
            if piece.rows > 0 && batch.pending_empty_rows > 0 {
                let empty_rows = std::mem::take(&mut batch.pending_empty_rows);
                for (column, &plan) in batch.columns.iter_mut().zip(plans) {
                    let mut cells = Cells::new(plan, empty_rows);
                    cells.push_missing(empty_rows, lines.text);
                    column.push(cells);
                }
                batch.rows += empty_rows;
            }
            batch.pending_empty_rows += piece.pending_empty_rows;
            batch
                .columns
                .iter_mut()
                .zip(piece.columns)
                .for_each(|(column, cells)| column.push(cells));
            batch.rows += piece.rows;
            batch.skipped.add(piece.skipped);
        }
        Ok(Continue(batch))
    }

    /// Returns `None` if every row needs the full classification.
    fn prefilter(&self, plans: &[Plan]) -> Option<Prefilter<'_>> {
        let has_summaries = self.summaries.as_ref().is_some_and(|rows| !rows.offsets.is_empty());
        if has_summaries || self.has_unsaved_formulas {
            return None;
        }
        let detector = self.summary_detector.as_ref().filter(|_| self.summaries.is_none());
        Prefilter::new(&self.header, detector, plans)
    }

    fn parse_piece<'t>(
        &self,
        lines: &TextBatch<'t>,
        piece: Range<usize>,
        plans: &[Plan],
        prefilter: Option<&Prefilter<'_>>,
    ) -> Result<ControlFlow<usize, Parsed<Cells<'t>>>> {
        let line_count = memchr::memchr_iter(b'\n', lines.text[piece.clone()].as_bytes()).count();
        let capacity = line_count.min(piece.len() / plans.len());
        let mut columns: Vec<_> = plans.iter().map(|&plan| Cells::new(plan, capacity)).collect();
        let mut rows = lines.rows(piece, self.header.delimiter);
        let mut skipped = Skipped::default();
        let named_width = self.header.named_width();
        let mut cells = Vec::new();
        let mut row_count = 0;
        let mut pending_empty_rows = 0;
        loop {
            let start = rows.offset;
            let open_quote = |_| {
                let line = lines.line(start);
                let hint = backslash_hint(&lines.text[start..]);
                Error::data(format!(
                    "line {line} opens a quote that is never closed. Close it{hint}"
                ))
            };
            if !rows.next(&mut cells).map_err(open_quote)? {
                return Ok(Continue(Parsed {
                    columns,
                    rows: row_count,
                    skipped,
                    pending_empty_rows,
                }));
            }
            if !prefilter.is_some_and(|prefilter| prefilter.passes(&cells)) {
                match self.classify(
                    &mut cells,
                    lines,
                    start..rows.offset,
                    named_width,
                    &mut skipped,
                )? {
                    RowKind::Data => {}
                    RowKind::Empty => {
                        pending_empty_rows += 1;
                        continue;
                    }
                    RowKind::Skipped => continue,
                    RowKind::SummaryCandidate => return Ok(Break(start)),
                }
            }
            if pending_empty_rows > 0 {
                columns
                    .iter_mut()
                    .for_each(|column| column.push_missing(pending_empty_rows, lines.text));
                row_count += std::mem::take(&mut pending_empty_rows);
            }
            self.clear_missing(&mut cells);
            if let Some(levels) = &self.padded_levels {
                let row = lines.rows(start..rows.offset, self.header.delimiter).untrimmed();
                for ((cell, whole), plan) in cells.iter_mut().zip(row).zip(plans) {
                    if *plan == Plan::Text && whole.trim() == cell && levels.contains(&*whole) {
                        *cell = whole;
                    }
                }
            }
            columns.iter_mut().zip(&cells).for_each(|(column, cell)| column.push(cell, lines.text));
            row_count += 1;
        }
    }

    /// Classifies the row at `span`. A row of data is padded or cut to one cell for each column.
    #[inline(never)]
    fn classify(
        &self,
        cells: &mut Vec<Cow<'_, str>>,
        lines: &TextBatch<'_>,
        span: Range<usize>,
        named_width: usize,
        skipped: &mut Skipped,
    ) -> Result<RowKind> {
        // In a table of one column, a blank line is how a missing value is written.
        if is_empty(cells) && named_width > 1 {
            if self.keeps_empty_rows && (self.is_sheet || cells.len() > 1) {
                return Ok(RowKind::Empty);
            }
            if cells.len() >= named_width && !self.is_sheet {
                skipped.empty_records += 1;
            } else {
                skipped.blank_lines += 1;
            }
            return Ok(RowKind::Skipped);
        }
        if self.header.is_repeated_by(cells) {
            skipped.repeated_headers += 1;
            return Ok(RowKind::Skipped);
        }
        let detector = self.summary_detector.as_ref().filter(|_| self.summaries.is_none());
        if detector.is_some_and(|detector| detector.is_candidate(cells)) {
            return Ok(RowKind::SummaryCandidate);
        }
        if self.is_summary(lines, span.start) {
            skipped.summary_rows += 1;
            return Ok(RowKind::Skipped);
        }
        let width = self.header.names.len();
        if cells.len() > named_width && !is_empty(&cells[named_width..]) {
            let is_only_remark = is_empty(&cells[..named_width]) && self.has_valid_width(cells);
            let has_extra_cells = !is_empty(cells.get(width..).unwrap_or_default());
            skipped.remarks += usize::from(is_only_remark || has_extra_cells);
            if is_only_remark {
                return Ok(if self.keeps_empty_rows { RowKind::Empty } else { RowKind::Skipped });
            }
        }
        if cells.len() != width {
            if !self.has_valid_width(cells) {
                return Err(self.ragged_row_error(cells, lines, span));
            }
            cells.resize(width, "".into());
        }
        if self.has_unsaved_formulas {
            self.check_formulas(cells)?;
        }
        Ok(RowKind::Data)
    }

    /// Empties the cells that the user declared as missing values.
    pub fn clear_missing(&self, cells: &mut [Cow<'_, str>]) {
        for word in &self.missing {
            for (cell, &applies) in cells.iter_mut().zip(&self.missing_applies) {
                if applies && matches_missing_word(cell, word) {
                    *cell = "".into();
                }
            }
        }
    }

    fn check_formulas(&self, cells: &mut [Cow<'_, str>]) -> Result<()> {
        for (column, cell) in cells.iter_mut().enumerate() {
            if cell.starts_with(UNSAVED_FORMULA) {
                if self.required_columns.contains(&column) {
                    let place = format!("column {}", quoted(&self.header.names[column]));
                    return Err(unsaved_formula(cell, &place));
                }
                *cell = "".into();
            }
        }
        Ok(())
    }

    #[inline]
    fn is_summary(&self, lines: &TextBatch<'_>, start: usize) -> bool {
        let offset = lines.bytes_before + start;
        self.summaries.as_ref().is_some_and(|rows| rows.offsets.binary_search(&offset).is_ok())
    }

    fn has_valid_width(&self, cells: &[Cow<'_, str>]) -> bool {
        let Header { valid_widths: widths, names, cells: header_cells, .. } = &self.header;
        let beyond = cells.get(names.len().max(*header_cells)..).unwrap_or_default();
        self.is_sheet || (widths.contains(&cells.len()) && is_empty(beyond))
    }

    fn ragged_row_error(
        &self,
        cells: &[Cow<'_, str>],
        lines: &TextBatch<'_>,
        row: Range<usize>,
    ) -> Error {
        let line = lines.line(row.start);
        let hint = backslash_hint(&lines.text[row]);
        let Header { names, delimiter, line: header_line, .. } = &self.header;
        let place = match names.get(cells.len()) {
            Some(name) => format!("it ends before column {}", quoted(name)),
            None => format!("it goes on after column {}", quoted(&names[names.len() - 1])),
        };
        Error::data(format!(
            "line {line} has {}, but the header on line {header_line} has {}: {place}. Give every \
             row one cell for each column, and put quotes around a cell that contains {:?}; or \
             set header_row, footer_rows or delimiter (--read, or read=){hint}",
            count(cells.len(), "cell"),
            names.len(),
            char::from(*delimiter)
        ))
    }

    /// Finds where the data of a batch ends, above any footnotes and `footer_rows`.
    pub fn footer<'t>(&self, lines: &TextBatch<'t>) -> Result<Footer<'t>> {
        let mut footer =
            Footer { end: lines.text.len(), footnotes: 0, rows: Vec::new(), has_all_rows: false };
        if !lines.is_last {
            return Ok(footer);
        }
        footer.end = lines.text.trim_end_matches(['\n', '\r']).len();
        let start = lines.pieces.iter().rev().take(2).next_back().map_or(0, |piece| piece.start);
        let mut rows: Vec<_> =
            lines.rows(start..lines.text.len(), self.header.delimiter).all().collect();
        let named_width = self.header.named_width();
        if self.footer_rows.is_none() {
            rows.iter_mut().for_each(|row| row.cells.truncate(named_width));
            let footnotes = footnotes::find(&rows, |start| self.is_summary(lines, start));
            footer.footnotes = footnotes.len();
            footer.end = footnotes.first().copied().unwrap_or(footer.end);
        }
        rows.retain(|row| !row.is_empty());
        match self.footer_rows {
            Some(footer_rows @ 1..) if footer_rows <= rows.len() => {
                footer.end = rows[rows.len() - footer_rows].start
            }
            Some(footer_rows @ 1..) => {
                return Err(Error::data(format!(
                    "footer_rows is {footer_rows}, but the foot of the table has only {}. Lower it",
                    count(rows.len(), "row")
                )));
            }
            None => {
                rows.retain(|row| !self.is_summary(lines, row.start));
                footer.rows = rows;
                footer.has_all_rows = start == 0;
            }
            Some(0) => {}
        }
        Ok(footer)
    }
}

/// Advice to append to a parse error if the first line of `text` has a backslash before a quote.
fn backslash_hint(text: &str) -> &'static str {
    match text.lines().next().is_some_and(|line| line.contains("\\\"")) {
        true => {
            ". If a backslash escapes a quote in this file, say escape=backslash, and if it does \
             not, escape=quote (--read, or read=)"
        }
        false => "",
    }
}

/// Whether `cell` is the missing value `word`. pandas writes integers as floats in a column with
/// missing values, so `-99.0` matches `-99`. `-99.000` does not, since it may be minus 99 thousand.
fn matches_missing_word(cell: &str, word: &str) -> bool {
    match cell.strip_prefix(word).map(str::as_bytes) {
        Some([b'.' | b',', zeros @ ..]) => {
            zeros.len() != 3
                && zeros.iter().all(|&digit| digit == b'0')
                && word.parse::<i64>().is_ok()
        }
        rest => rest.is_some_and(<[u8]>::is_empty),
    }
}
