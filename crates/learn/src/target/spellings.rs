//! Labels of a target that are one class, written in several ways.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use tabmill_base::Note;
use tabmill_base::text::quoted;
use tabmill_table::{Coded, Label, Rows, Value, spelling};

/// Keeps the most frequent spelling of each of some sorted text `classes`.
pub(super) fn merge(
    target: &str,
    classes: &mut Vec<(Label, String)>,
    coded: &Coded,
    rows: &Rows<'_>,
) -> Option<Note> {
    let texts: Vec<&str> = classes.iter().map(|class| class.0.text()).collect::<Option<_>>()?;
    let mut counts = HashMap::<&str, usize>::new();
    for (code, count) in coded.used(rows) {
        if let Some(text) = coded.labels[code].text() {
            *counts.entry(text).or_default() += count;
        }
    }
    let are_flags = spelling::are_flags(&texts);
    let case_matters = case_matters(&texts);
    let key = |text: &str| match spelling::flag(text) {
        Some(flag) if are_flags => flag.to_string(),
        _ if case_matters => tidy(text),
        _ => spelling::loose(text),
    };
    let mut by_count = texts.clone();
    by_count.sort_by_key(|text| (Reverse(counts.get(text)), text.trim() != *text));
    let mut kept = HashMap::new();
    let mut example = None;
    for text in by_count {
        let usual = *kept.entry(key(text)).or_insert(text);
        if spelling::composed(usual) != spelling::composed(text) {
            example.get_or_insert([usual, text].map(quoted));
        }
    }
    let kept: HashSet<String> = kept.into_values().map(str::to_owned).collect();
    classes.retain(|class| class.0.text().is_some_and(|text| kept.contains(text)));

    let names = classes.iter().map(|class| class.1.as_str());
    let message = match (spelling::similar_pair(names), example) {
        (Some([one, other]), _) => format!(
            "has classes that differ only in case or spaces, such as {} and {}. They are kept \
             apart; write them alike if they are the same",
            quoted(one),
            quoted(other)
        ),
        (None, Some([usual, other])) => format!(
            "has several spellings of a class, such as {usual} and {other}. They are taken as one; \
             rename them if they differ"
        ),
        (None, None) => return None,
    };
    let message = format!("the target {} {message}", quoted(target));
    Some(Note::new("similar_levels", message).about(target))
}

/// The position of the text class that `cell` names but for outer spaces and Unicode form, or as
/// another word for yes or no.
pub(super) fn position(classes: &[Label], cell: Value<'_>) -> Option<usize> {
    let texts: Vec<&str> = classes.iter().map(Label::text).collect::<Option<_>>()?;
    let flag = match cell {
        Value::Text(text) => {
            let wanted = tidy(text);
            if let Some(found) = texts.iter().position(|class| tidy(class) == wanted) {
                return Some(found);
            }
            spelling::flag(text)?
        }
        Value::Bool(flag) => flag,
        _ => return None,
    };
    let is_pair = texts.len() == 2 && spelling::are_flags(&texts);
    texts.iter().position(|class| is_pair && spelling::flag(class) == Some(flag))
}

fn tidy(text: &str) -> String {
    spelling::composed(text.trim()).into_owned()
}

/// Whether case alone tells apart single letters, or genotypes such as `AA` and `Aa`.
fn case_matters(texts: &[&str]) -> bool {
    let mut seen = HashMap::new();
    texts.iter().any(|text| {
        let lower = spelling::loose(text);
        let letters: Vec<char> = lower.chars().filter(|c| c.is_alphabetic()).collect();
        let is_symbol = letters.len() == 1 || letters.chunks(2).all(|pair| pair == [pair[0]; 2]);
        is_symbol && seen.insert(lower, tidy(text)).is_some_and(|other| other != tidy(text))
    })
}
