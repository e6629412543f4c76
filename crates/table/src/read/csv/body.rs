//! The rows below the header: a batch of text to columns, in parallel.

use std::borrow::Cow;
use std::ops::Range;

use tabmill_base::text::{count, quoted};
use tabmill_base::{Context, Error, Result};

use super::cells::{Cells, Plan};
use super::header::Header;
use super::rows::{Rows, is_empty};
use super::totals;
use crate::read::text::Lines;

/// How the rows of one file are cut into cells.
pub(super) struct Body {
    pub header: Header,
    /// A sheet leaves out the empty cells at the end of a row.
    pub allows_short_rows: bool,
    /// Whether a row of empty cells is a row of gaps, rather than a blank one.
    pub keeps_empty_rows: bool,
    pub footer_rows: Option<usize>,
    /// The words that the user says are gaps, and for each column whether they apply to it.
    pub missing: Vec<String>,
    pub takes_missing: Vec<bool>,
}

impl Body {
    /// For each column its cells in each piece, and the number of rows.
    pub fn parse<'t>(
        &self,
        lines: &Lines<'t>,
        plans: &[Plan],
        context: &Context<'_>,
    ) -> Result<(Vec<Vec<Cells<'t>>>, usize)> {
        let end = if lines.is_last { self.end_of_data(lines)? } else { lines.text.len() };
        // Each piece has its own cells for every column, so those of a wide table are joined.
        let mut pieces: Vec<Range<usize>> = Vec::new();
        for piece in lines.pieces.iter().filter(|piece| piece.start < end) {
            match pieces.last_mut().filter(|last| last.len() < (plans.len() << 8).min(1 << 23)) {
                Some(last) => last.end = piece.end.min(end),
                None => pieces.push(piece.start..piece.end.min(end)),
            }
        }
        let mut columns: Vec<Vec<Cells<'t>>> = plans.iter().map(|_| Vec::new()).collect();
        let mut rows = 0;
        for piece in context.map(pieces, |piece, _| self.parse_piece(lines, piece, plans))? {
            let (cells, own_rows) = piece?;
            columns.iter_mut().zip(cells).for_each(|(column, cells)| column.push(cells));
            rows += own_rows;
        }
        Ok((columns, rows))
    }

    fn parse_piece<'t>(
        &self,
        lines: &Lines<'t>,
        piece: Range<usize>,
        plans: &[Plan],
    ) -> Result<(Vec<Cells<'t>>, usize)> {
        let expected = memchr::memchr_iter(b'\n', lines.text[piece.clone()].as_bytes()).count();
        let expected = expected.min(piece.len() / plans.len());
        let mut columns: Vec<_> = plans.iter().map(|&plan| Cells::new(plan, expected)).collect();
        let mut rows = Rows::new(&lines.text[..piece.end], piece.start, self.header.delimiter);
        let (mut cells, mut found) = (Vec::new(), 0);
        loop {
            let start = rows.at;
            let open_quote = |_| {
                let line = lines.line(start);
                Error::data(format!("line {line} opens a quote that is never closed. Close it"))
            };
            if !rows.next(&mut cells).map_err(open_quote)? {
                return Ok((columns, found));
            }
            if is_empty(&cells) && !(self.keeps_empty_rows && cells.len() >= plans.len()) {
                continue;
            }
            if cells.len() != plans.len() && !self.fit_to_width(&mut cells) {
                return Err(self.ragged(&cells, lines.line(start)));
            }
            self.blank_missing(&mut cells);
            columns.iter_mut().zip(&cells).for_each(|(column, cell)| column.push(cell, lines.text));
            found += 1;
        }
    }

    pub fn blank_missing(&self, cells: &mut [Cow<'_, str>]) {
        for word in &self.missing {
            let cells = cells.iter_mut().zip(&self.takes_missing);
            cells
                .filter(|(cell, takes)| **takes && spells(cell, word))
                .for_each(|c| *c.0 = "".into());
        }
    }

    fn fit_to_width(&self, cells: &mut Vec<Cow<'_, str>>) -> bool {
        let width = self.header.names.len();
        let fits = (self.allows_short_rows || self.header.widths.contains(&cells.len()))
            && is_empty(cells.get(width..).unwrap_or_default());
        if fits {
            cells.resize(width, "".into());
        }
        fits
    }

    fn ragged(&self, cells: &[Cow<'_, str>], line: usize) -> Error {
        let Header { names, delimiter, line: header_line, .. } = &self.header;
        let place = match names.get(cells.len()) {
            Some(name) => format!("it ends before column {}", quoted(name)),
            None => format!("it goes on after column {}", quoted(&names[names.len() - 1])),
        };
        Error::data(format!(
            "line {line} has {}, but the header on line {header_line} has {}: {place}. Give every \
             row one cell for each column, and put quotes around a cell that contains {:?}; or \
             set header_row, footer_rows or delimiter (--read, or read=)",
            count(cells.len(), "cell"),
            names.len(),
            char::from(*delimiter)
        ))
    }

    /// Where the last batch ends without its footer and blank lines. Refuses a row of totals.
    fn end_of_data(&self, lines: &Lines<'_>) -> Result<usize> {
        let foot = lines.pieces.iter().rev().take(2).next_back().map_or(0, |piece| piece.start);
        let rows: Vec<_> = Rows::new(lines.text, foot, self.header.delimiter).all().collect();
        let filled: Vec<_> = rows.into_iter().filter(|row| !is_empty(&row.1)).collect();
        match self.footer_rows {
            Some(footer @ 1..) if footer <= filled.len() => {
                return Ok(filled[filled.len() - footer].0);
            }
            Some(footer @ 1..) => {
                return Err(Error::data(format!(
                    "footer_rows is {footer}, but the foot of the table has only {}. Lower it",
                    count(filled.len(), "row")
                )));
            }
            None => totals::check(&filled, &self.header, lines, foot == 0)?,
            Some(0) => {}
        }
        Ok(lines.text.trim_end_matches(['\n', '\r']).len())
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
