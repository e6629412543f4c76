//! Dictionary-encoded columns: each cell is a code, which indexes a list of labels.

use std::fmt;
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use crate::missing::{NA, is_missing};
use crate::{Label, Numbers, Rows, Value};

const ROWS_PER_READ: usize = 1 << 14;

/// The code of each row. Any code beyond the last label is a missing value.
#[derive(Clone)]
pub enum Codes {
    /// In one array.
    Memory(Vec<u32>),
    /// As `code + 1`, with 0 for [`Coded::MISSING`]. The numbers may be on disk.
    Paged(Arc<dyn Numbers>),
    /// The codes of a sharded table, which can be counted and searched, but not visited.
    Tallied {
        /// The number of rows in all shards.
        rows: usize,
        /// One for each code.
        tallies: Vec<Tally>,
    },
}

/// Where a label first occurs in a sharded table, and how often it occurs.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Tally {
    pub(crate) first_row: usize,
    pub(crate) count: usize,
}

impl Codes {
    /// The number of rows.
    pub fn len(&self) -> usize {
        match self {
            Self::Memory(codes) => codes.len(),
            Self::Paged(numbers) => numbers.rows(),
            Self::Tallied { rows, .. } => *rows,
        }
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The code of one row. For many, [`Self::visit`] is far quicker on disk.
    pub fn at(&self, row: usize) -> u32 {
        let mut found = Coded::MISSING;
        if let Self::Tallied { tallies, .. } = self {
            return tallies
                .iter()
                .position(|tally| tally.first_row == row)
                .map_or(found, |code| code as u32);
        }
        self.visit(&Rows::Span(row..row + 1), |code| found = code);
        found
    }

    /// Visits the code of each of `rows`, in order.
    #[inline]
    pub fn visit(&self, rows: &Rows<'_>, mut visit: impl FnMut(u32)) {
        match (self, rows) {
            (Self::Memory(codes), Rows::Span(span)) => {
                codes[span.clone()].iter().copied().for_each(visit);
            }
            (Self::Memory(codes), Rows::List(list)) => {
                list.iter().for_each(|&row| visit(codes[row]));
            }
            (Self::Tallied { .. }, _) => unreachable!("a census has no rows to visit"),
            (Self::Paged(numbers), _) => {
                let mut shifted = Vec::new();
                for rows in rows.chunks(ROWS_PER_READ) {
                    shifted.resize(rows.len(), 0.0);
                    numbers.read(&rows, &mut shifted);
                    shifted.iter().for_each(|&code| visit((code as u32).wrapping_sub(1)));
                }
            }
        }
    }
}

impl From<Vec<u32>> for Codes {
    fn from(codes: Vec<u32>) -> Self {
        Self::Memory(codes)
    }
}

impl fmt::Debug for Codes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Codes({} rows)", self.len())
    }
}

/// How much a coded column's source says about its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// The source calls it categorical.
    Declared,
    /// Each cell has a type, so the text "nan" or "12" is text.
    Typed,
    /// Cells of a text file, which may be numbers, dates or missing values.
    File,
    /// Cells of a text file in which `NA` is a label, such as that of North America.
    FileWithNa,
}

impl Origin {
    /// Whether the cells are those of a text file.
    pub fn is_file(self) -> bool {
        matches!(self, Self::File | Self::FileWithNa)
    }

    /// Whether a cell with this `text` is a missing value among labels.
    pub fn is_missing(self, text: &str) -> bool {
        match self {
            Self::Declared | Self::Typed => false,
            Self::File => is_missing(text),
            Self::FileWithNa => text != NA && is_missing(text),
        }
    }
}

/// A dictionary-encoded column. Its labels may include repeated and unused ones.
#[derive(Clone, Debug)]
pub struct Coded {
    /// For each row its position in `labels`.
    pub codes: Codes,
    /// What the codes stand for.
    pub labels: Vec<Label>,
    /// Where the cells came from.
    pub origin: Origin,
    /// The order of the categories, if they have one.
    pub order: Option<Order>,
}

