use std::cmp::Reverse;

use tabmill_base::{Context, Result};

use super::{Edges, edges};
use crate::sample::Sample;
use crate::{Features, Role, Schema, Summary};

/// The bin of a missing value, and of a level that training did not have.
pub const MISSING_BIN: u8 = 0;
/// The maximum number of bins for a column's values, besides the missing one.
pub const MOST_BINS: usize = 255;
const SAMPLE_ROWS: usize = 1 << 17;

/// The rule that bins one column.
#[derive(Clone, Debug, PartialEq)]
pub enum ColumnBins {
    /// Sorted edges. A value's bin is one more than the number of edges below it.
    Edges(Edges),
    /// The bin of each level.
    Levels(Vec<u8>),
}

impl ColumnBins {
    /// At most `bins` quantile bins, for sorted distinct values that each come with their count.
    pub fn of_runs(runs: &[(f64, usize)], bins: usize) -> Self {
        Self::Edges(Edges::new(edges::choose(runs, bins)))
    }

    /// How many bins there are, with the missing one.
    pub fn count(&self) -> usize {
        match self {
            Self::Edges(edges) => edges.values().len() + 2,
            Self::Levels(bins) => usize::from(bins.iter().copied().max().unwrap_or(0)) + 1,
        }
    }

    /// The bin of one encoded value. This is the reference for [`Self::bin_all`].
    #[inline]
    pub fn bin(&self, value: f64) -> u8 {
        match self {
            _ if value.is_nan() => MISSING_BIN,
            Self::Edges(edges) => 1 + edges.values().partition_point(|&edge| edge < value) as u8,
            Self::Levels(bins) => bins.get(value as usize).copied().unwrap_or(MISSING_BIN),
        }
    }

    /// The bins of many encoded values.
    pub fn bin_all(&self, values: &[f64], bins: &mut [u8]) {
        let done = if let Self::Edges(edges) = self { edges.search(values, bins) } else { 0 };
        bins[done..]
            .iter_mut()
            .zip(&values[done..])
            .for_each(|(bin, &value)| *bin = self.bin(value));
    }
}

/// The rules that bin every feature.
#[derive(Clone, Debug, PartialEq)]
pub struct Binning {
    /// One rule for each feature.
    pub columns: Vec<ColumnBins>,
}

impl Binning {
    /// Chooses at most `max_bins` bins for each numeric feature, from the values alone.
    ///
    /// Edges that are too many for a byte are distributed round-robin among several rules, which
    /// together have every cut. The extra rules are returned with the indices of their features.
    pub fn fit(
        schema: &Schema,
        features: &Features<'_>,
        max_bins: usize,
        context: &Context<'_>,
    ) -> Result<(Self, Vec<(usize, ColumnBins)>)> {
        let sample = Sample::new(features, SAMPLE_ROWS);
        let no_summary = Summary::default();
        let rules = features.shard.in_turn(context).map(
            schema.features().enumerate(),
            |(index, column), _| {
                let summary = column.summary.as_ref().unwrap_or(&no_summary);
                if column.role == Role::Categorical {
                    return (ColumnBins::Levels(bins_of_levels(&summary.counts)), Vec::new());
                }
                let mut runs = sample.runs(index);
                for extreme in summary.extremes() {
                    if let Err(position) = runs.binary_search_by(|run| run.0.total_cmp(&extreme)) {
                        runs.insert(position, (extreme, 1));
                    }
                }
                let edges = edges::choose(&runs, max_bins);
                let rule_count = edges.len().div_ceil(MOST_BINS - 1).max(1);
                let rule = |first: usize| {
                    ColumnBins::Edges(Edges::new(
                        edges[first..].iter().step_by(rule_count).copied().collect(),
                    ))
                };
                (rule(0), (1..rule_count).map(|first| (index, rule(first))).collect())
            },
        )?;
        let (columns, extra_rules): (_, Vec<_>) = rules.into_iter().unzip();
        Ok((Self { columns }, extra_rules.concat()))
    }
}

/// Numbers the levels by decreasing frequency. Those beyond the last bin share it.
fn bins_of_levels(counts: &[u64]) -> Vec<u8> {
    let mut by_count: Vec<usize> = (0..counts.len()).collect();
    by_count.sort_by_key(|&level| Reverse(counts[level]));
    let mut bins = vec![0; counts.len()];
    for (rank, level) in by_count.into_iter().enumerate() {
        bins[level] = (rank + 1).min(MOST_BINS) as u8;
    }
    bins
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fast_search_matches_the_plain_one() {
        let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0];
        let values: Vec<f64> =
            special.into_iter().chain((-3..520).map(|n| f64::from(n) / 2.0)).collect();
        for edges in 0..MOST_BINS as u32 {
            let column =
                ColumnBins::Edges(Edges::new((0..edges).map(|n| f64::from(n) - 1.0).collect()));
            let mut fast = vec![0; values.len()];
            column.bin_all(&values, &mut fast);
            assert_eq!(fast, values.iter().map(|&value| column.bin(value)).collect::<Vec<_>>());
        }
    }

    #[test]
    fn only_the_rarest_levels_share_a_bin() {
        let bins = bins_of_levels(&(1..=300).collect::<Vec<u64>>());
        assert_eq!((bins[299], bins[46]), (1, 254));
        assert!(bins[..46].iter().all(|&bin| bin == 255));
    }
}
