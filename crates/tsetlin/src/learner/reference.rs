//! Typical training rows, on which the machines of the folds are compared with that of all rows.

use crate::bits::Packed;

pub struct Yardstick {
    pub rows: Packed,
    /// For each fold, the positions among them of the rows that it learns from.
    learned: Vec<Vec<usize>>,
}

impl Yardstick {
    /// The `chosen` of `all` rows, for folds that hold out these rising `parts`.
    pub fn new(all: &Packed, chosen: Vec<usize>, parts: &[Vec<usize>]) -> Self {
        let learned = |part: &Vec<usize>| {
            (0..chosen.len()).filter(|&at| part.binary_search(&chosen[at]).is_err()).collect()
        };
        Self { learned: parts.iter().map(learned).collect(), rows: all.select(chosen) }
    }

    /// Adds to `levels` one fold's part of each voter's mean vote on rows that it has learned.
    pub fn add_levels(&self, fold: usize, votes: &[i32], levels: &mut [f64]) {
        let total: usize = self.learned.iter().map(Vec::len).sum();
        for row in &self.learned[fold] {
            let votes = &votes[row * levels.len()..];
            for (level, &vote) in levels.iter_mut().zip(votes) {
                *level += f64::from(vote) / total as f64;
            }
        }
    }

    /// The same means for one machine that has learned all rows.
    pub fn levels(&self, votes: &[i32], voters: usize) -> Vec<f64> {
        let mut levels = vec![0.0; voters];
        (0..self.learned.len()).for_each(|fold| self.add_levels(fold, votes, &mut levels));
        levels
    }
}
