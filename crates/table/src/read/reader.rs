//! The trait that the reader of each format implements.

use serde_json::{Map, Value};
use tabmill_base::{Context, Note, Result};

use super::{Batch, ReadJob, TableBuilder, memory};
use crate::parse::NotationResolver;
use crate::{Storage, Table};

/// The number of rows that may be appended between two checks of memory.
const ROWS_PER_CHECK: usize = 1 << 14;

/// What was detected about a file.
#[derive(Clone, Debug, Default)]
pub struct Dialect {
    /// The name of its format.
    pub format: &'static str,
    /// The encoding, the delimiter and similar settings, by name.
    pub details: Map<String, Value>,
    /// Notes on what was guessed or left out.
    pub notes: Vec<Note>,
}

impl Dialect {
    pub(super) fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.details.insert(key.to_owned(), value.into());
    }
}

/// A reader of one file format.
pub(super) trait Reader {
    /// The next rows. There is always a first batch, which may have none.
    fn next(
        &mut self,
        job: &ReadJob<'_>,
        resolver: &mut NotationResolver,
        context: &Context<'_>,
    ) -> Result<Option<Batch>>;

    /// Reads all rows into one table, whose cells are kept in `storage`.
    fn whole(
        &mut self,
        job: &ReadJob<'_>,
        storage: &Storage,
        resolver: &mut NotationResolver,
        context: &Context<'_>,
    ) -> Result<Table<'static>> {
        let mut builder = TableBuilder::new([].iter(), storage);
        let mut rows = 0;
        let mut checked_rows = 0;
        while let Some(batch) = self.next(job, resolver, context)? {
            rows += batch.table.rows();
            if rows > checked_rows + ROWS_PER_CHECK {
                memory::check(0, rows)?;
                checked_rows = rows;
            }
            builder.push(batch.table.into_columns(), context)?;
        }
        builder.finish()
    }

    /// Records the format and what was detected about the file.
    fn describe(&self, dialect: &mut Dialect);

    /// Notes of the rows below the header that were not taken as data.
    fn rows_left_out(&self) -> Vec<Note> {
        Vec::new()
    }
}
