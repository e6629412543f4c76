//! What the text of a cell stands for.

mod cursor;
pub(crate) mod date;
pub(crate) mod duration;
mod evidence;
mod na;
mod number;
mod period;
mod reading;
mod thousands;
mod two_part;
pub(crate) mod zone;

use std::borrow::Cow;
use std::collections::HashMap;

use unicode_normalization::{UnicodeNormalization, is_nfc};

pub use date::{iso_time, seconds_of_ticks, unambiguous_seconds};
pub(crate) use evidence::{Evidence, Kind, ParsedCell, duration_evidence};
pub(crate) use na::MissingSpellings;
pub use number::PERCENT;
pub(crate) use number::is_dash;
pub(crate) use period::{fiscal_lead, fiscal_period_start, period_start};
pub use reading::{DateOrder, Decimal, Notation, Reading};
pub(crate) use reading::{TableEvidence, TrainingHints};
pub(crate) use thousands::{ScaleMatch, ThousandsEvidence, TrainingScale};
pub(crate) use two_part::{LeadingUnit, TwoPartTime, UnitEvidence};

use crate::Value;

/// R's missing value, which is also a common code.
pub const NA: &str = "NA";
#[rustfmt::skip]
const MISSING: [&str; 18] = [
    "", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NaT", "null", "NULL", "\\N",
    "#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!",
];
/// Words that mean a missing value among numbers, but may be a level among other words.
const MISSING_AMONG_NUMBERS: [&str; 14] =
    ["none", "na", "n/a", "n.a.", "nan", "-nan", "null", "missing", "?", "-", "--", "–", "—", "."];
const BOOL_WORDS: [[&str; 2]; 4] = [["false", "true"], ["no", "yes"], ["n", "y"], ["f", "t"]];

/// Whether a cell of a text file is a missing value, whatever its column holds.
pub fn is_missing(text: &str) -> bool {
    MISSING.contains(&text)
}

/// Whether a cell is a missing value in a column of numbers or dates.
pub fn is_missing_among_numbers(text: &str) -> bool {
    let text = text.trim();
    is_missing(text) || MISSING_AMONG_NUMBERS.iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Parses a number or boolean whose meaning does not depend on the locale, or a missing value.
pub fn plain_value(text: &str) -> Option<Value<'static>> {
    let text = text.trim();
    let is = |word: &str| text.eq_ignore_ascii_case(word);
    if let Some(number) = number::parse_plain(text) {
        Some(number)
    } else if is_missing_among_numbers(text) {
        Some(Value::Missing)
    } else {
        (is("true") || is("false")).then(|| Value::Bool(is("true")))
    }
}

/// Parses a word such as `yes`, `N` or `TRUE`.
pub fn flag(text: &str) -> Option<bool> {
    let is = |word: &&str| text.trim().eq_ignore_ascii_case(word);
    BOOL_WORDS.iter().find_map(|pair| pair.iter().position(is)).map(|side| side == 1)
}

/// Whether all `words` are booleans. Single letters from different pairs, as `y` and `f`, are not.
pub fn are_flags(words: &[&str]) -> bool {
    let starts_with = |letters: &[char]| words.iter().any(|word| word.trim().starts_with(letters));
    let mixes_pairs = starts_with(&['y', 'Y', 'n', 'N']) && starts_with(&['t', 'T', 'f', 'F']);
    words.iter().all(|word| flag(word).is_some())
        && !(mixes_pairs && words.iter().any(|word| word.trim().len() == 1))
}

/// Whether parsing as a number would lose digits, as in `007` or a twenty-digit account number.
pub fn is_code(text: &str) -> bool {
    let is_digits = text.len() > 1 && text.bytes().all(|byte| byte.is_ascii_digit());
    is_digits && (text.starts_with('0') || text.parse::<i64>().is_err())
}

/// The text in Unicode form NFC, since some systems store accents apart from their letters.
pub fn composed(text: &str) -> Cow<'_, str> {
    if text.is_ascii() || is_nfc(text) { text.into() } else { text.nfc().collect() }
}

/// A name or a level in lower case and without outer spaces, for inexact matching.
pub fn loose(text: &str) -> String {
    composed(text.trim()).to_lowercase()
}

/// [`normalize`] for a column's name. It also maps `x7` to `7`, since a frame's column 7 has the
/// first name in a model and the second in its CSV file.
pub(crate) fn normalize_name(name: &str) -> String {
    let name = loose(name);
    name.strip_prefix('x')
        .filter(|rest| rest.parse::<i64>().is_ok())
        .map(str::to_owned)
        .unwrap_or(name)
}

/// The first two labels that differ only in case or spaces.
pub fn similar_pair<'l>(mut labels: impl Iterator<Item = &'l str>) -> Option<[&'l str; 2]> {
    let mut seen = HashMap::new();
    let normalized = |label: &str| {
        label.nfkc().filter(|c| !c.is_whitespace()).collect::<String>().to_lowercase()
    };
    labels.find_map(|label| Some([seen.insert(normalized(label), label)?, label]))
}

/// Visits each run of letters and digits, in lower case.
pub fn visit_words(text: &str, visit: impl FnMut(&str)) {
    let lower = composed(text).to_lowercase();
    lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).for_each(visit);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_are_distinguished_from_numbers() {
        let cells = ["007", "0", "0.5", "70", "18446744073709551615"];
        assert_eq!(cells.map(is_code), [true, false, false, false, true]);
    }

    #[test]
    fn booleans_are_parsed_in_any_case() {
        let booleans = ["Yes", " n", "TRUE", "F", "maybe"].map(flag);
        assert_eq!(booleans, [Some(true), Some(false), Some(true), Some(false), None]);
    }
}
