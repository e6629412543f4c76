//! Writes tables to files, batch by batch.

mod arrow;
mod cells;
mod csv;
mod json;

use std::io::{self, Write};
use std::path::Path;

use tabmill_base::text::quoted;
use tabmill_base::{Context, Error, Result};

use crate::read::Batch;
use crate::{Column, Rows};

const ROWS_PER_TASK: usize = 4096;

/// A kind of file that can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Delimited UTF-8. Unless `raw`, text that a spreadsheet would run gets an apostrophe.
    Csv {
        /// What stands between cells.
        delimiter: u8,
        /// Whether text is written exactly as it is.
        raw: bool,
    },
    /// An object on each line.
    JsonLines,
    /// One array of objects.
    Json,
    /// Parquet, compressed with Snappy.
    Parquet,
    /// An Arrow IPC file.
    Arrow,
}

impl Format {
    /// The format that a file's extension names; CSV if it has none.
    pub fn of(path: &Path, raw: bool) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        match extension.as_str() {
            "" | "csv" | "txt" => Ok(Self::Csv { delimiter: b',', raw }),
            "tsv" => Ok(Self::Csv { delimiter: b'\t', raw }),
            "jsonl" | "ndjson" => Ok(Self::JsonLines),
            "parquet" => Ok(Self::Parquet),
            "arrow" | "feather" | "ipc" => Ok(Self::Arrow),
            other => Err(Error::parameter(format!(
                "cannot write a table with the extension {}. Use csv, tsv, parquet, arrow or jsonl",
                quoted(other)
            ))),
        }
    }

    /// Writes one or more batches that have the same columns, and returns their number of rows.
    /// Nothing is written until the first batch is ready. An error from `batches` is returned
    /// wrapped in the `io::Error`.
    pub fn write(
        self,
        batches: &mut dyn Iterator<Item = Result<Batch>>,
        out: &mut (dyn Write + Send),
        context: &Context<'_>,
    ) -> io::Result<usize> {
        if matches!(self, Self::Parquet | Self::Arrow) {
            return arrow::write(batches, self == Self::Parquet, out);
        }
        let mut written = 0;
        for (index, batch) in batches.enumerate() {
            let columns = batch.and_then(cells::formatted_columns).map_err(io::Error::other)?;
            match self {
                Self::Csv { delimiter, raw } if index == 0 => {
                    out.write_all(&csv::header(&columns, delimiter, raw)?)?;
                }
                Self::Json if index == 0 => write!(out, "[")?,
                _ => {}
            }
            let rows = Rows::Span(0..columns.first().map_or(0, Column::len));
            for block in rows.chunks(ROWS_PER_TASK * 4 * context.threads()) {
                let lines = |rows: Rows<'_>, _| match self {
                    Self::Csv { delimiter, raw } => csv::lines(&columns, &rows, delimiter, raw),
                    _ => json::lines(&columns, &rows, (self == Self::Json).then_some(written)),
                };
                let pieces = context.map(block.chunks(ROWS_PER_TASK), lines);
                pieces
                    .map_err(io::Error::other)?
                    .into_iter()
                    .try_for_each(|piece| out.write_all(&piece?))?;
            }
            written += rows.len();
        }
        if self == Self::Json {
            writeln!(out, "\n]")?;
        }
        Ok(written)
    }
}
