//! What a machine is taught, and in which order.

use std::ops::Range;

use tabmill_base::random::Stream;
use tabmill_learn::Truth;

use crate::bits::Packed;
use crate::design::{Aim, Design, Tuning};

/// Everything about one training that stays the same.
#[derive(Clone, Copy)]
pub struct Course<'a> {
    pub design: &'a Design,
    pub tuning: &'a Tuning,
    pub rows: &'a Packed,
    pub truth: &'a Truth,
    pub class_weights: &'a [f64],
    /// In regression, the values that no vote and the margin stand for.
    pub ranges: &'a [[f64; 2]],
    pub seed: u64,
}

/// Consecutive steps of an epoch. Each is a row, and then a voter and its goal for each lesson.
#[derive(Clone, Copy)]
pub struct Steps<'a> {
    /// The number of the first in its epoch.
    pub first: usize,
    pub width: usize,
    pub words: &'a [u32],
}

pub struct Step<'a> {
    pub number: usize,
    pub row: usize,
    pub lessons: &'a [[u32; 2]],
}

impl<'a> Steps<'a> {
    #[inline(always)]
    pub fn iter(self) -> impl Iterator<Item = Step<'a>> {
        (self.first..).zip(self.words.chunks_exact(self.width)).map(|(number, own)| Step {
            number,
            row: own[0] as usize,
            lessons: own[1..].as_chunks().0,
        })
    }

    #[inline(always)]
    pub fn batches(self, size: usize) -> impl Iterator<Item = Self> {
        let parts = self.words.chunks(size * self.width).enumerate();
        parts.map(move |(at, words)| Self { first: self.first + at * size, words, ..self })
    }
}

/// `count` of `rows`, each as often as its share of the weight says, to within one. `phase` is
/// between 0 and 1.
pub fn by_weight(
    rows: &[u32],
    count: usize,
    phase: f64,
    weight: impl Fn(usize) -> f64,
) -> Vec<u32> {
    let weights = || rows.iter().map(|&row| weight(row as usize));
    let heaviest = weights().fold(0.0, f64::max);
    let total: f64 = weights().map(|own| own / heaviest).sum();
    let mut chosen = Vec::with_capacity(count);
    let mut sum = 0.0;
    for (&row, own) in rows.iter().zip(weights()) {
        sum += own / heaviest;
        chosen.resize(((sum * (count as f64 / total) + phase) as usize).min(count), row);
    }
    chosen.extend(std::iter::repeat_n(rows[rows.len() - 1], count - chosen.len()));
    chosen
}

impl Course<'_> {
    pub fn step_width(&self) -> usize {
        1 + 2 * self.design.lessons()
    }

    /// The rows of an epoch. Weights make rows come more or less often.
    pub fn order(&self, members: &[u32], stream: Stream) -> Vec<u32> {
        let Self { truth, class_weights, .. } = *self;
        let weight = |row: usize| {
            truth.weight(row) * class_weights.get(truth.targets[row] as usize).unwrap_or(&1.0)
        };
        let phase = (stream.bits(0) >> 48) as f64 / 65_536.0;
        let mut order = by_weight(members, members.len(), phase, weight);
        for last in 1..order.len() {
            order.swap(last, (stream.bits(last as u64) % (last as u64 + 1)) as usize);
        }
        order
    }

    /// The words of some [`Steps`] of an epoch.
    pub fn steps(&self, order: &[u32], span: Range<usize>, stream: Stream) -> Vec<u32> {
        let Self { design, truth, .. } = *self;
        let margin = self.tuning.margin;
        let mut words = Vec::with_capacity(span.len() * self.step_width());
        let others = stream.branch(0);
        for (step, &row) in span.clone().zip(&order[span]) {
            words.push(row);
            let row = row as usize;
            let side = |is_for: bool| if is_for { margin } else { -margin };
            let class = truth.targets[row] as usize;
            let goal = |voter: usize| match design.aim {
                Aim::Classes => side(voter == class),
                Aim::Labels => side(truth.of_output(voter)[row] == 1.0),
                Aim::Values => {
                    let [low, high] = self.ranges[voter];
                    let share = (truth.of_output(voter)[row] - low) / (high - low);
                    (share.clamp(0.0, 1.0) * f64::from(margin)).round() as i32
                }
            };
            let lesson = |voter: usize| [voter as u32, goal(voter) as u32];
            if design.lessons() == design.voters {
                words.extend((0..design.voters).flat_map(lesson));
            } else {
                let skip = 1 + (others.bits(step as u64) % (design.voters as u64 - 1)) as usize;
                words.extend([class, (class + skip) % design.voters].into_iter().flat_map(lesson));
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
            assert_eq!(by_weight(&rows, 1000, phase, |_| 0.3), rows);
            let weights = [1e300, 4e300, 1e280, 3e300];
            let found = by_weight(&rows[..4], 8, phase.max(0.01), |row| weights[row]);
            assert_eq!(found, [0, 1, 1, 1, 1, 3, 3, 3]);
        }
    }
}
