//! The result of parsing one cell.

use super::{LeadingUnit, TwoPartTime};
use crate::Value;

/// One cell, parsed in every candidate format.
///
/// A format is an index: of a `Decimal` for numbers, and of a `DateOrder` for dates.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ParsedCell {
    /// The value in each format that accepts the cell. The third, year first, is used only if
    /// the user asks for it.
    pub values: [Option<Value<'static>>; 3],
    pub unit: Option<&'static str>,
    /// Whether it is a number as a program writes it, with no separators or unit.
    pub is_plain: bool,
    /// Whether it is written as `(1,234)` or `1,234.50`, in a format that has a dash for zero.
    pub is_accounting: bool,
    /// Whether it is a date such as `24-03-15`, whose day above 12 proves nothing.
    pub may_start_with_year: bool,
    pub is_dotted_date: bool,
    pub has_short_year: bool,
    /// In each format, the time's offset from UTC in seconds, if it has a zone.
    pub offsets: [Option<i32>; 3],
    /// Whether that zone is called UTC, and so is not a local one that happens to agree with it.
    pub is_utc: bool,
    /// A time such as `9:47`, whose value depends on the unit that its column has.
    pub two_part_time: Option<TwoPartTime>,
}

impl ParsedCell {
    /// A time or duration that has the same value in every format.
    pub fn from_seconds(seconds: f64) -> Self {
        Self { values: [Some(Value::Float(seconds)); 3], ..Self::default() }
    }

    /// The value in `format`, in a column whose two-part times have this `unit`.
    pub fn value(&self, format: usize, unit: Option<LeadingUnit>) -> Option<Value<'static>> {
        match self.two_part_time {
            Some(time) if unit.is_some() || time.is_no_clock_time() => {
                time.seconds(unit).map(Value::Float)
            }
            _ => self.values[format],
        }
    }
}
