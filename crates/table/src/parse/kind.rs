//! Chooses the parser for a cell.

use super::{ParsedCell, date, number, period_start};

/// The type of value that a column of text is parsed as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CellKind {
    Number,
    Date,
}

impl CellKind {
    pub const ALL: [Self; 2] = [Self::Number, Self::Date];

    pub fn parse(self, text: &str) -> Option<ParsedCell> {
        match self {
            Self::Number => number::parse(text),
            Self::Date => date::parse(text, date::POSIX_FIRST_YEAR),
        }
    }

    /// Also parses the forms that count only in a column of this kind, such as `<1` and `2024Q1`.
    pub fn parse_lenient(self, text: &str) -> Option<ParsedCell> {
        self.parse(text).or_else(|| match self {
            Self::Number => number::trailing_minus(text)
                .or_else(|| number::bound(text))
                .or_else(|| number::two_part_duration(text)),
            Self::Date => period_start(text).map(ParsedCell::from_seconds),
        })
    }
}
