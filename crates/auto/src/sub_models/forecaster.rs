//! The sub-model for the next steps of some series: learners that correct exponential smoothing.

use tabmill_base::Result;
use tabmill_base::text::count;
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

/// The learners' target is clipped to so many usual errors, so that outliers do not steer them.
const MAX_SCALED_ERROR: f64 = 4.0;
/// A correction that was tested on so many independent forecasts is half trusted.
const FORECASTS_FOR_HALF_TRUST: f64 = 5.0;

/// How much of the learners' correction the backtests bear out: its least-squares coefficient.
fn correction_weight(validation: &ValidationScore, independent_forecasts: f64) -> f64 {
    let ValidationScore { labels, scores, .. } = validation;
    let product = |values: &[f64]| {
        (0..labels.rows()).map(|row| labels.weight(row) * scores[row] * values[row]).sum::<f64>()
    };
    let coefficient = product(&labels.targets) / product(scores).max(f64::MIN_POSITIVE);
    coefficient.clamp(0.0, 1.0) * independent_forecasts
        / (independent_forecasts + FORECASTS_FOR_HALF_TRUST)
}

pub fn train(job: SubModelJob<'_>, backtest: &Backtest, rows: RowKind) -> Result<SubModel> {
    let FitInput { schema, target, train, .. } = job.input;
    let Backtest { history, table, .. } = backtest;
    let layout = &history.layout;
    let uses_known_ahead = rows == RowKind::Later;
    let lag_schema = lag_schema(layout, schema, uses_known_ahead);
    let features = &table.features(&lag_schema);
    let actual = train.labels.select(&backtest.rows);
    let scaled_errors = actual.targets.iter().zip(&table.baselines).map(|(value, baseline)| {
        ((value - baseline.forecast) / baseline.scale).clamp(-MAX_SCALED_ERROR, MAX_SCALED_ERROR)
    });
    let labels = &Labels {
        targets: scaled_errors.collect(),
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
        trial.scored_on = format!("{scored_on}, which also chose when to stop");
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
        method: format!(
            "{scored_on}, which also chose when to stop and the weights; the model was then refitted on all rows"
        ),
    };

    let distances = of_tested(&|row| backtest.steps_ahead[row]);
    let split_of = |row: &usize| {
        backtest.splits.iter().position(|split| split.test.binary_search(row).is_ok()).unwrap_or(0)
    };
    let held_out = ForwardErrors {
        labels: &validation.labels,
        responses: &validation.scores,
        distances: Some(&distances),
        scales: Some(&of_tested(&|row| table.baselines[row].scale)),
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
