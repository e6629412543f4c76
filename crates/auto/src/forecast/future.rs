//! The next steps of each series, after any newer history.

use std::collections::{BTreeMap, BTreeSet};

use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};
use tabmill_table::{Clock, Column, Features, Schema};

use super::history::{History, Key, STEP_TOLERANCE, Series, SeriesRows};
use super::step::{Moment, Step};

/// A table of newer history and of columns that are known ahead.
pub struct SeriesUpdate<'a> {
    /// The key of a new series has codes beyond the levels.
    pub features: &'a Features<'a>,
    /// NaN for a row that is still to come.
    pub targets: &'a [f64],
}

/// The rows to forecast, series after series.
pub struct FutureRows {
    /// The history that they follow.
    pub history: History,
    /// Their encoded features. The key of a series without history is missing.
    pub columns: Vec<Column<'static>>,
    /// For each row, the code of each key column.
    pub keys: Vec<Vec<u32>>,
    /// Each row's value in the column of the time, and the offset of its local clock.
    pub times: Vec<[f64; 2]>,
    /// The number of the table's rows that lie beyond the horizon.
    pub rows_beyond: usize,
}

impl Series {
    /// Sets the `values` of the target and the tracked features at a time so many `steps` after the last.
    fn set(
        &mut self,
        steps: f64,
        moment: Moment,
        values: impl Iterator<Item = f64>,
        kept_steps: usize,
    ) {
        for (column, value) in self.columns.iter_mut().zip(values) {
            if steps > 0.0 {
                column.resize(column.len() + (steps as usize - 1).min(kept_steps), f64::NAN);
                column.push(value);
            } else if let Some(step) = (column.len() - 1).checked_sub(-steps as usize) {
                column[step] = value;
            }
        }
        if steps > 0.0 {
            self.last = moment;
        }
    }
}

impl History {
    /// The next steps of each series, with what an `update` knows of them.
    pub fn future(&self, schema: &Schema, update: Option<SeriesUpdate<'_>>) -> Result<FutureRows> {
        let layout = &self.layout;
        let width = schema.features().count();
        let mut table = SeriesRows { moments: Vec::new(), by_key: BTreeMap::new() };
        let mut given = vec![Vec::new(); width];
        let mut history = self.clone();
        if let Some(SeriesUpdate { features, targets }) = update {
            table = SeriesRows::new(&layout.keys, layout.axis, features, schema)?;
            for &feature in layout.constant.iter().chain(&layout.known_ahead) {
                given[feature] = features.values(feature, features.rows());
            }
            history.layout.is_non_negative &= !targets.iter().any(|&target| target < 0.0);
            for (key, rows) in &table.by_key {
                table.steps(rows, layout, features, schema)?;
                for &row in rows {
                    history.add(key, row, table.moments[row], targets[row], &given).map_err(|()| {
                        Error::data(format!(
                            "column {}, row {}: the time lies between two steps of its series, which are {} apart. Correct it",
                            quoted(&schema.features().nth(layout.axis.feature).expect("it is a feature").name),
                            features.rows().at(row) + 1,
                            layout.describe_step()
                        ))
                    })?;
                }
            }
        }

        let clock =
            schema.features().nth(layout.axis.feature).and_then(|column| column.clock.as_ref());
        let all_keys = BTreeSet::from_iter(history.series.keys().chain(table.by_key.keys()));
        let mut columns = vec![Vec::new(); width];
        let mut keys = Vec::new();
        let mut times = Vec::new();
        let mut rows_beyond = 0;
        for key in all_keys {
            let series = history.series.get(key);
            let rows = table.by_key.get(key).map_or(&[][..], Vec::as_slice);
            // A series without history starts at its first row.
            let (origin, first_step) =
                series.map_or_else(|| (table.moments[rows[0]], 0), |series| (series.last, 1));
            let end = layout.step.position(origin) + (first_step + layout.horizon) as f64 - 0.5;
            rows_beyond +=
                rows.iter().filter(|&&row| layout.step.position(table.moments[row]) > end).count();
            for step in first_step..first_step + layout.horizon {
                let moment = on_clock(layout.step.after(origin, step), layout.step, clock);
                let position = layout.step.position(moment);
                let next = rows.partition_point(|&row| {
                    layout.step.position(table.moments[row]) < position - 0.5
                });
                let row = rows
                    .get(next)
                    .filter(|&&row| layout.step.position(table.moments[row]) < position + 0.5);
                let mut values = vec![f64::NAN; width];
                for &feature in &layout.known_ahead {
                    values[feature] = row.map_or(f64::NAN, |&row| given[feature][row]);
                }
                for (index, &feature) in layout.constant.iter().enumerate() {
                    values[feature] = series
                        .map_or_else(|| given[feature][rows[0]], |series| series.constants[index]);
                }
                for (&feature, &code) in layout.keys.iter().zip(key).filter(|_| series.is_some()) {
                    values[feature] = code.into();
                }
                values[layout.axis.feature] = layout.axis.value(moment.time);
                times.push([values[layout.axis.feature], moment.offset]);
                keys.push(key.clone());
                columns.iter_mut().zip(values).for_each(|(column, value)| column.push(value));
            }
        }
        let mut columns =
            Vec::from_iter(columns.into_iter().map(|values| Column::numbers("", values)));
        let offsets = Column::numbers("", Vec::from_iter(times.iter().map(|&[_, offset]| offset)));
        let time = columns.remove(layout.axis.feature);
        columns.insert(layout.axis.feature, time.into_zoned(offsets, None));
        Ok(FutureRows { history, columns, keys, times, rows_beyond })
    }

    /// Adds a `row` of the `given` columns if it has a `target`. Fails if it is not on a step.
    fn add(
        &mut self,
        key: &Key,
        row: usize,
        moment: Moment,
        target: f64,
        given: &[Vec<f64>],
    ) -> Result<(), ()> {
        let layout = &self.layout;
        let values =
            [target].into_iter().chain(layout.tracked.iter().map(|&feature| given[feature][row]));
        let Some(series) = self.series.get_mut(key) else {
            if !target.is_nan() {
                let columns = values.map(|value| vec![value]).collect();
                let constants =
                    layout.constant.iter().map(|&feature| given[feature][row]).collect();
                self.series.insert(key.clone(), Series { last: moment, columns, constants });
            }
            return Ok(());
        };
        let steps = layout.step.position(moment) - layout.step.position(series.last);
        if (steps - steps.round()).abs() > STEP_TOLERANCE {
            return Err(());
        }
        if !target.is_nan() {
            series.set(steps.round(), moment, values, layout.kept_steps());
        }
        Ok(())
    }
}

/// The same step with the offset that a named zone has then, which daylight saving may have changed.
fn on_clock(moment: Moment, step: Step, clock: Option<&Clock>) -> Moment {
    let changed = clock.and_then(|clock| match step {
        Step::Elapsed(_) => Some(Moment { offset: clock.offset_at(moment.time)?, ..moment }),
        _ => clock
            .offset_of_local(moment.local())
            .map(|offset| Moment { time: moment.local() - offset, offset }),
    });
    changed.unwrap_or(moment)
}
