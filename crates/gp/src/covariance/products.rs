//! Products with kernel matrices that are never stored. A tile is built, and used while it is
//! still in the cache.

use std::ops::Range;

use faer::reborrow::ReborrowMut;
use faer::{Mat, MatMut, MatRef};
use tabmill_base::{Context, Result, Simd};

use super::{Covariance, Embedded};
use crate::linear::{self, PANEL, add_product, cast, combine, spans, split_rows};
use crate::real::Real;

const TILE_WIDTH: usize = 96;
/// The rows and columns of a block. Sums over blocks are kept in double precision.
const BLOCK: usize = 5 * PANEL;
/// About what one task may take.
const NANOSECONDS_A_TASK: usize = 1 << 26;

impl Covariance {
    /// Shows `visit` each tile of a block of the kernel matrix, with its rows and columns in that block.
    fn tiles<T: Real>(
        &self,
        sides: [&Embedded<T>; 2],
        [rows, columns]: [Range<usize>; 2],
        simd: Simd,
        mut visit: impl FnMut([Range<usize>; 2], MatRef<'_, T>),
    ) {
        let mut room = Mat::zeros(PANEL.min(rows.len()), TILE_WIDTH);
        for own in spans(rows.len(), PANEL) {
            for others in spans(columns.len(), TILE_WIDTH) {
                let mut tile = room.submatrix_mut(0, 0, own.len(), others.len());
                self.fill(
                    sides,
                    [rows.start + own.start, columns.start + others.start],
                    tile.rb_mut(),
                    simd,
                );
                visit([own.clone(), others], tile.as_ref());
            }
        }
    }

    /// The kernel between `points` and `sites`, times `weights`, which has a row for each site.
    pub fn product<T: Real>(
        &self,
        sides: [&Embedded<T>; 2],
        weights: MatRef<'_, f64>,
        context: &Context<'_>,
    ) -> Result<Mat<f64>> {
        let [points, sites] = sides.map(Mat::nrows);
        let mut out = linear::zeros(points, weights.ncols(), "a kernel product")?;
        let (weights, simd, cost) =
            (cast::<f64, T>(weights), context.simd, self.cost() + weights.ncols() / 16);
        let height = (NANOSECONDS_A_TASK / (cost * sites).max(1)).clamp(32, PANEL);
        context.for_work(points * sites * cost).for_each(
            split_rows(out.as_mut(), height),
            |(start, mut out), _| {
                for block in spans(sites, BLOCK) {
                    let mut part = Mat::zeros(out.nrows(), out.ncols());
                    let first = block.start;
                    self.tiles(
                        sides,
                        [start..start + out.nrows(), block],
                        simd,
                        |[_, columns], tile| {
                            add_product(
                                part.as_mut(),
                                tile,
                                weights.subrows(first + columns.start, columns.len()),
                                1.0,
                            );
                        },
                    );
                    add(out.rb_mut(), part.as_ref());
                }
            },
        )?;
        Ok(out)
    }

    /// The same among one set of points, building only half of the matrix.
    ///
    /// In each round every block of rows meets one other, as in a tournament, so no two tasks add to
    /// the same rows and the order of the sums is fixed.
    pub fn own_product<T: Real>(
        &self,
        points: &Embedded<T>,
        weights: MatRef<'_, f64>,
        context: &Context<'_>,
    ) -> Result<Mat<f64>> {
        let size = points.nrows();
        let count = weights.ncols();
        let simd = context.simd;
        if size <= 2 * BLOCK {
            return self.product([points; 2], weights, context);
        }
        let mut out = linear::zeros(size, count, "a kernel product")?;
        let turned = cast::<f64, T>(weights.transpose());
        let weights = cast::<f64, T>(weights);
        let blocks = size.div_ceil(BLOCK);
        for round in 0..blocks {
            let mut free: Vec<_> = split_rows(out.as_mut(), BLOCK).into_iter().map(Some).collect();
            let pairs = (0..blocks).filter_map(|own| {
                Some((free[own].take()?, free[(round + blocks - own) % blocks].take()))
            });
            context.for_each(pairs, |((top, out), other), _| {
                let (left, width) =
                    other.as_ref().map_or((top, out.nrows()), |own| (own.0, own.1.nrows()));
                let mut down = Mat::zeros(out.nrows(), count);
                let mut across = Mat::zeros(count, width);
                self.tiles(
                    [points; 2],
                    [top..top + out.nrows(), left..left + width],
                    simd,
                    |[rows, columns], tile| {
                        let own = weights.subrows(left + columns.start, columns.len());
                        add_product(down.subrows_mut(rows.start, rows.len()), tile, own, 1.0);
                        if other.is_some() {
                            let own = turned.subcols(top + rows.start, rows.len());
                            add_product(
                                across.subcols_mut(columns.start, columns.len()),
                                own,
                                tile,
                                1.0,
                            );
                        }
                    },
                );
                add(out, down.as_ref());
                if let Some((_, out)) = other {
                    add(out, across.transpose().to_owned().as_ref());
                }
            })?;
        }
        Ok(out)
    }
}

fn add<T: Real>(sums: MatMut<'_, f64>, part: MatRef<'_, T>) {
    combine(sums, part, |sum, own| sum + own.wide());
}
