//! A feature that holds the time of each row, and how its values measure time.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};
use tabmill_table::{ColumnSchema, Features, Role, Rows};

pub const SECONDS_PER_DAY: f64 = 86_400.0;
pub(super) const SECONDS_PER_YEAR: f64 = 365.2425 * SECONDS_PER_DAY;
pub(super) const YEARS: std::ops::RangeInclusive<f64> = 1800.0..=2100.0;
/// From 1990 to 2040.
const UNIX_TIMES: std::ops::RangeInclusive<f64> = 6.3e8..=2.2e9;

/// How a column writes a time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeUnit {
    /// Seconds since 1970, as dates are encoded.
    Seconds,
    /// `2024`, or `2024.25` for its second quarter.
    Years,
    /// `202403`.
    YearMonth,
    /// `20240331`.
    YearMonthDay,
    /// Numbers of no known unit.
    Other,
}

/// The feature that holds the time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimeAxis {
    /// Its position among the features.
    pub feature: usize,
    /// How it writes a time.
    pub unit: TimeUnit,
}

/// The date and time of so many `seconds` since 1970.
pub fn civil_time(seconds: f64) -> Option<DateTime> {
    let time = Timestamp::from_second(seconds.floor() as i64).ok().filter(|_| seconds.is_finite());
    time.map(|time| Offset::UTC.to_datetime(time))
}

pub fn seconds_of(time: DateTime) -> f64 {
    time.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)).as_secs_f64()
}

/// The seconds since 1970 of a date such as `20240331`.
fn seconds_of_digits(digits: f64) -> Option<f64> {
    (digits.fract() == 0.0 && YEARS.contains(&(digits / 1e4).floor())).then_some(())?;
    let digits = digits as i32;
    let [month, day] = [digits / 100 % 100, digits % 100].map(|part| part as i8);
    DateTime::new((digits / 10_000) as i16, month, day, 0, 0, 0, 0).ok().map(seconds_of)
}

impl TimeAxis {
    /// The axis of a `feature` that has these `values`.
    pub fn new(feature: usize, column: &ColumnSchema, values: &[f64]) -> Self {
        let all = |test: fn(f64) -> bool| values.iter().all(|&value| value.is_nan() || test(value));
        let unit = if column.role == Role::Datetime {
            TimeUnit::Seconds
        } else if all(|value| YEARS.contains(&value)) {
            TimeUnit::Years
        } else if all(|value| seconds_of_digits(100.0 * value + 1.0).is_some()) {
            TimeUnit::YearMonth
        } else if all(|value| seconds_of_digits(value).is_some()) {
            TimeUnit::YearMonthDay
        } else if all(|value| UNIX_TIMES.contains(&value)) {
            TimeUnit::Seconds
        } else {
            TimeUnit::Other
        };
        Self { feature, unit }
    }

    /// Whether its values are the digits of dates, and so are not proportional to time.
    pub fn has_digits(self) -> bool {
        matches!(self.unit, TimeUnit::YearMonth | TimeUnit::YearMonthDay)
    }

    /// Whether its times are seconds since 1970.
    pub fn is_in_seconds(self) -> bool {
        self.unit == TimeUnit::Seconds || self.has_digits()
    }

    /// The time of a `value` of the column, on an even scale; NaN if it is none.
    pub fn time(self, value: f64) -> f64 {
        let time = match self.unit {
            TimeUnit::YearMonth => seconds_of_digits(100.0 * value + 1.0),
            TimeUnit::YearMonthDay => seconds_of_digits(value),
            _ => value.is_finite().then_some(value),
        };
        time.unwrap_or(f64::NAN)
    }

    /// The inverse of [`Self::time`].
    pub fn value(self, time: f64) -> f64 {
        let Some(date) = civil_time(time).filter(|_| self.has_digits()) else { return time };
        let months = 100.0 * f64::from(date.year()) + f64::from(date.month());
        if self.unit == TimeUnit::YearMonth {
            months
        } else {
            100.0 * months + f64::from(date.day())
        }
    }

    /// The times of some `rows`.
    pub fn times(self, features: &Features<'_>, rows: &Rows<'_>) -> Vec<f64> {
        features.values(self.feature, rows).into_iter().map(|value| self.time(value)).collect()
    }

    /// The length of a year, if it is known.
    pub fn year(self) -> Option<f64> {
        match self.unit {
            TimeUnit::Years => Some(1.0),
            TimeUnit::Other => None,
            _ => Some(SECONDS_PER_YEAR),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_that_are_written_as_digits_measure_time_evenly() {
        let axis = |values: &[f64]| TimeAxis::new(0, &ColumnSchema::numeric("t".into()), values);
        let days = axis(&[20_231_231.0, 20_240_101.0]);
        assert_eq!(days.time(20_240_101.0) - days.time(20_231_231.0), SECONDS_PER_DAY);
        let months = axis(&[202_312.0, 202_401.0]);
        assert_eq!(months.value(months.time(202_312.0) + 31.0 * SECONDS_PER_DAY), 202_401.0);
        assert_eq!(axis(&[202_312.0, 202_313.0]).unit, TimeUnit::Other);
    }
}
