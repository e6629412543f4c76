//! Makes the thresholds of a numeric feature the edges of as many columns as they need.

use tabmill_table::bins::{ColumnBins, Edges, MAX_BINS, MISSING_BIN};

use super::{Condition, FeatureColumns, SourceSplit};
use crate::tree::rule::SplitRule;

/// LightGBM takes the values above the first of these and up to the second for zero.
pub const ZERO_RANGE: [f64; 2] = [(-1e-35_f32 as f64).next_down(), 1e-35_f32 as f64];

/// The threshold, and whether zero may go to the other side than the threshold would send it.
fn threshold(split: &SourceSplit) -> (f64, bool) {
    let Condition::Above { threshold, zero_is_missing } = split.condition else {
        unreachable!("the splits of a numeric feature are checked");
    };
    let agrees = match split.missing_right {
        true => threshold <= ZERO_RANGE[0],
        false => threshold >= ZERO_RANGE[1],
    };
    (threshold + 0.0, zero_is_missing && !agrees)
}

fn sorted_distinct(edges: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut edges: Vec<f64> = edges.collect();
    edges.sort_unstable_by(f64::total_cmp);
    edges.dedup();
    edges
}

pub fn bin(splits: &[&SourceSplit]) -> FeatureColumns {
    // No value is above infinity, so that threshold needs no edge.
    let all = splits.iter().map(|split| threshold(split).0).filter(|&edge| edge < f64::INFINITY);
    let all = sorted_distinct(all);
    let has_zero_bin = splits.iter().any(|split| threshold(split).1);
    let shared = if has_zero_bin { &ZERO_RANGE[..] } else { &[] };
    let per_column = MAX_BINS - 1 - shared.len();
    let mut columns: Vec<Vec<f64>> = (all.chunks(per_column))
        .map(|edges| sorted_distinct(edges.iter().chain(shared).copied()))
        .collect();
    if columns.is_empty() {
        columns.push(shared.to_vec());
    }
    let rule = |split: &&SourceSplit| {
        let (threshold, moves_zero) = threshold(split);
        let column = all.partition_point(|&edge| edge < threshold) / per_column;
        let column = column.min(columns.len() - 1);
        let bin_of = |value| 1 + columns[column].partition_point(|&edge| edge < value) as u8;
        let (last_left, missing_right) = (bin_of(threshold), split.missing_right);
        if !moves_zero {
            return (column, SplitRule::Above { bin: last_left, missing_right });
        }
        let zero_bins = bin_of(ZERO_RANGE[0].next_up())..=bin_of(ZERO_RANGE[1]);
        let goes_right = |bin: &u8| match *bin == MISSING_BIN || zero_bins.contains(bin) {
            true => missing_right,
            false => *bin > last_left,
        };
        (column, SplitRule::Among((0..=u8::MAX).filter(goes_right).collect()))
    };
    let rules = splits.iter().map(rule).collect();
    let columns = columns.into_iter().map(|edges| ColumnBins::Edges(Edges::new(edges))).collect();
    FeatureColumns { columns, rules }
}