/// All categories from the lowest to the highest, also those that no row has. If there are none,
/// the source lost them, and the labels are in the order of their values.
pub type Order = Arc<Vec<Label>>;

/// The order of a column that is joined from two parts, either of which may lack some categories.
pub(crate) fn longer_order(first: Option<Order>, second: Option<Order>) -> Option<Order> {
    second.into_iter().chain(first).max_by_key(|order| order.len())
}

impl Coded {
    /// The default code of a missing cell.
    pub const MISSING: u32 = u32::MAX;

    /// Cells that are `codes` into `labels`.
    pub fn new(codes: impl Into<Codes>, labels: Vec<Label>, origin: Origin) -> Self {
        Self { codes: codes.into(), labels, origin, order: None }
    }

    /// Encodes cells, numbering the labels in order of first appearance.
    pub fn from_values<'v>(values: impl Iterator<Item = Value<'v>>, origin: Origin) -> Self {
        #[derive(Hash, PartialEq, Eq)]
        enum Key<'v> {
            Bool(bool),
            Int(i64),
            Float(u64),
            Text(&'v str),
        }
        let mut keys = IndexSet::<_, RandomState>::default();
        let mut labels = Vec::new();
        let code = |value: Value<'v>| {
            let (code, is_new) = keys.insert_full(match value {
                Value::Bool(boolean) => Key::Bool(boolean),
                Value::Int(integer) => Key::Int(integer),
                Value::Float(number) if !number.is_nan() => Key::Float(number.to_bits()),
                Value::Text(text) => Key::Text(text),
                _ => return Self::MISSING,
            });
            if is_new {
                labels.extend(value.label());
            }
            code as u32
        };
        let codes: Vec<u32> = values.map(code).collect();
        Self::new(codes, labels, origin)
    }

    /// The cell of one row.
    pub fn value(&self, row: usize) -> Value<'_> {
        self.labels.get(self.codes.at(row) as usize).map_or(Value::Missing, Label::value)
    }

    /// The code and the count of each label that occurs in `rows`.
    pub fn used_codes(&self, rows: &Rows<'_>) -> Vec<(usize, usize)> {
        if let Codes::Tallied { tallies, .. } = &self.codes {
            return tallies.iter().map(|tally| tally.count).enumerate().collect();
        }
        let mut counts = vec![0; self.labels.len()];
        self.codes.visit(rows, |code| {
            if let Some(count) = counts.get_mut(code as usize) {
                *count += 1;
            }
        });
        counts.into_iter().enumerate().filter(|&(_, count)| count > 0).collect()
    }

    /// The first of `rows` whose code matches, and its label.
    pub fn first(
        &self,
        rows: &Rows<'_>,
        is_match: impl Fn(usize) -> bool,
    ) -> Option<(usize, &Label)> {
        let row = self.first_row(rows, is_match).checked_sub(1)?;
        Some((row, &self.labels[self.codes.at(row) as usize]))
    }

    /// The first of `rows` whose code matches, counted from 1 as in messages, or 0 if there is
    /// none.
    pub fn first_row(&self, rows: &Rows<'_>, is_match: impl Fn(usize) -> bool) -> usize {
        let is_wanted = |code: usize| code < self.labels.len() && is_match(code);
        if let Codes::Tallied { tallies, .. } = &self.codes {
            return (0..tallies.len())
                .filter(|&code| is_match(code))
                .map(|code| tallies[code].first_row + 1)
                .min()
                .unwrap_or(0);
        }
        let find = |rows: Rows<'_>| {
            let mut codes = Vec::with_capacity(rows.len());
            self.codes.visit(&rows, |code| codes.push(code as usize));
            codes.into_iter().position(is_wanted).map(|position| rows.at(position) + 1)
        };
        rows.chunks(ROWS_PER_READ).find_map(find).unwrap_or(0)
    }
}
