//! Chooses the century of two-digit years.

use serde::{Deserialize, Serialize};
use tabmill_base::Note;
use tabmill_base::text::quoted;

use crate::Summary;
use crate::parse::date::POSIX_FIRST_YEAR;
use crate::time::year_of;

/// Most dates in tables lie in these years. They are fixed, so that no model depends on the day.
const TYPICAL_YEARS: [i16; 2] = [1940, 2030];

/// The distinct two-digit years of a column.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct ShortYears(std::collections::BTreeSet<i16>);

impl ShortYears {
    pub fn add(&mut self, seconds: f64) {
        self.0.extend(year_of(seconds).map(|year| year % 100));
    }

    pub fn merged(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// The earliest and latest year, when all are placed in the hundred from `first_year`.
    fn span(&self, first_year: i16) -> Option<[i16; 2]> {
        let years = || self.0.iter().map(|year| first_year + (year - first_year).rem_euclid(100));
        Some([years().min()?, years().max()?])
    }

    /// The start of the hundred years that keep the column's years together and near the typical
    /// ones. The future costs more, since a date is more often far in the past.
    pub fn first_year(&self) -> Option<i16> {
        let cost = |first_year: i16| {
            let [earliest, latest] = self.span(first_year)?;
            let too_early = (TYPICAL_YEARS[0] - earliest).max(0);
            let too_late = (latest - TYPICAL_YEARS[1]).max(0);
            Some(2 * (latest - earliest + too_early) + 3 * too_late)
        };
        // 1900 had no 29 February, and 2000 had.
        let best = (1901..=2000).min_by_key(|&first_year| cost(first_year))?;
        self.span(best).map(|_| best)
    }

    /// The note that gives the chosen years, if the other century is plausible too.
    pub fn note(&self, column: &str) -> Option<Note> {
        let [earliest, latest] = self.span(self.first_year()?)?;
        let message = format!(
            "column {} has two-digit years, which are read as {earliest} to {latest}. If that is \
             wrong, write them with four digits",
            quoted(column)
        );
        (earliest < POSIX_FIRST_YEAR || latest > TYPICAL_YEARS[1])
            .then(|| Note::new("two_digit_years", message).with_column(column))
    }
}

/// The start of the hundred years that are centered on those of training, if these fit in them.
pub(super) fn centered_first_year(summary: &Summary) -> Option<i16> {
    let earliest = year_of(summary.min?)?;
    let spare = 99 - (year_of(summary.max?)? - earliest);
    (spare >= 0).then_some(earliest - spare / 2)
}
