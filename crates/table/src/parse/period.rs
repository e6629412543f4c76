//! Parses years, quarters, months and weeks as pandas writes them.

use std::ops::RangeInclusive;

use super::cursor::Cursor;
use super::date;
use crate::time::midnight;

/// Outside these, four digits are more likely a code.
const YEARS: RangeInclusive<i64> = 1700..=2200;

/// The first second of `2024`, `2024Q1`, `2024-03`, `Mar 2024`, `2024年3月` or
/// `2024-03-04/2024-03-10`. A fiscal year or quarter comes from Python with its start, as `2024Q1
/// (2023-04-01)`.
pub(crate) fn period_start(text: &str) -> Option<f64> {
    fiscal_period_start(text, 0)
}

/// The months by which a fiscal period such as `2024Q1 (2023-04-01)` starts before the calendar's.
pub(crate) fn fiscal_lead(text: &str) -> Option<u8> {
    let (name, _) = text.split_once(" (")?;
    let start = period_start(text)?;
    (0..12).find(|&lead| fiscal_period_start(name, lead) == Some(start))
}

/// [`period_start`] for years and quarters that start `lead` months before the calendar's.
pub(crate) fn fiscal_period_start(text: &str, mut lead: u8) -> Option<f64> {
    let text = text.trim();
    if let Some((name, start)) = text.strip_suffix(')').and_then(|text| text.split_once(" (")) {
        return period_start(name).and(date::unambiguous_seconds(start));
    }
    if let Some((first, last)) = text.split_once('/').filter(|_| text.len() == 21) {
        return date::unambiguous_seconds(last).and(date::unambiguous_seconds(first));
    }
    let mut rest = Cursor(text.as_bytes());
    let named_month = rest.match_name(&date::MONTHS).inspect(|_| {
        rest.separators();
    });
    let year = rest.digits().filter(|year| year.digits == 4 && YEARS.contains(&year.value))?.value;
    if let Some(month) = named_month {
        return rest.0.is_empty().then_some(midnight(year, month as i64 + 1, 1)? as f64);
    }
    let month = if rest.0.is_empty() {
        1
    } else if rest.skip("Q") || rest.skip("-Q") || rest.skip(" Q") {
        rest.digits()?.value * 3 - 2
    } else if rest.skip("-") {
        lead = 0;
        rest.digits().filter(|part| part.digits == 2)?.value
    } else {
        lead = 0;
        let month = rest.skip("年").then(|| rest.digits())??.value;
        rest.skip("月").then_some(month)?
    };
    (rest.0.is_empty() && (1..=12).contains(&month)).then_some(())?;
    let months = year * 12 + month - 1 - i64::from(lead);
    Some(midnight(months / 12, months % 12 + 1, 1)? as f64)
}
