//! What `tabmill explain` prints without a table: feature importance, and the first rules or terms.

use serde_json::{Map, Value, json};
use tabmill::internal::text::{count, number, printable};
use tabmill::{Model, Result};

use crate::output::console::Console;
use crate::output::text::grid;

type Term = Map<String, Value>;

const MAX_LINES: usize = 20;
/// A table of more columns is cut to [`MAX_LINES`] even if nothing follows it.
const MAX_COLUMNS: usize = 100;
const MAX_TERMS: usize = 200;

pub fn print(model: &Model, console: &Console) -> Result<()> {
    let mut text = importance_table(model);
    let mut json = model.summary();
    if model.has_rules() {
        let terms = model.terms();
        text = format!("{}\n{}", truncate_importance(&text), rule_table(&terms));
        json["terms"] = json!(terms);
    }
    if let Some(instructions) = model.scoring_instructions() {
        let terms = model.terms();
        text = format!(
            "{}\n{}\n{}\n",
            truncate_importance(&text),
            term_table(model, &terms),
            printable(&instructions)
        );
        json["terms"] = json!(terms);
    } else if !model.has_rules() && model.schema().features().count() > MAX_COLUMNS {
        text = truncate_importance(&text);
    }
    console.finish(&[], &json, &text)
}

fn importance_table(model: &Model) -> String {
    let measure = if model.rounds().is_some() {
        "fraction of the gain"
    } else if model.leaderboard().len() > 1 && !model.is_transparent() {
        "fraction of the members' importance"
    } else {
        "fraction of the variation"
    };
    let header = vec!["column".to_owned(), measure.to_owned()];
    let rows = model
        .importance()
        .into_iter()
        .map(|(name, importance)| vec![name.to_owned(), format!("{:5.1}%", 100.0 * importance)]);
    grid([header].into_iter().chain(rows))
}

/// Keeps the first lines of the importance table. A model of images has too many columns to list
/// above its rules.
fn truncate_importance(importance: &str) -> String {
    let mut lines = importance.lines();
    let mut text = String::new();
    lines.by_ref().take(1 + MAX_LINES).for_each(|line| text.extend([line, "\n"]));
    match lines.count() {
        0 => text,
        more => format!("{text}and {}; --json has all\n", count(more, "more column")),
    }
}

/// The first terms of a transparent model, or a summary of them if it is a large additive model.
fn term_table(model: &Model, terms: &[Term]) -> String {
    let is_long = terms.len() > MAX_TERMS;
    let rows =
        if is_long && terms[0].contains_key("with") { score_ranges(terms) } else { terms.to_vec() };
    let text = grid(model.term_rows(&rows[..rows.len().min(MAX_TERMS)]));
    let caveat = if is_long { "The table is shortened" } else { "The numbers are rounded" };
    format!("{text}{caveat}; -o FILE writes all {} in full\n", count(terms.len(), "line"))
}

/// The range of the scores of each main effect or pairwise interaction.
fn score_ranges(terms: &[Term]) -> Vec<Term> {
    let summarise = |bins: &[Term]| {
        let scores = || bins.iter().filter_map(|bin| bin["score"].as_f64());
        let cells = [
            ("term", bins[0]["term"].clone()),
            ("with", bins[0]["with"].clone()),
            ("lines", json!(bins.len())),
            ("least score", json!(scores().reduce(f64::min))),
            ("greatest score", json!(scores().reduce(f64::max))),
        ];
        cells.into_iter().map(|(key, cell)| (key.to_owned(), cell)).collect()
    };
    terms.chunk_by(|a, b| a["term"] == b["term"] && a["with"] == b["with"]).map(summarise).collect()
}

/// The first rules of a Tsetlin machine.
fn rule_table(rules: &[Term]) -> String {
    let is_regression = rules.first().is_some_and(|rule| rule.contains_key("mean"));
    let statistic = if is_regression { "mean" } else { "precision" };
    let row = |rule: &Term| {
        let string = |key: &str| rule[key].as_str().unwrap_or_default().to_owned();
        vec![
            string("output"),
            format!("{:+}", rule["weight"].as_i64().unwrap_or_default()),
            number(rule["support"].as_f64()),
            number(rule[statistic].as_f64()),
            string("rule"),
        ]
    };
    let header = ["output", "weight", "support", statistic, "rule"].map(String::from).to_vec();
    let text = grid([header].into_iter().chain(rules.iter().take(MAX_LINES).map(row)));
    match rules.len().saturating_sub(MAX_LINES) {
        0 => text,
        more => format!("{text}and {}; -o FILE writes all\n", count(more, "more rule")),
    }
}
