//! A table as Python passes it: a path, or a list of parts.

use std::collections::HashSet;
use std::path::PathBuf;

use pyo3::prelude::*;
use tabmill::internal::text::quoted;
use tabmill::{Column, Error, Input, Table};

use super::convert::part;
use super::cuda_bins::CudaBins;
use super::part::Part;
use crate::errors::to_exception;

#[derive(FromPyObject)]
pub enum Source<'py> {
    Path(PathBuf),
    /// A table in memory: `tabmill._data.tables.Parts`.
    Parts {
        parts: Vec<Bound<'py, PyAny>>,
        unnamed: Option<usize>,
        replacing: usize,
        aliases: Vec<(String, String)>,
        bins: Option<Bound<'py, CudaBins>>,
    },
}

/// Borrows all the tables from Python, and calls `work` with them.
pub fn with_inputs<T>(
    sources: &[Source<'_>],
    work: impl FnOnce(&[Input<'_>]) -> PyResult<T>,
) -> PyResult<T> {
    let parts = sources.iter().map(Source::parts).collect::<PyResult<Vec<_>>>()?;
    let tables = sources
        .iter()
        .zip(&parts)
        .map(|(source, parts)| source.table(parts))
        .collect::<PyResult<Vec<_>>>()?;
    let inputs = sources.iter().zip(&tables).map(|(source, table)| match source {
        Source::Path(path) => Input::File(path),
        Source::Parts { .. } => Input::Table(table),
    });
    work(&inputs.collect::<Vec<_>>())
}

impl<'py> Source<'py> {
    /// Borrows the table from Python, and calls `work` with it.
    pub fn with<T>(&self, work: impl FnOnce(Input<'_>) -> PyResult<T>) -> PyResult<T> {
        with_inputs(std::slice::from_ref(self), |inputs| work(inputs[0]))
    }

    fn parts(&self) -> PyResult<Vec<Box<dyn Part + 'py>>> {
        if let Self::Parts { parts, .. } = self {
            parts.iter().map(part).collect()
        } else {
            Ok(Vec::new())
        }
    }

    /// Assembles the table from its parts. A path gives an empty table.
    fn table<'a>(&self, parts: &'a [Box<dyn Part + 'py>]) -> PyResult<Table<'a>> {
        let Self::Parts { unnamed, replacing, aliases, bins, .. } = self else {
            return Ok(Table::with_rows(0));
        };
        let columns = parts.iter().map(|part| part.columns()).collect::<PyResult<Vec<_>>>()?;
        let mut columns: Vec<Column<'_>> = columns.into_iter().flatten().collect();
        let mut added = columns.split_off(columns.len() - replacing);
        for (alias, name) in aliases {
            let original = columns.iter().find(|column| column.name() == name);
            let absent =
                || to_exception(Error::data(format!("there is no column {}", quoted(name))));
            added.push(original.ok_or_else(absent)?.to_owned().renamed(alias));
        }
        let replaced: HashSet<String> =
            added.iter().map(|column| column.name().to_owned()).collect();
        let mut columns = columns.into_iter();
        let mut table =
            Table::new(columns.by_ref().take(unnamed.unwrap_or(0))).map_err(to_exception)?;
        if let Some(bins) = bins {
            table = Table::from_bins(bins.get().binned.clone());
        } else if unnamed.is_some() {
            table = table.unnamed();
        }
        let mut named = columns.filter(|column| !replaced.contains(column.name())).chain(added);
        named.try_for_each(|column| table.push(column)).map_err(to_exception)?;
        Ok(table)
    }
}
