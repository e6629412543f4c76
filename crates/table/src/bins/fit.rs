//! Chooses the binning of a table.

use std::cmp::Reverse;

use tabmill_base::{Context, Result};

use crate::binning::{Binning, ColumnBins, Edges, MAX_BINS, edges};
use crate::features::sample::{Sample, is_sampled};
use crate::{Features, Role, Schema, Summary};

const SAMPLE_ROWS: usize = 1 << 17;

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
        let rules = features.shard.collective_context(context).map(
            schema.features().enumerate(),
            |(index, column), _| {
                let summary = column.summary.as_ref().unwrap_or(&no_summary);
                if column.role == Role::Categorical {
                    return (ColumnBins::Levels(bins_of_levels(&summary.counts)), Vec::new());
                }
                let mut runs = sample.runs(index);
                for extreme in summary.extremes() {
                    if let Err(position) =
                        runs.binary_search_by(|(value, _)| value.total_cmp(&extreme))
                    {
                        runs.insert(position, (extreme, 1));
                    }
                }
                let edges = edges::choose(&runs, max_bins);
                let rule_count = edges.len().div_ceil(MAX_BINS - 1).max(1);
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

    /// The positions that [`Self::fit`] reads in a table of so many `rows`.
    pub fn sampled_rows(rows: usize) -> impl Iterator<Item = usize> {
        (0..rows).filter(move |&position| is_sampled(position, SAMPLE_ROWS as f64 / rows as f64))
    }
}

/// Numbers the levels by decreasing frequency. Those beyond the last bin share it.
fn bins_of_levels(counts: &[u64]) -> Vec<u8> {
    let mut by_count: Vec<usize> = (0..counts.len()).collect();
    by_count.sort_by_key(|&level| Reverse(counts[level]));
    let mut bins = vec![0; counts.len()];
    for (rank, level) in by_count.into_iter().enumerate() {
        bins[level] = (rank + 1).min(MAX_BINS) as u8;
    }
    bins
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_rarest_levels_share_a_bin() {
        let bins = bins_of_levels(&(1..=300).collect::<Vec<u64>>());
        assert_eq!((bins[299], bins[46]), (1, 254));
        assert!(bins[..46].iter().all(|&bin| bin == 255));
    }
}
