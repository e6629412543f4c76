//! The tree-structured Parzen estimator (Bergstra et al. 2011), on the unit cube.

use tabmill_base::math::{exp, ln};
use tabmill_base::random::Stream;
use tabmill_learn::parameters::{Setting, Settings, json};

const FEWEST_TO_MODEL: usize = 6;
const GOOD_SHARE: f64 = 0.25;
const CANDIDATES: u64 = 24;
/// Half the base of the triangle around each point.
const REACH: f64 = 0.3;

pub enum Range {
    Even(f64, f64),
    Log(f64, f64),
    /// Evenly in the logarithm.
    Whole(f64, f64),
    Choice(&'static [&'static str]),
}

impl Range {
    fn at(&self, share: f64) -> Setting {
        let log = |low: f64, high: f64| low * exp(share * ln(high / low));
        let rounded = |value: f64| json!((value * 1e4).round() / 1e4);
        match *self {
            Self::Even(low, high) => rounded(low + share * (high - low)),
            Self::Log(low, high) => rounded(log(low, high)),
            Self::Whole(low, high) => json!(log(low, high + 1.0).clamp(low, high) as u64),
            Self::Choice(words) => {
                json!(words[((share * words.len() as f64) as usize).min(words.len() - 1)])
            }
        }
    }
}

pub struct Tuner {
    ranges: Vec<(&'static str, Range)>,
    draws: Stream,
    asked: u64,
    /// Points with their losses, the least first.
    seen: Vec<(Vec<f64>, f64)>,
}

impl Tuner {
    pub fn new(ranges: Vec<(&'static str, Range)>, draws: Stream) -> Self {
        Self { ranges, draws, asked: 0, seen: Vec::new() }
    }

    pub fn settings(&self, point: &[f64]) -> Settings {
        self.ranges
            .iter()
            .zip(point)
            .map(|((name, range), &share)| ((*name).to_owned(), range.at(share)))
            .collect()
    }

    pub fn tell(&mut self, point: Vec<f64>, loss: f64) {
        self.seen.insert(self.seen.partition_point(|own| own.1 <= loss), (point, loss));
    }

    /// Of some points near the good ones, that which is the most likely among those rather than the others.
    pub fn ask(&mut self) -> Vec<f64> {
        self.asked += 1;
        let draws = self.draws.branch(self.asked);
        let axes = 0..self.ranges.len();
        if self.seen.len() < FEWEST_TO_MODEL {
            return axes.map(|axis| draws.unit(axis as u64)).collect();
        }
        let (good, bad) = self.seen.split_at((GOOD_SHARE * self.seen.len() as f64).ceil() as usize);
        // The even density counts as one more point.
        let density = |all: &[(Vec<f64>, f64)], axis: usize, at: f64| {
            let near =
                all.iter().map(|own| (1.0 - (own.0[axis] - at).abs() / REACH).max(0.0) / REACH);
            (1.0 + near.sum::<f64>()) / (all.len() + 1) as f64
        };
        let candidate = |number: u64| {
            let along = |axis: usize| {
                let draws = draws.branch(number).branch(axis as u64);
                let near = good
                    .get(draws.below(0, good.len() + 1))
                    .map(|own| own.0[axis] + REACH * (draws.unit(1) - draws.unit(2)));
                near.filter(|own| (0.0..1.0).contains(own)).unwrap_or(draws.unit(3))
            };
            let point: Vec<f64> = axes.clone().map(along).collect();
            let odds = point
                .iter()
                .enumerate()
                .map(|(axis, &at)| density(good, axis, at) / density(bad, axis, at));
            (odds.product::<f64>(), point)
        };
        (0..CANDIDATES)
            .map(candidate)
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .map(|own| own.1)
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use tabmill_base::random::Purpose;

    use super::*;

    #[test]
    fn later_points_are_nearer_the_best_than_random_ones() {
        let ranges = ["a", "b", "c"].map(|name| (name, Range::Even(0.0, 1.0)));
        let mut tuner = Tuner::new(ranges.into(), Stream::new(0, Purpose::Search));
        let mut ask = |_| {
            let point = tuner.ask();
            let loss = point.iter().map(|own| (own - 0.8_f64).powi(2)).sum();
            tuner.tell(point, loss);
            loss
        };
        let losses: Vec<f64> = (0..40).map(&mut ask).collect();
        // Random points have 0.52 on average.
        assert!(losses[20..].iter().sum::<f64>() / 20.0 < 0.2, "{losses:?}");
    }
}
