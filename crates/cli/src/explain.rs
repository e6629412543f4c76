use serde_json::{Map, Value as Json, json};
use tabmill::internal::text::{count, number, printable};
use tabmill::internal::{Context, Format};
use tabmill::{
    Column, Dependence, Explanation, FiredRules, Model, Permutation, PredictOptions, Result, Table,
    Value,
};

use crate::arguments::Explain;
use crate::console::Console;
use crate::layout::grid;
use crate::paths::{check_output, input, is_dash};

const SHOWN_LINES: usize = 20;
const REASONS: usize = 3;
const SHOWN_TERMS: usize = 200;

pub fn run(arguments: Explain, console: &Console) -> Result<()> {
    let Explain { model: path, table, output, read, strict, threads, .. } = arguments;
    let file = output.as_deref().filter(|path| !is_dash(path));
    let mut format =
        if console.json { Format::Json } else { Format::Csv { delimiter: b',', raw: false } };
    if let Some(file) = file {
        check_output(file, [&path].into_iter().chain(&table))?;
        format = Format::of(file, false)?;
    }
    let mut options = PredictOptions::default();
    (options.read, options.strict, options.threads) = (read.over(options.read)?, strict, threads);
    let model = arguments.trust.load(&path)?;
    let (columns, notes) = match (&table, &output) {
        _ if arguments.trees => {
            return model
                .dump()
                .and_then(|text| console.finish(&[], &json!({ "trees": text }), &text));
        }
        (Some(table), _) if arguments.permutation => {
            let found = model.permutation_importance(
                input(table),
                arguments.metric.as_deref(),
                arguments.repeats,
                &options,
                console,
            )?;
            (shuffled(&found), found.notes)
        }
        (Some(table), _) if let Some(column) = &arguments.dependence => {
            let found = model.partial_dependence(
                input(table),
                column,
                arguments.points,
                &options,
                console,
            )?;
            (dependence(&model, &found), found.notes)
        }
        (Some(table), _) if arguments.rules => {
            let found = model.rules(input(table), &options, console)?;
            (fired(&model, &found), found.notes)
        }
        (Some(table), _) => {
            let explanation = model.explain_with(input(table), &options, console)?;
            (contributions(&model, &explanation), explanation.notes)
        }
        (None, Some(_)) => (terms(&model.terms()), Vec::new()),
        (None, None) => {
            let line = |(name, share): (&str, f64)| {
                vec![name.to_owned(), format!("{:5.1}%", 100.0 * share)]
            };
            let share = if model.rounds().is_some() {
                "share of the gain"
            } else if model.leaderboard().len() > 1 && !model.is_transparent() {
                "share of the members' importance"
            } else {
                "share of the variation"
            };
            let header = vec!["column".to_owned(), share.to_owned()];
            let text = grid([header].into_iter().chain(model.importance().into_iter().map(line)));
            let mut json = model.summary();
            let mut text = text;
            if model.has_rules() {
                let terms = model.terms();
                text = format!("{}\n{}", cut_short(&text), first_rules(&terms));
                json["terms"] = json!(terms);
            }
            if let Some(recipe) = model.recipe() {
                let terms = model.terms();
                text = format!(
                    "{}\n{}\n{}\n",
                    cut_short(&text),
                    first_terms(&model, &terms),
                    printable(&recipe)
                );
                json["terms"] = json!(terms);
            }
            return console.finish(&[], &json, &text);
        }
    };
    let table = Table::new(columns)?;
    let context = Context::new(threads, console)?;
    let rows = table.rows();
    let mut batches = std::iter::once(Ok(table.into()));
    let write =
        |out: &mut (dyn std::io::Write + Send)| format.write(&mut batches, out, &context).map(drop);
    let Some(file) = file else {
        console.notes(&notes);
        return console.print(write);
    };
    crate::output::write(file, write)?;
    let json = json!({ "rows": rows, "output": file.to_string_lossy(), "notes": notes });
    console.finish(&notes, &json, &format!("Wrote {} to {}\n", count(rows, "row"), file.display()))
}

/// A line for each row, or with several outputs for each row and output.
fn contributions(
    model: &Model,
    Explanation { base, values, outputs, .. }: &Explanation,
) -> Vec<Column<'static>> {
    let lines = 0..base.len();
    let width = model.schema().features().count();
    let rows: Vec<_> = lines.clone().map(|line| (line / outputs + 1) as i64).collect();
    let names = model.outputs();
    let output = |line: usize| &*names[line % outputs];
    let mut columns = vec![Column::numbers("row", rows)];
    columns.extend((*outputs > 1).then(|| Column::values("output", lines.clone().map(output))));
    columns.push(Column::values("scale", lines.clone().map(|_| model.scale())));
    columns.push(Column::numbers("base", base.clone()));
    columns.extend(model.schema().features().enumerate().map(|(feature, own)| {
        let value =
            |line: usize| values[(line / outputs * width + feature) * outputs + line % outputs];
        Column::numbers(format!("c_{}", own.name), lines.clone().map(value).collect::<Vec<_>>())
    }));
    if model.is_transparent() {
        let names: Vec<&str> = model.schema().features().map(|own| &*own.name).collect();
        let ranked = |line: usize| {
            let size = |feature: usize| {
                values[(line / outputs * width + feature) * outputs + line % outputs].abs()
            };
            let mut features: Vec<usize> = (0..width).collect();
            features.sort_by(|&a, &b| size(b).total_cmp(&size(a)));
            features[..width.min(REASONS)].to_vec()
        };
        let ranked: Vec<_> = lines.map(ranked).collect();
        columns.extend((0..width.min(REASONS)).map(|place| {
            Column::values(
                format!("reason_{}", place + 1),
                ranked.iter().map(|own| names[own[place]]),
            )
        }));
    }
    columns
}

