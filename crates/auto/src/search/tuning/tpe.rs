//! The tree-structured Parzen estimator (Bergstra et al. 2011), on the unit cube.

use tabmill_base::math::{exp, ln};
use tabmill_base::random::Stream;
use tabmill_learn::parameters::{Setting, Settings, json};
use tabmill_learn::{Distribution, SearchSpace};

/// Until so many points have been scored, new ones are drawn uniformly.
const STARTUP_TRIALS: usize = 6;
const GOOD_FRACTION: f64 = 0.25;
const CANDIDATES: u64 = 24;
/// Half the base of the triangular kernel around each point.
const BANDWIDTH: f64 = 0.3;

/// The value of a `distribution` at a `quantile` from 0 to 1.
fn value_at(distribution: &Distribution, quantile: f64) -> Setting {
    let geometric = |low: f64, high: f64| low * exp(quantile * ln(high / low));
    let rounded = |value: f64| json!((value * 1e4).round() / 1e4);
    match *distribution {
        Distribution::Uniform(low, high) => rounded(low + quantile * (high - low)),
        Distribution::LogUniform(low, high) => rounded(geometric(low, high)),
        Distribution::IntLogUniform(low, high) => {
            json!(geometric(low, high + 1.0).clamp(low, high) as u64)
        }
        Distribution::Categorical(words) => {
            json!(words[((quantile * words.len() as f64) as usize).min(words.len() - 1)])
        }
    }
}

struct Observation {
    point: Vec<f64>,
    loss: f64,
}

/// The kernel density of `observations` along one axis. The uniform prior counts as one more.
fn density(observations: &[Observation], axis: usize, at: f64) -> f64 {
    let kernel =
        |seen: &Observation| (1.0 - (seen.point[axis] - at).abs() / BANDWIDTH).max(0.0) / BANDWIDTH;
    (1.0 + observations.iter().map(kernel).sum::<f64>()) / (observations.len() + 1) as f64
}

pub struct TpeSampler {
    space: SearchSpace,
    random: Stream,
    asked: u64,
    /// Sorted by loss.
    observations: Vec<Observation>,
}

impl TpeSampler {
    pub fn new(space: SearchSpace, random: Stream) -> Self {
        Self { space, random, asked: 0, observations: Vec::new() }
    }

    /// The parameters that a `point` stands for.
    pub fn settings(&self, point: &[f64]) -> Settings {
        let axes = self.space.iter().zip(point);
        axes.map(|((name, distribution), &at)| ((*name).to_owned(), value_at(distribution, at)))
            .collect()
    }

    pub fn tell(&mut self, point: Vec<f64>, loss: f64) {
        let position = self.observations.partition_point(|seen| seen.loss <= loss);
        self.observations.insert(position, Observation { point, loss });
    }

    /// Draws candidates near the good points, and returns the one whose density among those is
    /// highest relative to its density among the others.
    pub fn ask(&mut self) -> Vec<f64> {
        self.asked += 1;
        let random = self.random.branch(self.asked);
        let axes = || 0..self.space.len();
        if self.observations.len() < STARTUP_TRIALS {
            return axes().map(|axis| random.unit(axis as u64)).collect();
        }
        let good_count = (GOOD_FRACTION * self.observations.len() as f64).ceil() as usize;
        let (good, bad) = self.observations.split_at(good_count);
        let coordinate = |candidate: u64, axis: usize| {
            let random = random.branch(candidate).branch(axis as u64);
            let centre = good.get(random.below(0, good.len() + 1));
            let near =
                centre.map(|seen| seen.point[axis] + BANDWIDTH * (random.unit(1) - random.unit(2)));
            near.filter(|at| (0.0..1.0).contains(at)).unwrap_or(random.unit(3))
        };
        let density_ratio = |point: &[f64]| -> f64 {
            let ratio = |axis| density(good, axis, point[axis]) / density(bad, axis, point[axis]);
            axes().map(ratio).product()
        };
        (0..CANDIDATES)
            .map(|candidate| axes().map(|axis| coordinate(candidate, axis)).collect::<Vec<_>>())
            .max_by(|a, b| density_ratio(a).total_cmp(&density_ratio(b)))
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use tabmill_base::random::Purpose;

    use super::*;

    #[test]
    fn later_points_are_nearer_the_best_than_random_ones() {
        let space = ["a", "b", "c"].map(|name| (name, Distribution::Uniform(0.0, 1.0)));
        let mut sampler = TpeSampler::new(space.into(), Stream::new(0, Purpose::Search));
        let step = |_| {
            let point = sampler.ask();
            let loss = point.iter().map(|at| (at - 0.8_f64).powi(2)).sum();
            sampler.tell(point, loss);
            loss
        };
        let losses: Vec<f64> = (0..40).map(step).collect();
        // Random points have a mean loss of 0.52.
        assert!(losses[20..].iter().sum::<f64>() / 20.0 < 0.2, "{losses:?}");
    }
}
