//! The report's figures of the held-out rows: learning curves, ROC, calibration, confusion and
//! residuals.

use tabmill_auto::Diagnostics;
use tabmill_base::text::grouped;

use super::chart::{Axis, Chart, MAX_SERIES};
use super::html::{figure, legend, table};
use crate::Model;

const CURVE_POINTS: usize = 150;

pub fn figures(model: &Model) -> String {
    let Diagnostics { roc, calibration, confusion, residuals, .. } =
        &model.manifest.validation.diagnostics;
    let positive = model
        .positive()
        .map(|_| &model.manifest.target.class_names[model.manifest.target.positive_class()]);
    let square = || {
        let mut chart = Chart::new(Axis::numeric([0.0, 1.0]), Axis::numeric([0.0, 1.0]));
        chart.guide([[0.0; 2], [1.0; 2]]);
        chart
    };
    let mut html = learning_curves(model);
    if let Some(positive) = positive.filter(|_| !roc.is_empty()) {
        let mut chart = square();
        chart.line(0, roc.iter().copied());
        html += &figure(
            "ROC curve",
            &format!("True positive rate of {positive}, as the threshold falls"),
            &chart.svg("false positive rate"),
        );
    }
    if !calibration.is_empty() {
        let mut chart = square();
        let event = positive.map_or("the most probable class", |name| name);
        chart.line(0, calibration.iter().copied());
        chart.dots(0, calibration.iter().copied());
        html += &figure(
            "Calibration",
            &format!("The observed frequency of {event}"),
            &chart.svg("predicted probability"),
        );
    }
    if !confusion.is_empty() {
        let names = &model.manifest.target.class_names;
        let row = |(name, counts): (&String, &Vec<u64>)| {
            [name.clone()]
                .into_iter()
                .chain(counts.iter().map(|&count| grouped(count as usize)))
                .collect()
        };
        let rows = [[&[String::new()], &names[..]].concat()]
            .into_iter()
            .chain(names.iter().zip(confusion).map(row));
        html += &figure(
            "Confusion matrix",
            "Actual classes in rows, predicted classes in columns",
            &table("", rows),
        );
    }
    if let (Some(first), Some(last)) = (residuals.first(), residuals.last()) {
        // A bin is the mean prediction, then the 5th, 25th, 50th, 75th and 95th percentile.
        let errors = residuals.iter().flat_map(|bin| [bin[1], bin[5], 0.0]);
        let mut chart = Chart::new(Axis::numeric([first[0], last[0]]), Axis::numeric(errors));
        let curve = |percentile: usize| residuals.iter().map(move |bin| [bin[0], bin[percentile]]);
        chart.band(curve(1).chain(curve(5).rev()));
        chart.band(curve(2).chain(curve(4).rev()));
        chart.guide([[first[0], 0.0], [last[0], 0.0]]);
        chart.line(0, curve(3));
        chart.dots(0, curve(3));
        html += &figure(
            "Residuals",
            "Actual minus predicted: the median, the interquartile range and the central 90%",
            &chart.svg(&format!("predicted {}", model.targets()[0])),
        );
    }
    html
}

/// Plots the learning curves. If their lengths differ, the x axis is the percentage of each one.
fn learning_curves(model: &Model) -> String {
    let (names, curves): (Vec<String>, Vec<&[Option<f64>]>) = model
        .history()
        .filter(|(_, scores)| scores.len() > 1)
        .take(MAX_SERIES)
        .map(|(name, scores)| (name.to_owned(), scores))
        .unzip();
    let Some(rounds) = curves.first().map(|scores| scores.len()) else { return String::new() };
    let is_same_length = curves.iter().all(|scores| scores.len() == rounds);
    // The first rounds are far worse than the rest, and would flatten the plot.
    let shown = curves.iter().flat_map(|scores| &scores[scores.len() / 12..]).flatten().copied();
    let mut chart = Chart::new(
        Axis::numeric([0.0, if is_same_length { rounds as f64 } else { 100.0 }]),
        Axis::numeric(shown),
    );
    for (series, scores) in curves.iter().enumerate() {
        let unit = if is_same_length { 1.0 } else { 100.0 / scores.len() as f64 };
        let points = scores.iter().zip(1..).skip(scores.len() / 12);
        chart.line(
            series,
            points
                .step_by(scores.len().div_ceil(CURVE_POINTS))
                .filter_map(|(score, round)| Some([unit * f64::from(round), (*score)?])),
        );
    }
    let svg = chart.svg(if is_same_length { "rounds" } else { "% of each model's rounds" });
    let suffix = if let [name] = &names[..] { format!(": {name}") } else { String::new() };
    figure(
        "Learning curves",
        &format!("The score that early stopping followed{suffix}"),
        &(svg + &legend(&names)),
    )
}
