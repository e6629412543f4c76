//! Cells whose meaning does not depend on the format of their column.

use super::number;
use crate::Value;
use crate::missing::is_missing_among_numbers;

const BOOL_WORDS: [[&str; 2]; 4] = [["false", "true"], ["no", "yes"], ["n", "y"], ["f", "t"]];

/// Parses a number or boolean whose meaning does not depend on the locale, or a missing value.
pub fn parse_plain(text: &str) -> Option<Value<'static>> {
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
pub fn parse_bool(text: &str) -> Option<bool> {
    let is = |word: &&str| text.trim().eq_ignore_ascii_case(word);
    BOOL_WORDS.iter().find_map(|pair| pair.iter().position(is)).map(|side| side == 1)
}

/// The words for false and for true of which `text` is one.
pub fn bool_pair(text: &str) -> Option<[&'static str; 2]> {
    BOOL_WORDS
        .into_iter()
        .find(|pair| pair.iter().any(|word| text.trim().eq_ignore_ascii_case(word)))
}

/// Whether all `words` are booleans. Single letters from different pairs, as `y` and `f`, are not.
pub fn are_bool_words(words: &[&str]) -> bool {
    let starts_with = |letters: &[char]| words.iter().any(|word| word.trim().starts_with(letters));
    let mixes_pairs = starts_with(&['y', 'Y', 'n', 'N']) && starts_with(&['t', 'T', 'f', 'F']);
    words.iter().all(|word| parse_bool(word).is_some())
        && !(mixes_pairs && words.iter().any(|word| word.trim().len() == 1))
}

/// Whether parsing as a number would lose digits, as in `007` or a twenty-digit account number.
pub fn is_code(text: &str) -> bool {
    let is_digits = text.len() > 1 && text.bytes().all(|byte| byte.is_ascii_digit());
    is_digits && (text.starts_with('0') || text.parse::<i64>().is_err())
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
        let booleans = ["Yes", " n", "TRUE", "F", "maybe"].map(parse_bool);
        assert_eq!(booleans, [Some(true), Some(false), Some(true), Some(false), None]);
    }
}
