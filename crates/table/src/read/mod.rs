//! Files to tables.

mod arrow;
mod csv;
mod parquet;

use std::io::Read;
use std::path::Path;

use tabmill_base::{Context, Error, Result};

use crate::Table;

/// What a reader should do with a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// Read it in whatever form is cheapest.
    Any,
    /// Keep a text file's own spelling, so that `1.50` does not become `1.5`.
    Spelling,
    /// Only its name is needed, so a type that cannot be read is no error.
    Name,
}

/// The bytes of a table, and what to call them in messages.
pub struct Source {
    name: String,
    bytes: Vec<u8>,
}

impl Source {
    /// Reads a file into memory.
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        if path.extension().is_some_and(|extension| extension == "tabmill") {
            return Err(Error::data(format!(
                "{name} is a model, not a table. Give a CSV or Parquet file in its place"
            )));
        }
        Self::new(name, std::fs::read(path))
    }

    /// Reads standard input to its end.
    pub fn standard_input() -> Result<Self> {
        let mut bytes = Vec::new();
        let outcome = std::io::stdin().lock().read_to_end(&mut bytes);
        Self::new("standard input".to_owned(), outcome.map(|_| bytes))
    }

    fn new(name: String, bytes: std::io::Result<Vec<u8>>) -> Result<Self> {
        match bytes {
            Ok(bytes) => Ok(Self { name, bytes }),
            Err(error) => Err(Error::data(format!(
                "cannot read {name}: {error}. Give the path of a CSV or Parquet file"
            ))),
        }
    }

    /// What messages call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Parses the table. Its content decides the format, not its name.
    pub fn read(
        self,
        wanted: &dyn Fn(&str) -> Wanted,
        context: &Context<'_>,
    ) -> Result<Table<'static>> {
        let table = if parquet::is_parquet(&self.bytes) {
            parquet::read(self.bytes, wanted, context)
        } else {
            csv::read(&self.bytes, wanted, context)
        };
        table.map_err(|error| error.within(&self.name))
    }
}
