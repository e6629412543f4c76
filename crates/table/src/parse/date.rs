//! Parses dates and times into seconds since 1970.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::ParsedCell;
use super::cursor::{Cursor, DatePart, Seconds};
use super::zone::Zone;
use crate::Value;
use crate::time::{midnight, seconds_of_ticks};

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

/// Seconds since 1970 of a date or time that has only one meaning. With no zone it is UTC.
pub fn unambiguous_seconds(text: &str) -> Option<f64> {
    let [day_first, month_first, _] = parse(text, POSIX_FIRST_YEAR)?.values;
    day_first.filter(|_| day_first == month_first)?.number()
}

/// Parses `text` with the day first, the month first and the year first. A year of two digits is
/// placed in the hundred years from `first_year`.
pub(crate) fn parse(text: &str, first_year: i16) -> Option<ParsedCell> {
    let text = text.trim();
    let cell = parse_parts(text, first_year)
        .or_else(|| parse_iso(text))
        .or_else(|| parse_parts(&from_east_asian(text)?, first_year))?;
    let values = cell.values;
    // Only with hyphens is a two-digit year likely to come first.
    let may_start_with_year =
        values[2].is_some() && values[2] != values[0] && text.as_bytes().get(2) == Some(&b'-');
    values.iter().any(Option::is_some).then_some(ParsedCell { may_start_with_year, ..cell })
}

/// A time as the input gave it, before it is put on a model's clock.
#[derive(Clone, Copy)]
pub(crate) struct ParsedTime {
    /// Seconds since 1970, in UTC if there is an offset.
    pub seconds: f64,
    pub offset: Option<i32>,
    pub is_utc: bool,
}

/// The fast path for `2024-03-01`, optionally followed by ` 14:05:00` and then `Z` or `+01:00`.
/// It must agree with [`parse`].
#[inline]
pub(crate) fn parse_iso_fast(text: &str) -> Option<ParsedTime> {
    let two_digits = |tens: u8, ones: u8, limit: i64| {
        let number = i64::from(tens.wrapping_sub(b'0')) * 10 + i64::from(ones.wrapping_sub(b'0'));
        (tens.is_ascii_digit() && ones.is_ascii_digit() && number < limit).then_some(number)
    };
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2, ref rest @ ..] = text.as_bytes() else {
        return None;
    };
    let year = two_digits(y1, y2, 100)? * 100 + two_digits(y3, y4, 100)?;
    let day = midnight(year, two_digits(m1, m2, 13)?, two_digits(d1, d2, 32)?)?;
    let &[b' ' | b'T', h1, h2, b':', m1, m2, b':', s1, s2, ref zone @ ..] = rest else {
        return rest.is_empty().then_some(ParsedTime {
            seconds: day as f64,
            offset: None,
            is_utc: false,
        });
    };
    let local = day
        + two_digits(h1, h2, 24)? * 3600
        + two_digits(m1, m2, 60)? * 60
        + two_digits(s1, s2, 60)?;
    let offset = match *zone {
        [] => None,
        [b'Z'] => Some(0),
        [sign @ (b'+' | b'-'), h1, h2, b':', m1, m2] => {
            let size = two_digits(h1, h2, 24)? * 3600 + two_digits(m1, m2, 60)? * 60;
            Some(if sign == b'-' { -size } else { size })
        }
        _ => return None,
    };
    Some(ParsedTime {
        seconds: (local - offset.unwrap_or(0)) as f64,
        offset: offset.map(|offset| offset as i32),
        is_utc: zone == b"Z",
    })
}