/// An image has too many columns to list above its rules.
fn cut_short(importance: &str) -> String {
    let mut lines = importance.lines();
    let mut text = String::new();
    lines.by_ref().take(1 + SHOWN_LINES).for_each(|line| text.extend([line, "\n"]));
    match lines.count() {
        0 => text,
        more => format!("{text}and {}; --json has all\n", count(more, "more column")),
    }
}

fn first_terms(model: &Model, terms: &[Map<String, Json>]) -> String {
    let is_long = terms.len() > SHOWN_TERMS;
    let lines =
        if is_long && terms[0].contains_key("with") { ranges(terms) } else { terms.to_vec() };
    let text = grid(model.term_lines(&lines[..lines.len().min(SHOWN_TERMS)]));
    let part = if is_long { "This is a part or a summary" } else { "The numbers are rounded" };
    format!("{text}{part}; -o FILE writes all {} in full\n", count(terms.len(), "line"))
}

/// One line for each curve or pair.
fn ranges(terms: &[Map<String, Json>]) -> Vec<Map<String, Json>> {
    let line = |lines: &[Map<String, Json>]| {
        let scores = || lines.iter().filter_map(|own| own["score"].as_f64());
        let cells = [
            ("term", lines[0]["term"].clone()),
            ("with", lines[0]["with"].clone()),
            ("lines", json!(lines.len())),
            ("least score", json!(scores().reduce(f64::min))),
            ("greatest score", json!(scores().reduce(f64::max))),
        ];
        cells.into_iter().map(|(key, cell)| (key.to_owned(), cell)).collect()
    };
    terms.chunk_by(|a, b| (&a["term"], &a["with"]) == (&b["term"], &b["with"])).map(line).collect()
}

fn first_rules(terms: &[Map<String, Json>]) -> String {
    let last = if terms.first().is_some_and(|term| term.contains_key("mean")) {
        "mean"
    } else {
        "precision"
    };
    let line = |term: &Map<String, Json>| {
        let [output, rule] =
            ["output", "rule"].map(|key| term[key].as_str().unwrap_or_default().to_owned());
        let [support, last] = ["support", last].map(|key| number(term[key].as_f64()));
        vec![
            output,
            format!("{:+}", term["weight"].as_i64().unwrap_or_default()),
            support,
            last,
            rule,
        ]
    };
    let header = ["output", "weight", "support", last, "rule"].map(String::from).to_vec();
    let text = grid([header].into_iter().chain(terms.iter().take(SHOWN_LINES).map(line)));
    match terms.len().saturating_sub(SHOWN_LINES) {
        0 => text,
        more => format!("{text}and {}; -o FILE writes all\n", count(more, "more rule")),
    }
}

/// A line for each row and each rule that votes on it.
fn fired(model: &Model, FiredRules { rows, .. }: &FiredRules) -> Vec<Column<'static>> {
    let all = model.terms();
    let lines = || {
        (1_i64..).zip(rows).flat_map(|(row, own)| own.iter().map(move |own| (row, own.0, own.1)))
    };
    let times = |key: &'static str| {
        lines()
            .map(|(_, term, times)| f64::from(times) * all[term][key].as_f64().unwrap_or_default())
            .collect::<Vec<_>>()
    };
    let copied = all.first().into_iter().flat_map(Map::keys).filter(|key| *key != "score");
    let mut columns = vec![Column::values("row", lines().map(|own| own.0))];
    columns
        .extend(copied.map(|key| Column::values(key, lines().map(|own| cell(&all[own.1][key])))));
    columns.push(Column::values("votes", times("weight").into_iter().map(|own| own as i64)));
    columns.push(Column::numbers("score", times("score")));
    columns
}

fn shuffled(Permutation { metric, columns, .. }: &Permutation) -> Vec<Column<'static>> {
    vec![
        Column::values("column", columns.iter().map(|own| &*own.column)),
        Column::values("metric", columns.iter().map(|_| &**metric)),
        Column::values("importance", columns.iter().map(|own| own.importance)),
        Column::values("deviation", columns.iter().map(|own| own.deviation)),
    ]
}

fn dependence(
    model: &Model,
    Dependence { values, responses, .. }: &Dependence,
) -> Vec<Column<'static>> {
    let names = model.response_names();
    let means = names.iter().zip(0..).map(|(name, place)| {
        Column::values(name, responses[place..].iter().step_by(names.len()).copied())
    });
    [Column::values("value", values.iter().map(|own| own.value()))]
        .into_iter()
        .chain(means)
        .collect()
}

fn cell(value: &Json) -> Value<'_> {
    let number = || value.as_i64().map(Value::from).or(value.as_f64().map(Value::from));
    value.as_str().map(Value::from).or_else(number).unwrap_or(Value::Missing)
}

fn terms(terms: &[Map<String, Json>]) -> Vec<Column<'static>> {
    let names = terms.first().into_iter().flat_map(Map::keys);
    names.map(|name| Column::values(name, terms.iter().map(|term| cell(&term[name])))).collect()
}
