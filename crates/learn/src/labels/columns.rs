//! Reading and checking the weight, noise and event columns.

use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};
use tabmill_table::{Column, Rows};

use crate::target::cells::{flag, number};

/// The limit on a weight, so that sums of weights do not overflow.
const MAX_WEIGHT: f64 = 1e18;

/// Whether the event of each of `rows` was observed.
pub(super) fn read_events(column: &Column<'_>, rows: &Rows<'_>) -> Result<Vec<bool>> {
    let cell_error = |row: usize| {
        Error::data(format!(
            "column {}, row {}: the event is {}. Give 1 or true where it was observed, and else 0 or false",
            quoted(column.name()),
            row + 1,
            column.value(row).label().map_or("missing".to_owned(), quoted)
        ))
    };
    let event = |row| {
        flag(column.value(row)).filter(|event| !event.is_nan()).ok_or_else(|| cell_error(row))
    };
    rows.iter().map(|row| Ok(event(row)? == 1.0)).collect()
}

/// The sample weights of `rows`.
pub fn read_weights(column: &Column<'_>, rows: &Rows<'_>) -> Result<Vec<f64>> {
    let is_usable = |weight: &f64| (0.0..MAX_WEIGHT).contains(weight);
    read_numbers(column, rows, is_usable, "weight", "a number from 0 to 1e18; 0 leaves the row out")
}

/// The noise variances of `rows`.
pub(super) fn read_noise_variances(column: &Column<'_>, rows: &Rows<'_>) -> Result<Vec<f64>> {
    let is_usable = |noise: &f64| (0.0..1e300).contains(noise);
    read_numbers(column, rows, is_usable, "noise", "a variance: a finite number, 0 or more")
}

fn read_numbers(
    column: &Column<'_>,
    rows: &Rows<'_>,
    is_usable: impl Fn(&f64) -> bool,
    what: &str,
    expected: &str,
) -> Result<Vec<f64>> {
    let cell_error = |row: usize| {
        Error::data(format!(
            "column {}, row {}: the {what} is {}. Give {expected}",
            quoted(column.name()),
            row + 1,
            column.value(row).label().map_or("missing".to_owned(), quoted)
        ))
    };
    rows.iter()
        .map(|row| number(column.value(row)).filter(&is_usable).ok_or_else(|| cell_error(row)))
        .collect()
}
