//! The sub-model for later rows, which is chosen and calibrated on forward folds.

use std::ops::RangeInclusive;

use tabmill_base::text::{count, quoted};
use tabmill_base::{Note, Result};
use tabmill_learn::{FitInput, Labels, Objective, Task};

use super::{SubModel, SubModelJob};
use crate::checks::timeline::Timeline;
use crate::dependence::{TimeOrder, trend_group};
use crate::routed::{ForwardErrors, PartSettings, RowKind, TrainingPeriod, Uncertainty};
use crate::search::SubModelConfig;
use crate::splits::{Splits, periods, time_blocks};
use crate::time::{Adaptation, TimeAxis, TrendKind, TrendOptions};

/// Rows of one of so many stretches of time are held out together.
pub const TIME_BLOCKS: usize = 48;
/// A time is a mistake if it lies beyond the middle 98% by more than this fraction of their range.
const MAX_OUTLYING_FRACTION: f64 = 0.5;

/// Whether the raw scores are the values of a target that is never negative.
fn is_non_negative(input: FitInput<'_>) -> bool {
    let FitInput { target, train, .. } = input;
    target.task == Task::Regression
        && target.tweedie().is_none()
        && target.names.len() == 1
        && train.labels.baseline.is_absent()
        && train.labels.targets.iter().all(|&value| value >= 0.0)
}

fn trend_kinds(input: FitInput<'_>) -> Vec<TrendKind> {
    let target = input.target;
    match (target.task, &target.loss) {
        _ if target.names.len() > 1 => Vec::new(),
        (Task::Binary, _) => vec![TrendKind::LogitLink],
        (Task::Regression, Objective::Tweedie(_)) => vec![TrendKind::LogLink],
        // The delta of the Huber loss is in the target's unit.
        (Task::Regression, Objective::Huber { .. }) => vec![TrendKind::Additive],
        (Task::Regression, _) if is_non_negative(input) => {
            vec![TrendKind::Additive, TrendKind::Multiplicative]
        }
        (Task::Regression, _) => vec![TrendKind::Additive],
        _ => Vec::new(),
    }
}

/// The table as it is, and with each kind of trend.
fn adaptations(input: FitInput<'_>, axis: TimeAxis, entity: Option<usize>) -> Vec<Adaptation> {
    let is_constrained = |feature: usize| input.monotone.get(feature).is_some_and(Option::is_some);
    let mut adaptations = vec![Adaptation::default()];
    // A trend could break a monotone constraint on the time.
    if is_constrained(axis.feature) {
        return adaptations;
    }
    let kinds = trend_kinds(input);
    let has_groups = input.target.task == Task::Regression && !kinds.is_empty();
    let group = has_groups
        .then(|| trend_group(input, axis, entity))
        .flatten()
        .filter(|&group| !is_constrained(group));
    let with_trend = |kind, has_slope| Adaptation {
        trend: Some(TrendOptions { axis, kind, has_slope, group }),
        ..Adaptation::default()
    };
    adaptations.extend(kinds.last().map(|&kind| with_trend(kind, false)));
    adaptations.extend(kinds.iter().map(|&kind| with_trend(kind, true)));
    adaptations
}

/// The range of the `times` without any that lie far outside the others, as a mistyped year does.
fn plausible_range(times: &[f64]) -> RangeInclusive<f64> {
    let mut sorted = Vec::from_iter(times.iter().copied().filter(|time| !time.is_nan()));
    sorted.sort_unstable_by(f64::total_cmp);
    let tail = sorted.len().div_ceil(100).min((sorted.len() - 1) / 2);
    let [low, high] = [sorted[tail], sorted[sorted.len() - 1 - tail]];
    let margin = if high > low { MAX_OUTLYING_FRACTION * (high - low) } else { f64::INFINITY };
    low - margin..=high + margin
}

