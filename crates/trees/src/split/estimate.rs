//! A column's best score in single precision, which has twice the lanes.
//!
//! [`greatest_score`] only rules out columns that cannot win, and the split is then chosen from
//! exact scores.

use bytemuck::{cast, cast_slice};

use super::Limits;
use crate::sums::Sums;

/// Far above the error of an estimate, which is a few roundings of sums and products of positive
/// numbers: under 1e-6.
pub const TOLERANCE: f64 = 1e-5;
/// Beyond this, products could overflow single precision.
pub const LARGEST_PENALTY: f64 = 1e12;

/// About the greatest score that [`numeric::best`](super::numeric::best) finds for packed cells.
#[inline(always)]
pub fn greatest_score(words: &[i64], limits: Limits) -> f64 {
    let (missing, total) = (words[0], words[words.len() - 1]);
    let mut greatest = greatest_of_cuts(words, 0, total, limits);
    if missing != 0 {
        greatest = greatest.max(greatest_of_cuts(words, missing, total, limits));
    }
    f32::from_bits(greatest as u32).into()
}

#[inline(always)]
fn greatest_of_cuts(words: &[i64], skipped: i64, total: i64, limits: Limits) -> i32 {
    let (cut, mut greatest) = (Cut::new(limits, total, skipped), 0);
    for &halves in cast_slice::<_, [u32; 2]>(words) {
        greatest = greatest.max(cut.score_bits(halves));
    }
    greatest
}

/// What scoring the cuts of one column needs. The rows of the word `skipped` go right.
#[derive(Clone, Copy)]
pub struct Cut {
    total: [i32; 3],
    skipped: [i32; 3],
    penalty: f32,
    fewest: i32,
}

impl Cut {
    #[inline(always)]
    pub fn new(limits: Limits, total: i64, skipped: i64) -> Self {
        let (total, skipped) =
            (Sums::unpack_halves(cast(total)), Sums::unpack_halves(cast(skipped)));
        Self { total, skipped, penalty: limits.penalty as f32, fewest: limits.fewest_rows as i32 }
    }

    /// For a cumulated word; 0 if the cut is not allowed. Scores are not negative, so their bits
    /// order like them.
    #[inline(always)]
    pub fn score_bits(self, halves: [u32; 2]) -> i32 {
        let Self { total: [gradient, hessian, rows], skipped, penalty, fewest } = self;
        let [g, h, n] = Sums::unpack_halves(halves);
        let (g, h, n) = (g - skipped[0], h - skipped[1], n - skipped[2]);
        let (g_left, g_right) = (g as f32, (gradient - g) as f32);
        let (h_left, h_right) = (h as f32 + penalty, (hessian - h) as f32 + penalty);
        let score = (g_left * g_left * h_right + g_right * g_right * h_left) / (h_left * h_right);
        let is_allowed = (n >= fewest) & (n <= rows - fewest);
        score.to_bits() as i32 & -i32::from(is_allowed)
    }
}

#[cfg(test)]
mod tests {
    use tabmill_base::Simd;
    use tabmill_base::random::{Purpose, Stream};

    use super::*;
    use crate::histogram::Cells;
    use crate::split::numeric;

    #[test]
    fn an_estimate_is_well_within_the_tolerance_of_the_exact_score() {
        for (case, simd) in (0..600).zip(Simd::supported().into_iter().cycle()) {
            let draws = Stream::new(case, Purpose::RowSample);
            let (bins, bias) = (8 << (case % 6), [0, 8000, -8000][case as usize / 6 % 3]);
            let cell = |bin: u64| {
                let draw = |purpose: u64, end: u64| (draws.branch(purpose).bits(bin) % end) as i64;
                let rows = draw(0, 4095 / bins + 1) * i64::from(bin > 0 || case % 5 < 2);
                let (gradient, hessian) = (bias + draw(1, 385) - 192, 1 + draw(2, 16_384));
                Sums { gradient: gradient * rows, hessian: hessian * rows, rows }.pack()
            };
            let sums = (0..bins).scan(0, |sum, bin| Some(*sum + cell(bin)).inspect(|s| *sum = *s));
            let words: Vec<i64> = sums.collect();
            let penalty = [0.0, 16_384.0, LARGEST_PENALTY][case as usize / 18 % 3];
            let limits = Limits { fewest_rows: 1 + case as i64 % 700, penalty };
            let exact = numeric::best(Cells::Packed(&words), limits, 0.0, &mut [0.0; 256]);
            let exact = exact.map_or(0.0, |found| found.score);
            let estimate = simd.run(
                #[inline(always)]
                || greatest_score(&words, limits),
            );
            assert!((estimate - exact).abs() <= exact * TOLERANCE / 10.0, "{estimate} for {exact}");
        }
    }
}
