//! Matrix-free products with a kernel matrix. Each tile is built and then used while it is still
//! in the cache, so the matrix is never stored.

use std::ops::Range;

use faer::reborrow::ReborrowMut;
use faer::{Mat, MatMut, MatRef};
use tabmill_base::{Context, Result, Simd};

use super::{Covariance, Embedded};
use crate::linalg::{self, PANEL, add_product, cast, chunk_ranges, split_rows, zip_apply};
use crate::real::Real;

const TILE_WIDTH: usize = 96;
/// The rows and columns of a block. Sums over blocks are kept in double precision.
const BLOCK: usize = 5 * PANEL;
/// The target duration of one parallel task.
const NANOSECONDS_PER_TASK: usize = 1 << 26;

impl Covariance {
    /// Calls `visit` with each tile of a block of the kernel matrix, and with the tile's rows and
    /// columns within that block.
    fn for_each_tile<T: Real>(
        &self,
        points: &Embedded<T>,
        sites: &Embedded<T>,
        rows: Range<usize>,
        columns: Range<usize>,
        simd: Simd,
        mut visit: impl FnMut(Range<usize>, Range<usize>, MatRef<'_, T>),
    ) {
        let mut buffer = Mat::zeros(PANEL.min(rows.len()), TILE_WIDTH);
        for tile_rows in chunk_ranges(rows.len(), PANEL) {
            for tile_columns in chunk_ranges(columns.len(), TILE_WIDTH) {
                let mut tile = buffer.submatrix_mut(0, 0, tile_rows.len(), tile_columns.len());
                self.fill(
                    points,
                    sites,
                    [rows.start + tile_rows.start, columns.start + tile_columns.start],
                    tile.rb_mut(),
                    simd,
                );
                visit(tile_rows.clone(), tile_columns, tile.as_ref());
            }
        }
    }

    /// Returns K(points, sites) × `weights`.
    pub fn product<T: Real>(
        &self,
        points: &Embedded<T>,
        sites: &Embedded<T>,
        weights: MatRef<'_, f64>,
        context: &Context<'_>,
    ) -> Result<Mat<f64>> {
        let n_points = points.nrows();
        let n_sites = sites.nrows();
        let mut out = linalg::zeros(n_points, weights.ncols(), "a kernel product")?;
        let cost = self.cost() + weights.ncols() / 16;
        let weights = cast::<f64, T>(weights);
        let simd = context.simd;
        let height = (NANOSECONDS_PER_TASK / (cost * n_sites).max(1)).clamp(32, PANEL);
        context.for_work(n_points * n_sites * cost).for_each(
            split_rows(out.as_mut(), height),
            |(start, mut out), _| {
                for block in chunk_ranges(n_sites, BLOCK) {
                    let mut part = Mat::zeros(out.nrows(), out.ncols());
                    let first = block.start;
                    self.for_each_tile(
                        points,
                        sites,
                        start..start + out.nrows(),
                        block,
                        simd,
                        |_, columns, tile| {
                            add_product(
                                part.as_mut(),
                                tile,
                                weights.subrows(first + columns.start, columns.len()),
                                1.0,
                            );
                        },
                    );
                    accumulate(out.rb_mut(), part.as_ref());
                }
            },
        )?;
        Ok(out)
    }

    /// Returns K(points, points) × `weights`, building only half of the symmetric matrix.
    ///
    /// The blocks of rows are paired off in rounds, as in a round-robin tournament, so no two tasks
    /// add to the same rows and the order of the sums is fixed.
    pub fn symmetric_product<T: Real>(
        &self,
        points: &Embedded<T>,
        weights: MatRef<'_, f64>,
        context: &Context<'_>,
    ) -> Result<Mat<f64>> {
        let size = points.nrows();
        let count = weights.ncols();
        let simd = context.simd;
        if size <= 2 * BLOCK {
            return self.product(points, points, weights, context);
        }
        let mut out = linalg::zeros(size, count, "a kernel product")?;
        let transposed = cast::<f64, T>(weights.transpose());
        let weights = cast::<f64, T>(weights);
        let blocks = size.div_ceil(BLOCK);
        for round in 0..blocks {
            let mut unpaired: Vec<_> =
                split_rows(out.as_mut(), BLOCK).into_iter().map(Some).collect();
            let pairs = (0..blocks).filter_map(|block| {
                Some((unpaired[block].take()?, unpaired[(round + blocks - block) % blocks].take()))
            });
            context.for_each(pairs, |((top, out), partner), _| {
                let (left, width) = partner
                    .as_ref()
                    .map_or((top, out.nrows()), |(start, rows)| (*start, rows.nrows()));
                let mut block_sums = Mat::zeros(out.nrows(), count);
                let mut partner_sums = Mat::zeros(count, width);
                self.for_each_tile(
                    points,
                    points,
                    top..top + out.nrows(),
                    left..left + width,
                    simd,
                    |rows, columns, tile| {
                        let column_weights = weights.subrows(left + columns.start, columns.len());
                        add_product(
                            block_sums.subrows_mut(rows.start, rows.len()),
                            tile,
                            column_weights,
                            1.0,
                        );
                        if partner.is_some() {
                            let row_weights = transposed.subcols(top + rows.start, rows.len());
                            add_product(
                                partner_sums.subcols_mut(columns.start, columns.len()),
                                row_weights,
                                tile,
                                1.0,
                            );
                        }
                    },
                );
                accumulate(out, block_sums.as_ref());
                if let Some((_, out)) = partner {
                    accumulate(out, partner_sums.transpose().to_owned().as_ref());
                }
            })?;
        }
        Ok(out)
    }
}

fn accumulate<T: Real>(sums: MatMut<'_, f64>, part: MatRef<'_, T>) {
    zip_apply(sums, part, |sum, value| sum + value.to_f64());
}
