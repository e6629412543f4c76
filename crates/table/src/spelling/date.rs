//! Dates and times as people write them, and as seconds since 1970.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;

use super::Spelled;
use super::cursor::{Cursor, Part, Seconds};
use super::zone::Zone;
use crate::Value;

#[rustfmt::skip]
pub(super) const MONTHS: [&str; 12] = [
    "january", "february", "march", "april", "may", "june", "july", "august", "september",
    "october", "november", "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
/// As in POSIX, two digits name a year from 1969 to 2068.
pub(crate) const POSIX_FIRST_YEAR: i16 = 1969;
const NANOSECONDS: i64 = 1_000_000_000;

/// Seconds since 1970 of a date or time that can be read in only one way. With no zone it is UTC.
pub fn seconds(text: &str) -> Option<f64> {
    let [day_first, month_first, _] = spelled(text, POSIX_FIRST_YEAR)?.ways;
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

/// What `text` is with the day first, the month first and the year first. A year of two digits is
/// one of the hundred from `first_year`.
pub(crate) fn spelled(text: &str, first_year: i16) -> Option<Spelled> {
    let text = text.trim();
    let cell = by_parts(text, first_year)
        .or_else(|| iso(text))
        .or_else(|| by_parts(&from_east_asian(text)?, first_year))?;
    let ways = cell.ways;
    // With other marks, the year is hardly ever both short and first.
    let may_start_with_year =
        ways[2].is_some() && ways[2] != ways[0] && text.as_bytes().get(2) == Some(&b'-');
    ways.iter().any(Option::is_some).then_some(Spelled { may_start_with_year, ..cell })
}

/// One time as it came.
#[derive(Clone, Copy)]
pub(crate) struct Given {
    /// Since 1970, in UTC if it has an offset.
    pub seconds: f64,
    pub offset: Option<i32>,
    pub is_utc: bool,
}

/// Takes the usual `2024-03-01`, with or without ` 14:05:00` and then `Z` or `+01:00`. Its plain twin
/// is [`spelled`].
#[inline]
pub(crate) fn iso_quickly(text: &str) -> Option<Given> {
    let two = |tens: u8, ones: u8, limit: i64| {
        let number = i64::from(tens.wrapping_sub(b'0')) * 10 + i64::from(ones.wrapping_sub(b'0'));
        (tens.is_ascii_digit() && ones.is_ascii_digit() && number < limit).then_some(number)
    };
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2, ref rest @ ..] = text.as_bytes() else {
        return None;
    };
    let year = two(y1, y2, 100)? * 100 + two(y3, y4, 100)?;
    let day = midnight(year, two(m1, m2, 13)?, two(d1, d2, 32)?)?;
    let &[b' ' | b'T', h1, h2, b':', m1, m2, b':', s1, s2, ref zone @ ..] = rest else {
        return rest.is_empty().then_some(Given {
            seconds: day as f64,
            offset: None,
            is_utc: false,
        });
    };
    let local = day + two(h1, h2, 24)? * 3600 + two(m1, m2, 60)? * 60 + two(s1, s2, 60)?;
    let offset = match *zone {
        [] => None,
        [b'Z'] => Some(0),
        [sign @ (b'+' | b'-'), h1, h2, b':', m1, m2] => {
            let size = two(h1, h2, 24)? * 3600 + two(m1, m2, 60)? * 60;
            Some(if sign == b'-' { -size } else { size })
        }
        _ => return None,
    };
    Some(Given {
        seconds: (local - offset.unwrap_or(0)) as f64,
        offset: offset.map(|offset| offset as i32),
        is_utc: zone == b"Z",
    })
}

/// Seconds since 1970 at the start of a day, if there is such a day.
pub(crate) fn midnight(year: i64, month: i64, day: i64) -> Option<i64> {
    let date = Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?);
    Some(date.ok()?.duration_since(Date::constant(1970, 1, 1)).as_secs())
}

/// The year of so many seconds since 1970.
pub(crate) fn year_of(seconds: f64) -> Option<i16> {
    Some(Offset::UTC.to_datetime(Timestamp::from_second(seconds.floor() as i64).ok()?).year())
}

/// Any ISO 8601 form but the one without hyphens, which cannot be told from a number.
fn iso(text: &str) -> Option<Spelled> {
    text.as_bytes().get(4).filter(|&&byte| byte == b'-')?;
    let local = text.parse::<DateTime>().ok().and_then(|time| Offset::UTC.to_timestamp(time).ok());
    let zoned = text.parse::<Timestamp>().ok();
    let offset = |instant: Timestamp| {
        local.map_or(0, |local| (local.as_second() - instant.as_second()) as i32)
    };
    Some(Spelled {
        offsets: [zoned.map(offset); 3],
        is_utc: local.is_none(),
        ..Spelled::of_seconds(seconds_of_ticks(zoned.or(local)?.as_nanosecond(), NANOSECONDS))
    })
}

/// A Chinese, Japanese or Korean date, such as `2024年3月1日 下午2时05分`, in ASCII.
fn from_east_asian(text: &str) -> Option<String> {
    let (year, rest) = text.split_once(['年', '년'])?;
    let (month, rest) = rest.split_once(['月', '월'])?;
    let (day, rest) = rest.split_once(['日', '일', '号'])?;
    let [year, month, day] = [year, month, day].map(str::trim);
    (year.len() == 4).then_some(())?;
    let has = |words: &[&str]| words.iter().any(|word| rest.contains(word));
    let half = if has(&["午後", "下午", "晚上", "오후"]) {
        " PM"
    } else if has(&["午前", "上午", "오전"]) {
        " AM"
    } else {
        ""
    };
    // What stands between the day and the time is a weekday, or that half of the day.
    let Some(start) = rest.find(|c: char| c.is_ascii_digit()) else {
        return (rest.chars().count() <= 5).then(|| format!("{year}-{month}-{day}"));
    };
    let mut time = rest[start..].to_owned();
    if time.contains(['時', '时', '点', '시']) {
        let marks = ['時', '时', '点', '시', '分', '분', '秒', '초', ' '];
        let parts = time.split(marks).filter(|part| !part.is_empty()).chain(["0"; 2]);
        time = Vec::from_iter(parts.take(3).map(|part| format!("{part:0>2}"))).join(":");
    }
    Some(format!("{year}-{month}-{day} {time}{half}"))
}

