//! Measures how long a model takes to predict one row.

use std::time::{Duration, Instant};

use tabmill_base::Result;
use tabmill_table::parse::iso_time;
use tabmill_table::{ColumnSchema, Features, Label, Role, Rows, Value};

use crate::Model;
use crate::data::input::LoadedTable;

const TIMED_ROWS: usize = 50;
const PASSES: usize = 30;
/// A slow model is not timed for longer than this.
const MAX_TIME: Duration = Duration::from_millis(300);

/// The cell that a caller would give for an encoded `value`.
fn plain_cell(column: &ColumnSchema, value: f64, text: Option<&str>) -> Option<Label> {
    let has_zone = column.clock.as_ref().is_some_and(|clock| clock.has_zone());
    Some(match column.role {
        _ if value.is_nan() => return None,
        _ if column.has_labels() => Label::Text(column.labels()[value as usize].clone()),
        Role::Text => Label::Text(text?.to_owned()),
        Role::Datetime => Label::Text(iso_time(value)? + if has_zone { "Z" } else { "" }),
        _ => Label::Float(value),
    })
}

/// The mean time of [`Model::predict_row`] over some of the `rows`, in the quickest of several
/// passes, which other work has disturbed least.
pub fn row_latency(model: &Model, table: &LoadedTable<'_>, rows: &Rows<'_>) -> Result<Duration> {
    let rows = rows.stratified_sample(TIMED_ROWS);
    let (features, _) =
        Features::new(&model.encoder, table.table(), Rows::List(&rows), &table.resolver, false)?;
    let cells = model.schema().features().enumerate().map(|(feature, column)| {
        let values = features.values(feature, features.rows()).into_iter();
        values.map(|value| plain_cell(column, value, features.text(feature, value))).collect()
    });
    let cells: Vec<Vec<Option<Label>>> = cells.collect();
    let row = |row: usize| {
        let own =
            cells.iter().map(|cells| cells[row].as_ref().map_or(Value::Missing, Label::value));
        Vec::from_iter(own.chain(model.offset_columns().iter().map(|_| Value::Float(1.0))))
    };
    let timed = Vec::from_iter((0..rows.len()).map(row));
    let mut responses = vec![0.0; model.response_count()];
    let (began, mut quickest) = (Instant::now(), Duration::MAX);
    for _ in (0..PASSES).take_while(|&pass| pass == 0 || began.elapsed() < MAX_TIME) {
        let started = Instant::now();
        for row in &timed {
            model.predict_row(row, &mut responses)?;
        }
        quickest = quickest.min(started.elapsed());
    }
    Ok(quickest / timed.len().max(1) as u32)
}

pub fn format_latency(latency: Duration) -> String {
    format!("{latency:.1?}").replace('µ', "u")
}
