//! Decodes JSON rows straight into columns. Cells mean what they mean in a JSON Lines file.

use std::fmt;

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use tabmill::Label;
use tabmill_table::read::{CellColumn, Cells, to_standard_json};

use crate::error::{HttpError, HttpResult};
use crate::limits::TableLimits;

/// The digits of the smallest whole number that overflows 64 bits.
const LONG_CODE_DIGITS: usize = 20;

pub fn decode(body: &[u8], limits: TableLimits) -> HttpResult<Cells> {
    let parse = |text: &str| {
        let mut table = TableVisitor { limits, rows: 0, columns: IndexMap::new(), refusal: None };
        let mut parser = serde_json::Deserializer::from_str(text);
        let outcome = parser.deserialize_any(&mut table).and_then(|()| parser.end());
        match table.refusal {
            Some(refusal) => Ok(Err(refusal)),
            None => outcome.map(|()| {
                let (names, columns) = table.columns.into_iter().unzip();
                Ok(Cells { rows: table.rows, names, columns })
            }),
        }
    };
    parse_leniently(body, "an array of rows, such as [{\"age\": 31, \"plan\": null}]", parse)?
}

/// Also takes the `NaN` and `Infinity` that Python writes, and keeps the digits of long codes.
pub fn parse_leniently<T>(
    body: &[u8],
    expected: &str,
    parse: impl Fn(&str) -> serde_json::Result<T>,
) -> HttpResult<T> {
    let refuse = |cause: &dyn fmt::Display| {
        // The parser repeats a string that it did not expect, however long that is.
        let cause: String = cause.to_string().chars().take(300).collect();
        HttpError::bad_request(format!("the JSON cannot be read ({cause}). Send {expected}"))
    };
    let text = str::from_utf8(body).map_err(|error| refuse(&error))?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let outcome = match may_have_long_code(body) {
        true => parse(&to_standard_json(text)),
        false => parse(text).or_else(|_| parse(&to_standard_json(text))),
    };
    outcome.map_err(|error| refuse(&error))
}

fn may_have_long_code(body: &[u8]) -> bool {
    body.split(|byte| !(byte.is_ascii_digit() || *byte == b'.'))
        .any(|number| number.len() >= LONG_CODE_DIGITS && !number.contains(&b'.'))
}

/// One value of a row.
pub enum Cell<Array> {
    Null,
    Scalar(Label),
    Array(Array),
    Object,
}

impl<'de, Array: Deserialize<'de>> Deserialize<'de> for Cell<Array> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(CellVisitor(std::marker::PhantomData))
    }
}

struct CellVisitor<Array>(std::marker::PhantomData<Array>);

impl<'de, Array: Deserialize<'de>> Visitor<'de> for CellVisitor<Array> {
    type Value = Cell<Array>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a cell")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Cell::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Self::Value, E> {
        Ok(Cell::Scalar(Label::Bool(flag)))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
        Ok(Cell::Scalar(Label::Int(number)))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(Cell::Scalar(unsigned(number)))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Self::Value, E> {
        Ok(Cell::Scalar(Label::Float(number)))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Cell::Scalar(Label::Text(text.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        Array::deserialize(de::value::SeqAccessDeserializer::new(items)).map(Cell::Array)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
        IgnoredAny.visit_map(entries).map(|_| Cell::Object)
    }
}

/// As in a file, digits that overflow a signed number are a code.
pub fn unsigned(number: u64) -> Label {
    number.try_into().map_or_else(|_| Label::Text(number.to_string()), Label::Int)
}

/// Visits an array of rows, or one row.
struct TableVisitor {
    limits: TableLimits,
    rows: usize,
    columns: IndexMap<String, CellColumn>,
    /// The limit that stopped the parser.
    refusal: Option<HttpError>,
}

impl TableVisitor {
    fn stop_if_refused<E: de::Error>(&mut self, outcome: HttpResult<()>) -> Result<(), E> {
        outcome.map_err(|refusal| {
            self.refusal = Some(refusal);
            E::custom("over a limit")
        })
    }
}

impl<'de> Visitor<'de> for &mut TableVisitor {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut rows: A) -> Result<(), A::Error> {
        while rows.next_element_seed(RowVisitor(self))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, row: A) -> Result<(), A::Error> {
        RowVisitor(self).visit_map(row)
    }
}

struct RowVisitor<'t>(&'t mut TableVisitor);

impl<'de> DeserializeSeed<'de> for RowVisitor<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for RowVisitor<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "an object for row {}", self.0.rows + 1)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut cells: A) -> Result<(), A::Error> {
        let table = self.0;
        let row = table.rows;
        table.rows += 1;
        table.stop_if_refused(table.limits.check_rows(table.rows))?;
        while let Some((name, cell)) = cells.next_entry::<String, Cell<IgnoredAny>>()? {
            let column = table.columns.entry(name).or_default();
            // Of a repeated key the last value counts.
            column.cells.pop_if(|(earlier_row, _)| *earlier_row == row);
            match cell {
                Cell::Null => {}
                Cell::Scalar(label) => column.cells.push((row, label)),
                Cell::Array(_) | Cell::Object => _ = column.first_nested_row.get_or_insert(row),
            }
            table.stop_if_refused(table.limits.check_columns(table.columns.len()))?;
        }
        Ok(())
    }
}
