//! The random draws of one epoch. Each is a hash of its purpose, in 32-bit arithmetic, so every
//! thread and GPU draws the same.

use tabmill_base::random::{Purpose, Stream};

use crate::architecture::{Architecture, Hyperparameters, OutputKind};

/// The number of offsets in the noise at which a clause can start reading.
pub const NOISE_STARTS: usize = 1 << 13;

/// The value at `index` of the random stream `key`, by MurmurHash3's finaliser.
#[inline(always)]
pub fn draw(key: u32, index: u32) -> u32 {
    let z = key.wrapping_add(index.wrapping_mul(0x9e37_79b9));
    let z = (z ^ (z >> 16)).wrapping_mul(0x85eb_ca6b);
    let z = (z ^ (z >> 13)).wrapping_mul(0xc2b2_ae35);
    z ^ (z >> 16)
}

pub struct EpochRng {
    pub stream: Stream,
    pub key: u32,
    /// Words in which a fraction 1/s of the bits are set.
    pub noise: Vec<u64>,
    /// The literals that exist and are not dropped.
    pub active: Vec<u64>,
    /// A clause is dropped if its draw from this stream is below the limit.
    pub dropout_key: u32,
    pub dropout_limit: u32,
}

impl EpochRng {
    pub fn new(arch: &Architecture, hyper: &Hyperparameters, seed: u64, epoch: usize) -> Self {
        let stream = Stream::new(seed, Purpose::Feedback).branch(epoch as u64);
        let mut active = arch.all_literals();
        let drops = stream.branch(1);
        for position in (0..64 * active.len()).filter(|_| hyper.literal_dropout > 0.0) {
            active[position / 64] &=
                !(u64::from(drops.unit(position as u64) < hyper.literal_dropout)
                    << (position % 64));
        }
        let mut noise = noise(stream.branch(2), 1.0 / hyper.specificity);
        (0..arch.words()).for_each(|word| noise.push(noise[word]));
        Self {
            stream: stream.branch(3),
            key: stream.bits(4) as u32,
            noise,
            active,
            dropout_key: stream.bits(5) as u32,
            dropout_limit: (hyper.clause_dropout * f64::from(u32::MAX)) as u32,
        }
    }

    pub fn is_dropped(&self, clause: usize) -> bool {
        draw(self.dropout_key, clause as u32) < self.dropout_limit
    }

    /// The key of the stream from which each clause picks its patch in a step.
    #[inline(always)]
    pub fn patch_key(&self, step: usize) -> u32 {
        draw(draw(self.key, step as u32), 0)
    }

    /// The keys of two streams, which decide for each clause whether it gets feedback in an update,
    /// and where its noise starts.
    #[inline(always)]
    pub fn update_keys(&self, step: usize, update: usize) -> [u32; 2] {
        let key = draw(self.key, step as u32);
        [draw(key, 1 + 2 * update as u32), draw(key, 2 + 2 * update as u32)]
    }
}

/// Each of the 64 bit columns gets its exact fraction of ones, by Floyd's sampling, so that no
/// literal is forgotten faster than another.
fn noise(stream: Stream, probability: f64) -> Vec<u64> {
    let mut words = vec![0_u64; NOISE_STARTS];
    for column in 0..64 {
        let stream = stream.branch(column);
        let wanted = (probability * NOISE_STARTS as f64 + stream.unit(u64::MAX)) as usize;
        for last in NOISE_STARTS.saturating_sub(wanted)..NOISE_STARTS {
            let drawn = (((stream.bits(last as u64) >> 32) * (last as u64 + 1)) >> 32) as usize;
            let is_taken = words[drawn] >> column & 1 == 1;
            words[if is_taken { last } else { drawn }] |= 1 << column;
        }
    }
    words
}

/// Whether a class sum should increase, and the draw below which a clause gets feedback. In
/// regression the probability is the relative error itself. Its square, as published, leaves small
/// errors unlearned.
#[inline(always)]
pub fn feedback_threshold(
    output_kind: OutputKind,
    margin: i32,
    target_vote: i32,
    vote: i32,
) -> (bool, u32) {
    let min_vote = if output_kind == OutputKind::Values { 0 } else { -margin };
    let error = target_vote - vote.clamp(min_vote, margin);
    (error > 0, error.unsigned_abs() * (u32::MAX / (margin - min_vote) as u32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_literal_has_the_same_fraction_of_noise() {
        for specificity in [1.0, 3.9, 400.0] {
            let words = noise(Stream::new(0, Purpose::Feedback), 1.0 / specificity);
            for column in 0..64 {
                let found = words.iter().filter(|&&word| word >> column & 1 == 1).count();
                assert!((found as f64 - NOISE_STARTS as f64 / specificity).abs() < 1.0);
            }
        }
    }

    #[test]
    fn the_probability_of_feedback_follows_the_formulas() {
        let probability = |output_kind, target_vote, vote| {
            let (increases, threshold) = feedback_threshold(output_kind, 25, target_vote, vote);
            let below = (0..100_000).filter(|&clause| draw(7, clause) < threshold).count();
            (increases, (below as f64 / 1e3).round())
        };
        assert_eq!(probability(OutputKind::Classes, 25, 10), (true, 30.0));
        assert_eq!(probability(OutputKind::Classes, -25, 10), (false, 70.0));
        assert_eq!(probability(OutputKind::Classes, -25, 99), (false, 100.0));
        assert_eq!(probability(OutputKind::Classes, 25, 99), (false, 0.0));
        assert_eq!(probability(OutputKind::Values, 15, 5), (true, 40.0));
    }
}
