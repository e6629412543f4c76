//! The likelihood of some rows under a GLM's distribution and link.
//!
//! Scores, targets and derivatives are output-major: all rows of the first output, then the second.

use tabmill_base::math::{exp, ln, sigmoid};
use tabmill_learn::{Labels, Target, Task};

/// The logarithm of a mean is clipped to this magnitude, so that the mean stays finite.
const MAX_LOG_MEAN: f64 = 300.0;

/// The distribution of the target, which statsmodels calls the family.
#[derive(Clone, Copy, PartialEq)]
pub enum Distribution {
    Gaussian,
    Logistic,
    Softmax,
    /// Poisson, gamma or Tweedie, with its variance power.
    Tweedie(f64),
}

/// The targets, weights and offsets of some rows, with their distribution.
pub struct Likelihood {
    pub distribution: Distribution,
    pub outputs: usize,
    pub rows: usize,
    pub weights: Vec<f64>,
    /// Under a softmax these are one-hot: 1 for the row's class and 0 for the others.
    pub targets: Vec<f64>,
    baseline: Vec<f64>,
}

/// The gradient and hessian of each row's weighted loss.
pub type Derivatives = Vec<[f64; 2]>;

/// The logarithm of the sum of the exponentials, computed without overflow.
pub fn log_sum_exp(scores: impl Iterator<Item = f64> + Clone) -> f64 {
    let max_score = scores.clone().fold(f64::MIN, f64::max);
    max_score + ln(scores.map(|score| exp(score - max_score)).sum())
}

impl Likelihood {
    pub fn new(target: &Target, labels: &Labels) -> Self {
        let outputs = target.outputs();
        let rows = labels.rows();
        let distribution = match (target.tweedie(), target.task) {
            (Some(link), _) => Distribution::Tweedie(link.power),
            (_, Task::Multiclass) => Distribution::Softmax,
            (_, Task::Binary | Task::Multilabel) => Distribution::Logistic,
            _ => Distribution::Gaussian,
        };
        let cells = || (0..outputs).flat_map(|output| (0..rows).map(move |row| (output, row)));
        let target_of = |(output, row): (usize, usize)| match distribution {
            Distribution::Softmax => f64::from(labels.targets[row] == output as f64),
            _ => labels.output_targets(output)[row],
        };
        let baseline = cells().map(|(output, row)| labels.baseline.at(row, output)).collect();
        let weights = (0..rows).map(|row| labels.weight(row)).collect();
        Self {
            distribution,
            outputs,
            rows,
            weights,
            targets: cells().map(target_of).collect(),
            baseline,
        }
    }

    pub fn has_unequal_weights(&self) -> bool {
        self.weights.iter().any(|&weight| weight != self.weights[0])
    }

    pub fn total_weight(&self) -> f64 {
        self.weights.iter().sum()
    }

    /// The scores of a constant model: the baseline plus each output's intercept.
    pub fn constant_scores(&self, intercepts: &[f64]) -> Vec<f64> {
        self.baseline
            .chunks(self.rows)
            .zip(intercepts)
            .flat_map(|(baseline, intercepts)| {
                baseline.iter().map(move |offset| offset + intercepts)
            })
            .collect()
    }

    /// Converts a model's row-major scores to output-major ones that include the baseline.
    pub fn with_baseline(&self, added: &[f64]) -> Vec<f64> {
        (0..added.len())
            .map(|cell| {
                self.baseline[cell] + added[cell % self.rows * self.outputs + cell / self.rows]
            })
            .collect()
    }

    /// The inverse of [`Self::with_baseline`], for only some `rows`.
    pub fn without_baseline(&self, scores: &[f64], rows: &[usize]) -> Vec<f64> {
        let cells = rows
            .iter()
            .flat_map(|row| (0..self.outputs).map(move |output| output * self.rows + row));
        cells.map(|cell| scores[cell] - self.baseline[cell]).collect()
    }

    /// The likelihood of one output alone. A class of a softmax becomes a logistic target, whose
    /// score is the class's score minus the [`log_sum_exp`] of the other classes' scores.
    pub fn for_output(&self, output: usize) -> Self {
        let cells = output * self.rows..(output + 1) * self.rows;
        Self {
            distribution: if self.distribution == Distribution::Softmax {
                Distribution::Logistic
            } else {
                self.distribution
            },
            outputs: 1,
            rows: self.rows,
            weights: self.weights.clone(),
            targets: self.targets[cells.clone()].to_vec(),
            baseline: self.baseline[cells].to_vec(),
        }
    }

