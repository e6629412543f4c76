//! The rows below the header: a batch of text to columns, in parallel.

use std::borrow::Cow;
use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;

use tabmill_base::text::{count, quoted};
use tabmill_base::{Context, Error, Result};

use super::cells::{Cells, Plan};
use super::header::Header;
use super::rows::is_empty;
use super::screen::Screen;
use super::summary::{LeftOut, Lookout};
use super::{footnotes, totals};
use crate::read::text::Lines;
use crate::read::workbook::{UNSAVED_FORMULA, unsaved_formula};

/// How the rows of one file are cut into cells.
pub(super) struct Body {
    pub header: Header,
    /// A sheet leaves out the empty cells at the end of a row.
    pub is_sheet: bool,
    pub has_unsaved_formulas: bool,
    /// The columns in which a formula with no stored value is an error.
    pub needs_values: Vec<usize>,
    /// Whether an empty row above further data is a row of missing values, as it is in pandas.
    /// Predictions need that to line up with the rows of the file.
    pub keeps_empty_rows: bool,
    pub footer_rows: Option<usize>,
    /// The words that the user says are gaps, and for each column whether they apply to it.
    pub missing: Vec<String>,
    pub takes_missing: Vec<bool>,
    /// `None` if every row is data.
    pub lookout: Option<Lookout>,
    /// `None` until there has been an audit.
    pub summaries: Option<LeftOut>,
}

/// The cells of some rows.
pub(super) struct Parsed<T> {
    pub columns: Vec<T>,
    pub rows: usize,
    pub skipped: Skipped,
    /// The empty rows after the last row of data, which are not among `rows`.
    pub pending_empty_rows: usize,
}

/// What was not taken as data.
#[derive(Clone, Copy, Default)]
pub(super) struct Skipped {
    pub summary_rows: usize,
    pub footnotes: usize,
    pub headers: usize,
    /// Rows of a text file that have a cell for each column, and all empty.
    pub empty_records: usize,
    pub blank_lines: usize,
    /// Rows that have a remark beside the table.
    pub remarks: usize,
}

impl Skipped {
    pub fn add(&mut self, more: Self) {
        self.summary_rows += more.summary_rows;
        self.footnotes += more.footnotes;
        self.headers += more.headers;
        self.empty_records += more.empty_records;
        self.blank_lines += more.blank_lines;
        self.remarks += more.remarks;
    }
}

enum RowKind {
    Data,
    /// It is a row of missing values if data follows it.
    Empty,
    Skipped,
    /// It may be a summary, and there has been no audit.
    Candidate,
}

/// The end of a batch.
pub(super) struct Foot<'t> {
    /// Where the data ends, without any footer and blank lines.
    pub end: usize,
    footnotes: usize,
    /// The last rows of data, to be checked for totals.
    rows: Vec<(usize, Vec<Cow<'t, str>>)>,
    has_all_rows: bool,
}

