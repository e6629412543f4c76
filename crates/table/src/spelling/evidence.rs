//! What some cells show of the way in which their column is written.

use super::number::{CLOCK, PERCENT};
use super::{MissingSpellings, date, number};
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
            Self::Date => date::spelled(text),
        }
    }
}

/// One cell, read in every way.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spelled {
    /// In the order of `Decimal` or of `DateOrder`. The third is taken only when it is asked for.
    pub ways: [Option<Value<'static>>; 3],
    pub unit: Option<&'static str>,
    /// Whether it is a number as a program writes it.
    pub is_plain: bool,
    /// Whether it is a date such as `24-03-15`, whose day above 12 proves nothing.
    pub may_start_with_year: bool,
}

impl Spelled {
    pub fn evidence(&self) -> Evidence {
        let [first, second, _] = self.ways.map(|way| way.and_then(Value::number));
        Evidence {
            proves: [first.is_some() && second.is_none(), second.is_some() && first.is_none()]
                .map(|proves| proves && !self.may_start_with_year),
            is_doubtful: self.may_start_with_year
                || (first.is_some() == second.is_some() && (first != second || first.is_none())),
            has_marks: !self.is_plain,
            has_bare_number: self.unit.is_none() && first.or(second) != Some(0.0),
            unit: self.unit,
            ..Evidence::default()
        }
    }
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
    pub unit: Option<&'static str>,
    pub has_two_units: bool,
    pub missing: MissingSpellings,
}

impl Evidence {
    pub fn merge(&mut self, other: Self) {
        self.proves = [0, 1].map(|way| self.proves[way] | other.proves[way]);
        self.is_doubtful |= other.is_doubtful;
        self.has_marks |= other.has_marks;
        self.has_bare_number |= other.has_bare_number;
        self.has_two_units |=
            other.has_two_units || self.unit.zip(other.unit).is_some_and(|(a, b)| a != b);
        self.unit = self.unit.max(other.unit);
        self.missing.merge(other.missing);
    }

    /// Whether the way of reading makes any difference.
    pub fn depends_on_way(&self) -> bool {
        self.is_doubtful || self.proves.contains(&true)
    }

    /// A price may lack its currency, but `12` beside `45%` or `1:30` has no sure meaning.
    pub fn mixes_units(&self) -> bool {
        self.has_two_units || (self.has_bare_number && matches!(self.unit, Some(PERCENT | CLOCK)))
    }
}
