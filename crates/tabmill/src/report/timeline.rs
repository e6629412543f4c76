//! The report's figures of later rows: actual against predicted over time, and the error by horizon.

use tabmill_learn::Task;

use super::chart::{Axis, Chart};
use super::html::{figure, legend};
use crate::Model;

const SECONDS_PER_DAY: f64 = 86_400.0;

pub fn figures(model: &Model) -> String {
    let Some(timeline) = &model.manifest.validation.timeline else { return String::new() };
    let time = model.dependence().and_then(|dependence| dependence.time.as_deref());
    let mut html = String::new();
    if timeline.over_time.len() > 1 {
        let times = timeline.over_time.iter().map(|point| point[0]);
        let is_multiclass = model.task() == Task::Multiclass;
        let lines = &[1, 2][usize::from(is_multiclass)..];
        let values =
            timeline.over_time.iter().flat_map(|point| lines.iter().map(|&line| point[line]));
        let mut chart = Chart::new(
            if timeline.is_in_seconds { Axis::temporal(times) } else { Axis::numeric(times) },
            Axis::numeric(values),
        );
        for (series, &line) in lines.iter().enumerate() {
            chart.line(series, timeline.over_time.iter().map(|point| [point[0], point[line]]));
        }
        let svg = chart.svg(time.unwrap_or("row"));
        html += &match is_multiclass {
            true => figure(
                "Predictions over time",
                "The mean probability of the true class, from earlier rows alone",
                &svg,
            ),
            false => figure(
                "Actual and predicted over time",
                "Means of held-out rows, each predicted from earlier rows alone",
                &(svg + &legend(&["actual", "predicted"].map(String::from))),
            ),
        };
    }
    if !timeline.by_horizon.is_empty() {
        let (unit, caption) = match time {
            _ if timeline.counts_steps => (1.0, "steps ahead".to_owned()),
            _ if timeline.is_in_seconds => {
                (SECONDS_PER_DAY, "days after the end of training".to_owned())
            }
            Some(time) => (1.0, format!("{time} after the end of training")),
            None => (1.0, "rows after the end of training".to_owned()),
        };
        let points =
            || timeline.by_horizon.iter().map(|&[distance, error]| [distance / unit, error]);
        let axis = |part: usize| Axis::numeric(points().map(|point| point[part]).chain([0.0]));
        let mut chart = Chart::new(axis(0), axis(1));
        chart.line(0, points());
        chart.dots(0, points());
        html += &figure(
            "Error by horizon",
            "The mean absolute error of held-out rows",
            &chart.svg(&caption),
        );
    }
    html
}
