//! The sub-model for the next steps of some series: learners that correct exponential smoothing.

use tabmill_base::text::count;
use tabmill_base::{Progress, Result};
use tabmill_learn::parameters::Settings;
use tabmill_learn::{FitInput, LabelledData, Labels, Metric, ValidationScore};

use super::later::TIME_BLOCKS;
use super::{SubModel, SubModelJob};
use crate::checks::timeline::Timeline;
use crate::forecast::{Backtest, lag_schema};
use crate::routed::{ForwardErrors, PartSettings, RowKind, Uncertainty};
use crate::search::{SubModelConfig, TrialSummary, with_summaries};
use crate::splits::{Splits, time_blocks};
use crate::time::Adaptation;

/// The steps of one forecast count as so many independent rows, since their errors are alike.
const ROWS_PER_FORECAST: f64 = 3.0;

/// How much of the learners' correction the backtests bear out: its least-squares coefficient,
/// shrunk as far as that could be noise.
fn correction_weight(validation: &ValidationScore, independent_forecasts: f64) -> f64 {
    let ValidationScore { labels, scores, .. } = validation;
    let product = |a: &[f64], b: &[f64]| {
        (0..labels.rows()).map(|row| labels.weight(row) * a[row] * b[row]).sum::<f64>()
    };
    let coefficient =
        product(scores, &labels.targets) / product(scores, scores).max(f64::MIN_POSITIVE);
    let explained = coefficient * product(scores, &labels.targets);
    let noise = (product(&labels.targets, &labels.targets) - explained)
        / (ROWS_PER_FORECAST * independent_forecasts);
    coefficient.clamp(0.0, 1.0) * explained / (explained + noise).max(f64::MIN_POSITIVE)
}

pub fn train(job: SubModelJob<'_>, backtest: &Backtest, rows: RowKind) -> Result<SubModel> {
    let FitInput { schema, target, train, .. } = job.input;
    let Backtest { history, table, .. } = backtest;
    let layout = &history.layout;
    let uses_known_ahead = rows == RowKind::Later;
    let lag_schema = lag_schema(layout, schema, uses_known_ahead);
    let features = &table.features(&lag_schema);
    let actual = train.labels.select(&backtest.rows);
    let corrections = actual
        .targets
        .iter()
        .zip(&table.baselines)
        .map(|(&value, baseline)| baseline.correction(value));
    let labels = &Labels {
        targets: corrections.collect(),
        groups: Some(time_blocks(&backtest.origins, TIME_BLOCKS)),
        ..actual.clone()
    };
    let input = FitInput {
        schema: &with_summaries(
            lag_schema.clone(),
            features,
            layout.lag_count(uses_known_ahead),
            job.context,
        )?,
        train: LabelledData { features, labels },
        metric: Metric::defaults_for(target)[0],
        ..job.input
    };
    let config = SubModelConfig {
        hidden: layout.hidden(schema, uses_known_ahead),
        cycles: None,
        adaptations: vec![Adaptation::default()],
        recency: None,
        stops_within_training: false,
        probe: job.probe,
    };
    job.context.report(Progress::Planned(
        "learners that predict the residuals of exponential smoothing, scored on the scaled \
         residuals",
    ));
    let mut result =
        job.search(input, labels, &Splits::TimeSeries(backtest.splits.clone()), &config)?;

    // From here on, scores are in the target's unit, and rows are training rows.
    let scaled = result.validation.take().expect("a search has scores");
    let weight = correction_weight(&scaled, backtest.independent_forecasts);
    let tested = &scaled.rows;
    let of_tested =
        |value: &dyn Fn(usize) -> f64| Vec::from_iter(tested.iter().map(|&row| value(row)));
    let forecasts = |corrections: &[f64], weight: f64| {
        let floor = if layout.is_non_negative { 0.0 } else { f64::MIN };
        Vec::from_iter(tested.iter().zip(corrections).map(|(&row, correction)| {
            table.baselines[row].corrected(weight * correction).max(floor)
        }))
    };
    let mut origins = of_tested(&|row| backtest.origins[row].round());
    origins.sort_unstable_by(f64::total_cmp);
    origins.dedup();
    let scored_on = format!(
        "{} up to {} ahead from {}, each from earlier rows alone",
        count(tested.len(), "forecast"),
        count(layout.horizon, "step"),
        count(origins.len(), "past origin")
    );
    for trial in &mut result.trials {
        trial.scores = forecasts(&trial.scores, 1.0);
        trial.weight *= weight;
        trial.scored_on = format!("{scored_on}, with early stopping");
    }
    let reference = |name: &'static str, weight, scores| TrialSummary {
        name: name.to_owned(),
        family: name,
        weight,
        scores,
        scored_on: scored_on.clone(),
        parameters: Settings::new(),
        fit_time: 0.0,
        predict_time: 0.0,
    };
    result.trials.push(reference(
        "smoothing",
        1.0 - weight,
        of_tested(&|row| table.baselines[row].forecast),
    ));
    result.trials.push(reference(
        "seasonal_naive",
        0.0,
        of_tested(&|row| table.baselines[row].seasonal_naive),
    ));
    // These are about the rows and the target of the lag table.
    result.notes.retain(|note| note.column.is_none());
    let validation = ValidationScore {
        labels: actual.select(tested),
        rows: tested.iter().map(|&row| backtest.rows[row]).collect(),
        scores: forecasts(&scaled.scores, weight),
        method: format!("{scored_on}, with early stopping; refitted on all rows"),
    };

    let distances = of_tested(&|row| backtest.steps_ahead[row]);
    let split_of = |row: &usize| {
        backtest.splits.iter().position(|split| split.test.binary_search(row).is_ok()).unwrap_or(0)
    };
    let held_out = ForwardErrors {
        labels: &validation.labels,
        responses: &validation.scores,
        distances: Some(&distances),
        scales: Some(&Vec::from_iter(
            tested
                .iter()
                .zip(&validation.scores)
                .map(|(&row, &forecast)| table.baselines[row].error_scale(forecast)),
        )),
        splits: &Vec::from_iter(tested.iter().map(split_of)),
    };
    let settings = PartSettings {
        rows,
        uncertainty: Uncertainty::of_later_rows(target, &held_out),
        is_non_negative: layout.is_non_negative,
        correction_weight: Some(weight),
    };
    let times = layout.axis.times(train.features, train.features.rows());
    let timeline = Timeline {
        is_in_seconds: layout.axis.is_in_seconds(),
        counts_steps: true,
        ..Timeline::new(
            target,
            &validation,
            &validation.scores,
            &of_tested(&|row| times[backtest.rows[row]]),
            &distances,
        )
    };
    result.validation = Some(validation);
    Ok(SubModel { result, timeline: Some(timeline), settings })
}
