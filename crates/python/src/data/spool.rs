//! Builds a table from batches, and keeps most of it on disk.

use std::collections::HashSet;
use std::path::PathBuf;

use pyo3::prelude::*;
use tabmill::internal::memory::parse_size;
use tabmill::internal::{ColumnBuilder, Context, Storage};
use tabmill::{Column, Error, Input, Table};

use super::source::Source;
use super::spooled::Spooled;
use crate::errors::to_exception;
use crate::signals::interruptibly;

#[pyclass(module = "tabmill._native")]
pub struct Spool {
    storage: Storage,
    columns: Vec<(String, ColumnBuilder)>,
}

#[pymethods]
impl Spool {
    #[new]
    fn new(memory: &str, directory: Option<PathBuf>) -> PyResult<Self> {
        let storage =
            parse_size(memory).and_then(|size| Storage::new(Some(size), directory.as_deref()));
        Ok(Self { storage: storage.map_err(to_exception)?, columns: Vec::new() })
    }

    /// Copies the rows of a batch, which has the columns of the first one, in any order. Numbers
    /// that will be `categorical` are coded now, so that the codes are spilled too.
    fn push(
        &mut self,
        py: Python<'_>,
        batch: Source<'_>,
        categorical: HashSet<String>,
    ) -> PyResult<()> {
        batch.with(|batch| {
            let Input::Table(batch) = batch else {
                return Err(to_exception(Error::data(
                    "it is a path. Read the file, and give its rows",
                )));
            };
            if self.columns.is_empty() {
                let start = |column: &Column<'_>| {
                    let builder =
                        ColumnBuilder::new(column.name(), &self.storage, batch.columns().len());
                    (column.name().to_owned(), builder)
                };
                self.columns = batch.columns().iter().map(start).collect();
            }
            interruptibly(py, |observer| {
                Context::new(None, observer)?.try_for_each(
                    &mut self.columns,
                    |(name, builder), _| {
                        let column = batch.column(name)?;
                        builder.push(match categorical.contains(name) {
                            true => Column::coded(&*name, column.to_coded().into_owned()),
                            false => column.to_owned(),
                        })
                    },
                )
            })
        })
    }

    fn finish(&mut self) -> PyResult<Spooled> {
        let columns = self.columns.drain(..).map(|(_, builder)| builder.finish());
        columns
            .collect::<Result<Vec<_>, _>>()
            .and_then(Table::new)
            .map(Spooled)
            .map_err(to_exception)
    }

    /// Gives the disk space back, unless a finished table still needs it.
    fn close(&mut self) {
        self.storage = Storage::default();
        self.columns = Vec::new();
    }
}
