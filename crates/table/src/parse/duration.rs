//! Parses durations and times of day into seconds.

use jiff::{Span, SpanRelativeTo};

use super::cursor::Cursor;
use crate::time::seconds_of_ticks;

const DAY: i64 = 86_400;

/// Parses `1:45 PM`, a spreadsheet's `25:30:00`, pandas' `57 days 07:50:14` or ISO's `P57DT7H`.
pub(crate) fn parse_seconds(text: &str) -> Option<f64> {
    time_of_day(text)
        .or_else(|| days_and_time(text))
        .or_else(|| hours_minutes_seconds(text))
        .or_else(|| iso(text))
}

fn time_of_day(text: &str) -> Option<f64> {
    let mut rest = Cursor(text.as_bytes());
    let time = rest.time_of_day()?;
    rest.0.is_empty().then_some(time.integer as f64 + time.fraction)
}

/// The sign belongs to the days alone: `-1 days +23:00:00` is an hour below zero.
fn days_and_time(text: &str) -> Option<f64> {
    let mut rest = Cursor(text.as_bytes());
    let sign = if rest.skip("-") { -1 } else { 1 };
    let integer = sign * rest.digits()?.value * DAY;
    (rest.skip(" days") || rest.skip(" day")).then_some(())?;
    if rest.0.is_empty() {
        return Some(integer as f64);
    }
    rest.take_while(|byte| matches!(byte, b' ' | b',' | b'+'));
    let time = rest.time_of_day()?;
    rest.0.is_empty().then_some((integer + time.integer) as f64 + time.fraction)
}

/// All three parts are required, since `25:30` may be minutes and seconds.
fn hours_minutes_seconds(text: &str) -> Option<f64> {
    let mut rest = Cursor(text.as_bytes());
    let sign = if rest.skip("-") { -1.0 } else { 1.0 };
    let hours = rest.digits()?.value;
    let minutes = rest.minutes()?;
    (rest.0.is_empty() && text.matches(':').count() == 2)
        .then_some(sign * ((hours * 3600 + minutes.integer) as f64 + minutes.fraction))
}

fn iso(text: &str) -> Option<f64> {
    text.trim_start_matches('-').starts_with('P').then_some(())?;
    let span: Span = text.parse().ok()?;
    let duration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    Some(seconds_of_ticks(duration.as_nanos(), 1_000_000_000))
}
