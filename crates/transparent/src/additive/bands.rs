//! The error of a table's cell: how much the bags differ, and what their mean still misses.

use super::grid::{Grid, histogram};
use crate::sheet::Axis;

/// Residuals are pooled over this share of a curve's bins on each side.
const REACH: f64 = 1.0 / 32.0;
const NORMAL_QUANTILE: f64 = 1.96;

/// The jackknife's error from the sum of the `squares` of so many `bags` about their mean. It is
/// widened from Student's 97.5% quantile to the normal one, by the Cornish-Fisher series.
pub fn spread(squares: f64, bags: f64) -> f64 {
    let freedom = bags - 1.0;
    let excess = [1.590, 2.556, 2.822, 2.372].iter().fold(0.0, |sum, term| (sum + term) / freedom);
    (squares * freedom / bags).sqrt() * (1.0 + excess / NORMAL_QUANTILE)
}

/// For each cell, the Newton step that the rows in and around it still ask for. Stopping early
/// shrinks all bags alike, so their spread does not show it.
pub fn shortfalls(grid: &Grid, slopes: &[[f64; 2]]) -> Vec<f64> {
    let mut sums = Vec::new();
    histogram(grid.cells.iter().copied(), slopes, grid.size(), &mut sums);
    let mut stride = 1;
    for axis in grid.term.axes.iter().rev() {
        sums = pooled(&sums, axis, stride);
        stride *= axis.count;
    }
    // One typical row more keeps the step of an almost empty cell finite.
    let ridge = slopes.iter().map(|pair| pair[1]).sum::<f64>() / slopes.len() as f64;
    sums.iter()
        .map(|[gradient, hessian]| gradient / (hessian + ridge.max(f64::MIN_POSITIVE)))
        .collect()
}

/// Adds to each cell its neighbours along an axis. Levels and missing values have none.
fn pooled(sums: &[[f64; 2]], axis: &Axis, stride: usize) -> Vec<[f64; 2]> {
    let reach = (REACH * axis.count as f64) as usize;
    let around = |cell: usize| {
        let bin = cell / stride % axis.count;
        if axis.edges.is_none() || bin == 0 {
            return sums[cell];
        }
        let near = bin.saturating_sub(reach).max(1)..axis.count.min(bin + reach + 1);
        let cells = near.map(|other| sums[cell - bin * stride + other * stride]);
        cells.fold([0.0; 2], |all, more| [all[0] + more[0], all[1] + more[1]])
    };
    (0..sums.len()).map(around).collect()
}
