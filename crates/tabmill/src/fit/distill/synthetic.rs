//! Rows near the real ones, on which a teacher is asked for more answers than a table has rows.
//!
//! Each mixes a row with a similar one, much as MUNGE does (Bucilua, Caruana and Niculescu-Mizil 2006).

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Result};
use tabmill_table::{Column, ColumnSchema, Features, Role, Rows, Table, Value};

use crate::Model;

const SYNTHETIC_ROWS: usize = 50_000;
/// A tiny table has too few different neighbours to need more.
const MAX_COPIES: usize = 60;
const MAX_REAL_ROWS: usize = 300_000;
/// Limits the real rows of a wide table, and its synthetic ones.
const MAX_CELLS: usize = 30_000_000;
/// A row's partner is the nearest of so many random rows.
const CANDIDATES: u64 = 4;
/// The chance that a cell is the partner's.
const SWAP_RATE: f64 = 0.3;
/// A column with more distinct values is interpolated between the two rows.
const MAX_DISCRETE_VALUES: usize = 20;
/// The chances that a level is unseen, as in new rows it may be, and that an entity is new.
const UNSEEN_RATE: f64 = 0.01;
const NEW_ENTITY_RATE: f64 = 0.2;
/// The fraction of the synthetic rows that are later than the table, and how far they reach, as a
/// fraction of its period.
const LATER_FRACTION: f64 = 0.2;
const SECONDS_PER_WEEK: f64 = 7.0 * 86_400.0;

/// Some real rows, and then the synthetic ones.
pub struct MixedRows {
    pub table: Table<'static>,
    /// The real rows are repeated until they weigh about as much as the synthetic ones.
    pub real_rows: usize,
    pub distinct_rows: usize,
    /// For a teacher with a model of later rows: the name of the time, and its value in each row.
    pub times: Option<(String, Column<'static>)>,
}

/// The pairs of rows that are mixed, as positions among the real rows. A real row is its own partner.
struct Pairs {
    pairs: Vec<[usize; 2]>,
    real_rows: usize,
}

impl MixedRows {
    /// `features` are the teacher's, of the rows of `table` that may be used.
    pub fn new(
        teacher: &Model,
        (table, features): (&Table<'_>, &Features<'_>),
        seed: u64,
        context: &Context<'_>,
    ) -> Result<Self> {
        let max_rows = (MAX_CELLS / features.width().max(1)).max(1);
        let real = features.rows().stratified_sample(max_rows.min(MAX_REAL_ROWS));
        let distinct_rows = real.len();
        let synthetic_rows = SYNTHETIC_ROWS.min(max_rows).min(MAX_COPIES * distinct_rows);
        let real = real.repeat((synthetic_rows / distinct_rows).max(1));
        let schema = Vec::from_iter(teacher.schema().features());
        let values = context
            .map(0..features.width(), |feature, _| features.values(feature, &Rows::List(&real)))?;
        let stream = Stream::new(seed, Purpose::Shuffle);
        let pairs = Pairs::new(&schema, &values, synthetic_rows, stream.branch(0), context)?;

        let dependence = teacher.dependence().filter(|_| teacher.routed().is_some());
        let lookup = teacher.encoder.lookup(table);
        let given = schema.iter().map(|column| lookup.column(&column.name));
        let given = given.collect::<Result<Vec<_>>>()?;
        let mix = |(feature, column): (usize, &&ColumnSchema), _| {
            let (values, stream) = (&values[feature], stream.branch(1 + feature as u64));
            let sources = pairs.sources(stream.branch(0));
            if column.has_labels() {
                let is_entity =
                    dependence.is_some_and(|by| by.entity.as_ref() == Some(&column.name));
                let rate = if is_entity { NEW_ENTITY_RATE } else { UNSEEN_RATE };
                let level = |(row, source): (usize, usize)| {
                    let is_unseen = row >= real.len() && stream.branch(1).unit(row as u64) < rate;
                    match is_unseen || values[source].is_nan() {
                        true => Value::Missing,
                        false => Value::Text(&column.labels()[values[source] as usize]),
                    }
                };
                Column::values(&column.name, sources.enumerate().map(level))
            } else if column.role == Role::Numeric {
                let mixed = pairs.interpolated(values, stream.branch(1));
                let taken = || sources.map(|source| values[source]).collect();
                Column::numbers(&column.name, mixed.unwrap_or_else(taken))
            } else {
                let cells = given[feature].select(sources.map(|source| real[source]));
                cells.renamed(&column.name)
            }
        };
        let table = Table::new(context.map(schema.iter().enumerate(), mix)?)?;

        let time = dependence.and_then(|by| by.time.as_ref());
        let time =
            schema.iter().position(|column| Some(&column.name) == time && !column.has_labels());
        let times = time.map(|feature| {
            let stream = stream.branch(1 + feature as u64);
            let times = pairs.later_times(schema[feature], &values[feature], stream);
            (schema[feature].name.clone(), Column::numbers("", times))
        });
        Ok(Self { table, real_rows: real.len(), distinct_rows, times })
    }
}

fn sorted_finite(values: &[f64]) -> Vec<f64> {
    let mut sorted = Vec::from_iter(values.iter().copied().filter(|value| value.is_finite()));
    sorted.sort_unstable_by(f64::total_cmp);
    sorted
}

/// Each value's rank from 0 to 1, so that all columns weigh alike in a distance.
fn ranks(values: &[f64]) -> Vec<f32> {
    let sorted = sorted_finite(values);
    let rank = |&value: &f64| match value.is_nan() {
        true => 0.5,
        false => sorted.partition_point(|&other| other < value) as f32 / sorted.len().max(1) as f32,
    };
    values.iter().map(rank).collect()
}

impl Pairs {
    fn new(
        schema: &[&ColumnSchema],
        values: &[Vec<f64>],
        synthetic_rows: usize,
        stream: Stream,
        context: &Context<'_>,
    ) -> Result<Self> {
        let real_rows = values[0].len();
        let ranks = context.map(values, |values, _| ranks(values))?;
        let distance = |a: usize, b: usize| -> f32 {
            let of_column = |(column, ranks): (&&ColumnSchema, &Vec<f32>)| match column.role {
                Role::Categorical | Role::Text => 0.5 * f32::from(ranks[a] != ranks[b]),
                _ => (ranks[a] - ranks[b]).abs(),
            };
            schema.iter().zip(&ranks).map(of_column).sum()
        };
        let synthetic = context.map(0..synthetic_rows as u64, |index, _| {
            let stream = stream.branch(index);
            let row = stream.below(CANDIDATES, real_rows);
            let others = (0..CANDIDATES).map(|draw| stream.below(draw, real_rows));
            let others = others.filter(|&other| other != row);
            let scored = others.map(|other| (distance(row, other), other));
            [row, scored.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(row, |(_, other)| other)]
        })?;
        let pairs = (0..real_rows).map(|row| [row; 2]).chain(synthetic).collect();
        Ok(Self { pairs, real_rows })
    }

