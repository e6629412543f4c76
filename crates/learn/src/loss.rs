//! Losses and their first two derivatives.
//!
//! Scores and derivatives of several outputs lie output after output, each with one entry a row.

use tabmill_base::math::{exp, exponent_above, ln, power_of_two, sigmoid};
use tabmill_base::{OrderFreeSum, Simd};

use crate::{LogLink, Target, Task, Truth};

/// Where a sure model is wrong the hessian is tiny, and an unbounded Newton step would be huge.
const LONGEST_LOG_ODDS_STEP: f64 = 20.0;
/// The same where a mean is far below a count, or far above an amount.
const LONGEST_LOG_STEP: f64 = 3.0;

/// What training minimises.
#[derive(Clone, Copy, Debug)]
pub enum Loss {
    /// Half the squared error.
    Squared {
        /// A power of two near the targets' range. Errors are measured in it, so that they fit f32.
        unit: f64,
    },
    /// Of counts and amounts.
    Tweedie {
        /// Its power.
        link: LogLink,
        /// The logarithm of the mean target. Targets are measured in that mean, so that their unit
        /// decides neither how strong a penalty is nor whether they fit f32.
        shift: f64,
    },
    /// Log loss of two classes, from one score.
    Logistic,
    /// Log loss from one score for each class.
    Softmax {
        /// The number of classes.
        classes: usize,
    },
}

/// The greatest magnitudes among some derivatives.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Peaks {
    /// Of the gradients.
    pub gradient: f32,
    /// Of the hessians.
    pub hessian: f32,
}

impl Peaks {
    /// The peaks of both sets together.
    pub fn merge(self, other: Self) -> Self {
        Self {
            gradient: self.gradient.max(other.gradient),
            hessian: self.hessian.max(other.hessian),
        }
    }

    /// Bit patterns order like magnitudes, and unlike floats their maximum vectorises.
    #[inline(always)]
    fn of(derivatives: &[[f32; 2]]) -> Self {
        let (mut gradient, mut hessian) = (0, 0);
        for pair in derivatives {
            gradient = pair[0].abs().to_bits().max(gradient);
            hessian = pair[1].to_bits().max(hessian);
        }
        Self { gradient: f32::from_bits(gradient), hessian: f32::from_bits(hessian) }
    }
}

impl Loss {
    /// The usual loss for a target.
    pub fn of(target: &Target, truth: &Truth) -> Self {
        if let Some(link) = target.link {
            let rows = 0..truth.targets.len();
            let total =
                OrderFreeSum::of(rows.clone().map(|row| truth.weight(row) * truth.targets[row]));
            let mean = total / OrderFreeSum::of(rows.map(|row| truth.weight(row)));
            return Self::Tweedie { link, shift: ln(mean.max(f64::MIN_POSITIVE)) };
        }
        match target.task {
            Task::Binary => Self::Logistic,
            Task::Multiclass => Self::Softmax { classes: target.classes.len() },
            Task::Regression => {
                let distance = |row: usize| (truth.residual(row) - truth.residual(0)).abs();
                let range = (0..truth.targets.len()).map(distance).fold(0.0, f64::max);
                let largest = truth.targets[0].abs() * f64::EPSILON;
                Self::Squared { unit: power_of_two(exponent_above(range.max(largest))) }
            }
        }
    }

    /// Scores for each row.
    pub fn outputs(self) -> usize {
        if let Self::Softmax { classes } = self { classes } else { 1 }
    }

