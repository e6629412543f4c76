//! Log-logistic durations.
//!
//! Where many are tied they are taken as ends of `periods`, as whole years are: an event at the end
//! of one happened at some time since the end of the one before.

use tabmill_base::math::{exp, ln, sigmoid};

use super::{log_failure, over_expm1, root};
use crate::Truth;

/// Of the logarithm of the scale.
const LOG_SCALES: [f64; 2] = [-5.0, 4.0];
/// More are so short that it does not matter when in one an event happened.
const MAX_PERIODS: usize = 4096;
const MIN_EVENTS_PER_PERIOD: usize = 2;
/// With more, each has too few events to correct the curve by.
const MAX_SHIFTED_PERIODS: usize = 64;
/// So many scales from the median, a curve is 0 or 1.
const FAR: f64 = 20.0;

/// The distinct durations of the events if many are tied, and else none.
pub(crate) fn periods(truth: &Truth) -> Vec<f64> {
    let ended = (0..truth.rows()).filter(|&row| truth.events[row]);
    let mut times: Vec<f64> = ended.map(|row| truth.targets[row]).collect();
    let events = times.len();
    times.sort_unstable_by(f64::total_cmp);
    times.dedup();
    if times.len() <= MAX_PERIODS.min(events / MIN_EVENTS_PER_PERIOD) { times } else { Vec::new() }
}

/// What is known of the logarithm of a duration. The ends are equal if it is exact, and infinite if open.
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

    pub fn of_row(truth: &Truth, row: usize, periods: &[f64]) -> Self {
        Self::new(truth.targets[row], truth.events[row], periods)
    }

    /// The ends' distances from the median of a `score`, in scales.
    #[inline(always)]
    fn standardised(self, score: f64, scale: f64) -> [f64; 2] {
        [(self.low + score) / scale, (self.high + score) / scale]
    }

    /// Minus the logarithm of its probability, or of its density if it is exact.
    pub fn loss(self, score: f64, scale: f64) -> f64 {
        let softplus = |z: f64| z.max(0.0) + ln(1.0 + exp(-z.abs()));
        let [low, high] = self.standardised(score, scale);
        let width = (self.high - self.low) / scale;
        softplus(low) + softplus(-high) + if width > 0.0 { -log_failure(width) } else { ln(scale) }
    }

    /// Those of the loss, with respect to the score in scales.
    #[inline(always)]
    pub fn derivatives(self, score: f64, scale: f64) -> [f64; 2] {
        let [low, high] = self.standardised(score, scale).map(sigmoid);
        [low - (1.0 - high), low * (1.0 - low) + high * (1.0 - high)]
    }

    /// The slope of the loss in the logarithm of the scale.
    fn scale_slope(self, score: f64, scale: f64) -> f64 {
        let pull = |z: f64| if z.is_finite() { z * sigmoid(z) } else { 0.0 };
        let [low, high] = self.standardised(score, scale);
        over_expm1((self.high - self.low) / scale) - pull(low) - pull(-high)
    }
}

fn intervals(truth: &Truth, periods: &[f64]) -> Vec<Interval> {
    (0..truth.rows()).map(|row| Interval::of_row(truth, row, periods)).collect()
}

/// The constant to add to the baseline that has the least loss.
pub(crate) fn best_shift(truth: &Truth, scale: f64, periods: &[f64]) -> f64 {
    let logs = || (0..truth.rows()).map(|row| ln(truth.targets[row]) + truth.baseline.at(row, 0));
    let [least, most] = [f64::min, f64::max].map(|pick| logs().reduce(pick).unwrap_or(0.0));
    let intervals = intervals(truth, periods);
    root([-most - 10.0 * scale, -least + 10.0 * scale], 30, |shift| {
        let slope = |(row, interval): (usize, &Interval)| {
            truth.weight(row) * interval.derivatives(shift + truth.baseline.at(row, 0), scale)[0]
        };
        intervals.iter().enumerate().map(slope).sum()
    })
}

/// The scale with the least loss, where `scores` gives each row's score for a scale.
pub(super) fn best_scale<F: Fn(usize) -> f64>(
    truth: &Truth,
    periods: &[f64],
    scores: impl Fn(f64) -> F,
) -> f64 {
    let intervals = intervals(truth, periods);
    exp(root(LOG_SCALES, 16, |log_scale| {
        let scale = exp(log_scale);
        let score = scores(scale);
        let slope = |(row, interval): (usize, &Interval)| {
            truth.weight(row) * interval.scale_slope(score(row), scale)
        };
        intervals.iter().enumerate().map(slope).sum()
    }))
}

/// The scale of a model that knows only the baseline.
pub(crate) fn first_scale(truth: &Truth, periods: &[f64]) -> f64 {
    best_scale(truth, periods, |scale| {
        let shift = best_shift(truth, scale, periods);
        move |row| shift + truth.baseline.at(row, 0)
    })
}

/// For each of a few `periods`, what to add to the logarithm of its end so that the rows of a `sample`
/// that are at risk are expected to end in the share in which those of `truth` did.
pub(super) fn shifts(
    truth: &Truth,
    sample: &Truth,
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
    // The last end and its shifted logarithm.
    let mut start = 0.0;
    let mut log_start = -highest - FAR * scale;
    let shift = |&end: &f64| {
        let [mut ended, mut at_risk] = [0.0, f64::MIN_POSITIVE];
        for (row, &duration) in truth.targets.iter().enumerate() {
            let has_ended = truth.events[row] && start < duration && duration <= end;
            ended += truth.weight(row) * f64::from(has_ended);
            at_risk += truth.weight(row) * f64::from(has_ended || duration >= end);
        }
        let rows = (0..sample.rows()).filter(|&row| sample.targets[row] >= end.min(longest));
        let before: Vec<(usize, f64)> = rows.map(|row| (row, survival(row, log_start))).collect();
        let excess = |log_time: f64| {
            let of_row = |&(row, before): &(usize, f64)| {
                sample.weight(row) * (1.0 - survival(row, log_time) / before - ended / at_risk)
            };
            before.iter().map(of_row).sum()
        };
        log_start = root([log_start, log_start.max(-lowest) + FAR * scale], 30, excess);
        start = end;
        log_start - ln(end)
    };
    periods.iter().map(shift).collect()
}
