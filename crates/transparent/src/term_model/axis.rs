//! One axis of a term's table: the mapping from a feature's values to bins.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use tabmill_learn::LabelledData;
use tabmill_table::bins::ColumnBins;
use tabmill_table::{ColumnSchema, Features, Role, Rows};

const SAMPLED_ROWS: usize = 100_000;
/// Weights are rounded to whole multiples of the mean weight divided by this.
const STEPS_PER_MEAN_WEIGHT: f64 = 1024.0;

/// A feature's values are cut into pieces, and each piece is assigned to a bin. Piece 0 holds the
/// missing values. The others are the levels, or the intervals between `edges`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Axis {
    pub feature: usize,
    /// The sorted inclusive upper bounds of the intervals, or `None` for a categorical feature.
    pub edges: Option<Vec<f64>>,
    /// The bin of each piece.
    pub bins: Vec<u32>,
    /// The number of bins.
    #[serde(rename = "count")]
    pub bin_count: usize,
}

/// The number with the fewest significant digits in `low..high`.
fn shortest_decimal(low: f64, high: f64) -> f64 {
    let low = low.max(f64::MIN);
    let middle = low.midpoint(high.min(f64::MAX));
    let rounded = |digits: usize| {
        [middle, low].map(|value| format!("{value:.digits$e}").parse().unwrap_or(low))
    };
    (0..17).flat_map(rounded).find(|value| (low..high).contains(value)).unwrap_or(low) + 0.0
}

/// The sorted distinct values of a feature in a sample of rows, each with its count.
pub fn value_counts(features: &Features<'_>, feature: usize) -> Vec<(f64, usize)> {
    let mut values =
        features.values(feature, &Rows::List(&features.rows().stratified_sample(SAMPLED_ROWS)));
    values.retain(|value| !value.is_nan());
    values.sort_unstable_by(f64::total_cmp);
    values.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())).collect()
}

/// Like [`value_counts`], but each count is the total weight of the rows, scaled to a whole number.
pub fn weighted_value_counts(data: LabelledData<'_>, feature: usize) -> Vec<(f64, usize)> {
    let LabelledData { features, labels } = data;
    let Some(weights) = &labels.weights else { return value_counts(features, feature) };
    let step = weights.iter().sum::<f64>() / weights.len() as f64 / STEPS_PER_MEAN_WEIGHT;
    let sizes = weights.iter().map(|weight| ((weight / step).round() as usize).max(1));
    let values = features.values(feature, features.rows()).into_iter().zip(sizes);
    let mut values: Vec<(f64, usize)> = values.filter(|(value, _)| !value.is_nan()).collect();
    values.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let merged = |same: &[(f64, usize)]| (same[0].0, same.iter().map(|(_, size)| size).sum());
    values.chunk_by(|a, b| a.0 == b.0).map(merged).collect()
}

/// An edge with fewer digits that splits the counted values exactly as `edge` does.
pub fn rounded_edge(edge: f64, counts: &[(f64, usize)]) -> f64 {
    match counts.partition_point(|&(value, _)| value <= edge) {
        next if next == 0 || next == counts.len() => edge.max(f64::MIN),
        next => shortest_decimal(counts[next - 1].0, counts[next].0),
    }
}

impl Axis {
    pub fn new(feature: usize, edges: Option<Vec<f64>>, bins: Vec<u32>) -> Self {
        Self {
            feature,
            edges,
            bin_count: bins.iter().max().map_or(0, |&bin| bin as usize + 1),
            bins,
        }
    }

    /// An axis in which every piece has a bin to itself.
    pub fn unmerged(feature: usize, column: &ColumnSchema, edges: Vec<f64>) -> Self {
        match column.role {
            Role::Categorical => {
                Self::new(feature, None, (0..=column.levels.len() as u32).collect())
            }
            _ => Self::new(feature, Some(edges.clone()), (0..edges.len() as u32 + 2).collect()),
        }
    }

    /// Bin 0 for missing values, then up to `max_bins` quantile bins or levels. If there are more
    /// levels, the rarest share the last bin.
    pub fn fit(
        features: &Features<'_>,
        feature: usize,
        column: &ColumnSchema,
        max_bins: usize,
    ) -> Self {
        Self::from_counts(value_counts(features, feature), feature, column, max_bins)
    }

    /// Like [`Self::fit`], from the feature's distinct values and their counts.
    pub fn from_counts(
        counts: Vec<(f64, usize)>,
        feature: usize,
        column: &ColumnSchema,
        max_bins: usize,
    ) -> Self {
        if column.role != Role::Categorical {
            let ColumnBins::Edges(edges) = ColumnBins::from_runs(&counts, max_bins) else {
                unreachable!("runs give edges")
            };
            let mut edges: Vec<f64> =
                edges.values().iter().map(|&edge| rounded_edge(edge, &counts)).collect();
            edges.dedup();
            return Self::unmerged(feature, column, edges);
        }
        if column.levels.len() <= max_bins {
            return Self::unmerged(feature, column, Vec::new());
        }
        let mut by_frequency = counts;
        let mut bins = vec![max_bins as u32; column.levels.len() + 1];
        by_frequency.sort_by_key(|&(_, count)| Reverse(count));
        for (&(level, _), bin) in by_frequency.iter().zip(1..max_bins as u32) {
            bins[level as usize + 1] = bin;
        }
        bins[0] = 0;
        Self::new(feature, None, bins)
    }

    /// Renumbers the bins with `new_bin`, and drops the edges that no longer separate two bins.
    pub fn merged(&self, new_bin: impl Fn(usize) -> usize) -> Self {
        let mut bins: Vec<u32> =
            self.bins.iter().map(|&bin| new_bin(bin as usize) as u32).collect();
        let Some(edges) = &self.edges else { return Self::new(self.feature, None, bins) };
        let kept = edges
            .iter()
            .zip(bins[1..].windows(2))
            .filter(|(_, sides)| sides[0] != sides[1])
            .map(|(&edge, _)| edge)
            .collect();
        let mut intervals = bins.split_off(1);
        intervals.dedup();
        Self::new(self.feature, Some(kept), [bins, intervals].concat())
    }

    #[inline]
    pub fn bin(&self, value: f64) -> usize {
        let piece = match &self.edges {
            _ if value.is_nan() => 0,
            Some(edges) => 1 + edges.partition_point(|&edge| edge < value),
            None => 1 + value as usize,
        };
        *self.bins.get(piece).unwrap_or(&self.bins[0]) as usize
    }

    /// Whether the axis is consistent with its column, so that [`Self::bin`] cannot fail.
    pub fn is_valid(&self, columns: &[&ColumnSchema]) -> bool {
        let has_all_pieces = |column: &&ColumnSchema| match (&self.edges, column.role) {
            (None, Role::Categorical) => self.bins.len() == column.levels.len() + 1,
            (Some(edges), Role::Numeric | Role::Datetime) => {
                self.bins.len() == edges.len() + 2 && edges.is_sorted_by(|a, b| a < b)
            }
            _ => false,
        };
        columns.get(self.feature).is_some_and(has_all_pieces)
            && self.bins.iter().all(|&bin| (bin as usize) < self.bin_count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edge_has_few_digits_and_separates_its_neighbours() {
        let pairs = [
            (42.0, 43.0),
            (43.0, 44.0),
            (0.1234, 0.17),
            (-3.0, 5.0),
            (1.0, 1.0_f64.next_up()),
            (7.0, f64::INFINITY),
        ];
        assert_eq!(
            pairs.map(|(low, high)| shortest_decimal(low, high)),
            [42.0, 43.0, 0.15, 1.0, 1.0, 9e307]
        );
    }
}
