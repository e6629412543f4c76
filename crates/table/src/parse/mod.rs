//! Parses the text of cells into numbers, dates, durations and booleans.
//!
//! A cell is parsed in every candidate format. The evidence of all cells is merged, and the
//! resolver then chooses one format for each column.

mod cell;
mod cursor;
pub(crate) mod date;
pub(crate) mod duration;
mod evidence;
mod kind;
mod na;
mod notation;
mod number;
mod period;
mod plain;
mod resolver;
mod text;
mod thousands;
mod two_part;
mod zone;

pub(crate) use cell::ParsedCell;
pub use date::unambiguous_seconds;
pub(crate) use evidence::{Evidence, duration_evidence};
pub(crate) use kind::CellKind;
pub(crate) use na::MissingMarkers;
pub use notation::{DateOrder, Decimal, Notation};
pub use number::PERCENT;
pub(crate) use period::{fiscal_lead, fiscal_period_start, period_start};
pub use plain::{are_bool_words, bool_pair, is_code, parse_bool, parse_plain};
pub use resolver::NotationResolver;
pub(crate) use resolver::{TableEvidence, TrainingHints};
pub use text::{normalize, normalize_name, similar_pair, to_nfc, visit_words};
pub(crate) use thousands::{ScaleMatch, ThousandsEvidence, TrainingScale};
pub(crate) use two_part::{LeadingUnit, TwoPartTime, UnitEvidence};

pub(crate) use crate::missing::is_dash;
pub use crate::missing::{NA, is_missing, is_missing_among_numbers};
pub use crate::time::{iso_time, seconds_of_ticks};
