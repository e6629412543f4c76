//! Survival analysis of right-censored durations: likelihoods, concordance and survival curves.

pub(crate) mod aft;
mod cox;

pub(crate) use cox::RiskSets;
use tabmill_base::math::{exp, ln, sigmoid};

use crate::{Labels, Objective, Target};

/// A time counts as reaching a duration that it misses only by single-precision rounding.
const TIME_TOLERANCE: f64 = f32::EPSILON as f64;
/// Below this, a Taylor series is more accurate than a difference of exponentials.
const SMALL_HAZARD: f64 = 1e-3;

/// `x / (exp(x) - 1)`, for `x` from 0 to infinity.
fn over_expm1(x: f64) -> f64 {
    let x = x.min(600.0);
    if x < SMALL_HAZARD { 1.0 - x / 2.0 + x * x / 12.0 } else { x / (exp(x) - 1.0) }
}

/// `ln(1 - exp(-x))`: the log probability of an event under the cumulative hazard `x`.
fn log_failure(x: f64) -> f64 {
    if x < SMALL_HAZARD { ln(x) - x / 2.0 + x * x / 24.0 } else { ln(1.0 - exp(-x)) }
}

/// The root of an increasing `function` between `low` and `high`, by bisection.
fn bisect(mut low: f64, mut high: f64, steps: usize, function: impl Fn(f64) -> f64) -> f64 {
    for _ in 0..steps {
        let middle = low.midpoint(high);
        if function(middle) < 0.0 {
            low = middle;
        } else {
            high = middle;
        }
    }
    low.midpoint(high)
}

impl Target {
    /// Fits what a survival curve needs besides the score: the baseline hazard, or the AFT scale.
    ///
    /// `scores` include the baseline, and belong to a `sample` of the rows of `labels`.
    /// `is_held_out` says that the model which gave them was not trained on those rows.
    pub fn fit_survival_curve(
        &mut self,
        labels: &Labels,
        sample: &Labels,
        scores: &[f64],
        is_held_out: bool,
    ) {
        match &mut self.loss {
            Objective::Cox { hazard, slope } => {
                // The user's baseline is part of the score and must not be rescaled by a slope.
                *slope = (is_held_out && sample.baseline.is_absent())
                    .then(|| RiskSets::new(sample).best_slope(sample, scores));
                let scores: Vec<f64> =
                    scores.iter().map(|score| slope.unwrap_or(1.0) * score).collect();
                *hazard = RiskSets::new(labels).baseline_hazard(labels, sample, &scores);
            }
            Objective::Aft { scale, periods, shifts } => {
                let rows = sample.sample_rows(0..sample.rows());
                let scores = sample
                    .shard
                    .gather_in_order(&rows, rows.iter().map(|&row| scores[row]).collect());
                let sample = sample.gather(&rows);
                *scale = aft::best_scale(&sample, periods, |_| |row| scores[row]);
                let labels = labels.sample(0..labels.rows());
                *shifts = aft::shifts(&labels, &sample, &scores, *scale, periods);
            }
            _ => {}
        }
    }

    /// The probability that a row with this score has no event up to `time`, or `None` if the task
    /// is not survival.
    pub fn survival_probability(&self, score: f64, time: f64) -> Option<f64> {
        let is_reached = |duration: f64| duration <= time * (1.0 + TIME_TOLERANCE);
        match &self.loss {
            Objective::Cox { hazard, slope } => {
                let last = hazard[..hazard.partition_point(|step| is_reached(step[0]))].last();
                Some(last.map_or(1.0, |step| exp(-exp(step[1] + slope.unwrap_or(1.0) * score))))
            }
            Objective::Aft { scale, periods, shifts } => {
                // Events are observed only at the end of a period, so the curve is a step function.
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
