//! Losses and their first two derivatives.
//!
//! Scores and derivatives of several outputs lie output after output, each with one entry a row.

mod joint;
mod single;
mod softmax;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use joint::{CustomLoss, Joint};
use tabmill_base::{OrderFreeSum, Simd};

use self::single::{LONGEST_LOG_ODDS_STEP, LONGEST_LOG_STEP, Single, log_share};
use crate::{Objective, Target, Task, Truth};

/// An objective, prepared for the scale of some targets.
#[derive(Clone, Debug)]
pub struct Loss {
    /// One for each output.
    singles: Vec<Single>,
    form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Separate,
    Softmax,
    /// It only compares rows, so adding a constant changes nothing. See [`Joint`].
    Relative,
    Custom {
        is_softmax: bool,
    },
}

/// The greatest magnitudes among some derivatives.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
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
    pub fn of(derivatives: &[[f32; 2]]) -> Self {
        let mut gradient = 0;
        let mut hessian = 0;
        for pair in derivatives {
            gradient = pair[0].abs().to_bits().max(gradient);
            hessian = pair[1].to_bits().max(hessian);
        }
        Self { gradient: f32::from_bits(gradient), hessian: f32::from_bits(hessian) }
    }
}

impl Loss {
    /// The loss of a target.
    pub fn of(target: &Target, truth: &Truth) -> Self {
        let is_softmax = target.task == Task::Multiclass;
        let form = match target.loss {
            Objective::LogLoss if is_softmax => Form::Softmax,
            Objective::Lambdamart | Objective::Pairwise | Objective::Cox { .. } => Form::Relative,
            Objective::Custom => Form::Custom { is_softmax },
            _ => Form::Separate,
        };
        let singles = (0..target.outputs()).map(|output| Single::of(target, truth, output));
        Self { singles: singles.collect(), form }
    }

    /// Scores for each row.
    pub fn outputs(&self) -> usize {
        self.singles.len()
    }

    /// The constant scores to start from on `rows`.
    pub fn base_scores(
        &self,
        truth: &Truth,
        rows: impl Iterator<Item = usize> + Clone,
    ) -> Vec<f64> {
        let is_softmax = matches!(self.form, Form::Softmax | Form::Custom { is_softmax: true });
        if self.form == Form::Relative || (is_softmax && !truth.baseline.is_absent()) {
            return vec![0.0; self.outputs()];
        }
        if !is_softmax {
            let base = |(output, single): (usize, &Single)| {
                let targets = truth.of_output(output);
                let rows = rows.clone().filter(|&row| !targets[row].is_nan());
                let has_rows =
                    truth.further.is_empty() || truth.shard.any(rows.clone().next().is_some());
                if has_rows { single.base_score(truth, output, rows) } else { 0.0 }
            };
            return self.singles.iter().enumerate().map(base).collect();
        }
        let mut sums = vec![OrderFreeSum::default(); self.outputs()];
        rows.for_each(|row| sums[truth.targets[row] as usize].add(truth.weight(row)));
        let sums = truth.shard.values(sums);
        let total: f64 = sums.iter().sum();
        sums.iter().map(|sum| log_share(sum / total)).collect()
    }

    /// How much of an output's score its derivatives take as one.
    pub fn unit(&self, output: usize) -> f64 {
        if self.form == Form::Separate { self.singles[output].unit() } else { 1.0 }
    }

    /// The change of an output's score for a Newton step. It keeps the order of steps.
    pub fn change(&self, output: usize, step: f64) -> f64 {
        let longest = match self.form {
            Form::Softmax => LONGEST_LOG_ODDS_STEP,
            Form::Relative => LONGEST_LOG_STEP,
            Form::Separate | Form::Custom { .. } => self.singles[output].longest_step(),
        };
        step.clamp(-longest, longest) * self.unit(output)
    }

    /// If an output has no Newton step, the quantile of the residuals to take in its place.
    pub fn quantile(&self, output: usize) -> Option<f64> {
        if let Single::Pinball { level } = self.singles[output] { Some(level) } else { None }
    }

    /// Whether an output's gradient is its error as a share of the targets' range.
    pub fn is_squared(&self, output: usize) -> bool {
        self.form == Form::Separate && matches!(self.singles[output], Single::Squared { .. })
    }

    /// Writes the weighted gradients and hessians of the rows `span` of `truth`, and returns each
    /// output's peaks. A loss that has a [`Joint`] is left to that.
    pub fn derivatives(
        &self,
        simd: Simd,
        scores: &[f64],
        (truth, span): (&Truth, Range<usize>),
        weights: &[f32],
        out: &mut [[f32; 2]],
    ) -> Vec<Peaks> {
        let mut peaks = vec![Peaks::default(); self.outputs()];
        let rows = span.len();
        let events = truth.events.get(span.clone()).unwrap_or_default();
        simd.run(
            #[inline(always)]
            || {
                if self.form == Form::Softmax {
                    softmax::derivatives(
                        self.outputs(),
                        scores,
                        &truth.targets[span.clone()],
                        weights,
                        out,
                    );
                }
                for (output, (scores, out)) in
                    scores.chunks(rows).zip(out.chunks_mut(rows)).enumerate()
                {
                    if self.form == Form::Separate {
                        let targets = &truth.of_output(output)[span.clone()];
                        self.singles[output].derivatives(scores, (targets, events), weights, out);
                        if !truth.further.is_empty() {
                            let missing =
                                out.iter_mut().zip(targets).filter(|(_, target)| target.is_nan());
                            missing.for_each(|(derivatives, _)| *derivatives = [0.0; 2]);
                        }
                    }
                    peaks[output] = Peaks::of(out);
                }
            },
        );
        peaks
    }
}
