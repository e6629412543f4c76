//! Chooses an ensemble's weights by greedy selection with replacement (Caruana et al. 2004). It
//! then applies temperature scaling, or for two classes Platt scaling, if that clearly helps.

use std::ops::Range;

use tabmill_base::{Context, Result};
use tabmill_learn::{Labels, Metric, Target, Task, complement_rows, kfold_split};
use tabmill_table::Rows;

const STEPS: usize = 25;
/// Selection runs on a sample with at most this many scores (rows times outputs).
const MAX_SCORES: usize = 60_000;
const CROSS_FIT_FOLDS: usize = 4;
const SLOPE_RANGE: Range<f64> = 0.0..2.0;
const SHIFT_RANGE: Range<f64> = -1.0..1.0;
/// The log-likelihood that each calibration parameter must gain. Noise gains 0.5 on average.
const MIN_GAIN_PER_PARAMETER: f64 = 2.0;

/// A split of the held-out rows, so that a choice is scored on rows that it was not made on.
pub struct CrossFitSplit {
    /// The rows to make the choice on.
    pub train: Vec<usize>,
    /// The rows to apply it to.
    pub test: Vec<usize>,
}

pub fn cross_fit_splits(target: &Target, labels: &Labels, seed: u64) -> Vec<CrossFitSplit> {
    kfold_split(target, labels, CROSS_FIT_FOLDS, seed)
        .into_iter()
        .map(|test| CrossFitSplit { train: complement_rows(&test, labels.rows()), test })
        .filter(|split| !split.train.is_empty() && !split.test.is_empty())
        .collect()
}
/// Copies some `rows` out of a row-major matrix.
pub fn select_rows(matrix: &[f64], width: usize, rows: &[usize]) -> Vec<f64> {
    rows.iter().flat_map(|row| &matrix[row * width..][..width]).copied().collect()
}

/// The metric of raw `scores`, to which the baseline is added first. It is negated if necessary, so
/// that lower is better.
pub fn loss(
    metric: Metric,
    target: &Target,
    labels: &Labels,
    mut scores: Vec<f64>,
    context: &Context<'_>,
) -> Result<f64> {
    labels.baseline.add_to(&mut scores);
    let score = metric.score(target, labels, &target.inverse_link(&scores, context)?, context)?;
    Ok(score.map_or(f64::INFINITY, |score| metric.as_loss(score)))
}

/// The weights of an ensemble, with its calibration.
pub struct EnsembleWeights {
    /// The weight of each candidate. They sum to `slope`.
    pub weights: Vec<f64>,
    pub slope: f64,
    pub shift: f64,
}

/// Platt scaling of centred scores. Without a shift it is temperature scaling.
#[derive(Clone, Copy)]
struct Calibration {
    slope: f64,
    shift: f64,
}

impl Calibration {
    const IDENTITY: Self = Self { slope: 1.0, shift: 0.0 };
}

/// The inputs of ensemble selection.
pub struct EnsembleSelection<'a> {
    pub target: &'a Target,
    pub labels: &'a Labels,
    pub metric: Metric,
    /// The held-out raw scores of each candidate.
    pub candidates: Vec<&'a [f64]>,
    /// The raw scores of a constant model, which a slope below 1 shrinks towards.
    pub centres: &'a [f64],
    pub max_models: usize,
    /// Returns true once there is no time for another step.
    pub is_out_of_time: &'a (dyn Fn() -> bool + Sync),
}

