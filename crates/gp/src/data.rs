//! The training rows, with their targets centred and scaled for the solvers.

use std::cmp::Ordering;
use std::sync::Arc;

use faer::Mat;
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Result};
use tabmill_learn::{Labels, Target, Task};

use crate::covariance::InputSpace;
use crate::inputs::{Points, select_rows};
use crate::linalg::{add_product, inner_products, scaled_rows};
use crate::mean::{Mean, least_squares};
use crate::parameters::Parameters;
use crate::real::dot;

/// The cap on [`typical_weight`] after normalising. Heavier rows would be interpolated, noise and
/// all.
const MAX_TYPICAL_WEIGHT: f64 = 1.2;
const MIN_ROWS_FOR_VARIANCE: f64 = 4.0;
/// With more rows than this, [`TrainingData::noise_factor`] would widen an interval by under 2%.
const MAX_FEW_ROWS: f64 = 99.5;

#[derive(Clone)]
pub struct TrainingData {
    pub points: Arc<Points>,
    /// A row for each point and a column for each output. Regression targets have `target_means`
    /// subtracted and are divided by `output_scales`; classes are 0 or 1.
    pub targets: Mat<f64>,
    pub weights: Vec<f64>,
    /// Each row's known noise variance. Empty if the user gave none.
    pub noise_variances: Vec<f64>,
    pub is_classification: bool,
    pub learns_noise: bool,
    pub target_means: Vec<f64>,
    /// Each output's standard deviation divided by the first's, so that one kernel serves all.
    pub output_scales: Vec<f64>,
    /// The least-squares coefficients of the mean function, whose fit was also subtracted from the
    /// targets. It has a row for each basis function and a column for each output.
    pub trend: Mat<f64>,
}

impl TrainingData {
    pub fn new(
        points: Arc<Points>,
        target: &Target,
        labels: &Labels,
        parameters: &Parameters,
    ) -> Self {
        let outputs = target.outputs();
        let is_classification = target.task.has_probabilities();
        let targets = Mat::from_fn(labels.rows(), outputs, |row, output| match target.task {
            Task::Multiclass => f64::from(labels.targets[row] as usize == output),
            _ => labels.output_targets(output)[row],
        });
        let data = Self {
            points,
            targets,
            weights: (0..labels.rows()).map(|row| labels.weight(row)).collect(),
            noise_variances: labels.noise_variances.clone(),
            is_classification,
            learns_noise: parameters.noise.is_none()
                && labels.noise_variances.is_empty()
                && !is_classification,
            target_means: vec![0.0; outputs],
            output_scales: vec![1.0; outputs],
            trend: Mat::new(),
        };
        data.with_normalised_weights()
    }

    /// Subtracts the ordinary least-squares fit of the mean function from the targets. The solvers
    /// then only correct it, on numbers of the size that the kernel and the noise have to explain.
    pub fn detrend(&mut self, mean: Mean, space: &InputSpace, context: &Context<'_>) -> Result<()> {
        let basis = mean.basis(&space.inputs, (*self.points).as_ref());
        self.trend = Mat::zeros(basis.ncols(), self.targets.ncols());
        if self.is_classification || (mean == Mean::Zero && !space.is_normalized) {
            return Ok(());
        }
        // Noise that is given is in the targets' own units.
        let scales_outputs = space.is_normalized && self.learns_noise;
        let first_variance = self.variance(0);
        for output in 0..self.targets.ncols() {
            let output_scale =
                if scales_outputs { (self.variance(output) / first_variance).sqrt() } else { 1.0 };
            let target_mean = self.target_mean(output);
            self.targets
                .col_as_slice_mut(output)
                .iter_mut()
                .for_each(|target| *target = (*target - target_mean) / output_scale);
            self.target_means[output] = target_mean;
            self.output_scales[output] = output_scale;
        }
        let weighted = scaled_rows(basis.as_ref(), &self.weights);
        let rhs = inner_products(weighted.as_ref(), self.targets.as_ref(), context)?;
        self.trend = least_squares(
            inner_products(weighted.as_ref(), basis.as_ref(), context)?.as_ref(),
            rhs.as_ref(),
        );
        add_product(self.targets.as_mut(), basis.as_ref(), self.trend.as_ref(), -1.0);
        Ok(())
    }

