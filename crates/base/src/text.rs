//! Formatting helpers for messages.

use std::fmt::Display;

/// A number with its noun, as in "1 row", "2 rows" or "1,200 rows".
pub fn count(number: usize, noun: &str) -> String {
    let ending = match (number, noun) {
        (1, _) => "",
        (_, "class") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", grouped(number))
}

/// A number with commas between its thousands.
pub fn grouped(number: usize) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// A user's text in quotes, with control characters escaped and a very long one cut short.
pub fn quoted(text: impl Display) -> String {
    const MAX_CHARS: usize = 80;
    let text = text.to_string();
    let kept: String = text.chars().take(MAX_CHARS).collect();
    let dots = if kept.len() < text.len() { "..." } else { "" };
    format!("\"{}{dots}\"", printable(&kept))
}

/// A user's text with control characters escaped, so that it cannot affect a terminal.
pub fn printable(text: &str) -> String {
    let shown = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(shown).collect()
}

/// The first few of `items` in quotes, and how many more there are.
pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    const MAX_SHOWN: usize = 20;
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(MAX_SHOWN).map(quoted).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {} more", shown.join(", "), grouped(more)),
    }
}

/// The hint for a name that is not among `known`: the most similar name, or else the whole list.
pub fn suggestion(given: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const MIN_SIMILARITY: f64 = 0.55;
    let known: Vec<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
    let similarity = |name: &String| {
        strsim::normalized_damerau_levenshtein(&given.to_lowercase(), &name.to_lowercase())
    };
    let nearest =
        known.iter().map(|name| (similarity(name), name)).max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((similarity, name)) if similarity >= MIN_SIMILARITY => {
            format!("Did you mean {}?", quoted(name))
        }
        _ => format!("Choose from {}", listed(&known)),
    }
}

/// Formats a duration roughly, as in `0.4 s` or `12 min`.
pub fn duration(seconds: f64) -> String {
    match seconds {
        ..9.95 => format!("{:.1} s", seconds.max(0.1)),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

/// Formats a number to about five significant digits, or `None` as a dash.
pub fn number(value: Option<f64>) -> String {
    match value {
        None => "-".to_owned(),
        Some(value) if value.fract() == 0.0 && value.abs() < 1e15 => format!("{value}"),
        Some(value) if !(1e-3..1e9).contains(&value.abs()) => format!("{value:.3e}"),
        Some(value) => {
            format!("{value:.*}", (4 - value.abs().log10().floor() as i32).clamp(0, 5) as usize)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_near_name_is_suggested_and_a_far_one_gets_the_list() {
        let known = ["max_depth", "max_bins"];
        assert_eq!(suggestion("max_dept", known), "Did you mean \"max_depth\"?");
        assert_eq!(suggestion("eta", known), "Choose from \"max_depth\", \"max_bins\"");
    }

    #[test]
    fn counts_agree_with_their_nouns() {
        assert_eq!(count(1, "row"), "1 row");
        assert_eq!(count(1_002_003, "class"), "1,002,003 classes");
    }

    #[test]
    fn quoted_text_cannot_steer_a_terminal() {
        assert_eq!(quoted("年\u{1b}[2J\n"), "\"年\\u{1b}[2J\\n\"");
    }
}
