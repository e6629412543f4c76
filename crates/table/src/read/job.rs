//! What a caller needs of a file, and the batches that it gets.

use std::collections::HashMap;

use arrow_array::ArrayRef;
use arrow_schema::FieldRef;
use tabmill_base::Result;

use super::{ReadOptions, arrow};
use crate::spelling::plain_value;
use crate::{Coded, Column, Data, Role, Storage, Table, Value};

/// What a column is needed as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// Whatever its cells are.
    Any,
    /// A quantity, or else classes in their own spelling.
    Target,
    /// Numbers.
    Number,
    /// Dates and times.
    Date,
    /// Labels. They keep a text file's own spelling, so that `1.50` does not become `1.5`.
    Spelling,
    /// Only its name, so a type that cannot be read is no error.
    Name,
}

impl Wanted {
    /// What a column must be read as to serve in a role.
    pub fn of(role: Role) -> Self {
        match role {
            Role::Numeric => Self::Number,
            Role::Datetime => Self::Date,
            Role::Categorical | Role::Text | Role::Id => Self::Spelling,
            Role::Dropped => Self::Name,
        }
    }

    /// Whether such a column's notation says anything of the others'.
    pub fn may_vote(self) -> bool {
        !matches!(self, Self::Spelling | Self::Name)
    }
}

/// All that is needed of one column.
#[derive(Clone, Copy, Debug)]
pub struct Want {
    /// What the model needs.
    pub wanted: Wanted,
    /// Whether it is also to be written out again, as it came.
    pub is_kept: bool,
}

impl Want {
    pub(super) fn needs_cells(self) -> bool {
        self.is_kept || self.wanted != Wanted::Name
    }
}

impl From<Wanted> for Want {
    fn from(wanted: Wanted) -> Self {
        Self { wanted, is_kept: false }
    }
}

/// How to read one file.
pub struct Job<'a> {
    /// What the user says of it.
    pub options: &'a ReadOptions,
    /// What is needed of each column, given the names of all.
    pub wants: &'a (dyn Fn(&[String]) -> Vec<Want> + Sync),
    /// The target's name, which a format that has no names gives to its labels.
    pub target: Option<&'a str>,
    /// The columns that a model expects. In a sparse format, one that no row mentions is zero.
    pub features: &'a [&'a str],
    /// The memory that the whole run may use.
    pub budget: Option<usize>,
}

impl Job<'_> {
    pub(super) fn batch_bytes(&self) -> usize {
        Storage::batch_bytes_within(self.budget)
    }

    /// Whether the rows are read for a model to predict, and not to be trained on or scored.
    pub(super) fn is_for_prediction(&self) -> bool {
        !self.features.is_empty() && self.target.is_none()
    }

    /// The column with gaps for the cells that the user calls missing, in a format that has types.
    pub(super) fn without_missing(&self, column: Column<'static>) -> Column<'static> {
        let words = &self.options.missing;
        if words.is_empty() {
            return column;
        }
        let numbers: Vec<f64> = words.iter().filter_map(|w| plain_value(w)?.number()).collect();
        let is_missing = |cell: Value<'_>| match cell {
            Value::Text(text) => words.iter().any(|word| word == text.trim()),
            Value::Bool(_) => false,
            _ => cell.number().is_some_and(|number| numbers.contains(&number)),
        };
        let cells = (0..column.len()).map(|row| column.value(row));
        let cells = cells.map(|cell| if is_missing(cell) { Value::Missing } else { cell });
        match column.data() {
            Data::Numbers(_) => Column::values(column.name(), cells),
            Data::Coded(coded) => {
                Column::coded(column.name(), Coded::from_values(cells, coded.origin))
            }
            Data::Times(_) => column,
        }
    }

    /// An Arrow array as the column that is wanted.
    pub(super) fn column(
        &self,
        name: &str,
        array: &ArrayRef,
        want: Want,
    ) -> Result<Column<'static>> {
        let gaps = || Column::gaps(name, array.len());
        match want.wanted {
            Wanted::Name if want.is_kept => {
                Ok(arrow::column(name, array).unwrap_or_else(|_| gaps()))
            }
            Wanted::Name => Ok(gaps()),
            _ => arrow::column(name, array).map(|column| self.without_missing(column)),
        }
    }
}

/// A column as an Arrow or Parquet file had it.
#[derive(Clone, Debug)]
pub struct Original {
    pub(crate) field: FieldRef,
    pub(crate) array: ArrayRef,
}

/// Some rows of a file.
pub struct Batch {
    /// Their cells.
    pub table: Table<'static>,
    /// The kept columns by name, if the format has Arrow's types.
    pub originals: HashMap<String, Original>,
}

impl From<Table<'static>> for Batch {
    fn from(table: Table<'static>) -> Self {
        Self { table, originals: HashMap::new() }
    }
}
