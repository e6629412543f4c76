//! Finds the differences, products and ratios of two features that explain a model's held-out
//! residuals. Trees can only approximate these, and miss an exact relation between two columns.

use tabmill_base::math::ln;
use tabmill_base::{Context, Result};
use tabmill_table::{Features, Rows};

use super::generated::{Formula, GeneratedFeature};
use super::pairs;

/// The number of quantiles that a candidate is cut at. One more is a power of two.
const EDGES: usize = 31;
/// A bin lies below, at and above each edge, and the last is for missing values.
const BINS: usize = 2 * EDGES + 2;
const ROWS_FOR_EDGES: usize = 256;
/// Limits the candidates times the residuals, and so the time.
const MAX_CELLS: usize = 30_000_000;
const MAX_FOUND: usize = 16;
/// Added to the largest z-score that noise is expected to reach among all the tests. The residuals
/// are those of the scored rows, so a feature that noise chose would flatter the score.
const Z_SCORE_MARGIN: f64 = 0.6;
/// By how much a candidate's squared z-score must exceed those of its two sources.
const MIN_GAIN_OVER_SOURCES: f64 = 12.0;

/// The errors of a model on some rows of a table.
pub struct Residuals {
    /// Sorted.
    pub rows: Vec<usize>,
    /// For each output, each row's weight times its target minus its prediction.
    pub of_outputs: Vec<Vec<f64>>,
}

/// The sums of some rows' residuals.
#[derive(Clone, Copy, Default)]
struct Moments {
    rows: f64,
    sum: f64,
    squares: f64,
}

impl Moments {
    fn add(&mut self, other: Self) {
        self.rows += other.rows;
        self.sum += other.sum;
        self.squares += other.squares;
    }

    /// The squared z-score of these rows against the rest of the `total`. The variance is the larger
    /// of the pooled and the observed one, so that a few outliers are no evidence.
    fn chi_square(self, total: Self) -> f64 {
        let inside = self.rows / total.rows;
        let outside = 1.0 - inside;
        let observed =
            self.squares * outside * outside + (total.squares - self.squares) * inside * inside;
        let variance = observed.max(total.squares * inside * outside);
        let excess = self.sum - inside * total.sum;
        if variance > 0.0 && outside > 0.0 { excess * excess / variance } else { 0.0 }
    }
}

/// The bin of each value. A value that many rows share, such as a ratio of 1, has its own.
fn quantile_bins(values: &[f64]) -> Vec<u8> {
    let step = values.len().div_ceil(ROWS_FOR_EDGES);
    let mut sample =
        Vec::from_iter(values.iter().step_by(step).copied().filter(|value| !value.is_nan()));
    sample.sort_unstable_by(f64::total_cmp);
    let edges: [f64; EDGES + 1] = std::array::from_fn(|edge| {
        sample.get((edge + 1) * sample.len() / (EDGES + 1)).copied().unwrap_or(f64::NAN)
    });
    let bin = |&value: &f64| {
        let mut below = 0;
        for half in [16, 8, 4, 2, 1] {
            below += half * usize::from(edges[below + half - 1] < value);
        }
        let bin = 2 * below + usize::from(edges[below] == value);
        (if value.is_nan() { BINS - 1 } else { bin }) as u8
    };
    values.iter().map(bin).collect()
}

impl Residuals {
    /// The largest squared z-score of one bin of `values`, or of all bins up to one.
    fn chi_square(&self, values: &[f64]) -> f64 {
        let bins = quantile_bins(values);
        let mut largest = 0.0_f64;
        for residuals in &self.of_outputs {
            let mut histogram = [Moments::default(); BINS];
            for (&bin, &sum) in bins.iter().zip(residuals) {
                histogram[usize::from(bin) % BINS].add(Moments {
                    rows: 1.0,
                    sum,
                    squares: sum * sum,
                });
            }
            let mut total = Moments::default();
            histogram.iter().for_each(|&bin| total.add(bin));
            let mut up_to = Moments::default();
            for bin in histogram {
                up_to.add(bin);
                largest = largest.max(bin.chi_square(total)).max(up_to.chi_square(total));
            }
        }
        largest
    }

    /// The significant features, strongest first, with at most one for each pair of `sources`. If
    /// there are too many pairs, the first sources are tried.
    pub(super) fn screen(
        &self,
        features: &Features<'_>,
        sources: &[usize],
        context: &Context<'_>,
    ) -> Result<Vec<GeneratedFeature>> {
        let cells_per_pair = Formula::ARITHMETIC.len() * self.rows.len() * self.of_outputs.len();
        let max_sources = (2 * MAX_CELLS / cells_per_pair).isqrt();
        let sources = &sources[..sources.len().min(max_sources)];
        let columns = context.map(sources, |&feature, _| {
            let values = features.values(feature, &Rows::List(&self.rows));
            (self.chi_square(&values), values)
        })?;
        let positions = Vec::from_iter(0..sources.len());
        let scored = context.map(pairs(&positions), |pair, _| {
            let [(first_score, first), (second_score, second)] = pair.map(|index| &columns[index]);
            let score = |formula: Formula| {
                let values = first.iter().zip(second).map(|(&a, &b)| formula.evaluate(a, b));
                (self.chi_square(&Vec::from_iter(values)), formula)
            };
            let scores = Formula::ARITHMETIC.into_iter().map(score);
            let (score, formula) = scores.max_by(|a, b| a.0.total_cmp(&b.0))?;
            let generated =
                GeneratedFeature { features: pair.map(|index| sources[index]), formula };
            (score > first_score.max(*second_score) + MIN_GAIN_OVER_SOURCES)
                .then_some((score, generated))
        })?;
        let tests = scored.len() * Formula::ARITHMETIC.len() * self.of_outputs.len() * BINS;
        let min_z_score = (2.0 * ln(tests as f64)).sqrt() + Z_SCORE_MARGIN;
        let mut found = Vec::from_iter(scored.into_iter().flatten());
        found.retain(|(score, _)| score.sqrt() > min_z_score);
        found.sort_by(|a, b| b.0.total_cmp(&a.0));
        Ok(found.into_iter().take(MAX_FOUND).map(|(_, generated)| generated).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bins_follow_the_order_of_the_values_and_a_common_value_has_its_own() {
        let mut values = Vec::from_iter((0..1000).map(|row| f64::from(row * 37 % 1000)));
        values[..200].fill(500.5);
        values[200] = f64::NAN;
        let bins = quantile_bins(&values);
        assert_eq!(usize::from(bins[200]), BINS - 1);
        assert_eq!(bins.iter().filter(|&&bin| bin == bins[0]).count(), 200);
        let mut sorted = Vec::from_iter(values.into_iter().zip(bins));
        sorted.sort_by(|a, b| a.0.total_cmp(&b.0));
        assert!(sorted.is_sorted_by_key(|(_, bin)| bin));
    }
}
