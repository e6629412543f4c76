//! The role of a column that the user did not declare, and its levels.

use std::collections::HashSet;

use tabmill_base::text::{count, listed, quoted};
use tabmill_base::{Error, Note, Result};

use super::{ColumnSchema, Role};
use crate::{Coded, Column, Data, Label, Origin, Rows, Value, spelling};

/// With fewer rows, values may all differ by chance.
const FEWEST_ROWS_OF_AN_ID: usize = 20;
/// Up to this many distinct numbers beside words are a scale such as `1, 2, 3+`, not a quantity.
const MOST_STEPS_OF_A_SCALE: usize = 10;

pub(super) fn column(
    column: &Column<'_>,
    rows: &Rows<'_>,
    declared: Option<Role>,
) -> Result<(ColumnSchema, Option<Note>)> {
    let name = column.name();
    let (role, mut note) = match (declared, column.data()) {
        (Some(role), _) => (role, None),
        (None, _) if is_identifier(column, rows) => (Role::Id, Some(identifier_note(name))),
        (None, Data::Numbers(_)) => (Role::Numeric, None),
        (None, Data::Times(_)) => (Role::Datetime, None),
        (None, Data::Coded(coded)) => match role_of_cells(name, coded, rows)? {
            (Role::Categorical, None) if never_repeats(coded, rows) => {
                (Role::Id, Some(identifier_note(name)))
            }
            found => found,
        },
    };
    let (mut levels, mut missing_words) = (Vec::new(), Vec::new());
    if role == Role::Categorical {
        let coded = column.to_coded();
        levels = present(&coded, rows).map(|(label, ..)| label.level()).collect();
        levels.sort_unstable();
        levels.dedup();
    } else if let (Role::Numeric, Data::Coded(coded)) = (role, column.data()) {
        (missing_words, note) = words_among_numbers(name, coded, rows)?;
    }
    Ok((
        ColumnSchema {
            name: name.to_owned(),
            role,
            levels,
            missing_words,
            summary: None,
            metadata: None,
        },
        note,
    ))
}

/// The labels that occur in `rows` and are not gaps, each with its code and count.
fn present<'c>(
    coded: &'c Coded,
    rows: &Rows<'_>,
) -> impl Iterator<Item = (&'c Label, usize, usize)> {
    let is_gap = |label: &Label| match label {
        Label::Text(text) => coded.origin == Origin::File && spelling::is_missing(text),
        _ => false,
    };
    let used = coded.used(rows).into_iter().map(|(code, count)| (&coded.labels[code], code, count));
    used.filter(move |(label, ..)| !is_gap(label))
}

#[derive(Clone, Copy, PartialEq)]
enum Look {
    Gap,
    Number,
    Code,
    Date,
    LocalDate,
    DressedNumber,
    Word,
}

fn look(label: &Label, origin: Origin) -> Look {
    let Label::Text(text) = label else { return Look::Number };
    match spelling::plain_value(text) {
        _ if spelling::seconds(text).is_some() => Look::Date,
        _ if spelling::is_local_date(text) => Look::LocalDate,
        _ if origin != Origin::File => Look::Word,
        _ if spelling::is_code(text) => Look::Code,
        Some(Value::Missing) => Look::Gap,
        Some(_) => Look::Number,
        None if spelling::is_dressed_number(text) => Look::DressedNumber,
        None => Look::Word,
    }
}

