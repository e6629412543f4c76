//! The past values of each series, on its regular steps.

use std::collections::BTreeMap;

use tabmill_base::text::{count, number, quoted};
use tabmill_base::{Error, Result};
use tabmill_learn::{FitInput, Stored, Tensor};
use tabmill_table::parse::iso_time;
use tabmill_table::{Features, Role, Rows, Schema};

use super::layout::{MAX_CYCLE, SeriesLayout};
use super::step::{Moment, Step};
use crate::time::TimeAxis;

/// The past values of so many numeric columns are kept beside the target's.
const MAX_TRACKED: usize = 4;
/// A time may miss its step by this fraction of one.
pub const STEP_TOLERANCE: f64 = 0.25;
/// Times that leave a smaller fraction of their steps filled have no regular step.
const MIN_FILLED_FRACTION: f64 = 0.05;
/// Without a calendar, a cycle is looked for up to this length.
const MAX_FOUND_CYCLE: usize = 170;
const MIN_CYCLE_CORRELATION: f64 = 0.2;

/// The code of the level of each key column.
pub type Key = Vec<u32>;

#[derive(Clone)]
pub struct Series {
    /// The time of the last value, which is never missing.
    pub last: Moment,
    /// The target at each step, and then each tracked feature.
    pub columns: Vec<Vec<f64>>,
    /// The values of the constant features.
    pub constants: Vec<f64>,
}

/// Some series.
#[derive(Clone)]
pub struct History {
    /// What they have in common.
    pub layout: SeriesLayout,
    pub(super) series: BTreeMap<Key, Series>,
}

/// The rows of a table by series, each in the order of time.
pub struct SeriesRows {
    /// The time of each row.
    pub(super) moments: Vec<Moment>,
    pub(super) by_key: BTreeMap<Key, Vec<usize>>,
}

pub fn moments(axis: TimeAxis, features: &Features<'_>, rows: &Rows<'_>) -> Vec<Moment> {
    let mut local = vec![0.0; rows.len()];
    features.read_local(axis.feature, rows, &mut local);
    let moment = |(value, local): (f64, f64)| Moment {
        time: axis.time(value),
        offset: if local.is_nan() { 0.0 } else { local - value },
    };
    features.values(axis.feature, rows).into_iter().zip(local).map(moment).collect()
}

/// The key of each of `rows`; `None` if a part of it is missing or unseen.
pub fn keys(key_features: &[usize], features: &Features<'_>, rows: &Rows<'_>) -> Vec<Option<Key>> {
    let columns =
        Vec::from_iter(key_features.iter().map(|&feature| features.values(feature, rows)));
    let key = |row: usize| {
        columns.iter().map(|codes| (!codes[row].is_nan()).then(|| codes[row] as u32)).collect()
    };
    (0..rows.len()).map(key).collect()
}

fn column_name(schema: &Schema, feature: usize) -> String {
    quoted(&schema.features().nth(feature).expect("it is a feature").name)
}

impl SeriesRows {
    /// Fails if a row has no time or no series, or if a series has a time twice.
    pub fn new(
        key_features: &[usize],
        axis: TimeAxis,
        features: &Features<'_>,
        schema: &Schema,
    ) -> Result<Self> {
        let rows = features.rows();
        let moments = moments(axis, features, rows);
        let missing = |feature: usize, row: usize, what: &str| {
            Error::data(format!(
                "column {}, row {}: the {what} is missing. Give every row one",
                column_name(schema, feature),
                rows.at(row) + 1
            ))
        };
        let mut by_key = BTreeMap::<Key, Vec<usize>>::new();
        for (row, key) in keys(key_features, features, rows).into_iter().enumerate() {
            if moments[row].time.is_nan() {
                return Err(missing(axis.feature, row, "time"));
            }
            let Some(key) = key else {
                let is_missing = |&&feature: &&usize| {
                    features.values(feature, &rows.slice(row..row + 1))[0].is_nan()
                };
                return Err(missing(
                    *key_features.iter().find(is_missing).expect("one part is missing"),
                    row,
                    "series",
                ));
            };
            by_key.entry(key).or_default().push(row);
        }
        for series_rows in by_key.values_mut() {
            series_rows.sort_by(|&a, &b| moments[a].time.total_cmp(&moments[b].time));
            if let Some(pair) =
                series_rows.windows(2).find(|pair| moments[pair[0]].time == moments[pair[1]].time)
            {
                let is_date = schema
                    .features()
                    .nth(axis.feature)
                    .is_some_and(|column| column.role == Role::Datetime);
                let moment = moments[pair[0]];
                let time = iso_time(moment.local())
                    .filter(|_| is_date)
                    .unwrap_or_else(|| axis.value(moment.time).to_string());
                return Err(Error::data(format!(
                    "column {}, rows {} and {}: one series has the time {} twice. Name each column that tells the series apart \
                     (--series, or series=), or combine such rows, or join columns such as a year and a month into one date",
                    column_name(schema, axis.feature),
                    rows.at(pair[0]) + 1,
                    rows.at(pair[1]) + 1,
                    time.trim_end_matches("T00:00:00")
                )));
            }
        }
        Ok(Self { moments, by_key })
    }