impl Body {
    /// For each column its cells in each piece. Until there has been an audit, it breaks off with
    /// the start of the first row that may be a summary. `pending_empty_rows` ended the batch before.
    pub fn parse<'t>(
        &self,
        lines: &Lines<'t>,
        plans: &[Plan],
        pending_empty_rows: usize,
        context: &Context<'_>,
    ) -> Result<ControlFlow<usize, Parsed<Vec<Cells<'t>>>>> {
        let foot = self.foot(lines)?;
        let end = foot.end;
        // Each piece has its own cells for every column, so those of a wide table are joined.
        let mut pieces: Vec<Range<usize>> = Vec::new();
        for piece in lines.pieces.iter().filter(|piece| piece.start < end) {
            match pieces.last_mut().filter(|last| last.len() < (plans.len() << 8).min(1 << 23)) {
                Some(last) => last.end = piece.end.min(end),
                None => pieces.push(piece.start..piece.end.min(end)),
            }
        }
        let screen = Screen::new(self, plans);
        let pieces = context.map(pieces, |piece, _| {
            let Some(screen) = &screen else { return self.parse_piece(lines, piece, plans, None) };
            match self.parse_piece(lines, piece.clone(), plans, Some(screen)) {
                Ok(Continue(parsed)) if !screen.may_have_missed(&parsed.columns) => {
                    Ok(Continue(parsed))
                }
                _ => self.parse_piece(lines, piece, plans, None),
            }
        })?;
        if let Some(&Ok(Break(start))) = pieces.iter().find(|piece| matches!(piece, Ok(Break(_)))) {
            return Ok(Break(start));
        }
        if let Some(lookout) = &self.lookout {
            totals::check(&foot.rows, &self.header, lookout, lines, foot.has_all_rows)?;
        }
        let mut all = Parsed {
            columns: plans.iter().map(|_| Vec::new()).collect(),
            rows: 0,
            skipped: Skipped { footnotes: foot.footnotes, ..Skipped::default() },
            pending_empty_rows,
        };
        for piece in pieces {
            let Continue(piece) = piece? else { continue };
            if piece.rows > 0 && all.pending_empty_rows > 0 {
                let empty_rows = std::mem::take(&mut all.pending_empty_rows);
                for (column, &plan) in all.columns.iter_mut().zip(plans) {
                    let mut cells = Cells::new(plan, empty_rows);
                    cells.push_missing(empty_rows, lines.text);
                    column.push(cells);
                }
                all.rows += empty_rows;
            }
            all.pending_empty_rows += piece.pending_empty_rows;
            all.columns
                .iter_mut()
                .zip(piece.columns)
                .for_each(|(column, cells)| column.push(cells));
            all.rows += piece.rows;
            all.skipped.add(piece.skipped);
        }
        Ok(Continue(all))
    }

    fn parse_piece<'t>(
        &self,
        lines: &Lines<'t>,
        piece: Range<usize>,
        plans: &[Plan],
        screen: Option<&Screen<'_>>,
    ) -> Result<ControlFlow<usize, Parsed<Cells<'t>>>> {
        let expected = memchr::memchr_iter(b'\n', lines.text[piece.clone()].as_bytes()).count();
        let expected = expected.min(piece.len() / plans.len());
        let mut columns: Vec<_> = plans.iter().map(|&plan| Cells::new(plan, expected)).collect();
        let mut rows = lines.rows(piece, self.header.delimiter);
        let mut skipped = Skipped::default();
        let named_width = self.header.named_width();
        let mut cells = Vec::new();
        let mut found = 0;
        let mut pending_empty_rows = 0;
        loop {
            let start = rows.at;
            let open_quote = |_| {
                let line = lines.line(start);
                let hint = backslash_hint(&lines.text[start..]);
                Error::data(format!(
                    "line {line} opens a quote that is never closed. Close it{hint}"
                ))
            };
            if !rows.next(&mut cells).map_err(open_quote)? {
                return Ok(Continue(Parsed { columns, rows: found, skipped, pending_empty_rows }));
            }
            if !screen.is_some_and(|screen| screen.passes(&cells)) {
                match self.classify(&mut cells, lines, start..rows.at, named_width, &mut skipped)? {
                    RowKind::Data => {}
                    RowKind::Empty => {
                        pending_empty_rows += 1;
                        continue;
                    }
                    RowKind::Skipped => continue,
                    RowKind::Candidate => return Ok(Break(start)),
                }
            }
            if pending_empty_rows > 0 {
                columns
                    .iter_mut()
                    .for_each(|column| column.push_missing(pending_empty_rows, lines.text));
                found += std::mem::take(&mut pending_empty_rows);
            }
            self.blank_missing(&mut cells);
            columns.iter_mut().zip(&cells).for_each(|(column, cell)| column.push(cell, lines.text));
            found += 1;
        }
    }

    /// What the row at `span` is. One of data is left with a cell for each column.
    #[inline(never)]
    fn classify(
        &self,
        cells: &mut Vec<Cow<'_, str>>,
        lines: &Lines<'_>,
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
            skipped.headers += 1;
            return Ok(RowKind::Skipped);
        }
        let lookout = self.lookout.as_ref().filter(|_| self.summaries.is_none());
        if lookout.is_some_and(|lookout| lookout.is_candidate(cells)) {
            return Ok(RowKind::Candidate);
        }
        if self.is_summary(lines, span.start) {
            skipped.summary_rows += 1;
            return Ok(RowKind::Skipped);
        }
        let width = self.header.names.len();
        if cells.len() > named_width && !is_empty(&cells[named_width..]) {
            let is_only_remark = is_empty(&cells[..named_width]) && self.fits(cells);
            let is_cut = !is_empty(cells.get(width..).unwrap_or_default());
            skipped.remarks += usize::from(is_only_remark || is_cut);
            if is_only_remark {
                return Ok(if self.keeps_empty_rows { RowKind::Empty } else { RowKind::Skipped });
            }
        }
        if cells.len() != width {
            if !self.fits(cells) {
                return Err(self.ragged(cells, lines, span));
            }
            cells.resize(width, "".into());
        }
        if self.has_unsaved_formulas {
            self.check_formulas(cells)?;
        }
        Ok(RowKind::Data)
    }

    pub fn blank_missing(&self, cells: &mut [Cow<'_, str>]) {
        for word in &self.missing {
            let cells = cells.iter_mut().zip(&self.takes_missing);
            cells
                .filter(|(cell, takes)| **takes && spells(cell, word))
                .for_each(|c| *c.0 = "".into());
        }
    }

    fn check_formulas(&self, cells: &mut [Cow<'_, str>]) -> Result<()> {
        for (column, cell) in cells.iter_mut().enumerate() {
            if cell.starts_with(UNSAVED_FORMULA) {
                if self.needs_values.contains(&column) {
                    let place = format!("column {}", quoted(&self.header.names[column]));
                    return Err(unsaved_formula(cell, &place));
                }
                *cell = "".into();
            }
        }
        Ok(())
    }

    #[inline]
    fn is_summary(&self, lines: &Lines<'_>, start: usize) -> bool {
        let offset = lines.bytes_before + start;
        self.summaries.as_ref().is_some_and(|rows| rows.offsets.binary_search(&offset).is_ok())
    }

    fn fits(&self, cells: &[Cow<'_, str>]) -> bool {
        let Header { widths, names, cells: header_cells, .. } = &self.header;
        let beyond = cells.get(names.len().max(*header_cells)..).unwrap_or_default();
        self.is_sheet || (widths.contains(&cells.len()) && is_empty(beyond))
    }

    fn ragged(&self, cells: &[Cow<'_, str>], lines: &Lines<'_>, row: Range<usize>) -> Error {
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

    pub fn foot<'t>(&self, lines: &Lines<'t>) -> Result<Foot<'t>> {
        let mut foot =
            Foot { end: lines.text.len(), footnotes: 0, rows: Vec::new(), has_all_rows: false };
        if !lines.is_last {
            return Ok(foot);
        }
        foot.end = lines.text.trim_end_matches(['\n', '\r']).len();
        let start = lines.pieces.iter().rev().take(2).next_back().map_or(0, |piece| piece.start);
        let mut rows: Vec<_> =
            lines.rows(start..lines.text.len(), self.header.delimiter).all().collect();
        let named_width = self.header.named_width();
        if self.footer_rows.is_none() {
            rows.iter_mut().for_each(|row| row.1.truncate(named_width));
            let footnotes = footnotes::find(&rows, |start| self.is_summary(lines, start));
            foot.footnotes = footnotes.len();
            foot.end = footnotes.first().copied().unwrap_or(foot.end);
        }
        rows.retain(|row| !is_empty(&row.1));
        match self.footer_rows {
            Some(footer @ 1..) if footer <= rows.len() => foot.end = rows[rows.len() - footer].0,
            Some(footer @ 1..) => {
                return Err(Error::data(format!(
                    "footer_rows is {footer}, but the foot of the table has only {}. Lower it",
                    count(rows.len(), "row")
                )));
            }
            None => {
                rows.retain(|row| !self.is_summary(lines, row.0));
                foot.rows = rows;
                foot.has_all_rows = start == 0;
            }
            Some(0) => {}
        }
        Ok(foot)
    }
}

/// What else to try for a row that cannot be read.
fn backslash_hint(text: &str) -> &'static str {
    match text.lines().next().is_some_and(|line| line.contains("\\\"")) {
        true => {
            ". If a backslash escapes a quote in this file, say escape=backslash, and if it does \
             not, escape=quote (--read, or read=)"
        }
        false => "",
    }
}

/// A gap in a column gives its whole numbers a fraction, so `-99.0` is `-99`. `-99.000` may not be.
fn spells(cell: &str, word: &str) -> bool {
    match cell.strip_prefix(word).map(str::as_bytes) {
        Some([b'.' | b',', zeros @ ..]) => {
            zeros.len() != 3
                && zeros.iter().all(|&digit| digit == b'0')
                && word.parse::<i64>().is_ok()
        }
        rest => rest.is_some_and(<[u8]>::is_empty),
    }
}