/// Parses any ISO 8601 form except the one without hyphens, which looks like a number.
fn parse_iso(text: &str) -> Option<ParsedCell> {
    text.as_bytes().get(4).filter(|&&byte| byte == b'-')?;
    let local = text.parse::<DateTime>().ok().and_then(|time| Offset::UTC.to_timestamp(time).ok());
    let zoned = text.parse::<Timestamp>().ok();
    let offset = |instant: Timestamp| {
        local.map_or(0, |local| (local.as_second() - instant.as_second()) as i32)
    };
    Some(ParsedCell {
        offsets: [zoned.map(offset); 3],
        is_utc: local.is_none(),
        ..ParsedCell::from_seconds(seconds_of_ticks(zoned.or(local)?.as_nanosecond(), NANOSECONDS))
    })
}

/// Rewrites a Chinese, Japanese or Korean date, such as `2024年3月1日 下午2时05分`, in ASCII.
fn from_east_asian(text: &str) -> Option<String> {
    let (year, rest) = text.split_once(['年', '년'])?;
    let (month, rest) = rest.split_once(['月', '월'])?;
    let (day, rest) = rest.split_once(['日', '일', '号'])?;
    let [year, month, day] = [year, month, day].map(str::trim);
    (year.len() == 4).then_some(())?;
    let has = |words: &[&str]| words.iter().any(|word| rest.contains(word));
    let am_pm = if has(&["午後", "下午", "晚上", "오후"]) {
        " PM"
    } else if has(&["午前", "上午", "오전"]) {
        " AM"
    } else {
        ""
    };
    // The text between the day and the time is a weekday, or the word for AM or PM.
    let Some(start) = rest.find(|letter: char| letter.is_ascii_digit()) else {
        return (rest.chars().count() <= 5).then(|| format!("{year}-{month}-{day}"));
    };
    let mut time = rest[start..].to_owned();
    if time.contains(['時', '时', '点', '시']) {
        let separators = ['時', '时', '点', '시', '分', '분', '秒', '초', ' '];
        let parts = time.split(separators).filter(|part| !part.is_empty()).chain(["0"; 2]);
        time = Vec::from_iter(parts.take(3).map(|part| format!("{part:0>2}"))).join(":");
    }
    Some(format!("{year}-{month}-{day} {time}{am_pm}"))
}

fn parse_part(rest: &mut Cursor<'_>) -> Option<DatePart> {
    if let Some(month) = rest.match_name(&MONTHS) {
        return Some(DatePart { value: month as i64 + 1, digits: 0 });
    }
    let number = rest.digits()?;
    if rest.0.first().is_some_and(u8::is_ascii_lowercase) {
        let _ = ["st", "nd", "rd", "th"].into_iter().any(|ending| rest.skip(ending));
    }
    Some(number)
}

/// The third part of a date, and its time of day.
struct DateTail {
    part: DatePart,
    time: Seconds,
    zone: Zone,
}

impl DateTail {
    fn with_time_last(mut rest: Cursor<'_>, may_end_in_dot: bool) -> Option<Self> {
        let part = parse_part(&mut rest)?;
        let _ = may_end_in_dot && rest.skip(".");
        if rest.0.is_empty() {
            return Some(Self { part, time: Seconds::default(), zone: Zone::Unknown });
        }
        let has_break = rest.skip("T")
            || rest.skip(":")
            || rest.skip(" at ")
            || !rest.take_while(|byte| matches!(byte, b' ' | b',')).is_empty();
        let time = rest.time_of_day().filter(|_| has_break)?;
        let zone = if rest.0.is_empty() { Zone::Unknown } else { Zone::parse(&mut rest)? };
        rest.0.is_empty().then_some(Self { part, time, zone })
    }

    /// Parses the end of `Fri Mar 1 14:05:00 UTC 2024`, which the command `date` prints.
    fn with_year_last(mut rest: Cursor<'_>) -> Option<Self> {
        let time = rest.time_of_day()?;
        let zone = Zone::parse(&mut rest)?;
        rest.skip(" ");
        let part = rest.digits().filter(|part| part.digits == 4)?;
        let zone = if rest.0.is_empty() { zone } else { Zone::parse(&mut rest)? };
        rest.0.is_empty().then_some(Self { part, time, zone })
    }
}