    /// The constant scores with the least loss on `rows`. Classes that have a baseline start at it.
    pub fn base_scores(self, truth: &Truth, rows: impl Iterator<Item = usize> + Clone) -> Vec<f64> {
        if let Self::Tweedie { link, .. } = self {
            return vec![link.best_score(truth, rows)];
        }
        if let Self::Squared { .. } = self {
            // Relative to one target, so that a constant target is met exactly.
            let origin = rows.clone().next().map_or(0.0, |row| truth.residual(row));
            let moment = rows.clone().map(|row| truth.weight(row) * (truth.residual(row) - origin));
            let weight = OrderFreeSum::of(rows.map(|row| truth.weight(row)));
            return vec![origin + OrderFreeSum::of(moment) / weight];
        }
        if !truth.baseline.is_absent() {
            return vec![0.0; self.outputs()];
        }
        let mut sums = vec![OrderFreeSum::default(); self.outputs().max(2)];
        rows.for_each(|row| sums[truth.targets[row] as usize].add(truth.weight(row)));
        let total: f64 = sums.iter().map(OrderFreeSum::value).sum();
        let logs: Vec<f64> = sums.iter().map(|sum| ln((sum.value() / total).max(1e-15))).collect();
        if let Self::Logistic = self { vec![logs[1] - logs[0]] } else { logs }
    }

    /// The change of score for a Newton step. It keeps the order of steps.
    pub fn change(self, step: f64) -> f64 {
        match self {
            Self::Squared { unit } => step * unit,
            Self::Tweedie { .. } => step.clamp(-LONGEST_LOG_STEP, LONGEST_LOG_STEP),
            _ => step.clamp(-LONGEST_LOG_ODDS_STEP, LONGEST_LOG_ODDS_STEP),
        }
    }

    /// The loss of one row, given its score for each output.
    #[inline]
    pub fn of_row(self, score: impl Fn(usize) -> f64, target: f64) -> f64 {
        match self {
            Self::Squared { unit } => {
                let error = (score(0) - target) / unit;
                0.5 * error * error
            }
            Self::Tweedie { link, shift } => link.loss(score(0) - shift, target * exp(-shift)),
            Self::Logistic => ln(1.0 + exp(score(0) * (1.0 - 2.0 * target))),
            Self::Softmax { classes } => {
                let own = score(target as usize);
                ln((0..classes).map(|class| exp(score(class) - own)).sum())
            }
        }
    }

    /// Writes each row's weighted gradient and hessian, and returns each output's peaks.
    pub fn derivatives(
        self,
        simd: Simd,
        scores: &[f64],
        targets: &[f64],
        weights: &[f32],
        out: &mut [[f32; 2]],
    ) -> Vec<Peaks> {
        let mut peaks = vec![Peaks::default(); self.outputs()];
        simd.run(
            #[inline(always)]
            || {
                let rows = out.iter_mut().zip(scores).zip(targets).zip(weights);
                match self {
                    Self::Squared { unit } => {
                        let per_unit = 1.0 / unit;
                        for (((out, score), target), &weight) in rows {
                            *out = [((score - target) * per_unit) as f32 * weight, weight];
                        }
                    }
                    Self::Tweedie { link, shift } => {
                        let per_unit = exp(-shift);
                        for (((out, score), target), &weight) in rows {
                            let [gradient, hessian] =
                                link.derivatives(score - shift, target * per_unit);
                            *out = [gradient as f32 * weight, hessian as f32 * weight];
                        }
                    }
                    Self::Logistic => {
                        for (((out, &score), &target), &weight) in rows {
                            *out = of_probability(sigmoid(score), target, 1.0, weight);
                        }
                    }
                    Self::Softmax { classes } => softmax(classes, scores, targets, weights, out),
                }
                for (peaks, out) in peaks.iter_mut().zip(out.chunks(targets.len())) {
                    *peaks = Peaks::of(out);
                }
            },
        );
        peaks
    }
}

#[inline(always)]
fn of_probability(probability: f64, target: f64, damping: f64, weight: f32) -> [f32; 2] {
    let hessian = probability * (1.0 - probability) * damping;
    [(probability - target) as f32 * weight, hessian as f32 * weight]
}

