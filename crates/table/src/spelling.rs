//! What the text of a cell stands for.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::Value;

const MISSING: [&str; 12] =
    ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "null", "NULL", "\\N"];
/// These mean a gap among numbers, but may well be a level among words.
const MISSING_AMONG_NUMBERS: [&str; 9] = ["none", "na", "nan", "-nan", "null", "?", "-", "--", "."];

/// Whether a file's cell is a gap, whatever its column holds.
pub fn is_missing(text: &str) -> bool {
    MISSING.contains(&text)
}

/// The number or truth value that `text` spells, or `Missing`. `None` for other words.
pub fn plain_value(text: &str) -> Option<Value<'static>> {
    let text = text.trim();
    let is = |word: &str| text.eq_ignore_ascii_case(word);
    if let Ok(whole) = text.parse() {
        Some(Value::Int(whole))
    } else if let Some(number) = text.parse().ok().filter(|number: &f64| !number.is_nan()) {
        Some(Value::Float(number))
    } else if is_missing(text) || MISSING_AMONG_NUMBERS.into_iter().any(is) {
        Some(Value::Missing)
    } else {
        (is("true") || is("false")).then(|| Value::Bool(is("true")))
    }
}

/// Whether digits would not survive as a number, as in `007` or a twenty-digit account number.
pub fn is_code(text: &str) -> bool {
    let is_digits = text.len() > 1 && text.bytes().all(|byte| byte.is_ascii_digit());
    is_digits && (text.starts_with('0') || text.parse::<i64>().is_err())
}

/// Seconds since 1970 of an ISO 8601 date or time. One with no offset is taken as UTC.
pub fn seconds(text: &str) -> Option<f64> {
    let text = text.trim();
    // The form without hyphens cannot be told from a number.
    if text.as_bytes().get(4) != Some(&b'-') {
        return None;
    }
    let civil = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let instant = text.parse::<Timestamp>().ok().or_else(civil)?;
    Some(seconds_of_ticks(instant.as_nanosecond(), 1_000_000_000))
}

/// Seconds from a count of smaller units. An instant gives the same bits in any unit.
pub fn seconds_of_ticks(ticks: i128, per_second: i64) -> f64 {
    let per_second = i128::from(per_second);
    ticks.div_euclid(per_second) as f64 + ticks.rem_euclid(per_second) as f64 / per_second as f64
}

/// Seconds since 1970 in ISO 8601 form.
pub fn iso_time(seconds: f64) -> Option<String> {
    let instant = Timestamp::from_microsecond((seconds * 1e6).round() as i64).ok()?;
    Some(Offset::UTC.to_datetime(instant).to_string())
}

/// Whether `text` is a number with marks that differ between countries, as `1.234,5` or `$12`.
pub fn is_dressed_number(text: &str) -> bool {
    let digits = text.trim_matches(|c: char| "+-−()%$€£¥".contains(c) || c.is_whitespace());
    let is_mark = |c: char| ".,'’".contains(c) || c.is_whitespace();
    // More than one point, and no comma, is more often a version or an address.
    let is_dotted = !digits.contains(',') && digits.matches('.').count() > 1;
    digits.starts_with(|c: char| c.is_ascii_digit())
        && digits.chars().all(|c| c.is_ascii_digit() || is_mark(c))
        && !is_dotted
}

/// Whether `text` begins like a date that is not in ISO 8601 form, as `03/04/2024`.
pub fn is_local_date(text: &str) -> bool {
    let date = text.split_whitespace().next().unwrap_or_default();
    let parts: Vec<&str> = date.split(['/', '.', '-']).collect();
    let is_part = |part: &&str| matches!(part.len(), 1 | 2 | 4) && part.parse::<u16>().is_ok();
    parts.len() == 3 && parts.iter().all(is_part) && parts.iter().any(|part| part.len() == 4)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_instant_has_one_value_however_it_is_written() {
        for text in ["2024-03-01", "2024-03-01 00:00:00", "2024-03-01T02:00:00+02:00"] {
            assert_eq!(seconds(text), Some(1_709_251_200.0), "{text}");
        }
        assert_eq!(seconds("1969-12-31T23:59:58.7Z"), Some(seconds_of_ticks(-1300, 1000)));
        assert_eq!(["20240301", "2024-13-01", "1234-5678"].map(seconds), [None; 3]);
    }

    #[test]
    fn codes_and_dressed_numbers_are_told_from_plain_ones() {
        assert_eq!(["007", "0", "0.5", "70"].map(is_code), [true, false, false, false]);
        assert!(["1,5", "$1,200.50", "45 %", "(3)"].into_iter().all(is_dressed_number));
        assert!(!["1.2.3", "A1", "1-5", "%"].into_iter().any(is_dressed_number));
    }
}
