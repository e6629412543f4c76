//! What some cells show of the way in which their column is written.

use super::number::{CLOCK, PERCENT};
use super::{LeadingUnit, MissingSpellings, Thousands, TwoPartTime, UnitEvidence, date, number};
use crate::Value;

/// What a column of text is taken to spell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Number,
    Date,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Number, Self::Date];

    pub fn spelled(self, text: &str) -> Option<Spelled> {
        match self {
            Self::Number => number::spelled(text),
            Self::Date => date::spelled(text, date::POSIX_FIRST_YEAR),
        }
    }

    /// Also the forms that count only in a column of this kind, such as `<1` and `2024Q1`.
    pub fn spelled_loosely(self, text: &str) -> Option<Spelled> {
        self.spelled(text).or_else(|| match self {
            Self::Number => number::trailing_minus(text)
                .or_else(|| number::bound(text))
                .or_else(|| number::two_part_duration(text)),
            Self::Date => super::period_start(text).map(Spelled::of_seconds),
        })
    }
}

/// One cell, read in every way.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spelled {
    /// In the order of `Decimal` or of `DateOrder`. The third is taken only when it is asked for.
    pub ways: [Option<Value<'static>>; 3],
    pub unit: Option<&'static str>,
    /// Whether it is a number as a program writes it.
    pub is_plain: bool,
    /// Whether it is written as `(1,234)` or `1,234.50`, in a format that has a dash for zero.
    pub is_accounting: bool,
    /// Whether it is a date such as `24-03-15`, whose day above 12 proves nothing.
    pub may_start_with_year: bool,
    pub is_dotted_date: bool,
    pub has_short_year: bool,
    /// In each way, the seconds by which a time's clock is ahead of UTC, if it has a zone.
    pub offsets: [Option<i32>; 3],
    /// Whether that zone is called UTC, and so is not a local one that happens to agree with it.
    pub is_utc: bool,
    /// A time such as `9:47`, whose value depends on the unit that its column has.
    pub two_part_time: Option<TwoPartTime>,
}

impl Spelled {
    /// Seconds that are the same in every way.
    pub fn of_seconds(seconds: f64) -> Self {
        Self { ways: [Some(Value::Float(seconds)); 3], ..Self::default() }
    }

    /// Its value in `way`, in a column whose two-part times have this `unit`.
    pub fn value(&self, way: usize, unit: Option<LeadingUnit>) -> Option<Value<'static>> {
        match self.two_part_time {
            Some(time) if unit.is_some() || time.is_no_clock_time() => {
                time.seconds(unit).map(Value::Float)
            }
            _ => self.ways[way],
        }
    }

    pub fn evidence(&self) -> Evidence {
        let [first, second, _] = self.ways.map(|way| way.and_then(Value::number));
        let is_doubtful = self.may_start_with_year
            || (first.is_some() == second.is_some() && (first != second || first.is_none()));
        let depends_on_way = is_doubtful || first.is_some() != second.is_some();
        let mut thousands = Thousands::default();
        match self.ways {
            [Some(Value::Int(whole)), Some(Value::Float(_)), _] if is_doubtful => {
                thousands.add_marked(whole.unsigned_abs(), 0);
            }
            [Some(Value::Float(_)), Some(Value::Int(whole)), _] if is_doubtful => {
                thousands.add_marked(whole.unsigned_abs(), 1);
            }
            [Some(Value::Int(whole)), Some(Value::Int(_)), _] => thousands.add_whole(whole),
            _ => {}
        }
        let durations = match (self.two_part_time, first) {
            (Some(time), _) => UnitEvidence::of_two_parts(time),
            (None, Some(seconds)) if self.unit == Some(CLOCK) => UnitEvidence::of_seconds(seconds),
            _ => UnitEvidence::default(),
        };
        Evidence {
            proves: [first.is_some() && second.is_none(), second.is_some() && first.is_none()]
                .map(|proves| proves && !self.may_start_with_year),
            is_doubtful,
            has_marks: !self.is_plain,
            has_bare_number: self.unit.is_none() && first.or(second) != Some(0.0),
            has_zero: first.or(second) == Some(0.0),
            unit: self.unit,
            is_accounting: self.is_accounting,
            has_dotted_dates: depends_on_way && self.is_dotted_date,
            has_undotted: depends_on_way && !self.is_plain && !self.is_dotted_date,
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
    for cell in times.filter_map(|text| Kind::Number.spelled_loosely(text)) {
        evidence.merge(cell.evidence().durations);
    }
    evidence
}

/// The evidence of several cells is the same in whatever order and grouping it is merged.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Evidence {
    /// For each way, whether some cell can be read in no other.
    pub proves: [bool; 2],
    /// Whether some cell has another value in each way.
    pub is_doubtful: bool,
    pub has_marks: bool,
    /// Whether some number other than 0 has no unit.
    pub has_bare_number: bool,
    pub has_zero: bool,
    pub unit: Option<&'static str>,
    pub has_two_units: bool,
    pub is_accounting: bool,
    /// Whether some cell is only a dash.
    pub has_dashes: bool,
    /// Of the cells that depend on the way, whether some are dates as `31.12.2024`, and some not.
    pub has_dotted_dates: bool,
    pub has_undotted: bool,
    pub has_short_years: bool,
    pub thousands: Thousands,
    pub durations: UnitEvidence,
    pub missing: MissingSpellings,
}

impl Evidence {
    pub fn merge(&mut self, other: Self) {
        self.proves = [0, 1].map(|way| self.proves[way] | other.proves[way]);
        self.is_doubtful |= other.is_doubtful;
        self.has_marks |= other.has_marks;
        self.has_bare_number |= other.has_bare_number;
        self.has_zero |= other.has_zero;
        self.has_two_units |=
            other.has_two_units || self.unit.zip(other.unit).is_some_and(|(a, b)| a != b);
        self.unit = self.unit.max(other.unit);
        self.is_accounting |= other.is_accounting;
        self.has_dashes |= other.has_dashes;
        self.has_dotted_dates |= other.has_dotted_dates;
        self.has_undotted |= other.has_undotted;
        self.has_short_years |= other.has_short_years;
        self.thousands.merge(other.thousands);
        self.durations.merge(other.durations);
        self.missing.merge(other.missing);
    }

    /// Whether the way of reading makes any difference.
    pub fn depends_on_way(&self) -> bool {
        self.is_doubtful || self.proves.contains(&true)
    }

    /// Whether a dash stands for zero, which such a column writes in no other way.
    pub fn dash_is_zero(&self) -> bool {
        self.has_dashes && self.is_accounting && !self.has_zero
    }

    /// A price may lack its currency, but `12` beside `45%` or `1:30` has no sure meaning.
    pub fn mixes_units(&self) -> bool {
        self.has_two_units || (self.has_bare_number && matches!(self.unit, Some(PERCENT | CLOCK)))
    }
}
