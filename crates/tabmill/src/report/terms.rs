//! A transparent model in full: its table, and for an additive model its curves with their bands.

use serde_json::{Map, Value};
use tabmill_base::text::{grouped, number};
use tabmill_base::{Observer, Result};
use tabmill_learn::Form;
use tabmill_table::{ColumnSchema, Role};

use super::chart::{Axis, Chart, MOST_SERIES};
use super::html::{cards, figure, legend, paragraph, table, text};
use crate::{Input, Model, PredictOptions};

type Term = Map<String, Value>;

const MOST_LINES: usize = 50_000;
const MOST_CURVES: usize = 120;
const REASONS: usize = 3;
const ROWS_WITH_REASONS: usize = 20;
const MOST_LEVELS: usize = 12;
/// Standard errors on each side, for about 95%.
const REACH: f64 = 2.0;

pub fn section(model: &Model) -> String {
    let Some(recipe) = model.recipe() else { return String::new() };
    let mut terms = model.terms();
    let curves = curves(model, &terms);
    let left_out = terms.len().saturating_sub(MOST_LINES);
    terms.truncate(MOST_LINES);
    let rest = if left_out > 0 {
        format!(" {} lines are not shown.", grouped(left_out))
    } else {
        String::new()
    };
    let recipe = paragraph(&format!(
        "{recipe}{rest} The numbers are rounded; the command explain writes them in full to a file."
    ));
    if curves.is_empty() {
        return recipe + &table("words terms", model.term_lines(&terms));
    }
    let part = |lines: &[Term]| {
        let name =
            Vec::from_iter(["term", "with"].into_iter().filter_map(|key| lines[0][key].as_str()))
                .join(" × ");
        format!(
            "<details><summary>{}</summary>{}</details>",
            text(&name),
            table("words", model.term_lines(lines))
        )
    };
    recipe
        + &cards(&curves)
        + &paragraph("The tables of these curves and of the pairs:")
        + &terms.chunk_by(is_same).map(part).collect::<String>()
}

/// The reasons for the first rows of a table.
pub fn reasons(
    model: &Model,
    input: Option<Input<'_>>,
    options: &PredictOptions,
    observer: &dyn Observer,
) -> Result<String> {
    let is_possible = |own: &Input<'_>| {
        model.is_transparent() && model.targets().len() == 1 && !matches!(own, Input::StandardInput)
    };
    let Some(input) = input.filter(is_possible) else { return Ok(String::new()) };
    let options = PredictOptions { reasons: Some(REASONS), ..options.clone() };
    let Some(first) = model.predict_batches(input, &options, observer)?.next().transpose()? else {
        return Ok(String::new());
    };
    let line = |row: usize| {
        let prediction = first
            .label(row)
            .map_or_else(|| number(Some(first.responses()[row])), ToString::to_string);
        let reasons = first.reasons(row).into_iter().map(|(name, own)| {
            format!("{name}: {}{}", if own > 0.0 { "+" } else { "" }, number(Some(own)))
        });
        [(row + 1).to_string(), prediction].into_iter().chain(reasons).collect()
    };
    let head = ["row".to_owned(), "prediction".to_owned()]
        .into_iter()
        .chain((1..=first.reasons(0).len()).map(|own| format!("reason {own}")));
    let about = "For the first rows of the table, the columns that move the score furthest from that of the mean training row.";
    Ok(paragraph(about)
        + &table(
            "words",
            [head.collect()].into_iter().chain((0..first.rows().min(ROWS_WITH_REASONS)).map(line)),
        ))
}

fn is_same(one: &Term, other: &Term) -> bool {
    (&one["term"], &one["with"]) == (&other["term"], &other["with"])
}

fn curves(model: &Model, terms: &[Term]) -> String {
    if model.predictor.form() != Some(Form::Curves) {
        return String::new();
    }
    let singles = terms
        .chunk_by(is_same)
        .filter(|own| own[0]["with"].is_null() && !own[0]["level"].is_null());
    let figure = |lines: &[Term]| {
        Some(curve(
            model,
            model.schema().features().find(|own| lines[0]["term"] == own.name)?,
            lines,
        ))
    };
    singles.filter_map(figure).take(MOST_CURVES).collect()
}

/// A line's score, moved by so many standard errors.
fn score(line: &Term, errors: f64) -> f64 {
    line["score"].as_f64().unwrap_or(0.0) + errors * line["error"].as_f64().unwrap_or(0.0)
}

fn curve(model: &Model, column: &ColumnSchema, lines: &[Term]) -> String {
    let mut names = model.outputs();
    let mut bins = Vec::from_iter(lines.chunks(model.outputs().len()));
    names.truncate(MOST_SERIES);
    if column.role == Role::Categorical {
        bins.sort_by_key(|own| std::cmp::Reverse(own[0]["rows"].as_u64()));
        bins.retain(|own| own[0]["rows"] != 0);
        bins.truncate(MOST_LEVELS);
    } else {
        bins.retain(|own| own[0]["level"] != "missing");
    }
    let scores = Axis::of_numbers(
        bins.iter()
            .flat_map(|own| &own[..names.len()])
            .flat_map(|own| [score(own, -REACH), score(own, REACH)]),
    );
    let svg = if column.role == Role::Categorical {
        let label = |own: &&[Term]| {
            own[0]["level"]
                .as_str()
                .unwrap_or_default()
                .trim_start_matches("in [")
                .trim_end_matches(']')
                .to_owned()
        };
        let mut chart = Chart::new(scores, Axis::of_labels(bins.iter().map(label)));
        for (bin, place) in bins.iter().zip((0..).map(f64::from)) {
            for (series, own) in bin[..names.len()].iter().enumerate() {
                chart.line(series, [-REACH, REACH].map(|errors| [score(own, errors), place]));
                chart.dots(series, [[score(own, 0.0), place]]);
            }
        }
        chart.svg("score")
    } else {
        let ends = column
            .summary
            .as_ref()
            .map_or([None; 2], |own| [own.min, own.max])
            .map(Option::unwrap_or_default);
        let mut chart = Chart::new(
            if column.role == Role::Datetime {
                Axis::of_times(ends)
            } else {
                Axis::of_numbers(ends)
            },
            scores,
        );
        for series in 0..names.len() {
            let steps = |errors: f64| {
                let step = move |own: &Term| {
                    [0, 1].map(|side| {
                        [
                            own[["above", "up_to"][side]].as_f64().unwrap_or(ends[side]),
                            score(own, errors),
                        ]
                    })
                };
                bins.iter().flat_map(move |own| step(&own[series]))
            };
            chart.band(steps(-REACH).chain(steps(REACH).rev()));
            chart.line(series, steps(0.0));
        }
        chart.svg("value")
    };
    figure(
        &column.name,
        "What it adds to the score, with two standard errors",
        &(svg + &legend(&names)),
    )
}
