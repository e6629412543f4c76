//! The rules that turn each encoded value into one byte.
//!
//! Bin 0 is for missing values. The others are ranges of numbers, or levels.

mod binned;
pub(crate) mod bytes;
pub(crate) mod edges;
#[cfg(target_arch = "x86_64")]
mod rounded;
mod search;

pub use binned::{Binned, RowComparison};
pub use search::Edges;
use tabmill_base::Simd;

/// The bin of a missing value, and of a level that training did not have.
pub const MISSING_BIN: u8 = 0;
/// The maximum number of bins for a column's values, besides the missing one.
pub const MAX_BINS: usize = 255;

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
    pub fn from_runs(runs: &[(f64, usize)], bins: usize) -> Self {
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
    pub fn bin_all(&self, values: &[f64], bins: &mut [u8], simd: Simd) {
        let done = if let Self::Edges(edges) = self { edges.search(values, bins, simd) } else { 0 };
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fast_search_matches_the_plain_one() {
        let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0];
        let on_edges = (-3..520).map(|n| f64::from(n) / 2.0);
        // Single precision cannot tell these from the edges.
        let beside_edges = on_edges.clone().flat_map(|value| [value.next_up(), value.next_down()]);
        let between_edges = on_edges.clone().flat_map(|value| [value + 0.2, f64::NAN]);
        let values = Vec::from_iter(
            special.into_iter().chain(on_edges).chain(beside_edges).chain(between_edges),
        );
        for (edges, simd) in (0..MAX_BINS as u32).zip(Simd::supported().into_iter().cycle()) {
            let column =
                ColumnBins::Edges(Edges::new((0..edges).map(|n| f64::from(n) - 1.0).collect()));
            let mut fast = vec![0; values.len()];
            column.bin_all(&values, &mut fast, simd);
            assert_eq!(fast, values.iter().map(|&value| column.bin(value)).collect::<Vec<_>>());
        }
    }
}