impl EnsembleSelection<'_> {
    /// Returns the weights that are chosen on all rows, and cross-fitted scores: each row's come
    /// from weights that were chosen without that row.
    pub fn run(&self, seed: u64, context: &Context<'_>) -> Result<(EnsembleWeights, Vec<f64>)> {
        let all_rows: Vec<_> = (0..self.labels.rows()).collect();
        let outputs = self.centres.len();
        let splits = cross_fit_splits(self.target, self.labels, seed);
        let task_context = context.detached();
        let row_sets = [&all_rows].into_iter().chain(splits.iter().map(|split| &split.train));
        let mixtures = context.map(row_sets, |rows, _| self.choose(rows, &task_context))?;
        let mut mixtures = mixtures.into_iter().collect::<Result<Vec<_>>>()?;
        let mut scores = self.mix(&mixtures[0], &all_rows);
        for (mixture, CrossFitSplit { test: rows, .. }) in mixtures[1..].iter().zip(&splits) {
            for (row, row_scores) in rows.iter().zip(self.mix(mixture, rows).chunks(outputs)) {
                scores[row * outputs..][..outputs].copy_from_slice(row_scores);
            }
        }
        Ok((mixtures.remove(0), scores))
    }

    /// The ensemble's raw scores for `rows`.
    fn mix(&self, mixture: &EnsembleWeights, rows: &[usize]) -> Vec<f64> {
        let EnsembleWeights { weights, shift, .. } = mixture;
        let mut sums: Vec<f64> =
            self.centres.repeat(rows.len()).iter().map(|centre| centre + shift).collect();
        for (scores, weight) in
            self.candidates.iter().zip(weights).filter(|(_, weight)| **weight > 0.0)
        {
            let scores = select_rows(scores, self.centres.len(), rows);
            for ((sum, score), centre) in
                sums.iter_mut().zip(scores).zip(self.centres.iter().cycle())
            {
                *sum += weight * (score - centre);
            }
        }
        sums
    }

    /// Greedy selection on `rows`: each step adds the candidate that most improves the mean so far,
    /// and the best step is kept.
    fn choose(&self, rows: &[usize], context: &Context<'_>) -> Result<EnsembleWeights> {
        let outputs = self.centres.len();
        let rows = Rows::List(rows).stratified_sample(MAX_SCORES.div_ceil(outputs));
        let labels = self.labels.select(&rows);
        let candidates: Vec<_> =
            self.candidates.iter().map(|scores| select_rows(scores, outputs, &rows)).collect();
        let mut counts = vec![0_usize; candidates.len()];
        let mut mean = vec![0.0; rows.len() * outputs];
        let mut best_loss = f64::INFINITY;
        let mut best_weights = Vec::new();
        let mut best_scores = Vec::new();
        for step in (1..=STEPS)
            .take_while(|&step| step == 1 || (candidates.len() > 1 && !(self.is_out_of_time)()))
        {
            let is_full = counts.iter().filter(|&&count| count > 0).count() >= self.max_models;
            let mean_with = |candidate: usize| -> Vec<f64> {
                mean.iter()
                    .zip(&candidates[candidate])
                    .map(|(mean, score)| mean + (score - mean) / step as f64)
                    .collect()
            };
            let mut step_loss = f64::NAN;
            let mut chosen = 0;
            for candidate in
                (0..counts.len()).filter(|&candidate| !is_full || counts[candidate] > 0)
            {
                let loss = loss(self.metric, self.target, &labels, mean_with(candidate), context)?;
                if step_loss.is_nan() || loss < step_loss {
                    step_loss = loss;
                    chosen = candidate;
                }
            }
            mean = mean_with(chosen);
            counts[chosen] += 1;
            if step == 1 || step_loss < best_loss {
                best_loss = step_loss;
                best_weights = counts.iter().map(|&count| count as f64 / step as f64).collect();
                best_scores.clone_from(&mean);
            }
        }
        let Calibration { slope, shift } = self.calibrate(&labels, &best_scores, context)?;
        Ok(EnsembleWeights {
            weights: best_weights.iter().map(|weight| weight * slope).collect(),
            slope,
            shift,
        })
    }

    /// Chooses among no calibration, temperature scaling and Platt scaling, by their likelihood
    /// with a penalty for each parameter.
    fn calibrate(
        &self,
        labels: &Labels,
        scores: &[f64],
        context: &Context<'_>,
    ) -> Result<Calibration> {
        if !self.target.task.has_probabilities() || (self.is_out_of_time)() {
            return Ok(Calibration::IDENTITY);
        }
        let effective_rows = labels.effective_sample_size();
        let negative_log_likelihood = |slope: f64, shift: f64| {
            let centred = scores.iter().zip(self.centres.iter().cycle());
            let calibrated =
                centred.map(|(score, centre)| centre + shift + slope * (score - centre)).collect();
            Ok(loss(Metric::LogLoss, self.target, labels, calibrated, context)? * effective_rows)
        };
        let mut slope = minimise(SLOPE_RANGE, |slope| negative_log_likelihood(slope, 0.0))?;
        let mut shift = 0.0;
        // The index of each candidate is its number of parameters.
        let mut candidates = vec![Calibration::IDENTITY, Calibration { slope, shift }];
        if self.target.task == Task::Binary {
            for _ in 0..2 {
                shift = minimise(SHIFT_RANGE, |shift| negative_log_likelihood(slope, shift))?;
                slope = minimise(SLOPE_RANGE, |slope| negative_log_likelihood(slope, shift))?;
            }
            candidates.push(Calibration { slope, shift });
        }
        let mut best = Calibration::IDENTITY;
        let mut best_loss = f64::INFINITY;
        for (parameters, candidate) in candidates.into_iter().enumerate() {
            let loss = negative_log_likelihood(candidate.slope, candidate.shift)?
                + MIN_GAIN_PER_PARAMETER * parameters as f64;
            if loss < best_loss {
                best = candidate;
                best_loss = loss;
            }
        }
        Ok(best)
    }
}

