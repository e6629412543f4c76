//! The regular step between the rows of a series.

use jiff::ToSpan;
use serde::{Deserialize, Serialize};

use crate::time::{SECONDS_PER_DAY, TimeAxis, civil_time, seconds_of};

const DAYS_PER_MONTH: f64 = 365.2425 / 12.0;
/// 1970 began on a Thursday, so many days after a Monday.
const DAYS_SINCE_MONDAY: f64 = 3.0;
const ALL_WEEKDAYS: u8 = 0x7f;

/// A time, with the seconds by which its local clock is ahead.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    pub time: f64,
    pub offset: f64,
}

impl Moment {
    pub fn local(self) -> f64 {
        self.time + self.offset
    }
}

/// Steps of a day or more follow the local clock.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Months {
        count: u32,
        at_month_end: bool,
    },
    Days(u32),
    /// Some days of each week, as bits from Monday up.
    Weekdays(u8),
    /// So many seconds, or units of a column of numbers.
    Elapsed(f64),
}

/// The number of whole weeks since 1970, and the day of the week from Monday.
fn week_and_day(local: f64) -> (f64, u32) {
    let days = (local / SECONDS_PER_DAY).floor() + DAYS_SINCE_MONDAY;
    (days.div_euclid(7.0), days.rem_euclid(7.0) as u32)
}

/// The number of some `weekdays` since 1970. Any other day lies halfway between two of them.
fn weekday_number(local: f64, weekdays: u8) -> f64 {
    let (week, day) = week_and_day(local);
    let before = f64::from((weekdays & ((1 << day) - 1)).count_ones());
    f64::from(weekdays.count_ones()) * week + before
        - if weekdays >> day & 1 == 0 { 0.5 } else { 0.0 }
}

impl Step {
    /// The step of some `series`, each with its distinct times in order. `None` if none has two.
    pub fn infer(series: &[Vec<Moment>], axis: TimeAxis) -> Option<Self> {
        let pairs = series.iter().flat_map(|moments| moments.windows(2));
        let mut differences: Vec<f64> = pairs.map(|pair| pair[1].time - pair[0].time).collect();
        differences.sort_unstable_by(f64::total_cmp);
        // Missing steps make the larger differences, and a stray time the smallest.
        let usual = *differences.get(differences.len() / 10)?;
        let days = usual / SECONDS_PER_DAY;
        if !axis.is_in_seconds() || days < 0.95 {
            // Fractions of a year are rounded, so their mean is more exact than any one.
            let single = Vec::from_iter(
                differences.iter().filter(|&&other| (other / usual - 1.0).abs() < 0.25),
            );
            let is_exact = usual.fract() == 0.0;
            return Some(Self::Elapsed(if is_exact {
                usual
            } else {
                single.iter().copied().sum::<f64>() / single.len() as f64
            }));
        }
        let dates =
            Vec::from_iter(series.iter().flatten().filter_map(|moment| civil_time(moment.local())));
        let at_month_end = dates.iter().all(|date| date.day() == date.days_in_month());
        let is_same_day = dates.iter().all(|date| date.day() == dates[0].day());
        let are_multiples =
            differences.iter().all(|other| (other / SECONDS_PER_DAY).round() % days.round() == 0.0);
        let months = days / DAYS_PER_MONTH;
        if days > 27.5
            && (months - months.round()).abs() < 0.15
            && (at_month_end || is_same_day || !are_multiples)
        {
            return Some(Self::Months { count: months.round() as u32, at_month_end });
        }
        let weekdays = series
            .iter()
            .flatten()
            .fold(0, |bits, moment| bits | 1 << week_and_day(moment.local()).1);
        let skips_days = days.round() < 7.0
            && weekdays != ALL_WEEKDAYS
            && differences.len() >= 5
            && differences.iter().any(|&other| other > usual);
        Some(if skips_days { Self::Weekdays(weekdays) } else { Self::Days(days.round() as u32) })
    }

    pub fn is_valid(self) -> bool {
        match self {
            Self::Months { count, .. } | Self::Days(count) => count > 0,
            Self::Weekdays(weekdays) => (1..ALL_WEEKDAYS).contains(&weekdays),
            Self::Elapsed(length) => length.is_normal() && length > 0.0,
        }
    }

    /// The number of steps from a fixed time, which need not be whole.
    pub fn position(self, moment: Moment) -> f64 {
        match self {
            Self::Months { count, .. } => civil_time(moment.local()).map_or(f64::NAN, |date| {
                (12.0 * f64::from(date.year()) + f64::from(date.month())) / f64::from(count)
            }),
            Self::Days(count) => moment.local() / SECONDS_PER_DAY / f64::from(count),
            Self::Weekdays(weekdays) => weekday_number(moment.local(), weekdays),
            Self::Elapsed(length) => moment.time / length,
        }
    }

