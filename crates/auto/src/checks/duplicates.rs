//! Finds rows that duplicate others in every feature, more often than chance explains.

use std::collections::HashMap;

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::text::count;
use tabmill_base::{Context, Note, Result};
use tabmill_learn::LabelledData;
use tabmill_table::{Features, Rows};

use crate::features::hash;
use crate::sample::sample_rows;

const ROWS_PER_TASK: usize = 1 << 13;
const SAMPLED_ROWS: usize = 2000;
/// Duplicates below this fraction of the rows hardly affect a score.
const MIN_DUPLICATE_FRACTION: f64 = 0.01;
/// A row that makes up more than this fraction of the table is a common case, not a duplicate.
const MAX_GROUP_FRACTION: f64 = 0.02;
/// How many times more often than under independent columns rows must agree. It is large because
/// correlated columns agree more often than independent ones.
const MIN_RATIO_TO_CHANCE: f64 = 100.0;

/// The duplicate rows of a table.
pub struct Duplicates {
    /// For each row, a group number that it shares with its duplicates.
    pub groups: Vec<u32>,
    /// The number of rows that repeat an earlier one.
    count: usize,
    /// Whether some rows are too common to be duplicates. Each of those is a group by itself.
    pub has_common_rows: bool,
}

impl Duplicates {
    /// A row that occurs more often is a common case too, however large the table is.
    pub const MAX_COPIES: usize = 100;

    /// Returns `None` unless there are enough duplicates to bias a validation score.
    pub fn find(
        data: LabelledData<'_>,
        max_copies: usize,
        context: &Context<'_>,
    ) -> Result<Option<Self>> {
        let features = data.features;
        let shard = &data.labels.shard;
        let comparison = features.binned().map(|binned| binned.comparison.as_deref());
        let mut hashes = match comparison {
            None => row_hashes(features, context)?,
            Some(None) => return Ok(None),
            Some(Some(comparison)) => {
                let of_table = comparison.hashes()?;
                features.rows().iter().map(|row| of_table[row]).collect()
            }
        };
        if !shard.is_single_process() {
            hashes = shard.gather_in_order(&Vec::from_iter(0..features.len()), hashes);
        }
        let mut order: Vec<(u64, u32)> = hashes.into_iter().zip(0..).collect();
        order.sort_unstable();
        let rows = order.len();
        let max_size = (MAX_GROUP_FRACTION * rows as f64).clamp(3.0, max_copies as f64);
        let all_groups = || order.chunk_by(|a, b| a.0 == b.0);
        let duplicate_groups = || all_groups().filter(|group| group.len() as f64 <= max_size);
        let has_common_rows = all_groups().any(|group| group.len() as f64 > max_size);
        let count: usize = duplicate_groups().map(|group| group.len() - 1).sum();
        if (count as f64) < MIN_DUPLICATE_FRACTION * rows as f64 {
            return Ok(None);
        }
        let sample = sample_rows(data, SAMPLED_ROWS);
        let mut expected_rate = MIN_RATIO_TO_CHANCE;
        let observed_rate = collision_probability(duplicate_groups().map(<[_]>::len), rows);
        let on_device = comparison.flatten().map(|table| table.equal_pairs(&sample)).transpose()?;
        for feature in 0..features.width() {
            expected_rate *= match &on_device {
                Some(pairs) => pair_fraction(2 * pairs[feature] as usize, sample.len()),
                None => {
                    let values = comparable_values(features, feature, &Rows::List(&sample));
                    value_collision_probability(&shard.all_gather_floats(values))
                }
            };
            if expected_rate < observed_rate {
                let mut groups = Vec::from_iter(0..rows as u32);
                for group in duplicate_groups() {
                    let (_, first_row) = group[0];
                    group.iter().for_each(|&(_, row)| groups[row as usize] = first_row);
                }
                let groups = (0..features.len()).map(|row| groups[shard.position(row)]).collect();
                return Ok(Some(Self { groups, count, has_common_rows }));
            }
        }
        Ok(None)
    }

    /// The note about the duplicates. `together` is whether each group was kept in one fold.
    pub fn note(&self, together: bool) -> Note {
        let effect = match together {
            true => "Each was kept in one fold with its copies",
            false => {
                "A validation row may have a duplicate in the training rows, which makes the \
                 score optimistic"
            }
        };
        let message = format!(
            "the table has {} that repeat another in every feature. {effect}",
            count(self.count, "row")
        );
        Note::new("duplicate_rows", message).with_count(self.count)
    }
}

fn row_hashes(features: &Features<'_>, context: &Context<'_>) -> Result<Vec<u64>> {
    let hashes = context.map(features.rows().chunks(ROWS_PER_TASK), |rows, _| {
        let mut hashes = vec![0_u64; rows.len()];
        for feature in 0..features.width() {
            let stream = Stream::new(feature as u64, Purpose::Ties);
            if features.is_text(feature) {
                let values = comparable_values(features, feature, &rows);
                for (hash, value) in hashes.iter_mut().zip(values) {
                    *hash ^= stream.bits(canonical_bits(value));
                }
                continue;
            }
            features.visit_non_zero(feature, &rows, |row, value| {
                hashes[row] ^= stream.bits(canonical_bits(value))
            });
        }
        hashes
    })?;
    Ok(hashes.concat())
}

/// A feature's values. Each shard numbers its texts in its own way, so those are hashed.
fn comparable_values(features: &Features<'_>, feature: usize, rows: &Rows<'_>) -> Vec<f64> {
    let comparable =
        |value| features.text(feature, value).map_or(value, |text| hash(0, text.chars()).into());
    features.values(feature, rows).into_iter().map(comparable).collect()
}

fn canonical_bits(value: f64) -> u64 {
    if value.is_nan() { u64::MAX } else { value.to_bits() }
}

/// The probability that two different rows, drawn at random, are in the same group.
fn collision_probability(group_sizes: impl Iterator<Item = usize>, rows: usize) -> f64 {
    pair_fraction(group_sizes.map(|size| size * (size - 1)).sum(), rows)
}

fn value_collision_probability(values: &[f64]) -> f64 {
    let mut counts = HashMap::<u64, usize>::new();
    values.iter().for_each(|&value| *counts.entry(canonical_bits(value)).or_default() += 1);
    collision_probability(counts.into_values(), values.len())
}

fn pair_fraction(ordered_pairs: usize, rows: usize) -> f64 {
    ordered_pairs as f64 / (rows as f64 * (rows as f64 - 1.0))
}
