//! Kernel matrices, and the sums that make a mean.

use faer::reborrow::ReborrowMut;
use faer::{Mat, MatMut, MatRef};
use tabmill_base::{Context, Result, Simd};

use super::strip::Strip;
use super::{Covariance, Embedded, STRIP, Scratch};
use crate::kernel::Shape;
use crate::linear::{self, column_mut, spans, split_rows};
use crate::real::{Real, dot};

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
        let simd = context.simd;
        let work = out.nrows() * out.ncols() * self.cost();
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
