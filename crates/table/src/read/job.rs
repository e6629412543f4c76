//! What a caller asks of a file's columns.

use std::collections::{HashMap, HashSet};

use arrow_array::ArrayRef;
use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};

use super::{ReadOptions, arrow};
use crate::parse::{normalize_name, parse_plain};
use crate::{Coded, Column, Data, Role, Storage, Value};

/// The type as which a column is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadAs {
    /// The type that its cells suggest.
    Any,
    /// Numbers, or class labels in their original text if there are few distinct values.
    Target,
    /// Numbers.
    Number,
    /// Dates and times.
    Date,
    /// Labels. They keep a text file's original text, so that `1.50` does not become `1.5`.
    Text,
    /// Only the column's name is needed, so a type that cannot be read is no error.
    NameOnly,
}

impl ReadAs {
    /// The type that a column needs in order to serve in `role`.
    pub fn of(role: Role) -> Self {
        match role {
            Role::Numeric => Self::Number,
            Role::Datetime => Self::Date,
            Role::Categorical | Role::Text | Role::Id => Self::Text,
            Role::Dropped => Self::NameOnly,
        }
    }

    /// Whether such a column counts as evidence of the file's number and date notation.
    pub fn may_vote(self) -> bool {
        !matches!(self, Self::Text | Self::NameOnly)
    }
}

/// What the caller needs of one column.
#[derive(Clone, Copy, Debug)]
pub struct ColumnRequest {
    /// The type that the model needs.
    pub read_as: ReadAs,
    /// Whether the column is also copied to the output, unchanged.
    pub is_kept: bool,
}

impl ColumnRequest {
    pub(super) fn needs_cells(self) -> bool {
        self.is_kept || self.read_as != ReadAs::NameOnly
    }
}

impl From<ReadAs> for ColumnRequest {
    fn from(read_as: ReadAs) -> Self {
        Self { read_as, is_kept: false }
    }
}

/// How to read one file.
pub struct ReadJob<'a> {
    /// The user's `--read` options.
    pub options: &'a ReadOptions,
    /// Maps the names of the file's columns to a request for each.
    pub requests: &'a (dyn Fn(&[String]) -> Vec<ColumnRequest> + Sync),
    /// The target's name. A format without column names, such as LIBSVM, gives it to its labels.
    pub target: Option<&'a str>,
    /// The columns that a model expects. In a sparse format, one that no row mentions is zero.
    pub features: &'a [&'a str],
    /// Whether an empty row above further data is a row of missing values, so that predictions line
    /// up.
    pub keeps_empty_rows: bool,
    /// The memory that the whole run may use.
    pub budget: Option<usize>,
}

impl ReadJob<'_> {
    pub(super) fn batch_bytes(&self) -> usize {
        Storage::batch_bytes_within(self.budget)
    }

    /// Fails if some rows of JSON spell a feature's key in another way, since their cells would be
    /// ignored. `filled_rows` gives the rows in which a column has a value.
    pub(super) fn check_keys(
        &self,
        names: &[String],
        requests: &[ColumnRequest],
        filled_rows: impl Fn(usize) -> HashSet<usize>,
    ) -> Result<()> {
        let (unread, read): (Vec<usize>, Vec<usize>) =
            (0..names.len()).partition(|&column| requests[column].read_as == ReadAs::NameOnly);
        if unread.is_empty() || self.features.is_empty() {
            return Ok(());
        }
        let by_name: HashMap<String, usize> =
            read.into_iter().map(|column| (normalize_name(&names[column]), column)).collect();
        for other in unread {
            let Some(&column) = by_name.get(&normalize_name(&names[other])) else { continue };
            let [rows, other_rows] = [column, other].map(&filled_rows);
            if !rows.is_empty() && !other_rows.is_empty() && rows.is_disjoint(&other_rows) {
                return Err(Error::data(format!(
                    "some rows have the key {}, and others {}. Spell it alike in all",
                    quoted(&names[column]),
                    quoted(&names[other])
                )));
            }
        }
        Ok(())
    }

    /// Replaces the values that the user declared as missing, in a format that has typed columns.
    pub(super) fn mask_missing(&self, column: Column<'static>) -> Column<'static> {
        let words = &self.options.missing;
        if words.is_empty() {
            return column;
        }
        let numbers: Vec<f64> =
            words.iter().filter_map(|word| parse_plain(word)?.number()).collect();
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

    /// Converts an Arrow array to a column, as `request` asks.
    pub(super) fn column(
        &self,
        name: &str,
        array: &ArrayRef,
        request: ColumnRequest,
    ) -> Result<Column<'static>> {
        let all_missing = || Column::all_missing(name, array.len());
        match request.read_as {
            ReadAs::NameOnly if request.is_kept => {
                Ok(arrow::column(name, array).unwrap_or_else(|_| all_missing()))
            }
            ReadAs::NameOnly => Ok(all_missing()),
            _ => arrow::column(name, array).map(|column| self.mask_missing(column)),
        }
    }
}
