//! Class labels that are written in several ways, such as `Yes` and `yes `.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use tabmill_base::Note;
use tabmill_base::text::quoted;
use tabmill_table::{Coded, Label, Rows, Value, parse};

/// Merges the spellings of each class in `classes`, keeping the most frequent, and returns a note
/// about it. Does nothing unless all classes are text.
pub(super) fn merge(
    target: &str,
    classes: &mut Vec<(Label, String)>,
    coded: &Coded,
    rows: &Rows<'_>,
) -> Option<Note> {
    let texts: Vec<&str> = classes.iter().map(|class| class.0.text()).collect::<Option<_>>()?;
    let mut counts = HashMap::<&str, usize>::new();
    for (code, count) in coded.used_codes(rows) {
        if let Some(text) = coded.labels[code].text() {
            *counts.entry(text).or_default() += count;
        }
    }
    let are_flags = parse::are_bool_words(&texts);
    let case_matters = case_matters(&texts);
    let key = |text: &str| match parse::parse_bool(text) {
        Some(flag) if are_flags => flag.to_string(),
        _ if case_matters => normalised(text),
        _ => parse::normalize(text),
    };
    let mut by_count = texts.clone();
    by_count.sort_by_key(|text| (Reverse(counts.get(text)), text.trim() != *text));
    let mut kept = HashMap::new();
    let mut example = None;
    for text in by_count {
        let preferred = *kept.entry(key(text)).or_insert(text);
        if parse::to_nfc(preferred) != parse::to_nfc(text) {
            example.get_or_insert([preferred, text].map(quoted));
        }
    }
    let kept: HashSet<String> = kept.into_values().map(str::to_owned).collect();
    classes.retain(|class| class.0.text().is_some_and(|text| kept.contains(text)));

    let names = classes.iter().map(|class| class.1.as_str());
    let message = match (parse::similar_pair(names), example) {
        (Some([one, other]), _) => format!(
            "has classes that differ only in case or spaces, such as {} and {}. They are kept \
             apart; write them alike if they are the same",
            quoted(one),
            quoted(other)
        ),
        (None, Some([preferred, other])) => format!(
            "has several spellings of a class, such as {preferred} and {other}. They are taken as one; \
             rename them if they differ"
        ),
        (None, None) => return None,
    };
    let message = format!("the target {} {message}", quoted(target));
    Some(Note::new("similar_levels", message).with_column(target))
}

/// The index of the text class that `cell` matches, ignoring surrounding spaces and Unicode
/// normalisation. Any word for yes or no matches the class of the same meaning.
pub(super) fn position(classes: &[Label], cell: Value<'_>) -> Option<usize> {
    let texts: Vec<&str> = classes.iter().map(Label::text).collect::<Option<_>>()?;
    let flag = match cell {
        Value::Text(text) => {
            let key = normalised(text);
            if let Some(index) = texts.iter().position(|class| normalised(class) == key) {
                return Some(index);
            }
            parse::parse_bool(text)?
        }
        Value::Bool(flag) => flag,
        _ => return None,
    };
    let is_pair = texts.len() == 2 && parse::are_bool_words(&texts);
    texts.iter().position(|class| is_pair && parse::parse_bool(class) == Some(flag))
}

fn normalised(text: &str) -> String {
    parse::to_nfc(text.trim()).into_owned()
}

/// Whether case is significant: it alone separates single letters, or genotypes like `AA` and `Aa`.
fn case_matters(texts: &[&str]) -> bool {
    let mut seen = HashMap::new();
    texts.iter().any(|text| {
        let lower = parse::normalize(text);
        let letters: Vec<char> = lower.chars().filter(|c| c.is_alphabetic()).collect();
        let is_symbol = letters.len() == 1 || letters.chunks(2).all(|pair| pair == [pair[0]; 2]);
        is_symbol
            && seen.insert(lower, normalised(text)).is_some_and(|other| other != normalised(text))
    })
}
