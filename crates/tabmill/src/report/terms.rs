//! The report's section for a transparent model: the table of its terms and, for an additive model,
//! its shape functions with their confidence bands.

use serde_json::{Map, Value};
use tabmill_base::text::{grouped, number};
use tabmill_base::{Observer, Result};
use tabmill_learn::TermKind;
use tabmill_table::{ColumnSchema, Role};

use super::chart::{Axis, Chart, MAX_SERIES};
use super::html::{cards, escape, figure, legend, paragraph, table};
use crate::{Input, Model, PredictOptions};

type Term = Map<String, Value>;

const MAX_TABLE_ROWS: usize = 50_000;
const MAX_CURVES: usize = 120;
const REASONS: usize = 3;
const ROWS_WITH_REASONS: usize = 20;
const MAX_LEVELS: usize = 12;
/// The half-width of a band in standard errors, for about 95% coverage.
const BAND_WIDTH: f64 = 2.0;

pub fn section(model: &Model) -> String {
    let Some(instructions) = model.scoring_instructions() else { return String::new() };
    let mut terms = model.terms();
    let curves = curves(model, &terms);
    let left_out = terms.len().saturating_sub(MAX_TABLE_ROWS);
    terms.truncate(MAX_TABLE_ROWS);
    let rest = if left_out > 0 {
        format!(" {} lines are not shown.", grouped(left_out))
    } else {
        String::new()
    };
    let instructions = paragraph(&format!(
        "{instructions}{rest} The numbers are rounded; the command explain writes them in full to a file."
    ));
    if curves.is_empty() {
        return instructions + &table("words terms", model.term_rows(&terms));
    }
    let details = |rows: &[Term]| {
        let name =
            Vec::from_iter(["term", "with"].into_iter().filter_map(|key| rows[0][key].as_str()))
                .join(" × ");
        format!(
            "<details><summary>{}</summary>{}</details>",
            escape(&name),
            table("words", model.term_rows(rows))
        )
    };
    instructions
        + &cards(&curves)
        + &paragraph("The tables of these curves and of the pairs:")
        + &terms.chunk_by(is_same_effect).map(details).collect::<String>()
}

/// A table of the top reasons for the first rows of `input`.
pub fn reasons(
    model: &Model,
    input: Option<Input<'_>>,
    options: &PredictOptions,
    observer: &dyn Observer,
) -> Result<String> {
    let is_possible = |input: &Input<'_>| {
        model.is_transparent()
            && model.targets().len() == 1
            && !matches!(input, Input::StandardInput)
    };
    let Some(input) = input.filter(is_possible) else { return Ok(String::new()) };
    let options = PredictOptions { reasons: Some(REASONS), ..options.clone() };
    let Some(batch) = model.predict_batches(input, &options, observer)?.next().transpose()? else {
        return Ok(String::new());
    };
    let table_row = |row: usize| {
        let prediction = batch
            .label(row)
            .map_or_else(|| number(Some(batch.responses()[row])), ToString::to_string);
        let reasons = batch.reasons(row).into_iter().map(|(name, contribution)| {
            format!(
                "{name}: {}{}",
                if contribution > 0.0 { "+" } else { "" },
                number(Some(contribution))
            )
        });
        let reasons = reasons.chain(std::iter::repeat(String::new())).take(REASONS);
        [(row + 1).to_string(), prediction].into_iter().chain(reasons).collect()
    };
    let header = ["row".to_owned(), "prediction".to_owned()]
        .into_iter()
        .chain((1..=REASONS).map(|rank| format!("reason {rank}")));
    let direction = match model.positive() {
        Some(class) => format!("towards {class}"),
        None if model.classes().is_empty() => "away from the average".to_owned(),
        None => "towards the predicted class".to_owned(),
    };
    let about = &format!(
        "For the first rows of the table, the columns that push the score furthest {direction}."
    );
    Ok(paragraph(about)
        + &table(
            "words",
            [header.collect()]
                .into_iter()
                .chain((0..batch.rows().min(ROWS_WITH_REASONS)).map(table_row)),
        ))
}

/// Whether two rows belong to the same main effect or pairwise interaction.
fn is_same_effect(one: &Term, other: &Term) -> bool {
    (&one["term"], &one["with"]) == (&other["term"], &other["with"])
}

fn curves(model: &Model, terms: &[Term]) -> String {
    if model.predictor.transparent().is_none_or(|model| model.term_kind() != TermKind::Curves) {
        return String::new();
    }
    let main_effects = terms
        .chunk_by(is_same_effect)
        .filter(|rows| rows[0]["with"].is_null() && !rows[0]["level"].is_null());
    let figure = |rows: &[Term]| {
        Some(curve(
            model,
            model.schema().features().find(|column| rows[0]["term"] == column.name)?,
            rows,
        ))
    };
    main_effects.filter_map(figure).take(MAX_CURVES).collect()
}

/// A term's score plus a number of its standard errors.
fn score(term: &Term, standard_errors: f64) -> f64 {
    term["score"].as_f64().unwrap_or(0.0) + standard_errors * term["error"].as_f64().unwrap_or(0.0)
}

fn curve(model: &Model, column: &ColumnSchema, rows: &[Term]) -> String {
    let mut names = model.outputs();
    let mut bins = Vec::from_iter(rows.chunks(model.outputs().len()));
    names.truncate(MAX_SERIES);
    if column.role == Role::Categorical {
        bins.sort_by_key(|bin| std::cmp::Reverse(bin[0]["rows"].as_u64()));
        bins.retain(|bin| bin[0]["rows"] != 0);
        bins.truncate(MAX_LEVELS);
    } else {
        bins.retain(|bin| bin[0]["level"] != "missing");
    }
    let scores = Axis::numeric(
        bins.iter()
            .flat_map(|bin| &bin[..names.len()])
            .flat_map(|term| [score(term, -BAND_WIDTH), score(term, BAND_WIDTH)]),
    );
    let svg = if column.role == Role::Categorical {
        let label = |bin: &&[Term]| {
            bin[0]["level"]
                .as_str()
                .unwrap_or_default()
                .trim_start_matches("in [")
                .trim_end_matches(']')
                .to_owned()
        };
        let mut chart = Chart::new(scores, Axis::categorical(bins.iter().map(label)));
        for (bin, position) in bins.iter().zip((0..).map(f64::from)) {
            for (series, term) in bin[..names.len()].iter().enumerate() {
                chart.line(
                    series,
                    [-BAND_WIDTH, BAND_WIDTH].map(|errors| [score(term, errors), position]),
                );
                chart.dots(series, [[score(term, 0.0), position]]);
            }
        }
        chart.svg("score")
    } else {
        let ends = column
            .summary
            .as_ref()
            .map_or([None; 2], |summary| [summary.min, summary.max])
            .map(Option::unwrap_or_default);
        let mut chart = Chart::new(
            if column.role == Role::Datetime { Axis::temporal(ends) } else { Axis::numeric(ends) },
            scores,
        );
        for series in 0..names.len() {
            let steps = |errors: f64| {
                let step = move |term: &Term| {
                    [0, 1].map(|side| {
                        [
                            term[["above", "up_to"][side]].as_f64().unwrap_or(ends[side]),
                            score(term, errors),
                        ]
                    })
                };
                bins.iter().flat_map(move |bin| step(&bin[series]))
            };
            chart.band(steps(-BAND_WIDTH).chain(steps(BAND_WIDTH).rev()));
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
