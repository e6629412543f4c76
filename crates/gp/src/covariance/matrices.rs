//! Dense kernel matrices, their diagonals, and the weighted sums that give a predictive mean.

use faer::reborrow::ReborrowMut;
use faer::{Mat, MatMut, MatRef};
use tabmill_base::{Context, Result, Simd};

use super::strip::Strip;
use super::{Covariance, Embedded, STRIP, Scratch};
use crate::kernel::KernelType;
use crate::linalg::{self, chunk_ranges, column_mut, split_rows};
use crate::real::{Real, dot};

impl Covariance {
    /// Fills `out` with a tile of the kernel matrix. Its rows are `points` from `offsets[0]` on,
    /// and its columns are `others` from `offsets[1]` on.
    pub fn fill<T: Real>(
        &self,
        points: &Embedded<T>,
        others: &Embedded<T>,
        offsets: [usize; 2],
        mut out: MatMut<'_, T>,
        simd: Simd,
    ) {
        let scratch = &mut Scratch::default();
        simd.run(
            #[inline(always)]
            || {
                for tile_rows in chunk_ranges(out.nrows(), STRIP) {
                    for column in 0..out.ncols() {
                        let rows = offsets[0] + tile_rows.start..offsets[0] + tile_rows.end;
                        let strip = Strip { points, rows, others, other: offsets[1] + column };
                        self.evaluate_strip(
                            &strip,
                            scratch,
                            &mut column_mut(out.rb_mut(), column)[tile_rows.clone()],
                        );
                    }
                }
            },
        );
    }

    /// Returns the kernel matrix between two sets of points, computed on this thread.
    pub fn serial_matrix<T: Real>(
        &self,
        points: &Embedded<T>,
        others: &Embedded<T>,
        simd: Simd,
    ) -> Mat<T> {
        let mut out = Mat::zeros(points.nrows(), others.nrows());
        self.fill(points, others, [0, 0], out.as_mut(), simd);
        out
    }

    /// Returns the kernel matrix between two sets of points, computed on all threads.
    pub fn matrix<T: Real>(
        &self,
        points: &Embedded<T>,
        others: &Embedded<T>,
        context: &Context<'_>,
    ) -> Result<Mat<T>> {
        let mut out = linalg::zeros(points.nrows(), others.nrows(), "a kernel matrix")?;
        let simd = context.simd;
        let work = out.nrows() * out.ncols() * self.cost();
        context.for_work(work).for_each(split_rows(out.as_mut(), STRIP), |(start, part), _| {
            self.fill(points, others, [start, 0], part, simd);
        })?;
        Ok(out)
    }

    /// Returns the prior variance k(x, x) of each point.
    pub fn diagonal(&self, points: MatRef<'_, f64>) -> Vec<f64> {
        let leaf_variance = |leaf: usize, row: usize| match self.leaves[leaf].kind {
            KernelType::Linear => self.axes[self.leaves[leaf].axes.clone()]
                .iter()
                .map(|axis| match axis.transform {
                    super::Transform::Category => 1.0,
                    _ => axis.embed(points[(row, axis.column)]).powi(2),
                })
                .sum(),
            _ => 1.0,
        };
        let prior_variance = |row: usize| {
            let term_variance = |term: &super::Term| {
                term.leaves
                    .iter()
                    .fold(term.variance, |product, &leaf| product * leaf_variance(leaf, row))
            };
            self.terms.iter().map(term_variance).sum()
        };
        (0..points.nrows()).map(prior_variance).collect()
    }

    /// Adds k(x, sites) · `weights` to `sums`, one for each output, where x is the first row of
    /// `point`. The result does not depend on the batch that x came in, nor on the SIMD level.
    pub fn add_weighted_sums(
        &self,
        point: &Embedded<f64>,
        sites: &Embedded<f64>,
        weights: &Mat<f64>,
        sums: &mut [f64],
        scratch: &mut Scratch<f64>,
        simd: Simd,
    ) {
        simd.run(
            #[inline(always)]
            || {
                let mut values = [0.0; STRIP];
                for rows in chunk_ranges(sites.nrows(), STRIP) {
                    let values = &mut values[..rows.len()];
                    self.evaluate_strip(
                        &Strip { points: sites, rows: rows.clone(), others: point, other: 0 },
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
