//! The likelihood of some rows. Scores and slopes lie output after output, each with one entry a row.

use tabmill_base::math::{exp, ln, sigmoid};
use tabmill_learn::{Target, Task, Truth};

/// A mean whose logarithm is beyond this is taken as if it were here.
const LONGEST_LOG: f64 = 300.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Gaussian,
    Logistic,
    Softmax,
    /// With the power of its variance.
    Tweedie(f64),
}

pub struct Answers {
    pub kind: Kind,
    pub outputs: usize,
    pub rows: usize,
    pub weights: Vec<f64>,
    /// Under a softmax, 1 for the row's class and 0 for the others.
    pub targets: Vec<f64>,
    baseline: Vec<f64>,
}

/// The first two derivatives of each row's weighted loss.
pub type Slopes = Vec<[f64; 2]>;

/// The logarithm of the sum of the exponentials.
pub fn log_sum(scores: impl Iterator<Item = f64> + Clone) -> f64 {
    let top = scores.clone().fold(f64::MIN, f64::max);
    top + ln(scores.map(|score| exp(score - top)).sum())
}

impl Answers {
    pub fn new(target: &Target, truth: &Truth) -> Self {
        let outputs = target.outputs();
        let rows = truth.rows();
        let kind = match (target.link(), target.task) {
            (Some(link), _) => Kind::Tweedie(link.power),
            (_, Task::Multiclass) => Kind::Softmax,
            (_, Task::Binary | Task::Multilabel) => Kind::Logistic,
            _ => Kind::Gaussian,
        };
        let cells = || (0..outputs).flat_map(|output| (0..rows).map(move |row| (output, row)));
        let answer = |(output, row): (usize, usize)| match kind {
            Kind::Softmax => f64::from(truth.targets[row] == output as f64),
            _ => truth.of_output(output)[row],
        };
        let baseline = cells().map(|(output, row)| truth.baseline.at(row, output)).collect();
        let weights = (0..rows).map(|row| truth.weight(row)).collect();
        Self { kind, outputs, rows, weights, targets: cells().map(answer).collect(), baseline }
    }

    pub fn weight(&self) -> f64 {
        self.weights.iter().sum()
    }

    /// The baseline, with a `start` added for each output.
    pub fn scores(&self, start: &[f64]) -> Vec<f64> {
        self.baseline
            .chunks(self.rows)
            .zip(start)
            .flat_map(|(all, start)| all.iter().map(move |own| own + start))
            .collect()
    }

    /// The baseline, with some scores added that lie row after row.
    pub fn scores_of_rows(&self, added: &[f64]) -> Vec<f64> {
        (0..added.len())
            .map(|own| self.baseline[own] + added[own % self.rows * self.outputs + own / self.rows])
            .collect()
    }

    /// The reverse, for some `rows`.
    pub fn added_to(&self, scores: &[f64], rows: &[usize]) -> Vec<f64> {
        let places = rows
            .iter()
            .flat_map(|row| (0..self.outputs).map(move |output| output * self.rows + row));
        places.map(|own| scores[own] - self.baseline[own]).collect()
    }

    /// One output by itself. A class of a softmax is then a logistic answer, whose score is its own less
    /// the [`log_sum`] of the other classes'.
    pub fn of_output(&self, output: usize) -> Self {
        let own = output * self.rows..(output + 1) * self.rows;
        Self {
            kind: if self.kind == Kind::Softmax { Kind::Logistic } else { self.kind },
            outputs: 1,
            rows: self.rows,
            weights: self.weights.clone(),
            targets: self.targets[own.clone()].to_vec(),
            baseline: self.baseline[own].to_vec(),
        }
    }

    /// The [`log_sum`] of a row's scores.
    pub fn normaliser(&self, scores: &[f64], row: usize) -> f64 {
        log_sum(scores[row..].iter().step_by(self.rows).copied())
    }

    /// Writes the expected value of each target.
    pub fn means(&self, scores: &[f64], means: &mut Vec<f64>) {
        means.clear();
        match self.kind {
            Kind::Gaussian => means.extend(scores),
            Kind::Logistic => means.extend(scores.iter().map(|&own| sigmoid(own))),
            Kind::Tweedie(_) => {
                means.extend(scores.iter().map(|own| exp(own.clamp(-LONGEST_LOG, LONGEST_LOG))))
            }
            Kind::Softmax => {
                let mut tops = vec![f64::MIN; self.rows];
                for own in scores.chunks(self.rows) {
                    tops.iter_mut().zip(own).for_each(|(top, own)| *top = top.max(*own));
                }
                let mut totals = vec![0.0; self.rows];
                for own in scores.chunks(self.rows) {
                    means.extend(own.iter().zip(&tops).map(|(own, top)| exp(own - top)));
                    totals
                        .iter_mut()
                        .zip(&means[means.len() - self.rows..])
                        .for_each(|(total, own)| *total += own);
                }
                for own in means.chunks_mut(self.rows) {
                    own.iter_mut().zip(&totals).for_each(|(own, total)| *own /= total);
                }
            }
        }
    }

    /// Writes the slopes at some `means`, under any `weights`.
    pub fn slopes(&self, means: &[f64], weights: &[f64], slopes: &mut Slopes) {
        slopes.clear();
        for (means, targets) in means.chunks(self.rows).zip(self.targets.chunks(self.rows)) {
            let rows = means.iter().zip(targets).zip(weights);
            match self.kind {
                Kind::Gaussian => slopes.extend(
                    rows.map(|((mean, target), &weight)| [weight * (mean - target), weight]),
                ),
                Kind::Logistic | Kind::Softmax => {
                    slopes.extend(rows.map(|((mean, target), weight)| {
                        [weight * (mean - target), weight * mean * (1.0 - mean)]
                    }));
                }
                Kind::Tweedie(power) => slopes.extend(rows.map(|((&mean, target), weight)| {
                    let scale = weight * exp((1.0 - power) * ln(mean));
                    [
                        scale * (mean - target),
                        scale * ((power - 1.0) * target + (2.0 - power) * mean),
                    ]
                })),
            }
        }
    }

    pub fn slopes_at(&self, scores: &[f64]) -> Slopes {
        let (mut means, mut slopes) = Default::default();
        self.means(scores, &mut means);
        self.slopes(&means, &self.weights, &mut slopes);
        slopes
    }

    /// Half the deviance of all rows.
    pub fn loss(&self, scores: &[f64]) -> f64 {
        self.loss_of(scores, 0..self.rows)
    }

    pub fn loss_of(&self, scores: &[f64], rows: impl Iterator<Item = usize>) -> f64 {
        let of_cell = |score: f64, target: f64| match self.kind {
            Kind::Gaussian => 0.5 * (score - target) * (score - target),
            Kind::Logistic => score.max(0.0) + ln(1.0 + exp(-score.abs())) - target * score,
            Kind::Softmax => -target * score,
            Kind::Tweedie(power) => {
                let mean = exp(score.clamp(-LONGEST_LOG, LONGEST_LOG));
                0.5 * tabmill_learn::LogLink { power, has_exposure: false }.deviance(mean, target)
            }
        };
        let of_row = |row: usize| {
            let cells = (row..scores.len())
                .step_by(self.rows)
                .map(|own| of_cell(scores[own], self.targets[own]));
            let shared =
                if self.kind == Kind::Softmax { self.normaliser(scores, row) } else { 0.0 };
            self.weights[row] * (shared + cells.sum::<f64>())
        };
        rows.map(of_row).sum()
    }
}
