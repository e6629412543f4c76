//! Scores the rows of each value of a column, or of each range of its values.

use std::collections::BTreeMap;

use serde::Serialize;
use tabmill_base::text::number;
use tabmill_base::{Context, Result};
use tabmill_learn::Totals;
use tabmill_table::parse::{iso_time, parse_plain};
use tabmill_table::{Column, Declared, Label, Role, Rows, Schema, Storage, Table};

use super::bootstrap::Bootstrap;
use super::measures::{Intervals, Measures};
use super::scored_rows::ScoredRows;
use crate::data::read_plan::ReadPlan;
use crate::{Input, Model, ReadOptions, Scores};

/// Numbers or dates with more distinct values are cut into ranges.
const MAX_VALUES: usize = 20;
const RANGES: usize = 10;

/// The scores of a part of the table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Segment {
    /// Its value, or its lowest and highest as `18 to 25`. `None` for the missing values.
    pub value: Option<String>,
    /// The number of its rows.
    pub rows: usize,
    /// As for the whole table.
    pub scores: Scores,
    /// The same. With over 100 segments there are none.
    pub intervals: Intervals,
    /// The same.
    pub total: Option<Totals>,
}

/// The name and the rows of each segment.
type Parts = Vec<(String, Vec<usize>)>;

pub fn score(
    model: &Model,
    column: &Column<'_>,
    scored: &ScoredRows,
    measures: &Measures,
    bootstrap: Bootstrap,
    context: &Context<'_>,
) -> Result<Vec<Segment>> {
    let mut parts = by_value(column);
    let is_categorical =
        model.schema().features().any(|known| known.name == column.name() && known.has_labels());
    if parts.len() > MAX_VALUES && !is_categorical {
        parts = by_range(column, context).unwrap_or(parts);
    }
    let mut is_missing = vec![true; column.len()];
    parts.iter().flat_map(|(_, rows)| rows).for_each(|&row| is_missing[row] = false);
    let missing = Vec::from_iter((0..column.len()).filter(|&row| is_missing[row]));

    let bootstrap = bootstrap.for_parts(parts.len());
    let segment = |(value, rows): (Option<String>, Vec<usize>)| {
        let scored = scored.select(&rows);
        let (scores, intervals) = measures.with_intervals(&scored, bootstrap, context)?;
        let total = scored.amounts().as_deref().map(Totals::sum);
        Ok(Segment { value, rows: rows.len(), scores, intervals, total })
    };
    let parts = parts.into_iter().map(|(name, rows)| (Some(name), rows)).chain([(None, missing)]);
    parts.filter(|(_, rows)| !rows.is_empty()).map(segment).collect()
}

/// One part for each value, with numbers in their order even if a file has them as text.
fn by_value(column: &Column<'_>) -> Parts {
    let coded = column.to_coded();
    let mut parts = BTreeMap::<String, Vec<usize>>::new();
    let names: Vec<Option<String>> = Vec::from_iter(coded.labels.iter().map(|label| {
        let name = label.level().trim().to_owned();
        (!coded.origin.is_missing(&name)).then_some(name)
    }));
    for row in 0..column.len() {
        if let Some(Some(name)) = names.get(coded.codes.at(row) as usize) {
            parts.entry(name.clone()).or_default().push(row);
        }
    }
    let label = |name: &str| {
        parse_plain(name)
            .and_then(|value| value.label())
            .unwrap_or_else(|| Label::Text(name.to_owned()))
    };
    let mut parts = Vec::from_iter(parts);
    parts.sort_by(|a, b| label(&a.0).order(&label(&b.0)));
    parts
}

/// Ranges with about the same number of rows, if the column reads as numbers or dates.
fn by_range(column: &Column<'_>, context: &Context<'_>) -> Option<Parts> {
    let table = Table::new([column.borrowed().renamed("value")]).ok()?;
    let declared = Declared::default();
    let plan = ReadPlan::for_roles(&declared.roles, &ReadOptions::default());
    let loaded = Input::Table(&table).read(&plan, &Storage::Memory, context).ok()?;
    let rows = Rows::Span(0..column.len());
    let (schema, features, _) =
        Schema::infer(&[&table.columns()[0]], rows, &declared, &loaded.resolver, context).ok()?;
    let role =
        schema.features().find(|column| !column.has_labels() && column.role != Role::Text)?.role;
    let show = |value: f64| match iso_time(value).filter(|_| role == Role::Datetime) {
        Some(time) => time.trim_end_matches("T00:00:00").to_owned(),
        None => number(Some(value)),
    };

    let values = features.values(0, features.rows());
    let mut sorted = Vec::from_iter((0..values.len()).filter(|&row| !values[row].is_nan()));
    sorted.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
    let mut ranges = vec![Vec::new(); RANGES];
    let mut before = 0;
    for tied in sorted.chunk_by(|&a, &b| values[a] == values[b]) {
        ranges[before * RANGES / sorted.len()].extend(tied);
        before += tied.len();
    }
    let named = |rows: Vec<usize>| {
        let mut ends = [*rows.first()?, *rows.last()?].map(|row| show(values[row])).to_vec();
        ends.dedup();
        Some((ends.join(" to "), rows))
    };
    Some(ranges.into_iter().filter_map(named).collect())
}
