//! The features of a future row: its own columns, and lags and rolling statistics of its series as
//! that stood at the origin of the forecast.
//!
//! Each lag is taken relative to the smoothed forecast, in units of the series' usual error, so that
//! one learner serves series of any size.

use tabmill_base::math::ln;
use tabmill_base::{Context, Result};
use tabmill_table::{Column, ColumnSchema, Features, Role, Rows, Schema};

use super::history::{History, Series, mean};
use super::layout::{COMPARED_STEPS, SeriesLayout};
use super::smoothing::Smoother;

const LAGS: usize = 24;
/// Values within so many usual errors are hardly compressed.
const LINEAR_RANGE: f64 = 2.0;
/// About 3,000 usual errors.
const MAX_COMPRESSED: f64 = 16.0;
/// The error of a correction, as a fraction of it.
const CORRECTION_ERROR: f64 = 0.15;
/// The usual change of all series counts as this many of one series' own errors.
const PRIOR_ERRORS: f64 = 2.0;
/// A key with more levels would let a learner memorise each series' past errors.
const MAX_SHOWN_KEY_LEVELS: usize = 20;
const MAX_STEPS_AHEAD: f64 = 1e6;

/// The rows to forecast from one origin.
pub struct Origin<'a> {
    pub series: &'a Series,
    /// The number of its steps that are known.
    pub known_steps: usize,
    /// Each row's position in the lag table, and how many steps ahead it is.
    pub rows: Vec<(usize, usize)>,
}

/// What exponential smoothing says of one row.
#[derive(Clone, Copy, Default)]
pub struct Baseline {
    pub forecast: f64,
    /// Its expected absolute error.
    pub scale: f64,
    /// The level of its series, without the slope and the season.
    pub level: f64,
    /// The value of the last cycle.
    pub seasonal_naive: f64,
}

/// The inverse hyperbolic sine, scaled so that it changes small values little. Outliers then do not
/// steer a learner, but a large effect that recurs can still be learned whole.
fn compress(value: f64) -> f64 {
    (LINEAR_RANGE * libm::asinh(value / LINEAR_RANGE)).clamp(-MAX_COMPRESSED, MAX_COMPRESSED)
}

impl Baseline {
    /// What learners are to predict for a row that has this `actual` value.
    pub fn correction(self, actual: f64) -> f64 {
        compress((actual - self.forecast) / self.scale)
    }

    /// The forecast with a `correction`.
    pub fn corrected(self, correction: f64) -> f64 {
        let correction = correction.clamp(-MAX_COMPRESSED, MAX_COMPRESSED);
        self.forecast + self.scale * LINEAR_RANGE * libm::sinh(correction / LINEAR_RANGE)
    }

    /// The expected error of a `corrected` forecast.
    pub fn error_scale(self, corrected: f64) -> f64 {
        libm::hypot(self.scale, CORRECTION_ERROR * (corrected - self.forecast))
    }
}

/// The encoded columns of some future rows: those of the schema, and then the lags.
pub struct LagTable {
    pub columns: Vec<Column<'static>>,
    pub baselines: Vec<Baseline>,
}

impl SeriesLayout {
    /// Whether a learner gets the values of a `feature`. Of the time it gets only the calendar.
    fn passes(&self, feature: usize, column: &ColumnSchema, uses_known_ahead: bool) -> bool {
        feature == self.axis.feature
            || self.constant.contains(&feature)
            || (self.keys.contains(&feature) && column.levels.len() <= MAX_SHOWN_KEY_LEVELS)
            || (uses_known_ahead && self.known_ahead.contains(&feature))
    }

    /// The features of the lag table that no learner sees.
    pub(crate) fn hidden(&self, schema: &Schema, uses_known_ahead: bool) -> Vec<usize> {
        let hidden = schema.features().enumerate().filter(|&(feature, column)| {
            feature == self.axis.feature || !self.passes(feature, column, uses_known_ahead)
        });
        hidden.map(|(feature, _)| feature).collect()
    }

    pub(crate) fn lag_count(&self, uses_known_ahead: bool) -> usize {
        LAGS + if uses_known_ahead { 2 * self.tracked.len() } else { 0 }
    }
}

