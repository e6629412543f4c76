//! A batch of rows, as the readers yield it and the writers take it.

use std::collections::HashMap;

use arrow_array::ArrayRef;
use arrow_schema::FieldRef;

use crate::Table;

/// A column in its original Arrow type, so that it can be written out unchanged.
#[derive(Clone, Debug)]
pub struct ArrowColumn {
    pub(crate) field: FieldRef,
    pub(crate) array: ArrayRef,
}

/// Consecutive rows of a file.
pub struct Batch {
    /// The parsed columns.
    pub table: Table<'static>,
    /// The kept columns by name, if the format has Arrow's types.
    pub originals: HashMap<String, ArrowColumn>,
}

impl From<Table<'static>> for Batch {
    fn from(table: Table<'static>) -> Self {
        Self { table, originals: HashMap::new() }
    }
}