    /// The time that is so many `steps` after a moment, on a clock with the same offset.
    pub fn after(self, moment: Moment, steps: usize) -> Moment {
        let local = moment.local();
        let later = match self {
            Self::Months { count, at_month_end } => {
                let months = (i64::from(count) * steps as i64).min(100_000).months();
                let date = civil_time(local).and_then(|date| date.checked_add(months).ok());
                date.map_or(f64::NAN, |date| {
                    seconds_of(if at_month_end { date.last_of_month() } else { date })
                })
            }
            Self::Days(count) => local + f64::from(count) * steps as f64 * SECONDS_PER_DAY,
            Self::Weekdays(weekdays) => {
                let per_week = f64::from(weekdays.count_ones());
                let number = weekday_number(local, weekdays).floor() + steps as f64;
                let day = (0..7)
                    .filter(|day| weekdays >> day & 1 == 1)
                    .nth(number.rem_euclid(per_week) as usize);
                let days = 7.0 * number.div_euclid(per_week) + f64::from(day.unwrap_or(0))
                    - DAYS_SINCE_MONDAY;
                days * SECONDS_PER_DAY + local.rem_euclid(SECONDS_PER_DAY)
            }
            Self::Elapsed(length) => local + length * steps as f64,
        };
        Moment { time: later - moment.offset, ..moment }
    }

    /// The lengths in steps of the day, the week and the year, as far as they have several steps.
    /// `None` if the unit of time is not known.
    pub fn cycles(self, axis: TimeAxis) -> Option<Vec<usize>> {
        let lengths = match self {
            Self::Months { count, .. } => vec![12.0 / f64::from(count)],
            // Whole weeks keep the weekday.
            Self::Days(count) => vec![7.0 / f64::from(count), 364.0 / f64::from(count)],
            Self::Weekdays(weekdays) => {
                [1.0, 52.0].map(|weeks| weeks * f64::from(weekdays.count_ones())).into()
            }
            Self::Elapsed(length) if axis.is_in_seconds() => {
                vec![SECONDS_PER_DAY / length, 7.0 * SECONDS_PER_DAY / length]
            }
            Self::Elapsed(length) => vec![axis.year()? / length],
        };
        let whole = lengths
            .into_iter()
            .filter(|length| *length > 1.5 && (length - length.round()).abs() < 0.3);
        Some(whole.map(|length| length.round() as usize).collect())
    }

    /// Such as `1 month`.
    pub fn describe(self, axis: TimeAxis) -> String {
        let count = |number: f64, unit| tabmill_base::text::count(number as usize, unit);
        match self {
            Self::Months { count: months, .. } => count(months.into(), "month"),
            Self::Days(days) => count(days.into(), "day"),
            Self::Weekdays(weekdays) => format!("1 day, on {} of each week", weekdays.count_ones()),
            Self::Elapsed(length) if axis.is_in_seconds() && length % 3600.0 == 0.0 => {
                count(length / 3600.0, "hour")
            }
            Self::Elapsed(length) if axis.is_in_seconds() && length % 60.0 == 0.0 => {
                count(length / 60.0, "minute")
            }
            Self::Elapsed(length) if axis.is_in_seconds() => format!("{length} s"),
            Self::Elapsed(length) => tabmill_base::text::number(Some(length)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::TimeUnit;

    fn next(dates: &[&str]) -> String {
        let moment = |date: &&str| Moment { time: seconds_of(date.parse().unwrap()), offset: 0.0 };
        let moments = Vec::from_iter(dates.iter().map(moment));
        let axis = TimeAxis { feature: 0, unit: TimeUnit::Seconds };
        let step = Step::infer(std::slice::from_ref(&moments), axis).unwrap();
        civil_time(step.after(moments[moments.len() - 1], 1).time).unwrap().date().to_string()
    }

    #[test]
    fn the_next_date_follows_the_calendar() {
        assert_eq!(next(&["2023-12-31", "2024-01-31", "2024-02-29"]), "2024-03-31");
        assert_eq!(next(&["2023-01-01", "2023-04-01", "2023-10-01"]), "2024-01-01");
        assert_eq!(next(&["2023-02-01", "2023-03-01", "2023-03-29"]), "2023-04-26");
        let days = ["05", "08", "09", "10", "11", "12"].map(|day| format!("2024-01-{day}"));
        assert_eq!(next(&days.each_ref().map(String::as_str)), "2024-01-15");
    }
}
