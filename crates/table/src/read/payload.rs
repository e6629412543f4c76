//! A table that arrived in memory, such as the body of a request. It is read as a file would be,
//! but its format is stated, so no archive is ever unpacked.

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchIterator};
use arrow_schema::SchemaRef;
use bytes::Bytes;
use tabmill_base::text::quoted;
use tabmill_base::{Context, Error, Result};

use super::bytes::SeekableBytes;
use super::csv::CsvReader;
use super::ipc::IpcReader;
use super::reader::Reader;
use super::text::TextReader;
use super::{Batch, Dialect, ReadAs, ReadJob};
use crate::parse::NotationResolver;
use crate::{Column, Label, Table, Value};

/// A table in memory that has not been read yet. A clone shares its bytes.
#[derive(Clone, Debug)]
pub enum Payload {
    /// Delimited text.
    Csv(Bytes),
    /// Record batches with their schema.
    Arrow(SchemaRef, Vec<RecordBatch>),
    /// Typed cells, which are read like those of JSON Lines.
    Cells(Arc<Cells>),
}

/// Columns of typed cells.
#[derive(Debug, Default)]
pub struct Cells {
    /// The number of rows.
    pub rows: usize,
    /// The name of each column.
    pub names: Vec<String>,
    /// The cells of each column.
    pub columns: Vec<CellColumn>,
}

/// The cells of one column. A row that it does not list has a missing value.
#[derive(Clone, Debug, Default)]
pub struct CellColumn {
    /// Each cell with its row.
    pub cells: Vec<(usize, Label)>,
    /// The first row that has an array or an object, which is an error if the column is needed.
    pub first_nested_row: Option<usize>,
}

impl Payload {
    pub(super) fn reader(
        self,
        job: &ReadJob<'_>,
        resolver: &mut NotationResolver,
        context: &Context<'_>,
    ) -> Result<Box<dyn Reader>> {
        Ok(match self {
            Self::Csv(bytes) => {
                let bytes = SeekableBytes::from(bytes);
                let text =
                    TextReader::new(Box::new(bytes.clone()), job.options.encoding.as_deref());
                Box::new(CsvReader::from_text(text, Some(bytes.into()), job, resolver, context)?)
            }
            Self::Arrow(schema, batches) => {
                let batches = RecordBatchIterator::new(batches.into_iter().map(Ok), schema);
                Box::new(IpcReader::new(Box::new(batches), job)?)
            }
            Self::Cells(cells) => Box::new(CellReader(Some(cells))),
        })
    }
}

/// Yields all rows as one batch.
struct CellReader(Option<Arc<Cells>>);

impl Reader for CellReader {
    fn next(
        &mut self,
        job: &ReadJob<'_>,
        _: &mut NotationResolver,
        _: &Context<'_>,
    ) -> Result<Option<Batch>> {
        let Some(cells) = self.0.take() else { return Ok(None) };
        let Cells { rows, names, columns } = &*cells;
        let mut table = Table::with_rows(*rows);
        let requests = (job.requests)(names);
        let filled_rows = |column: usize| columns[column].cells.iter().map(|cell| cell.0).collect();
        job.check_keys(names, &requests, filled_rows)?;
        for ((name, column), request) in names.iter().zip(columns).zip(requests) {
            if !request.needs_cells() {
                table.push(Column::all_missing(name, *rows))?;
                continue;
            }
            if let Some(row) = column.first_nested_row {
                return Err(Error::data(format!(
                    "column {}, row {}: an array or object is not a cell. Give a number, a string, \
                     true, false or null",
                    quoted(name),
                    row + 1
                )));
            }
            let mut values = vec![Value::Missing; *rows];
            column.cells.iter().for_each(|(row, label)| values[*row] = label.value());
            let column = Column::values(name, values);
            let is_read = request.read_as != ReadAs::NameOnly;
            table.push(if is_read { job.mask_missing(column) } else { column })?;
        }
        Ok(Some(table.into()))
    }

    fn describe(&self, dialect: &mut Dialect) {
        dialect.format = "json";
    }
}
