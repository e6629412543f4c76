//! The log-logistic accelerated failure time model.
//!
//! If many durations are tied, as whole years are, they are treated as interval censored: an event
//! that is recorded at the end of a period happened at some time during that period.

use tabmill_base::math::{exp, ln, sigmoid};

use super::{bisect, log_failure, over_expm1};
use crate::Labels;

/// The interval in which the logarithm of the scale is searched for.
const LOG_SCALE_BOUNDS: [f64; 2] = [-5.0, 4.0];
/// With more periods, they are so short that durations can be treated as exact.
const MAX_PERIODS: usize = 4096;
const MIN_EVENTS_PER_PERIOD: usize = 2;
/// With more periods, each has too few events to correct the survival curve by.
const MAX_SHIFTED_PERIODS: usize = 64;
/// This many scales from the median, the survival probability is practically 0 or 1.
const TAIL_SCALES: f64 = 20.0;

/// The sorted distinct event times if many are tied, and otherwise none.
pub(crate) fn periods(labels: &Labels) -> Vec<f64> {
    let ended = (0..labels.rows()).filter(|&row| labels.events[row]);
    let mut times: Vec<f64> = ended.map(|row| labels.targets[row]).collect();
    let events = times.len();
    times.sort_unstable_by(f64::total_cmp);
    times.dedup();
    if times.len() <= MAX_PERIODS.min(events / MIN_EVENTS_PER_PERIOD) { times } else { Vec::new() }
}

/// The interval that a log duration is known to lie in. The ends are equal for an exact duration,
/// and one is infinite for a censored duration.
#[derive(Clone, Copy)]
pub(crate) struct Interval {
    low: f64,
    high: f64,
}

impl Interval {
    #[inline(always)]
    pub fn new(duration: f64, event: bool, periods: &[f64]) -> Self {
        let log = ln(duration);
        if !event {
            return Self { low: log, high: f64::INFINITY };
        }
        let low = match periods.binary_search_by(|end| end.total_cmp(&duration)) {
            Ok(0) => f64::NEG_INFINITY,
            Ok(period) => ln(periods[period - 1]),
            Err(_) => log,
        };
        Self { low, high: log }
    }

    pub fn of_row(labels: &Labels, row: usize, periods: &[f64]) -> Self {
        Self::new(labels.targets[row], labels.events[row], periods)
    }

    /// The distance of each end from the median that `score` predicts, in units of `scale`.
    #[inline(always)]
    fn standardised(self, score: f64, scale: f64) -> [f64; 2] {
        [(self.low + score) / scale, (self.high + score) / scale]
    }

    /// The negative log probability of the interval, or the negative log density if it is exact.
    pub fn loss(self, score: f64, scale: f64) -> f64 {
        let softplus = |z: f64| z.max(0.0) + ln(1.0 + exp(-z.abs()));
        let [low, high] = self.standardised(score, scale);
        let width = (self.high - self.low) / scale;
        softplus(low) + softplus(-high) + if width > 0.0 { -log_failure(width) } else { ln(scale) }
    }

    /// The gradient and hessian of the loss, with respect to the score in units of `scale`.
    #[inline(always)]
    pub fn derivatives(self, score: f64, scale: f64) -> [f64; 2] {
        let [low, high] = self.standardised(score, scale).map(sigmoid);
        [low - (1.0 - high), low * (1.0 - low) + high * (1.0 - high)]
    }

    /// The derivative of the loss with respect to the logarithm of the scale.
    fn scale_gradient(self, score: f64, scale: f64) -> f64 {
        let tail = |z: f64| if z.is_finite() { z * sigmoid(z) } else { 0.0 };
        let [low, high] = self.standardised(score, scale);
        over_expm1((self.high - self.low) / scale) - tail(low) - tail(-high)
    }
}

fn intervals(labels: &Labels, periods: &[f64]) -> Vec<Interval> {
    (0..labels.rows()).map(|row| Interval::of_row(labels, row, periods)).collect()
}