/// Finds the minimum of a convex function strictly inside `range`, by golden-section search.
fn minimise(range: Range<f64>, function: impl Fn(f64) -> Result<f64>) -> Result<f64> {
    /// The shorter part of a golden section of 1.
    const GOLDEN_FRACTION: f64 = 0.381_966;
    // The bracket's ends are named by their distance from the best point, and may be in any order.
    let mut near = range.start;
    let mut far = range.end;
    let mut best = near + GOLDEN_FRACTION * (far - near);
    let mut best_value = function(best)?;
    for _ in 0..12 {
        let probe = far + GOLDEN_FRACTION * (near - far);
        let value = function(probe)?;
        if value < best_value {
            near = best;
            best = probe;
            best_value = value;
        } else {
            far = near;
            near = probe;
        }
    }
    Ok(best)
}

#[cfg(test)]
mod tests {
    use tabmill_base::Silent;
    use tabmill_base::math::sigmoid;
    use tabmill_base::random::{Purpose, Stream};
    use tabmill_table::Label;

    use super::*;

    /// Selects among candidates for labels that are drawn from known log odds. Each candidate maps
    /// the true log odds and a noise term to its score.
    fn mixture(candidates: &[fn(f64, f64) -> f64], max_members: usize) -> EnsembleWeights {
        let uniform = |branch, row| Stream::new(0, Purpose::Samples).branch(branch).unit(row);
        let odds = |row| 6.0 * uniform(0, row) - 3.0;
        let targets =
            (0..8000).map(|row| f64::from(uniform(1, row) < sigmoid(odds(row)))).collect();
        let scores = |score: &fn(f64, f64) -> f64| {
            (0..8000).map(|row| score(odds(row), 4.0 * uniform(2, row) - 2.0)).collect()
        };
        let scores: Vec<Vec<f64>> = candidates.iter().map(scores).collect();
        let selection = EnsembleSelection {
            target: &Target {
                classes: vec![Label::Int(0), Label::Int(1)],
                ..Target::new(vec!["y".to_owned()], Task::Binary)
            },
            labels: &Labels { targets, ..Labels::default() },
            metric: Metric::LogLoss,
            candidates: scores.iter().map(Vec::as_slice).collect(),
            centres: &[0.0],
            max_models: max_members,
            is_out_of_time: &|| false,
        };
        selection.run(0, &Context::new(Some(1), &Silent).unwrap()).unwrap().0
    }

    #[test]
    fn errors_that_cancel_are_mixed_and_a_useless_candidate_is_left_out() {
        let candidates: [fn(f64, f64) -> f64; 3] =
            [|odds, error| odds + error, |odds, error| odds - error, |odds, _| -odds];
        let weights = mixture(&candidates, 9).weights;
        assert!((weights[0] - 0.5).abs() < 0.07 && weights[2] < 0.03, "{weights:?}");
        assert_eq!(
            mixture(&candidates, 1).weights.iter().filter(|&&weight| weight > 0.0).count(),
            1
        );
    }

    #[test]
    fn only_scores_that_are_off_are_calibrated() {
        let calibrated = mixture(&[|odds, _| odds], 9);
        assert_eq!([calibrated.slope, calibrated.shift], [1.0, 0.0]);
        let EnsembleWeights { slope, shift, .. } = mixture(&[|odds, _| 2.0 * odds + 1.0], 9);
        assert!((slope - 0.5).abs() < 0.04 && (shift + 0.5).abs() < 0.08, "{slope} {shift}");
    }
}
