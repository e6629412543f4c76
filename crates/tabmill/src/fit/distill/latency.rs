//! Measures how long a model takes to predict one row.

use std::time::{Duration, Instant};

use tabmill_base::Result;
use tabmill_table::{Rows, Table, Value};

use crate::Model;

const TIMED_ROWS: usize = 50;
const PASSES: usize = 30;
/// A slow model is not timed for longer than this.
const MAX_TIME: Duration = Duration::from_millis(300);

/// The mean time of [`Model::predict_row`] over some of the `rows`, in the quickest of several
/// passes, which other work has disturbed least.
pub fn row_latency(model: &Model, table: &Table<'_>, rows: &Rows<'_>) -> Result<Duration> {
    let lookup = model.encoder.lookup(table);
    let columns = model.schema().features().map(|column| lookup.column(&column.name));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let offsets = model.offset_columns().iter().map(|_| Value::Float(1.0));
    let cells = |row: usize| {
        Vec::from_iter(columns.iter().map(|column| column.value(row)).chain(offsets.clone()))
    };
    let timed = Vec::from_iter(rows.stratified_sample(TIMED_ROWS).into_iter().map(cells));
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

pub fn describe(latency: Duration) -> String {
    format!("{latency:.1?}").replace('µ', "u")
}
