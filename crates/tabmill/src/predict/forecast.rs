//! Forecasts the next steps of each series.

use std::io::{self, Write};

use indexmap::IndexSet;
use tabmill_auto::{FutureRows, History, RoutedEnsemble, RowKind, SeriesLayout, SeriesUpdate};
use tabmill_base::text::{count, listed, quoted};
use tabmill_base::{Context, Error, Note, Observer, Result, catch_panic};
use tabmill_device::DeviceHandle;
use tabmill_learn::{Predictor, SpecialColumns};
use tabmill_table::parse::iso_time;
use tabmill_table::read::Batch;
use tabmill_table::write::Format;
use tabmill_table::{Column, Data, Features, Role, Rows, Storage, Table, Value};

use super::intervals::check_probability;
use crate::data::input::LoadedTable;
use crate::data::labels::{LabelReader, as_numbers};
use crate::{Input, Model, PredictOptions};

const DEFAULT_LEVEL: f64 = 0.9;

/// The next steps of each series.
#[derive(Debug)]
#[non_exhaustive]
pub struct Forecast {
    /// The columns that name the series, the time, `prediction`, `lower` and `upper`.
    pub table: Table<'static>,
    /// Notes about the rows, such as columns that were not known ahead.
    pub notes: Vec<Note>,
    /// For each row, the seconds by which its local clock is ahead, if the times have a zone.
    offsets: Option<Vec<f64>>,
}

/// For each key column, the labels that training did not have. Their codes follow those of its levels.
type NewLevels = Vec<IndexSet<String>>;