    /// The step of each of a series' `rows`, counted from its first. Fails if one lies between two.
    pub(super) fn steps(
        &self,
        rows: &[usize],
        layout: &SeriesLayout,
        features: &Features<'_>,
        schema: &Schema,
    ) -> Result<Vec<usize>> {
        let mut steps = vec![0_usize];
        let position = |row: usize| layout.step.position(self.moments[row]);
        for pair in rows.windows(2) {
            let distance = position(pair[1]) - position(pair[0]);
            // Days that each nearly fit, as the 1st and the 15th do two weeks, drift off their steps.
            let total = position(pair[1]) - position(rows[0]);
            let drifts = matches!(layout.step, Step::Days(_))
                && (total - total.round()).abs() > STEP_TOLERANCE;
            if drifts
                || !(distance.round() >= 1.0
                    && (distance - distance.round()).abs() <= STEP_TOLERANCE)
            {
                return Err(Error::data(format!(
                    "column {}, rows {} and {}: the times are {} steps apart, where a step is {}. A forecast needs regular steps: \
                     correct the times, or combine the rows of each day, week or month",
                    column_name(schema, layout.axis.feature),
                    features.rows().at(pair[0]) + 1,
                    features.rows().at(pair[1]) + 1,
                    number(Some(distance)),
                    layout.describe_step()
                )));
            }
            steps.push(steps[steps.len() - 1].saturating_add(distance.round() as usize));
        }
        Ok(steps)
    }
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.retain(|value| value.is_finite() && *value > 0.0);
    values.sort_unstable_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values
        .into_iter()
        .filter(|value| !value.is_nan())
        .fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

fn changes(values: &[f64]) -> impl Iterator<Item = f64> + Clone {
    values.windows(2).map(|pair| pair[1] - pair[0])
}

/// The shortest lag at which the changes of the `series` correlate nearly as well as at any.
fn find_cycle<'s>(series: impl Iterator<Item = &'s Series>) -> Option<usize> {
    let mut correlations = vec![Vec::new(); MAX_FOUND_CYCLE + 1];
    for Series { columns, .. } in series.take(200) {
        let changes = Vec::from_iter(changes(&columns[0]));
        let centre = mean(changes.iter().copied());
        let covariance = |lag: usize| {
            mean(changes.iter().zip(&changes[lag..]).map(|(a, b)| (a - centre) * (b - centre)))
        };
        (2..=MAX_FOUND_CYCLE.min(changes.len() / 3))
            .for_each(|lag| correlations[lag].push(covariance(lag) / covariance(0)));
    }
    let correlations = Vec::from_iter(correlations.into_iter().map(mean));
    let best = correlations.iter().copied().fold(0.0, f64::max);
    // Smooth changes correlate at every short lag, so a cycle must be a peak.
    (3..MAX_FOUND_CYCLE).find(|&lag| {
        let correlation = correlations[lag];
        correlation >= MIN_CYCLE_CORRELATION.max(0.8 * best)
            && correlation > correlations[lag - 1]
            && correlations[lag + 1].max(-1.0) < correlation
    })
}

