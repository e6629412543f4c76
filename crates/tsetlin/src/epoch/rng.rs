//! The random choices of one epoch. Each is a hash of what it is for, in 32-bit arithmetic, so any
//! thread or GPU makes the same.

use tabmill_base::random::{Purpose, Stream};

use crate::bits::{literals, low};
use crate::design::{Aim, Design, Tuning};

/// The places that a clause's noise can start at.
pub const NOISE_STARTS: usize = 1 << 13;

/// Number `index` of the stream `key`, by MurmurHash3's finaliser.
#[inline(always)]
pub fn draw(key: u32, index: u32) -> u32 {
    let z = key.wrapping_add(index.wrapping_mul(0x9e37_79b9));
    let z = (z ^ (z >> 16)).wrapping_mul(0x85eb_ca6b);
    let z = (z ^ (z >> 13)).wrapping_mul(0xc2b2_ae35);
    z ^ (z >> 16)
}

pub struct Dice {
    pub stream: Stream,
    pub key: u32,
    /// Words in which a share 1/s of the bits are set.
    pub noise: Vec<u64>,
    /// The literals that exist and are not dropped.
    pub live: Vec<u64>,
    /// A clause is dropped if its draw from this stream is below the limit.
    pub dropout_key: u32,
    pub dropout_limit: u32,
}

/// The literals that exist.
pub fn all_literals(design: &Design) -> Vec<u64> {
    let word = |at: usize| low(design.bits().saturating_sub(32 * at)) as u32;
    (0..design.words()).map(|at| literals(word(at)) ^ u64::from(u32::MAX) << 32).collect()
}

impl Dice {
    pub fn new(design: &Design, tuning: &Tuning, seed: u64, epoch: usize) -> Self {
        let stream = Stream::new(seed, Purpose::Feedback).branch(epoch as u64);
        let mut live = all_literals(design);
        let drops = stream.branch(1);
        for place in (0..64 * live.len()).filter(|_| tuning.literal_dropout > 0.0) {
            live[place / 64] &=
                !(u64::from(drops.unit(place as u64) < tuning.literal_dropout) << (place % 64));
        }
        let mut noise = noise(stream.branch(2), 1.0 / tuning.specificity);
        (0..design.words()).for_each(|word| noise.push(noise[word]));
        Self {
            stream: stream.branch(3),
            key: stream.bits(4) as u32,
            noise,
            live,
            dropout_key: stream.bits(5) as u32,
            dropout_limit: (tuning.clause_dropout * f64::from(u32::MAX)) as u32,
        }
    }

    pub fn is_dropped(&self, clause: usize) -> bool {
        draw(self.dropout_key, clause as u32) < self.dropout_limit
    }

    /// The stream from which each clause picks its patch in a step.
    #[inline(always)]
    pub fn picks(&self, step: usize) -> u32 {
        draw(draw(self.key, step as u32), 0)
    }

    /// The streams that say of each clause whether it gets a lesson, and where its noise starts.
    #[inline(always)]
    pub fn lesson(&self, step: usize, lesson: usize) -> [u32; 2] {
        let key = draw(self.key, step as u32);
        [draw(key, 1 + 2 * lesson as u32), draw(key, 2 + 2 * lesson as u32)]
    }
}

/// Each of the 64 columns gets its exact share of ones, by Floyd's sampling, so that no literal is
/// forgotten faster than another.
fn noise(stream: Stream, share: f64) -> Vec<u64> {
    let mut words = vec![0_u64; NOISE_STARTS];
    for column in 0..64 {
        let draws = stream.branch(column);
        let wanted = (share * NOISE_STARTS as f64 + draws.unit(u64::MAX)) as usize;
        for last in NOISE_STARTS.saturating_sub(wanted)..NOISE_STARTS {
            let drawn = (((draws.bits(last as u64) >> 32) * (last as u64 + 1)) >> 32) as usize;
            let is_taken = words[drawn] >> column & 1 == 1;
            words[if is_taken { last } else { drawn }] |= 1 << column;
        }
    }
    words
}

/// Whether a vote should rise, and the draw below which a clause gets feedback. In regression the
/// chance is the error's share itself: its square, as published, leaves small errors unlearned.
#[inline(always)]
pub fn urge(aim: Aim, margin: i32, goal: i32, vote: i32) -> (bool, u32) {
    let least = if aim == Aim::Values { 0 } else { -margin };
    let error = goal - vote.clamp(least, margin);
    (error > 0, error.unsigned_abs() * (u32::MAX / (margin - least) as u32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_literal_has_the_same_share_of_noise() {
        for specificity in [1.0, 3.9, 400.0] {
            let words = noise(Stream::new(0, Purpose::Feedback), 1.0 / specificity);
            for column in 0..64 {
                let found = words.iter().filter(|&&word| word >> column & 1 == 1).count();
                assert!((found as f64 - NOISE_STARTS as f64 / specificity).abs() < 1.0);
            }
        }
    }

    #[test]
    fn the_chance_of_feedback_follows_the_formulas() {
        let chance = |aim, goal, vote| {
            let (rises, limit) = urge(aim, 25, goal, vote);
            let below = (0..100_000).filter(|&clause| draw(7, clause) < limit).count();
            (rises, (below as f64 / 1e3).round())
        };
        assert_eq!(chance(Aim::Classes, 25, 10), (true, 30.0));
        assert_eq!(chance(Aim::Classes, -25, 10), (false, 70.0));
        assert_eq!(chance(Aim::Classes, -25, 99), (false, 100.0));
        assert_eq!(chance(Aim::Classes, 25, 99), (false, 0.0));
        assert_eq!(chance(Aim::Values, 15, 5), (true, 40.0));
    }
}
