//! Parses formatted numbers, such as `1.234,5`, `$1,200`, `(3)` and `45%`.

use unicode_normalization::UnicodeNormalization;

use super::{LeadingUnit, ParsedCell, TwoPartTime, duration};
use crate::Value;
use crate::missing::is_dash;

/// The unit of a percentage.
pub const PERCENT: &str = "%";
pub(super) const TIME_UNIT: &str = ":";
/// The symbols of each unit. A longer one is listed before any that it begins or ends with.
#[rustfmt::skip]
const UNITS: [&[&str]; 29] = [
    &[PERCENT], &["R$", "BRL"], &["CA$", "C$", "CAD"], &["AU$", "A$", "AUD"], &["NZ$", "NZD"],
    &["HK$", "HKD"], &["MX$", "MXN"], &["NT$", "TWD"], &["US$", "$", "USD"], &["S$", "SGD"],
    &["€", "EUR"], &["£", "GBP"], &["¥", "JPY", "CNY", "円", "元"], &["HUF"], &["IDR"], &["ZAR"],
    &["₹", "INR"], &["₩", "KRW"], &["₽", "RUB"], &["₺", "TRY"], &["₪"], &["₫"], &["₱"], &["฿"],
    &["₴"], &["CHF"], &["kr.", "kr", "SEK", "NOK", "DKK"], &["zł", "PLN"], &["Kč", "CZK"],
];

/// The currencies whose countries hardly ever use a decimal comma.
pub(super) const UNITS_WITH_POINTS: [&str; 6] = ["US$", "AU$", "NZ$", "£", "¥", "₹"];
/// Prefixes of limits, each with the side on which the true value lies, or 0 if it is inclusive.
#[rustfmt::skip]
const BOUNDS: [(&str, i8); 13] = [
    ("<=", 0), (">=", 0), ("≤", 0), ("≥", 0), ("<", -1), (">", 1), ("less than ", -1),
    ("fewer than ", -1), ("under ", -1), ("below ", -1), ("more than ", 1), ("over ", 1),
    ("above ", 1),
];

/// Parses a number as a program writes it.
pub(super) fn parse_plain(text: &str) -> Option<Value<'static>> {
    let float = || text.parse().ok().filter(|number: &f64| !number.is_nan()).map(Value::Float);
    text.parse().ok().map(Value::Int).or_else(float)
}

/// Parses `text` with a decimal point, and with a decimal comma.
pub(super) fn parse(text: &str) -> Option<ParsedCell> {
    let text = text.trim();
    if let Some(number) = parse_plain(text) {
        let with_comma =
            if text.contains('.') { parse_digits(text, ',', false) } else { Some(number) };
        let formats = [Some(number), with_comma, None];
        return Some(ParsedCell { values: formats, is_plain: true, ..ParsedCell::default() });
    }
    if !text.chars().any(char::is_numeric) {
        return zero_amount(text);
    }
    if let Some(seconds) = duration::parse_seconds(text) {
        let two_part_time = TwoPartTime::parse(text);
        return Some(ParsedCell {
            unit: Some(TIME_UNIT),
            two_part_time,
            ..ParsedCell::from_seconds(seconds)
        });
    }
    // Full-width forms and no-break spaces become ordinary ones; a power such as `10²` must not.
    let to_ascii = |c: char| match c {
        '−' | '–' => '-',
        '\u{ff00}'..='\u{ffef}' => c.nfkc().next().unwrap_or(c),
        _ if c.is_whitespace() => ' ',
        _ => c,
    };
    let text: String = text.chars().map(to_ascii).collect();
    let (digits, unit) = strip_sign_and_unit(&text)?;
    let [point, comma] = ['.', ','].map(|mark| parse_digits(&digits, mark, unit == Some(PERCENT)));
    let has_cents = digits.contains('.') && digits.contains(',');
    point.or(comma).map(|_| ParsedCell {
        values: [point, comma, None],
        unit,
        is_accounting: text.contains('(') || (has_cents && unit.is_none()),
        ..ParsedCell::default()
    })
}

/// Parses a duration such as `49:59` or `00:34.9`, which alone might be a ratio or a score.
pub(super) fn two_part_duration(text: &str) -> Option<ParsedCell> {
    let time = TwoPartTime::parse(text)?;
    let seconds = time.seconds(Some(LeadingUnit::Minutes))?;
    Some(ParsedCell {
        unit: Some(TIME_UNIT),
        two_part_time: Some(time),
        ..ParsedCell::from_seconds(seconds)
    })
}

/// Parses the accounting forms of zero, `$ -` and `-%`.
fn zero_amount(text: &str) -> Option<ParsedCell> {
    text.contains(['-', '–', '—']).then_some(())?;
    let (unit, rest) = strip_unit(text)?;
    let zero = Some(Value::Int(0));
    is_dash(rest).then(|| ParsedCell {
        values: [zero, zero, None],
        unit: Some(unit),
        ..ParsedCell::default()
    })
}

/// Parses an integer such as `914-`, which alone might be a grade.
pub(super) fn trailing_minus(text: &str) -> Option<ParsedCell> {
    let number = text.trim().strip_suffix('-').filter(|rest| !rest.contains('-'))?;
    parse(&format!("-{number}")).map(|cell| ParsedCell { is_plain: false, ..cell })
}

