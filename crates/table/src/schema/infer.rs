//! The role of a column that the user did not declare, and its levels.

use std::borrow::Cow;
use std::collections::HashSet;

use tabmill_base::text::{count, listed, quoted};
use tabmill_base::{Error, Note, Result};

use super::{ColumnSchema, Role, identifier, large, ordered};
use crate::spelling::{self, Kind, TwoPartTime};
use crate::{Coded, Column, Data, Label, Origin, Rows};

/// Up to this many distinct numbers beside words are a scale such as `1, 2, 3+`, not a quantity.
const MOST_STEPS_OF_A_SCALE: usize = 10;

pub(super) fn column(
    column: &Column<'_>,
    rows: &Rows<'_>,
    declared: Option<Role>,
) -> Result<(ColumnSchema, Option<Note>)> {
    let name = column.name();
    if let (None | Some(Role::Numeric), Data::Coded(coded)) = (declared, column.data())
        && let Some(order) = ordered::levels(coded, rows)
        // Numbers that are asked for as numbers keep their values.
        && !(declared.is_some() && Looks::of(coded, rows).only(&[Number]))
    {
        return Ok((ColumnSchema { order, ..ColumnSchema::numeric(name.to_owned()) }, None));
    }
    let as_identifier = || identifier::by_name(column, rows).map(|note| (Role::Id, Some(note)));
    let (role, mut note) =
        match (declared.map(|role| (role, None)).or_else(as_identifier), column.data()) {
            (Some(known), _) => known,
            (None, Data::Numbers(numbers)) => {
                let cells = rows.iter().map(|row| numbers.value(row));
                let codes =
                    large::occur(&**numbers, rows).then(|| large::role(name, cells, rows.len()));
                codes.flatten().unwrap_or((Role::Numeric, None))
            }
            (None, Data::Times(_)) => (Role::Datetime, None),
            (None, Data::Coded(coded)) => match Looks::inferred(coded, rows).role(name)? {
                (Role::Categorical, None) => {
                    let unread = unread_dates(name, coded, rows);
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
        note = note.or_else(|| similar_levels(name, &levels));
        let has_na =
            coded.origin == Origin::FileWithNa && levels.iter().any(|level| level == spelling::NA);
        note = note.or_else(|| has_na.then(|| na_as_level(name)));
    } else if let Data::Coded(coded) = column.data()
        && matches!(declared, Some(Role::Numeric | Role::Datetime))
    {
        (missing_words, note) =
            Looks::of(coded, rows).with_durations(role == Role::Numeric).stray_words(name, role)?;
    }
    Ok((
        ColumnSchema { role, levels, missing_words, ..ColumnSchema::numeric(name.to_owned()) },
        note,
    ))
}

/// The note for labels that each have a year and a day, as `3 März 2024`, in no form that is known.
fn unread_dates(column: &str, coded: &Coded, rows: &Rows<'_>) -> Option<Note> {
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
    (labels.len() > MOST_STEPS_OF_A_SCALE && labels.iter().all(is_date)).then(|| {
        let message = format!(
            "column {} seems to have dates, such as {}, in a form that cannot be read. To use them \
             as dates, write them as 2024-12-31",
            quoted(column),
            quoted(labels[0])
        );
        Note::new("unread_dates", message).about(column)
    })
}

/// Case may carry meaning, so such levels stay apart. More often one is a slip.
fn similar_levels(column: &str, levels: &[String]) -> Option<Note> {
    let [one, other] = spelling::similar_pair(levels.iter().map(String::as_str))?;
    let message = format!(
        "column {} has levels that differ only in case or spaces, such as {} and {}. They are kept \
         apart; write them alike if they are the same",
        quoted(column),
        quoted(one),
        quoted(other)
    );
    Some(Note::new("similar_levels", message).about(column))
}

fn na_as_level(column: &str) -> Note {
    let message = format!(
        "column {} has the level \"NA\". If that is a missing value, say missing=NA (--read, or read=)",
        quoted(column)
    );
    Note::new("na_as_level", message).about(column)
}

pub(super) fn level(label: &Label) -> Cow<'_, str> {
    label.text().map_or_else(|| label.level().into(), spelling::composed)
}

/// The labels that occur in `rows` and are not gaps, each with its code and count.
pub(super) fn present<'c>(
    coded: &'c Coded,
    rows: &Rows<'_>,
) -> impl Iterator<Item = (&'c Label, usize, usize)> + use<'c> {
    let is_gap = |label: &Label| label.text().is_some_and(|text| coded.origin.is_missing(text));
    let used = coded.used(rows).into_iter().map(|(code, count)| (&coded.labels[code], code, count));
    used.filter(move |(label, ..)| !is_gap(label))
}

#[derive(Clone, Copy, PartialEq)]
enum Look {
    Gap,
    Number,
    Flag,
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

use Look::*;

fn look(label: &Label) -> Look {
    match label.text() {
        None => Number,
        Some(text) if spelling::is_code(text) => Code,
        Some(text) if Kind::Number.spelled(text).is_some() => Number,
        Some(text) if Kind::Date.spelled(text).is_some() => Date,
        Some(text) if spelling::is_missing_among_numbers(text) => Gap,
        Some(text) if spelling::flag(text).is_some() => Flag,
        Some(text) if TwoPartTime::parse(text).is_some() => Duration,
        Some(text) if Kind::Number.spelled_loosely(text).is_some() => Bound,
        Some(text) if Kind::Date.spelled_loosely(text).is_some() => Period,
        Some(_) => Word,
    }
}

/// What each label of a column looks like, with its code and count.
struct Looks<'c> {
    coded: &'c Coded,
    rows: &'c Rows<'c>,
    looks: Vec<(Look, usize, usize)>,
}

impl<'c> Looks<'c> {
    fn of(coded: &'c Coded, rows: &'c Rows<'c>) -> Self {
        let looks = present(coded, rows).map(|(label, code, count)| (look(label), code, count));
        Self { coded, rows, looks: looks.collect() }
    }

    /// Makes cells such as `49:59` numbers if they `are_numbers`, and otherwise words.
    fn with_durations(mut self, are_numbers: bool) -> Self {
        for (look, ..) in self.looks.iter_mut().filter(|(look, ..)| *look == Duration) {
            *look = if are_numbers { Number } else { Word };
        }
        self
    }

    /// Whether cells such as `49:59` are durations, and not ratios or a few among other values.
    fn has_durations(&self) -> bool {
        let texts = || self.labels(&[Number, Duration]).filter_map(Label::text);
        let times = texts().filter(|text| text.contains(':')).count();
        times * 2 > self.looks.len() && spelling::duration_evidence(texts()).rules_out_ratios(times)
    }

    /// For a column that has no declared role.
    fn inferred(coded: &'c Coded, rows: &'c Rows<'c>) -> Self {
        let looks = Self::of(coded, rows);
        let has_durations = looks.has_durations();
        looks.with_durations(has_durations)
    }

    fn labels(&self, kinds: &[Look]) -> impl Iterator<Item = &'c Label> {
        let found = self.looks.iter().filter(|(look, ..)| kinds.contains(look));
        found.map(|(_, code, _)| &self.coded.labels[*code])
    }

    fn cells(&self, kinds: &[Look]) -> usize {
        self.looks.iter().filter(|(look, ..)| kinds.contains(look)).map(|(.., count)| count).sum()
    }

    fn only(&self, kinds: &[Look]) -> bool {
        self.looks.iter().all(|(look, ..)| *look == Gap || kinds.contains(look))
    }

    fn example(&self, kinds: &[Look]) -> String {
        let found = self.looks.iter().filter(|(look, ..)| kinds.contains(look));
        let codes: HashSet<usize> = found.map(|(_, code, _)| *code).collect();
        let first = self.coded.first(self.rows, |code| codes.contains(&code));
        first
            .map(|(row, label)| format!("{} in row {}", quoted(label), row + 1))
            .unwrap_or_default()
    }

    /// Whether all are answers such as `yes` and `0`.
    fn are_flags(&self) -> bool {
        let is_bit =
            |label: &Label| matches!(&*level(label), "0" | "1" | "0.0" | "1.0" | "true" | "false");
        let flags: Vec<&str> = self.labels(&[Flag]).filter_map(Label::text).collect();
        let sides: HashSet<_> = flags.iter().copied().map(spelling::flag).collect();
        self.only(&[Flag, Number])
            && spelling::are_flags(&flags)
            && self.labels(&[Number]).all(is_bit)
            && (sides.len() == 2 || flags.iter().any(|word| word.trim().len() > 1))
    }

    /// Whether all are numbers with the same word behind them, as `12 kg`.
    fn are_measures(&self) -> bool {
        let unit = |label: &'c Label| {
            let text = label.text()?;
            let (number, unit) = text.split_at(text.find(|c: char| c.is_alphabetic() || c == '°')?);
            Kind::Number.spelled(number).map(|_| unit)
        };
        let mut units = self.labels(&[Word]).map(unit);
        self.only(&[Word])
            && self.looks.len() > MOST_STEPS_OF_A_SCALE
            && units.next().flatten().is_some_and(|first| units.all(|unit| unit == Some(first)))
    }

    fn role(&self, name: &str) -> Result<(Role, Option<Note>)> {
        let column = quoted(name);
        let is_typed = self.coded.origin == Origin::Typed;
        let as_levels = |what: String| {
            let message = format!("column {column} has {what}, so it is used as categories");
            Ok((Role::Categorical, Some(Note::new("read_as_categorical", message).about(name))))
        };
        let is_all_gap_words = !self.looks.is_empty() && self.only(&[]);
        if self.coded.origin == Origin::Declared || (is_typed && is_all_gap_words) {
            return Ok((Role::Categorical, None));
        }
        if self.only(&[Number]) {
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
        if self.are_flags() {
            return Ok((Role::Numeric, None));
        }
        if self.only(&[Number, Bound]) && self.labels(&[Number]).count() > MOST_STEPS_OF_A_SCALE {
            return Ok((Role::Numeric, self.bounds(name)));
        }
        if self.only(&[Date, Period]) {
            return Ok((Role::Datetime, None));
        }
        if self.are_measures() {
            return as_levels(format!("numbers with a unit, such as {}", self.example(&[Word])));
        }
        let (main, others, what, role) = match self.cells(&[Date]) > self.cells(&[Number, Code]) {
            true => (Date, &[Word, Flag, Number, Code, Bound][..], "dates", Role::Datetime),
            false if self.only(&[Number, Bound]) => {
                (Number, &[Bound][..], "numbers", Role::Numeric)
            }
            false => (Number, &[Word, Flag, Date, Period][..], "numbers", Role::Numeric),
        };
        let values = self.labels(&[main]).count();
        let words = self.labels(others).count();
        if values == 0 || (main == Number && self.cells(&[Code]) > 0) {
            Ok((Role::Categorical, None))
        } else if values > MOST_STEPS_OF_A_SCALE && words * 10 <= values.max(30) {
            Err(Error::data(format!(
                "column {column} is mostly {what}, but has {}. Correct it, or name it with \
                 missing=WORD (--read, or read=), or give the column a role (--role, or roles=): \
                 {role} to read such words as missing, or categorical",
                self.example(others)
            )))
        } else if self.cells(&[main]) >= self.cells(others) {
            as_levels(format!("both {what} and words, such as {}", self.example(others)))
        } else {
            Ok((Role::Categorical, None))
        }
    }

    fn bounds(&self, name: &str) -> Option<Note> {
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

    /// The text in a column that was declared numbers or dates and spells neither.
    fn stray_words(&self, name: &str, role: Role) -> Result<(Vec<String>, Option<Note>)> {
        let (values, strays, form): (&[Look], &[Look], _) = match role {
            Role::Datetime => (&[Date, Period], &[Word, Flag, Bound], "dates as 2024-12-31"),
            _ if self.are_flags() || self.only(&[Flag]) => return Ok((Vec::new(), None)),
            _ => (&[Number, Code, Bound], &[Word, Flag, Date, Period], "numbers as 1234.5"),
        };
        let mut words: Vec<String> = self.labels(strays).map(Label::level).collect();
        words.sort_unstable();
        words.dedup();
        let column = quoted(name);
        let examples = listed(words.iter().take(3));
        let cells = self.cells(strays);
        if cells > 0 && self.cells(values) == 0 {
            return Err(Error::data(format!(
                "column {column} has the role {role}, but holds only text such as {examples}. \
                 Write {form}, or give it another role"
            )));
        }
        let note = (cells > 0).then(|| {
            let what = count(cells, "cell");
            let message =
                format!("column {column}: read {what} of text as missing, such as {examples}");
            Note::new("text_read_as_missing", message).about(name).counting(cells)
        });
        Ok((words, note))
    }
}