    /// If the noise is learned, scales the weights to sum to the number of rows that inform it.
    ///
    /// Duplicate rows, or a weight above one, agree exactly and would suggest that there is no
    /// noise. So the rows at one point count as one unless their targets differ, and very unequal
    /// weights count as little more than their effective sample size (Kish 1965).
    pub fn with_normalised_weights(mut self) -> Self {
        if self.learns_noise {
            let hash = |row: usize| {
                let mix =
                    |hash: u64, value: &f64| Stream::new(hash, Purpose::Ties).bits(value.to_bits());
                self.points.row(row).iter().fold(0, mix)
            };
            let mut rows: Vec<_> = (0..self.rows()).map(|row| (hash(row), row)).collect();
            rows.sort_unstable();
            let have_equal_targets = |rows: &[(u64, usize)]| {
                rows.iter().all(|&(_, row)| self.targets.row(row) == self.targets.row(rows[0].1))
            };
            let informative_rows: usize = rows
                .chunk_by(|a, b| a.0 == b.0)
                .map(|rows| if have_equal_targets(rows) { 1 } else { rows.len() })
                .sum();
            let mean = self.total_weight() / self.rows() as f64;
            let unit_weight =
                mean.max(typical_weight(self.weights.iter().copied()) / MAX_TYPICAL_WEIGHT);
            let factor = informative_rows as f64 / self.rows() as f64 / unit_weight;
            self.weights.iter_mut().for_each(|weight| *weight *= factor);
        }
        self
    }

    /// Returns the factor that inflates a noise variance learned from few rows. It is the variance
    /// of Student's t prediction for a normal sample of their size.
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

    pub fn target_mean(&self, output: usize) -> f64 {
        // Summing deviations from the first value makes the mean of a constant exact.
        let values = self.targets.col_as_slice(output);
        let total = self.total_weight();
        values[0]
            + values
                .iter()
                .zip(&self.weights)
                .map(|(target, weight)| weight / total * (target - values[0]))
                .sum::<f64>()
    }

    /// Returns the weighted mean square of the targets about `centre`, or 1 if that is 0.
    pub fn mean_square(&self, output: usize, centre: f64) -> f64 {
        let squares: Vec<f64> =
            self.targets.col(output).iter().map(|target| (target - centre).powi(2)).collect();
        let mean_square = dot(&squares, &self.weights) / self.total_weight();
        if mean_square > 1e-280 { mean_square } else { 1.0 }
    }

    pub fn variance(&self, output: usize) -> f64 {
        self.mean_square(output, self.target_mean(output))
    }

    /// Draws up to `count` rows in proportion to their weights, stratified by target, and shuffles
    /// them.
    pub fn stratified_sample(&self, count: usize, stream: Stream) -> Vec<usize> {
        let mut rows: Vec<usize> = (0..self.rows()).collect();
        stream.branch(0).shuffle(&mut rows);
        rows.sort_by(|&a, &b| {
            let targets = |row: usize| self.targets.row(row).iter();
            targets(a).partial_cmp(targets(b)).unwrap_or(Ordering::Equal)
        });
        let weights = rows.iter().map(|&row| self.weights[row]);
        let indices = systematic_sample(weights, count.min(rows.len()));
        let mut chosen: Vec<usize> = indices.into_iter().map(|position| rows[position]).collect();
        stream.branch(1).shuffle(&mut chosen);
        chosen
    }

    pub fn select(&self, rows: &[usize]) -> Self {
        let select_values =
            |values: &[f64]| rows.iter().filter_map(|&row| values.get(row)).copied().collect();
        Self {
            points: Arc::new(select_rows((*self.points).as_ref(), rows)),
            targets: select_rows(self.targets.as_ref(), rows),
            weights: select_values(&self.weights),
            noise_variances: select_values(&self.noise_variances),
            is_classification: self.is_classification,
            learns_noise: self.learns_noise,
            trend: self.trend.clone(),
            target_means: self.target_means.clone(),
            output_scales: self.output_scales.clone(),
        }
    }
}

/// Returns the weighted mean of the weights, or 1 if there are none. Weights that are divided by it
/// sum to their effective sample size.
pub fn typical_weight(weights: impl Iterator<Item = f64> + Clone) -> f64 {
    let total: f64 = weights.clone().sum();
    if total > 0.0 { weights.map(|weight| weight * weight).sum::<f64>() / total } else { 1.0 }
}

/// Systematic sampling: returns `count` sorted indices, evenly spaced over the cumulative
/// `weights`.
fn systematic_sample(weights: impl Iterator<Item = f64> + Clone, count: usize) -> Vec<usize> {
    let step = weights.clone().sum::<f64>() / count as f64;
    let mut indices = Vec::with_capacity(count);
    let mut sum = 0.0;
    for (index, weight) in weights.enumerate() {
        sum += weight;
        indices.resize(((sum / step + 0.5) as usize).min(count), index);
    }
    indices
}

/// Draws `count` of the indices below `n_rows` without replacement, and sorts them.
pub fn sample_rows(n_rows: usize, count: usize, seed: u64) -> Vec<usize> {
    let stream = Stream::new(seed, Purpose::RowSample);
    let mut rows = (0..n_rows).collect::<Vec<_>>();
    for index in 0..count.min(n_rows) {
        rows.swap(index, index + (stream.unit(index as u64) * (n_rows - index) as f64) as usize);
    }
    rows.truncate(count);
    rows.sort_unstable();
    rows
}
