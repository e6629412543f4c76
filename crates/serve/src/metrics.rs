//! Counters, in Prometheus's text format. Every label comes from the server or the model, so no
//! client can add a series.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hyper::StatusCode;
use tabmill::{Model, Note};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The upper bounds of the histogram's buckets, in seconds.
const BUCKETS: [f64; 14] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0];
/// The features of a wider model share one series after this many.
const MAX_COLUMNS: usize = 1000;
const OTHER_COLUMNS: &str = "(other)";

#[derive(Default)]
pub struct Metrics(Mutex<Counters>);

#[derive(Clone, Default)]
struct Counters {
    fingerprint: String,
    requests: BTreeMap<(&'static str, u16), u64>,
    /// The requests in each bucket alone, and in the last those beyond all bounds.
    durations: [u64; BUCKETS.len() + 1],
    seconds: f64,
    rows: u64,
    columns: BTreeMap<String, ColumnCounters>,
    notes: BTreeMap<String, u64>,
    reloads: u64,
    failed_reloads: u64,
}

#[derive(Clone, Copy, Default)]
struct ColumnCounters {
    unseen: u64,
    out_of_range: u64,
}

impl Metrics {
    fn lock(&self) -> MutexGuard<'_, Counters> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts a series at zero for each feature, so that a rate shows its first value. Features
    /// that the previous model had keep their counts.
    pub fn set_model(&self, model: &Model) {
        let mut features = model.schema().features().map(|column| &*column.name);
        let mut names: Vec<_> = features.by_ref().take(MAX_COLUMNS).collect();
        names.extend(features.next().map(|_| OTHER_COLUMNS));
        let mut counters = self.lock();
        model.fingerprint().clone_into(&mut counters.fingerprint);
        let kept = |name: &str| counters.columns.get(name).copied().unwrap_or_default();
        counters.columns = names.into_iter().map(|name| (name.to_owned(), kept(name))).collect();
    }

    pub fn count_request(&self, route: &'static str, status: StatusCode, time: Option<Duration>) {
        let mut counters = self.lock();
        *counters.requests.entry((route, status.as_u16())).or_default() += 1;
        if let Some(seconds) = time.map(|time| time.as_secs_f64()) {
            counters.durations[BUCKETS.partition_point(|&bound| bound < seconds)] += 1;
            counters.seconds += seconds;
        }
    }

    pub fn count_rows(&self, rows: usize, notes: &[Note]) {
        let mut counters = self.lock();
        counters.rows += rows as u64;
        for note in notes {
            *counters.notes.entry(note.code.clone()).or_default() += 1;
            let name = note.column.as_deref().filter(|name| counters.columns.contains_key(*name));
            let column = counters.columns.get_mut(name.unwrap_or(OTHER_COLUMNS));
            match (column, &*note.code, note.count) {
                (Some(column), "unseen_levels", Some(count)) => column.unseen += count,
                (Some(column), "out_of_range", Some(count)) => column.out_of_range += count,
                _ => {}
            }
        }
    }

    pub fn count_reload(&self, has_succeeded: bool) {
        let mut counters = self.lock();
        counters.reloads += u64::from(has_succeeded);
        counters.failed_reloads += u64::from(!has_succeeded);
    }

    pub fn render(&self) -> String {
        let counters = self.lock().clone();
        counters.to_string()
    }
}

impl Display for Counters {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = family(out, "model_info", "gauge", "The model in use")?;
        writeln!(out, "{name}{{fingerprint={}}} 1", Quoted(&self.fingerprint))?;

        let name = family(out, "requests_total", "counter", "Requests that were answered")?;
        for ((route, status), count) in &self.requests {
            writeln!(out, "{name}{{route=\"{route}\",status=\"{status}\"}} {count}")?;
        }

        let help = "The time from the headers of a request for predictions to its answer";
        let name = family(out, "request_duration_seconds", "histogram", help)?;
        let bounds = BUCKETS.iter().map(f64::to_string).chain(["+Inf".to_owned()]);
        let mut total = 0;
        for (bound, count) in bounds.zip(self.durations) {
            total += count;
            writeln!(out, "{name}_bucket{{le=\"{bound}\"}} {total}")?;
        }
        writeln!(out, "{name}_sum {}\n{name}_count {total}", self.seconds)?;

        let name = family(out, "rows_total", "counter", "Rows that were predicted")?;
        writeln!(out, "{name} {}", self.rows)?;

        let help = "Cells with a level that training did not have";
        let name = family(out, "unseen_values_total", "counter", help)?;
        for (column, counters) in &self.columns {
            writeln!(out, "{name}{{column={}}} {}", Quoted(column), counters.unseen)?;
        }

        let help = "Cells far outside their column's range in training";
        let name = family(out, "out_of_range_values_total", "counter", help)?;
        for (column, counters) in &self.columns {
            writeln!(out, "{name}{{column={}}} {}", Quoted(column), counters.out_of_range)?;
        }

        let name = family(out, "notes_total", "counter", "Notes that answers had")?;
        for (code, count) in &self.notes {
            writeln!(out, "{name}{{code={}}} {count}", Quoted(code))?;
        }

        let name = family(out, "reloads_total", "counter", "Changes of the model file")?;
        writeln!(out, "{name}{{result=\"loaded\"}} {}", self.reloads)?;
        writeln!(out, "{name}{{result=\"failed\"}} {}", self.failed_reloads)
    }
}

/// Writes the lines that introduce a metric, and returns its full name.
fn family(out: &mut impl Write, name: &str, kind: &str, help: &str) -> Result<String, fmt::Error> {
    let name = format!("tabmill_{name}");
    writeln!(out, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
    Ok(name)
}

/// A label's value, with the three escapes that the format has.
struct Quoted<'a>(&'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escaped = self.0.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        write!(out, "\"{escaped}\"")
    }
}
