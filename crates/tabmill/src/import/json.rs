//! JSON as the libraries write it, which may hold `NaN` and `Infinity`.

use serde::de::DeserializeOwned;
use tabmill_base::Result;
use tabmill_base::text::printable;

use super::source::damaged;

/// A parser's message repeats a value of the wrong type, however long.
const MAX_CAUSE_CHARS: usize = 200;

/// Replaces `NaN` by `null`, and `Infinity` by a number that overflows single precision.
pub fn standardized(bytes: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(bytes.len());
    let (mut rest, mut in_string) = (bytes, false);
    while let Some(&first) = rest.first() {
        let (length, replacement): (usize, &[u8]) = match (first, in_string) {
            (b'\\', true) if rest.len() > 1 => (2, &rest[..2]),
            (b'N', false) if rest.starts_with(b"NaN") => (3, b"null"),
            (b'I', false) if rest.starts_with(b"Infinity") => (8, b"1.0e+300"),
            _ => (1, &rest[..1]),
        };
        in_string ^= first == b'"';
        text.extend_from_slice(replacement);
        rest = &rest[length..];
    }
    text
}

pub fn parse<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    serde_json::from_slice(text).map_err(|error| {
        let cause: String = error.to_string().chars().take(MAX_CAUSE_CHARS).collect();
        damaged(format_args!("its JSON is not as expected ({})", printable(&cause)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_for_numbers_are_replaced_only_outside_strings() {
        let text = standardized(br#"["NaN\"", NaN, "\\", -Infinity, "Infinity"]"#);
        assert_eq!(text, br#"["NaN\"", null, "\\", -1.0e+300, "Infinity"]"#);
    }
}
