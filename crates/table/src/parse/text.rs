//! Normalizes names and labels for matching, and splits text into words.

use std::borrow::Cow;
use std::collections::HashMap;

use unicode_normalization::{UnicodeNormalization, is_nfc};

/// The text in Unicode form NFC, since some systems store accents apart from their letters.
pub fn to_nfc(text: &str) -> Cow<'_, str> {
    if text.is_ascii() || is_nfc(text) { text.into() } else { text.nfc().collect() }
}

/// A name or a level in lower case and without outer spaces, for inexact matching.
pub fn normalize(text: &str) -> String {
    to_nfc(text.trim()).to_lowercase()
}

/// [`normalize`] for a column's name. It also maps `x7` to `7`, since a frame's column 7 has the
/// first name in a model and the second in its CSV file, and a space to `_`, as LightGBM does.
pub fn normalize_name(name: &str) -> String {
    let name = normalize(name).replace(' ', "_");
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
    let lower = to_nfc(text).to_lowercase();
    lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).for_each(visit);
}