/// The schema of the lag table of a table with this `schema`. The lags have no summaries.
pub fn lag_schema(layout: &SeriesLayout, schema: &Schema, uses_known_ahead: bool) -> Schema {
    let originals = schema.features().enumerate().map(|(feature, column)| {
        match layout.passes(feature, column, uses_known_ahead) {
            true => column.clone(),
            false => ColumnSchema::numeric(column.name.clone()),
        }
    });
    let lags = (0..layout.lag_count(uses_known_ahead))
        .map(|lag| ColumnSchema::numeric(format!("lag #{lag}")));
    let mut extended = schema.clone();
    extended.columns = originals.chain(lags).collect();
    extended
}

/// A series as it stood at an origin.
struct Past<'a> {
    layout: &'a SeriesLayout,
    values: &'a [f64],
    smoother: Smoother,
    /// The number of values that are not missing.
    count: f64,
    /// The mean absolute value of the last cycles.
    level: f64,
}

fn last(values: &[f64], steps: usize) -> &[f64] {
    &values[values.len().saturating_sub(steps)..]
}

fn rolling_mean(values: &[f64], steps: usize) -> f64 {
    mean(last(values, steps).iter().copied())
}

impl<'a> Past<'a> {
    fn new(layout: &'a SeriesLayout, values: &'a [f64]) -> Self {
        let values = last(values, layout.kept_steps());
        let cycle = layout.smoothed_cycles().last().unwrap_or(4);
        Self {
            layout,
            values,
            smoother: Smoother::new(
                last(values, layout.smoothed_steps()),
                layout.smoothed_cycles(),
                layout.horizon,
            ),
            count: values.iter().filter(|value| !value.is_nan()).count() as f64,
            level: mean(last(values, 2 * cycle).iter().map(|value| value.abs())),
        }
    }

    /// The expected absolute error of a `forecast` so many steps `ahead`.
    fn scale(&self, ahead: usize, forecast: f64) -> f64 {
        let SeriesLayout { relative_change, absolute_change, is_non_negative, .. } = *self.layout;
        let has_level = is_non_negative && self.level > 0.0;
        let prior = if has_level { relative_change * self.level } else { absolute_change };
        // Errors say little of a series whose first cycle is not over.
        let errors = (self.count - 1.0).powi(2) / (self.count + 12.0);
        let scale = (errors * self.smoother.error(ahead)
            + PRIOR_ERRORS * prior * (ahead as f64).sqrt().sqrt())
            / (errors + PRIOR_ERRORS);
        // Counts and amounts vary more in their high season.
        let season = if has_level { ((forecast / self.level + 0.2) / 1.2).sqrt() } else { 1.0 };
        (scale * season).max(f64::MIN_POSITIVE)
    }

    /// The known values at the same point of a `cycle` as the row so many steps `ahead`, latest first.
    fn same_season(&self, ahead: usize, cycle: usize) -> impl Iterator<Item = f64> {
        self.values.iter().rev().skip((cycle - ahead % cycle) % cycle).step_by(cycle).copied()
    }

    fn lags(&self, ahead: usize) -> (Baseline, [f64; LAGS]) {
        let Self { layout, values, smoother, .. } = self;
        let smoothed = smoother.forecast(ahead);
        let forecast =
            if layout.is_non_negative { smoothed.value.max(0.0) } else { smoothed.value };
        let scale = self.scale(ahead, forecast);
        let scaled = |difference: f64| compress(difference / scale);
        let relative = |value: f64| scaled(value - forecast);
        let near_error = self.scale(1, self.level);
        let error = |ago| compress(smoother.last_error(ago) / near_error);

        let short = layout.cycles.first().copied().unwrap_or(1);
        let long = layout.cycles.last().copied().unwrap_or(1);
        let season = |cycle, count| mean(self.same_season(ahead, cycle).take(count));
        // How far the series has risen since the same steps of the cycle before.
        let rise = |cycle: usize, steps: usize| {
            let earlier = &values[..values.len().saturating_sub(cycle)];
            rolling_mean(values, steps) - rolling_mean(earlier, steps)
        };
        let latest = values[values.len() - 1];
        let window = short.max(4);
        let lags = [
            ahead as f64,
            ln(self.count.min(100.0)),
            relative(latest),
            relative(rolling_mean(values, 3)),
            relative(rolling_mean(values, window)),
            relative(rolling_mean(values, 4 * window)),
            relative(rolling_mean(values, layout.smoothed_steps())),
            relative(season(short, 1)),
            relative(season(short, 4)),
            relative(season(long, 1)),
            relative(season(long, 3)),
            relative(season(long, 1) + rise(long, long.min(COMPARED_STEPS))),
            relative(season(long, 1) + rise(long, 3)),
            relative(smoothed.slow),
            relative(smoothed.fast),
            scaled(smoothed.slope),
            scaled(smoothed.season),
            scaled(rise(window, window)),
            error(0),
            error(1),
            (error(0) + error(1) + error(2)) / 3.0,
            ln((near_error / self.level).clamp(1e-4, 10.0)),
            ln(scale / near_error),
            mean(last(values, 4 * window).iter().map(|&value| f64::from(value == 0.0))),
        ];
        let naive = self.same_season(ahead, short).find(|value| !value.is_nan());
        (
            Baseline {
                forecast,
                scale,
                level: smoothed.value - smoothed.slope - smoothed.season,
                seasonal_naive: naive.unwrap_or(latest),
            },
            lags,
        )
    }
}

