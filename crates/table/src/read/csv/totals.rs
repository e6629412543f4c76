//! Refuses last rows that look like totals but that the audit did not confirm as summaries.

use std::borrow::Cow;

use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};

use super::header::Header;
use super::summary::SummaryDetector;
use crate::parse::{CellKind, normalize};
use crate::read::delimited::Row;
use crate::read::text::TextBatch;

#[rustfmt::skip]
const WORDS: [&str; 14] = [
    "total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "gesamtergebnis",
    "totaal", "totale", "total général", "total general", "итого", "合計",
];
/// More than the last row is checked, since a line or two of notes may follow the totals.
const ROWS_TO_CHECK: usize = 3;
/// When only part of the table is at hand, a total must exceed the sum of at least this many rows.
const MIN_PARTIAL_SUM_TERMS: usize = 100;

/// Fails if one of the last `rows` looks like totals. `has_all_rows` says whether `rows` is the
/// whole table.
pub(super) fn check(
    rows: &[Row<'_>],
    header: &Header,
    detector: &SummaryDetector,
    lines: &TextBatch<'_>,
    has_all_rows: bool,
) -> Result<()> {
    // The topmost row is reported, so that the suggested `footer_rows` covers those below it too.
    for index in rows.len().saturating_sub(ROWS_TO_CHECK)..rows.len() {
        let above = &rows[..index];
        let Row { start, cells } = &rows[index];
        if detector.has_known_level(cells) {
            continue;
        }
        let is_last_with_numbers =
            rows[index + 1..].iter().all(|row| numeric_columns(&row.cells).is_empty());
        let by_sums = || is_last_with_numbers.then(|| sum_column(cells, above, has_all_rows))?;
        if let Some(column) = total_label_column(cells, above).or_else(by_sums) {
            return Err(Error::data(format!(
                "line {} looks like a row of totals, with {} in column {}. Say footer_rows={} to \
                 leave it out, or footer_rows=0 if it is data (--read, or read=)",
                lines.line(*start),
                quoted(&cells[column]),
                quoted(header.names.get(column).map_or("", String::as_str)),
                rows.len() - index
            )));
        }
    }
    Ok(())
}

/// The column in which the row has a label such as `Total`.
fn total_label_column(cells: &[Cow<'_, str>], above: &[Row<'_>]) -> Option<usize> {
    // A word that many other rows have is a level.
    let is_rare = |column: usize| {
        above.iter().filter(|row| row.cells.get(column) == cells.get(column)).count() * 10
            <= above.len()
    };
    let is_word =
        |column: usize| WORDS.contains(&normalize(cells[column].trim_end_matches(':')).as_str());
    (0..cells.len())
        .find(|&column| cells.len() > 1 && !above.is_empty() && is_word(column) && is_rare(column))
}

fn numeric_columns(cells: &[Cow<'_, str>]) -> Vec<usize> {
    (0..cells.len()).filter(|&column| CellKind::Number.parse(&cells[column]).is_some()).collect()
}

/// The first column whose number is the sum of those above. To rule out a coincidence, several
/// columns must be sums, or the row's only number must be a distinctive one.
fn sum_column(cells: &[Cow<'_, str>], above: &[Row<'_>], has_all_rows: bool) -> Option<usize> {
    let parse = |cell: &Cow<'_, str>| {
        let ways = CellKind::Number.parse(cell)?.values;
        Some([0, 1].map(|way| ways[way]?.number()))
    };
    let is_sum = |&column: &usize| {
        let totals = parse(&cells[column]).unwrap_or_default();
        let terms: Vec<_> = above.iter().filter_map(|row| parse(row.cells.get(column)?)).collect();
        (0..2).any(|way| {
            let terms = terms.iter().filter_map(|term| term[way]).filter(|&term| term != 0.0);
            totals[way].is_some_and(|total| match has_all_rows {
                true => {
                    terms.clone().count() > 2
                        && (total - terms.sum::<f64>()).abs() < 1e-6 * total.abs()
                }
                false => {
                    terms.clone().count() >= MIN_PARTIAL_SUM_TERMS
                        && total > terms.map(f64::abs).sum()
                }
            })
        })
    };
    let numbers = numeric_columns(cells);
    let sums: Vec<usize> = numbers.iter().copied().filter(is_sum).collect();
    // A small count may well equal the sum of a few others.
    let is_distinctive =
        |&column: &usize| cells[column].len() > 2 || cells.iter().any(|cell| cell.is_empty());
    sums.first().copied().filter(|first| {
        let are_several = sums.len() > 1
            && (sums.len() * 2 >= numbers.len()
                || sums.iter().filter(|column| is_distinctive(column)).count() > 1);
        are_several || (numbers.len() == 1 && cells.len() > 1 && is_distinctive(first))
    })
}
