//! Concatenates batches of rows into one table.

use tabmill_base::{Context, Result};

use crate::{Column, ColumnBuilder, Storage, Table};

/// Columns that grow batch by batch.
pub struct TableBuilder {
    pub(super) builders: Vec<ColumnBuilder>,
    storage: Storage,
    rows: usize,
}

impl TableBuilder {
    /// Starts a table with an empty column for each name.
    pub fn new<'n>(names: impl ExactSizeIterator<Item = &'n String>, storage: &Storage) -> Self {
        let columns = names.len();
        let builders = names.map(|name| ColumnBuilder::new(name, storage, columns)).collect();
        Self { builders, storage: storage.clone(), rows: 0 }
    }

    /// Appends rows. Columns are matched by position, and new ones are missing in the earlier rows.
    pub fn push(&mut self, columns: Vec<Column<'static>>, context: &Context<'_>) -> Result<()> {
        for column in columns.iter().skip(self.builders.len()) {
            let mut builder = ColumnBuilder::new(column.name(), &self.storage, columns.len());
            builder.push(Column::all_missing("", self.rows))?;
            self.builders.push(builder);
        }
        self.rows += columns.first().map_or(0, Column::len);
        let tasks = self.builders.iter_mut().zip(columns);
        context.map(tasks, |(builder, column), _| builder.push(column))?.into_iter().collect()
    }

    /// Returns the table of all rows that were pushed.
    pub fn finish(self) -> Result<Table<'static>> {
        let columns = self.builders.into_iter().map(ColumnBuilder::finish);
        Table::new(columns.collect::<Result<Vec<_>>>()?)
    }
}
