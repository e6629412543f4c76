//! Dates and times as people write them, and as seconds since 1970.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;

use super::Spelled;
use crate::Value;

#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "january", "february", "march", "april", "may", "june", "july", "august", "september",
    "october", "november", "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
/// As in POSIX, two digits name a year from 1969 to 2068.
const FIRST_SHORT_YEAR: i64 = 69;
const NANOSECONDS: i64 = 1_000_000_000;

/// Seconds since 1970 of a date or time that can be read in only one way. With no zone it is UTC.
pub fn seconds(text: &str) -> Option<f64> {
    let [day_first, month_first, _] = spelled(text)?.ways;
    day_first.filter(|_| day_first == month_first)?.number()
}

/// Seconds from a count of smaller units. An instant gives the same bits in any unit.
pub fn seconds_of_ticks(ticks: i128, per_second: i64) -> f64 {
    let per_second = i128::from(per_second);
    ticks.div_euclid(per_second) as f64 + ticks.rem_euclid(per_second) as f64 / per_second as f64
}

/// Seconds since 1970 in ISO 8601 form.
pub fn iso_time(seconds: f64) -> Option<String> {
    // A `Timestamp` ends before the last day of 9999, which is a common placeholder.
    let since_1970 = jiff::SignedDuration::from_micros((seconds * 1e6).round() as i64);
    Some(Offset::UTC.to_datetime(Timestamp::UNIX_EPOCH).checked_add(since_1970).ok()?.to_string())
}

/// What `text` is with the day first, the month first and the year first.
pub(super) fn spelled(text: &str) -> Option<Spelled> {
    let text = text.trim();
    let ways = by_parts(text).or_else(|| Some([Some(iso(text)?); 3]))?;
    let ways = ways.map(|seconds| seconds.map(Value::Float));
    // With other marks, the year is hardly ever both short and first.
    let may_start_with_year =
        ways[2].is_some() && ways[2] != ways[0] && text.as_bytes().get(2) == Some(&b'-');
    ways.iter().any(Option::is_some).then_some(Spelled {
        ways,
        unit: None,
        is_plain: false,
        may_start_with_year,
    })
}

/// Seconds since midnight of a time such as `13:45` or `1:45:30 PM`.
pub(super) fn time_of_day(text: &str) -> Option<f64> {
    let mut rest = Cursor(text.as_bytes());
    let (seconds, fraction) = rest.clock()?;
    rest.0.is_empty().then_some(seconds as f64 + fraction)
}

/// Any ISO 8601 form but the one without hyphens, which cannot be told from a number.
fn iso(text: &str) -> Option<f64> {
    text.as_bytes().get(4).filter(|&&byte| byte == b'-')?;
    let civil = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let instant = text.parse::<Timestamp>().ok().or_else(civil)?;
    Some(seconds_of_ticks(instant.as_nanosecond(), NANOSECONDS))
}

/// A number and how many digits it has; a month's name has none.
type Part = (i64, usize);

fn by_parts(text: &str) -> Option<[Option<f64>; 3]> {
    let mut rest = Cursor(text.as_bytes());
    if rest.name(&WEEKDAYS).is_some() {
        rest.marks();
    }
    let (a, first_mark, b) = (rest.part()?, rest.marks(), rest.part()?);
    let (second_mark, c) = (rest.marks(), rest.part()?);
    let _ = second_mark == b". " && rest.skip(".");
    let (clock, fraction) = rest.time_and_zone()?;
    let instant = |(year, digits): Part, month: Part, day: Part| {
        let year = match digits {
            2 => year + if year < FIRST_SHORT_YEAR { 2000 } else { 1900 },
            4 => year,
            _ => return None,
        };
        (month.1 <= 2 && (1..=2).contains(&day.1)).then_some(())?;
        let date = Date::new(year as i16, month.0 as i8, day.0 as i8).ok()?;
        Some((date.duration_since(Date::constant(1970, 1, 1)).as_secs() + clock) as f64 + fraction)
    };
    let has_one_mark =
        first_mark == second_mark && matches!(first_mark, b"/" | b"-" | b"." | b". ");
    match (a.1, b.1, c.1) {
        (0, ..) => Some([instant(c, a, b); 3]),
        (4, 0, _) => Some([instant(a, b, c); 3]),
        (_, 0, _) => Some([instant(c, b, a); 3]),
        _ if !has_one_mark => None,
        (4, ..) => Some([instant(a, b, c); 3]),
        // `1.2.10` is more often a version.
        (1, _, 2) | (_, 1, 2) if first_mark != b"/" => None,
        _ => Some([instant(c, b, a), instant(c, a, b), instant(a, b, c)]),
    }
}

struct Cursor<'t>(&'t [u8]);