impl History {
    /// All values of the training rows, and for each series the row at each step.
    pub(super) fn of_training(
        input: FitInput<'_>,
        keys: &[usize],
        axis: TimeAxis,
        horizon: usize,
    ) -> Result<(Self, Vec<Vec<Option<usize>>>)> {
        let FitInput { schema, train, .. } = input;
        let features = train.features;
        let table = SeriesRows::new(keys, axis, features, schema)?;
        let moments = Vec::from_iter(
            table.by_key.values().map(|rows| rows.iter().map(|&row| table.moments[row]).collect()),
        );
        let step = Step::infer(&moments, axis).ok_or_else(|| {
            Error::data("no series has two rows, so there is nothing to forecast from. Name fewer columns as the series")
        })?;

        let mut layout = SeriesLayout {
            keys: keys.to_vec(),
            axis,
            step,
            horizon,
            cycles: Vec::new(),
            constant: Vec::new(),
            known_ahead: Vec::new(),
            tracked: Vec::new(),
            is_non_negative: train.labels.targets.iter().all(|&value| value >= 0.0),
            relative_change: 0.0,
            absolute_change: 0.0,
        };
        let mut constants = Vec::new();
        let mut columns = vec![train.labels.targets.clone()];
        for (feature, column) in schema.features().enumerate() {
            if feature == axis.feature || keys.contains(&feature) || column.role == Role::Text {
                continue;
            }
            let values = features.values(feature, features.rows());
            let is_same = |pair: &[usize]| {
                values[pair[0]] == values[pair[1]] || pair.iter().all(|&row| values[row].is_nan())
            };
            if table.by_key.values().all(|rows| rows.windows(2).all(is_same)) {
                layout.constant.push(feature);
                constants.push(values);
                continue;
            }
            layout.known_ahead.push(feature);
            if column.role == Role::Numeric && layout.tracked.len() < MAX_TRACKED {
                layout.tracked.push(feature);
                columns.push(values);
            }
        }

        let steps: Vec<_> = table
            .by_key
            .values()
            .map(|rows| table.steps(rows, &layout, features, schema))
            .collect::<Result<_>>()?;
        let all_steps: f64 = steps.iter().map(|steps| steps[steps.len() - 1] as f64).sum();
        if (features.len() as f64) < MIN_FILLED_FRACTION * all_steps {
            return Err(Error::data(format!(
                "column {} has steps of {}, but only {} fill {} of them. Correct any time that is far from the others, or combine \
                 the rows of each day, week or month",
                column_name(schema, axis.feature),
                layout.describe_step(),
                count(features.len(), "row"),
                number(Some(all_steps))
            )));
        }
        let mut series = BTreeMap::new();
        let mut rows_at = Vec::new();
        for ((key, rows), steps) in table.by_key.iter().zip(steps) {
            let mut row_at = vec![None; steps[steps.len() - 1] + 1];
            steps.iter().zip(rows).for_each(|(&step, &row)| row_at[step] = Some(row));
            let on_steps = |values: &Vec<f64>| {
                row_at.iter().map(|row| row.map_or(f64::NAN, |row| values[row])).collect()
            };
            let last = table.moments[rows[rows.len() - 1]];
            let constants = constants.iter().map(|values| values[rows[0]]).collect();
            series.insert(
                key.clone(),
                Series { last, columns: columns.iter().map(on_steps).collect(), constants },
            );
            rows_at.push(row_at);
        }

        let longest = rows_at.iter().map(Vec::len).max().unwrap_or(0);
        layout.cycles =
            step.cycles(axis).unwrap_or_else(|| Vec::from_iter(find_cycle(series.values())));
        layout.cycles.retain(|&cycle| cycle <= MAX_CYCLE && cycle < longest);
        let targets = || series.values().map(|series| &series.columns[0]);
        let change = |values: &Vec<f64>| mean(changes(values).map(f64::abs));
        let level = |values: &Vec<f64>| mean(values.iter().map(|value| value.abs()));
        layout.absolute_change = median(targets().map(change).collect()).unwrap_or(1.0);
        layout.relative_change =
            median(targets().map(|values| change(values) / level(values)).collect())
                .unwrap_or(0.01);
        Ok((Self { layout, series }, rows_at))
    }