fn part(rest: &mut Cursor<'_>) -> Option<Part> {
    if let Some(month) = rest.name(&MONTHS) {
        return Some((month as i64 + 1, 0));
    }
    let number = rest.digits()?;
    if rest.0.first().is_some_and(u8::is_ascii_lowercase) {
        let _ = ["st", "nd", "rd", "th"].into_iter().any(|ending| rest.skip(ending));
    }
    Some(number)
}

/// The third part of a date, and its time of day.
struct Ending {
    part: Part,
    time: Seconds,
    zone: Zone,
}

impl Ending {
    fn usual(mut rest: Cursor<'_>, may_end_in_dot: bool) -> Option<Self> {
        let part = part(&mut rest)?;
        let _ = may_end_in_dot && rest.skip(".");
        if rest.0.is_empty() {
            return Some(Self { part, time: Seconds::default(), zone: Zone::Unknown });
        }
        let has_break = rest.skip("T")
            || rest.skip(":")
            || rest.skip(" at ")
            || !rest.run(|byte| matches!(byte, b' ' | b',')).is_empty();
        let time = rest.clock().filter(|_| has_break)?;
        let zone = if rest.0.is_empty() { Zone::Unknown } else { Zone::read(&mut rest)? };
        rest.0.is_empty().then_some(Self { part, time, zone })
    }

    /// As in `Fri Mar 1 14:05:00 UTC 2024`, which the command `date` prints.
    fn with_year_last(mut rest: Cursor<'_>) -> Option<Self> {
        let time = rest.clock()?;
        let zone = Zone::read(&mut rest)?;
        rest.skip(" ");
        let part = rest.digits().filter(|part| part.1 == 4)?;
        let zone = if rest.0.is_empty() { zone } else { Zone::read(&mut rest)? };
        rest.0.is_empty().then_some(Self { part, time, zone })
    }
}

fn by_parts(text: &str, first_year: i16) -> Option<Spelled> {
    let mut rest = Cursor(text.as_bytes());
    if rest.name(&WEEKDAYS).is_some() {
        rest.marks();
    }
    let a = part(&mut rest)?;
    let first_mark = rest.marks();
    let b = part(&mut rest)?;
    let second_mark = rest.marks();
    let Ending { part: c, time, zone } = Ending::usual(rest, second_mark == b". ")
        .or_else(|| (a.1 == 0).then(|| Ending::with_year_last(rest))?)?;
    let local = |(year, digits): Part, month: Part, day: Part| {
        let year = match digits {
            2 => i64::from(first_year) + (year - i64::from(first_year)).rem_euclid(100),
            4 => year,
            _ => return None,
        };
        (month.1 <= 2 && (1..=2).contains(&day.1)).then_some(())?;
        Some(midnight(year, month.0, day.0)? + time.whole)
    };
    let has_one_mark =
        first_mark == second_mark && matches!(first_mark, b"/" | b"-" | b"." | b". ");
    let locals = match (a.1, b.1, c.1) {
        (0, ..) => [local(c, a, b); 3],
        (4, 0, _) => [local(a, b, c); 3],
        (_, 0, _) => [local(c, b, a); 3],
        _ if !has_one_mark => return None,
        (4, ..) => [local(a, b, c); 3],
        // `1.2.10` is more often a version.
        (1, _, 2) | (_, 1, 2) if first_mark != b"/" => return None,
        _ => [local(c, b, a), local(c, a, b), local(a, b, c)],
    };
    let offsets = locals.map(|local| zone.offset(local?));
    let instant = |way: usize| {
        let whole = locals[way]? - i64::from(offsets[way].unwrap_or(0));
        Some(Value::Float(whole as f64 + time.fraction))
    };
    Some(Spelled {
        ways: [0, 1, 2].map(instant),
        offsets,
        is_utc: matches!(zone, Zone::Utc),
        is_dotted_date: first_mark.starts_with(b"."),
        has_short_year: a.1 != 4 && c.1 == 2,
        ..Spelled::default()
    })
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
            assert!(spelled(text, POSIX_FIRST_YEAR).is_none(), "{text}");
        }
    }

    #[test]
    fn the_parts_of_an_iso_time_give_the_bits_of_the_library() {
        for step in -2000..2000_i128 {
            let instant = Timestamp::from_nanosecond(step * 9_876_543_219_876_543).unwrap();
            for text in [format!("{instant}"), format!("{instant:.3}"), format!("{instant:.0}")] {
                let ways = |cell: Option<Spelled>| cell.unwrap().ways;
                assert_eq!(ways(by_parts(&text, POSIX_FIRST_YEAR)), ways(iso(&text)), "{text}");
            }
        }
    }

    #[test]
    fn a_day_above_twelve_shows_the_order() {
        let fits = |text| spelled(text, POSIX_FIRST_YEAR).unwrap().ways.map(|way| way.is_some());
        assert_eq!(fits("13.04.2024"), [true, false, false]);
        assert_eq!(fits("4/13/2024 1:05 PM"), [false, true, false]);
        assert_eq!((fits("03/04/24"), seconds("03/04/24")), ([true; 3], None));
    }
}
