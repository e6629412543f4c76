//! The mean prediction as each of the most important columns varies.

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Observer, Result};
use tabmill_table::{Column, ColumnSchema, Role, Summary, Table, Value};

use super::chart::{Axis, Chart, MOST_SERIES};
use super::html::{cards, figure, legend, paragraph};
use crate::dependence::Sweep;
use crate::{Dependence, Input, Model, PredictOptions};

const COLUMNS: usize = 6;
const POINTS: usize = 12;
const ROWS: usize = 100;

pub fn section(
    model: &Model,
    input: Option<Input<'_>>,
    options: &PredictOptions,
    observer: &dyn Observer,
) -> Result<String> {
    let columns: Vec<_> = model.schema().features().collect();
    let importance = model.predictor.importance();
    let mut leading: Vec<usize> = (0..columns.len())
        .filter(|&own| importance[own] > 0.0 && columns[own].role != Role::Text)
        .collect();
    leading.sort_by(|&a, &b| importance[b].total_cmp(&importance[a]));
    leading.truncate(COLUMNS);
    let sweep = Sweep { features: &leading, points: POINTS, most_rows: ROWS };
    let (found, rows) = match input {
        Some(input) => (model.dependences(input, sweep, options, observer)?, "rows of the table"),
        None => (
            model.dependences((&likeness(model)?).into(), sweep, options, observer)?,
            "rows whose columns were drawn independently, each as it was in training,",
        ),
    };
    let figures: String = leading
        .iter()
        .zip(found)
        .filter_map(|(&own, found)| Some(effect(model, columns[own], &found?)))
        .collect();
    let method = format!(
        "The mean prediction over up to {ROWS} {rows} as one column is set to each value. It shows what the model does, not what causes what."
    );
    Ok(if figures.is_empty() { figures } else { paragraph(&method) + &cards(&figures) })
}

fn effect(model: &Model, column: &ColumnSchema, found: &Dependence) -> String {
    let target = &model.manifest.target;
    let width = model.response_count();
    let names =
        if target.task.has_classes() { target.class_names.clone() } else { model.outputs() };
    let shown: Vec<usize> = if model.positive().is_some() {
        vec![target.positive()]
    } else {
        (0..width.min(MOST_SERIES)).collect()
    };
    let series = |place: usize| found.responses[place..].iter().step_by(width).copied();
    let means = Axis::of_numbers(shown.iter().flat_map(|&own| series(own)));
    let what = match (target.task.has_probabilities(), &shown[..]) {
        (true, &[only]) => format!("Probability of {}", names[only]),
        (true, _) => "Probability".to_owned(),
        (false, _) => format!("Predicted {}", model.targets().join(", ")),
    };
    let svg = if column.has_labels() {
        let mut chart =
            Chart::new(means, Axis::of_labels(found.values.iter().map(ToString::to_string)));
        for (number, &own) in shown.iter().enumerate() {
            chart.dots(number, series(own).zip(0..).map(|(mean, level)| [mean, f64::from(level)]));
        }
        chart.svg("mean prediction")
    } else {
        let grid = || found.grid.iter().copied();
        let mut chart = Chart::new(
            if column.role == Role::Datetime {
                Axis::of_times(grid())
            } else {
                Axis::of_numbers(grid())
            },
            means,
        );
        for (number, &own) in shown.iter().enumerate() {
            chart.line(number, grid().zip(series(own)).map(Into::into));
        }
        chart.svg("value")
    };
    figure(
        &column.name,
        &what,
        &(svg + &legend(&shown.iter().map(|&own| names[own].clone()).collect::<Vec<_>>())),
    )
}

/// Rows whose every column is spread as it was in training.
fn likeness(model: &Model) -> Result<Table<'static>> {
    let column = |((column, summary), number): ((&ColumnSchema, Summary), u64)| {
        let total = summary.counts.iter().sum::<u64>() as f64;
        let present = summary.present as f64 / (summary.present + summary.missing) as f64;
        let bin = |row: usize| {
            let mut left = (row as f64 + 0.5) / ROWS as f64 / present * total;
            summary.counts.iter().position(|&own| {
                left -= own as f64;
                left < 0.0
            })
        };
        let mut bins: Vec<_> = (0..ROWS).map(bin).collect();
        Stream::new(number, Purpose::Shuffle).shuffle(&mut bins);
        let value = |bin: Option<usize>| {
            bin.and_then(|own| summary.cuts.get(own).or(summary.cuts.last()))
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
                bins.iter().map(|own| {
                    own.and_then(|own| column.levels.get(own))
                        .map_or(Value::Missing, |own| Value::Text(own))
                }),
            ),
        }
    };
    let offsets = model
        .offsets()
        .iter()
        .map(|name| Column::numbers(name, vec![f64::from(model.exposure().is_some()); ROWS]));
    Table::new(
        model
            .schema()
            .features()
            .zip(model.training_summaries())
            .zip(0..)
            .map(column)
            .chain(offsets),
    )
}
