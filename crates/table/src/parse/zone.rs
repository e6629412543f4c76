//! Parses the time zone that follows a time.

use jiff::tz::TimeZone;

use super::cursor::{Cursor, DatePart};
use crate::time::{offset_at, offset_of_local, zone_by_name};
use crate::{Column, Computed, Rows, Zoned};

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
    /// Parses `Z`, `+01:00`, `GMT+0100`, `CET` or `Europe/Paris`. A name after an offset is
    /// skipped.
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
            let known = ABBREVIATIONS.iter().find(|(name, _)| *name == word);
            let unknown = || is_abbreviation(word.as_bytes()).then_some(Self::Unknown);
            return known.map(|(_, minutes)| Self::Offset(minutes * 60)).or_else(unknown);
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
            DatePart { value, digits: 4 } => (value / 100, value % 100),
            hours if rest.skip(":") => (hours.value, rest.sixtieths()?),
            hours => (hours.value, 0),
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

/// The offset of a zone that Arrow gives as `+01:00`.
fn fixed_offset(text: &str) -> Option<i32> {
    let mut rest = Cursor(text.as_bytes());
    let zone = Zone::parse(&mut rest).filter(|_| rest.0.is_empty())?;
    zone.offset(0)
}

impl Column<'_> {
    /// Marks the numbers as instants in a zone as Arrow names it, unless there is no such zone.
    pub(crate) fn in_zone(self, name: &str) -> Option<Self> {
        let rows = self.len();
        let is_utc = matches!(name, "UTC" | "Z" | "+00:00");
        if let Some(offset) = fixed_offset(name).filter(|_| is_utc || name.starts_with(['+', '-']))
        {
            let fill = move |_: &Rows<'_>, out: &mut [f64]| out.fill(offset.into());
            let offsets = Column::from_numbers("", Box::new(Computed { rows, compute: fill }));
            return Some(self.into_zoned(offsets, is_utc.then_some(Zoned::UTC)));
        }
        let zone = zone_by_name(name)?;
        let offset = |row| offset_at(&zone, self.value(row).number().unwrap_or(0.0));
        let offsets: Vec<i32> = (0..rows).map(offset).collect();
        Some(self.into_zoned(Column::numbers("", offsets), Some(name)))
    }
}
