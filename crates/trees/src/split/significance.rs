//! The test of whether a column and the gradients are related (Hothorn, Hornik and Zeileis 2006).

use tabmill_base::math::{exp, ln};

use super::{Column, Member, Spread};
use crate::histogram::Cells;
use crate::sums::Sums;

/// With all its bins the test of a numeric column would be weak, so it sees them in so many groups.
const NUMERIC_GROUPS: i64 = 8;

/// The logarithm of the chance of so strong a relation in all `members` if there were none. `None`
/// if the column cannot be split in any.
pub fn log_p(column: Column<'_>, members: &[Member<'_>], spread: &mut Spread) -> Option<f64> {
    let mut total = 0.0;
    let mut freedom = 0;
    for member in members.iter().filter(|member| member.allows(column)) {
        let fewest_rows = member.limits.fewest_rows;
        let Some(cells) = column.cells(member.histogram, fewest_rows, spread) else { continue };
        let largest = (0..cells.len()).map(|bin| cells.only(bin).rows).max().unwrap_or(0);
        if cells.last().rows - largest >= fewest_rows {
            let (own, groups) = statistic(cells, column.is_categorical, member.squares);
            (total, freedom) = (total + own, freedom + groups - 1);
        }
    }
    (freedom > 0).then(|| log_chi_square_tail(total, freedom))
}

/// The statistic of one node, whose gradients' `squares` are given, and its number of groups.
fn statistic(cells: Cells<'_>, is_categorical: bool, squares: i64) -> (f64, usize) {
    let total = cells.last();
    let gaps = cells.rows_at(0);
    let mean = total.gradient as f64 / total.rows as f64;
    let filled = (1..cells.len()).filter(|&bin| cells.only(bin).rows > 0).count();
    let is_merged = !is_categorical && filled as i64 > NUMERIC_GROUPS;
    let group = |rows: i64| (rows - gaps) * NUMERIC_GROUPS / (total.rows - gaps);
    let mut between = 0.0;
    let mut groups = 0;
    let mut before = Sums::default();
    for bin in 0..cells.len() {
        let up_to = cells.at(bin);
        let own = cells.at(bin) - before;
        if own.rows > 0 && (bin == 0 || !is_merged || group(up_to.rows) > group(before.rows)) {
            let excess = own.gradient as f64 - own.rows as f64 * mean;
            (between, groups, before) =
                (between + excess * excess / own.rows as f64, groups + 1, up_to);
        }
    }
    let spread = squares as f64 - mean * total.gradient as f64;
    (if spread > 0.0 { (total.rows - 1) as f64 * between / spread } else { 0.0 }, groups)
}

/// From the incomplete gamma function: its series below the mean, and its continued fraction above.
fn log_chi_square_tail(statistic: f64, freedom: usize) -> f64 {
    const PRECISION: f64 = 1e-14;
    let a = freedom as f64 / 2.0;
    let x = statistic / 2.0;
    if x < f64::MIN_POSITIVE {
        return 0.0;
    }
    let log_front = a * ln(x) - x - log_gamma(a);
    if x < a + 1.0 {
        let mut term = 1.0 / a;
        let mut sum = 1.0 / a;
        let mut divisor = a;
        while term > sum * PRECISION {
            divisor += 1.0;
            term *= x / divisor;
            sum += term;
        }
        return ln(1.0 - exp(log_front) * sum);
    }
    // Lentz's ratios of successive numerators and denominators.
    let mut fraction = x + 1.0 - a;
    let mut above = x + 1.0 - a;
    let mut below = 0.0;
    for step in (1..10_000).map(f64::from) {
        let top = step * (a - step);
        let bottom = x + 1.0 - a + 2.0 * step;
        (above, below) = (bottom + top / above, 1.0 / (bottom + top * below));
        fraction *= above * below;
        if (above * below - 1.0).abs() < PRECISION {
            break;
        }
    }
    log_front - ln(fraction)
}

/// By Stirling's series, after stepping up to where that is exact.
fn log_gamma(mut x: f64) -> f64 {
    let mut product = 1.0;
    while x < 20.0 {
        (product, x) = (product * x, x + 1.0);
    }
    let inverse = 1.0 / (x * x);
    let series =
        (1.0 / 12.0 - inverse * (1.0 / 360.0 - inverse * (1.0 / 1260.0 - inverse / 1680.0))) / x;
    (x - 0.5) * ln(x) - x + 0.5 * ln(std::f64::consts::TAU) + series - ln(product)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tail_is_the_closed_form_of_even_degrees_of_freedom() {
        for half in [1, 2, 5, 40, 127] {
            for statistic in [1e-3, 0.7, 3.0, 11.0, 80.0, 254.0, 300.0, 5000.0] {
                let x: f64 = statistic / 2.0;
                let terms = (1..half).scan(1.0, |term, k| {
                    Some(*term * x / f64::from(k)).inspect(|own| *term = *own)
                });
                let exact = (1.0 + terms.sum::<f64>()).ln() - x;
                assert!(
                    (log_chi_square_tail(statistic, 2 * half as usize) - exact).abs() < 1e-9,
                    "{half} {statistic}"
                );
            }
        }
    }
}
