//! The decimal marks and date orders that a table can have.

use serde::{Deserialize, Serialize};

use super::{CellKind, LeadingUnit};

/// The mark between the whole part of a number and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Decimal {
    /// As in `1,234.5`.
    #[serde(rename = ".")]
    Point,
    /// As in `1.234,5`.
    #[serde(rename = ",")]
    Comma,
}

/// The order of the parts of a date such as `03/04/24`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DateOrder {
    /// Day, month, year.
    Dmy,
    /// Month, day, year.
    Mdy,
    /// Year, month, day.
    Ymd,
}

/// How numbers and dates are written, as far as that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notation {
    /// The decimal mark.
    pub decimal: Option<Decimal>,
    /// The order of day, month and year.
    pub date_order: Option<DateOrder>,
    /// The unit of times such as `9:47` in the target and the like. Each feature stores its unit
    /// in the schema.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) target_unit: Option<LeadingUnit>,
}

impl Notation {
    pub(super) fn format(self, kind: CellKind) -> Option<usize> {
        match kind {
            CellKind::Number => self.decimal.map(|mark| mark as usize),
            CellKind::Date => self.date_order.map(|order| order as usize),
        }
    }
}
