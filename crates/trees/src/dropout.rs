//! DART (Rashmi and Gilad-Bachrach 2015): a round is grown as if some earlier ones were not there,
//! and then shares their place.

use tabmill_base::random::Stream;

/// Half of the rounds drop nothing, or the model would hardly advance.
const SKIPPED_SHARE: f64 = 0.5;
/// About; each costs two passes over the rows.
const MOST_DROPPED: f64 = 32.0;

/// What each round's values are multiplied by.
#[derive(Clone)]
pub struct Dropout {
    chance: f64,
    draws: Stream,
    pub weights: Vec<f64>,
}

impl Dropout {
    pub fn new(chance: f64, draws: Stream) -> Self {
        Self { chance, draws, weights: Vec::new() }
    }

    /// The rounds that the next one goes without.
    pub fn dropped(&self) -> Vec<usize> {
        let round = self.weights.len();
        let draws = self.draws.branch(round as u64);
        let chance = self.chance.min(MOST_DROPPED / round as f64);
        if chance == 0.0 || draws.unit(round as u64) < SKIPPED_SHARE {
            return Vec::new();
        }
        (0..round).filter(|&earlier| draws.unit(earlier as u64) < chance).collect()
    }

    /// Adds a round that was grown at `rate`. It makes up for just what those it dropped give up.
    pub fn advance(&mut self, rate: f64) {
        let dropped = self.dropped();
        let count = dropped.len() as f64;
        let all = dropped.len() as f64 + rate;
        dropped.iter().for_each(|&round| self.weights[round] *= count / all);
        self.weights.push(if dropped.is_empty() { 1.0 } else { 1.0 / all });
    }
}
