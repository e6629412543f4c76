//! Reading one cell of a target or another special column.

use tabmill_table::{Value, parse};

/// A cell as a number, parsing text if needed. A missing value is NaN.
pub(crate) fn number(value: Value<'_>) -> Option<f64> {
    match value {
        Value::Text(text) => parse::parse_plain(text)?.number(),
        other => other.number(),
    }
}

/// A cell as 0 or 1, from a number or a word such as `yes`. A missing value is NaN.
pub(crate) fn flag(value: Value<'_>) -> Option<f64> {
    let word = || {
        if let Value::Text(text) = value { parse::parse_bool(text).map(f64::from) } else { None }
    };
    word()
        .or_else(|| number(value))
        .filter(|number| number.is_nan() || *number == 0.0 || *number == 1.0)
}
