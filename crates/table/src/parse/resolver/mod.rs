//! Decides the decimal mark and the date order of each column of one table.
//!
//! A column that proves a format votes for it. An ambiguous column follows those votes, then what
//! a model stored, and is otherwise refused.

mod choose;
mod report;
mod resolve;
mod target;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{
    CellKind, DateOrder, Evidence, LeadingUnit, MissingMarkers, Notation, TrainingScale, is_code,
    normalize_name,
};
use crate::missing::is_missing_among_numbers;

/// What a table as a whole shows about its notation.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TableEvidence {
    /// For numbers and for dates, the formats that some column proves.
    pub proven: [[bool; 2]; 2],
    /// The formats that some column of dates such as `31.12.2024` proves.
    proven_by_dotted: [bool; 2],
    /// Semicolons are the delimiter where commas are decimal marks, so `1.234` may have thousands.
    pub has_semicolons: bool,
    /// With commas as the delimiter, the decimal mark is a point unless a column proves otherwise.
    pub has_commas: bool,
    /// A spreadsheet's numbers are rendered in plain form, which says nothing about its text cells.
    pub has_typed_numbers: bool,
    /// How the columns of numbers and dates write a missing value.
    pub missing: MissingMarkers,
}

/// The format that was chosen for a column, with the evidence of all its batches so far.
#[derive(Clone, Copy)]
struct ColumnFormat {
    kind: CellKind,
    format: usize,
    evidence: Evidence,
}

/// What a model's features were like in training, by their normalized names.
#[derive(Clone, Default)]
pub(crate) struct TrainingHints {
    pub scales: HashMap<String, TrainingScale>,
    pub dotted_orders: HashMap<String, DateOrder>,
}

/// Chooses the format of each column of one table. Later batches keep a column's format.
#[derive(Default)]
pub struct NotationResolver {
    requested: Notation,
    stored: Notation,
    pub(crate) hints: Arc<TrainingHints>,
    /// Whether the table is read for a model, so that no column can be given another role.
    pub has_fixed_roles: bool,
    pub(crate) table_evidence: TableEvidence,
    columns: Mutex<HashMap<String, ColumnFormat>>,
    /// The unit of the two-part times of each column that [`Self::to_plain_numbers`] converted.
    target_units: Mutex<Vec<(String, Option<LeadingUnit>)>>,
    /// The rows in earlier batches, since messages count from the top of the file.
    pub rows_before: usize,
}

impl NotationResolver {
    /// `requested` comes from the user. `stored` comes from a model, and decides only ambiguous
    /// cases.
    pub fn new(requested: Notation, stored: Notation) -> Self {
        Self { requested, stored, ..Self::default() }
    }

    /// Says how large a target's numbers were in training, by some sorted `quantiles` that include
    /// both ends. That decides whether `17.000` has thousands.
    pub fn add_scale(&mut self, name: &str, quantiles: &[f64]) {
        if let [min, .., max] = *quantiles {
            let scale = TrainingScale::new(min, max, quantiles);
            Arc::make_mut(&mut self.hints).scales.insert(normalize_name(name), scale);
        }
    }

    /// A copy with the evidence of the table, but no column's format.
    pub(crate) fn without_columns(&self) -> Self {
        Self { table_evidence: self.table_evidence, ..Self::new(self.requested, self.stored) }
    }

    pub(crate) fn vote_cells<'c>(&mut self, cells: impl Iterator<Item = &'c str> + Clone) {
        if let Some((kind, evidence)) = Self::common_kind(cells) {
            self.vote(kind, evidence);
        }
    }

    /// The kind that all `cells` can be parsed as, missing values aside, with their evidence.
    pub(crate) fn common_kind<'c>(
        cells: impl Iterator<Item = &'c str> + Clone,
    ) -> Option<(CellKind, Evidence)> {
        CellKind::ALL.into_iter().find_map(|kind| {
            let mut evidence = Evidence::default();
            for cell in cells.clone().filter(|cell| !is_missing_among_numbers(cell)) {
                evidence.merge(kind.parse(cell).filter(|_| !is_code(cell))?.evidence());
            }
            Some((kind, evidence))
        })
    }

    /// Records the format that a column with this `evidence` proves, if any.
    pub(crate) fn vote(&mut self, kind: CellKind, evidence: Evidence) {
        let [first, second] = evidence.proves;
        if first != second && (evidence.is_formatted || !self.table_evidence.has_typed_numbers) {
            self.table_evidence.proven[kind as usize][usize::from(second)] = true;
            self.table_evidence.proven_by_dotted[usize::from(second)] |= evidence.has_dotted_dates;
        }
    }

    fn columns(&self) -> MutexGuard<'_, HashMap<String, ColumnFormat>> {
        self.columns.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The evidence of a column's cells so far.
    pub(crate) fn evidence(&self, name: &str) -> Evidence {
        self.columns().get(name).map(|column| column.evidence).unwrap_or_default()
    }

    /// The number of a row of this batch in messages, counted from 1 at the top of the file.
    pub fn row_number(&self, row: usize) -> usize {
        self.rows_before + row + 1
    }
}

/// The first two formats of each [`CellKind`], for messages.
const FORMAT_NAMES: [[&str; 2]; 2] =
    [["a decimal point", "a decimal comma"], ["the day first", "the month first"]];
/// The option that sets the format of each [`CellKind`].
const FORMAT_HINTS: [&str; 2] =
    ["decimal=. or decimal=, (--read, or read=)", "date_order=dmy, mdy or ymd (--read, or read=)"];
