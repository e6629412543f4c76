//! Weighted histograms of a feature, over the bins of its training summary.

use tabmill_base::{Context, Result};
use tabmill_learn::{FitInput, LabelledData};
use tabmill_table::{Role, Rows, Summary};

/// Weighted summaries are estimated from a sample of about this many rows.
const MAX_SAMPLED_ROWS: usize = 50_000;

/// The total row weight in each bin of one feature.
#[derive(Default)]
pub(crate) struct Histogram {
    /// One for each level or quantile bin of the training summary.
    pub counts: Vec<f64>,
    /// Rows that are encoded as missing.
    pub missing: f64,
    /// The part of `missing` whose cell holds a level that training did not have.
    pub unseen: f64,
    /// Rows below or above the training range. They are in `counts` too.
    pub out_of_range: f64,
    /// The part of those that is above it.
    pub above_range: f64,
}

impl Histogram {
    /// Adds one encoded `value` with its row's `weight`.
    pub fn add(&mut self, role: Role, summary: &Summary, value: f64, weight: f64) {
        self.counts.resize(summary.counts.len().max(1), 0.0);
        // An infinity is in range if training had one of the same sign.
        let is_below = |min: f64| value < min && (value.is_finite() || summary.infinite[0] == 0);
        let is_above = |max: f64| value > max && (value.is_finite() || summary.infinite[1] == 0);
        let is_outside = summary.min.is_some_and(is_below) || summary.max.is_some_and(is_above);
        let bin = if role == Role::Categorical {
            value as usize
        } else {
            summary.cuts.partition_point(|&cut| cut < value)
        };
        self.out_of_range += weight * f64::from(is_outside);
        self.above_range += weight * f64::from(summary.max.is_some_and(is_above));
        match self.counts.get_mut(bin) {
            Some(count) if !value.is_nan() => *count += weight,
            _ => self.missing += weight,
        }
    }
}

/// Recounts each feature's summary by row weight, scaled so that the counts still add up to the
/// number of rows. Returns an empty list if the rows have no weights, or only their bins are known.
pub(crate) fn weighted_summaries(
    input: FitInput<'_>,
    context: &Context<'_>,
) -> Result<Vec<Summary>> {
    let LabelledData { features, labels } = input.train;
    if labels.weights.is_none() || features.binned().is_some() {
        return Ok(Vec::new());
    }
    let sample = labels.every_nth_row(0..labels.rows(), |rows| rows.div_ceil(MAX_SAMPLED_ROWS));
    let table_rows: Vec<usize> = sample.iter().map(|&row| features.rows().at(row)).collect();
    let sample_weight: f64 = sample.iter().map(|&row| labels.weight(row)).sum();
    let columns: Vec<_> = input.schema.features().collect();
    let histograms = context.map(columns.iter().enumerate(), |(feature, column), _| {
        let summary = column.summary.clone().unwrap_or_default();
        let mut histogram = Histogram::default();
        let mut weight_at_zero = sample_weight;
        features.visit_non_zero(feature, &Rows::List(&table_rows), |position, value| {
            histogram.add(column.role, &summary, value, labels.weight(sample[position]));
            weight_at_zero -= labels.weight(sample[position]);
        });
        histogram.add(column.role, &summary, 0.0, weight_at_zero.max(0.0));
        (summary, histogram)
    })?;
    // All bins of all features are summed across the shards in one exchange.
    let local_weights = histograms
        .iter()
        .flat_map(|(_, histogram)| histogram.counts.iter().chain([&histogram.missing]));
    let mut weights = labels.shard.sums(local_weights.copied().collect()).into_iter();
    let rows_per_weight = labels.total_rows() as f64 / labels.shard.sum([sample_weight]);
    let mut next_count = || (weights.next().unwrap_or(0.0) * rows_per_weight).round() as u64;
    let recount = |(mut summary, histogram): (Summary, Histogram)| {
        summary.counts = histogram.counts.iter().map(|_| next_count()).collect();
        summary.present = summary.counts.iter().sum();
        summary.missing = next_count();
        summary
    };
    Ok(histograms.into_iter().map(recount).collect())
}
