//! Decides the role of a column of labels from what they can be parsed as.

use std::collections::HashSet;

use tabmill_base::text::{count, listed, quoted};
use tabmill_base::{Error, Note, Result};

use super::large_integers;
use super::levels::{LabelCount, label_counts, level};
use crate::parse::{CellKind, TwoPartTime};
use crate::{Coded, Label, Origin, Role, Rows, parse};

/// Up to this many distinct numbers beside words are a scale such as `1, 2, 3+`, not a quantity.
pub(super) const MAX_SCALE_STEPS: usize = 10;

/// What a label can be parsed as.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CellType {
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
        Some(text) if parse::is_code(text) => Code,
        Some(text) if CellKind::Number.parse(text).is_some() => Number,
        Some(text) if CellKind::Date.parse(text).is_some() => Date,
        Some(text) if parse::is_missing_among_numbers(text) => Missing,
        Some(text) if parse::parse_bool(text).is_some() => Bool,
        Some(text) if TwoPartTime::parse(text).is_some() => Duration,
        Some(text) if CellKind::Number.parse_lenient(text).is_some() => Bound,
        Some(text) if CellKind::Date.parse_lenient(text).is_some() => Period,
        Some(_) => Word,
    }
}

/// The type and frequency of each label of a column, from which its role is decided.
pub(super) struct ColumnProfile<'c> {
    coded: &'c Coded,
    rows: &'c Rows<'c>,
    label_types: Vec<(CellType, LabelCount<'c>)>,
}

impl<'c> ColumnProfile<'c> {
    pub fn of(coded: &'c Coded, rows: &'c Rows<'c>) -> Self {
        let label_types =
            label_counts(coded, rows).map(|counted| (cell_type(counted.label), counted));
        Self { coded, rows, label_types: label_types.collect() }
    }

    /// Makes cells such as `49:59` numbers if they `are_numbers`, and otherwise words.
    pub fn with_durations(mut self, are_numbers: bool) -> Self {
        for (cell_type, _) in
            self.label_types.iter_mut().filter(|(cell_type, _)| *cell_type == Duration)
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
            && parse::duration_evidence(texts()).rules_out_ratios(times)
    }

    /// The profile of a column that has no declared role.
    pub fn inferred(coded: &'c Coded, rows: &'c Rows<'c>) -> Self {
        let profile = Self::of(coded, rows);
        let has_durations = profile.has_durations();
        profile.with_durations(has_durations)
    }

    fn labels(&self, types: &[CellType]) -> impl Iterator<Item = &'c Label> {
        let found = self.label_types.iter().filter(|(cell_type, _)| types.contains(cell_type));
        found.map(|(_, counted)| counted.label)
    }

    fn count_cells(&self, types: &[CellType]) -> usize {
        self.label_types
            .iter()
            .filter(|(cell_type, _)| types.contains(cell_type))
            .map(|(_, counted)| counted.count)
            .sum()
    }

    /// Whether every label is of one of `types`, or is a missing value.
    pub fn has_only(&self, types: &[CellType]) -> bool {
        self.label_types
            .iter()
            .all(|(cell_type, _)| *cell_type == Missing || types.contains(cell_type))
    }

    /// The first cell of one of `types` with its row, for a message.
    fn example(&self, types: &[CellType]) -> String {
        let found = self.label_types.iter().filter(|(cell_type, _)| types.contains(cell_type));
        let codes: HashSet<usize> = found.map(|(_, counted)| counted.code).collect();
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
        let distinct: HashSet<_> = bool_words.iter().copied().map(parse::parse_bool).collect();
        self.has_only(&[Bool, Number])
            && parse::are_bool_words(&bool_words)
            && self.labels(&[Number]).all(is_bit)
            && (distinct.len() == 2 || bool_words.iter().any(|word| word.trim().len() > 1))
    }

    /// Whether all cells are numbers with the same unit after them, as `12 kg`.
    fn are_measurements(&self) -> bool {
        let unit = |label: &'c Label| {
            let text = label.text()?;
            let (number, unit) = text.split_at(text.find(|c: char| c.is_alphabetic() || c == '°')?);
            CellKind::Number.parse(number).map(|_| unit)
        };
        let mut units = self.labels(&[Word]).map(unit);
        self.has_only(&[Word])
            && self.label_types.len() > MAX_SCALE_STEPS
            && units.next().flatten().is_some_and(|first| units.all(|unit| unit == Some(first)))
    }

    /// The role that suits the labels. Many numbers or dates beside a few words are an error.
    pub fn role(&self, name: &str) -> Result<(Role, Option<Note>)> {
        let column = quoted(name);
        let is_typed = self.coded.origin == Origin::Typed;
        let as_categorical = |description: String| {
            let message = format!("column {column} has {description}, so it is used as categories");
            Ok((
                Role::Categorical,
                Some(Note::new("read_as_categorical", message).with_column(name)),
            ))
        };
        let has_only_missing_words = !self.label_types.is_empty() && self.has_only(&[]);
        if self.coded.origin == Origin::Declared || (is_typed && has_only_missing_words) {
            return Ok((Role::Categorical, None));
        }
        if self.has_only(&[Number]) {
            let value = |label: &'c Label| match label.text() {
                Some(text) => parse::parse_plain(text),
                None => Some(label.value()),
            };
            let cells = self.labels(&[Number]).filter_map(value);
            if let Some(codes) = large_integers::role(name, cells, self.rows.len()) {
                return Ok(codes);
            }
            let has_text = self.labels(&[Number]).any(|label| label.text().is_some());
            let message = format!(
                "column {column} holds numbers as text, and is used as numbers. If they are \
                 labels, give it the role categorical (--role, or roles=)"
            );
            let note = Note::new("text_read_as_numbers", message).with_column(name);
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
            "column {} has inequalities among its numbers, such as {}. Each is read as a number \
             at its bound, or just beyond it",
            quoted(name),
            quoted(bound)
        );
        Some(Note::new("limits_as_numbers", message).with_column(name))
    }

    /// The words in a column that was declared numeric or datetime. They become missing values.
    pub fn unparsed_words(&self, name: &str, role: Role) -> Result<(Vec<String>, Option<Note>)> {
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
            Note::new("text_read_as_missing", message).with_column(name).with_count(cells)
        });
        Ok((words, note))
    }
}
