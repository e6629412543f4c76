//! The Cholesky factor, stored as panels of columns so that the upper triangle takes no memory.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Mat, MatMut, MatRef, Par};
use tabmill_base::{Context, Result};

use super::{
    FLOPS_PER_NANOSECOND, add_product, chunk_ranges, split_columns, split_rows, zeros, zip_apply,
};
use crate::real::Real;

/// The columns in a panel: a multiple of what faer's widest kernels take at once, for either float.
pub const PANEL: usize = 192;
const ROWS_PER_TASK: usize = 4 * PANEL;
/// The multiplications of one task of a solve, which take a tenth of a second or so.
const FLOPS_PER_TASK: usize = 1 << 31;

/// Runs a triangular `solve` on a copy that is stored by row. Its recursion ends in a few rows of
/// many columns, which fill the vector registers only that way.
fn solve_row_major<T: Real>(mut values: MatMut<'_, T>, solve: impl FnOnce(MatMut<'_, T>)) {
    if values.ncols() < 32 {
        return solve(values);
    }
    let mut transposed = values.rb().transpose().to_owned();
    solve(transposed.as_mut().transpose_mut());
    values.copy_from(transposed.transpose());
}

/// The lower triangle of a symmetric matrix or, after [`Self::factorise`], its Cholesky factor L.
pub struct LowerTriangular<T> {
    /// Each panel holds [`PANEL`] columns, from their diagonal down.
    panels: Vec<Mat<T>>,
    size: usize,
}

