//! Where a table is, and reading it whole or as a stream.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use tabmill_base::{Context, Error, ErrorKind, Note, Progress, Result};
use tabmill_table::parse::NotationResolver;
use tabmill_table::read::{ArrowColumn, Batches, Dialect, Payload, Source};
use tabmill_table::{Storage, Table};

use crate::data::read_plan::ReadPlan;

/// Where a table is. A `&Table`, a `&Path` or a `&str` converts to it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Input<'a> {
    /// In memory.
    Table(&'a Table<'a>),
    /// In a CSV, Parquet, Arrow, JSON Lines, Excel, ods or LIBSVM file, or a folder of Parquet
    /// files.
    File(&'a Path),
    /// On standard input, as any such file.
    StandardInput,
    /// In the body of a request.
    #[doc(hidden)]
    Payload(&'a Payload),
}

impl<'a> From<&'a Table<'a>> for Input<'a> {
    fn from(table: &'a Table<'a>) -> Self {
        Self::Table(table)
    }
}

impl<'a> From<&'a Path> for Input<'a> {
    fn from(path: &'a Path) -> Self {
        Self::File(path)
    }
}

impl<'a> From<&'a PathBuf> for Input<'a> {
    fn from(path: &'a PathBuf) -> Self {
        Self::File(path)
    }
}

impl<'a> From<&'a str> for Input<'a> {
    fn from(path: &'a str) -> Self {
        Self::File(Path::new(path))
    }
}

impl<'a> Input<'a> {
    /// Puts the file's name in front of an error about its content.
    pub(crate) fn add_context(self, error: Error) -> Error {
        match self {
            Self::File(path) if error.kind() == ErrorKind::Data => error.within(path.display()),
            Self::StandardInput if error.kind() == ErrorKind::Data => {
                error.within("standard input")
            }
            _ => error,
        }
    }

    /// The table in memory, or else its source.
    fn open(self, plan: &ReadPlan<'_>, context: &Context<'_>) -> Result<Opened<'a, Source>> {
        let source = match self {
            Self::Table(table) => return plan.check_in_memory().map(|()| Opened::Borrowed(table)),
            Self::File(path) => Source::open(path)?,
            Self::StandardInput => Source::standard_input(),
            Self::Payload(payload) => Source::from_payload(payload.clone()),
        };
        context.report(Progress::Stage("reading"));
        Ok(Opened::Owned(source))
    }

    /// All rows.
    pub(crate) fn read(
        self,
        plan: &ReadPlan<'_>,
        storage: &Storage,
        context: &Context<'_>,
    ) -> Result<LoadedTable<'a>> {
        let mut resolver = plan.resolver();
        let (table, dialect) = match self.open(plan, context)? {
            Opened::Borrowed(table) => (Opened::Borrowed(table), Dialect::default()),
            Opened::Owned(source) => plan
                .with_job(|job| source.whole(job, storage, &mut resolver, context))
                .map(|(table, dialect)| (Opened::Owned(table), dialect))
                .map_err(|error| self.add_context(error))?,
        };
        resolver.collect_votes(table.get(), |name| plan.may_vote(name));
        Ok(LoadedTable { table, resolver, dialect })
    }

    /// The rows of a file a batch at a time, or a table in memory as one batch.
    pub(crate) fn stream(self, plan: ReadPlan<'a>, context: &Context<'_>) -> Result<Stream<'a>> {
        let mut resolver = plan.resolver();
        let rest = match self.open(&plan, context)? {
            Opened::Borrowed(table) => Opened::Borrowed(table),
            Opened::Owned(source) => plan
                .with_job(|job| source.batches(job, &mut resolver, context))
                .map(Opened::Owned)
                .map_err(|error| self.add_context(error))?,
        };
        Ok(Stream { input: self, rest: Some(rest), plan, resolver, notes: Vec::new() })
    }
}

enum Opened<'a, T> {
    Borrowed(&'a Table<'a>),
    Owned(T),
}

impl Opened<'_, Table<'static>> {
    fn get(&self) -> &Table<'_> {
        match self {
            Self::Borrowed(table) => table,
            Self::Owned(table) => table,
        }
    }
}

/// A whole table, and what reading it showed.
pub(crate) struct LoadedTable<'a> {
    table: Opened<'a, Table<'static>>,
    pub resolver: NotationResolver,
    pub dialect: Dialect,
}

impl LoadedTable<'_> {
    pub fn table(&self) -> &Table<'_> {
        self.table.get()
    }
}

/// A whole table, with where it came from.
pub(crate) struct SourceTable<'a> {
    pub source: Input<'a>,
    pub loaded: LoadedTable<'a>,
}

/// A table that is being read.
pub(crate) struct Stream<'a> {
    input: Input<'a>,
    /// `None` after the last batch, or an error.
    rest: Option<Opened<'a, Batches>>,
    plan: ReadPlan<'a>,
    resolver: NotationResolver,
    notes: Vec<Note>,
}

impl Stream<'_> {
    /// Notes of the file's rows that were not taken as data. They are given once, after the last
    /// batch.
    pub fn take_notes(&mut self) -> Vec<Note> {
        std::mem::take(&mut self.notes)
    }

    /// Calls `work` with the next batch. There is always a first one, which may have no rows.
    pub fn next<T>(
        &mut self,
        context: &Context<'_>,
        work: impl FnOnce(&Table<'_>, &NotationResolver, HashMap<String, ArrowColumn>) -> Result<T>,
    ) -> Result<Option<T>> {
        let Self { input, rest, plan, resolver, notes } = self;
        let step = || {
            let (table, originals, more) = match rest.take() {
                None => return Ok(None),
                Some(Opened::Borrowed(table)) => (Opened::Borrowed(table), HashMap::new(), None),
                Some(Opened::Owned(mut batches)) => {
                    let batch = plan.with_job(|job| batches.next(job, resolver, context))?;
                    let Some(batch) = batch else {
                        *notes = batches.rows_left_out();
                        return Ok(None);
                    };
                    (Opened::Owned(batch.table), batch.originals, Some(Opened::Owned(batches)))
                }
            };
            resolver.collect_votes(table.get(), |name| plan.may_vote(name));
            let result = work(table.get(), resolver, originals)?;
            resolver.check_earlier_batches()?;
            resolver.rows_before += table.get().rows();
            *rest = more;
            Ok(Some(result))
        };
        step().map_err(|error| input.add_context(error))
    }
}
