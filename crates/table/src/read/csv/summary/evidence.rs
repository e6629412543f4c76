//! Measures the evidence that a number is a statistic of some rows.
//!
//! Evidence is in bits: 10 means that about one row of data in a thousand would match as well.

use crate::read::summary_words::Statistic;

/// The penalty for each cell of a row that does not match.
const MISMATCH_BITS: f64 = 2.0;
/// Terms that were rounded one by one may differ from their total by this fraction of it.
const MAX_ROUNDING_FRACTION: f64 = 0.002;

/// Running statistics of one column over some rows.
#[derive(Clone, Copy)]
pub(super) struct Moments {
    count: f64,
    sum: f64,
    sum_of_squares: f64,
    min: f64,
    max: f64,
}

impl Moments {
    pub const EMPTY: Self = Self {
        count: 0.0,
        sum: 0.0,
        sum_of_squares: 0.0,
        min: f64::INFINITY,
        max: f64::NEG_INFINITY,
    };

    pub fn add(&mut self, value: f64) {
        self.merge(&Self {
            count: 1.0,
            sum: value,
            sum_of_squares: value * value,
            min: value,
            max: value,
        });
    }

    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.sum += other.sum;
        self.sum_of_squares += other.sum_of_squares;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
    }

    fn mean(&self) -> f64 {
        self.sum / self.count
    }

    fn variance(&self) -> f64 {
        (self.sum_of_squares / self.count - self.mean().powi(2)).max(0.0)
    }
}

/// A number in a row that may be a summary.
#[derive(Clone, Copy)]
pub(super) struct SummaryValue {
    pub value: f64,
    /// The precision to which the value may have been rounded.
    rounding_unit: f64,
    /// The place value of its last non-zero digit. Round numbers match by coincidence more often.
    resolution: f64,
}

impl SummaryValue {
    pub fn new(value: f64) -> Self {
        let text = format!("{:e}", value.abs());
        let (digits, exponent) = text.split_once('e').unwrap_or_default();
        let decimals = digits.len().saturating_sub(2) as i32;
        let resolution =
            10_f64.powi(exponent.parse().unwrap_or(0) - decimals).max(1e-9 * value.abs());
        Self { value, rounding_unit: resolution.min(1.0), resolution }
    }

    fn is_near(self, exact: f64) -> bool {
        (self.value - exact).abs() <= 0.51 * self.rounding_unit + 1e-9 * exact.abs()
    }

    /// The evidence of a match, if the value could have been anywhere in a range of length `scale`.
    fn bits_within(self, scale: f64) -> f64 {
        (scale / self.resolution).log2().max(0.0)
    }

    fn as_sum(self, terms: &Moments) -> Option<f64> {
        let error = (self.value - terms.sum).abs();
        let rounding =
            (self.rounding_unit * terms.count.sqrt()).min(MAX_ROUNDING_FRACTION * terms.sum.abs());
        if !self.is_near(terms.sum) && error > rounding {
            return None;
        }
        // A sum of a single term cannot be told from a repeated row, so it is no evidence.
        if self.is_near(terms.min) || self.is_near(terms.max) {
            return Some(0.0);
        }
        let stands_out = self.value.abs() > 2.0 * terms.max.abs().max(terms.min.abs());
        let scale = self.value.abs() * (self.resolution / (2.0 * error)).min(1.0);
        Some(self.bits_within(scale) + if stands_out { terms.count.log2() } else { 0.0 })
    }

    fn evidence(self, statistic: Statistic, terms: &Moments) -> Option<f64> {
        if terms.count == 0.0 {
            return (self.value == 0.0).then_some(0.0);
        }
        let variance = terms.variance();
        let bits = self.bits_within(variance.sqrt());
        let as_mean = || self.is_near(terms.mean()).then_some(bits);
        let as_count = || (self.value == terms.count).then(|| terms.count.log2());
        let as_extreme = |extreme| self.is_near(extreme).then(|| bits.min(terms.count.log2()));
        match statistic {
            Statistic::Subtotal | Statistic::Total | Statistic::All => {
                // A row number follows the count of the rows above it, so a count proves nothing.
                self.as_sum(terms).or_else(as_mean).or_else(|| as_count().map(|_| 0.0))
            }
            Statistic::Mean => as_mean(),
            Statistic::Min => as_extreme(terms.min),
            Statistic::Max => as_extreme(terms.max),
            Statistic::Count => as_count(),
            Statistic::Spread => {
                let unbiased = variance * terms.count / (terms.count - 1.0);
                let spreads = [variance, unbiased, variance.sqrt(), unbiased.sqrt()];
                spreads.into_iter().any(|spread| self.is_near(spread)).then_some(bits)
            }
            Statistic::Quantile => (terms.min..=terms.max).contains(&self.value).then_some(0.0),
        }
    }
}

fn pairs<'r>(
    values: &'r [Option<SummaryValue>],
    terms: &'r [Moments],
) -> impl Iterator<Item = (SummaryValue, &'r Moments)> {
    values.iter().zip(terms).filter_map(|(value, terms)| Some(((*value)?, terms)))
}

/// The total evidence of a row, or `None` if most of its numbers do not match. Some may fail to,
/// since a column such as a ratio is not summed.
pub(super) fn of_row(
    statistic: Statistic,
    values: &[Option<SummaryValue>],
    terms: &[Moments],
) -> Option<f64> {
    let mut bits = 0.0;
    let mut net_matches = 0;
    for (value, terms) in pairs(values, terms) {
        let evidence = value.evidence(statistic, terms);
        bits += evidence.unwrap_or(-MISMATCH_BITS);
        net_matches += if evidence.is_some() { 1 } else { -1 };
    }
    (net_matches >= 0 || bits > 8.0 * MISMATCH_BITS).then_some(bits.max(0.0))
}

/// Whether a row that does not match still resembles a summary, as when rows were filtered out
/// after it was computed.
pub(super) fn resembles(
    statistic: Statistic,
    values: &[Option<SummaryValue>],
    terms: &[Moments],
) -> bool {
    let mut pairs = pairs(values, terms);
    match statistic {
        Statistic::Total => {
            pairs.any(|(cell, terms)| terms.count > 2.0 && cell.value > 2.0 * terms.max.abs())
        }
        Statistic::Mean => pairs.all(|(cell, terms)| {
            terms.count > 20.0 && (cell.value - terms.mean()).abs() < 0.1 * terms.variance().sqrt()
        }),
        _ => false,
    }
}