impl<T: Real> LowerTriangular<T> {
    /// Builds the matrix in parallel. `fill` gets a tile and the row and column of its first value,
    /// and `cost` is the nanoseconds of one value.
    pub fn build(
        size: usize,
        cost: usize,
        context: &Context<'_>,
        fill: impl Fn([usize; 2], MatMut<'_, T>) -> Result<()> + Sync,
    ) -> Result<Self> {
        let context = context.for_work(size * size * cost / 2);
        let panels = context.map(chunk_ranges(size, PANEL), |columns, _| {
            let mut panel = zeros(size - columns.start, columns.len(), "the kernel matrix")?;
            fill([columns.start; 2], panel.as_mut())?;
            Ok(panel)
        })?;
        Ok(Self { panels: panels.into_iter().collect::<Result<_>>()?, size })
    }

    /// Copies the lower triangle of `matrix`.
    pub fn from_dense(matrix: MatRef<'_, f64>, context: &Context<'_>) -> Result<Self> {
        Self::build(matrix.nrows(), 1, context, |[row, column], tile| {
            let source = matrix.submatrix(row, column, tile.nrows(), tile.ncols());
            zip_apply(tile, source, |_, value| T::from_f64(value));
            Ok(())
        })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn get(&self, row: usize, column: usize) -> T {
        self.panels[column / PANEL][(row - column / PANEL * PANEL, column % PANEL)]
    }

    /// Iterates over the lower triangle, column after column.
    pub fn packed(&self) -> impl Iterator<Item = f64> {
        (0..self.size).flat_map(move |column| {
            (column..self.size).map(move |row| self.get(row, column).to_f64())
        })
    }

    /// The inverse of [`Self::packed`].
    pub fn unpack(size: usize, values: &[f64], context: &Context<'_>) -> Result<Self> {
        Self::build(size, 1, context, |[first, _], mut tile| {
            for column in first..first + tile.ncols() {
                let start = column * size - column * column.saturating_sub(1) / 2;
                for (row, &value) in (column..size).zip(&values[start..]) {
                    tile[(row - first, column - first)] = T::from_f64(value);
                }
            }
            Ok(())
        })
    }

    /// Computes the Cholesky factor, or `None` if the matrix is not numerically positive definite.
    pub fn factorise(mut self, context: &Context<'_>) -> Result<Option<Self>> {
        let width = self.size.min(PANEL);
        let mut buffer =
            MemBuffer::new(cholesky_in_place_scratch::<T>(width, Par::Seq, Default::default()));
        for index in 0..self.panels.len() {
            let (done, later) = self.panels.split_at_mut(index + 1);
            let width = done[index].ncols();
            let (mut diagonal_block, mut below) = done[index].split_at_row_mut(width);
            let stack = MemStack::new(&mut buffer);
            if cholesky_in_place(
                diagonal_block.rb_mut(),
                Default::default(),
                Par::Seq,
                stack,
                Default::default(),
            )
            .is_err()
            {
                return Ok(None);
            }
            let context =
                context.for_work(below.nrows() * below.nrows() * width / FLOPS_PER_NANOSECOND);
            context.for_each(split_rows(below.rb_mut(), PANEL), |(_, part), _| {
                solve_lower_triangular_in_place(
                    diagonal_block.rb(),
                    part.transpose_mut(),
                    Par::Seq,
                );
            })?;
            let tiles = later.iter_mut().enumerate().flat_map(|(ahead, panel)| {
                split_rows(panel.as_mut(), ROWS_PER_TASK)
                    .into_iter()
                    .map(move |tile| (ahead * PANEL, tile))
            });
            context.for_each(tiles, |(first, (start, tile)), _| {
                let left = below.rb().subrows(first + start, tile.nrows());
                let right = below.rb().subrows(first, tile.ncols());
                add_product(tile, left, right.transpose(), -1.0);
            })?;
        }
        Ok(Some(self).filter(|factor| factor.log_determinant().is_finite()))
    }

    /// Returns the log determinant of L Lᵀ.
    pub fn log_determinant(&self) -> f64 {
        (0..self.size).map(|row| 2.0 * self.get(row, row).to_f64().ln()).sum()
    }

    /// Returns the panels that act on the last `rows` rows, which must start at a panel's edge.
    fn last_panels(&self, rows: usize) -> impl DoubleEndedIterator<Item = (usize, &Mat<T>)> {
        let panels = self.panels[(self.size - rows) / PANEL..].iter().enumerate();
        panels.map(|(index, panel)| (index * PANEL, panel))
    }

    /// Multiplies by L⁻¹, on this thread. Leading panels of zeros may be left out of `values`.
    pub fn solve_lower(&self, mut values: MatMut<'_, T>) {
        for (start, panel) in self.last_panels(values.nrows()) {
            let (diagonal_block, below) = panel.split_at_row(panel.ncols());
            let (mut block, later) =
                values.rb_mut().subrows_mut(start, panel.nrows()).split_at_row_mut(panel.ncols());
            solve_row_major(block.rb_mut(), |block| {
                solve_lower_triangular_in_place(diagonal_block, block, Par::Seq)
            });
            add_product(later, below, block.rb(), -1.0);
        }
    }

    /// Multiplies by L⁻ᵀ, on this thread. Leading panels that are not needed may be left out.
    pub fn solve_upper(&self, mut values: MatMut<'_, T>) {
        for (start, panel) in self.last_panels(values.nrows()).rev() {
            let (diagonal_block, below) = panel.split_at_row(panel.ncols());
            let (mut block, later) =
                values.rb_mut().subrows_mut(start, panel.nrows()).split_at_row_mut(panel.ncols());
            add_product(block.rb_mut(), below.transpose(), later.rb(), -1.0);
            solve_row_major(block, |block| {
                solve_upper_triangular_in_place(diagonal_block.transpose(), block, Par::Seq)
            });
        }
    }

    /// Returns how many columns one task should solve for. It shrinks as the matrix grows.
    pub fn task_width(&self) -> usize {
        PANEL >> (PANEL * self.size * self.size / FLOPS_PER_TASK).clamp(1, 32).ilog2()
    }

    /// Runs `step` on groups of the columns of `values`, on all threads.
    pub fn apply_in_parallel(
        &self,
        values: MatMut<'_, T>,
        context: &Context<'_>,
        step: impl Fn(&Self, MatMut<'_, T>) + Sync,
    ) -> Result<()> {
        let context =
            context.for_work(self.size * self.size * values.ncols() / FLOPS_PER_NANOSECOND);
        context.for_each(split_columns(values, self.task_width()), |(_, part), _| step(self, part))
    }

    /// Multiplies by (L Lᵀ)⁻¹, on this thread.
    pub fn solve(&self, mut values: MatMut<'_, T>) {
        self.solve_lower(values.rb_mut());
        self.solve_upper(values);
    }
}
