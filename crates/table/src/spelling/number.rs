//! Numbers as people write them: `1.234,5`, `$1,200`, `(3)`, `45%`.

use unicode_normalization::UnicodeNormalization;

use super::{Spelled, date};
use crate::Value;

/// The unit of a percentage.
pub const PERCENT: &str = "%";
pub(super) const CLOCK: &str = ":";
/// The spellings of each unit. A longer one stands before any that it begins or ends with.
#[rustfmt::skip]
const UNITS: [&[&str]; 23] = [
    &[PERCENT], &["R$", "BRL"], &["CA$", "C$", "CAD"], &["AU$", "A$", "AUD"], &["NZ$", "NZD"],
    &["HK$", "HKD"], &["US$", "$", "USD"], &["€", "EUR"], &["£", "GBP"], &["¥", "JPY", "CNY"],
    &["₹", "INR"], &["₩", "KRW"], &["₽", "RUB"], &["₺", "TRY"], &["₪"], &["₫"], &["₱"], &["฿"],
    &["₴"], &["CHF"], &["kr.", "kr", "SEK", "NOK", "DKK"], &["zł", "PLN"], &["Kč", "CZK"],
];

/// A number as a program writes it.
pub(super) fn plain(text: &str) -> Option<Value<'static>> {
    let float = || text.parse().ok().filter(|number: &f64| !number.is_nan()).map(Value::Float);
    text.parse().ok().map(Value::Int).or_else(float)
}

/// What `text` is with a decimal point, and with a decimal comma.
pub(super) fn spelled(text: &str) -> Option<Spelled> {
    let text = text.trim();
    if let Some(number) = plain(text) {
        let with_comma = if text.contains('.') { value(text, ',', false) } else { Some(number) };
        return Some(Spelled {
            ways: [Some(number), with_comma, None],
            unit: None,
            is_plain: true,
            may_start_with_year: false,
        });
    }
    if !text.chars().any(char::is_numeric) {
        return None;
    }
    if let Some(seconds) = date::time_of_day(text) {
        let ways = [Some(Value::Float(seconds)); 3];
        return Some(Spelled {
            ways,
            unit: Some(CLOCK),
            is_plain: false,
            may_start_with_year: false,
        });
    }
    // Full-width forms and no-break spaces become ordinary ones; a power such as `10²` must not.
    let ordinary = |c: char| match c {
        '−' => '-',
        '\u{ff00}'..='\u{ffef}' => c.nfkc().next().unwrap_or(c),
        _ if c.is_whitespace() => ' ',
        _ => c,
    };
    let (digits, unit) = undressed(&text.chars().map(ordinary).collect::<String>())?;
    let [point, comma] = ['.', ','].map(|mark| value(&digits, mark, unit == Some(PERCENT)));
    point.or(comma).map(|_| Spelled {
        ways: [point, comma, None],
        unit,
        is_plain: false,
        may_start_with_year: false,
    })
}

/// Takes off one unit and one sign, in either order. Accountants bracket a negative number.
fn undressed(mut text: &str) -> Option<(String, Option<&'static str>)> {
    let (mut sign, mut unit) = (None, None);
    let is_bare = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_digit() || ".,".contains(c))
            && text.ends_with(|c: char| c.is_ascii_digit())
    };
    while !is_bare(text) {
        let bracketed = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        // A trailing minus is taken only after decimals, since `3-` may be a grade.
        let trailing = text.strip_suffix('-').filter(|rest| rest.contains(['.', ',']));
        let minus = bracketed.or(text.strip_prefix('-')).or(trailing).map(|rest| ("-", rest));
        if let Some((found, rest)) = minus.or(text.strip_prefix('+').map(|rest| ("", rest))) {
            text = sign.replace(found).is_none().then_some(rest.trim())?;
            continue;
        }
        let (found, rest) = UNITS.iter().find_map(|spellings| {
            let strip = |mark: &&str| text.strip_prefix(mark).or(text.strip_suffix(mark));
            Some((spellings[0], spellings.iter().find_map(strip)?))
        })?;
        text = unit.replace(found).is_none().then_some(rest.trim())?;
    }
    Some((format!("{}{text}", sign.unwrap_or_default()), unit))
}

/// Goes through plain text, so that the result has the bits of the same number in a clean file.
fn value(text: &str, decimal_mark: char, is_percent: bool) -> Option<Value<'static>> {
    let unsigned = text.trim_start_matches(['-', '+']);
    let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, Some(exponent.parse::<i16>().ok()?)),
        None => (unsigned, None),
    };
    let (whole, fraction) = match mantissa.split_once(decimal_mark) {
        Some((whole, fraction)) => (whole, Some(fraction)),
        None => (mantissa, None),
    };
    let is_whole = is_digits(whole) || (exponent.is_none() && is_grouped(whole));
    if !is_whole || !fraction.is_none_or(is_digits) {
        return None;
    }
    let mut clean = String::from(if text.starts_with('-') { "-" } else { "" });
    clean.extend(whole.chars().filter(char::is_ascii_digit));
    if fraction.is_some() || exponent.is_some() || is_percent {
        let exponent = i32::from(exponent.unwrap_or(0)) - 2 * i32::from(is_percent);
        clean = format!("{clean}.{}e{exponent}", fraction.unwrap_or_default());
    }
    plain(&clean)
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Thousands with one kind of mark between them, or the Indian `12,34,567`.
fn is_grouped(text: &str) -> bool {
    let Some(mark) = text.chars().find(|&c| ".,'’ ".contains(c)) else { return false };
    let groups: Vec<&str> = text.split(mark).collect();
    let [first, middle @ .., last] = &groups[..] else { return false };
    let has_groups_of =
        |size| (1..=size).contains(&first.len()) && middle.iter().all(|group| group.len() == size);
    groups.iter().all(|group| is_digits(group))
        && !first.starts_with('0')
        && last.len() == 3
        && (has_groups_of(3) || (mark == ',' && has_groups_of(2)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ways(text: &str) -> [Option<f64>; 2] {
        [0, 1].map(|way| spelled(text)?.ways[way]?.number())
    }

    #[test]
    fn marks_that_fit_one_notation_prove_it() {
        let points = [("1,234.5", 1234.5), ("0.125", 0.125), ("12,34,567", 1_234_567.0)];
        let dressed = [("($1,200.50)", -1200.5), ("-£3.5", -3.5), ("8.2 %", 0.082), ("１.５", 1.5)];
        for (text, number) in points.into_iter().chain(dressed) {
            assert_eq!(ways(text), [Some(number), None], "{text}");
        }
        let commas = [("1.234,5", 1234.5), ("1\u{202f}234,5 €", 1234.5), ("1,5E-3", 0.0015)];
        for (text, number) in commas.into_iter().chain([("1.234.567", 1_234_567.0), ("2,5-", -2.5)])
        {
            assert_eq!(ways(text), [None, Some(number)], "{text}");
        }
    }

    #[test]
    fn three_digits_after_one_mark_read_both_ways() {
        assert_eq!(ways("1,234"), [Some(1234.0), Some(1.234)]);
        assert_eq!(ways("-1.234"), [Some(-1.234), Some(-1234.0)]);
        assert_eq!(ways("1'234"), [Some(1234.0); 2]);
    }

    #[test]
    fn versions_ranges_and_grades_are_not_numbers() {
        for text in ["1.2.3", "A1", "1-5", "%", "3+", "3-", "1,2,3", "$5€", "--5", "10²", "12 34"]
        {
            assert!(spelled(text).is_none(), "{text}");
        }
    }
}
