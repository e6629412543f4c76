//! Where a command writes a table of results.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use tabmill::internal::Format;
use tabmill::internal::text::count;
use tabmill::{Note, Result};

use super::console::Console;
use crate::paths::{check_output, is_dash};

#[derive(Args)]
pub struct RowsOutput {
    /// A .csv, .tsv, .parquet, .arrow or .jsonl file to write [default: CSV on standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write CSV text as it is, even if a spreadsheet would run it as a formula
    #[arg(long)]
    no_escape: bool,
}

impl RowsOutput {
    fn path(&self) -> Option<&PathBuf> {
        self.output.as_ref().filter(|path| !is_dash(path))
    }

    /// Fails if the file cannot be written, or is one of the `inputs`.
    pub fn format<'a>(
        &self,
        inputs: impl IntoIterator<Item = &'a PathBuf>,
        console: &Console,
    ) -> Result<Format> {
        let raw = self.no_escape;
        match self.path() {
            Some(path) => check_output(path, inputs).and_then(|()| Format::of(path, raw)),
            None if console.json => Ok(Format::Json),
            None => Ok(Format::Csv { delimiter: b',', raw }),
        }
    }

    /// Returns the number of rows that `write` wrote.
    pub fn write(
        &self,
        console: &Console,
        write: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<usize>,
    ) -> Result<usize> {
        let mut rows = 0;
        let counted = |out: &mut (dyn Write + Send)| write(out).map(|written| rows = written);
        match self.path() {
            Some(path) => super::file::write(path, counted)?,
            None => console.print(counted)?,
        }
        Ok(rows)
    }

    /// Prints the `notes`, and for a file what was written.
    pub fn finish(&self, rows: usize, notes: &[Note], console: &Console) -> Result<()> {
        let Some(path) = self.path() else {
            console.notes(notes);
            return Ok(());
        };
        let json = json!({ "rows": rows, "output": path.to_string_lossy(), "notes": notes });
        console.finish(
            notes,
            &json,
            &format!("Wrote {} to {}\n", count(rows, "row"), path.display()),
        )
    }
}
