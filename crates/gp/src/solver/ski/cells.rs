//! The rows of one cell mix the same few nodes, so no more observations than that say all that they
//! do. After one pass over the rows, the solver's work no longer depends on their number.

use std::ops::Range;
use std::sync::Arc;

use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{Mat, MatRef, Par};
use tabmill_base::{Context, Result};

use super::Grid;
use crate::inputs::{Points, select};
use crate::linear::{add_product, flat, gram, pivoted_cholesky, scaled_rows, spans};
use crate::solver::Kept;
use crate::solver::estimated::Compress;

const BLOCK_ROWS: usize = 256;
/// Directions that a cell's rows see less than this share of are rounding.
const ROUNDING: f64 = 1e-13;

struct Cell {
    /// Its stretch of the sorted rows.
    rows: Range<usize>,
    /// The nodes of its stencil that its observations were pivoted on.
    pivots: Vec<usize>,
    /// The place of its first observation.
    start: usize,
}

struct Sorted {
    grid: Grid,
    points: Arc<Points>,
    roots: Vec<f64>,
    order: Vec<usize>,
    stencil: usize,
}

impl Sorted {
    /// Visits blocks of rows, with each row's weights on the nodes, times √P, as a column.
    fn visit(&self, rows: Range<usize>, mut visit: impl FnMut(&[usize], MatRef<'_, f64>)) {
        for own in spans(rows.len(), BLOCK_ROWS) {
            let rows = &self.order[rows.clone()][own.clone()];
            let mut block = Mat::zeros(self.stencil, own.len());
            for (place, &row) in rows.iter().enumerate() {
                let weights = block.col_as_slice_mut(place);
                self.grid.stencil((*self.points).as_ref(), row, weights);
                weights.iter_mut().for_each(|own| *own *= self.roots[row]);
            }
            visit(rows, block.as_ref());
        }
    }
}

/// The observations that stand for the rows, and the way to them from right-hand sides.
pub fn compress(
    grid: &Grid,
    points: &Arc<Points>,
    precisions: &[f64],
    context: &Context<'_>,
) -> Result<(Kept, Compress)> {
    let stencil = grid.offsets().len();
    let count = precisions.len();
    let mut room = vec![0.0; stencil];
    let firsts: Vec<u32> =
        (0..count).map(|row| grid.stencil((**points).as_ref(), row, &mut room) as u32).collect();
    context.check()?;
    let mut order: Vec<usize> = (0..count).collect();
    order.sort_by_key(|&row| firsts[row]);
    let lengths = order.chunk_by(|&a, &b| firsts[a] == firsts[b]).map(<[_]>::len);
    let stretches: Vec<_> =
        lengths.scan(0, |end, length| Some(std::mem::replace(end, *end + length)..*end)).collect();
    let roots = precisions.iter().map(|own| own.sqrt()).collect();
    let sorted = Sorted { grid: grid.clone(), points: points.clone(), roots, order, stencil };

    let sharing = context.for_work(count * stencil * 4);
    let factors = sharing.map(&stretches, |rows, _| {
        let mut gram = Mat::zeros(stencil, stencil);
        sorted.visit(rows.clone(), |_, block| {
            add_product(gram.as_mut(), block, block.transpose(), 1.0)
        });
        let largest = (0..stencil).map(|own| gram[(own, own)]).fold(0.0, f64::max);
        let (pivots, factor) = pivoted_cholesky(gram.as_mut(), ROUNDING * largest);
        (pivots, flat(factor.as_ref()))
    })?;
    let mut kept = Kept::default();
    let mut cells = Vec::new();
    for (rows, (pivots, factor)) in stretches.into_iter().zip(factors) {
        let start = kept.counts.len();
        kept.counts.resize(start + pivots.len(), firsts[sorted.order[rows.start]]);
        kept.numbers.extend(factor);
        cells.push(Cell { rows, pivots, start });
    }

    let weights = kept.numbers.clone();
    let total = kept.counts.len();
    let compress = move |sides: MatRef<'_, f64>, context: &Context<'_>| {
        let sides = scaled_rows(sides, &sorted.roots);
        let parts = context.for_work(count * stencil * 4).map(
            &cells,
            |Cell { rows, pivots, start }, _| {
                let mut at_nodes = Mat::zeros(stencil, sides.ncols());
                sorted.visit(rows.clone(), |rows, block| {
                    add_product(
                        at_nodes.as_mut(),
                        block,
                        select(sides.as_ref(), rows).as_ref(),
                        1.0,
                    );
                });
                let factor = &weights[start * stencil..][..pivots.len() * stencil];
                let corner =
                    select(MatRef::from_column_major_slice(factor, stencil, pivots.len()), pivots);
                let mut observed = select(at_nodes.as_ref(), pivots);
                solve_lower_triangular_in_place(corner.as_ref(), observed.as_mut(), Par::Seq);
                observed
            },
        )?;
        let mut observed = Mat::zeros(total, sides.ncols());
        for (cell, part) in cells.iter().zip(parts) {
            observed.subrows_mut(cell.start, part.nrows()).copy_from(part);
        }
        let mut rest = gram(sides.as_ref(), context)?;
        add_product(rest.as_mut(), observed.transpose(), observed.as_ref(), -1.0);
        Ok([observed, rest])
    };
    Ok((kept, Box::new(compress)))
}
