//! Synthetic points, which lie among the training rows but disclose none of them.
//!
//! Each is drawn from the mean and covariance of a few neighbouring rows. It is kept only if its
//! distance to the nearest row is at least half of that row's distance to any other.

use faer::{Mat, MatRef};
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Result, Simd};

use crate::data::TrainingData;
use crate::inputs::{Input, Inputs, Points, select_rows};

const NEIGHBOURS: usize = 8;
const MIN_DISTANCE_FRACTION: f64 = 0.5;
const MAX_DRAWS: u64 = 12;
/// After this many draws, one column gets an unseen category, since every combination of the known
/// ones may be a training row.
const DRAWS_OF_KNOWN_LEVELS: u64 = 8;
const UNKNOWN_LEVEL: f64 = -2.0;
const MISSING_LEVEL: f64 = -1.0;

pub struct PointGenerator<'a> {
    inputs: &'a Inputs,
    data: &'a TrainingData,
    /// The rows as z-scores, with categories as their codes.
    scaled: Mat<f64>,
    /// The indices of the rows that are not duplicates of an earlier one.
    distinct: Vec<usize>,
    /// Seeded by a hash of the rows. The model file holds the user's seed, which could undo the
    /// draws.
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
    match &inputs.features[column] {
        input if !input.is_categorical() => input.standardise(value),
        _ if value.is_nan() => MISSING_LEVEL,
        _ => value,
    }
}

impl<'a> PointGenerator<'a> {
    pub fn new(inputs: &'a Inputs, data: &'a TrainingData, simd: Simd) -> Self {
        let points = (*data.points).as_ref();
        let scaled = Mat::from_fn(points.nrows(), points.ncols(), |row, column| {
            scale(inputs, column, points[(row, column)])
        });
        let secret = hash(points.col_iter().flat_map(|column| column.iter()));
        let distinct = distinct_rows(scaled.as_ref());
        Self { inputs, data, scaled, distinct, stream: Stream::new(secret, Purpose::Pivots), simd }
    }

    /// Returns up to `max` distinct points that cover the distinct rows evenly.
    pub fn covering(&self, per_row: usize, max: usize, context: &Context<'_>) -> Result<Points> {
        let count = max.min(per_row * self.distinct.len());
        let anchor = |index: usize| self.distinct[index * self.distinct.len() / count];
        let anchors: Vec<usize> = (0..count).map(anchor).collect();
        let points = self.around(&anchors, &vec![1.0; self.data.rows()], 0, context)?;
        Ok(select_rows(points.as_ref(), &distinct_rows(points.as_ref())))
    }

    /// Returns up to `count` points that are distributed like the weighted rows.
    pub fn representative(&self, count: usize, context: &Context<'_>) -> Result<Points> {
        let anchors = self.data.stratified_sample(count, self.stream);
        self.around(&anchors, &self.data.weights, 1, context)
    }

    /// Draws a point near each of the `anchors`, skipping those where every draw is too near a row.
    fn around(
        &self,
        anchors: &[usize],
        weights: &[f64],
        branch: u64,
        context: &Context<'_>,
    ) -> Result<Points> {
        let points = context.map(anchors.iter().zip(0..), |(&anchor, number), _| {
            let neighbours = self.neighbours(anchor);
            let stream = self.stream.branch(branch).branch(number);
            (0..MAX_DRAWS).find_map(|attempt| {
                let stream = stream.branch(attempt);
                let mut point = self.draw(&neighbours, weights, stream.branch(0));
                if attempt >= DRAWS_OF_KNOWN_LEVELS {
                    self.set_unknown_level(&mut point, stream.branch(1));
                }
                self.is_far_from_rows(&point).then_some(point)
            })
        })?;
        let mut points: Vec<Vec<f64>> = points.into_iter().flatten().collect();
        if points.is_empty() {
            points = [-1.0, 1.0].map(|side| self.beyond_all_rows(side)).into();
        }
        Ok(Mat::from_fn(points.len(), self.scaled.ncols(), |row, column| points[row][column]))
    }

    /// The fallback for a table of one or two distinct rows, which leave no room between them.
    fn beyond_all_rows(&self, side: f64) -> Vec<f64> {
        let value = |input: &Input| {
            let end = input.range[usize::from(side > 0.0)];
            let step = input.std_dev.max(end.abs() * f64::from(f32::EPSILON));
            if input.is_categorical() {
                UNKNOWN_LEVEL
            } else {
                (end + side * step).clamp(f64::MIN, f64::MAX)
            }
        };
        self.inputs.features.iter().map(value).collect()
    }

    /// Returns the squared distance from a scaled point to each row.
    fn squared_distances(&self, point: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut sums = vec![0.0; self.scaled.nrows()];
        self.simd.run(
            #[inline(always)]
            || {
                for (column, input) in self.inputs.features.iter().enumerate() {
                    let coordinate = point(column);
                    let max = if input.is_categorical() { 1.0 } else { f64::MAX };
                    for (sum, value) in sums.iter_mut().zip(self.scaled.col_as_slice(column)) {
                        let square = (value - coordinate) * (value - coordinate);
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

    /// Draws numbers with the mean and covariance of `rows`. A category, or being missing, is
    /// copied from one of them at random.
    fn draw(&self, rows: &[usize], weights: &[f64], stream: Stream) -> Vec<f64> {
        let total: f64 = rows.iter().map(|&row| weights[row]).sum();
        let fractions: Vec<f64> = rows.iter().map(|&row| weights[row] / total).collect();
        let step = |(fraction, index): (&f64, u64)| {
            (2.0 * stream.branch(0).unit(index) - 1.0) * (3.0 * fraction).sqrt()
        };
        let steps: Vec<f64> = fractions.iter().zip(0..).map(step).collect();
        let value = |column: usize| {
            let input = &self.inputs.features[column];
            let donor = rows[stream.below(column as u64 + 1, rows.len())];
            let donor_value = self.data.points[(donor, column)];
            if input.is_categorical() || donor_value.is_nan() {
                return donor_value;
            }
            let values = || rows.iter().map(|&row| self.scaled[(row, column)]);
            let mean: f64 =
                values().zip(&fractions).map(|(value, fraction)| value * fraction).sum();
            let offset: f64 = values().zip(&steps).map(|(value, step)| (value - mean) * step).sum();
            (input.mean + input.std_dev * (mean + offset)).clamp(f64::MIN, f64::MAX)
        };
        (0..self.scaled.ncols()).map(value).collect()
    }

    fn set_unknown_level(&self, point: &mut [f64], stream: Stream) {
        let columns =
            (0..point.len()).filter(|&column| self.inputs.features[column].is_categorical());
        if let Some(column) = columns.min_by_key(|&column| stream.bits(column as u64)) {
            point[column] = UNKNOWN_LEVEL;
        }
    }

    fn is_far_from_rows(&self, point: &[f64]) -> bool {
        let distances = self.squared_distances(|column| scale(self.inputs, column, point[column]));
        let rows = self.distinct.iter().copied();
        let nearest = rows.clone().min_by(|&a, &b| distances[a].total_cmp(&distances[b]));
        nearest.is_some_and(|nearest| {
            let from_nearest = self.squared_distances(|column| self.scaled[(nearest, column)]);
            let spacing = rows.filter(|&row| row != nearest).map(|row| from_nearest[row]);
            let spacing = spacing.reduce(f64::min).unwrap_or(1.0);
            distances[nearest] >= MIN_DISTANCE_FRACTION.powi(2) * spacing
        })
    }
}