impl Model {
    /// Forecasts the steps after the last value of each series, with intervals at the level
    /// [`PredictOptions::interval`], or else 0.9.
    ///
    /// A `table` needs the columns of the time and the series. Its rows with a target are newer
    /// history, or new series. Its other rows bring the columns that are known ahead.
    ///
    /// # Errors
    /// If the model was trained without a horizon, or a time of the table is repeated or off its step.
    pub fn forecast(
        &self,
        table: Option<Input<'_>>,
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<Forecast> {
        catch_panic(|| {
            let Some((routed, history)) =
                self.routed().and_then(|routed| Some((routed, routed.history()?)))
            else {
                return Err(Error::parameter(
                    "the model does not forecast. Train it with the number of steps (--horizon, or horizon=)",
                ));
            };
            check_probability("the interval's level", options.interval)?;
            let context = &Context::new(options.threads, observer)?;
            let mut new_levels = vec![IndexSet::new(); history.layout.keys.len()];
            let mut notes = Vec::new();
            let future = match table {
                Some(input) => {
                    let columns = &SpecialColumns::from_target(self.targets()[0].clone());
                    let plan = self
                        .read_plan(options)?
                        .with_labels(LabelReader { target: &self.manifest.target, columns });
                    let loaded = input.read(&plan, &Storage::Memory, context)?;
                    self.updated(context, history, &loaded, &mut new_levels, &mut notes)
                        .map_err(|error| input.add_context(error))?
                }
                None => history.future(self.schema(), None)?,
            };
            self.forecast_rows(routed, future, &new_levels, options, notes, context)
        })
    }

    /// The future of the `history` after the rows of a table.
    fn updated(
        &self,
        context: &Context<'_>,
        history: &History,
        loaded: &LoadedTable<'_>,
        new_levels: &mut NewLevels,
        notes: &mut Vec<Note>,
    ) -> Result<FutureRows> {
        let SeriesLayout { keys, axis, .. } = &history.layout;
        let lookup = self.encoder.lookup(loaded.table());
        let rows = Rows::Span(0..loaded.table().rows());
        let schemas = Vec::from_iter(self.schema().features());
        let column = |(feature, schema): (usize, &&tabmill_table::ColumnSchema)| match lookup
            .contains(&schema.name)
            || feature == axis.feature
            || keys.contains(&feature)
        {
            true => Ok(lookup.column(&schema.name)?.borrowed().renamed(&schema.name)),
            false => Ok(Column::all_missing(&schema.name, rows.len())),
        };
        let table =
            Table::new(schemas.iter().enumerate().map(column).collect::<Result<Vec<_>>>()?)?;
        let (features, found) =
            Features::new(&self.encoder, &table, rows.clone(), &loaded.resolver, false)?;
        let is_key =
            |note: &Note| keys.iter().any(|&key| note.column.as_ref() == Some(&schemas[key].name));
        notes
            .extend(loaded.dialect.notes.iter().cloned().chain(found).filter(|note| !is_key(note)));

        notes.extend(self.range_notes(&features, 0, false, context)?);
        let target = &self.targets()[0];
        if !lookup.contains(target)
            && !history
                .layout
                .known_ahead
                .iter()
                .any(|&feature| lookup.contains(&schemas[feature].name))
        {
            let message = format!(
                "the table has neither the column {} nor one that is known ahead, so it brings no newer history",
                quoted(target)
            );
            notes.push(Note::new("table_unused", message).with_column(target));
        }

        let mut codes = Vec::new();
        for (&key, new_levels) in keys.iter().zip(new_levels) {
            let coded = table.columns()[key].to_coded();
            let code = |(row, code): (usize, f64)| {
                let label = coded.value(row).label().map(|label| label.level()).filter(|level| {
                    code.is_nan() && !level.is_empty() && !coded.origin.is_missing(level)
                });
                label.map_or(code, |level| {
                    (schemas[key].levels.len() + new_levels.insert_full(level).0) as f64
                })
            };
            codes.push(Column::numbers(
                "",
                Vec::from_iter(features.values(key, &rows).into_iter().enumerate().map(code)),
            ));
        }
        let numbers = |feature: usize| match keys
            .iter()
            .position(|&key| key == feature)
            .map(|key| codes[key].data())
        {
            Some(Data::Numbers(codes)) => &**codes,
            _ => features.column(feature),
        };
        let features = &features.with_columns((0..features.width()).map(numbers));
        let targets = &self.history_targets(loaded)?;
        history.future(self.schema(), Some(SeriesUpdate { features, targets }))
    }

    /// The target of each row; NaN where it is missing, or if the table lacks the column.
    fn history_targets(&self, loaded: &LoadedTable<'_>) -> Result<Vec<f64>> {
        let lookup = self.encoder.lookup(loaded.table());
        let name = &self.targets()[0];
        let rows = Rows::Span(0..loaded.table().rows());
        if !lookup.contains(name) {
            return Ok(vec![f64::NAN; rows.len()]);
        }
        let column = as_numbers(lookup.column(name)?, &rows, &loaded.resolver)?;
        let is_missing = |text: &str| matches!(column.data(), Data::Coded(coded) if text.is_empty() || coded.origin.is_missing(text));
        let value = |row: usize| match column.value(row) {
            Value::Missing => Ok(f64::NAN),
            Value::Text(text) if is_missing(text) => Ok(f64::NAN),
            cell => {
                let plain = if let Value::Text(text) = cell {
                    tabmill_table::parse::parse_plain(text)
                } else {
                    Some(cell)
                };
                plain.and_then(Value::number).filter(|value| !value.is_infinite()).ok_or_else(|| {
                    Error::data(format!(
                        "column {}, row {}: {} is not a finite number. Correct it, or leave the \
                         cell empty",
                        quoted(name),
                        row + 1,
                        cell.label().map(quoted).unwrap_or_default()
                    ))
                })
            }
        };
        rows.iter().map(value).collect()
    }

    fn forecast_rows(
        &self,
        routed: &RoutedEnsemble,
        FutureRows { history, columns, keys, times, rows_beyond }: FutureRows,
        new_levels: &NewLevels,
        options: &PredictOptions,
        mut notes: Vec<Note>,
        context: &Context<'_>,
    ) -> Result<Forecast> {
        let layout = history.layout.clone();
        let routed = routed.with_history(history);
        let features = &Features::from_columns_of_numbers(&columns, keys.len());
        let schemas = Vec::from_iter(self.schema().features());
        let without_history = routed.count_rows(features, RowKind::NewEntities) / layout.horizon;
        if without_history > 0 && !routed.serves(RowKind::NewEntities) {
            return Err(Error::data(format!(
                "{without_history} series of the table have no past value, and training had too few series to tell what to expect of one. Give each a row with its target"
            )));
        } else if without_history > 0 {
            let message = format!(
                "{without_history} series had no past value, and got the forecast of a typical one"
            );
            notes.push(Note::new("new_series", message).with_count(without_history));
        }
        if let rows @ 1.. = routed.count_rows(features, RowKind::LaterFromHistory) {
            let names = listed(layout.known_ahead.iter().map(|&feature| &schemas[feature].name));
            let message = format!(
                "{} lack some of {names}, and were forecast from the history alone",
                count(rows, "row")
            );
            notes.push(Note::new("known_ahead", message).with_count(rows));
        }

        if rows_beyond > 0 {
            let message = format!(
                "{} of the table without a target lie beyond the horizon of {}. Give the history up to them, or use predict",
                count(rows_beyond, "row"),
                count(layout.horizon, "step")
            );
            notes.push(Note::new("table_unused", message).with_count(rows_beyond));
        }

        let predictions =
            routed.predict(features, features.rows(), &DeviceHandle::default(), context)?;
        let mut ends = vec![f64::NAN; 2 * predictions.len()];
        let level = options.interval.unwrap_or(DEFAULT_LEVEL);
        routed.replace_intervals(
            &mut ends,
            features,
            &self.manifest.target,
            &predictions,
            level,
            context,
        )?;

        let mut results = Vec::new();
        for (index, (&key, new_levels)) in layout.keys.iter().zip(new_levels).enumerate() {
            let levels = Vec::from_iter(schemas[key].levels.iter().chain(new_levels));
            let integer = |level: &&String| {
                level.parse::<i64>().ok().filter(|number| number.to_string() == **level)
            };
            let integers: Option<Vec<i64>> = levels.iter().map(integer).collect();
            let value = |codes: &Vec<u32>| {
                let code = codes[index] as usize;
                integers
                    .as_ref()
                    .map_or(Value::Text(levels[code]), |integers| Value::Int(integers[code]))
            };
            results.push(Column::values(&schemas[key].name, keys.iter().map(value)));
        }
        let time = schemas[layout.axis.feature];
        let [values, offsets] =
            [0, 1].map(|part| Vec::from_iter(times.iter().map(|time| time[part])));
        let clock = time.clock.as_ref().filter(|clock| clock.has_zone());
        results.push(match (time.role, clock) {
            (_, Some(clock)) => Column::numbers(&time.name, values)
                .into_zoned(Column::numbers("", offsets.clone()), clock.zone.as_deref()),
            (Role::Datetime, _) => Column::numbers(&time.name, values).into_times(),
            _ if values.iter().all(|value| value.fract() == 0.0) => Column::numbers(
                &time.name,
                Vec::from_iter(values.iter().map(|&value| value as i64)),
            ),
            _ => Column::numbers(&time.name, values),
        });
        if let Some(clash) =
            results.iter().find(|column| ["prediction", "lower", "upper"].contains(&column.name()))
        {
            return Err(Error::data(format!(
                "column {} has the name of a result. Rename it, and train again",
                quoted(clash.name())
            )));
        }
        results.push(Column::numbers("prediction", predictions));
        for (end, name) in ["lower", "upper"].into_iter().enumerate() {
            results.push(Column::numbers(
                name,
                Vec::from_iter(ends[end..].iter().step_by(2).copied()),
            ));
        }
        Ok(Forecast { table: Table::new(results)?, notes, offsets: clock.map(|_| offsets) })
    }
}

impl Forecast {
    /// Writes the table, and returns the number of its rows. In text a time is on its local clock,
    /// and is only a date if all are at midnight.
    #[doc(hidden)]
    pub fn write(
        self,
        format: Format,
        out: &mut (dyn Write + Send),
        context: &Context<'_>,
    ) -> io::Result<usize> {
        let is_text = matches!(format, Format::Csv { .. } | Format::Json | Format::JsonLines);
        let as_text = |column: Column<'static>| {
            if !(is_text && matches!(column.data(), Data::Times(_))) {
                return column;
            }
            let text = |row: usize| {
                let offset = self.offsets.as_ref().map(|offsets| offsets[row]);
                let local = iso_time(column.value(row).number()? + offset.unwrap_or(0.0))?;
                let minutes = offset.map(|offset| (offset / 60.0) as i64);
                Some(
                    local
                        + &minutes.map_or(String::new(), |minutes| {
                            format!(
                                "{}{:02}:{:02}",
                                if minutes < 0 { '-' } else { '+' },
                                minutes.abs() / 60,
                                minutes.abs() % 60
                            )
                        }),
                )
            };
            let texts = Vec::from_iter((0..column.len()).map(text));
            let are_dates = texts.iter().flatten().all(|text| text.ends_with("T00:00:00"));
            Column::values(
                column.name(),
                texts.iter().map(|text| {
                    text.as_deref().map(|text| {
                        if are_dates { text.trim_end_matches("T00:00:00") } else { text }
                    })
                }),
            )
        };
        let table = Table::new(self.table.into_columns().into_iter().map(as_text));
        format.write(
            &mut std::iter::once(table.map(|table| Batch { table, originals: Default::default() })),
            out,
            context,
        )
    }
}
