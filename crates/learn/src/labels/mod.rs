//! Everything about a row other than its features: target, weight, baseline, group and so on.

mod baseline;
mod columns;
mod groups;
mod read;
mod special_columns;
mod weights;

pub use baseline::Baseline;
pub use columns::read_weights;
pub use read::{LabelledRows, UnseenClasses};
pub use special_columns::SpecialColumns;
use tabmill_base::math::exp;
use tabmill_base::{OrderFreeSum, Shard};
pub use weights::rounded_weight;

use crate::{Objective, Target};

/// A sample of this size is enough to estimate one number, such as a median.
const MAX_SAMPLE_ROWS: usize = 20_000;
/// If the mean weights of two classes differ by this factor, the rows were sampled by class.
const MIN_CLASS_WEIGHT_RATIO: f64 = 2.0;

/// The targets of some rows, with their sample weights and other per-row metadata.
#[derive(Clone, Debug, Default)]
pub struct Labels {
    /// Each row's value or class index. With several target columns, this is the first, and a
    /// missing target is NaN.
    pub targets: Vec<f64>,
    /// The same for each target column after the first.
    pub extra_targets: Vec<Vec<f64>>,
    /// Positive sample weights, if there are any.
    pub weights: Option<Vec<f64>>,
    /// The known noise variance of each row, or empty.
    pub noise_variances: Vec<f64>,
    /// The raw scores that the rows start from: an offset, or LightGBM's `init_score`.
    pub baseline: Baseline,
    /// Each row's group. The rows of a group are held out together.
    pub groups: Option<Vec<u32>>,
    /// In ranking, each row's query.
    pub queries: Vec<u32>,
    /// In survival, whether each row's event was observed. If not, its duration is censored.
    pub events: Vec<bool>,
    /// Where these rows lie among those of all workers. A selection of rows is not sharded.
    pub shard: Shard,
}

impl Labels {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.targets.len()
    }

    /// The number of rows in all shards together.
    pub fn total_rows(&self) -> usize {
        self.shard.total(self.rows())
    }

    /// The weight of one row.
    #[inline]
    pub fn weight(&self, row: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights[row])
    }

    /// The exposure of one row, or 1 if the target has none.
    pub fn exposure(&self, target: &Target, row: usize) -> f64 {
        if target.has_exposure() { exp(self.baseline.at(row, 0)) } else { 1.0 }
    }

    /// Whether the weights correct for sampling by class, such as downsampling the majority class.
    /// Always false under a loss other than the log loss.
    pub fn is_sampled_by_class(&self, target: &Target) -> bool {
        if self.weights.is_none() || !target.task.has_classes() || target.loss != Objective::LogLoss
        {
            return false;
        }
        let mut weights = vec![OrderFreeSum::default(); target.classes.len()];
        let mut rows = vec![0_usize; target.classes.len()];
        for (row, &class) in self.targets.iter().enumerate() {
            weights[class as usize].add(self.weight(row));
            rows[class as usize] += 1;
        }
        let weights: Vec<f64> = self.shard.values(weights);
        let classes = weights.into_iter().zip(self.shard.sums(rows)).filter(|class| class.1 > 0);
        let means: Vec<f64> = classes.map(|(weight, rows)| weight / rows as f64).collect();
        let min_mean = means.iter().copied().fold(f64::INFINITY, f64::min);
        means.iter().any(|&mean| mean >= MIN_CLASS_WEIGHT_RATIO * min_mean)
    }

    /// The targets that an output is compared with. Classes and quantiles share the one column.
    #[inline]
    pub fn output_targets(&self, output: usize) -> &[f64] {
        self.extra_targets.get(output.wrapping_sub(1)).unwrap_or(&self.targets)
    }

    /// Whether some row lacks one of several targets.
    pub fn has_missing_targets(&self) -> bool {
        let mut values = self.extra_targets.iter().flatten().chain(&self.targets);
        !self.extra_targets.is_empty() && values.any(|value| value.is_nan())
    }

    /// The rows whose target for this output is not missing.
    pub fn rows_with_target(&self, output: usize) -> impl Iterator<Item = usize> + Clone {
        let values = self.output_targets(output);
        (0..values.len()).filter(|&row| !values[row].is_nan())
    }

    /// One row's target minus its baseline.
    #[inline]
    pub fn residual(&self, row: usize, output: usize) -> f64 {
        self.output_targets(output)[row] - self.baseline.at(row, output)
    }

    /// What stratified splits balance: the row's class, or whether its event was observed.
    pub(crate) fn stratum(&self, target: &Target, row: usize) -> usize {
        match target.task.has_classes() {
            true => self.targets[row] as usize,
            false => self.events.get(row).map_or(0, |&event| event.into()),
        }
    }

    /// A copy of some rows.
    pub fn select(&self, rows: &[usize]) -> Self {
        fn select<T: Copy>(values: &[T], rows: &[usize]) -> Vec<T> {
            rows.iter().filter_map(|&row| values.get(row)).copied().collect()
        }
        Self {
            targets: select(&self.targets, rows),
            extra_targets: self.extra_targets.iter().map(|targets| select(targets, rows)).collect(),
            weights: self.weights.as_ref().map(|weights| select(weights, rows)),
            noise_variances: select(&self.noise_variances, rows),
            baseline: self.baseline.select(rows),
            groups: self.groups.as_ref().map(|groups| select(groups, rows)),
            queries: select(&self.queries, rows),
            events: select(&self.events, rows),
            shard: Shard::default(),
        }
    }

    /// Collects the sorted `rows` of every shard into one copy, in the order of the table.
    pub fn gather(&self, rows: &[usize]) -> Self {
        let shard = &self.shard;
        let local = self.select(rows);
        Self {
            targets: shard.gather_in_order(rows, local.targets),
            extra_targets: local
                .extra_targets
                .into_iter()
                .map(|targets| shard.gather_in_order(rows, targets))
                .collect(),
            weights: local.weights.map(|weights| shard.gather_in_order(rows, weights)),
            noise_variances: shard.gather_in_order(rows, local.noise_variances),
            baseline: local.baseline.map_scores(|scores| shard.gather_in_order(rows, scores)),
            groups: local.groups.map(|groups| shard.gather_in_order(rows, groups)),
            queries: shard.gather_in_order(rows, local.queries),
            events: shard.gather_in_order(rows, local.events),
            shard: Shard::default(),
        }
    }

    /// Keeps every n-th of the sorted `rows`, counting across all shards, and returns this shard's
    /// part. `step` is given the total number of rows and returns n.
    pub fn every_nth_row(
        &self,
        rows: impl Iterator<Item = usize> + Clone,
        step: impl FnOnce(usize) -> usize,
    ) -> Vec<usize> {
        let among = self.shard.among(rows.clone());
        let step = step(among.total(rows.clone().count())).max(1);
        rows.enumerate()
            .filter(|&(index, _)| among.position(index).is_multiple_of(step))
            .map(|(_, row)| row)
            .collect()
    }

    /// This shard's part of an evenly spaced sample of at most [`MAX_SAMPLE_ROWS`] of `rows`.
    pub(crate) fn sample_rows(&self, rows: impl Iterator<Item = usize> + Clone) -> Vec<usize> {
        self.every_nth_row(rows, |total| total.div_ceil(MAX_SAMPLE_ROWS))
    }

    /// The labels of that sample, collected from every shard.
    pub(crate) fn sample(&self, rows: impl Iterator<Item = usize> + Clone) -> Self {
        self.gather(&self.sample_rows(rows))
    }
}
