//! Tables to files.

mod csv;
mod parquet;

use std::io::{self, Write};
use std::path::Path;

use tabmill_base::text::quoted;
use tabmill_base::{Context, Error, Result};

use crate::Column;

/// A kind of file that can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Comma-separated UTF-8. Unless `raw`, text that a spreadsheet would run gets an apostrophe.
    Csv {
        /// Whether text is written exactly as it is.
        raw: bool,
    },
    /// Parquet, compressed with Snappy.
    Parquet,
}

impl Format {
    /// The format that a file's extension names; CSV if it has none.
    pub fn of(path: &Path, raw: bool) -> Result<Self> {
        match path
            .extension()
            .map(|extension| extension.to_string_lossy().to_lowercase())
            .as_deref()
        {
            None | Some("csv" | "txt") => Ok(Self::Csv { raw }),
            Some("parquet") => Ok(Self::Parquet),
            Some(other) => Err(Error::parameter(format!(
                "cannot write a table with the extension {}. Use csv or parquet",
                quoted(other)
            ))),
        }
    }

    /// Writes columns of equal length.
    pub fn write(
        self,
        columns: &[Column<'_>],
        out: &mut (dyn Write + Send),
        context: &Context<'_>,
    ) -> io::Result<()> {
        match self {
            Self::Csv { raw } => csv::write(columns, raw, out, context),
            Self::Parquet => parquet::write(columns, out),
        }
    }
}
