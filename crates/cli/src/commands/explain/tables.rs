//! Lays out each kind of explanation as the columns of a table.

use serde_json::{Map, Value as Json};
use tabmill::{Column, Dependence, Explanation, FiredRules, Model, Permutation, Value};

/// A transparent model's contributions come with this many top reasons.
const REASONS: usize = 3;

/// One line for each row, or with several outputs for each row and output.
pub fn contributions(model: &Model, explanation: &Explanation) -> Vec<Column<'static>> {
    let Explanation { base, values, outputs, .. } = explanation;
    let lines = 0..base.len();
    let feature_names: Vec<&str> = model.schema().features().map(|column| &*column.name).collect();
    let width = feature_names.len();
    let contribution = |line: usize, feature: usize| {
        values[(line / outputs * width + feature) * outputs + line % outputs]
    };
    let output_names = model.outputs();
    let output = |line: usize| &*output_names[line % outputs];
    let mut columns = Vec::new();
    columns.extend((*outputs > 1).then(|| Column::values("output", lines.clone().map(output))));
    columns.push(Column::values("scale", lines.clone().map(|_| model.scale())));
    columns.push(Column::numbers("base", base.clone()));
    for (feature, name) in feature_names.iter().enumerate() {
        let cells: Vec<_> = lines.clone().map(|line| contribution(line, feature)).collect();
        columns.push(Column::numbers(format!("c_{name}"), cells));
    }
    if model.is_transparent() {
        let ranked = |line: usize| {
            model.rank_reasons(&Vec::from_iter(
                (0..width).map(|feature| contribution(line, feature)),
            ))
        };
        let ranked: Vec<_> = lines.map(ranked).collect();
        for rank in 0..width.min(REASONS) {
            let names = ranked.iter().map(|features| Some(feature_names[*features.get(rank)?]));
            columns.push(Column::values(format!("reason_{}", rank + 1), names));
        }
    }
    with_row_columns(explanation, *outputs, columns)
}

/// A matrix for each row and output: a line for each feature, and its value with each feature.
pub fn interactions(model: &Model, explanation: &Explanation) -> Vec<Column<'static>> {
    let Explanation { base, interactions, outputs, .. } = explanation;
    let names: Vec<&str> = model.schema().features().map(|column| &*column.name).collect();
    let width = names.len();
    let lines = 0..base.len() * width;
    let output = |line: usize| line / width % outputs;
    let output_names = model.outputs();
    let mut columns = Vec::new();
    let named_outputs = lines.clone().map(|line| &*output_names[output(line)]);
    columns.extend((*outputs > 1).then(|| Column::values("output", named_outputs)));
    columns.push(Column::values("feature", lines.clone().map(|line| names[line % width])));
    for (other, name) in names.iter().enumerate() {
        let value = |line: usize| {
            let row = line / (width * outputs);
            interactions[((row * width + line % width) * width + other) * outputs + output(line)]
        };
        columns
            .push(Column::numbers(format!("c_{name}"), Vec::from_iter(lines.clone().map(value))));
    }
    with_row_columns(explanation, width * outputs, columns)
}

/// Puts the number of each line's row, and that row's kept columns, in front of the `results`.
fn with_row_columns(
    explanation: &Explanation,
    lines_per_row: usize,
    results: Vec<Column<'static>>,
) -> Vec<Column<'static>> {
    let lines = 0..explanation.base.len() / explanation.outputs * lines_per_row;
    let rows = lines.map(|line| line / lines_per_row);
    let mut columns =
        vec![Column::numbers("row", Vec::from_iter(rows.clone().map(|row| row as i64 + 1)))];
    for kept in explanation.kept.columns() {
        let mut name = kept.name().to_owned();
        while columns.iter().chain(&results).any(|column| column.name() == name) {
            name.push('_');
        }
        let copy = if lines_per_row == 1 { kept.to_owned() } else { kept.select(rows.clone()) };
        columns.push(copy.renamed(name));
    }
    columns.extend(results);
    columns
}

/// A rule that votes on a row.
struct Vote<'a> {
    /// Counted from 1.
    row: i64,
    rule: &'a Map<String, Json>,
    /// How many times the rule's weight counts.
    multiplicity: u32,
}

/// One line for each row and each rule that votes on it.
pub fn fired_rules(model: &Model, fired: &FiredRules) -> Vec<Column<'static>> {
    let terms = &model.terms();
    let votes = || {
        (1..).zip(&fired.rows).flat_map(|(row, rules)| {
            rules.iter().map(move |&(term, multiplicity)| Vote {
                row,
                rule: &terms[term],
                multiplicity,
            })
        })
    };
    let multiplied = |key: &'static str| {
        votes().map(move |vote| {
            f64::from(vote.multiplicity) * vote.rule[key].as_f64().unwrap_or_default()
        })
    };
    let mut columns = vec![Column::values("row", votes().map(|vote| vote.row))];
    for key in terms.first().into_iter().flat_map(Map::keys).filter(|key| *key != "score") {
        columns.push(Column::values(key, votes().map(|vote| cell(&vote.rule[key]))));
    }
    columns.push(Column::values("votes", multiplied("weight").map(|weight| weight as i64)));
    columns.push(Column::numbers("score", multiplied("score").collect::<Vec<_>>()));
    columns
}

/// One line for each feature.
pub fn permutation_importance(permutation: &Permutation) -> Vec<Column<'static>> {
    let Permutation { metric, columns: features, .. } = permutation;
    vec![
        Column::values("column", features.iter().map(|feature| &*feature.column)),
        Column::values("metric", features.iter().map(|_| &**metric)),
        Column::values("importance", features.iter().map(|feature| feature.importance)),
        Column::values("deviation", features.iter().map(|feature| feature.deviation)),
    ]
}

/// One line for each value of the grid.
pub fn partial_dependence(model: &Model, dependence: &Dependence) -> Vec<Column<'static>> {
    let names = model.response_names();
    let mut columns =
        vec![Column::values("value", dependence.values.iter().map(|label| label.value()))];
    for (response, name) in names.iter().enumerate() {
        let means = dependence.responses[response..].iter().step_by(names.len());
        columns.push(Column::values(name, means.copied()));
    }
    columns
}

/// One line for each term of the model.
pub fn terms(terms: &[Map<String, Json>]) -> Vec<Column<'static>> {
    let names = terms.first().into_iter().flat_map(Map::keys);
    names.map(|name| Column::values(name, terms.iter().map(|term| cell(&term[name])))).collect()
}

fn cell(value: &Json) -> Value<'_> {
    let number = || value.as_i64().map(Value::from).or(value.as_f64().map(Value::from));
    value.as_str().map(Value::from).or_else(number).unwrap_or(Value::Missing)
}
