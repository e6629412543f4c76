//! The report's partial dependence plots for the most important columns.

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Observer, Result};
use tabmill_table::{Column, ColumnSchema, Label, Role, Summary, Table, Value};

use super::chart::{Axis, Chart, MAX_SERIES};
use super::html::{cards, figure, legend, paragraph};
use crate::explain::partial_dependence::DependenceRequest;
use crate::{Dependence, Input, Model, PredictOptions};

const MAX_COLUMNS: usize = 6;
const GRID_POINTS: usize = 12;
const EVEN_POINTS: usize = 30;
const ROWS: usize = 100;

pub fn section(
    model: &Model,
    input: Option<Input<'_>>,
    options: &PredictOptions,
    observer: &dyn Observer,
) -> Result<String> {
    let columns: Vec<_> = model.schema().features().collect();
    let importance = model.predictor.feature_importances();
    let mut top_features: Vec<usize> = (0..columns.len())
        .filter(|&feature| importance[feature] > 0.0 && columns[feature].role != Role::Text)
        .collect();
    top_features.sort_by(|&a, &b| importance[b].total_cmp(&importance[a]));
    top_features.truncate(MAX_COLUMNS);
    let request = DependenceRequest {
        features: &top_features,
        points: GRID_POINTS,
        even_points: EVEN_POINTS,
        max_rows: ROWS,
    };
    let (dependences, rows) = match input {
        Some(input) => (model.dependences(input, request, options, observer)?, "rows of the table"),
        // There are no summaries to draw rows from.
        None if model.imported_from().is_some() => return Ok(String::new()),
        None => (
            model.dependences((&synthetic_table(model)?).into(), request, options, observer)?,
            "rows whose columns were drawn independently, each as it was in training,",
        ),
    };
    let figures: String = top_features
        .iter()
        .zip(dependences)
        .filter_map(|(&feature, dependence)| {
            Some(dependence_figure(model, columns[feature], &dependence?))
        })
        .collect();
    let method = format!(
        "The mean prediction over up to {ROWS} {rows} as one column is set to each value. It \
         describes the model, and does not show causation."
    );
    Ok(if figures.is_empty() { figures } else { paragraph(&method) + &cards(&figures) })
}

fn dependence_figure(model: &Model, column: &ColumnSchema, dependence: &Dependence) -> String {
    let target = &model.manifest.target;
    let width = model.response_count();
    let names =
        if target.task.has_classes() { target.class_names.clone() } else { model.outputs() };
    let shown: Vec<usize> = if model.positive().is_some() {
        vec![target.positive_class()]
    } else {
        (0..width.min(MAX_SERIES)).collect()
    };
    let series = |response: usize| dependence.responses[response..].iter().step_by(width).copied();
    let means = Axis::numeric(shown.iter().flat_map(|&response| series(response)));
    let subtitle = match (target.task.has_probabilities(), &shown[..]) {
        (true, &[only]) => format!("Probability of {}", names[only]),
        (true, _) => "Probability".to_owned(),
        (false, _) => format!("Predicted {}", model.targets().join(", ")),
    };
    let svg = if column.has_labels() || column.is_boolean {
        let label = |(label, &value): (&Label, &f64)| match column.has_labels() {
            true => label.to_string(),
            false => if value == 0.0 { "no" } else { "yes" }.to_owned(),
        };
        let labels = dependence.values.iter().zip(&dependence.grid).map(label);
        let mut chart = Chart::new(means, Axis::categorical(labels));
        for (colour, &response) in shown.iter().enumerate() {
            chart.dots(
                colour,
                series(response).zip(0..).map(|(mean, level)| [mean, f64::from(level)]),
            );
        }
        chart.svg("mean prediction")
    } else {
        let grid = || dependence.grid.iter().copied();
        let mut chart = Chart::new(
            if column.role == Role::Datetime {
                Axis::temporal(grid())
            } else {
                Axis::numeric(grid())
            },
            means,
        );
        for (colour, &response) in shown.iter().enumerate() {
            chart.line(colour, grid().zip(series(response)).map(Into::into));
        }
        chart.svg("value")
    };
    figure(
        &column.name,
        &subtitle,
        &(svg
            + &legend(&shown.iter().map(|&response| names[response].clone()).collect::<Vec<_>>())),
    )
}

/// A synthetic table whose columns are drawn independently from their training distributions.
fn synthetic_table(model: &Model) -> Result<Table<'static>> {
    let column = |column: &ColumnSchema, summary: Summary, seed: u64| {
        let total = summary.counts.iter().sum::<u64>() as f64;
        let present = summary.present as f64 / (summary.present + summary.missing) as f64;
        let bin = |row: usize| {
            let mut remaining = (row as f64 + 0.5) / ROWS as f64 / present * total;
            summary.counts.iter().position(|&count| {
                remaining -= count as f64;
                remaining < 0.0
            })
        };
        let mut bins: Vec<_> = (0..ROWS).map(bin).collect();
        Stream::new(seed, Purpose::Shuffle).shuffle(&mut bins);
        let value = |bin: Option<usize>| {
            bin.and_then(|bin| summary.cuts.get(bin).or(summary.cuts.last()))
                .copied()
                .unwrap_or(f64::NAN)
        };
        let numbers =
            || Column::numbers(&column.name, bins.iter().copied().map(value).collect::<Vec<_>>());
        match column.role {
            _ if !column.order.is_empty() => {
                let level = |&bin| column.level_up_to(value(bin)).map(String::as_str);
                Column::values(&column.name, bins.iter().map(level))
            }
            Role::Numeric => numbers(),
            Role::Datetime => numbers().into_times(),
            _ => Column::values(
                &column.name,
                bins.iter().map(|bin| {
                    bin.and_then(|bin| column.levels.get(bin))
                        .map_or(Value::Missing, |level| Value::Text(level))
                }),
            ),
        }
    };
    let offsets = model
        .offset_columns()
        .iter()
        .map(|name| Column::numbers(name, vec![f64::from(model.exposure().is_some()); ROWS]));
    Table::new(
        model
            .schema()
            .features()
            .zip(model.training_summaries())
            .zip(0..)
            .map(|((schema, summary), seed)| column(schema, summary, seed))
            .chain(offsets),
    )
}