/// Parses a limit such as `<1`, `over 20` or `65+`. A strict one lies half a step of its last
/// digit beyond the number, so that it keeps its place in the order.
pub(super) fn bound(text: &str) -> Option<ParsedCell> {
    let text = text.trim();
    let after = |&(words, side): &(&str, i8)| {
        let (start, rest) = text.split_at_checked(words.len())?;
        start.eq_ignore_ascii_case(words).then_some((rest, side))
    };
    let before = |words: &str| Some((text.strip_suffix(words)?, 0));
    let endings = || ["+", " or more", " or less"].into_iter().find_map(before);
    let (number, side) = BOUNDS.iter().find_map(after).or_else(endings)?;
    let mut cell = parse(number)?;
    let step = if cell.unit == Some(PERCENT) { 0.01 } else { 1.0 };
    for (format, mark) in cell.values.iter_mut().zip(['.', ',']).filter(|_| side != 0) {
        let fraction = number.split_once(mark).map_or("", |parts| parts.1);
        let decimals = fraction.bytes().take_while(u8::is_ascii_digit).count();
        let half = 0.5 * step / f64::from(10_u32.pow(decimals.min(9) as u32));
        *format = format.and_then(Value::number).map(|n| Value::Float(n + f64::from(side) * half));
    }
    Some(ParsedCell { is_plain: false, ..cell })
}

fn strip_unit(text: &str) -> Option<(&'static str, &str)> {
    UNITS.iter().find_map(|symbols| {
        let strip = |mark: &&str| text.strip_prefix(mark).or(text.strip_suffix(mark));
        Some((symbols[0], symbols.iter().find_map(strip)?.trim()))
    })
}

/// Returns the signed digits and the unit. Sign and unit may come in either order, and brackets
/// mean a negative number.
fn strip_sign_and_unit(mut text: &str) -> Option<(String, Option<&'static str>)> {
    let mut sign = None;
    let mut unit = None;
    let mut cents = "";
    let is_bare = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_digit() || ".,".contains(c))
            && text.ends_with(|c: char| c.is_ascii_digit())
    };
    while !is_bare(text) {
        // A price with no cents, as `12,-`.
        let strip_no_cents = |(ending, zeros)| Some((text.strip_suffix(ending)?, zeros));
        if let Some(found) = [(",-", ",00"), (".-", ".00")].into_iter().find_map(strip_no_cents) {
            (text, cents) = found;
            continue;
        }
        let bracketed = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        // A trailing minus is taken only after decimals, since `3-` may be a grade.
        let trailing = text.strip_suffix('-').filter(|rest| rest.contains(['.', ',']));
        let minus = bracketed.or(text.strip_prefix('-')).or(trailing).map(|rest| ("-", rest));
        if let Some((found, rest)) = minus.or(text.strip_prefix('+').map(|rest| ("", rest))) {
            text = sign.replace(found).is_none().then_some(rest.trim())?;
            continue;
        }
        let (found, rest) = strip_unit(text)?;
        text = unit.replace(found).is_none().then_some(rest)?;
    }
    Some((format!("{}{text}{cents}", sign.unwrap_or_default()), unit))
}

/// Rewrites the number as plain text first, so that it gets the same bits as in a clean file.
fn parse_digits(text: &str, decimal_mark: char, is_percent: bool) -> Option<Value<'static>> {
    let unsigned = text.trim_start_matches(['-', '+']);
    let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, Some(exponent.parse::<i16>().ok()?)),
        None => (unsigned, None),
    };
    let (integer, fraction) = match mantissa.split_once(decimal_mark) {
        Some((integer, fraction)) => (integer, Some(fraction)),
        None => (mantissa, None),
    };
    let is_integer = is_digits(integer) || (exponent.is_none() && is_grouped(integer));
    if !is_integer || !fraction.is_none_or(is_digits) {
        return None;
    }
    let mut clean = String::from(if text.starts_with('-') { "-" } else { "" });
    clean.extend(integer.chars().filter(char::is_ascii_digit));
    if fraction.is_some() || exponent.is_some() || is_percent {
        let exponent = i32::from(exponent.unwrap_or(0)) - 2 * i32::from(is_percent);
        clean = format!("{clean}.{}e{exponent}", fraction.unwrap_or_default());
    }
    parse_plain(&clean)
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether digits are in thousands with one kind of separator, or in the Indian `12,34,567`.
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

    fn values(text: &str) -> [Option<f64>; 2] {
        [0, 1].map(|format| parse(text)?.values[format]?.number())
    }

    #[test]
    fn separators_that_fit_one_format_prove_it() {
        let points = [("1,234.5", 1234.5), ("0.125", 0.125), ("12,34,567", 1_234_567.0)];
        let with_units =
            [("($1,200.50)", -1200.5), ("-£3.5", -3.5), ("8.2 %", 0.082), ("１.５", 1.5)];
        for (text, number) in points.into_iter().chain(with_units) {
            assert_eq!(values(text), [Some(number), None], "{text}");
        }
        let commas = [("1.234,5", 1234.5), ("1\u{202f}234,5 €", 1234.5), ("1,5E-3", 0.0015)];
        for (text, number) in commas.into_iter().chain([("1.234.567", 1_234_567.0), ("2,5-", -2.5)])
        {
            assert_eq!(values(text), [None, Some(number)], "{text}");
        }
    }

    #[test]
    fn three_digits_after_one_separator_are_ambiguous() {
        assert_eq!(values("1,234"), [Some(1234.0), Some(1.234)]);
        assert_eq!(values("-1.234"), [Some(-1.234), Some(-1234.0)]);
        assert_eq!(values("1'234"), [Some(1234.0); 2]);
    }

    #[test]
    fn versions_ranges_and_grades_are_not_numbers() {
        for text in ["1.2.3", "A1", "1-5", "%", "3+", "3-", "1,2,3", "$5€", "--5", "10²", "12 34"]
        {
            assert!(parse(text).is_none(), "{text}");
        }
    }
}
