//! Formats rows as CSV or TSV.

use std::borrow::Cow;
use std::io;

use csv::{Writer, WriterBuilder};

use crate::{Column, Rows, Value};

pub(super) fn header(columns: &[Column<'_>], delimiter: u8, raw: bool) -> io::Result<Vec<u8>> {
    let mut writer = writer(delimiter);
    writer.write_record(
        columns.iter().map(|column| escape_formula(column.name(), raw).into_owned()),
    )?;
    writer.into_inner().map_err(|error| error.into_error())
}

pub(super) fn lines(
    columns: &[Column<'_>],
    rows: &Rows<'_>,
    delimiter: u8,
    raw: bool,
) -> io::Result<Vec<u8>> {
    let mut writer = writer(delimiter);
    for row in rows.iter() {
        for column in columns {
            let cell: Cow<'_, str> = match column.value(row) {
                Value::Text(text) => escape_formula(text, raw),
                other => other.label().map(|label| label.to_string()).unwrap_or_default().into(),
            };
            writer.write_field(cell.as_bytes())?;
        }
        writer.write_record(None::<&[u8]>)?;
    }
    writer.into_inner().map_err(|error| error.into_error())
}

fn writer(delimiter: u8) -> Writer<Vec<u8>> {
    WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new())
}

/// Unless `raw`, puts an apostrophe before text that a spreadsheet would run as a formula.
/// A signed number is harmless, and is left as it is.
fn escape_formula(text: &str, raw: bool) -> Cow<'_, str> {
    let is_formula =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    let is_number = || text.parse().is_ok_and(f64::is_finite);
    if raw || !is_formula || is_number() { text.into() } else { format!("'{text}").into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_are_escaped_and_numbers_are_not() {
        let cells = ["=1+1", "@SUM(A1)", "-2+3", "-1.5", "a=b"];
        assert_eq!(
            cells.map(|cell| escape_formula(cell, false)),
            ["'=1+1", "'@SUM(A1)", "'-2+3", "-1.5", "a=b"]
        );
        assert_eq!(cells.map(|cell| escape_formula(cell, true)), cells);
    }
}
