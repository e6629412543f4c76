//! The rows that a forecaster learns from and is scored on: pairs of a past origin and a later row.

use tabmill_base::math::exp;
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::text::count;
use tabmill_base::{Context, Error, Result};
use tabmill_learn::{Effort, FitInput};

use super::history::History;
use super::lags::{LagTable, Origin};
use crate::splits::TrainTest;
use crate::time::TimeAxis;

const SPLITS: usize = 3;
/// If not all pairs fit, each origin gets at least this many of its steps.
const MIN_STEPS_PER_ORIGIN: usize = 6;
/// The backtests cover so many horizons of each series at least, and of all series together.
const MIN_HORIZONS: f64 = 3.0;
const MIN_TOTAL_HORIZONS: f64 = 40.0;
/// They leave the rest of the time for training.
const MAX_TESTED_FRACTION: f64 = 0.4;
const MIN_TRAINING_ROWS: usize = 10;
/// The probability that an origin is drawn falls by a factor of e so many times over the whole period.
const SAMPLING_DECAY: f64 = 2.0;

/// All that a forecaster is trained on.
pub struct Backtest {
    /// The series.
    pub history: History,
    pub(crate) table: LagTable,
    /// For each row of the lag table: the training row that it forecasts, how many steps ahead, and
    /// the position of its origin in steps.
    pub(crate) rows: Vec<usize>,
    pub(crate) steps_ahead: Vec<f64>,
    pub(crate) origins: Vec<f64>,
    /// In each, the model is trained on what was known at the first origin that it is tested on.
    pub(crate) splits: Vec<TrainTest>,
    /// The series of each training row.
    pub(crate) series_of_row: Vec<u32>,
    /// The number of tested forecasts that overlap no other.
    pub(crate) independent_forecasts: f64,
}

impl Backtest {
    /// Arranges the training rows into series that the features `keys` name.
    pub fn new(
        input: FitInput<'_>,
        keys: &[usize],
        axis: TimeAxis,
        horizon: usize,
        effort: Effort,
        context: &Context<'_>,
    ) -> Result<Self> {
        let (history, rows_at) = History::of_training(input, keys, axis, horizon)?;
        let layout = &history.layout;
        let all_series = Vec::from_iter(history.series.values().zip(&rows_at));
        let mut series_of_row = vec![0; input.train.labels.rows()];
        let mut candidates = Vec::new();
        for (index, (series, row_at)) in all_series.iter().enumerate() {
            let first = layout.step.position(series.last) - (row_at.len() - 1) as f64;
            row_at.iter().flatten().for_each(|&row| series_of_row[row] = index as u32);
            let known = (0..row_at.len() - 1).filter(|&step| row_at[step].is_some());
            candidates.extend(known.map(|step| (index, step, first + step as f64)));
        }
        let start = candidates.iter().map(|&(.., position)| position).fold(f64::MAX, f64::min);
        let end = history
            .series
            .values()
            .map(|series| layout.step.position(series.last))
            .fold(f64::MIN, f64::max);

        let max_rows = match effort {
            Effort::Fast => 20_000,
            Effort::Balanced => 40_000,
            Effort::Best => 120_000,
        };
        let steps_per_origin =
            (max_rows / candidates.len()).max(MIN_STEPS_PER_ORIGIN.max(horizon / 4)).min(horizon);
        let stream = Stream::new(input.seed, Purpose::Samples);
        let draw = |index: usize, step: usize| stream.branch(index as u64).unit(step as u64);
        let priority = |&(index, step, position): &(usize, usize, f64)| {
            draw(index, step) * exp(SAMPLING_DECAY * (end - position) / (end - start))
        };
        let mut ranked = Vec::from_iter(
            candidates.into_iter().map(|candidate| (priority(&candidate), candidate)),
        );
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        ranked.truncate(max_rows.div_ceil(steps_per_origin));
        ranked.sort_by_key(|&(_, (index, step, _))| (index, step));

        let mut rows = Vec::new();
        let mut steps_ahead = Vec::new();
        let mut positions = Vec::new();
        let mut origins = Vec::new();
        for (_, (index, step, position)) in ranked {
            let (series, row_at) = all_series[index];
            let mut origin = Origin { series, known_steps: step + 1, rows: Vec::new() };
            let phase = draw(index, step + row_at.len());
            for part in 0..steps_per_origin {
                let ahead =
                    1 + (part * horizon + (phase * horizon as f64) as usize) / steps_per_origin;
                if let Some(&Some(row)) = row_at.get(step + ahead) {
                    origin.rows.push((rows.len(), ahead));
                    rows.push(row);
                    steps_ahead.push(ahead as f64);
                    positions.push(position);
                }
            }
            origins.extend((!origin.rows.is_empty()).then_some(origin));
        }

        // Later origins would be scored only on their first steps, which are the easy ones.
        let last_origin = end - horizon as f64 + 0.5;
        let series_count = all_series.len() as f64;
        let wanted = horizon as f64 * MIN_HORIZONS.max(MIN_TOTAL_HORIZONS / series_count);
        let tested = wanted
            .max(layout.cycles.last().map_or(0.0, |&cycle| cycle as f64))
            .min(MAX_TESTED_FRACTION * (last_origin - start));
        let split = |split: usize| {
            let [from, to] = [split, split + 1]
                .map(|edge| last_origin - tested * (SPLITS - edge) as f64 / SPLITS as f64);
            let test =
                Vec::from_iter((0..rows.len()).filter(|&row| (from..to).contains(&positions[row])));
            let first_origin = test.iter().map(|&row| positions[row]).fold(f64::MAX, f64::min);
            let train = Vec::from_iter(
                (0..rows.len())
                    .filter(|&row| positions[row] + steps_ahead[row] < first_origin + 0.01),
            );
            (!test.is_empty() && train.len() >= MIN_TRAINING_ROWS)
                .then_some(TrainTest { train, test })
        };
        let splits = Vec::from_iter((0..SPLITS).filter_map(split));
        if splits.is_empty() {
            return Err(Error::data(format!(
                "the series span {} of {}, which is too few to test a horizon of {horizon}. Lower the horizon, or give more history",
                count((end - start).round() as usize + 1, "step"),
                layout.describe_step()
            )));
        }
        let features = input.train.features;
        let table_rows = Vec::from_iter(rows.iter().map(|&row| features.rows().at(row)));
        let table = LagTable::new(layout, input.schema, features, &table_rows, &origins, context)?;
        let independent_forecasts = series_count * (tested / horizon as f64).max(1.0);
        Ok(Self {
            history,
            table,
            rows,
            steps_ahead,
            origins: positions,
            splits,
            series_of_row,
            independent_forecasts,
        })
    }
}
