//! Durations of which some were cut short: their likelihoods, concordance and survival curves.

pub(crate) mod aft;
mod cox;

pub(crate) use cox::RiskSets;
use tabmill_base::math::{exp, ln, sigmoid};

use crate::{Objective, Target, Truth};

/// A time reaches a duration that it misses only by rounding, even in single precision.
const TIME_TOLERANCE: f64 = f32::EPSILON as f64;
/// Below this, a series is more exact than a difference of exponentials.
const SMALL_HAZARD: f64 = 1e-3;

/// `x / (exp(x) - 1)`, for `x` from 0 to infinity.
fn over_expm1(x: f64) -> f64 {
    let x = x.min(600.0);
    if x < SMALL_HAZARD { 1.0 - x / 2.0 + x * x / 12.0 } else { x / (exp(x) - 1.0) }
}

/// `ln(1 - exp(-x))`: the logarithm of the probability of ending under a cumulative hazard.
fn log_failure(x: f64) -> f64 {
    if x < SMALL_HAZARD { ln(x) - x / 2.0 + x * x / 24.0 } else { ln(1.0 - exp(-x)) }
}

/// Where a rising function passes zero.
fn root([mut low, mut high]: [f64; 2], steps: usize, of: impl Fn(f64) -> f64) -> f64 {
    for _ in 0..steps {
        let middle = low.midpoint(high);
        *(if of(middle) < 0.0 { &mut low } else { &mut high }) = middle;
    }
    low.midpoint(high)
}

impl Target {
    /// Fits what a survival curve needs besides the score. The `scores`, with their baseline, are
    /// those of a `sample` of the rows of `truth`; `is_held_out` if their model has not learned from them.
    pub fn fit_curve(&mut self, truth: &Truth, sample: &Truth, scores: &[f64], is_held_out: bool) {
        match &mut self.loss {
            Objective::Cox { hazard, slope } => {
                // A baseline is part of the score, and is to count as it was given.
                *slope = (is_held_out && sample.baseline.is_absent())
                    .then(|| RiskSets::new(sample).best_slope(sample, scores));
                let scores: Vec<f64> =
                    scores.iter().map(|score| slope.unwrap_or(1.0) * score).collect();
                *hazard = RiskSets::new(truth).baseline_hazard(truth, sample, &scores);
            }
            Objective::Aft { scale, periods, shifts } => {
                let rows = sample.sampled(0..sample.rows());
                let scores =
                    sample.shard.in_order(&rows, rows.iter().map(|&row| scores[row]).collect());
                let sample = sample.gathered(&rows);
                *scale = aft::best_scale(&sample, periods, |_| |row| scores[row]);
                let truth = truth.sample(0..truth.rows());
                *shifts = aft::shifts(&truth, &sample, &scores, *scale, periods);
            }
            _ => {}
        }
    }

    /// The probability that a row of this score has no event up to `time`; `None` for another task.
    pub fn survival(&self, score: f64, time: f64) -> Option<f64> {
        let is_reached = |duration: f64| duration <= time * (1.0 + TIME_TOLERANCE);
        match &self.loss {
            Objective::Cox { hazard, slope } => {
                let last = hazard[..hazard.partition_point(|step| is_reached(step[0]))].last();
                Some(last.map_or(1.0, |step| exp(-exp(step[1] + slope.unwrap_or(1.0) * score))))
            }
            Objective::Aft { scale, periods, shifts } => {
                // Events are seen only when a period ends.
                let ended = periods.partition_point(|&end| is_reached(end));
                let time = match periods[..ended].last() {
                    _ if ended == periods.len() => time,
                    end => end.copied().unwrap_or(0.0),
                };
                if time < f64::MIN_POSITIVE {
                    return Some(1.0);
                }
                let shift = shifts.get(ended.wrapping_sub(1)).unwrap_or(&0.0);
                Some(sigmoid(-(ln(time) + shift + score) / scale))
            }
            _ => None,
        }
    }
}
