//! Detects lines of text below a table, such as its source.

use crate::read::delimited::{Row, is_value};

/// Only this many last rows are examined, so that the result does not depend on the batch size.
const EXAMINED_ROWS: usize = 50;

/// Returns the offset of each footnote among the last `rows` of a file, blank ones included.
/// A footnote is a row with a single phrase, separated from the table by a blank row or a summary.
pub(super) fn find(rows: &[Row<'_>], is_summary: impl Fn(usize) -> bool) -> Vec<usize> {
    let rows = &rows[rows.len().saturating_sub(EXAMINED_ROWS)..];
    let is_phrase = |row: &Row<'_>| {
        let mut cells = row.cells.iter().filter(|cell| !cell.is_empty());
        cells.next().is_some_and(|cell| cell.contains([' ', ':']) && !is_value(cell))
            && cells.next().is_none()
    };
    let Some(last) = rows.iter().rposition(|row| !row.is_empty() && !is_phrase(row)) else {
        return Vec::new();
    };
    let (table, below) = rows.split_at(last + 1);
    let is_like_table = |row: &Row<'_>| row.filled_count() > 1;
    let is_separated = is_summary(rows[last].start)
        || (below.first().is_some_and(Row::is_empty) && table.iter().all(is_like_table));
    below.iter().filter(|row| is_separated && !row.is_empty()).map(|row| row.start).collect()
}