fn role_of_cells(name: &str, coded: &Coded, rows: &Rows<'_>) -> Result<(Role, Option<Note>)> {
    use Look::*;
    if coded.origin == Origin::Declared {
        return Ok((Role::Categorical, None));
    }
    let looks = present(coded, rows).map(|(label, code, n)| (look(label, coded.origin), code, n));
    let looks: Vec<_> = looks.filter(|(look, ..)| *look != Gap).collect();
    let of = |kinds: &'static [Look]| looks.iter().filter(move |(look, ..)| kinds.contains(look));
    let only = |kinds| of(kinds).count() == looks.len();
    let cells = |kinds| of(kinds).map(|(.., count)| count).sum::<usize>();
    let example = |kinds| {
        let codes: HashSet<usize> = of(kinds).map(|(_, code, _)| *code).collect();
        let row = coded.first_row(rows, |code| codes.contains(&code));
        format!("{} in row {row}", quoted(&coded.labels[coded.codes.at(row - 1) as usize]))
    };
    let column = quoted(name);
    let as_levels = |what: String| {
        let message = format!("column {column} has {what}, so it is used as categories");
        Ok((Role::Categorical, Some(Note::new("read_as_categorical", message).about(name))))
    };
    let (numbers, words) = (of(&[Number]).count(), &[Word, DressedNumber]);

    if only(&[Number]) {
        Ok((Role::Numeric, None))
    } else if only(&[Date]) {
        Ok((Role::Datetime, None))
    } else if only(&[Date, LocalDate]) {
        as_levels(format!(
            "dates that are not written 2024-12-31, such as {}",
            example(&[LocalDate])
        ))
    } else if only(&[Number, DressedNumber]) && looks.len() > MOST_STEPS_OF_A_SCALE {
        Err(Error::data(format!(
            "column {column} has numbers with marks in them, such as {}. Write them plainly, as \
             1234.5, or give the column the role categorical (--role)",
            example(&[DressedNumber])
        )))
    } else if only(&[Number, DressedNumber]) {
        as_levels(format!("numbers with marks in them, such as {}", example(&[DressedNumber])))
    } else if cells(words) == 0 || cells(&[Code]) > 0 || numbers == 0 {
        Ok((Role::Categorical, None))
    } else if numbers > MOST_STEPS_OF_A_SCALE && of(words).count() * 10 <= numbers.max(30) {
        Err(Error::data(format!(
            "column {column} is mostly numbers, but has {}. Correct it, or give the column a role \
             (--role): numeric to read such words as missing, or categorical",
            example(words)
        )))
    } else if cells(&[Number]) >= cells(words) {
        as_levels(format!("both numbers and words, such as {}", example(words)))
    } else {
        Ok((Role::Categorical, None))
    }
}

fn words_among_numbers(
    name: &str,
    coded: &Coded,
    rows: &Rows<'_>,
) -> Result<(Vec<String>, Option<Note>)> {
    let (words, numbers): (Vec<_>, Vec<_>) = present(coded, rows).partition(
        |(label, ..)| matches!(label, Label::Text(text) if spelling::plain_value(text).is_none()),
    );
    let cells: usize = words.iter().map(|(.., count)| count).sum();
    let mut words: Vec<String> = words.iter().map(|(label, ..)| label.level()).collect();
    words.sort_unstable();
    words.dedup();
    let (column, examples) = (quoted(name), listed(words.iter().take(3)));
    if cells > 0 && numbers.is_empty() {
        return Err(Error::data(format!(
            "column {column} has the role numeric, but holds only text such as {examples}. Write \
             the numbers plainly, as 1234.5, or give it another role"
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

fn never_repeats(coded: &Coded, rows: &Rows<'_>) -> bool {
    rows.len() >= FEWEST_ROWS_OF_AN_ID && present(coded, rows).count() == rows.len() && {
        let distinct: HashSet<String> = present(coded, rows).map(|(l, ..)| l.level()).collect();
        distinct.len() == rows.len()
    }
}

/// Whole numbers that never repeat may be a quantity, so they also need a name such as `user_id`.
fn is_identifier(column: &Column<'_>, rows: &Rows<'_>) -> bool {
    let (name, lower) = (column.name(), column.name().to_lowercase());
    let is_named_so = matches!(&*lower, "" | "id" | "index" | "rownames" | "unnamed: 0")
        || ["_id", " id", ".id", "-id"].iter().any(|ending| lower.ends_with(ending))
        || ["Id", "ID"]
            .iter()
            .filter_map(|ending| name.strip_suffix(ending))
            .any(|stem| stem.ends_with(char::is_lowercase));
    let is_whole = |row| match column.value(row) {
        Value::Text(text) => text.bytes().all(|byte| byte.is_ascii_digit()),
        other => other.number().is_some_and(|number| number.fract() == 0.0),
    };
    is_named_so && rows.iter().all(is_whole) && never_repeats(&column.to_coded(), rows)
}

fn identifier_note(name: &str) -> Note {
    let message = format!(
        "column {} differs in every row, so it is taken as an identifier and not used. Give it a \
         role (--role) to use it",
        quoted(name)
    );
    Note::new("identifier", message).about(name)
}