/// Also returns the training period, if a column holds the time.
pub fn train(
    job: SubModelJob<'_>,
    order: TimeOrder,
    entity: Option<usize>,
) -> Result<(SubModel, Option<TrainingPeriod>)> {
    let axis = if let TimeOrder::Column(axis) = order { Some(axis) } else { None };
    let features = job.input.train.features;
    let times = axis.map_or_else(
        || (0..features.len()).map(|row| row as f64).collect(),
        |axis| axis.times(features, features.rows()),
    );
    let range = plausible_range(&times);
    let timed = Vec::from_iter((0..times.len()).filter(|&row| range.contains(&times[row])));
    let outlying = Vec::from_iter(
        (0..times.len()).filter(|&row| !(times[row].is_nan() || range.contains(&times[row]))),
    );
    let times = Vec::from_iter(timed.iter().map(|&row| times[row]));
    let (mut model, end) =
        job.input.with_rows(&timed, |input| train_on(job, input, axis, &times, entity))?;
    model
        .result
        .validation
        .iter_mut()
        .flat_map(|validation| &mut validation.rows)
        .for_each(|row| *row = timed[*row]);
    if let (Some(axis), [first, ..]) = (axis, &outlying[..]) {
        let name = &job.input.schema.features().nth(axis.feature).expect("it is a feature").name;
        let message = format!(
            "column {} has {} far outside the time of the others, such as row {}. The model for later rows leaves them out",
            quoted(name),
            count(outlying.len(), "row"),
            features.rows().at(*first) + 1
        );
        model.result.notes.push(
            Note::new("outlying_times", message).with_column(name).with_count(outlying.len()),
        );
    }
    Ok((model, end))
}

fn train_on(
    job: SubModelJob<'_>,
    input: FitInput<'_>,
    axis: Option<TimeAxis>,
    times: &[f64],
    entity: Option<usize>,
) -> Result<(SubModel, Option<TrainingPeriod>)> {
    let periods = periods(times, job.periods)?;
    let config = SubModelConfig {
        hidden: Vec::new(),
        cycles: axis,
        adaptations: axis
            .map_or(vec![Adaptation::default()], |axis| adaptations(input, axis, entity)),
        recency: axis,
        stops_within_training: true,
        probe: job.probe,
    };
    let labels =
        &Labels { groups: Some(time_blocks(times, TIME_BLOCKS)), ..input.train.labels.clone() };
    let result = job.search(input, labels, &Splits::TimeSeries(periods.clone()), &config)?;

    let validation = result.validation.as_ref().expect("a search has scores");
    let responses = &validation.responses(input.target, job.context)?;
    let latest = |rows: &[usize]| rows.iter().map(|&row| times[row]).fold(f64::MIN, f64::max);
    let ends = Vec::from_iter(periods.iter().map(|period| latest(&period.train)));
    let tested_times = Vec::from_iter(validation.rows.iter().map(|&row| times[row]));
    let splits = Vec::from_iter(
        tested_times.iter().map(|&time| ends.partition_point(|&end| end < time) - 1),
    );
    let distances =
        Vec::from_iter(tested_times.iter().zip(&splits).map(|(time, &split)| time - ends[split]));
    let held_out = ForwardErrors {
        labels: &validation.labels,
        responses,
        distances: axis.map(|_| &distances[..]),
        scales: None,
        splits: &splits,
    };
    let settings = PartSettings {
        rows: RowKind::Later,
        uncertainty: Uncertainty::of_later_rows(input.target, &held_out),
        is_non_negative: is_non_negative(input),
        correction_weight: None,
    };
    let timeline = Timeline {
        is_in_seconds: axis.is_some_and(TimeAxis::is_in_seconds),
        ..Timeline::new(input.target, validation, responses, &tested_times, &distances)
    };
    let start = times.iter().copied().fold(f64::MAX, f64::min);
    let end = times.iter().copied().fold(f64::MIN, f64::max);
    let end = axis.map(|axis| TrainingPeriod { axis, start, end });
    Ok((SubModel { result, timeline: Some(timeline), settings }, end))
}
