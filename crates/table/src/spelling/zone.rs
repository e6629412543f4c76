//! Parses the time zone that follows a time.

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

use super::cursor::Cursor;

/// Minutes ahead of UTC. Those of North America are as in RFC 5322.
#[rustfmt::skip]
const ABBREVIATIONS: [(&str, i32); 34] = [
    ("WET", 0), ("WEST", 60), ("BST", 60), ("CET", 60), ("CEST", 120), ("MEZ", 60), ("MESZ", 120),
    ("EET", 120), ("EEST", 180), ("MSK", 180), ("WAT", 60), ("SAST", 120), ("EAT", 180),
    ("HKT", 480), ("SGT", 480), ("AWST", 480), ("JST", 540), ("KST", 540), ("ACST", 570),
    ("ACDT", 630), ("AEST", 600), ("AEDT", 660), ("NZST", 720), ("NZDT", 780), ("EST", -300),
    ("EDT", -240), ("CST", -360), ("CDT", -300), ("MST", -420), ("MDT", -360), ("PST", -480),
    ("PDT", -420), ("AKST", -540), ("AKDT", -480),
];

pub(super) enum Zone {
    /// No zone, or an abbreviation such as `IST` that several zones share. The local time is kept.
    Unknown,
    Utc,
    Offset(i32),
    Named(TimeZone),
}

impl Zone {
    /// Parses `Z`, `+01:00`, `GMT+0100`, `CET` or `Europe/Paris`. A name after an offset is skipped.
    pub fn parse(rest: &mut Cursor<'_>) -> Option<Self> {
        rest.skip(" ");
        let start = *rest;
        let word = str::from_utf8(rest.take_while(u8::is_ascii_alphabetic)).ok()?;
        if rest.0.starts_with(b"/") {
            *rest = start;
            return zone_by_name(str::from_utf8(rest.take_while(|&byte| byte != b' ')).ok()?)
                .map(Self::Named);
        }
        let is_utc = ["Z", "UT", "UTC", "GMT"].iter().any(|name| word.eq_ignore_ascii_case(name));
        if !is_utc && !word.is_empty() {
            let known = ABBREVIATIONS.iter().find(|known| known.0 == word);
            let unknown = || is_abbreviation(word.as_bytes()).then_some(Self::Unknown);
            return known.map(|known| Self::Offset(known.1 * 60)).or_else(unknown);
        }
        let Some(side) = ["+", "-"].into_iter().position(|sign| rest.skip(sign)) else {
            return Some(match word {
                "" if rest.skip("[") => {
                    let name = str::from_utf8(rest.take_while(|&byte| byte != b']')).ok()?;
                    Self::Named(zone_by_name(name).filter(|_| rest.skip("]"))?)
                }
                "" => Self::Unknown,
                // GMT is the local time of Britain in winter, so it does not count as UTC.
                "GMT" => Self::Offset(0),
                _ => {
                    skip_name(rest);
                    Self::Utc
                }
            });
        };
        let (hours, minutes) = match rest.digits()? {
            (both, 4) => (both / 100, both % 100),
            (hours, _) if rest.skip(":") => (hours, rest.sixtieths()?),
            (hours, _) => (hours, 0),
        };
        (hours < 24 && minutes < 60).then_some(())?;
        skip_name(rest);
        Some(Self::Offset((hours * 3600 + minutes * 60) as i32 * [1, -1][side]))
    }

    /// The seconds ahead of UTC of a clock that shows `local` seconds since 1970.
    pub fn offset(&self, local: i64) -> Option<i32> {
        match self {
            Self::Unknown => None,
            Self::Utc => Some(0),
            Self::Offset(offset) => Some(*offset),
            Self::Named(zone) => Some(offset_of_local(zone, local as f64)),
        }
    }
}

fn is_abbreviation(word: &[u8]) -> bool {
    (2..=5).contains(&word.len()) && word.iter().all(u8::is_ascii_uppercase) && word.ends_with(b"T")
}

/// Skips Java's `[Europe/Paris]`, JavaScript's `(Central European Time)` and Go's `CET`.
fn skip_name(rest: &mut Cursor<'_>) {
    match rest.0 {
        [b'[', .., b']'] | [b' ', b'(', .., b')'] => rest.0 = &[],
        [b' ', name @ ..] if name.iter().all(u8::is_ascii_uppercase) => rest.0 = &[],
        _ => {}
    }
}

/// A zone of the IANA database, which is bundled so that every machine has the same.
pub(crate) fn zone_by_name(name: &str) -> Option<TimeZone> {
    TimeZone::get(name.trim_start_matches("dateutil/")).ok().filter(|zone| !zone.is_unknown())
}

fn timestamp(seconds: f64) -> Timestamp {
    Timestamp::from_second(seconds.floor() as i64).unwrap_or_default()
}

/// The seconds by which a zone is ahead of UTC at an instant.
pub(crate) fn offset_at(zone: &TimeZone, instant: f64) -> i32 {
    zone.to_offset(timestamp(instant)).seconds()
}

/// The offset of a zone at a local time. A time that the clock skips or repeats takes the earlier
/// offset, so that adding the offset to the instant gives that time back.
pub(crate) fn offset_of_local(zone: &TimeZone, local: f64) -> i32 {
    use jiff::tz::AmbiguousOffset::*;
    match zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(timestamp(local))).offset() {
        Unambiguous { offset } | Gap { before: offset, .. } | Fold { before: offset, .. } => {
            offset.seconds()
        }
    }
}

/// The offset of a zone that Arrow gives as `+01:00`.
pub(crate) fn fixed_offset(text: &str) -> Option<i32> {
    let mut rest = Cursor(text.as_bytes());
    let zone = Zone::parse(&mut rest).filter(|_| rest.0.is_empty())?;
    zone.offset(0)
}