fn parse_parts(text: &str, first_year: i16) -> Option<ParsedCell> {
    let mut rest = Cursor(text.as_bytes());
    if rest.match_name(&WEEKDAYS).is_some() {
        rest.separators();
    }
    let first = parse_part(&mut rest)?;
    let first_separator = rest.separators();
    let second = parse_part(&mut rest)?;
    let second_separator = rest.separators();
    let DateTail { part: third, time, zone } =
        DateTail::with_time_last(rest, second_separator == b". ")
            .or_else(|| (first.digits == 0).then(|| DateTail::with_year_last(rest))?)?;
    let local = |year: DatePart, month: DatePart, day: DatePart| {
        let year = match year.digits {
            2 => i64::from(first_year) + (year.value - i64::from(first_year)).rem_euclid(100),
            4 => year.value,
            _ => return None,
        };
        (month.digits <= 2 && (1..=2).contains(&day.digits)).then_some(())?;
        Some(midnight(year, month.value, day.value)? + time.integer)
    };
    let has_one_separator = first_separator == second_separator
        && matches!(first_separator, b"/" | b"-" | b"." | b". ");
    let locals = match (first.digits, second.digits, third.digits) {
        (0, ..) => [local(third, first, second); 3],
        (4, 0, _) => [local(first, second, third); 3],
        (_, 0, _) => [local(third, second, first); 3],
        _ if !has_one_separator => return None,
        (4, ..) => [local(first, second, third); 3],
        // `1.2.10` is more often a version.
        (1, _, 2) | (_, 1, 2) if first_separator != b"/" => return None,
        _ => {
            [local(third, second, first), local(third, first, second), local(first, second, third)]
        }
    };
    let offsets = locals.map(|local| zone.offset(local?));
    let instant = |format: usize| {
        let integer = locals[format]? - i64::from(offsets[format].unwrap_or(0));
        Some(Value::Float(integer as f64 + time.fraction))
    };
    Some(ParsedCell {
        values: [0, 1, 2].map(instant),
        offsets,
        is_utc: matches!(zone, Zone::Utc),
        is_dotted_date: first_separator.starts_with(b"."),
        has_short_year: first.digits != 4 && third.digits == 2,
        ..ParsedCell::default()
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
            assert_eq!(unambiguous_seconds(text), Some(1_709_251_200.0), "{text}");
        }
        assert_eq!(
            unambiguous_seconds("1969-12-31T23:59:58.7Z"),
            Some(seconds_of_ticks(-1300, 1000))
        );
        for text in ["20240301", "2024-13-01", "1234-5678", "1.2.10", "30/02/2024", "May"] {
            assert!(parse(text, POSIX_FIRST_YEAR).is_none(), "{text}");
        }
    }

    #[test]
    fn the_parts_of_an_iso_time_give_the_bits_of_the_library() {
        for step in -2000..2000_i128 {
            let instant = Timestamp::from_nanosecond(step * 9_876_543_219_876_543).unwrap();
            for text in [format!("{instant}"), format!("{instant:.3}"), format!("{instant:.0}")] {
                let formats = |cell: Option<ParsedCell>| cell.unwrap().values;
                assert_eq!(
                    formats(parse_parts(&text, POSIX_FIRST_YEAR)),
                    formats(parse_iso(&text)),
                    "{text}"
                );
            }
        }
    }

    #[test]
    fn a_day_above_twelve_proves_the_order() {
        let fits =
            |text| parse(text, POSIX_FIRST_YEAR).unwrap().values.map(|format| format.is_some());
        assert_eq!(fits("13.04.2024"), [true, false, false]);
        assert_eq!(fits("4/13/2024 1:05 PM"), [false, true, false]);
        assert_eq!((fits("03/04/24"), unambiguous_seconds("03/04/24")), ([true; 3], None));
    }
}
