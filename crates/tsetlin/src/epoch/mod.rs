//! What one epoch trains on: the order of the rows, the target of each update, and the random
//! draws.

mod rng;

use std::ops::Range;

use tabmill_base::random::Stream;
use tabmill_learn::Labels;

pub use self::rng::{EpochRng, NOISE_STARTS, draw, feedback_threshold};
use crate::architecture::{Architecture, Hyperparameters, OutputKind};
use crate::bits::PackedRows;

/// The data and settings of a fit, which are the same in every epoch.
#[derive(Clone, Copy)]
pub struct TrainJob<'a> {
    pub arch: &'a Architecture,
    pub hyper: &'a Hyperparameters,
    pub rows: &'a PackedRows,
    pub labels: &'a Labels,
    pub class_weights: &'a [f64],
    /// In regression, the target values that map to no votes and to the vote margin.
    pub target_ranges: &'a [[f64; 2]],
    pub seed: u64,
}

/// Consecutive steps of an epoch, in the layout that the GPU kernels read. A step is the index of a
/// row, followed by a voter and its target vote for each update.
#[derive(Clone, Copy)]
pub struct Steps<'a> {
    /// The index of the first step in its epoch.
    pub first: usize,
    pub width: usize,
    pub words: &'a [u32],
}

pub struct Step<'a> {
    pub index: usize,
    pub row: usize,
    pub updates: &'a [[u32; 2]],
}

impl<'a> Steps<'a> {
    #[inline(always)]
    pub fn iter(self) -> impl Iterator<Item = Step<'a>> {
        (self.first..).zip(self.words.chunks_exact(self.width)).map(|(index, words)| Step {
            index,
            row: words[0] as usize,
            updates: words[1..].as_chunks().0,
        })
    }

    #[inline(always)]
    pub fn batches(self, size: usize) -> impl Iterator<Item = Self> {
        let parts = self.words.chunks(size * self.width).enumerate();
        parts.map(move |(batch, words)| Self { first: self.first + batch * size, words, ..self })
    }
}

/// Draws `count` of `rows`, each in proportion to its weight to within one draw. `phase` is between
/// 0 and 1.
pub fn systematic_sample(
    rows: &[u32],
    count: usize,
    phase: f64,
    weight: impl Fn(usize) -> f64,
) -> Vec<u32> {
    let weights = || rows.iter().map(|&row| weight(row as usize));
    let max_weight = weights().fold(0.0, f64::max);
    let total: f64 = weights().map(|weight| weight / max_weight).sum();
    let mut chosen = Vec::with_capacity(count);
    let mut sum = 0.0;
    for (&row, row_weight) in rows.iter().zip(weights()) {
        sum += row_weight / max_weight;
        chosen.resize(((sum * (count as f64 / total) + phase) as usize).min(count), row);
    }
    chosen.extend(std::iter::repeat_n(rows[rows.len() - 1], count - chosen.len()));
    chosen
}

impl TrainJob<'_> {
    pub fn step_width(&self) -> usize {
        1 + 2 * self.arch.updates_per_row()
    }

    /// The shuffled rows of one epoch. A row's weight decides how often it occurs.
    pub fn epoch_order(&self, train_rows: &[u32], stream: Stream) -> Vec<u32> {
        let Self { labels, class_weights, .. } = *self;
        let weight = |row: usize| {
            labels.weight(row) * class_weights.get(labels.targets[row] as usize).unwrap_or(&1.0)
        };
        let phase = (stream.bits(0) >> 48) as f64 / 65_536.0;
        let mut order = systematic_sample(train_rows, train_rows.len(), phase, weight);
        for last in 1..order.len() {
            order.swap(last, (stream.bits(last as u64) % (last as u64 + 1)) as usize);
        }
        order
    }

    /// The words of some [`Steps`] of an epoch.
    pub fn steps(&self, order: &[u32], span: Range<usize>, stream: Stream) -> Vec<u32> {
        let Self { arch, labels, .. } = *self;
        let margin = self.hyper.vote_margin;
        let mut words = Vec::with_capacity(span.len() * self.step_width());
        let negative_class_stream = stream.branch(0);
        for (step, &row) in span.clone().zip(&order[span]) {
            words.push(row);
            let row = row as usize;
            let signed_margin = |is_positive: bool| if is_positive { margin } else { -margin };
            let class = labels.targets[row] as usize;
            let target_vote = |voter: usize| match arch.output_kind {
                OutputKind::Classes => signed_margin(voter == class),
                OutputKind::Labels => signed_margin(labels.output_targets(voter)[row] == 1.0),
                OutputKind::Values => {
                    let [low, high] = self.target_ranges[voter];
                    let fraction = (labels.output_targets(voter)[row] - low) / (high - low);
                    (fraction.clamp(0.0, 1.0) * f64::from(margin)).round() as i32
                }
            };
            let update = |voter: usize| [voter as u32, target_vote(voter) as u32];
            if arch.updates_per_row() == arch.voters {
                words.extend((0..arch.voters).flat_map(update));
            } else {
                let skip = 1
                    + (negative_class_stream.bits(step as u64) % (arch.voters as u64 - 1)) as usize;
                words.extend([class, (class + skip) % arch.voters].into_iter().flat_map(update));
            }
        }
        words
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_come_as_often_as_their_weights_say() {
        let rows: Vec<u32> = (0..1000).collect();
        for phase in [0.0, 0.5, 65_535.0 / 65_536.0] {
            assert_eq!(systematic_sample(&rows, 1000, phase, |_| 0.3), rows);
            let weights = [1e300, 4e300, 1e280, 3e300];
            let found = systematic_sample(&rows[..4], 8, phase.max(0.01), |row| weights[row]);
            assert_eq!(found, [0, 1, 1, 1, 1, 3, 3, 3]);
        }
    }
}