/// The constant to add to the baseline that minimises the loss.
pub(crate) fn best_shift(labels: &Labels, scale: f64, periods: &[f64]) -> f64 {
    let logs =
        || (0..labels.rows()).map(|row| ln(labels.targets[row]) + labels.baseline.at(row, 0));
    let [min_log, max_log] = [f64::min, f64::max].map(|pick| logs().reduce(pick).unwrap_or(0.0));
    let intervals = intervals(labels, periods);
    bisect(-max_log - 10.0 * scale, -min_log + 10.0 * scale, 30, |shift| {
        let gradient = |(row, interval): (usize, &Interval)| {
            labels.weight(row) * interval.derivatives(shift + labels.baseline.at(row, 0), scale)[0]
        };
        intervals.iter().enumerate().map(gradient).sum()
    })
}

/// The scale that minimises the loss. Given a scale, `scores` returns a function from row to score.
pub(super) fn best_scale<F: Fn(usize) -> f64>(
    labels: &Labels,
    periods: &[f64],
    scores: impl Fn(f64) -> F,
) -> f64 {
    let intervals = intervals(labels, periods);
    let [low, high] = LOG_SCALE_BOUNDS;
    exp(bisect(low, high, 16, |log_scale| {
        let scale = exp(log_scale);
        let score = scores(scale);
        let gradient = |(row, interval): (usize, &Interval)| {
            labels.weight(row) * interval.scale_gradient(score(row), scale)
        };
        intervals.iter().enumerate().map(gradient).sum()
    }))
}

/// The best scale for a model that has only the baseline and an intercept.
pub(crate) fn initial_scale(labels: &Labels, periods: &[f64]) -> f64 {
    best_scale(labels, periods, |scale| {
        let shift = best_shift(labels, scale, periods);
        move |row| shift + labels.baseline.at(row, 0)
    })
}

/// Calibrates the survival curve. For each period, finds the shift of its log end time at which the
/// expected event rate among the at-risk rows of `sample` equals the observed rate in `labels`.
pub(super) fn shifts(
    labels: &Labels,
    sample: &Labels,
    scores: &[f64],
    scale: f64,
    periods: &[f64],
) -> Vec<f64> {
    if periods.len() > MAX_SHIFTED_PERIODS {
        return Vec::new();
    }
    let [lowest, highest] =
        [f64::min, f64::max].map(|pick| scores.iter().copied().reduce(pick).unwrap_or(0.0));
    let longest = sample.targets.iter().copied().fold(0.0, f64::max);
    let survival = |row: usize, log_time: f64| sigmoid(-(log_time + scores[row]) / scale);
    // The end of the previous period, and its shifted logarithm.
    let mut start = 0.0;
    let mut log_start = -highest - TAIL_SCALES * scale;
    let shift = |&end: &f64| {
        let mut ended = 0.0;
        let mut at_risk = f64::MIN_POSITIVE;
        for (row, &duration) in labels.targets.iter().enumerate() {
            let has_ended = labels.events[row] && start < duration && duration <= end;
            ended += labels.weight(row) * f64::from(has_ended);
            at_risk += labels.weight(row) * f64::from(has_ended || duration >= end);
        }
        let rows = (0..sample.rows()).filter(|&row| sample.targets[row] >= end.min(longest));
        let before: Vec<(usize, f64)> = rows.map(|row| (row, survival(row, log_start))).collect();
        let excess = |log_time: f64| {
            let row_excess = |&(row, before): &(usize, f64)| {
                sample.weight(row) * (1.0 - survival(row, log_time) / before - ended / at_risk)
            };
            before.iter().map(row_excess).sum()
        };
        log_start = bisect(log_start, log_start.max(-lowest) + TAIL_SCALES * scale, 30, excess);
        start = end;
        log_start - ln(end)
    };
    periods.iter().map(shift).collect()
}
