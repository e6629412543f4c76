//! Infers the role and the levels of one column.

use std::borrow::Cow;
use std::collections::HashSet;

use tabmill_base::text::{count, listed, quoted};
use tabmill_base::{Error, Note, Result};

use super::{ColumnSchema, Role, identifier, large, ordered};
use crate::spelling::{self, Kind, TwoPartTime};
use crate::{Coded, Column, Data, Label, Origin, Rows};

/// Up to this many distinct numbers beside words are a scale such as `1, 2, 3+`, not a quantity.
const MAX_SCALE_STEPS: usize = 10;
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
        && !(declared.is_some() && ColumnProfile::of(coded, rows).has_only(&[Number]))
    {
        return Ok((ColumnSchema { order, ..ColumnSchema::numeric(name.to_owned()) }, None));
    }
    let as_identifier = || identifier::by_name(column, rows).map(|note| (Role::Id, Some(note)));
    let (role, mut note) =
        match (declared.map(|role| (role, None)).or_else(as_identifier), column.data()) {
            (Some(decided), _) => decided,
            (None, Data::Numbers(numbers)) => {
                let cells = rows.iter().map(|row| numbers.value(row));
                let codes =
                    large::occur_in(&**numbers, rows).then(|| large::role(name, cells, rows.len()));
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
        levels = present(&coded, rows).map(|(label, ..)| level(label).into_owned()).collect();
        levels.sort_unstable();
        levels.dedup();
        note = note.or_else(|| similar_levels_note(name, &levels));
        let has_na =
            coded.origin == Origin::FileWithNa && levels.iter().any(|level| level == spelling::NA);
        note = note.or_else(|| has_na.then(|| na_level_note(name)));
    } else if let Data::Coded(coded) = column.data()
        && matches!(declared, Some(Role::Numeric | Role::Datetime))
    {
        (missing_words, note) = ColumnProfile::of(coded, rows)
            .with_durations(role == Role::Numeric)
            .unparsed_words(name, role)?;
    }
    Ok((
        ColumnSchema { role, levels, missing_words, ..ColumnSchema::numeric(name.to_owned()) },
        note,
    ))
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
    let labels: Vec<&Label> = present(coded, rows).map(|(label, ..)| label).collect();
    (labels.len() > MAX_SCALE_STEPS && labels.iter().all(is_date)).then(|| {
        let message = format!(
            "column {} seems to have dates, such as {}, in a form that cannot be read. To use them \
             as dates, write them as 2024-12-31",
            quoted(column),
            quoted(labels[0])
        );
        Note::new("unread_dates", message).about(column)
    })
}

/// Levels that differ only in case are kept apart, since case may matter, but are often typos.
fn similar_levels_note(column: &str, levels: &[String]) -> Option<Note> {
    let [first, second] = spelling::similar_pair(levels.iter().map(String::as_str))?;
    let message = format!(
        "column {} has levels that differ only in case or spaces, such as {} and {}. They are kept \
         apart; write them alike if they are the same",
        quoted(column),
        quoted(first),
        quoted(second)
    );
    Some(Note::new("similar_levels", message).about(column))
}

fn na_level_note(column: &str) -> Note {
    let message = format!(
        "column {} has the level \"NA\". If that is a missing value, say missing=NA (--read, or read=)",
        quoted(column)
    );
    Note::new("na_as_level", message).about(column)
}

pub(super) fn level(label: &Label) -> Cow<'_, str> {
    label.text().map_or_else(|| label.level().into(), spelling::composed)
}

/// The labels that occur in `rows` and are not missing values.
pub(super) fn present<'c>(
    coded: &'c Coded,
    rows: &Rows<'_>,
) -> impl Iterator<Item = (&'c Label, usize, usize)> + use<'c> {
    let is_missing = |label: &Label| label.text().is_some_and(|text| coded.origin.is_missing(text));
    let used = coded.used(rows).into_iter().map(|(code, count)| (&coded.labels[code], code, count));
    used.filter(move |(label, ..)| !is_missing(label))
}
/// What a label can be parsed as.
#[derive(Clone, Copy, PartialEq)]
enum CellType {
    Missing,
    Number,
    Bool,
    Code,
    Date,
    /// Such as `<1`, which is a number only among many.
    Bound,
    /// Such as `49:59`, which is a number unless the column may hold ratios.
    Duration,
    /// Such as `2024-03`, which is a date only among others.
    Period,
    Word,
}

use CellType::*;

fn cell_type(label: &Label) -> CellType {
    match label.text() {
        None => Number,
        Some(text) if spelling::is_code(text) => Code,
        Some(text) if Kind::Number.spelled(text).is_some() => Number,
        Some(text) if Kind::Date.spelled(text).is_some() => Date,
        Some(text) if spelling::is_missing_among_numbers(text) => Missing,
        Some(text) if spelling::flag(text).is_some() => Bool,
        Some(text) if TwoPartTime::parse(text).is_some() => Duration,
        Some(text) if Kind::Number.parse_lenient(text).is_some() => Bound,
        Some(text) if Kind::Date.parse_lenient(text).is_some() => Period,
        Some(_) => Word,
    }
}

/// The type and frequency of each label of a column, from which its role is decided.
struct ColumnProfile<'c> {
    coded: &'c Coded,
    rows: &'c Rows<'c>,
    label_types: Vec<(CellType, usize, usize)>,
}

