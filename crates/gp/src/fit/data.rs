//! The rows that are learned from.

use std::cmp::Ordering;
use std::sync::Arc;

use faer::Mat;
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Result};
use tabmill_learn::{Target, Task, Truth};

use crate::covariance::Space;
use crate::inputs::{Points, select};
use crate::linear::{add_product, inner, scaled_rows};
use crate::mean::{Mean, least_squares};
use crate::parameters::Parameters;
use crate::real::dot;

/// Heavier rows would be interpolated, noise and all.
const MAX_TYPICAL_WEIGHT: f64 = 1.2;
const MIN_ROWS_FOR_VARIANCE: f64 = 4.0;
/// From here on the factor of the noise would widen an interval by under 2%.
const MAX_FEW_ROWS: f64 = 99.5;

#[derive(Clone)]
pub struct Data {
    pub points: Arc<Points>,
    /// For each row and output. Values have their centre taken away and are divided by their
    /// stretch; classes are 0 or 1.
    pub targets: Mat<f64>,
    pub weights: Vec<f64>,
    /// Each row's own variance, or none.
    pub noises: Vec<f64>,
    pub has_classes: bool,
    pub learns_noise: bool,
    pub centres: Vec<f64>,
    /// Each output's spread over the first's, so that one kernel serves all.
    pub stretches: Vec<f64>,
    /// For each of the mean's functions and each output, what was taken away after that.
    pub trend: Mat<f64>,
}

impl Data {
    pub fn new(points: Arc<Points>, target: &Target, truth: &Truth, given: &Parameters) -> Self {
        let outputs = target.outputs();
        let has_classes = target.task.has_probabilities();
        let targets = Mat::from_fn(truth.rows(), outputs, |row, output| match target.task {
            Task::Multiclass => f64::from(truth.targets[row] as usize == output),
            _ => truth.of_output(output)[row],
        });
        let own = Self {
            points,
            targets,
            weights: (0..truth.rows()).map(|row| truth.weight(row)).collect(),
            noises: truth.noises.clone(),
            has_classes,
            learns_noise: given.noise.is_none() && truth.noises.is_empty() && !has_classes,
            centres: vec![0.0; outputs],
            stretches: vec![1.0; outputs],
            trend: Mat::new(),
        };
        own.tempered()
    }

    /// Takes from the targets what plain least squares gives to the mean. The solvers then correct
    /// that, on numbers of the size that the kernel and the noise have to explain.
    pub fn detrend(&mut self, mean: Mean, space: &Space, context: &Context<'_>) -> Result<()> {
        let basis = mean.basis(&space.inputs, (*self.points).as_ref());
        self.trend = Mat::zeros(basis.ncols(), self.targets.ncols());
        if self.has_classes || (mean == Mean::Zero && !space.is_normalized) {
            return Ok(());
        }
        // Noise that is given is in the targets' own units.
        let shares_spread = space.is_normalized && self.learns_noise;
        let first = self.variance(0);
        for output in 0..self.targets.ncols() {
            let stretch = if shares_spread { (self.variance(output) / first).sqrt() } else { 1.0 };
            let centre = self.average(output);
            self.targets
                .col_as_slice_mut(output)
                .iter_mut()
                .for_each(|own| *own = (*own - centre) / stretch);
            (self.centres[output], self.stretches[output]) = (centre, stretch);
        }
        let weighed = scaled_rows(basis.as_ref(), &self.weights);
        let sides = inner(weighed.as_ref(), self.targets.as_ref(), context)?;
        self.trend = least_squares(
            inner(weighed.as_ref(), basis.as_ref(), context)?.as_ref(),
            sides.as_ref(),
        );
        add_product(self.targets.as_mut(), basis.as_ref(), self.trend.as_ref(), -1.0);
        Ok(())
    }

    /// If the noise is learned, scales the weights so that they sum to the rows that tell of it.
    ///
    /// Copies of a row, or a weight above one, agree exactly, and would prove that there is none.
    /// So the rows at one point count as one unless their targets differ, and very unequal weights
    /// count as little more than their effective sample size (Kish 1965).
    pub fn tempered(mut self) -> Self {
        if self.learns_noise {
            let hash = |row: usize| {
                let mix =
                    |hash: u64, own: &f64| Stream::new(hash, Purpose::Ties).bits(own.to_bits());
                self.points.row(row).iter().fold(0, mix)
            };
            let mut rows: Vec<_> = (0..self.rows()).map(|row| (hash(row), row)).collect();
            rows.sort_unstable();
            let agree = |rows: &[(u64, usize)]| {
                rows.iter().all(|own| self.targets.row(own.1) == self.targets.row(rows[0].1))
            };
            let telling: usize = rows
                .chunk_by(|a, b| a.0 == b.0)
                .map(|rows| if agree(rows) { 1 } else { rows.len() })
                .sum();
            let mean = self.total_weight() / self.rows() as f64;
            let unit = mean.max(typical_weight(self.weights.iter().copied()) / MAX_TYPICAL_WEIGHT);
            let factor = telling as f64 / self.rows() as f64 / unit;
            self.weights.iter_mut().for_each(|own| *own *= factor);
        }
        self
    }

