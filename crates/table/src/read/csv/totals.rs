//! Rows at the foot of a table that seem to sum it up, although no audit has left them out.

use std::borrow::Cow;

use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};

use super::header::Header;
use super::summary::Lookout;
use crate::read::text::Lines;
use crate::spelling::{Kind, loose};

#[rustfmt::skip]
const WORDS: [&str; 14] = [
    "total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "gesamtergebnis",
    "totaal", "totale", "total général", "total general", "итого", "合計",
];
/// A line or two on the source may follow the totals.
const ROWS_TO_CHECK: usize = 3;
/// Among so many rows, one that exceeds the sum of the rest is no chance.
const FEWEST_TERMS_OF_A_PART: usize = 100;

type Row<'t> = (usize, Vec<Cow<'t, str>>);

/// Refuses totals among the last of `rows`, which are all of the table's if it `sees_all`.
pub(super) fn check(
    rows: &[Row<'_>],
    header: &Header,
    lookout: &Lookout,
    lines: &Lines<'_>,
    sees_all: bool,
) -> Result<()> {
    // From the top, so that a cure covers all such rows.
    for at in rows.len().saturating_sub(ROWS_TO_CHECK)..rows.len() {
        let above = &rows[..at];
        let (start, cells) = &rows[at];
        if lookout.has_known_level(cells) {
            continue;
        }
        let is_last_with_numbers = rows[at + 1..].iter().all(|row| numbers(&row.1).is_empty());
        let by_sums = || is_last_with_numbers.then(|| adds_up(cells, above, sees_all))?;
        if let Some(column) = says_so(cells, above).or_else(by_sums) {
            return Err(Error::data(format!(
                "line {} looks like a row of totals, with {} in column {}. Say footer_rows={} to \
                 leave it out, or footer_rows=0 if it is data (--read, or read=)",
                lines.line(*start),
                quoted(&cells[column]),
                quoted(header.names.get(column).map_or("", String::as_str)),
                rows.len() - at
            )));
        }
    }
    Ok(())
}

fn says_so(cells: &[Cow<'_, str>], above: &[Row<'_>]) -> Option<usize> {
    // A word that many other rows have is a level.
    let is_rare = |column: usize| {
        above.iter().filter(|row| row.1.get(column) == cells.get(column)).count() * 10
            <= above.len()
    };
    let is_word =
        |column: usize| WORDS.contains(&loose(cells[column].trim_end_matches(':')).as_str());
    (0..cells.len())
        .find(|&column| cells.len() > 1 && !above.is_empty() && is_word(column) && is_rare(column))
}

fn numbers(cells: &[Cow<'_, str>]) -> Vec<usize> {
    (0..cells.len()).filter(|&column| Kind::Number.spelled(&cells[column]).is_some()).collect()
}

/// The first number that is a sum, if two are, or the only one is and hardly by chance.
fn adds_up(cells: &[Cow<'_, str>], above: &[Row<'_>], sees_all: bool) -> Option<usize> {
    let ways = |cell: &Cow<'_, str>| {
        let ways = Kind::Number.spelled(cell)?.ways;
        Some([0, 1].map(|way| ways[way]?.number()))
    };
    let is_sum = |&column: &usize| {
        let totals = ways(&cells[column]).unwrap_or_default();
        let terms: Vec<_> = above.iter().filter_map(|row| ways(row.1.get(column)?)).collect();
        (0..2).any(|way| {
            let terms = terms.iter().filter_map(|term| term[way]).filter(|&term| term != 0.0);
            totals[way].is_some_and(|total| match sees_all {
                true => {
                    terms.clone().count() > 2
                        && (total - terms.sum::<f64>()).abs() < 1e-6 * total.abs()
                }
                false => {
                    terms.clone().count() >= FEWEST_TERMS_OF_A_PART
                        && total > terms.map(f64::abs).sum()
                }
            })
        })
    };
    let numbers = numbers(cells);
    let sums: Vec<usize> = numbers.iter().copied().filter(is_sum).collect();
    // A small count may well equal the sum of a few others.
    let is_telling =
        |&column: &usize| cells[column].len() > 2 || cells.iter().any(|cell| cell.is_empty());
    sums.first().copied().filter(|first| {
        let are_several = sums.len() > 1
            && (sums.len() * 2 >= numbers.len()
                || sums.iter().filter(|column| is_telling(column)).count() > 1);
        are_several || (numbers.len() == 1 && cells.len() > 1 && is_telling(first))
    })
}
