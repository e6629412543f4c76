//! The figures of the held-out rows.

use tabmill_auto::Diagnostics;
use tabmill_base::text::grouped;

use super::chart::{Axis, Chart, MOST_SERIES};
use super::html::{figure, legend, table};
use crate::Model;

const CURVE_POINTS: usize = 150;

pub fn figures(model: &Model) -> String {
    let Diagnostics { roc, calibration, confusion, residuals } =
        &model.manifest.evidence.diagnostics;
    let positive = model
        .positive()
        .map(|_| &model.manifest.target.class_names[model.manifest.target.positive()]);
    let square = || {
        let mut chart = Chart::new(Axis::of_numbers([0.0, 1.0]), Axis::of_numbers([0.0, 1.0]));
        chart.guide([[0.0; 2], [1.0; 2]]);
        chart
    };
    let mut all = learning_curves(model);
    if let Some(positive) = positive.filter(|_| !roc.is_empty()) {
        let mut chart = square();
        chart.line(0, roc.iter().copied());
        all += &figure(
            "ROC curve",
            &format!("Share of {positive} that is found, as the threshold falls"),
            &chart.svg("share of the others taken for it"),
        );
    }
    if !calibration.is_empty() {
        let mut chart = square();
        let what = positive.map_or("the most probable class", |own| own);
        chart.line(0, calibration.iter().copied());
        chart.dots(0, calibration.iter().copied());
        all += &figure(
            "Calibration",
            &format!("How often {what} came true"),
            &chart.svg("predicted probability"),
        );
    }
    if !confusion.is_empty() {
        let names = &model.manifest.target.class_names;
        let line = |(name, counts): (&String, &Vec<u64>)| {
            [name.clone()]
                .into_iter()
                .chain(counts.iter().map(|&own| grouped(own as usize)))
                .collect()
        };
        let lines = [[&[String::new()], &names[..]].concat()]
            .into_iter()
            .chain(names.iter().zip(confusion).map(line));
        all += &figure(
            "Confusion",
            "A line for each true class, a column for each predicted one",
            &table("", lines),
        );
    }
    if let (Some(first), Some(last)) = (residuals.first(), residuals.last()) {
        let errors = residuals.iter().flat_map(|own| [own[1], own[5], 0.0]);
        let mut chart = Chart::new(Axis::of_numbers([first[0], last[0]]), Axis::of_numbers(errors));
        let at = |place: usize| residuals.iter().map(move |own| [own[0], own[place]]);
        (1..=2).for_each(|place| chart.band(at(place).chain(at(6 - place).rev())));
        chart.guide([[first[0], 0.0], [last[0], 0.0]]);
        chart.line(0, at(3));
        chart.dots(0, at(3));
        all += &figure(
            "Residuals",
            "Actual less predicted: the median, the middle half and 90%",
            &chart.svg(&format!("predicted {}", model.targets()[0])),
        );
    }
    all
}

/// Members differ in their numbers of rounds, so several are drawn over the share of their own.
fn learning_curves(model: &Model) -> String {
    let curves: Vec<_> = model.history().filter(|own| own.1.len() > 1).take(MOST_SERIES).collect();
    let Some(rounds) = curves.first().map(|own| own.1.len()) else { return String::new() };
    let is_shared = curves.iter().all(|own| own.1.len() == rounds);
    // The first rounds are far worse than the rest, and would flatten it.
    let scores = curves.iter().flat_map(|own| &own.1[own.1.len() / 12..]).flatten().copied();
    let mut chart = Chart::new(
        Axis::of_numbers([0.0, if is_shared { rounds as f64 } else { 100.0 }]),
        Axis::of_numbers(scores),
    );
    for (series, (_, scores)) in curves.iter().enumerate() {
        let unit = if is_shared { 1.0 } else { 100.0 / scores.len() as f64 };
        let all = scores.iter().zip(1..).skip(scores.len() / 12);
        chart.line(
            series,
            all.step_by(scores.len().div_ceil(CURVE_POINTS))
                .filter_map(|(own, round)| Some([unit * f64::from(round), (*own)?])),
        );
    }
    let names: Vec<_> = curves.iter().map(|own| own.0.to_owned()).collect();
    let svg = chart.svg(if is_shared { "rounds" } else { "% of its rounds" });
    let of_one = if let [name] = &names[..] { format!(": {name}") } else { String::new() };
    figure(
        "Learning curves",
        &format!("The score that early stopping followed{of_one}"),
        &(svg + &legend(&names)),
    )
}