impl LagTable {
    /// The table of some `rows` of the `features`, which may repeat, each forecast from one of the `origins`.
    pub(super) fn new(
        layout: &SeriesLayout,
        schema: &Schema,
        features: &Features<'_>,
        rows: &[usize],
        origins: &[Origin<'_>],
        context: &Context<'_>,
    ) -> Result<Self> {
        let mut distinct = rows.to_vec();
        distinct.sort_unstable();
        distinct.dedup();
        let positions =
            Vec::from_iter(rows.iter().map(|row| distinct.partition_point(|other| other < row)));
        let mut columns = Vec::new();
        for (feature, column) in schema.features().enumerate() {
            let mut values = vec![f64::NAN; distinct.len()];
            if column.role != Role::Text {
                features.read_local(feature, &Rows::List(&distinct), &mut values);
            }
            // The key of a new series has a code beyond the levels.
            let limit = if column.has_labels() { column.labels().len() as f64 } else { f64::NAN };
            let value = |&position: &usize| {
                if values[position] >= limit { f64::NAN } else { values[position] }
            };
            columns.push(Vec::from_iter(positions.iter().map(value)));
        }

        let computed = context.map(origins, |origin, _| {
            let past = Past::new(layout, &origin.series.columns[0][..origin.known_steps]);
            let tracked =
                origin.series.columns[1..].iter().map(|values| &values[..origin.known_steps]);
            let usual =
                Vec::from_iter(tracked.map(|values| {
                    [rolling_mean(values, COMPARED_STEPS), values[values.len() - 1]]
                }));
            let row = |&(row, ahead): &(usize, usize)| {
                let (baseline, lags) = past.lags(ahead);
                let changes = layout.tracked.iter().zip(&usual).flat_map(|(&feature, usual)| {
                    usual.map(|before| columns[feature][row] - before)
                });
                (row, baseline, Vec::from_iter(lags.into_iter().chain(changes)))
            };
            Vec::from_iter(origin.rows.iter().map(row))
        })?;
        let mut lags = vec![vec![f64::NAN; rows.len()]; layout.lag_count(true)];
        let mut baselines = vec![Baseline::default(); rows.len()];
        for (row, baseline, values) in computed.into_iter().flatten() {
            baselines[row] = baseline;
            lags.iter_mut()
                .zip(values)
                .filter(|(_, value)| value.is_finite())
                .for_each(|(column, value)| column[row] = value);
        }
        let columns = columns.into_iter().chain(lags).map(|values| Column::numbers("", values));
        Ok(Self { columns: columns.collect(), baselines })
    }

    /// The table of some `rows`, each of which is after the end of a series in the `history`.
    pub fn of_future(
        history: &History,
        schema: &Schema,
        features: &Features<'_>,
        rows: &Rows<'_>,
        context: &Context<'_>,
    ) -> Result<Self> {
        let mut origins = std::collections::BTreeMap::new();
        for (row, found) in history.locate(features, rows).into_iter().enumerate() {
            let (key, series, steps) = found.expect("the row's series is known");
            let origin = origins.entry(key).or_insert_with(|| Origin {
                series,
                known_steps: series.columns[0].len(),
                rows: Vec::new(),
            });
            origin.rows.push((row, steps.clamp(1.0, MAX_STEPS_AHEAD) as usize));
        }
        let origins = Vec::from_iter(origins.into_values());
        Self::new(
            &history.layout,
            schema,
            features,
            &Vec::from_iter(rows.iter()),
            &origins,
            context,
        )
    }

    /// Its columns for a learner of this [`lag_schema`].
    pub fn features(&self, lag_schema: &Schema) -> Features<'_> {
        Features::from_columns_of_numbers(
            &self.columns[..lag_schema.columns.len()],
            self.baselines.len(),
        )
    }
}
