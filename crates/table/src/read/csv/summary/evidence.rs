//! How surely a number is a statistic of some rows.
//!
//! Evidence is in bits: 10 means that about one row of data in a thousand would fit as well.

use super::words::Statistic;

/// What a cell that does not fit takes from its row's evidence.
const MISFIT_BITS: f64 = 2.0;
/// Terms that were rounded one by one may miss their total by this share of it.
const MAX_ROUNDING_SHARE: f64 = 0.002;

/// The numbers of one column in some rows.
#[derive(Clone, Copy)]
pub(super) struct Moments {
    count: f64,
    sum: f64,
    squares: f64,
    min: f64,
    max: f64,
}

impl Moments {
    pub const EMPTY: Self =
        Self { count: 0.0, sum: 0.0, squares: 0.0, min: f64::INFINITY, max: f64::NEG_INFINITY };

    pub fn add(&mut self, value: f64) {
        self.merge(&Self {
            count: 1.0,
            sum: value,
            squares: value * value,
            min: value,
            max: value,
        });
    }

    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.sum += other.sum;
        self.squares += other.squares;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
    }

    fn mean(&self) -> f64 {
        self.sum / self.count
    }

    fn variance(&self) -> f64 {
        (self.squares / self.count - self.mean().powi(2)).max(0.0)
    }
}

/// A number in a row that may be a summary.
#[derive(Clone, Copy)]
pub(super) struct Figure {
    pub value: f64,
    /// The place of its last digit, to which it may have been rounded.
    unit: f64,
    /// The place of its last digit other than 0, since round numbers agree more often.
    grain: f64,
}

impl Figure {
    pub fn new(value: f64) -> Self {
        let text = format!("{:e}", value.abs());
        let (digits, exponent) = text.split_once('e').unwrap_or_default();
        let decimals = digits.len().saturating_sub(2) as i32;
        let grain = 10_f64.powi(exponent.parse().unwrap_or(0) - decimals).max(1e-9 * value.abs());
        Self { value, unit: grain.min(1.0), grain }
    }

    fn is_near(self, exact: f64) -> bool {
        (self.value - exact).abs() <= 0.51 * self.unit + 1e-9 * exact.abs()
    }

    /// The evidence of agreeing with one of the numbers that lie within `scale`.
    fn bits_within(self, scale: f64) -> f64 {
        (scale / self.grain).log2().max(0.0)
    }

    fn as_sum(self, terms: &Moments) -> Option<f64> {
        let error = (self.value - terms.sum).abs();
        let rounding = (self.unit * terms.count.sqrt()).min(MAX_ROUNDING_SHARE * terms.sum.abs());
        if !self.is_near(terms.sum) && error > rounding {
            return None;
        }
        // The sum of one term is also what a repeated row has.
        if self.is_near(terms.min) || self.is_near(terms.max) {
            return Some(0.0);
        }
        let stands_out = self.value.abs() > 2.0 * terms.max.abs().max(terms.min.abs());
        let scale = self.value.abs() * (self.grain / (2.0 * error)).min(1.0);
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
    figures: &'r [Option<Figure>],
    terms: &'r [Moments],
) -> impl Iterator<Item = (Figure, &'r Moments)> {
    figures.iter().zip(terms).filter_map(|(figure, terms)| Some(((*figure)?, terms)))
}

/// The evidence of a row, unless most of its numbers do not fit. Some, such as a ratio, need not.
pub(super) fn of_row(
    statistic: Statistic,
    figures: &[Option<Figure>],
    terms: &[Moments],
) -> Option<f64> {
    let mut bits = 0.0;
    let mut lead = 0;
    for (figure, terms) in pairs(figures, terms) {
        let evidence = figure.evidence(statistic, terms);
        bits += evidence.unwrap_or(-MISFIT_BITS);
        lead += if evidence.is_some() { 1 } else { -1 };
    }
    (lead >= 0 || bits > 8.0 * MISFIT_BITS).then_some(bits.max(0.0))
}

/// Whether a row that does not fit is still like a summary, as of rows that were then filtered.
pub(super) fn resembles(
    statistic: Statistic,
    figures: &[Option<Figure>],
    terms: &[Moments],
) -> bool {
    let mut pairs = pairs(figures, terms);
    match statistic {
        Statistic::Total => {
            pairs.any(|(figure, terms)| terms.count > 2.0 && figure.value > 2.0 * terms.max.abs())
        }
        Statistic::Mean => pairs.all(|(figure, terms)| {
            terms.count > 20.0
                && (figure.value - terms.mean()).abs() < 0.1 * terms.variance().sqrt()
        }),
        _ => false,
    }
}
