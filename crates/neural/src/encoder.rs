//! From a cell to its place in a table of vectors. A number lies between two knots, and gets the
//! vectors of both in proportion (Gorishniy et al. 2022).

use std::cmp::Reverse;

use tabmill_base::{Context, Result};
use tabmill_table::{ColumnSchema, Features, Role, Rows, Schema};

use crate::shape::Vector;

const MOST_LEVELS: usize = 4096;
const SAMPLED_ROWS: usize = 20_000;
const ROWS_PER_TASK: usize = 4096;
/// In a wider table, a column that is mostly zero gets one vector, and costs nothing where it is.
const MOST_FEATURES_WITH_CURVES: usize = 100;
const MOST_SHARE_NOT_ZERO: f64 = 0.2;
pub const LARGEST_MULTIPLE: f64 = 4.0;

/// The first vector of a curve or of levels is that of gaps.
#[derive(Clone, Debug)]
pub enum Input {
    /// Rising knots.
    Curve(Vec<f64>),
    /// The vector of each level.
    Levels(Vec<u32>),
    /// The value that takes the only vector once.
    Sparse(f64),
}

/// A `knot` that is the value of only one row moves towards the next of the `sorted` values, so that
/// the model does not hold that cell. The ends stay, since the schema has the range anyway.
fn off_a_single_row(knot: f64, sorted: &[f64]) -> f64 {
    let place = sorted.partition_point(|&value| value < knot);
    match sorted.get(place + 1) {
        Some(&next) if place > 0 && next > knot => knot.midpoint(next),
        _ => knot,
    }
}

impl Input {
    fn fit(
        column: &ColumnSchema,
        (features, feature): (&Features<'_>, usize),
        sample: &Rows<'_>,
        pieces: usize,
    ) -> Self {
        if column.role == Role::Categorical {
            let count = |level: usize| column.summary.as_ref().map_or(1, |own| own.counts[level]);
            let mut common: Vec<usize> = (0..column.levels.len()).collect();
            common.sort_by_key(|&level| Reverse(count(level)));
            let mut vectors = vec![0; common.len()];
            common.iter().take(MOST_LEVELS).zip(1..).for_each(|(&level, own)| vectors[level] = own);
            return Self::Levels(vectors);
        }
        let mut values = Vec::new();
        features.visit_non_zero(feature, sample, |_, value| values.push(value));
        let zeros = sample.len() - values.len();
        values.retain(|value| value.is_finite());
        if features.width() > MOST_FEATURES_WITH_CURVES
            && zeros as f64 >= (1.0 - MOST_SHARE_NOT_ZERO) * sample.len() as f64
        {
            values.iter_mut().for_each(|value| *value = value.abs());
            values.sort_unstable_by(f64::total_cmp);
            return Self::Sparse(values.get(values.len() / 2).copied().unwrap_or(1.0));
        }
        values.resize(values.len() + zeros, 0.0);
        values.sort_unstable_by(f64::total_cmp);
        let Some(last) = values.len().checked_sub(1) else { return Self::Curve(vec![0.0]) };
        let mut knots: Vec<f64> = (0..=pieces).map(|own| values[own * last / pieces]).collect();
        let mut distinct = values.clone();
        distinct.dedup();
        if distinct.len() <= pieces + 1 {
            knots = distinct;
        }
        knots.iter_mut().for_each(|knot| *knot = off_a_single_row(*knot, &values));
        knots.dedup();
        Self::Curve(knots)
    }

    pub fn vectors(&self) -> usize {
        match self {
            Self::Curve(knots) => knots.len() + 1,
            Self::Levels(vectors) => vectors.len().min(MOST_LEVELS) + 1,
            Self::Sparse(_) => 1,
        }
    }

    /// The position among its vectors; if it is sparse, the multiple of its one.
    fn encode(&self, value: f64) -> f32 {
        match self {
            _ if value.is_nan() => 0.0,
            Self::Levels(vectors) => vectors.get(value as usize).map_or(0.0, |&own| own as f32),
            Self::Sparse(unit) => (value / unit).clamp(-LARGEST_MULTIPLE, LARGEST_MULTIPLE) as f32,
            Self::Curve(knots) => match knots.partition_point(|&knot| knot <= value) {
                0 => 1.0,
                all if all == knots.len() => all as f32,
                next => {
                    // Halves, so that no difference overflows.
                    let [low, own, high] = [knots[next - 1], value, knots[next]].map(|x| x / 2.0);
                    (next as f64 + (own - low) / (high - low).max(f64::MIN_POSITIVE)) as f32
                }
            },
        }
    }
}

pub struct Inputs {
    pub all: Vec<Input>,
    /// The number of each one's first vector, and last the number of all.
    pub starts: Vec<usize>,
    dense: Vec<usize>,
    sparse: Vec<usize>,
}

/// Some rows as a network takes them.
#[derive(Default)]
pub struct Encoded {
    /// For each row and each feature that is not sparse.
    positions: Vec<f32>,
    /// The feature and multiple of each sparse cell that is not zero.
    entries: Vec<(u32, f32)>,
    ends: Vec<usize>,
}

impl Encoded {
    pub fn rows(&self) -> usize {
        self.ends.len()
    }
}

impl Inputs {
    pub fn new(all: Vec<Input>) -> Self {
        let mut starts = vec![0];
        all.iter().for_each(|input| starts.push(starts[starts.len() - 1] + input.vectors()));
        let (sparse, dense) = (0..all.len()).partition(|&own| matches!(all[own], Input::Sparse(_)));
        Self { all, starts, dense, sparse }
    }

