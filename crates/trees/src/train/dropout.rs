//! DART (Rashmi and Gilad-Bachrach 2015): each round is grown with some earlier rounds dropped, and
//! then the new round and the dropped ones are rescaled to share their total weight.

use tabmill_base::random::Stream;

/// Half of the rounds drop nothing (LightGBM's `skip_drop`), or the model would hardly advance.
const SKIP_PROBABILITY: f64 = 0.5;
/// The cap on the expected number of dropped rounds. Each costs two passes over the rows.
const MAX_EXPECTED_DROPS: f64 = 32.0;

/// Chooses the rounds to drop, and tracks the weight that multiplies each round's leaf values.
#[derive(Clone)]
pub struct Dropout {
    probability: f64,
    stream: Stream,
    pub weights: Vec<f64>,
}

impl Dropout {
    pub fn new(probability: f64, stream: Stream) -> Self {
        Self { probability, stream, weights: Vec::new() }
    }

    /// The earlier rounds that are dropped while the next round is grown.
    pub fn dropped(&self) -> Vec<usize> {
        let round = self.weights.len();
        let stream = self.stream.branch(round as u64);
        let probability = self.probability.min(MAX_EXPECTED_DROPS / round as f64);
        if probability == 0.0 || stream.unit(round as u64) < SKIP_PROBABILITY {
            return Vec::new();
        }
        (0..round).filter(|&earlier| stream.unit(earlier as u64) < probability).collect()
    }

    /// Appends the weight of a round grown at `learning_rate`, and shrinks the rounds that it
    /// dropped.
    pub fn advance(&mut self, learning_rate: f64) {
        let dropped = self.dropped();
        let count = dropped.len() as f64;
        let total = dropped.len() as f64 + learning_rate;
        dropped.iter().for_each(|&round| self.weights[round] *= count / total);
        self.weights.push(if dropped.is_empty() { 1.0 } else { 1.0 / total });
    }
}