impl<'c> ColumnProfile<'c> {
    fn of(coded: &'c Coded, rows: &'c Rows<'c>) -> Self {
        let label_types =
            present(coded, rows).map(|(label, code, count)| (cell_type(label), code, count));
        Self { coded, rows, label_types: label_types.collect() }
    }

    /// Makes cells such as `49:59` numbers if they `are_numbers`, and otherwise words.
    fn with_durations(mut self, are_numbers: bool) -> Self {
        for (cell_type, ..) in
            self.label_types.iter_mut().filter(|(cell_type, ..)| *cell_type == Duration)
        {
            *cell_type = if are_numbers { Number } else { Word };
        }
        self
    }

    /// Whether cells such as `49:59` are durations, and not ratios or a few among other values.
    fn has_durations(&self) -> bool {
        let texts = || self.labels(&[Number, Duration]).filter_map(Label::text);
        let times = texts().filter(|text| text.contains(':')).count();
        times * 2 > self.label_types.len()
            && spelling::duration_evidence(texts()).rules_out_ratios(times)
    }

    /// The profile of a column that has no declared role.
    fn inferred(coded: &'c Coded, rows: &'c Rows<'c>) -> Self {
        let profile = Self::of(coded, rows);
        let has_durations = profile.has_durations();
        profile.with_durations(has_durations)
    }

