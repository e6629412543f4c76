//! Calendar and time zone arithmetic on seconds since 1970.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::{Offset, TimeZone};

/// Converts a count of smaller units to seconds. An instant gives the same bits in any unit.
pub fn seconds_of_ticks(ticks: i128, per_second: i64) -> f64 {
    let per_second = i128::from(per_second);
    ticks.div_euclid(per_second) as f64 + ticks.rem_euclid(per_second) as f64 / per_second as f64
}

/// Formats seconds since 1970 in ISO 8601 form.
pub fn iso_time(seconds: f64) -> Option<String> {
    // A `Timestamp` ends before the last day of 9999, which is a common placeholder.
    let since_1970 = jiff::SignedDuration::from_micros((seconds * 1e6).round() as i64);
    Some(Offset::UTC.to_datetime(Timestamp::UNIX_EPOCH).checked_add(since_1970).ok()?.to_string())
}

/// Seconds since 1970 at the start of a day, if there is such a day.
pub(crate) fn midnight(year: i64, month: i64, day: i64) -> Option<i64> {
    let date = Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?);
    Some(date.ok()?.duration_since(Date::constant(1970, 1, 1)).as_secs())
}

/// The calendar year of a number of seconds since 1970.
pub(crate) fn year_of(seconds: f64) -> Option<i16> {
    Some(Offset::UTC.to_datetime(Timestamp::from_second(seconds.floor() as i64).ok()?).year())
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