    pub fn fit(
        schema: &Schema,
        features: &Features<'_>,
        pieces: usize,
        context: &Context<'_>,
    ) -> Result<Self> {
        let sample = features.rows().spread(SAMPLED_ROWS);
        let fit = |(feature, column), _| {
            Input::fit(column, (features, feature), &Rows::List(&sample), pieces)
        };
        context.map(schema.features().enumerate(), fit).map(Self::new)
    }

    /// With one to spare, which the last knot of all takes no share of.
    pub fn vectors(&self) -> usize {
        self.starts[self.all.len()] + 1
    }

    pub fn encode(&self, features: &Features<'_>, rows: &Rows<'_>) -> Encoded {
        let width = self.dense.len();
        let mut positions = vec![0.0; rows.len() * width];
        let mut buffer = vec![0.0; rows.len()];
        for (place, &feature) in self.dense.iter().enumerate() {
            for (row, &value) in features.read(feature, rows, &mut buffer).iter().enumerate() {
                positions[row * width + place] = self.all[feature].encode(value);
            }
        }
        let mut cells = Vec::new();
        for &feature in &self.sparse {
            features.visit_non_zero(feature, rows, |row, value| {
                cells.push((row, (feature as u32, self.all[feature].encode(value))));
            });
        }
        cells.sort_by_key(|cell| cell.0);
        let ends = (0..rows.len()).map(|row| cells.partition_point(|cell| cell.0 <= row)).collect();
        Encoded { positions, entries: cells.into_iter().map(|cell| cell.1).collect(), ends }
    }

    pub fn encode_all(&self, features: &Features<'_>, context: &Context<'_>) -> Result<Encoded> {
        let chunks = features.rows().chunks(ROWS_PER_TASK);
        let mut all = Encoded::default();
        for part in context.map(chunks, |rows, _| self.encode(features, &rows))? {
            all.ends.extend(part.ends.iter().map(|end| end + all.entries.len()));
            all.positions.extend(part.positions);
            all.entries.extend(part.entries);
        }
        Ok(all)
    }

    pub fn encode_row(&self, row: &[f64], out: &mut Encoded) {
        let encode = |&feature: &usize| self.all[feature].encode(row[feature]);
        let stored = self.sparse.iter().filter(|&&feature| row[feature] != 0.0);
        out.positions.clear();
        out.positions.extend(self.dense.iter().map(encode));
        out.entries.clear();
        out.entries.reserve(self.sparse.len());
        out.entries.extend(stored.map(|feature| (*feature as u32, encode(feature))));
        out.ends.clear();
        out.ends.push(out.entries.len());
    }

    /// Gives `visit` each feature, vector and share that make up a row.
    #[inline(always)]
    pub fn visit(&self, rows: &Encoded, row: usize, mut visit: impl FnMut(usize, usize, f32)) {
        for (&feature, &position) in
            self.dense.iter().zip(&rows.positions[row * self.dense.len()..])
        {
            let whole = position as u32;
            let vector = self.starts[feature] + whole as usize;
            let share = position - whole as f32;
            visit(feature, vector, 1.0 - share);
            visit(feature, vector + 1, share);
        }
        let start = row.checked_sub(1).map_or(0, |before| rows.ends[before]);
        for &(feature, multiple) in &rows.entries[start..rows.ends[row]] {
            visit(feature as usize, self.starts[feature as usize], multiple);
        }
    }

    /// For each vector, the sum of something `of` each row and its share in that row.
    pub fn totals(&self, rows: &Encoded, of: impl Fn(usize, f32) -> f64) -> Vec<f64> {
        let mut totals = vec![0.0; self.vectors()];
        (0..rows.rows())
            .for_each(|row| self.visit(rows, row, |_, own, share| totals[own] += of(row, share)));
        totals
    }

    /// Writes what the first layer takes of a row.
    #[inline(always)]
    pub fn embed(&self, (rows, row): (&Encoded, usize), table: &[Vector], out: &mut [f32]) {
        out.fill(0.0);
        let slots: &mut [Vector] = out.as_chunks_mut().0;
        let count = slots.len() as u32;
        self.visit(
            rows,
            row,
            #[inline(always)]
            |feature, vector, share| {
                add_scaled(&mut slots[(feature as u32 % count) as usize], share, &table[vector]);
            },
        );
    }
}

#[inline(always)]
pub fn add_scaled(sum: &mut [f32], factor: f32, more: &[f32]) {
    sum.iter_mut().zip(more).for_each(|(sum, more)| *sum += factor * more);
}