    fn labels(&self, types: &[CellType]) -> impl Iterator<Item = &'c Label> {
        let found = self.label_types.iter().filter(|(cell_type, ..)| types.contains(cell_type));
        found.map(|(_, code, _)| &self.coded.labels[*code])
    }

    fn count_cells(&self, types: &[CellType]) -> usize {
        self.label_types
            .iter()
            .filter(|(cell_type, ..)| types.contains(cell_type))
            .map(|(.., count)| count)
            .sum()
    }

    fn has_only(&self, types: &[CellType]) -> bool {
        self.label_types
            .iter()
            .all(|(cell_type, ..)| *cell_type == Missing || types.contains(cell_type))
    }

    fn example(&self, types: &[CellType]) -> String {
        let found = self.label_types.iter().filter(|(cell_type, ..)| types.contains(cell_type));
        let codes: HashSet<usize> = found.map(|(_, code, _)| *code).collect();
        let first = self.coded.first(self.rows, |code| codes.contains(&code));
        first
            .map(|(row, label)| format!("{} in row {}", quoted(label), row + 1))
            .unwrap_or_default()
    }

    /// Whether all cells are booleans, such as `yes` and `0`.
    fn are_booleans(&self) -> bool {
        let is_bit =
            |label: &Label| matches!(&*level(label), "0" | "1" | "0.0" | "1.0" | "true" | "false");
        let bool_words: Vec<&str> = self.labels(&[Bool]).filter_map(Label::text).collect();
        let distinct: HashSet<_> = bool_words.iter().copied().map(spelling::flag).collect();
        self.has_only(&[Bool, Number])
            && spelling::are_flags(&bool_words)
            && self.labels(&[Number]).all(is_bit)
            && (distinct.len() == 2 || bool_words.iter().any(|word| word.trim().len() > 1))
    }

    /// Whether all cells are numbers with the same unit after them, as `12 kg`.
    fn are_measurements(&self) -> bool {
        let unit = |label: &'c Label| {
            let text = label.text()?;
            let (number, unit) = text.split_at(text.find(|c: char| c.is_alphabetic() || c == '°')?);
            Kind::Number.spelled(number).map(|_| unit)
        };
        let mut units = self.labels(&[Word]).map(unit);
        self.has_only(&[Word])
            && self.label_types.len() > MAX_SCALE_STEPS
            && units.next().flatten().is_some_and(|first| units.all(|unit| unit == Some(first)))
    }

    fn role(&self, name: &str) -> Result<(Role, Option<Note>)> {
        let column = quoted(name);
        let is_typed = self.coded.origin == Origin::Typed;
        let as_categorical = |description: String| {
            let message = format!("column {column} has {description}, so it is used as categories");
            Ok((Role::Categorical, Some(Note::new("read_as_categorical", message).about(name))))
        };
        let has_only_missing_words = !self.label_types.is_empty() && self.has_only(&[]);
        if self.coded.origin == Origin::Declared || (is_typed && has_only_missing_words) {
            return Ok((Role::Categorical, None));
        }
        if self.has_only(&[Number]) {
            let value = |label: &'c Label| match label.text() {
                Some(text) => spelling::plain_value(text),
                None => Some(label.value()),
            };
            let cells = self.labels(&[Number]).filter_map(value);
            if let Some(codes) = large::role(name, cells, self.rows.len()) {
                return Ok(codes);
            }
            let has_text = self.labels(&[Number]).any(|label| label.text().is_some());
            let message = format!(
                "column {column} holds numbers as text, and is used as numbers. If they are \
                 labels, give it the role categorical (--role, or roles=)"
            );
            let note = Note::new("text_read_as_numbers", message).about(name);
            return Ok((Role::Numeric, (is_typed && has_text).then_some(note)));
        }
        if self.are_booleans() {
            return Ok((Role::Numeric, None));
        }
        if self.has_only(&[Number, Bound]) && self.labels(&[Number]).count() > MAX_SCALE_STEPS {
            return Ok((Role::Numeric, self.bounds_note(name)));
        }
        if self.has_only(&[Date, Period]) {
            return Ok((Role::Datetime, None));
        }
        if self.are_measurements() {
            return as_categorical(format!(
                "numbers with a unit, such as {}",
                self.example(&[Word])
            ));
        }
        let (main_type, other_types, description, role) =
            match self.count_cells(&[Date]) > self.count_cells(&[Number, Code]) {
                true => (Date, &[Word, Bool, Number, Code, Bound][..], "dates", Role::Datetime),
                false if self.has_only(&[Number, Bound]) => {
                    (Number, &[Bound][..], "numbers", Role::Numeric)
                }
                false => (Number, &[Word, Bool, Date, Period][..], "numbers", Role::Numeric),
            };
        let values = self.labels(&[main_type]).count();
        let words = self.labels(other_types).count();
        if values == 0 || (main_type == Number && self.count_cells(&[Code]) > 0) {
            Ok((Role::Categorical, None))
        } else if values > MAX_SCALE_STEPS && words * 10 <= values.max(30) {
            Err(Error::data(format!(
                "column {column} is mostly {description}, but has {}. Correct it, or name it with \
                 missing=WORD (--read, or read=), or give the column a role (--role, or roles=): \
                 {role} to read such words as missing, or categorical",
                self.example(other_types)
            )))
        } else if self.count_cells(&[main_type]) >= self.count_cells(other_types) {
            as_categorical(format!(
                "both {description} and words, such as {}",
                self.example(other_types)
            ))
        } else {
            Ok((Role::Categorical, None))
        }
    }

    fn bounds_note(&self, name: &str) -> Option<Note> {
        let bound =
            self.labels(&[Bound]).filter_map(Label::text).find(|text| !text.ends_with('-'))?;
        let message = format!(
            "column {} has limits among its numbers, such as {}. Each is read as a number at its \
             limit, or just beyond it",
            quoted(name),
            quoted(bound)
        );
        Some(Note::new("limits_as_numbers", message).about(name))
    }

    /// The words in a column that was declared numeric or datetime. They become missing values.
    fn unparsed_words(&self, name: &str, role: Role) -> Result<(Vec<String>, Option<Note>)> {
        let (values, unparsed, form): (&[CellType], &[CellType], _) = match role {
            Role::Datetime => (&[Date, Period], &[Word, Bool, Bound], "dates as 2024-12-31"),
            _ if self.are_booleans() || self.has_only(&[Bool]) => return Ok((Vec::new(), None)),
            _ => (&[Number, Code, Bound], &[Word, Bool, Date, Period], "numbers as 1234.5"),
        };
        let mut words: Vec<String> = self.labels(unparsed).map(Label::level).collect();
        words.sort_unstable();
        words.dedup();
        let column = quoted(name);
        let examples = listed(words.iter().take(3));
        let cells = self.count_cells(unparsed);
        if cells > 0 && self.count_cells(values) == 0 {
            return Err(Error::data(format!(
                "column {column} has the role {role}, but holds only text such as {examples}. \
                 Write {form}, or give it another role"
            )));
        }
        let note = (cells > 0).then(|| {
            let description = count(cells, "cell");
            let message = format!(
                "column {column}: read {description} of text as missing, such as {examples}"
            );
            Note::new("text_read_as_missing", message).about(name).counting(cells)
        });
        Ok((words, note))
    }
}
