//! Compresses the rows of each grid cell. They interpolate from the same few nodes (the *stencil*),
//! so as many observations as there are nodes carry all their information. After this one pass, the
//! solver's work no longer depends on the number of rows.

use std::ops::Range;
use std::sync::Arc;

use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{Mat, MatRef, Par};
use tabmill_base::{Context, Result};

use super::Grid;
use crate::inputs::{Points, select_rows};
use crate::linalg::{
    add_product, chunk_ranges, gram, pivoted_cholesky, scaled_rows, to_column_major,
};
use crate::solver::CacheState;
use crate::solver::stochastic::{Compress, CompressedRhs};

const BLOCK_ROWS: usize = 256;
/// Directions below this fraction of a cell's largest are rounding error.
const ROUNDING: f64 = 1e-13;

struct Cell {
    /// Its range of the sorted rows.
    rows: Range<usize>,
    /// The nodes of its stencil that its observations were pivoted on.
    pivots: Vec<usize>,
    /// The index of its first observation.
    start: usize,
}

/// The training rows, sorted by cell.
struct SortedRows {
    grid: Grid,
    points: Arc<Points>,
    sqrt_precisions: Vec<f64>,
    order: Vec<usize>,
    stencil_size: usize,
}

impl SortedRows {
    /// Visits blocks of rows. Each row's interpolation weights, times √P, are a column of its
    /// block.
    fn visit(&self, rows: Range<usize>, mut visit: impl FnMut(&[usize], MatRef<'_, f64>)) {
        for range in chunk_ranges(rows.len(), BLOCK_ROWS) {
            let rows = &self.order[rows.clone()][range.clone()];
            let mut block = Mat::zeros(self.stencil_size, range.len());
            for (index, &row) in rows.iter().enumerate() {
                let weights = block.col_as_slice_mut(index);
                self.grid.stencil((*self.points).as_ref(), row, weights);
                weights.iter_mut().for_each(|weight| *weight *= self.sqrt_precisions[row]);
            }
            visit(rows, block.as_ref());
        }
    }
}

/// Returns the observations that replace the rows, and the function that compresses right-hand
/// sides to match.
pub fn compress(
    grid: &Grid,
    points: &Arc<Points>,
    precisions: &[f64],
    context: &Context<'_>,
) -> Result<(CacheState, Compress)> {
    let stencil_size = grid.offsets().len();
    let count = precisions.len();
    let mut buffer = vec![0.0; stencil_size];
    let first_nodes: Vec<u32> =
        (0..count).map(|row| grid.stencil((**points).as_ref(), row, &mut buffer) as u32).collect();
    context.check()?;
    let mut order: Vec<usize> = (0..count).collect();
    order.sort_by_key(|&row| first_nodes[row]);
    let lengths = order.chunk_by(|&a, &b| first_nodes[a] == first_nodes[b]).map(<[_]>::len);
    let row_ranges: Vec<_> =
        lengths.scan(0, |end, length| Some(std::mem::replace(end, *end + length)..*end)).collect();
    let sqrt_precisions = precisions.iter().map(|precision| precision.sqrt()).collect();
    let sorted = SortedRows {
        grid: grid.clone(),
        points: points.clone(),
        sqrt_precisions,
        order,
        stencil_size,
    };

    let context = context.for_work(count * stencil_size * 4);
    let factors = context.map(&row_ranges, |rows, _| {
        let mut gram = Mat::zeros(stencil_size, stencil_size);
        sorted.visit(rows.clone(), |_, block| {
            add_product(gram.as_mut(), block, block.transpose(), 1.0)
        });
        let largest = (0..stencil_size).map(|node| gram[(node, node)]).fold(0.0, f64::max);
        let (pivots, factor) = pivoted_cholesky(gram.as_mut(), ROUNDING * largest);
        (pivots, to_column_major(factor.as_ref()))
    })?;
    let mut observations = CacheState::default();
    let mut cells = Vec::new();
    for (rows, (pivots, factor)) in row_ranges.into_iter().zip(factors) {
        let start = observations.first_nodes.len();
        observations
            .first_nodes
            .resize(start + pivots.len(), first_nodes[sorted.order[rows.start]]);
        observations.values.extend(factor);
        cells.push(Cell { rows, pivots, start });
    }

    let weights = observations.values.clone();
    let total = observations.first_nodes.len();
    let compress = move |rhs: MatRef<'_, f64>, context: &Context<'_>| {
        let rhs = scaled_rows(rhs, &sorted.sqrt_precisions);
        let parts = context.for_work(count * stencil_size * 4).map(
            &cells,
            |Cell { rows, pivots, start }, _| {
                let mut at_nodes = Mat::zeros(stencil_size, rhs.ncols());
                sorted.visit(rows.clone(), |rows, block| {
                    add_product(
                        at_nodes.as_mut(),
                        block,
                        select_rows(rhs.as_ref(), rows).as_ref(),
                        1.0,
                    );
                });
                let factor = &weights[start * stencil_size..][..pivots.len() * stencil_size];
                let diagonal_block = select_rows(
                    MatRef::from_column_major_slice(factor, stencil_size, pivots.len()),
                    pivots,
                );
                let mut observed = select_rows(at_nodes.as_ref(), pivots);
                solve_lower_triangular_in_place(
                    diagonal_block.as_ref(),
                    observed.as_mut(),
                    Par::Seq,
                );
                observed
            },
        )?;
        let mut observed = Mat::zeros(total, rhs.ncols());
        for (cell, part) in cells.iter().zip(parts) {
            observed.subrows_mut(cell.start, part.nrows()).copy_from(part);
        }
        let mut residual_gram = gram(rhs.as_ref(), context)?;
        add_product(residual_gram.as_mut(), observed.transpose(), observed.as_ref(), -1.0);
        Ok(CompressedRhs { observed, residual_gram })
    };
    Ok((observations, Box::new(compress)))
}
