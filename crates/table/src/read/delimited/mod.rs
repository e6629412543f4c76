//! The syntax of delimited text: rows, cells, quotes and their escapes.

mod escapes;
mod rows;

pub(super) use self::escapes::detect as detect_escape;
pub(super) use self::rows::{Row, Rows, Syntax, is_empty, row_end};
use crate::parse::CellKind;

/// The delimiters that are detected. Of two that fit equally well the later wins, since commas also
/// occur in numbers and names.
pub(super) const DELIMITERS: [u8; 4] = *b",|;\t";

/// Whether a cell is a number or a date.
pub(super) fn is_value(cell: &str) -> bool {
    CellKind::ALL.iter().any(|kind| kind.parse(cell).is_some())
}
