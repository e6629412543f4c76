//! Durations and times of day, as seconds.

use jiff::{Span, SpanRelativeTo};

use super::cursor::Cursor;
use super::seconds_of_ticks;

const DAY: i64 = 86_400;

/// Of `1:45 PM`, a sheet's `25:30:00`, pandas' `57 days 07:50:14`, or ISO 8601's `P57DT7H`.
pub(crate) fn seconds(text: &str) -> Option<f64> {
    time_of_day(text).or_else(|| days(text)).or_else(|| hours(text)).or_else(|| iso(text))
}

fn time_of_day(text: &str) -> Option<f64> {
    let mut rest = Cursor(text.as_bytes());
    let time = rest.clock()?;
    rest.0.is_empty().then_some(time.whole as f64 + time.fraction)
}

/// The sign belongs to the days alone: `-1 days +23:00:00` is an hour below zero.
fn days(text: &str) -> Option<f64> {
    let mut rest = Cursor(text.as_bytes());
    let sign = if rest.skip("-") { -1 } else { 1 };
    let whole = sign * rest.digits()?.0 * DAY;
    (rest.skip(" days") || rest.skip(" day")).then_some(())?;
    if rest.0.is_empty() {
        return Some(whole as f64);
    }
    rest.run(|byte| matches!(byte, b' ' | b',' | b'+'));
    let time = rest.clock()?;
    rest.0.is_empty().then_some((whole + time.whole) as f64 + time.fraction)
}

/// It needs its seconds, since `25:30` may be minutes.
fn hours(text: &str) -> Option<f64> {
    let mut rest = Cursor(text.as_bytes());
    let sign = if rest.skip("-") { -1.0 } else { 1.0 };
    let (hours, _) = rest.digits()?;
    let minutes = rest.minutes()?;
    (rest.0.is_empty() && text.matches(':').count() == 2)
        .then_some(sign * ((hours * 3600 + minutes.whole) as f64 + minutes.fraction))
}

fn iso(text: &str) -> Option<f64> {
    text.trim_start_matches('-').starts_with('P').then_some(())?;
    let span: Span = text.parse().ok()?;
    let duration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    Some(seconds_of_ticks(duration.as_nanos(), 1_000_000_000))
}
