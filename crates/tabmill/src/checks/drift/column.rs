//! Compares one feature's distribution in a new table with its distribution in training.

use serde::Serialize;
use tabmill_base::Note;
use tabmill_base::math::ln;
use tabmill_base::text::quoted;
use tabmill_table::{ColumnSchema, Summary};

use crate::data::histogram::Histogram;

/// The conventional population stability index (PSI) above which a population has shifted.
const PSI_THRESHOLD: f64 = 0.2;
/// The change in the fraction of missing, unseen or out-of-range rows that counts as drift.
const FRACTION_THRESHOLD: f64 = 0.05;
/// Only this many of the largest training bins are kept. The others are merged into one.
const MAX_BINS: usize = 20;

/// The drift of one feature. Each fraction is of the new table's rows, counted by their weights.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ColumnDrift {
    /// The feature's name.
    pub column: String,
    /// Whether any measure below exceeds its threshold by more than sampling noise explains.
    pub drifted: bool,
    /// The population stability index over the training quantiles or levels, missing values and
    /// unseen levels.
    pub stability_index: f64,
    /// The fraction of missing values.
    pub missing: f64,
    /// The fraction of missing values in training.
    pub missing_in_training: f64,
    /// The fraction with a level that training did not have.
    pub unseen: f64,
    /// The fraction below the minimum or above the maximum of training.
    pub out_of_range: f64,
}

/// The number of rows in one bin, in each of the two tables.
#[derive(Clone, Copy, Default, PartialEq)]
struct Bin {
    training: f64,
    new: f64,
}

/// A way in which new rows differ from those of training without any drift.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ExpectedChange {
    None,
    LaterTimes,
    NewEntities,
}

impl ColumnDrift {
    /// Compares the `histogram` of a new table of `rows` rows with the training `summary`.
    pub(super) fn measure(
        column: &ColumnSchema,
        expected: ExpectedChange,
        summary: &Summary,
        histogram: &Histogram,
        rows: u64,
    ) -> Self {
        let training_rows = (summary.present + summary.missing).max(1) as f64;
        let new_rows = rows as f64;
        let min_rows = training_rows.min(new_rows);
        let total_weight = histogram.counts.iter().sum::<f64>() + histogram.missing;
        let rows_per_weight = new_rows / total_weight.max(f64::MIN_POSITIVE);
        let unseen_rows = histogram.unseen * rows_per_weight;
        let missing_rows = (histogram.missing - histogram.unseen).max(0.0) * rows_per_weight;

        let (mut bins, rare) = value_bins(summary, histogram, rows_per_weight);
        bins.push(Bin { new: rare.new + unseen_rows, ..rare });
        bins.push(Bin { training: summary.missing as f64, new: missing_rows });
        bins.retain(|&bin| bin != Bin::default());
        // Half a row of the smaller table is added to each bin, so that no logarithm is of zero.
        let psi_term = |bin: &Bin| {
            let expected = bin.training / training_rows + 0.5 / min_rows;
            let actual = bin.new / new_rows + 0.5 / min_rows;
            (actual - expected) * ln(actual / expected)
        };
        let stability_index: f64 = bins.iter().map(psi_term).sum();
        let bin_count = bins.len() as f64;
        let psi_noise =
            (bin_count + 4.0 * bin_count.sqrt()) * (1.0 / training_rows + 1.0 / new_rows);

        let missing = missing_rows / new_rows;
        let missing_in_training = summary.missing as f64 / training_rows;
        let unseen = unseen_rows / new_rows;
        let out_of_range = histogram.out_of_range * rows_per_weight / new_rows;
        // Unseen levels are to be expected as often as training had a level only once (Good 1953).
        let singletons = if column.levels.is_empty() {
            0
        } else {
            summary.counts.iter().filter(|&&count| count == 1).count()
        };
        let exceeds = |excess: f64| excess > FRACTION_THRESHOLD + 1.5 / min_rows.sqrt();
        let below_range = out_of_range - histogram.above_range * rows_per_weight / new_rows;
        let values_drifted = match expected {
            ExpectedChange::NewEntities => false,
            // Any stretch of time is distributed otherwise than the whole training period.
            ExpectedChange::LaterTimes => exceeds(below_range - 2.0 / training_rows),
            _ => {
                stability_index > PSI_THRESHOLD + psi_noise
                    || exceeds(unseen - singletons as f64 / training_rows)
                    || exceeds(out_of_range - 2.0 / training_rows)
            }
        };
        let drifted = values_drifted || exceeds((missing - missing_in_training).abs());
        Self {
            column: column.name.clone(),
            drifted,
            stability_index,
            missing,
            missing_in_training,
            unseen,
            out_of_range,
        }
    }

    pub(super) fn note(&self) -> Note {
        let percent = |fraction: f64| format!("{:.0}%", 100.0 * fraction);
        let message = format!(
            "column {} has drifted: its stability index is {:.2}; {} of the rows have a missing value, against {} in \
             training; {} have a new level, and {} are out of range",
            quoted(&self.column),
            self.stability_index,
            percent(self.missing),
            percent(self.missing_in_training),
            percent(self.unseen),
            percent(self.out_of_range)
        );
        Note::new("drift", message).with_column(&self.column)
    }
}

/// Returns the largest bins of training, and the sum of all the other bins.
fn value_bins(summary: &Summary, histogram: &Histogram, rows_per_weight: f64) -> (Vec<Bin>, Bin) {
    // A large table's counts are from a sample, so they are scaled up to all rows with a value.
    let sampled = summary.counts.iter().sum::<u64>();
    let present = summary.present as f64;
    let training_count = |bin: usize| {
        if sampled == 0 { present } else { summary.counts[bin] as f64 * present / sampled as f64 }
    };
    let mut bins: Vec<Bin> = histogram
        .counts
        .iter()
        .enumerate()
        .map(|(bin, &weight)| Bin { training: training_count(bin), new: weight * rows_per_weight })
        .collect();
    bins.sort_by(|a, b| b.training.total_cmp(&a.training));
    let mut rare = Bin::default();
    for bin in bins.split_off(bins.len().min(MAX_BINS)) {
        rare.training += bin.training;
        rare.new += bin.new;
    }
    (bins, rare)
}
