//! Infers the role and the levels of one column.

use tabmill_base::text::quoted;
use tabmill_base::{Note, Result};

use super::levels::{level, present_labels};
use super::profile::{CellType, ColumnProfile, MAX_SCALE_STEPS};
use super::{identifier, large_integers, ordered};
use crate::{Coded, Column, ColumnSchema, Data, Label, Origin, Role, Rows, parse};

/// The schema of a column, without its summary, and a note if its role may surprise the user.
pub(super) fn infer_column(
    column: &Column<'_>,
    rows: &Rows<'_>,
    declared: Option<Role>,
) -> Result<(ColumnSchema, Option<Note>)> {
    let name = column.name();
    if let (None | Some(Role::Numeric), Data::Coded(coded)) = (declared, column.data())
        && let Some(order) = ordered::levels(coded, rows)
// Ordered numbers that are declared numeric keep their values instead of their ranks.
        && !(declared.is_some() && ColumnProfile::of(coded, rows).has_only(&[CellType::Number]))
    {
        return Ok((ColumnSchema { order, ..ColumnSchema::numeric(name.to_owned()) }, None));
    }
    let as_identifier = || identifier::by_name(column, rows).map(|note| (Role::Id, Some(note)));
    let (role, mut note) =
        match (declared.map(|role| (role, None)).or_else(as_identifier), column.data()) {
            (Some(decided), _) => decided,
            (None, Data::Numbers(numbers)) => {
                let cells = rows.iter().map(|row| numbers.value(row));
                let codes = large_integers::occur_in(&**numbers, rows)
                    .then(|| large_integers::role(name, cells, rows.len()));
                codes.flatten().unwrap_or((Role::Numeric, None))
            }
            (None, Data::Times(_)) => (Role::Datetime, None),
            (None, Data::Coded(coded)) => match ColumnProfile::inferred(coded, rows).role(name)? {
                (Role::Categorical, None) => {
                    let unread = unread_dates_note(name, coded, rows);
                    match identifier::by_cells(name, coded, rows) {
                        Some(note) => (Role::Id, unread.or(Some(note))),
                        None => (Role::Categorical, unread),
                    }
                }
                found => found,
            },
        };
    let mut levels = Vec::new();
    let mut missing_words = Vec::new();
    if role == Role::Categorical {
        let coded = column.to_coded();
        levels = present_labels(&coded, rows).map(|label| level(label).into_owned()).collect();
        levels.sort_unstable();
        levels.dedup();
        note = note.or_else(|| similar_levels_note(name, &levels));
        let has_na =
            coded.origin == Origin::FileWithNa && levels.iter().any(|level| level == parse::NA);
        note = note.or_else(|| has_na.then(|| na_level_note(name)));
    } else if let Data::Coded(coded) = column.data()
        && matches!(declared, Some(Role::Numeric | Role::Datetime))
    {
        (missing_words, note) = ColumnProfile::of(coded, rows)
            .with_durations(role == Role::Numeric)
            .unparsed_words(name, role)?;
    }
    let is_boolean = role == Role::Numeric && is_boolean(column, rows);
    let schema = ColumnSchema::numeric(name.to_owned());
    Ok((ColumnSchema { role, levels, missing_words, is_boolean, ..schema }, note))
}

/// Whether a numeric column holds booleans, or words for them.
fn is_boolean(column: &Column<'_>, rows: &Rows<'_>) -> bool {
    let is_truth_value = |label: &Label| {
        matches!(label, Label::Bool(_))
            || label.text().is_some_and(|text| {
                text.contains(char::is_alphabetic) && parse::parse_bool(text).is_some()
            })
    };
    match column.data() {
        Data::Coded(coded) => {
            let mut labels = present_labels(coded, rows).peekable();
            labels.peek().is_some() && labels.all(is_truth_value)
        }
        _ => rows
            .iter()
            .find_map(|row| column.value(row).label())
            .as_ref()
            .is_some_and(is_truth_value),
    }
}

/// The note for labels that each have a year and a day, as `3 März 2024`, in an unknown format.
fn unread_dates_note(column: &str, coded: &Coded, rows: &Rows<'_>) -> Option<Note> {
    let is_date = |label: &&Label| {
        let text = label.text().filter(|text| text.len() <= 48).unwrap_or_default();
        let numbers = || text.split(|c: char| !c.is_ascii_digit());
        let has = |digits, range: std::ops::RangeInclusive<u16>| {
            numbers()
                .any(|part| part.len() <= digits && part.parse().is_ok_and(|n| range.contains(&n)))
        };
        has(4, 1900..=2100) && has(2, 1..=31) && numbers().all(|part| part.len() != 3)
    };
    let labels: Vec<&Label> = present_labels(coded, rows).collect();
    (labels.len() > MAX_SCALE_STEPS && labels.iter().all(is_date)).then(|| {
        let message = format!(
            "column {} seems to have dates, such as {}, in a form that cannot be read. To use them \
             as dates, write them as 2024-12-31",
            quoted(column),
            quoted(labels[0])
        );
        Note::new("unread_dates", message).with_column(column)
    })
}

/// Levels that differ only in case are kept apart, since case may matter, but are often typos.
fn similar_levels_note(column: &str, levels: &[String]) -> Option<Note> {
    let [first, second] = parse::similar_pair(levels.iter().map(String::as_str))?;
    let message = format!(
        "column {} has levels that differ only in case or spaces, such as {} and {}. They are kept \
         apart; write them alike if they are the same",
        quoted(column),
        quoted(first),
        quoted(second)
    );
    Some(Note::new("similar_levels", message).with_column(column))
}

fn na_level_note(column: &str) -> Note {
    let message = format!(
        "column {} has the level \"NA\". If that is a missing value, say missing=NA (--read, or read=)",
        quoted(column)
    );
    Note::new("na_as_level", message).with_column(column)
}
