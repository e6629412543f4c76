//! Conformal prediction intervals and sets from the errors on held-out rows (Barber et al. 2021).
//! Each error is normalised by its expected scale (Papadopoulos et al. 2008).

mod export;

use serde::{Deserialize, Serialize};
use tabmill_learn::{Labels, Objective, Target, Task, TweedieLoss, argmax};

const MAX_QUANTILES: usize = 1001;
const ROWS_PER_KNOT: usize = 100;
const MAX_KNOTS: usize = 10;
/// The floor of an error scale, as a fraction of the mean. Without it, a range of predictions with
/// no errors would make every other interval unbounded.
const MIN_RELATIVE_SCALE: f64 = 0.05;

/// The distribution of a model's held-out errors, as the model file stores it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Conformal {
    /// The number of calibration rows, or with row weights their effective sample size.
    pub rows: usize,
    /// For each regression target, the knots of a piecewise linear error scale. A knot is a
    /// prediction and the mean absolute error near it. They are sorted by prediction.
    #[serde(rename = "sizes")]
    scales: Vec<Vec<[f64; 2]>>,
    /// For each target, evenly spaced quantiles of the normalised errors. For classes, the error is
    /// minus the probability of the true class.
    errors: Vec<Vec<f64>>,
}

/// A held-out row's normalised error.
#[derive(Clone, Copy)]
pub(crate) struct WeightedError {
    pub error: f64,
    /// The row's weight.
    pub weight: f64,
}

/// The target of an error-scale model, which learns how much larger a row's error is than its
/// prediction alone suggests.
pub fn error_scale_target() -> Target {
    let loss = Objective::Tweedie(TweedieLoss { power: 1.0, has_exposure: false });
    Target { loss, ..Target::new(vec!["size".to_owned()], Task::Regression) }
}

impl Conformal {
    /// Calibrates on held-out `responses`. Returns `None` for a task with neither intervals nor
    /// sets.
    pub fn new(target: &Target, labels: &Labels, responses: &[f64]) -> Option<Self> {
        let width = target.response_count();
        if target.task.has_classes() {
            let error = |row: usize| -responses[row * width + labels.targets[row] as usize];
            let errors = (0..labels.rows())
                .map(|row| WeightedError { error: error(row), weight: labels.weight(row) })
                .collect();
            return Some(Self::from_errors(Vec::new(), vec![errors]));
        }
        if target.task != Task::Regression
            || !responses.iter().all(|response| response.abs() < 1e150)
        {
            return None;
        }
        let columns = 0..target.names.len();
        let column_scales = |column: usize| {
            let residual = |row: usize| {
                let prediction = responses[row * width + target.point_output(column)];
                let absolute_error = (labels.output_targets(column)[row] - prediction).abs();
                Residual { prediction, absolute_error, weight: labels.weight(row) }
            };
            let residuals: Vec<_> = labels.rows_with_target(column).map(residual).collect();
            (!residuals.is_empty()).then(|| fit_scale_knots(residuals))
        };
        let scales = columns.clone().map(column_scales).collect::<Option<_>>()?;
        let uncalibrated = Self { rows: 0, scales, errors: Vec::new() };
        let column_errors = |column: usize| {
            let errors = uncalibrated.normalised_errors(column, target, labels, responses);
            labels
                .rows_with_target(column)
                .map(|row| WeightedError { error: errors[row], weight: labels.weight(row) })
                .collect()
        };
        Some(Self::from_errors(uncalibrated.scales.clone(), columns.map(column_errors).collect()))
    }

    /// Calibrates a regression on errors that are divided by each row's `factor`, and multiplied by
    /// a `widening`. Their signs are ignored, since the bias of one period says little of the next.
    pub(crate) fn symmetric(
        target: &Target,
        labels: &Labels,
        responses: &[f64],
        factors: &[f64],
        widening: f64,
    ) -> Option<Self> {
        let scales = vec![vec![[0.0, 1.0]]; target.names.len()];
        let unscaled = Self { rows: 0, scales, errors: Vec::new() };
        let column_errors = |column: usize| {
            let errors = unscaled.normalised_errors(column, target, labels, responses);
            let both_signs = errors.into_iter().enumerate().flat_map(|(row, error)| {
                [-widening, widening].map(|sign| WeightedError {
                    error: sign * error / factors[row],
                    weight: labels.weight(row),
                })
            });
            Some(Vec::from_iter(both_signs))
                .filter(|errors| errors.iter().all(|row| row.error.is_finite()))
        };
        let errors = (0..target.names.len()).map(column_errors).collect::<Option<_>>()?;
        Some(Self::from_errors(unscaled.scales, errors))
    }

    /// `errors` has a list for each target.
    fn from_errors(scales: Vec<Vec<[f64; 2]>>, errors: Vec<Vec<WeightedError>>) -> Self {
        let effective_rows = |rows: &Vec<WeightedError>| {
            let weights = Some(rows.iter().map(|row| row.weight).collect());
            Labels { weights, ..Labels::default() }.effective_sample_size().round() as usize
        };
        let rows = errors.iter().map(effective_rows).min().unwrap_or(1).max(1);
        let errors = errors.into_iter().map(|errors| quantiles(errors, rows.min(MAX_QUANTILES)));
        Self { rows, scales, errors: errors.collect() }
    }

    /// Each row's error in one target, divided by the error scale at its prediction.
    pub(crate) fn normalised_errors(
        &self,
        column: usize,
        target: &Target,
        labels: &Labels,
        responses: &[f64],
    ) -> Vec<f64> {
        let predictions =
            responses[target.point_output(column)..].iter().step_by(target.response_count());
        predictions
            .zip(labels.output_targets(column))
            .map(|(&prediction, actual)| (actual - prediction) / self.scale_at(column, prediction))
            .collect()
    }