    /// For each row, the one of its pair that a column's cell is taken from.
    fn sources(&self, stream: Stream) -> impl Iterator<Item = usize> + '_ {
        let pairs = self.pairs.iter().zip(0..);
        pairs.map(move |(pair, row)| pair[usize::from(stream.unit(row) < SWAP_RATE)])
    }

    /// Values on the line through each pair, within the column's range. `None` for a column of
    /// few values, between which there may be none.
    fn interpolated(&self, values: &[f64], stream: Stream) -> Option<Vec<f64>> {
        let mut distinct = sorted_finite(values);
        distinct.dedup();
        let &[low, .., high] = distinct.get(..).filter(|all| all.len() > MAX_DISCRETE_VALUES)?
        else {
            return None;
        };
        let is_whole = distinct.iter().all(|value| value.fract() == 0.0);
        let between = |(pair, row): (&[usize; 2], u64)| {
            let [own, other] = pair.map(|source| values[source]);
            let value = own + (other - own) * (1.5 * stream.unit(row) - 0.5);
            let value = if is_whole { value.round() } else { value };
            if value.is_finite() { value.clamp(low, high) } else { own }
        };
        Some(self.pairs.iter().zip(0..).map(between).collect())
    }

    /// Each row's time, with some synthetic rows moved past the end. A date keeps its weekday and hour.
    fn later_times(&self, column: &ColumnSchema, values: &[f64], stream: Stream) -> Vec<f64> {
        let sorted = sorted_finite(values);
        let [first, last] = [sorted.first(), sorted.last()].map(|end| *end.unwrap_or(&0.0));
        let step = if column.role == Role::Datetime { SECONDS_PER_WEEK } else { 1.0 };
        let moved = |(source, row): (usize, u64)| {
            let (time, draw) = (values[source], stream.branch(2).unit(row));
            let is_later = row as usize >= self.real_rows && draw < LATER_FRACTION;
            let steps = ((last - time + draw * (last - first)) / step).floor() + 1.0;
            if is_later && steps.is_finite() { time + steps * step } else { time }
        };
        self.sources(stream.branch(0)).zip(0..).map(moved).collect()
    }
}
