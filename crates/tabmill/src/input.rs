use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;
use tabmill_base::{Context, Note, Observer, Progress, Result, catch_panic};
use tabmill_table::read::{Source, Wanted};
use tabmill_table::{Declared, Role, Rows, Schema, Table};

/// Where a table is. A `&Table`, a `&Path` or a `&str` converts to it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Input<'a> {
    /// In memory.
    Table(&'a Table<'a>),
    /// In a CSV or Parquet file.
    File(&'a Path),
    /// On standard input, as CSV or Parquet.
    StandardInput,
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

impl Input<'_> {
    /// Reads the table if need be, and lends it to `work`. Errors about its content name the file.
    pub(crate) fn with<T>(
        self,
        wanted: &dyn Fn(&str) -> Wanted,
        context: &Context<'_>,
        work: impl FnOnce(&Table<'_>) -> Result<T>,
    ) -> Result<T> {
        let table = self.read(wanted, context)?;
        work(&table).map_err(|error| table.blame(error))
    }

    pub(crate) fn read(
        &self,
        wanted: &dyn Fn(&str) -> Wanted,
        context: &Context<'_>,
    ) -> Result<Loaded<'_>> {
        let open = || match *self {
            Self::File(path) => Source::open(path),
            _ => Source::standard_input(),
        };
        if let Self::Table(table) = self {
            return Ok(Loaded::Lent(table));
        }
        context.report(Progress::Stage("reading"));
        let source = open()?;
        Ok(Loaded::Read(source.name().to_owned(), source.read(wanted, context)?))
    }
}

pub(crate) enum Loaded<'a> {
    Lent(&'a Table<'a>),
    Read(String, Table<'static>),
}

impl Loaded<'_> {
    /// Puts the file's name in front of an error about its content.
    pub fn blame(&self, error: tabmill_base::Error) -> tabmill_base::Error {
        match self {
            Self::Read(name, _) if error.kind() == tabmill_base::ErrorKind::Data => {
                error.within(name)
            }
            _ => error,
        }
    }
}

impl<'a> std::ops::Deref for Loaded<'a> {
    type Target = Table<'a>;

    fn deref(&self) -> &Table<'a> {
        match self {
            Self::Lent(table) => table,
            Self::Read(_, table) => table,
        }
    }
}

/// How a column must be read to serve in a role.
pub(crate) fn wanted_as(role: Option<Role>) -> Wanted {
    match role {
        Some(Role::Categorical | Role::Id) => Wanted::Spelling,
        Some(Role::Dropped) => Wanted::Name,
        _ => Wanted::Any,
    }
}

/// How a table would be read for training.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Description {
    /// The number of rows.
    pub rows: usize,
    /// The role and summary of each column.
    pub schema: Schema,
    /// What training would note about the columns.
    pub notes: Vec<Note>,
}

/// Reads a table as training would, with `roles` in place of inferred ones.
///
/// # Errors
/// If training would refuse the file or one of its columns.
pub fn describe<'a>(
    input: impl Into<Input<'a>>,
    roles: &BTreeMap<String, Role>,
    observer: &dyn Observer,
) -> Result<Description> {
    catch_panic(|| {
        let context = Context::new(None, observer)?;
        input.into().with(&|name| wanted_as(roles.get(name).copied()), &context, |table| {
            roles.keys().try_for_each(|name| table.column(name).map(drop))?;
            let columns: Vec<_> = table.columns().iter().collect();
            let declared = Declared { roles: roles.clone(), ..Declared::default() };
            let (schema, _, notes) =
                Schema::infer(&columns, Rows::Span(0..table.rows()), &declared, &context)?;
            Ok(Description { rows: table.rows(), schema, notes })
        })
    })
}
