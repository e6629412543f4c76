//! The words that stand for a missing value in text.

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

/// Whether a cell of a text file is a missing value, whatever its column holds.
pub fn is_missing(text: &str) -> bool {
    MISSING.contains(&text)
}

/// Whether a cell is a missing value in a column of numbers or dates.
pub fn is_missing_among_numbers(text: &str) -> bool {
    let text = text.trim();
    is_missing(text) || MISSING_AMONG_NUMBERS.iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Whether a cell is only a dash, which is a missing value, or in accounts zero.
pub(crate) fn is_dash(text: &str) -> bool {
    matches!(text.trim(), "-" | "–" | "—")
}
