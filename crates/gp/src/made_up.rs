//! Points that lie among the training rows and are none of them, for a model that is to be shared.
//!
//! Each is drawn from the mean and covariance of a few neighbouring rows. It is kept only if its
//! distance to the nearest row is at least half of that row's distance to any other.

use faer::{Mat, MatRef};
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Result, Simd};

use crate::fit::Data;
use crate::inputs::{Input, Inputs, Points, select};

const NEIGHBOURS: usize = 8;
const MIN_DISTANCE_SHARE: f64 = 0.5;
const MAX_DRAWS: u64 = 12;
/// Where every mixture of levels is some row's, the later draws give one column a level of no row.
const DRAWS_OF_KNOWN_LEVELS: u64 = 8;
const UNKNOWN_LEVEL: f64 = -2.0;
const MISSING_LEVEL: f64 = -1.0;

pub struct Generator<'a> {
    inputs: &'a Inputs,
    data: &'a Data,
    /// The rows in standard deviations, with levels by their codes.
    scaled: Mat<f64>,
    /// The positions of the rows that differ from all before them.
    distinct: Vec<usize>,
    /// It follows from the rows and not from the seed, which the file holds and could undo it.
    stream: Stream,
    simd: Simd,
}

fn hash<'a>(values: impl Iterator<Item = &'a f64>) -> u64 {
    values.fold(0, |hash, value| Stream::new(hash, Purpose::Ties).bits(value.to_bits()))
}

fn distinct_rows(points: MatRef<'_, f64>) -> Vec<usize> {
    let mut seen = std::collections::HashSet::new();
    (0..points.nrows()).filter(|&row| seen.insert(hash(points.row(row).iter()))).collect()
}

fn scale(inputs: &Inputs, column: usize, value: f64) -> f64 {
    match &inputs.all[column] {
        input if !input.has_levels() => input.standard(value),
        _ if value.is_nan() => MISSING_LEVEL,
        _ => value,
    }
}

impl<'a> Generator<'a> {
    pub fn new(inputs: &'a Inputs, data: &'a Data, simd: Simd) -> Self {
        let points = (*data.points).as_ref();
        let scaled = Mat::from_fn(points.nrows(), points.ncols(), |row, column| {
            scale(inputs, column, points[(row, column)])
        });
        let secret = hash(points.col_iter().flat_map(|column| column.iter()));
        let distinct = distinct_rows(scaled.as_ref());
        Self { inputs, data, scaled, distinct, stream: Stream::new(secret, Purpose::Pivots), simd }
    }

    /// Up to `max` different points, which cover all rows alike.
    pub fn covering(&self, per_row: usize, max: usize, context: &Context<'_>) -> Result<Points> {
        let count = max.min(per_row * self.distinct.len());
        let anchor = |place: usize| self.distinct[place * self.distinct.len() / count];
        let anchors: Vec<usize> = (0..count).map(anchor).collect();
        let points = self.around(&anchors, &vec![1.0; self.data.rows()], 0, context)?;
        Ok(select(points.as_ref(), &distinct_rows(points.as_ref())))
    }

    /// Up to `count` points that are spread as the weighted rows are.
    pub fn typical(&self, count: usize, context: &Context<'_>) -> Result<Points> {
        let anchors = self.data.typical_rows(count, self.stream);
        self.around(&anchors, &self.data.weights, 1, context)
    }

    /// A point near each of the `anchors`, where one can be found.
    fn around(
        &self,
        anchors: &[usize],
        weights: &[f64],
        branch: u64,
        context: &Context<'_>,
    ) -> Result<Points> {
        let found = context.map(anchors.iter().zip(0..), |(&anchor, number), _| {
            let neighbours = self.neighbours(anchor);
            let stream = self.stream.branch(branch).branch(number);
            (0..MAX_DRAWS).find_map(|attempt| {
                let stream = stream.branch(attempt);
                let mut point = self.draw(&neighbours, weights, stream.branch(0));
                if attempt >= DRAWS_OF_KNOWN_LEVELS {
                    self.hide_a_level(&mut point, stream.branch(1));
                }
                self.is_apart(&point).then_some(point)
            })
        })?;
        let mut found: Vec<Vec<f64>> = found.into_iter().flatten().collect();
        if found.is_empty() {
            found = [-1.0, 1.0].map(|side| self.beyond_all_rows(side)).into();
        }
        Ok(Mat::from_fn(found.len(), self.scaled.ncols(), |row, column| found[row][column]))
    }

