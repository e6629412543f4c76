use std::borrow::Cow;
use std::io::{self, Write};

use tabmill_base::Context;

use crate::{Column, Data, Rows, Value, spelling};

const ROWS_PER_TASK: usize = 4096;

pub(super) fn write(
    columns: &[Column<'_>],
    raw: bool,
    out: &mut dyn Write,
    context: &Context<'_>,
) -> io::Result<()> {
    let mut header = csv::Writer::from_writer(Vec::new());
    header.write_record(columns.iter().map(|column| as_text(column.name(), raw).into_owned()))?;
    out.write_all(&header.into_inner().map_err(|error| error.into_error())?)?;
    let rows = Rows::Span(0..columns.first().map_or(0, |column| column.len()));
    for batch in rows.chunks(ROWS_PER_TASK * 4 * context.threads()) {
        let pieces = context.map(batch.chunks(ROWS_PER_TASK), |rows, _| lines(columns, &rows, raw));
        pieces
            .map_err(io::Error::other)?
            .into_iter()
            .try_for_each(|piece| out.write_all(&piece?))?;
    }
    Ok(())
}

fn lines(columns: &[Column<'_>], rows: &Rows<'_>, raw: bool) -> io::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows.iter() {
        for column in columns {
            let cell: Cow<'_, str> = match (column.data(), column.value(row)) {
                (_, Value::Text(text)) => as_text(text, raw),
                (Data::Times(_), Value::Float(seconds)) => {
                    spelling::iso_time(seconds).unwrap_or_default().into()
                }
                (_, other) => {
                    other.label().map(|label| label.to_string()).unwrap_or_default().into()
                }
            };
            writer.write_field(cell.as_bytes())?;
        }
        writer.write_record(None::<&[u8]>)?;
    }
    writer.into_inner().map_err(|error| error.into_error())
}

/// A spreadsheet runs a cell that starts like a formula. A signed number is harmless.
fn as_text(text: &str, raw: bool) -> Cow<'_, str> {
    let is_formula =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    let is_number = || text.parse().is_ok_and(f64::is_finite);
    if raw || !is_formula || is_number() { text.into() } else { format!("'{text}").into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_are_disarmed_and_numbers_are_not() {
        let cells = ["=1+1", "@SUM(A1)", "-2+3", "-1.5", "a=b"];
        assert_eq!(
            cells.map(|cell| as_text(cell, false)),
            ["'=1+1", "'@SUM(A1)", "'-2+3", "-1.5", "a=b"]
        );
        assert_eq!(cells.map(|cell| as_text(cell, true)), cells);
    }
}