    /// The [`log_sum_exp`] of a row's scores.
    pub fn normaliser(&self, scores: &[f64], row: usize) -> f64 {
        log_sum_exp(scores[row..].iter().step_by(self.rows).copied())
    }

    /// Writes the expected value of each target, which is the inverse link of its score.
    pub fn write_means(&self, scores: &[f64], means: &mut Vec<f64>) {
        means.clear();
        match self.distribution {
            Distribution::Gaussian => means.extend(scores),
            Distribution::Logistic => means.extend(scores.iter().map(|&score| sigmoid(score))),
            Distribution::Tweedie(_) => means
                .extend(scores.iter().map(|score| exp(score.clamp(-MAX_LOG_MEAN, MAX_LOG_MEAN)))),
            Distribution::Softmax => {
                let mut max_scores = vec![f64::MIN; self.rows];
                for class_scores in scores.chunks(self.rows) {
                    max_scores
                        .iter_mut()
                        .zip(class_scores)
                        .for_each(|(max_score, score)| *max_score = max_score.max(*score));
                }
                let mut totals = vec![0.0; self.rows];
                for class_scores in scores.chunks(self.rows) {
                    means.extend(
                        class_scores
                            .iter()
                            .zip(&max_scores)
                            .map(|(score, max_score)| exp(score - max_score)),
                    );
                    totals
                        .iter_mut()
                        .zip(&means[means.len() - self.rows..])
                        .for_each(|(total, mean)| *total += mean);
                }
                for class_means in means.chunks_mut(self.rows) {
                    class_means.iter_mut().zip(&totals).for_each(|(mean, total)| *mean /= total);
                }
            }
        }
    }

    /// Writes the derivatives at the given `means`. The `weights` may differ from the rows' own.
    pub fn write_derivatives(&self, means: &[f64], weights: &[f64], derivatives: &mut Derivatives) {
        derivatives.clear();
        for (means, targets) in means.chunks(self.rows).zip(self.targets.chunks(self.rows)) {
            let rows = means.iter().zip(targets).zip(weights);
            match self.distribution {
                Distribution::Gaussian => derivatives.extend(
                    rows.map(|((mean, target), &weight)| [weight * (mean - target), weight]),
                ),
                Distribution::Logistic | Distribution::Softmax => {
                    derivatives.extend(rows.map(|((mean, target), weight)| {
                        [weight * (mean - target), weight * mean * (1.0 - mean)]
                    }));
                }
                Distribution::Tweedie(power) => {
                    derivatives.extend(rows.map(|((&mean, target), weight)| {
                        let scale = weight * exp((1.0 - power) * ln(mean));
                        [
                            scale * (mean - target),
                            scale * ((power - 1.0) * target + (2.0 - power) * mean),
                        ]
                    }))
                }
            }
        }
    }

    pub fn derivatives_at(&self, scores: &[f64]) -> Derivatives {
        let mut means = Vec::new();
        let mut derivatives = Vec::new();
        self.write_means(scores, &mut means);
        self.write_derivatives(&means, &self.weights, &mut derivatives);
        derivatives
    }

    /// Half the deviance of all rows.
    pub fn loss(&self, scores: &[f64]) -> f64 {
        self.loss_of(scores, 0..self.rows)
    }

    /// Half the deviance of some `rows`.
    pub fn loss_of(&self, scores: &[f64], rows: impl Iterator<Item = usize>) -> f64 {
        let cell_loss = |score: f64, target: f64| match self.distribution {
            Distribution::Gaussian => 0.5 * (score - target) * (score - target),
            Distribution::Logistic => score.max(0.0) + ln(1.0 + exp(-score.abs())) - target * score,
            Distribution::Softmax => -target * score,
            Distribution::Tweedie(power) => {
                let mean = exp(score.clamp(-MAX_LOG_MEAN, MAX_LOG_MEAN));
                0.5 * tabmill_learn::TweedieLoss { power, has_exposure: false }
                    .deviance(mean, target)
            }
        };
        let row_loss = |row: usize| {
            let cells = (row..scores.len())
                .step_by(self.rows)
                .map(|cell| cell_loss(scores[cell], self.targets[cell]));
            let log_normaliser = if self.distribution == Distribution::Softmax {
                self.normaliser(scores, row)
            } else {
                0.0
            };
            self.weights[row] * (log_normaliser + cells.sum::<f64>())
        };
        rows.map(row_loss).sum()
    }
}