impl<'t> Cursor<'t> {
    fn run(&mut self, belongs: impl Fn(&u8) -> bool) -> &'t [u8] {
        let (run, rest) = self.0.split_at(self.0.iter().take_while(|byte| belongs(byte)).count());
        self.0 = rest;
        run
    }

    fn skip(&mut self, word: &str) -> bool {
        let found =
            self.0.get(..word.len()).is_some_and(|s| s.eq_ignore_ascii_case(word.as_bytes()));
        self.0 = &self.0[if found { word.len() } else { 0 }..];
        found
    }

    fn marks(&mut self) -> &'t [u8] {
        self.run(|byte| matches!(byte, b' ' | b',' | b'-' | b'.' | b'/'))
    }

    fn digits(&mut self) -> Option<Part> {
        let digits =
            Some(self.run(u8::is_ascii_digit)).filter(|run| (1..=9).contains(&run.len()))?;
        Some((digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0')), digits.len()))
    }

    /// The position of the name of which three or more letters come next.
    fn name(&mut self, names: &[&str]) -> Option<usize> {
        let mut rest = Cursor(self.0);
        let word = Some(rest.run(u8::is_ascii_alphabetic)).filter(|word| word.len() >= 3)?;
        let begins = |name: &&str| {
            name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        names.iter().position(begins).inspect(|_| self.0 = rest.0)
    }

    fn part(&mut self) -> Option<Part> {
        if let Some(month) = self.name(&MONTHS) {
            return Some((month as i64 + 1, 0));
        }
        let number = self.digits()?;
        if self.0.first().is_some_and(u8::is_ascii_lowercase) {
            let _ = ["st", "nd", "rd", "th"].into_iter().any(|ending| self.skip(ending));
        }
        Some(number)
    }

    fn sixtieths(&mut self) -> Option<i64> {
        self.digits().filter(|&(number, digits)| digits == 2 && number < 60).map(|part| part.0)
    }

    /// Whole seconds since midnight, and the fraction of one.
    fn clock(&mut self) -> Option<(i64, f64)> {
        let (mut hour, _) = self.digits().filter(|&(hour, digits)| hour < 24 && digits <= 2)?;
        let minute = self.skip(":").then(|| self.sixtieths())??;
        let (mut second, mut fraction) = (0, 0.0);
        if self.skip(":") {
            second = self.sixtieths()?;
            if self.skip(".") || self.skip(",") {
                let (ticks, digits) = self.digits()?;
                fraction = ticks as f64 / 10_i64.pow(digits as u32) as f64;
            }
        }
        let _ = self.skip(" ") || self.skip("\u{202f}");
        if let Some(half) = ["am", "pm"].into_iter().position(|half| self.skip(half)) {
            hour = (hour <= 12).then_some(hour % 12 + 12 * half as i64)?;
        }
        Some((hour * 3600 + minute * 60 + second, fraction))
    }

    /// All that may follow a date, as seconds after midnight in UTC.
    fn time_and_zone(&mut self) -> Option<(i64, f64)> {
        if self.0.is_empty() {
            return Some((0, 0.0));
        }
        (self.skip("T") || !self.run(|byte| matches!(byte, b' ' | b',')).is_empty())
            .then_some(())?;
        let (mut seconds, fraction) = self.clock()?;
        self.skip(" ");
        let _ = ["Z", "UTC", "GMT"].into_iter().any(|zone| self.skip(zone));
        if let Some(side) = ["+", "-"].into_iter().position(|sign| self.skip(sign)) {
            let (hours, minutes) = match self.digits()? {
                (both, 4) => (both / 100, both % 100),
                (hours, _) if self.skip(":") => (hours, self.sixtieths()?),
                (hours, _) => (hours, 0),
            };
            (hours < 24 && minutes < 60).then_some(())?;
            seconds -= (hours * 3600 + minutes * 60) * [1, -1][side];
        }
        self.0.is_empty().then_some((seconds, fraction))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_instant_has_one_value_however_it_is_written() {
        let iso =
            ["2024-03-01", "2024-03-01 00:00:00", "2024-03-01T02:00:00+02:00", "2024-03-01T00"];
        let local = [
            "2024/3/1",
            "2024. 3. 1.",
            "1 Mar 2024",
            "01-MAR-24",
            "Friday, March 1st, 2024 12:00 AM",
        ];
        for text in iso.into_iter().chain(local).chain(["Thu, 29 Feb 2024 19:00:00 -0500"]) {
            assert_eq!(seconds(text), Some(1_709_251_200.0), "{text}");
        }
        assert_eq!(seconds("1969-12-31T23:59:58.7Z"), Some(seconds_of_ticks(-1300, 1000)));
        for text in ["20240301", "2024-13-01", "1234-5678", "1.2.10", "30/02/2024", "May"] {
            assert!(spelled(text).is_none(), "{text}");
        }
    }

    #[test]
    fn the_parts_of_an_iso_time_give_the_bits_of_the_library() {
        for step in -2000..2000_i128 {
            let instant = Timestamp::from_nanosecond(step * 9_876_543_219_876_543).unwrap();
            for text in [format!("{instant}"), format!("{instant:.3}"), format!("{instant:.0}")] {
                assert_eq!(by_parts(&text), Some([iso(&text); 3]), "{text}");
            }
        }
    }

    #[test]
    fn a_day_above_twelve_shows_the_order() {
        let fits = |text| spelled(text).unwrap().ways.map(|way| way.is_some());
        assert_eq!(fits("13.04.2024"), [true, false, false]);
        assert_eq!(fits("4/13/2024 1:05 PM"), [false, true, false]);
        assert_eq!((fits("03/04/24"), seconds("03/04/24")), ([true; 3], None));
    }
}
