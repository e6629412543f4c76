//! Early stopping on the held-out loss of each round.

/// A loss is an improvement only if it falls by this fraction of the total decrease so far.
const MIN_IMPROVEMENT: f64 = 1e-6;
/// More rounds would not matter if the last tenth gave less than this fraction of the decrease.
const NOTABLE_IMPROVEMENT: f64 = 1e-3;

#[derive(Default)]
pub struct EarlyStopping {
    losses: Vec<f64>,
    best: usize,
}

impl EarlyStopping {
    /// Records the next round's loss, and returns how many rounds have passed since the best.
    pub fn add(&mut self, loss: f64) -> usize {
        self.losses.push(loss);
        let best_loss = self.losses[self.best];
        let round = self.losses.len() - 1;
        if loss < best_loss - MIN_IMPROVEMENT * (self.losses[0] - best_loss) {
            self.best = round;
        }
        round - self.best
    }

    /// The number of rounds up to and including the best.
    pub fn rounds(&self) -> usize {
        self.best + 1
    }

    /// Whether training reached `limit` rounds while the loss was still falling notably.
    pub fn hit_round_limit(&self, limit: usize) -> bool {
        let decrease_since = |round: usize| self.losses[round] - self.losses[self.best];
        self.losses.len() == limit
            && decrease_since(limit * 9 / 10) > NOTABLE_IMPROVEMENT * decrease_since(0)
    }
}
