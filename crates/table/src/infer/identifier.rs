//! Detects identifiers: columns that only distinguish rows.

use std::collections::HashSet;

use tabmill_base::Note;
use tabmill_base::text::quoted;

use super::levels::{level, present_labels};
use crate::{Coded, Column, ColumnSchema, Data, Label, Numbers, Rows, Schema, Value};

/// With fewer rows, values may all differ by chance.
pub(super) const MIN_ROWS: usize = 20;
const ROWS_PER_READ: usize = 1 << 16;
/// From this magnitude on, distinct integers may round to the same float.
const MIN_INEXACT_INTEGER: f64 = (1_u64 << 53) as f64;

/// Whether a column's name is such as `id` or `user_id`.
pub fn has_id_name(name: &str) -> bool {
    let lower = name.to_lowercase();
    matches!(&*lower, "id" | "index" | "rownames")
        || ["_id", " id", ".id", "-id"].iter().any(|ending| lower.ends_with(ending))
        || ["Id", "ID"]
            .iter()
            .filter_map(|ending| name.strip_suffix(ending))
            .any(|stem| stem.ends_with(char::is_lowercase))
}

pub(super) fn is_index(name: &str) -> bool {
    matches!(name, "" | "Unnamed: 0") || name.starts_with("__index_level_")
}

impl Schema {
    /// Numeric features with no summaries. `None` if a name alone makes its column an identifier.
    #[doc(hidden)]
    pub fn of_numbers(names: &[String]) -> Option<Self> {
        let column = |name: &String| (!is_index(name)).then(|| ColumnSchema::numeric(name.clone()));
        Some(Self { columns: names.iter().map(column).collect::<Option<_>>()? })
    }
}

/// The note for a column whose name shows it to be an identifier. Integers that never repeat may
/// be a quantity, so they need a name such as `user_id`.
pub(super) fn by_name(column: &Column<'_>, rows: &Rows<'_>) -> Option<Note> {
    let name = column.name();
    if is_index(name) {
        return Some(note(name, "is the index of the rows"));
    }
    let is_integer = |label: &Label| match label {
        Label::Text(text) => text.bytes().all(|byte| byte.is_ascii_digit()),
        other => other.value().number().is_some_and(|number| number.fract() == 0.0),
    };
    match column.data() {
        _ if !has_id_name(name) || rows.len() < MIN_ROWS => None,
        Data::Coded(coded) => {
            present_labels(coded, rows).all(is_integer).then(|| by_cells(name, coded, rows))?
        }
        Data::Numbers(numbers) | Data::Times(numbers) => {
            are_distinct_integers(&**numbers, rows).then(|| note(name, "differs in every row"))
        }
    }
}

/// The note for a column of labels that never repeat.
pub(super) fn by_cells(name: &str, coded: &Coded, rows: &Rows<'_>) -> Option<Note> {
    let never_repeats = rows.len() >= MIN_ROWS
        && present_labels(coded, rows).count() == rows.len()
        && present_labels(coded, rows).map(level).collect::<HashSet<_>>().len() == rows.len();
    never_repeats.then(|| note(name, "differs in every row"))
}

fn are_distinct_integers(numbers: &dyn Numbers, rows: &Rows<'_>) -> bool {
    let mut integers = Vec::new();
    let mut buffer = Vec::new();
    for rows in rows.chunks(ROWS_PER_READ) {
        buffer.resize(rows.len(), 0.0);
        numbers.read(&rows, &mut buffer);
        if !buffer.iter().all(|number| number.fract() == 0.0) {
            return false;
        }
        integers.extend(buffer.iter().zip(rows.iter()).map(|(&number, row)| {
            match (number.abs() >= MIN_INEXACT_INTEGER).then(|| numbers.value(row)) {
                None => number as i64,
                Some(Value::Int(exact)) => exact,
                Some(_) => number.to_bits() as i64,
            }
        }));
    }
    integers.sort_unstable();
    integers.windows(2).all(|pair| pair[0] != pair[1])
}

pub(super) fn note(name: &str, reason: &str) -> Note {
    let message = format!(
        "column {} {reason}, so it is taken as an identifier and not used. To use it, give it a role \
         (--role, or roles=)",
        quoted(name)
    );
    Note::new("identifier", message).with_column(name)
}
