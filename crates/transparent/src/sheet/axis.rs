//! The bins of one feature.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use tabmill_learn::Examples;
use tabmill_table::bins::ColumnBins;
use tabmill_table::{ColumnSchema, Features, Role, Rows};

const SAMPLED_ROWS: usize = 100_000;
const STEPS_PER_MEAN_WEIGHT: f64 = 1024.0;

/// A cell is in one piece: the first is that of gaps, and then come the levels or the stretches between edges.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Axis {
    pub feature: usize,
    /// Rising upper ends, which belong to their stretch. None for levels.
    pub edges: Option<Vec<f64>>,
    /// The bin of each piece.
    pub bins: Vec<u32>,
    pub count: usize,
}

/// The number of fewest digits from `low` up to, but not including, `high`.
fn shortest(low: f64, high: f64) -> f64 {
    let (low, middle) = (low.max(f64::MIN), low.max(f64::MIN).midpoint(high.min(f64::MAX)));
    let rounded =
        |digits: usize| [middle, low].map(|own| format!("{own:.digits$e}").parse().unwrap_or(low));
    (0..17).flat_map(rounded).find(|own| (low..high).contains(own)).unwrap_or(low) + 0.0
}

/// The distinct values of a feature on a sample, with their rows.
pub fn runs(features: &Features<'_>, feature: usize) -> Vec<(f64, usize)> {
    let mut values = features.values(feature, &Rows::List(&features.rows().spread(SAMPLED_ROWS)));
    values.retain(|own| !own.is_nan());
    values.sort_unstable_by(f64::total_cmp);
    values.chunk_by(|a, b| a == b).map(|own| (own[0], own.len())).collect()
}

/// The same with their weights in place of their rows, as whole numbers.
pub fn weighted_runs(
    Examples { features, truth }: Examples<'_>,
    feature: usize,
) -> Vec<(f64, usize)> {
    let Some(weights) = &truth.weights else { return runs(features, feature) };
    let step = weights.iter().sum::<f64>() / weights.len() as f64 / STEPS_PER_MEAN_WEIGHT;
    let sizes = weights.iter().map(|weight| ((weight / step).round() as usize).max(1));
    let values = features.values(feature, features.rows()).into_iter().zip(sizes);
    let mut values: Vec<(f64, usize)> = values.filter(|cell| !cell.0.is_nan()).collect();
    values.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let merged = |same: &[(f64, usize)]| (same[0].0, same.iter().map(|cell| cell.1).sum());
    values.chunk_by(|a, b| a.0 == b.0).map(merged).collect()
}

/// An edge that parts the `runs` as this one does, and is easier to read.
pub fn tidied(edge: f64, runs: &[(f64, usize)]) -> f64 {
    match runs.partition_point(|own| own.0 <= edge) {
        next if next == 0 || next == runs.len() => edge.max(f64::MIN),
        next => shortest(runs[next - 1].0, runs[next].0),
    }
}

impl Axis {
    pub fn new(feature: usize, edges: Option<Vec<f64>>, bins: Vec<u32>) -> Self {
        Self { feature, edges, count: bins.iter().max().map_or(0, |&own| own as usize + 1), bins }
    }

    /// With a bin for each piece.
    pub fn of_pieces(feature: usize, column: &ColumnSchema, edges: Vec<f64>) -> Self {
        match column.role {
            Role::Categorical => {
                Self::new(feature, None, (0..=column.levels.len() as u32).collect())
            }
            _ => Self::new(feature, Some(edges.clone()), (0..edges.len() as u32 + 2).collect()),
        }
    }

    /// Gaps in bin 0, and after it at `most` so many stretches of about equal rows, or levels. The rarest share a bin.
    pub fn fit(
        features: &Features<'_>,
        feature: usize,
        column: &ColumnSchema,
        most: usize,
    ) -> Self {
        Self::of_runs(runs(features, feature), feature, column, most)
    }

    /// The same, given the feature's distinct values and the size of each.
    pub fn of_runs(
        runs: Vec<(f64, usize)>,
        feature: usize,
        column: &ColumnSchema,
        most: usize,
    ) -> Self {
        if column.role != Role::Categorical {
            let ColumnBins::Edges(edges) = ColumnBins::of_runs(&runs, most) else {
                unreachable!("runs give edges")
            };
            let mut edges: Vec<f64> =
                edges.values().iter().map(|&own| tidied(own, &runs)).collect();
            edges.dedup();
            return Self::of_pieces(feature, column, edges);
        }
        if column.levels.len() <= most {
            return Self::of_pieces(feature, column, Vec::new());
        }
        let mut common = runs;
        let mut bins = vec![most as u32; column.levels.len() + 1];
        common.sort_by_key(|own| Reverse(own.1));
        common.iter().zip(1..most as u32).for_each(|(own, bin)| bins[own.0 as usize + 1] = bin);
        bins[0] = 0;
        Self::new(feature, None, bins)
    }

    /// The same with each bin made another, and without the edges that then part nothing.
    pub fn merged(&self, new: impl Fn(usize) -> usize) -> Self {
        let mut bins: Vec<u32> = self.bins.iter().map(|&own| new(own as usize) as u32).collect();
        let Some(edges) = &self.edges else { return Self::new(self.feature, None, bins) };
        let kept = edges
            .iter()
            .zip(bins[1..].windows(2))
            .filter(|own| own.1[0] != own.1[1])
            .map(|own| *own.0)
            .collect();
        let mut stretches = bins.split_off(1);
        stretches.dedup();
        Self::new(self.feature, Some(kept), [bins, stretches].concat())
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

    pub fn is_sound(&self, columns: &[&ColumnSchema]) -> bool {
        let has_all_pieces = |column: &&ColumnSchema| match (&self.edges, column.role) {
            (None, Role::Categorical) => self.bins.len() == column.levels.len() + 1,
            (Some(edges), Role::Numeric | Role::Datetime) => {
                self.bins.len() == edges.len() + 2 && edges.is_sorted_by(|a, b| a < b)
            }
            _ => false,
        };
        columns.get(self.feature).is_some_and(has_all_pieces)
            && self.bins.iter().all(|&own| (own as usize) < self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edge_is_short_and_parts_its_neighbours() {
        let pairs = [
            (42.0, 43.0),
            (43.0, 44.0),
            (0.1234, 0.17),
            (-3.0, 5.0),
            (1.0, 1.0_f64.next_up()),
            (7.0, f64::INFINITY),
        ];
        assert_eq!(
            pairs.map(|(low, high)| shortest(low, high)),
            [42.0, 43.0, 0.15, 1.0, 1.0, 9e307]
        );
    }
}