    /// A noise that few rows tell of may be larger. This is the variance of Student's prediction
    /// for a normal sample of their size.
    pub fn noise_factor(&self) -> Option<f64> {
        let rows = self.total_weight().max(MIN_ROWS_FOR_VARIANCE);
        (self.learns_noise && rows < MAX_FEW_ROWS).then(|| (rows + 1.0) / (rows - 3.0))
    }

    pub fn rows(&self) -> usize {
        self.weights.len()
    }

    pub fn total_weight(&self) -> f64 {
        self.weights.iter().sum()
    }

    pub fn average(&self, output: usize) -> f64 {
        // About one of the values, so that a constant's average is itself.
        let values = self.targets.col_as_slice(output);
        let total = self.total_weight();
        values[0]
            + values
                .iter()
                .zip(&self.weights)
                .map(|(own, weight)| weight / total * (own - values[0]))
                .sum::<f64>()
    }

    /// The mean square about `centre`, or 1 if that is 0.
    pub fn power(&self, output: usize, centre: f64) -> f64 {
        let squares: Vec<f64> =
            self.targets.col(output).iter().map(|own| (own - centre).powi(2)).collect();
        let power = dot(&squares, &self.weights) / self.total_weight();
        if power > 1e-280 { power } else { 1.0 }
    }

    pub fn variance(&self, output: usize) -> f64 {
        self.power(output, self.average(output))
    }

    /// Up to `count` rows in a random order, each as often as its weight says, and with their share
    /// of each class or range of the target.
    pub fn typical_rows(&self, count: usize, stream: Stream) -> Vec<usize> {
        let mut rows: Vec<usize> = (0..self.rows()).collect();
        stream.branch(0).shuffle(&mut rows);
        rows.sort_by(|&a, &b| {
            let targets = |row: usize| self.targets.row(row).iter();
            targets(a).partial_cmp(targets(b)).unwrap_or(Ordering::Equal)
        });
        let weights = rows.iter().map(|&row| self.weights[row]);
        let places = weighted_spread(weights, count.min(rows.len()));
        let mut chosen: Vec<usize> = places.into_iter().map(|place| rows[place]).collect();
        stream.branch(1).shuffle(&mut chosen);
        chosen
    }

    pub fn select(&self, rows: &[usize]) -> Self {
        let some = |all: &[f64]| rows.iter().filter_map(|&row| all.get(row)).copied().collect();
        Self {
            points: Arc::new(select((*self.points).as_ref(), rows)),
            targets: select(self.targets.as_ref(), rows),
            weights: some(&self.weights),
            noises: some(&self.noises),
            has_classes: self.has_classes,
            learns_noise: self.learns_noise,
            trend: self.trend.clone(),
            centres: self.centres.clone(),
            stretches: self.stretches.clone(),
        }
    }
}

/// The weighted mean of the weights, or 1 of none. Divided by it they sum to their effective sample size.
pub fn typical_weight(weights: impl Iterator<Item = f64> + Clone) -> f64 {
    let total: f64 = weights.clone().sum();
    if total > 0.0 { weights.map(|weight| weight * weight).sum::<f64>() / total } else { 1.0 }
}

/// `count` rising positions, evenly spread over the sum of the `weights`.
fn weighted_spread(weights: impl Iterator<Item = f64> + Clone, count: usize) -> Vec<usize> {
    let step = weights.clone().sum::<f64>() / count as f64;
    let mut places = Vec::with_capacity(count);
    let mut sum = 0.0;
    for (place, weight) in weights.enumerate() {
        sum += weight;
        places.resize(((sum / step + 0.5) as usize).min(count), place);
    }
    places
}

/// `count` of so many `rows`, in order.
pub fn sample(rows: usize, count: usize, seed: u64) -> Vec<usize> {
    let stream = Stream::new(seed, Purpose::RowSample);
    let mut all = (0..rows).collect::<Vec<_>>();
    for place in 0..count.min(rows) {
        all.swap(place, place + (stream.unit(place as u64) * (rows - place) as f64) as usize);
    }
    all.truncate(count);
    all.sort_unstable();
    all
}
