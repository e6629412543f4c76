//! Delimited text. A column of plain numbers is parsed here; any other keeps its text, and the
//! schema decides what that means.

use std::borrow::Cow;

use csv::{ReaderBuilder, StringRecord};
use encoding_rs::{Encoding, WINDOWS_1252};
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use tabmill_base::text::count;
use tabmill_base::{Context, Error, Result};

use super::Wanted;
use crate::{Coded, Column, Label, Origin, Table, Value, spelling};

const DELIMITERS: [u8; 4] = *b"|\t;,";

pub(super) fn read(
    bytes: &[u8],
    wanted: &dyn Fn(&str) -> Wanted,
    context: &Context<'_>,
) -> Result<Table<'static>> {
    let text = decode(bytes)?;
    let delimiter = delimiter(&text);
    let Some(Ok(header)) =
        reader(&text, delimiter).records().find(|r| !r.as_ref().is_ok_and(is_blank))
    else {
        return Err(Error::data(
            "the file is empty. A table needs a line of column names, then rows",
        ));
    };
    let names: Vec<&str> = header.iter().map(str::trim).collect();
    let start = |name: &&str| match wanted(name) {
        Wanted::Any => Builder::Wholes(Vec::new(), Vec::new()),
        Wanted::Spelling => Builder::text(),
        Wanted::Name => Builder::Skipped,
    };
    let mut builders: Vec<Builder> = names.iter().map(start).collect();
    let rows = each_row(&text, delimiter, context, |row| {
        builders.iter_mut().zip(row).for_each(|(builder, cell)| builder.push(cell.trim()));
    })?;

    // A column whose first word came after some numbers is read again, as text from the top.
    let mut again: Vec<_> =
        builders.iter_mut().enumerate().filter(|(_, b)| matches!(b, Builder::Late)).collect();
    if !again.is_empty() {
        again.iter_mut().for_each(|(_, builder)| **builder = Builder::text());
        each_row(&text, delimiter, context, |row| {
            again.iter_mut().for_each(|(column, builder)| builder.push(row[*column].trim()));
        })?;
    }
    Table::new(names.iter().zip(builders).map(|(name, builder)| builder.finish(name, rows)))
}

fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let text = match (Encoding::for_bom(bytes), str::from_utf8(bytes)) {
        (None, Ok(text)) => Cow::Borrowed(text),
        // A byte-order mark overrides the encoding that is named here.
        _ => WINDOWS_1252.decode(bytes).0,
    };
    if text.as_bytes().contains(&0) {
        return Err(Error::data(
            "this is neither text nor Parquet. Save the table as CSV or Parquet",
        ));
    }
    Ok(text)
}

fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(text.as_bytes())
}

/// The mark that cuts the first lines into equally many cells, and into the most.
fn delimiter(text: &str) -> u8 {
    let fitness = |&delimiter: &u8| {
        let records = reader(text, delimiter).into_records().flatten().take(50);
        let widths: Vec<usize> =
            records.filter(|row| !is_blank(row)).map(|row| row.len()).collect();
        let width = widths.first().copied().unwrap_or(0);
        (width > 1, widths.iter().filter(|&&other| other == width).count(), width)
    };
    DELIMITERS.into_iter().max_by_key(fitness).unwrap_or(b',')
}

/// A line of only spaces. A line of empty cells, or one `""`, is a row of gaps.
fn is_blank(row: &StringRecord) -> bool {
    row.len() == 1 && !row[0].is_empty() && row[0].trim().is_empty()
}

/// Visits the rows below the header, and counts them.
fn each_row(
    text: &str,
    delimiter: u8,
    context: &Context<'_>,
    mut visit: impl FnMut(&StringRecord),
) -> Result<usize> {
    let (mut reader, mut row) = (reader(text, delimiter), StringRecord::new());
    let (mut width, mut rows, mut last_start) = (None, 0, 0);
    while reader.read_record(&mut row).map_err(|error| Error::data(error.to_string()))? {
        last_start = row.position().map_or(0, |position| position.byte() as usize);
        match width {
            _ if is_blank(&row) => continue,
            None => width = Some(row.len()),
            Some(width) if width == row.len() => {
                if rows % 256 == 0 {
                    context.check()?;
                }
                visit(&row);
                rows += 1;
            }
            Some(width) => {
                return Err(Error::data(format!(
                    "line {} has {}, but the header has {width}. Give every row one cell for each \
                     column, and put quotes around a cell that contains {:?}",
                    line_at(text, last_start),
                    count(row.len(), "cell"),
                    char::from(delimiter)
                )));
            }
        }
    }
    if ends_inside_quotes(&text[last_start..], delimiter) {
        let line = line_at(text, last_start);
        return Err(Error::data(format!(
            "line {line} opens a quote that is never closed. Close it"
        )));
    }
    Ok(rows)
}

/// The parser takes all that follows an unclosed quote as one cell, and so would a further line.
fn ends_inside_quotes(last_row: &str, delimiter: u8) -> bool {
    let rows = |text: &str| reader(text, delimiter).into_records().count();
    rows(&format!("{last_row}\nmore")) == rows(last_row)
}

/// The line on which the row that follows `offset` starts.
fn line_at(text: &str, offset: usize) -> usize {
    let before = &text[..text.len() - text[offset..].trim_start_matches(['\r', '\n']).len()];
    1 + before.matches('\n').count().max(before.matches('\r').count())
}

enum Builder {
    /// Values, and which of them are missing.
    Wholes(Vec<i64>, Vec<bool>),
    Floats(Vec<f64>),
    Text(Vec<u32>, IndexSet<String, RandomState>),
    Late,
    Skipped,
}

impl Builder {
    fn text() -> Self {
        Self::Text(Vec::new(), IndexSet::default())
    }

    fn push(&mut self, cell: &str) {
        let number = || match spelling::plain_value(cell) {
            Some(Value::Missing) => spelling::is_missing(cell).then_some(Value::Missing),
            Some(Value::Bool(_)) => None,
            number => number.filter(|_| !spelling::is_code(cell)),
        };
        match self {
            Self::Late | Self::Skipped => {}
            Self::Text(codes, cells) => {
                let known = cells.get_index_of(cell);
                codes.push(known.unwrap_or_else(|| cells.insert_full(cell.to_owned()).0) as u32);
            }
            Self::Floats(values) => match number().and_then(Value::number) {
                Some(number) => values.push(number),
                None => *self = Self::Late,
            },
            Self::Wholes(values, missing) => match number() {
                Some(Value::Float(number)) => {
                    let widen = |(&whole, &gap)| if gap { f64::NAN } else { whole as f64 };
                    *self = Self::Floats(
                        values.iter().zip(&*missing).map(widen).chain([number]).collect(),
                    );
                }
                Some(value) => {
                    values.push(if let Value::Int(whole) = value { whole } else { 0 });
                    missing.push(value == Value::Missing);
                }
                None if values.is_empty() => {
                    *self = Self::text();
                    self.push(cell);
                }
                None => *self = Self::Late,
            },
        }
    }

    fn finish(self, name: &str, rows: usize) -> Column<'static> {
        match self {
            Self::Wholes(values, missing) => Column::masked(name, values, Some(missing)),
            Self::Floats(values) => Column::numbers(name, values),
            Self::Text(codes, cells) => {
                let labels = cells.into_iter().map(Label::Text).collect();
                Column::coded(name, Coded::new(codes, labels, Origin::File))
            }
            Self::Late | Self::Skipped => Column::gaps(name, rows),
        }
    }
}
