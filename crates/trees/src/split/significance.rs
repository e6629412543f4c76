//! The independence test of conditional inference trees (Hothorn, Hornik and Zeileis 2006).

use tabmill_base::math::{exp, ln};

use super::{CellBuffer, GroupMember, HistogramColumn};
use crate::histogram::Cells;
use crate::histogram::quantize::GradientSums;

/// A numeric column's bins are merged into this many groups, since a test on all would be weak.
const NUMERIC_GROUPS: i64 = 8;

/// The log p-value of the hypothesis that the gradients are independent of `column` in all
/// `members`. `None` if the column cannot split any of them.
pub fn log_p(
    column: HistogramColumn<'_>,
    members: &[GroupMember<'_>],
    buffer: &mut CellBuffer,
) -> Option<f64> {
    let mut total = 0.0;
    let mut degrees_of_freedom = 0;
    for member in members.iter().filter(|member| member.allows(column)) {
        let min_samples_leaf = member.params.min_samples_leaf;
        let Some(cells) = column.cells(member.histogram, min_samples_leaf, buffer) else {
            continue;
        };
        let largest = (0..cells.len()).map(|bin| cells.bin_sums(bin).rows).max().unwrap_or(0);
        if cells.last().rows - largest >= min_samples_leaf {
            let (node_statistic, groups) =
                statistic(cells, column.is_categorical, member.squared_gradients);
            total += node_statistic;
            degrees_of_freedom = degrees_of_freedom + groups - 1;
        }
    }
    (degrees_of_freedom > 0).then(|| log_chi_square_tail(total, degrees_of_freedom))
}

/// The chi-square statistic of one node and its number of groups. `squares` is the sum of the
/// node's squared gradients.
fn statistic(cells: Cells<'_>, is_categorical: bool, squares: i64) -> (f64, usize) {
    let total = cells.last();
    let missing_rows = cells.rows_at(0);
    let mean = total.gradient as f64 / total.rows as f64;
    let filled = (1..cells.len()).filter(|&bin| cells.bin_sums(bin).rows > 0).count();
    let is_merged = !is_categorical && filled as i64 > NUMERIC_GROUPS;
    let group = |rows: i64| (rows - missing_rows) * NUMERIC_GROUPS / (total.rows - missing_rows);
    let mut between = 0.0;
    let mut groups = 0;
    let mut before = GradientSums::default();
    for bin in 0..cells.len() {
        let up_to = cells.at(bin);
        let sums = cells.at(bin) - before;
        if sums.rows > 0 && (bin == 0 || !is_merged || group(up_to.rows) > group(before.rows)) {
            let excess = sums.gradient as f64 - sums.rows as f64 * mean;
            between += excess * excess / sums.rows as f64;
            groups += 1;
            before = up_to;
        }
    }
    let total_variation = squares as f64 - mean * total.gradient as f64;
    (
        if total_variation > 0.0 {
            (total.rows - 1) as f64 * between / total_variation
        } else {
            0.0
        },
        groups,
    )
}

/// The log of the chi-square survival function, from the incomplete gamma function: its series
/// below the mean, and its continued fraction above.
fn log_chi_square_tail(statistic: f64, degrees_of_freedom: usize) -> f64 {
    const PRECISION: f64 = 1e-14;
    let a = degrees_of_freedom as f64 / 2.0;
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

/// Stirling's series, after the recurrence has raised `x` to where the series is accurate.
fn log_gamma(mut x: f64) -> f64 {
    let mut product = 1.0;
    while x < 20.0 {
        product *= x;
        x += 1.0;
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
                    Some(*term * x / f64::from(k)).inspect(|next| *term = *next)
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
