//! Rows that are copies of others in every feature, and not by chance.

use std::collections::HashMap;

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::text::count;
use tabmill_base::{Context, Note, Result};
use tabmill_table::{Features, Rows};

const ROWS_PER_TASK: usize = 1 << 13;
const SAMPLED_ROWS: usize = 2000;
/// Fewer copies hardly move a score.
const LEAST_SHARE: f64 = 0.01;
/// A row that is more common is a kind of case, and no copy.
const MOST_SHARE_OF_ONE: f64 = 0.02;
/// Columns that depend on each other agree more often than independent ones.
const TIMES_CHANCE: f64 = 100.0;

/// The copies in a table.
pub struct Copies {
    /// For each row, a number that it shares with its copies.
    pub groups: Vec<u32>,
    count: usize,
}

impl Copies {
    /// None unless they matter.
    pub fn find(features: &Features<'_>, context: &Context<'_>) -> Result<Option<Self>> {
        if features.binned().is_some() {
            return Ok(None);
        }
        let hashes = context.map(features.rows().chunks(ROWS_PER_TASK), |rows, _| {
            let mut hashes = vec![0_u64; rows.len()];
            for feature in 0..features.width() {
                let draws = Stream::new(feature as u64, Purpose::Ties);
                features.visit_non_zero(feature, &rows, |row, value| {
                    hashes[row] ^= draws.bits(bits(value))
                });
            }
            hashes
        })?;
        let mut order: Vec<(u64, u32)> = hashes.into_iter().flatten().zip(0..).collect();
        order.sort_unstable();
        let rows = order.len();
        let same = || order.chunk_by(|a, b| a.0 == b.0);
        let count = rows - same().count();
        let largest = same().map(<[_]>::len).max().unwrap_or(0);
        if (count as f64) < LEAST_SHARE * rows as f64
            || largest as f64 > (MOST_SHARE_OF_ONE * rows as f64).max(3.0)
        {
            return Ok(None);
        }
        let sample = features.rows().spread(SAMPLED_ROWS);
        let mut by_chance = TIMES_CHANCE;
        let found = agreement(same().map(<[_]>::len), rows);
        for feature in 0..features.width() {
            let mut counts = HashMap::<u64, usize>::new();
            features
                .values(feature, &Rows::List(&sample))
                .into_iter()
                .for_each(|own| *counts.entry(bits(own)).or_default() += 1);
            by_chance *= agreement(counts.into_values(), sample.len());
            if by_chance < found {
                let mut groups = vec![0; rows];
                same().for_each(|all| all.iter().for_each(|own| groups[own.1 as usize] = all[0].1));
                return Ok(Some(Self { groups, count }));
            }
        }
        Ok(None)
    }

    /// The finding, for a score whose folds kept them `together` or did not.
    pub fn note(&self, together: bool) -> Note {
        let effect = match together {
            true => "Each was kept in one fold with its copies",
            false => {
                "A held-out row may have been learned from its copy, which makes the score hopeful"
            }
        };
        let message = format!(
            "the table has {} that repeat another in every feature. {effect}",
            count(self.count, "row")
        );
        Note::new("duplicate_rows", message).counting(self.count)
    }
}

fn bits(value: f64) -> u64 {
    if value.is_nan() { u64::MAX } else { value.to_bits() }
}

/// The chance that two of so many `rows` are of one kind.
fn agreement(kinds: impl Iterator<Item = usize>, rows: usize) -> f64 {
    kinds.map(|own| own * (own - 1)).sum::<usize>() as f64 / (rows as f64 * (rows as f64 - 1.0))
}
