//! The sub-model for later rows, which is chosen and calibrated on forward folds.

use std::collections::HashSet;

use tabmill_base::Result;
use tabmill_learn::{FitInput, Labels, Objective, Task};

use super::{SubModel, SubModelJob};
use crate::checks::timeline::Timeline;
use crate::dependence::{TimeOrder, trend_group};
use crate::routed::{ForwardErrors, PartSettings, RowKind, TrainingEnd, Uncertainty};
use crate::search::SubModelConfig;
use crate::splits::{Splits, TrainTest, periods, time_blocks};
use crate::time::{Adaptation, TimeAxis, TrendKind, TrendOptions};

/// Rows of one of so many stretches of time are held out together.
pub const TIME_BLOCKS: usize = 48;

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

/// The fraction of the tested rows whose entity the model of their split had not seen.
fn new_entity_fraction(keys: &[f64], splits: &[TrainTest]) -> f64 {
    let new_rows = |TrainTest { train, test }: &TrainTest| {
        let known: HashSet<u64> = train.iter().map(|&row| keys[row].to_bits()).collect();
        test.iter().filter(|&&row| !known.contains(&keys[row].to_bits())).count()
    };
    splits.iter().map(new_rows).sum::<usize>() as f64
        / splits.iter().map(|split| split.test.len()).sum::<usize>() as f64
}

/// Also returns where training ends, if a column holds the time.
pub fn train(
    job: SubModelJob<'_>,
    order: TimeOrder,
    entity: Option<usize>,
) -> Result<(SubModel, Option<TrainingEnd>)> {
    let axis = if let TimeOrder::Column(axis) = order { Some(axis) } else { None };
    let features = job.input.train.features;
    let times = axis.map_or_else(
        || (0..features.len()).map(|row| row as f64).collect(),
        |axis| axis.times(features, features.rows()),
    );
    let timed = Vec::from_iter((0..times.len()).filter(|&row| !times[row].is_nan()));
    let times = Vec::from_iter(timed.iter().map(|&row| times[row]));
    let (mut model, end) =
        job.input.with_rows(&timed, |input| train_on(job, input, axis, &times, entity))?;
    model
        .result
        .validation
        .iter_mut()
        .flat_map(|validation| &mut validation.rows)
        .for_each(|row| *row = timed[*row]);
    Ok((model, end))
}

fn train_on(
    job: SubModelJob<'_>,
    input: FitInput<'_>,
    axis: Option<TimeAxis>,
    times: &[f64],
    entity: Option<usize>,
) -> Result<(SubModel, Option<TrainingEnd>)> {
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
    let features = input.train.features;
    let covers_new_entities = entity.is_some_and(|entity| {
        new_entity_fraction(&features.values(entity, features.rows()), &periods) >= 0.5
    });
    let end = times.iter().copied().fold(f64::MIN, f64::max);
    let end = axis.map(|axis| TrainingEnd { axis, end, covers_new_entities });
    Ok((SubModel { result, timeline: Some(timeline), settings }, end))
}
