//! Computes the summary of each feature.

use serde::{Deserialize, Serialize};
use tabmill_base::{Context, Result};

use crate::binning::edges::Run;
use crate::features::sample::Sample;
use crate::{Features, Rows, StorageKind, Summary};

const SAMPLE_ROWS: usize = 1 << 14;
const QUANTILES: usize = 20;
const COLUMNS_PER_TASK: usize = 16;
const ROWS_PER_TASK: usize = 1 << 16;

impl Summary {
    pub(super) fn of_features(features: &Features<'_>, context: &Context<'_>) -> Result<Vec<Self>> {
        // Neighbouring columns go together, because in a row-major matrix they share cache lines.
        let columns: Vec<usize> = (0..features.width()).collect();
        let tasks = columns
            .chunks(COLUMNS_PER_TASK)
            .flat_map(|group| features.rows().chunks(ROWS_PER_TASK).map(move |rows| (group, rows)));
        let mut all_stats = vec![ColumnStats::default(); features.width()];
        for (group, parts) in context.map(tasks, |(group, rows), _| {
            (group, ColumnStats::of_columns(features, group, &rows))
        })? {
            group.iter().zip(parts).for_each(|(&column, part)| all_stats[column].merge(part));
        }
        let sample = Sample::new(features, SAMPLE_ROWS);
        let shard = &features.shard;
        let all_stats = shard.all_reduce(all_stats, |mut all, more| {
            all.iter_mut().zip(more).for_each(|(stats, more)| stats.merge(more));
            all
        });
        shard.collective_context(context).map(
            all_stats.into_iter().enumerate(),
            |(column, stats), _| {
                let present = shard.total(features.len()) as u64 - stats.missing;
                let summary = Self { present, missing: stats.missing, ..Self::default() };
                if features.is_text(column) {
                    return summary;
                }
                if let Some(counts) = features.level_counts(column) {
                    return Self { counts: shard.sums(counts), ..summary };
                }
                let (cuts, counts) = quantiles(&sample.runs(column));
                let [min, max] =
                    [stats.min, stats.max].map(|end| end.is_finite().then_some(end + 0.0));
                Self { min, max, infinite: stats.infinite, cuts, counts, ..summary }
            },
        )
    }
}

/// The distinct quantiles of sorted `runs`, and the rows up to each and above the last.
fn quantiles(runs: &[Run]) -> (Vec<f64>, Vec<u64>) {
    let total: usize = runs.iter().map(|(_, rows)| rows).sum();
    let mut ranks = (1..QUANTILES).map(|step| step * total / QUANTILES).peekable();
    let mut cuts = Vec::new();
    let mut counts = Vec::new();
    let mut seen = 0;
    let mut counted = 0;
    for &(value, rows) in runs {
        seen += rows;
        let is_quantile = std::iter::from_fn(|| ranks.next_if(|&rank| rank < seen)).count() > 0;
        if is_quantile && value.is_finite() {
            cuts.push(value);
            counts.push((seen - std::mem::replace(&mut counted, seen)) as u64);
        }
    }
    counts.push((total - counted) as u64);
    (cuts, counts)
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct ColumnStats {
    min: f64,
    max: f64,
    missing: u64,
    infinite: [u64; 2],
}

impl Default for ColumnStats {
    fn default() -> Self {
        Self { min: f64::INFINITY, max: f64::NEG_INFINITY, missing: 0, infinite: [0; 2] }
    }
}

impl ColumnStats {
    fn of_columns(features: &Features<'_>, columns: &[usize], rows: &Rows<'_>) -> Vec<Self> {
        let mut all_stats = vec![Self::default(); columns.len()];
        let mut dense = Vec::new();
        for (&column, stats) in columns.iter().zip(&mut all_stats) {
            let StorageKind::Sparse(_) = features.storage_kind(column) else {
                dense.push((column, stats));
                continue;
            };
            let mut stored = 0;
            features.visit_stored(column, rows, |_, value| {
                stats.add(value);
                stored += 1;
            });
            if stored < rows.len() {
                stats.add(0.0);
            }
        }
        if !dense.is_empty() {
            let mut buffer = vec![0.0; features.chunk_rows(columns.iter().copied())];
            for chunk in rows.chunks(buffer.len()) {
                for (column, stats) in &mut dense {
                    let values = features.read(*column, &chunk, &mut buffer);
                    values.iter().for_each(|&value| stats.add(value));
                }
            }
        }
        all_stats
    }

    #[inline]
    fn add(&mut self, value: f64) {
        if value >= self.min && value <= self.max {
            return;
        }
        if value.is_nan() {
            self.missing += 1;
        } else if value.is_infinite() {
            self.infinite[usize::from(value > 0.0)] += 1;
        } else {
            self.min = self.min.min(value);
            self.max = self.max.max(value);
        }
    }

    fn merge(&mut self, other: Self) {
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        self.missing += other.missing;
        self.infinite = [0, 1].map(|side| self.infinite[side] + other.infinite[side]);
    }
}
