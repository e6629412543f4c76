//! The century of years that are written with two digits.

use serde::{Deserialize, Serialize};
use tabmill_base::Note;
use tabmill_base::text::quoted;

use super::Summary;
use crate::spelling::date::{POSIX_FIRST_YEAR, year_of};

/// Most dates in tables lie in these years. They are fixed, so that no model depends on the day.
const USUAL_YEARS: [i16; 2] = [1940, 2030];

/// Which of the hundred a column has.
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

    /// The earliest and the latest, if they are among the hundred from `first_year`.
    fn span(&self, first_year: i16) -> Option<[i16; 2]> {
        let years = || self.0.iter().map(|year| first_year + (year - first_year).rem_euclid(100));
        Some([years().min()?, years().max()?])
    }

    /// The hundred years that keep the column's together, and near the usual ones. A date is more
    /// often far in the past than in the future.
    pub fn first_year(&self) -> Option<i16> {
        let cost = |first_year: i16| {
            let [earliest, latest] = self.span(first_year)?;
            let too_early = (USUAL_YEARS[0] - earliest).max(0);
            let too_late = (latest - USUAL_YEARS[1]).max(0);
            Some(2 * (latest - earliest + too_early) + 3 * too_late)
        };
        // 1900 had no 29 February, and 2000 had.
        let best = (1901..=2000).min_by_key(|&first_year| cost(first_year))?;
        self.span(best).map(|_| best)
    }

    /// Says which years they became, if the other century is possible too.
    pub fn note(&self, column: &str) -> Option<Note> {
        let [earliest, latest] = self.span(self.first_year()?)?;
        let message = format!(
            "column {} has two-digit years, which are read as {earliest} to {latest}. If that is \
             wrong, write them with four digits",
            quoted(column)
        );
        (earliest < POSIX_FIRST_YEAR || latest > USUAL_YEARS[1])
            .then(|| Note::new("two_digit_years", message).about(column))
    }
}

/// The first of the hundred years that have those of training in their middle, if they fit.
pub(super) fn around(summary: &Summary) -> Option<i16> {
    let earliest = year_of(summary.min?)?;
    let spare = 99 - (year_of(summary.max?)? - earliest);
    (spare >= 0).then_some(earliest - spare / 2)
}
