//! The standard error of a table's cell, from the variance among bags and the bias of their mean.

use super::binned_term::{BinnedTerm, histogram};
use crate::term_model::Axis;

/// Residuals are pooled over this fraction of an axis's bins on each side.
const POOLING_FRACTION: f64 = 1.0 / 32.0;
const NORMAL_QUANTILE: f64 = 1.96;

/// The jackknife standard error, from the sum of `squares` of the bags around their mean. It is
/// widened by the ratio of Student's 97.5% quantile to the normal one (a Cornish-Fisher series).
pub fn jackknife_error(squares: f64, bags: f64) -> f64 {
    let degrees_of_freedom = bags - 1.0;
    let excess = [1.590, 2.556, 2.822, 2.372]
        .iter()
        .fold(0.0, |sum, term| (sum + term) / degrees_of_freedom);
    (squares * degrees_of_freedom / bags).sqrt() * (1.0 + excess / NORMAL_QUANTILE)
}

/// Each cell's bias, estimated as the Newton step that the rows in and around it would still take.
/// Early stopping shrinks all bags alike, so their variance does not show it.
pub fn biases(binned: &BinnedTerm, derivatives: &[[f64; 2]]) -> Vec<f64> {
    let mut sums = Vec::new();
    histogram(binned.cells.iter().copied(), derivatives, binned.size(), &mut sums);
    let mut stride = 1;
    for axis in binned.term.axes.iter().rev() {
        sums = pooled(&sums, axis, stride);
        stride *= axis.bin_count;
    }
    // Adding one typical row's hessian keeps the step of an almost empty cell finite.
    let ridge =
        derivatives.iter().map(|[_, hessian]| hessian).sum::<f64>() / derivatives.len() as f64;
    sums.iter()
        .map(|[gradient, hessian]| gradient / (hessian + ridge.max(f64::MIN_POSITIVE)))
        .collect()
}

/// Adds to each cell its neighbours along an axis. Levels and missing values have none.
fn pooled(sums: &[[f64; 2]], axis: &Axis, stride: usize) -> Vec<[f64; 2]> {
    let radius = (POOLING_FRACTION * axis.bin_count as f64) as usize;
    let pool = |cell: usize| {
        let bin = cell / stride % axis.bin_count;
        if axis.edges.is_none() || bin == 0 {
            return sums[cell];
        }
        let neighbours = bin.saturating_sub(radius).max(1)..axis.bin_count.min(bin + radius + 1);
        let cells = neighbours.map(|other| sums[cell - bin * stride + other * stride]);
        cells.fold([0.0; 2], |total, sum| [total[0] + sum[0], total[1] + sum[1]])
    };
    (0..sums.len()).map(pool).collect()
}