#[inline(always)]
fn softmax(classes: usize, scores: &[f64], targets: &[f64], weights: &[f32], out: &mut [[f32; 2]]) {
    const CHUNK: usize = 256;
    // All classes step at once, so each takes a shorter step (Friedman 2001, algorithm 6).
    let damping = classes as f64 / (classes - 1) as f64;
    for start in (0..targets.len()).step_by(CHUNK) {
        let rows = CHUNK.min(targets.len() - start);
        let of_class =
            |class: usize| class * targets.len() + start..class * targets.len() + start + rows;
        let (mut tops, mut totals) = ([f64::MIN; CHUNK], [0.0; CHUNK]);
        for class in 0..classes {
            for (top, &score) in tops.iter_mut().zip(&scores[of_class(class)]) {
                *top = if score > *top { score } else { *top };
            }
        }
        for class in 0..classes {
            let cells = out[of_class(class)].iter_mut().zip(&scores[of_class(class)]);
            for (((out, score), top), total) in cells.zip(&tops).zip(&mut totals) {
                *out = [exp(score - top) as f32, 0.0];
                *total += f64::from(out[0]);
            }
        }
        for class in 0..classes {
            let cells = out[of_class(class)].iter_mut().zip(&totals).zip(&targets[start..]);
            for (((out, total), &target), &weight) in cells.zip(&weights[start..]) {
                let is_own = f64::from(target == class as f64);
                *out = of_probability(f64::from(out[0]) / total, is_own, damping, weight);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROWS: usize = 301;
    const LOSSES: [Loss; 6] = [
        Loss::Squared { unit: 1.0 },
        Loss::Logistic,
        Loss::Softmax { classes: 3 },
        tweedie(1.0),
        tweedie(1.3),
        tweedie(2.0),
    ];

    const fn tweedie(power: f64) -> Loss {
        Loss::Tweedie { link: LogLink { power, has_exposure: false }, shift: 1.5 }
    }

    fn inputs(loss: Loss) -> (Vec<f64>, Vec<f64>, Vec<f32>) {
        let scores = (0..ROWS * loss.outputs()).map(|i| 4.0 * (i as f64).sin()).collect();
        let targets = (0..ROWS).map(|row| (row % loss.outputs().max(2)) as f64).collect();
        (scores, targets, (0..ROWS).map(|row| (row % 5) as f32).collect())
    }

    fn derivatives(loss: Loss, simd: Simd) -> (Vec<[f32; 2]>, Vec<Peaks>) {
        let (scores, targets, weights) = inputs(loss);
        let mut out = vec![[0.0; 2]; scores.len()];
        let peaks = loss.derivatives(simd, &scores, &targets, &weights, &mut out);
        (out, peaks)
    }

    #[test]
    fn derivatives_match_finite_differences() {
        const STEP: f64 = 1e-4;
        for loss in LOSSES {
            let (scores, targets, weights) = inputs(loss);
            let damping = if loss.outputs() == 3 { 1.5 } else { 1.0 };
            for (cell, [gradient, hessian]) in
                derivatives(loss, Simd::PORTABLE).0.into_iter().enumerate()
            {
                let (output, row) = (cell / ROWS, cell % ROWS);
                let at = |shift: f64| {
                    let score =
                        |k: usize| scores[k * ROWS + row] + if k == output { shift } else { 0.0 };
                    loss.of_row(score, targets[row]) * f64::from(weights[row])
                };
                let curvature = (at(STEP) - 2.0 * at(0.0) + at(-STEP)) / (STEP * STEP);
                let slope = (at(STEP) - at(-STEP)) / (2.0 * STEP);
                // A gamma's gradient reaches hundreds here, where f32 rounds by more.
                let tolerance = (2e-7 * slope.abs()).max(1e-5);
                assert!((f64::from(gradient) - slope).abs() < tolerance, "{loss:?}");
                assert!((f64::from(hessian) - damping * curvature).abs() < 1e-4, "{loss:?}");
            }
        }
    }

    #[test]
    fn every_simd_level_gives_the_portable_bits_and_the_true_peaks() {
        for loss in LOSSES {
            let (plain, peaks) = derivatives(loss, Simd::PORTABLE);
            let largest = plain[..ROWS].iter().map(|pair| pair[0].abs()).fold(0.0, f32::max);
            assert_eq!(peaks[0].gradient, largest);
            for simd in Simd::supported() {
                assert_eq!(derivatives(loss, simd), (plain.clone(), peaks.clone()));
            }
        }
    }
}
