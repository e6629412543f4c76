//! The report's figures of lift, actual against expected, and the evaluation of a given table.

use tabmill_base::text::grouped;
use tabmill_learn::{Decile, Task, Totals};

use super::chart::{Axis, Chart};
use super::html::{cards, figure, legend, list, paragraph, subsection, table};
use crate::evaluate::decile_rows;
use crate::{Comparison, Evaluation, Model};

/// A line for each named series of rates, over the deciles.
fn decile_chart(series: &[(&str, Vec<f64>)], caption: &str) -> String {
    let rates = series.iter().flat_map(|(_, rates)| rates).copied().chain([0.0]);
    let mut chart = Chart::new(Axis::numeric([1.0, 10.0]), Axis::numeric(rates));
    for (index, (_, rates)) in series.iter().enumerate() {
        let points = || (1..).map(f64::from).zip(rates).map(|(decile, &rate)| [decile, rate]);
        chart.line(index, points());
        chart.dots(index, points());
    }
    chart.svg(caption) + &legend(&Vec::from_iter(series.iter().map(|(name, _)| (*name).to_owned())))
}

fn rates<'a>(deciles: impl Iterator<Item = &'a Totals> + Clone) -> Vec<(&'static str, Vec<f64>)> {
    vec![
        ("actual", deciles.clone().map(|totals| totals.actual / totals.exposure).collect()),
        ("expected", deciles.map(|totals| totals.expected / totals.exposure).collect()),
    ]
}

/// Actual against expected, and the cumulative gains of classes or the Lorenz curve of amounts.
pub fn lift_figures(model: &Model, deciles: &[Decile]) -> String {
    if deciles.is_empty() {
        return String::new();
    }
    let unit = if model.exposure().is_some() { "exposure" } else { "rows" };
    let gains = deciles.iter().map(|decile| [decile.decile as f64 / 10.0, decile.gain]);
    let gains = [[0.0; 2]].into_iter().chain(gains);
    let mut chart = Chart::new(Axis::numeric([0.0, 1.0]), Axis::numeric([0.0, 1.0]));
    chart.guide([[0.0; 2], [1.0; 2]]);
    let curve = if model.task() == Task::Binary {
        chart.line(0, gains);
        let svg = chart.svg("fraction of the rows, highest predictions first");
        figure("Cumulative gains", "The fraction of all positives that is captured (recall)", &svg)
    } else {
        chart.line(0, gains.map(|point| point.map(|fraction| 1.0 - fraction)));
        let svg = chart.svg(&format!("fraction of the {unit}, lowest predictions first"));
        figure("Lorenz curve", "The fraction of the actual total", &svg)
    };
    let series = rates(deciles.iter().map(|decile| &decile.totals));
    let subtitle = format!("The mean in each decile of the {unit}");
    figure(
        "Actual and expected",
        &subtitle,
        &decile_chart(&series, "decile, highest predictions first"),
    ) + &curve
}

/// The table of the held-out rows' deciles.
pub fn lift_table(deciles: &[Decile]) -> String {
    if deciles.is_empty() {
        String::new()
    } else {
        subsection("Lift by decile", &table("", decile_rows(deciles)))
    }
}

fn double_lift_figure(Comparison { double_lift, .. }: &Comparison) -> String {
    if double_lift.is_empty() {
        return String::new();
    }
    let mut series = rates(double_lift.iter().map(|decile| &decile.totals));
    series[1].0 = "this model";
    let others = double_lift.iter().map(|decile| decile.expected_by_other / decile.totals.exposure);
    series.push(("other model", others.collect()));
    let svg = decile_chart(&series, "decile of the ratio of this model to the other");
    figure("Double lift", "The better model follows the actual line", &svg)
}

pub fn evaluation(model: &Model, evaluation: &Evaluation) -> String {
    let about = format!(
        "Scored on {} rows. If the model was trained on them, this says little about new rows. {}",
        grouped(evaluation.rows),
        evaluation.conclusions().join(" ")
    );
    let figures = lift_figures(model, &evaluation.lift)
        + &evaluation.comparison.as_ref().map(double_lift_figure).unwrap_or_default();
    let tables = evaluation.tables().into_iter();
    paragraph(&about)
        + &list("notes", evaluation.notes.iter().map(|note| &*note.message))
        + &table("", evaluation.score_rows())
        + &cards(&figures)
        + &tables.map(|(title, rows)| subsection(&title, &table("", rows))).collect::<String>()
}
