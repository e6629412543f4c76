//! When to stop, from a held-out loss after each round.

/// To count as better, a loss must fall by this share of all that it has fallen so far.
const LEAST_IMPROVEMENT: f64 = 1e-6;
/// If the last tenth of the rounds gave less of the whole fall, more rounds would not matter.
const NOTABLE_IMPROVEMENT: f64 = 1e-3;

#[derive(Default)]
pub struct Stopping {
    losses: Vec<f64>,
    best: usize,
}

impl Stopping {
    /// Takes the next round's loss, and returns how many rounds have passed since the best.
    pub fn add(&mut self, loss: f64) -> usize {
        self.losses.push(loss);
        let least = self.losses[self.best];
        let round = self.losses.len() - 1;
        if loss < least - LEAST_IMPROVEMENT * (self.losses[0] - least) {
            self.best = round;
        }
        round - self.best
    }

    /// The rounds up to the best.
    pub fn rounds(&self) -> usize {
        self.best + 1
    }

    /// Whether there were `limit` rounds, and the last of them still lowered the loss.
    pub fn was_cut_short(&self, limit: usize) -> bool {
        let fall_since = |round: usize| self.losses[round] - self.losses[self.best];
        self.losses.len() == limit
            && fall_since(limit * 9 / 10) > NOTABLE_IMPROVEMENT * fall_since(0)
    }
}