    /// For a table of one or two different rows, which leave no room between them.
    fn beyond_all_rows(&self, side: f64) -> Vec<f64> {
        let value = |input: &Input| {
            let end = input.range[usize::from(side > 0.0)];
            let step = input.spread.max(end.abs() * f64::from(f32::EPSILON));
            if input.has_levels() {
                UNKNOWN_LEVEL
            } else {
                (end + side * step).clamp(f64::MIN, f64::MAX)
            }
        };
        self.inputs.all.iter().map(value).collect()
    }

    /// From a scaled point to each row.
    fn squared_distances(&self, point: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut sums = vec![0.0; self.scaled.nrows()];
        self.simd.run(
            #[inline(always)]
            || {
                for (column, input) in self.inputs.all.iter().enumerate() {
                    let here = point(column);
                    let max = if input.has_levels() { 1.0 } else { f64::MAX };
                    for (sum, value) in sums.iter_mut().zip(self.scaled.col_as_slice(column)) {
                        let square = (value - here) * (value - here);
                        *sum += if square < max { square } else { max };
                    }
                }
            },
        );
        sums
    }

    fn neighbours(&self, row: usize) -> Vec<usize> {
        let distances = self.squared_distances(|column| self.scaled[(row, column)]);
        let mut rows = self.distinct.clone();
        if rows.len() > NEIGHBOURS {
            rows.select_nth_unstable_by(NEIGHBOURS, |&a, &b| {
                distances[a].total_cmp(&distances[b]).then(a.cmp(&b))
            });
            rows.truncate(NEIGHBOURS);
            rows.sort_unstable();
        }
        rows
    }

    /// Numbers get the rows' mean and covariance. A level, or being missing, comes from one of them.
    fn draw(&self, rows: &[usize], weights: &[f64], stream: Stream) -> Vec<f64> {
        let total: f64 = rows.iter().map(|&row| weights[row]).sum();
        let shares: Vec<f64> = rows.iter().map(|&row| weights[row] / total).collect();
        let step = |(share, place): (&f64, u64)| {
            (2.0 * stream.branch(0).unit(place) - 1.0) * (3.0 * share).sqrt()
        };
        let steps: Vec<f64> = shares.iter().zip(0..).map(step).collect();
        let value = |column: usize| {
            let input = &self.inputs.all[column];
            let donor = rows[stream.below(column as u64 + 1, rows.len())];
            let given = self.data.points[(donor, column)];
            if input.has_levels() || given.is_nan() {
                return given;
            }
            let values = || rows.iter().map(|&row| self.scaled[(row, column)]);
            let mean: f64 = values().zip(&shares).map(|(value, share)| value * share).sum();
            let offset: f64 = values().zip(&steps).map(|(value, step)| (value - mean) * step).sum();
            (input.centre + input.spread * (mean + offset)).clamp(f64::MIN, f64::MAX)
        };
        (0..self.scaled.ncols()).map(value).collect()
    }

    fn hide_a_level(&self, point: &mut [f64], stream: Stream) {
        let columns = (0..point.len()).filter(|&column| self.inputs.all[column].has_levels());
        if let Some(column) = columns.min_by_key(|&column| stream.bits(column as u64)) {
            point[column] = UNKNOWN_LEVEL;
        }
    }

    fn is_apart(&self, point: &[f64]) -> bool {
        let distances = self.squared_distances(|column| scale(self.inputs, column, point[column]));
        let rows = self.distinct.iter().copied();
        let nearest = rows.clone().min_by(|&a, &b| distances[a].total_cmp(&distances[b]));
        nearest.is_some_and(|nearest| {
            let from_it = self.squared_distances(|column| self.scaled[(nearest, column)]);
            let spacing = rows.filter(|&row| row != nearest).map(|row| from_it[row]);
            let spacing = spacing.reduce(f64::min).unwrap_or(1.0);
            distances[nearest] >= MIN_DISTANCE_SHARE.powi(2) * spacing
        })
    }
}