    /// Recalibrates a single target on `errors` that an error-scale model has normalised further.
    pub(crate) fn with_errors(&self, errors: Vec<WeightedError>) -> Self {
        Self::from_errors(self.scales.clone(), vec![errors])
    }

    /// Whether the stored arrays have the shapes that `target` needs.
    pub fn suits(&self, target: &Target) -> bool {
        let columns = if target.task == Task::Regression { target.names.len() } else { 0 };
        (self.scales.len(), self.errors.len()) == (columns, columns.max(1))
            && self.scales.iter().all(|knots| !knots.is_empty())
            && self.errors.iter().all(|errors| (1..=self.rows).contains(&errors.len()))
    }

    /// Whether there were enough rows to estimate a bound that is exceeded with `miss_probability`.
    pub fn resolves(&self, miss_probability: f64) -> bool {
        (self.rows as f64 + 1.0) * miss_probability >= 1.0 - 1e-9
    }

    /// The expected absolute error at `prediction`, interpolated between the knots.
    fn scale_at(&self, column: usize, prediction: f64) -> f64 {
        let knots = &self.scales[column];
        match knots.partition_point(|knot| knot[0] <= prediction) {
            0 => knots[0][1],
            count if count == knots.len() => knots[count - 1][1],
            next => {
                let [from, low] = knots[next - 1];
                let [to, high] = knots[next];
                low + (high - low) * ((prediction - from) / (to - from))
            }
        }
    }

    /// The lower and upper bounds that a new normalised error exceeds with at most
    /// `miss_probability` each.
    fn bounds(&self, column: usize, miss_probability: f64) -> [f64; 2] {
        let errors = &self.errors[column];
        let rank = ((self.rows as f64 + 1.0) * miss_probability + 1e-9) as usize;
        let last = errors.len() - 1;
        let index =
            (rank.saturating_sub(1).saturating_mul(last) / (self.rows - 1).max(1)).min(last);
        [errors[index], errors[last - index]]
    }

    /// The lower and upper end of the interval for each row and target. `factors` are each row's
    /// multipliers from an error-scale model, if there is one.
    pub fn intervals(
        &self,
        target: &Target,
        responses: &[f64],
        factors: Option<&[f64]>,
        level: f64,
    ) -> Vec<f64> {
        let lower_limit = if target.tweedie().is_some() { 0.0 } else { f64::MIN };
        let bounds: Vec<_> =
            (0..self.scales.len()).map(|column| self.bounds(column, (1.0 - level) / 2.0)).collect();
        let mut ends = Vec::new();
        for (row, responses) in responses.chunks(target.response_count()).enumerate() {
            for (column, bounds) in bounds.iter().enumerate() {
                let prediction = responses[target.point_output(column)];
                let scale =
                    self.scale_at(column, prediction) * factors.map_or(1.0, |factors| factors[row]);
                ends.extend(bounds.map(|error| (prediction + error * scale).max(lower_limit)));
            }
        }
        ends
    }

    /// For each row and class, whether the class is in the prediction set. The most probable class
    /// always is.
    pub fn sets(&self, classes: usize, responses: &[f64], level: f64) -> Vec<bool> {
        let min_probability =
            if self.resolves(1.0 - level) { -self.bounds(0, 1.0 - level)[1] } else { 0.0 };
        let set = |probabilities: &[f64]| {
            let best = argmax(probabilities);
            (0..classes)
                .map(|class| class == best || probabilities[class] >= min_probability)
                .collect::<Vec<_>>()
        };
        responses.chunks(classes).flat_map(set).collect()
    }
}

struct Residual {
    prediction: f64,
    absolute_error: f64,
    weight: f64,
}

/// Fits the knots of an error scale: the mean prediction and mean absolute error in each bin.
fn fit_scale_knots(mut residuals: Vec<Residual>) -> Vec<[f64; 2]> {
    let mean = |bin: &[Residual]| {
        let total: f64 = bin.iter().map(|residual| residual.weight).sum();
        let weighted_mean = |value: fn(&Residual) -> f64| {
            bin.iter().map(|residual| value(residual) * residual.weight / total).sum::<f64>()
        };
        [
            weighted_mean(|residual| residual.prediction),
            weighted_mean(|residual| residual.absolute_error),
        ]
    };
    residuals.sort_by(|a, b| a.prediction.total_cmp(&b.prediction));
    let knots = (residuals.len() / ROWS_PER_KNOT).clamp(1, MAX_KNOTS);
    let min_scale = MIN_RELATIVE_SCALE * mean(&residuals)[1];
    let bins = residuals.chunks(residuals.len().div_ceil(knots)).map(mean);
    bins.map(|[prediction, scale]| [prediction, scale.max(min_scale).max(f64::MIN_POSITIVE)])
        .collect()
}

/// Takes `count` evenly spaced weighted quantiles of `errors`, from the minimum to the maximum.
fn quantiles(mut errors: Vec<WeightedError>, count: usize) -> Vec<f64> {
    errors.sort_unstable_by(|a, b| a.error.total_cmp(&b.error));
    let running_total = |total: &mut f64, row: &WeightedError| {
        *total += row.weight;
        Some(*total)
    };
    let totals: Vec<f64> = errors.iter().scan(0.0, running_total).collect();
    let last = errors.len() - 1;
    let quantile = |step: usize| {
        let wanted = totals[last] * step as f64 / (count - 1).max(1) as f64;
        errors[totals.partition_point(|&total| total <= wanted).min(last)].error
    };
    (0..count).map(quantile).collect()
}
