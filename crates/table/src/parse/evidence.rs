//! What the cells of a column show about its format.

use super::number::{PERCENT, TIME_UNIT};
use super::{CellKind, MissingMarkers, ParsedCell, ThousandsEvidence, UnitEvidence};
use crate::Value;

impl ParsedCell {
    pub fn evidence(&self) -> Evidence {
        let [first, second, _] = self.values.map(|format| format.and_then(Value::number));
        let is_ambiguous = self.may_start_with_year
            || (first.is_some() == second.is_some() && (first != second || first.is_none()));
        let depends_on_format = is_ambiguous || first.is_some() != second.is_some();
        let mut thousands = ThousandsEvidence::default();
        match self.values {
            [Some(Value::Int(integer)), Some(Value::Float(_)), _] if is_ambiguous => {
                thousands.add_marked(integer.unsigned_abs(), 0);
            }
            [Some(Value::Float(_)), Some(Value::Int(integer)), _] if is_ambiguous => {
                thousands.add_marked(integer.unsigned_abs(), 1);
            }
            [Some(Value::Int(integer)), Some(Value::Int(_)), _] => thousands.add_integer(integer),
            _ => {}
        }
        let durations = match (self.two_part_time, first) {
            (Some(time), _) => UnitEvidence::of_two_parts(time),
            (None, Some(seconds)) if self.unit == Some(TIME_UNIT) => {
                UnitEvidence::of_seconds(seconds)
            }
            _ => UnitEvidence::default(),
        };
        Evidence {
            proves: [first.is_some() && second.is_none(), second.is_some() && first.is_none()]
                .map(|proves| proves && !self.may_start_with_year),
            is_ambiguous,
            is_formatted: !self.is_plain,
            has_bare_number: self.unit.is_none() && first.or(second) != Some(0.0),
            has_zero: first.or(second) == Some(0.0),
            unit: self.unit,
            is_accounting: self.is_accounting,
            has_dotted_dates: depends_on_format && self.is_dotted_date,
            has_other_ambiguous: depends_on_format && !self.is_plain && !self.is_dotted_date,
            has_short_years: self.has_short_year,
            thousands,
            durations,
            ..Evidence::default()
        }
    }
}

/// What the times and durations among `texts` show about their unit.
pub(crate) fn duration_evidence<'t>(texts: impl Iterator<Item = &'t str>) -> UnitEvidence {
    let mut evidence = UnitEvidence::default();
    let times = texts.filter(|text| text.contains(':'));
    for cell in times.filter_map(|text| CellKind::Number.parse_lenient(text)) {
        evidence.merge(cell.evidence().durations);
    }
    evidence
}

/// Facts about the cells of a column. Merging is commutative and associative, so the result does
/// not depend on how the rows were divided among threads.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Evidence {
    /// For each format, whether some cell is valid only in that format.
    pub proves: [bool; 2],
    /// Whether some cell has a different value in each format.
    pub is_ambiguous: bool,
    pub is_formatted: bool,
    /// Whether some number other than 0 has no unit.
    pub has_bare_number: bool,
    pub has_zero: bool,
    pub unit: Option<&'static str>,
    pub has_two_units: bool,
    pub is_accounting: bool,
    /// Whether some cell is only a dash.
    pub has_dashes: bool,
    /// Among the cells that depend on the format, whether some are dates such as `31.12.2024`.
    pub has_dotted_dates: bool,
    pub has_other_ambiguous: bool,
    pub has_short_years: bool,
    pub thousands: ThousandsEvidence,
    pub durations: UnitEvidence,
    pub missing: MissingMarkers,
}

impl Evidence {
    pub fn merge(&mut self, other: Self) {
        self.proves = [0, 1].map(|format| self.proves[format] | other.proves[format]);
        self.is_ambiguous |= other.is_ambiguous;
        self.is_formatted |= other.is_formatted;
        self.has_bare_number |= other.has_bare_number;
        self.has_zero |= other.has_zero;
        self.has_two_units |=
            other.has_two_units || self.unit.zip(other.unit).is_some_and(|(a, b)| a != b);
        self.unit = self.unit.max(other.unit);
        self.is_accounting |= other.is_accounting;
        self.has_dashes |= other.has_dashes;
        self.has_dotted_dates |= other.has_dotted_dates;
        self.has_other_ambiguous |= other.has_other_ambiguous;
        self.has_short_years |= other.has_short_years;
        self.thousands.merge(other.thousands);
        self.durations.merge(other.durations);
        self.missing.merge(other.missing);
    }

    /// Whether the choice of format changes some cell's value.
    pub fn depends_on_format(&self) -> bool {
        self.is_ambiguous || self.proves.contains(&true)
    }

    /// Whether a dash stands for zero: the column is written as in accounts, and has no other zero.
    pub fn dash_is_zero(&self) -> bool {
        self.has_dashes && self.is_accounting && !self.has_zero
    }

    /// Whether the units conflict. A price may lack its currency, but `12` beside `45%` or `1:30`
    /// is ambiguous.
    pub fn mixes_units(&self) -> bool {
        self.has_two_units
            || (self.has_bare_number && matches!(self.unit, Some(PERCENT | TIME_UNIT)))
    }
}
