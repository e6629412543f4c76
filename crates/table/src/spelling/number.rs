//! Numbers as people write them: `1.234,5`, `$1,200`, `(3)`, `45%`.

use unicode_normalization::UnicodeNormalization;

use super::{LeadingUnit, Spelled, TwoPartTime, duration};
use crate::Value;

/// The unit of a percentage.
pub const PERCENT: &str = "%";
pub(super) const CLOCK: &str = ":";
/// The spellings of each unit. A longer one stands before any that it begins or ends with.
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
/// Each with the side on which the true value lies; 0 if it may be the number itself.
#[rustfmt::skip]
const BOUNDS: [(&str, i8); 13] = [
    ("<=", 0), (">=", 0), ("≤", 0), ("≥", 0), ("<", -1), (">", 1), ("less than ", -1),
    ("fewer than ", -1), ("under ", -1), ("below ", -1), ("more than ", 1), ("over ", 1),
    ("above ", 1),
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
        let ways = [Some(number), with_comma, None];
        return Some(Spelled { ways, is_plain: true, ..Spelled::default() });
    }
    if !text.chars().any(char::is_numeric) {
        return zero_amount(text);
    }
    if let Some(seconds) = duration::seconds(text) {
        let two_part_time = TwoPartTime::parse(text);
        return Some(Spelled { unit: Some(CLOCK), two_part_time, ..Spelled::of_seconds(seconds) });
    }
    // Full-width forms and no-break spaces become ordinary ones; a power such as `10²` must not.
    let ordinary = |c: char| match c {
        '−' | '–' => '-',
        '\u{ff00}'..='\u{ffef}' => c.nfkc().next().unwrap_or(c),
        _ if c.is_whitespace() => ' ',
        _ => c,
    };
    let text: String = text.chars().map(ordinary).collect();
    let (digits, unit) = undressed(&text)?;
    let [point, comma] = ['.', ','].map(|mark| value(&digits, mark, unit == Some(PERCENT)));
    let has_cents = digits.contains('.') && digits.contains(',');
    point.or(comma).map(|_| Spelled {
        ways: [point, comma, None],
        unit,
        is_accounting: text.contains('(') || (has_cents && unit.is_none()),
        ..Spelled::default()
    })
}

/// A duration such as `49:59` or `00:34.9`, which alone might be a ratio or a score.
pub(super) fn two_part_duration(text: &str) -> Option<Spelled> {
    let time = TwoPartTime::parse(text)?;
    let seconds = time.seconds(Some(LeadingUnit::Minutes))?;
    Some(Spelled { unit: Some(CLOCK), two_part_time: Some(time), ..Spelled::of_seconds(seconds) })
}

/// Whether a cell is only a dash, which is a missing value, or in accounts zero.
pub(crate) fn is_dash(text: &str) -> bool {
    matches!(text.trim(), "-" | "–" | "—")
}

/// An accountant's `$ -` or `-%`.
fn zero_amount(text: &str) -> Option<Spelled> {
    text.contains(['-', '–', '—']).then_some(())?;
    let (unit, rest) = without_unit(text)?;
    let zero = Some(Value::Int(0));
    is_dash(rest).then(|| Spelled {
        ways: [zero, zero, None],
        unit: Some(unit),
        ..Spelled::default()
    })
}

/// A whole number such as `914-`, which alone might be a grade.
pub(super) fn trailing_minus(text: &str) -> Option<Spelled> {
    let number = text.trim().strip_suffix('-').filter(|rest| !rest.contains('-'))?;
    spelled(&format!("-{number}")).map(|cell| Spelled { is_plain: false, ..cell })
}

/// A limit such as `<1`, `over 20` or `65+`. A strict one lies half a step of its last digit
/// beyond the number, so that it keeps its place in the order.
pub(super) fn bound(text: &str) -> Option<Spelled> {
    let text = text.trim();
    let after = |&(words, side): &(&str, i8)| {
        let (start, rest) = text.split_at_checked(words.len())?;
        start.eq_ignore_ascii_case(words).then_some((rest, side))
    };
    let before = |words: &str| Some((text.strip_suffix(words)?, 0));
    let endings = || ["+", " or more", " or less"].into_iter().find_map(before);
    let (number, side) = BOUNDS.iter().find_map(after).or_else(endings)?;
    let mut cell = spelled(number)?;
    let step = if cell.unit == Some(PERCENT) { 0.01 } else { 1.0 };
    for (way, mark) in cell.ways.iter_mut().zip(['.', ',']).filter(|_| side != 0) {
        let fraction = number.split_once(mark).map_or("", |parts| parts.1);
        let decimals = fraction.bytes().take_while(u8::is_ascii_digit).count();
        let half = 0.5 * step / f64::from(10_u32.pow(decimals.min(9) as u32));
        *way = way.and_then(Value::number).map(|n| Value::Float(n + f64::from(side) * half));
    }
    Some(Spelled { is_plain: false, ..cell })
}

fn without_unit(text: &str) -> Option<(&'static str, &str)> {
    UNITS.iter().find_map(|spellings| {
        let strip = |mark: &&str| text.strip_prefix(mark).or(text.strip_suffix(mark));
        Some((spellings[0], spellings.iter().find_map(strip)?.trim()))
    })
}

/// Takes off one unit and one sign, in either order. Accountants bracket a negative number.
fn undressed(mut text: &str) -> Option<(String, Option<&'static str>)> {
    let mut sign = None;
    let mut unit = None;
    let mut cents = "";
    let is_bare = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_digit() || ".,".contains(c))
            && text.ends_with(|c: char| c.is_ascii_digit())
    };
    while !is_bare(text) {
        // A price with no cents, as `12,-`.
        let round = |(ending, zeros)| Some((text.strip_suffix(ending)?, zeros));
        if let Some(found) = [(",-", ",00"), (".-", ".00")].into_iter().find_map(round) {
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
        let (found, rest) = without_unit(text)?;
        text = unit.replace(found).is_none().then_some(rest)?;
    }
    Some((format!("{}{text}{cents}", sign.unwrap_or_default()), unit))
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
