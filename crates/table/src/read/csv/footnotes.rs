//! Lines of text below a table, such as its source.

use std::borrow::Cow;

use super::rows::is_empty;
use crate::spelling::Kind;

/// Only so many last rows are looked at, so that the size of a batch makes no difference.
const JUDGED_ROWS: usize = 50;

type Row<'t> = (usize, Vec<Cow<'t, str>>);

/// Where each footnote starts, among the last `rows` of a file, blank ones included. A footnote is
/// a row of one phrase, unlike those of the table, from which a blank row or a summary parts it.
pub(super) fn find(rows: &[Row<'_>], is_summary: impl Fn(usize) -> bool) -> Vec<usize> {
    let rows = &rows[rows.len().saturating_sub(JUDGED_ROWS)..];
    let is_phrase = |row: &Row<'_>| {
        let mut cells = row.1.iter().filter(|cell| !cell.is_empty());
        let is_value = |cell: &str| Kind::ALL.iter().any(|kind| kind.spelled(cell).is_some());
        cells.next().is_some_and(|cell| cell.contains([' ', ':']) && !is_value(cell))
            && cells.next().is_none()
    };
    let Some(last) = rows.iter().rposition(|row| !is_empty(&row.1) && !is_phrase(row)) else {
        return Vec::new();
    };
    let (table, below) = rows.split_at(last + 1);
    let is_like_table = |row: &Row<'_>| row.1.iter().filter(|cell| !cell.is_empty()).count() > 1;
    let is_parted = is_summary(rows[last].0)
        || (below.first().is_some_and(|row| is_empty(&row.1)) && table.iter().all(is_like_table));
    below.iter().filter(|row| is_parted && !is_empty(&row.1)).map(|row| row.0).collect()
}