    /// Only the values that a forecast depends on.
    pub(crate) fn truncated(&self) -> Self {
        let kept = self.layout.kept_steps();
        let mut history = self.clone();
        for values in history.series.values_mut().flat_map(|series| &mut series.columns) {
            values.drain(..values.len().saturating_sub(kept));
        }
        history
    }

    /// The number of series.
    pub fn count(&self) -> usize {
        self.series.len()
    }

    /// For each of `rows`, its series if that is known, and how many steps after its end it is.
    pub(super) fn locate(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
    ) -> Vec<Option<(&Key, &Series, f64)>> {
        let step = self.layout.step;
        let locate = |(key, moment): (Option<Key>, Moment)| {
            let (key, series) = self.series.get_key_value(&key?)?;
            // A time between two steps belongs to the later one.
            Some((
                key,
                series,
                (step.position(moment) - step.position(series.last) - STEP_TOLERANCE).ceil(),
            ))
        };
        keys(&self.layout.keys, features, rows)
            .into_iter()
            .zip(moments(self.layout.axis, features, rows))
            .map(locate)
            .collect()
    }

    /// For each of `rows`, how many steps after the end of its series it is; `None` for a new series.
    pub(crate) fn steps_ahead(&self, features: &Features<'_>, rows: &Rows<'_>) -> Vec<Option<f64>> {
        self.locate(features, rows)
            .into_iter()
            .map(|found| found.map(|(_, _, steps)| steps))
            .collect()
    }

    /// The arrays that docs/deployment/model-file.md lists.
    pub(crate) fn store(&self) -> Stored {
        let mut heads = Vec::new();
        for (key, Series { last, columns, constants }) in &self.series {
            heads.extend([last.time, last.offset, columns[0].len() as f64]);
            heads.extend(key.iter().map(|&code| f64::from(code)).chain(constants.iter().copied()));
        }
        let values = self.series.values().flat_map(|series| series.columns.concat()).collect();
        Stored::from([
            ("layout", Tensor::json(&self.layout)),
            ("heads", Tensor::F64(heads)),
            ("values", Tensor::F64(values)),
        ])
    }

    pub(crate) fn load(stored: &Stored, schema: &Schema) -> Result<Self> {
        let damaged = || Error::model_file("its series do not suit its columns");
        let layout: SeriesLayout = stored.json("layout")?;
        let features = Vec::from_iter(schema.features());
        if !layout.is_valid(features.len()) {
            return Err(damaged());
        }
        let is_value_of = |&feature: &usize, &value: &f64| {
            !features[feature].has_labels()
                || (0.0..features[feature].labels().len() as f64).contains(&value)
        };
        let mut values = stored.f64s("values")?;
        let mut series = BTreeMap::new();
        for head in
            stored.f64s("heads")?.chunks_exact(3 + layout.keys.len() + layout.constant.len())
        {
            let (key, constants) = head[3..].split_at(layout.keys.len());
            let columns = (0..=layout.tracked.len())
                .map(|_| values.split_off(..head[2] as usize).map(<[f64]>::to_vec));
            let columns: Vec<_> = columns.collect::<Option<_>>().ok_or_else(damaged)?;
            let is_valid = columns[0].last().is_some_and(|value| value.is_finite())
                && layout.keys.iter().zip(key).all(|(&feature, code)| {
                    features[feature].has_labels() && is_value_of(&feature, code)
                })
                && layout
                    .constant
                    .iter()
                    .zip(constants)
                    .all(|(feature, value)| value.is_nan() || is_value_of(feature, value));
            if !is_valid {
                return Err(damaged());
            }
            let last = Moment { time: head[0], offset: head[1] };
            series.insert(
                key.iter().map(|&code| code as u32).collect(),
                Series { last, columns, constants: constants.to_vec() },
            );
        }
        Ok(Self { layout, series })
    }
}
