//! Formats rows as JSON objects.

use std::io;

use serde::{Serialize, Serializer};

use super::cells::cell;
use crate::{Column, Rows};

/// Formats each row as an object. `rows_before` is `None` for JSON Lines. For a JSON array it is
/// the number of rows in earlier batches, which decides where commas go.
pub(super) fn lines(
    columns: &[Column<'_>],
    rows: &Rows<'_>,
    rows_before: Option<usize>,
) -> io::Result<Vec<u8>> {
    let mut lines = Vec::new();
    for row in rows.iter() {
        if let Some(before) = rows_before {
            lines.extend(if before + row == 0 { "\n" } else { ",\n" }.bytes());
        }
        serde_json::to_writer(&mut lines, &Record { columns, row })?;
        lines.extend(rows_before.is_none().then_some(b'\n'));
    }
    Ok(lines)
}

struct Record<'r> {
    columns: &'r [Column<'r>],
    row: usize,
}

impl Serialize for Record<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(
            self.columns.iter().map(|column| (column.name(), cell(column, self.row).label())),
        )
    }
}
