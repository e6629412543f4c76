//! Kernel matrices, and products with ones that are never stored.

use faer::linalg::matmul::matmul;
use faer::reborrow::ReborrowMut;
use faer::{Accum, Mat, MatMut, MatRef, Par};
use tabmill_base::{Context, PerWorker, Result, Simd};

use super::strip::Strip;
use super::{Covariance, Embedded, STRIP, Scratch};
use crate::kernel::Shape;
use crate::linear::{self, column_mut, spans, split_rows};
use crate::real::{Real, dot};

/// The columns of a tile that is multiplied while it is still in the cache.
const TILE_WIDTH: usize = 128;
/// The values that one task of a product computes, unless a strip's row alone has more.
const VALUES_PER_TASK: usize = 1 << 23;

impl Covariance {
    /// Fills `out` with the kernel between `points` from `first[0]` on and `others` from `first[1]` on.
    pub fn fill<T: Real>(
        &self,
        [points, others]: [&Embedded<T>; 2],
        first: [usize; 2],
        mut out: MatMut<'_, T>,
        simd: Simd,
    ) {
        let scratch = &mut Scratch::default();
        simd.run(
            #[inline(always)]
            || {
                for own in spans(out.nrows(), STRIP) {
                    for column in 0..out.ncols() {
                        let rows = first[0] + own.start..first[0] + own.end;
                        let strip = Strip { points, rows, others, other: first[1] + column };
                        self.strip(
                            &strip,
                            scratch,
                            &mut column_mut(out.rb_mut(), column)[own.clone()],
                        );
                    }
                }
            },
        );
    }

    /// The whole kernel matrix between two sets of points, on this thread.
    pub fn between<T: Real>(&self, sides: [&Embedded<T>; 2], simd: Simd) -> Mat<T> {
        let mut out = Mat::zeros(sides[0].nrows(), sides[1].nrows());
        self.fill(sides, [0, 0], out.as_mut(), simd);
        out
    }

    /// The same on all threads.
    pub fn matrix<T: Real>(
        &self,
        sides: [&Embedded<T>; 2],
        context: &Context<'_>,
    ) -> Result<Mat<T>> {
        let mut out = linear::zeros(sides[0].nrows(), sides[1].nrows(), "a kernel matrix")?;
        let (simd, work) = (context.simd, out.nrows() * out.ncols() * self.cost());
        context.for_work(work).for_each(split_rows(out.as_mut(), STRIP), |(start, part), _| {
            self.fill(sides, [start, 0], part, simd);
        })?;
        Ok(out)
    }

    /// Each point's prior variance.
    pub fn diagonal(&self, points: MatRef<'_, f64>) -> Vec<f64> {
        let of_leaf = |leaf: usize, row: usize| match self.leaves[leaf].shape {
            Shape::Linear => self.axes[self.leaves[leaf].axes.clone()]
                .iter()
                .map(|axis| match axis.map {
                    super::Map::Level => 1.0,
                    _ => axis.embed(points[(row, axis.column)]).powi(2),
                })
                .sum(),
            _ => 1.0,
        };
        let of_row = |row: usize| {
            let of_term = |term: &super::Term| {
                term.leaves
                    .iter()
                    .fold(term.variance, |product, &leaf| product * of_leaf(leaf, row))
            };
            self.terms.iter().map(of_term).sum()
        };
        (0..points.nrows()).map(of_row).collect()
    }

    /// The kernel between `points` and `sites`, times `weights`, which has a row for each site.
    pub fn product<T: Real>(
        &self,
        [points, sites]: [&Embedded<T>; 2],
        weights: MatRef<'_, f64>,
        context: &Context<'_>,
    ) -> Result<Mat<f64>> {
        let mut out = linear::zeros(points.nrows(), weights.ncols(), "a kernel product")?;
        let (narrow, simd) = (linear::cast::<f64, T>(weights), context.simd);
        let cost = self.cost() + weights.ncols() / 16;
        let height = (VALUES_PER_TASK * 8 / (cost * sites.nrows()).max(1)).clamp(32, STRIP);
        let context = context.for_work(points.nrows() * sites.nrows() * cost);
        let tiles = PerWorker::<Option<[Mat<T>; 2]>>::new(context);
        context.for_each(split_rows(out.as_mut(), height), |(start, mut out), worker| {
            let (mut own, rows) = (tiles.get(worker), out.nrows());
            let fresh = || [TILE_WIDTH, weights.ncols()].map(|width| Mat::zeros(height, width));
            let [tile, part] = own.get_or_insert_with(fresh);
            for columns in spans(sites.nrows(), TILE_WIDTH) {
                let mut tile = tile.submatrix_mut(0, 0, rows, columns.len());
                self.fill([points, sites], [start, columns.start], tile.rb_mut(), simd);
                let (mut part, weights) =
                    (part.subrows_mut(0, rows), narrow.subrows(columns.start, columns.len()));
                matmul(part.rb_mut(), Accum::Replace, tile, weights, T::ONE, Par::Seq);
                // Long sums are kept in double precision.
                linear::combine(out.rb_mut(), part.as_ref(), |sum, own| sum + own.wide());
            }
        })?;
        Ok(out)
    }

    /// Adds to each of `sums` one point's kernel with `sites`, times a column of `weights`. The
    /// result does not depend on what other points there are, nor on the instructions.
    pub fn weigh(
        &self,
        (others, other): (&Embedded<f64>, usize),
        (points, weights): (&Embedded<f64>, &Mat<f64>),
        sums: &mut [f64],
        (scratch, simd): (&mut Scratch<f64>, Simd),
    ) {
        simd.run(
            #[inline(always)]
            || {
                let mut values = [0.0; STRIP];
                for rows in spans(points.nrows(), STRIP) {
                    let values = &mut values[..rows.len()];
                    self.strip(
                        &Strip { points, rows: rows.clone(), others, other },
                        scratch,
                        values,
                    );
                    for (output, sum) in sums.iter_mut().enumerate() {
                        *sum += dot(values, &weights.col_as_slice(output)[rows.clone()]);
                    }
                }
            },
        );
    }
}
