//! The Cholesky factor, kept as panels of columns so that the upper half takes no memory.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Mat, MatMut, MatRef, Par};
use tabmill_base::{Context, Result};

use super::{STEPS_A_NANOSECOND, add_product, combine, spans, split_columns, split_rows, zeros};
use crate::real::Real;

/// A multiple of the rows that faer's widest kernels take at once, for either float.
pub const PANEL: usize = 192;
const ROWS_PER_TASK: usize = 4 * PANEL;
/// The multiplications of one task of a solve, which take a tenth of a second or so.
const STEPS_PER_TASK: usize = 1 << 31;

/// Runs a triangular `solve` on a copy that is stored by row. Its recursion ends in a few rows of
/// many columns, which fill the vector registers only that way.
fn by_rows<T: Real>(mut values: MatMut<'_, T>, solve: impl FnOnce(MatMut<'_, T>)) {
    if values.ncols() < 32 {
        return solve(values);
    }
    let mut turned = values.rb().transpose().to_owned();
    solve(turned.as_mut().transpose_mut());
    values.copy_from(turned.transpose());
}

/// The lower half of a symmetric matrix, and then its factor.
pub struct Triangle<T> {
    /// Each from its diagonal down.
    panels: Vec<Mat<T>>,
    size: usize,
}

impl<T: Real> Triangle<T> {
    /// The matrix whose tiles `fill` writes, given the row and column of each one's first value.
    pub fn build(
        size: usize,
        cost: usize,
        context: &Context<'_>,
        fill: impl Fn([usize; 2], MatMut<'_, T>) -> Result<()> + Sync,
    ) -> Result<Self> {
        let context = context.for_work(size * size * cost / 2);
        let panels = context.map(spans(size, PANEL), |columns, _| {
            let mut panel = zeros(size - columns.start, columns.len(), "the kernel matrix")?;
            fill([columns.start; 2], panel.as_mut())?;
            Ok(panel)
        })?;
        Ok(Self { panels: panels.into_iter().collect::<Result<_>>()?, size })
    }

    /// The lower half of `matrix`.
    pub fn of(matrix: MatRef<'_, f64>, context: &Context<'_>) -> Result<Self> {
        Self::build(matrix.nrows(), 1, context, |[row, column], tile| {
            let given = matrix.submatrix(row, column, tile.nrows(), tile.ncols());
            combine(tile, given, |_, own| T::of(own));
            Ok(())
        })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn at(&self, row: usize, column: usize) -> T {
        self.panels[column / PANEL][(row - column / PANEL * PANEL, column % PANEL)]
    }

    /// The lower half, column after column.
    pub fn packed(&self) -> impl Iterator<Item = f64> {
        (0..self.size)
            .flat_map(move |column| (column..self.size).map(move |row| self.at(row, column).wide()))
    }

    /// From what [`Self::packed`] gave.
    pub fn unpack(size: usize, values: &[f64], context: &Context<'_>) -> Result<Self> {
        Self::build(size, 1, context, |[first, _], mut tile| {
            for column in first..first + tile.ncols() {
                let start = column * size - column * column.saturating_sub(1) / 2;
                for (row, &value) in (column..size).zip(&values[start..]) {
                    tile[(row - first, column - first)] = T::of(value);
                }
            }
            Ok(())
        })
    }

    /// The factor, or `None` if rounding leaves the matrix without one.
    pub fn factorise(mut self, context: &Context<'_>) -> Result<Option<Self>> {
        let width = self.size.min(PANEL);
        let mut room =
            MemBuffer::new(cholesky_in_place_scratch::<T>(width, Par::Seq, Default::default()));
        for place in 0..self.panels.len() {
            let (done, later) = self.panels.split_at_mut(place + 1);
            let width = done[place].ncols();
            let (mut corner, mut below) = done[place].split_at_row_mut(width);
            let stack = MemStack::new(&mut room);
            if cholesky_in_place(
                corner.rb_mut(),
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
                context.for_work(below.nrows() * below.nrows() * width / STEPS_A_NANOSECOND);
            context.for_each(split_rows(below.rb_mut(), PANEL), |(_, part), _| {
                solve_lower_triangular_in_place(corner.rb(), part.transpose_mut(), Par::Seq);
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
        Ok(Some(self).filter(|own| own.log_determinant().is_finite()))
    }

    /// Of the matrix that this is the factor of.
    pub fn log_determinant(&self) -> f64 {
        (0..self.size).map(|own| 2.0 * self.at(own, own).wide().ln()).sum()
    }

    /// The panels that act on a matrix of so many `rows`, which are the last from some panel on.
    fn last_panels(&self, rows: usize) -> impl DoubleEndedIterator<Item = (usize, &Mat<T>)> {
        let panels = self.panels[(self.size - rows) / PANEL..].iter().enumerate();
        panels.map(|(place, panel)| (place * PANEL, panel))
    }

    /// Multiplies by the factor's inverse, on this thread. Leading panels of zeros may be left out.
    pub fn forward(&self, mut values: MatMut<'_, T>) {
        for (start, panel) in self.last_panels(values.nrows()) {
            let (corner, below) = panel.split_at_row(panel.ncols());
            let (mut own, later) =
                values.rb_mut().subrows_mut(start, panel.nrows()).split_at_row_mut(panel.ncols());
            by_rows(own.rb_mut(), |own| solve_lower_triangular_in_place(corner, own, Par::Seq));
            add_product(later, below, own.rb(), -1.0);
        }
    }

    /// Multiplies by the transpose of that. Leading panels that are not wanted may be left out.
    pub fn backward(&self, mut values: MatMut<'_, T>) {
        for (start, panel) in self.last_panels(values.nrows()).rev() {
            let (corner, below) = panel.split_at_row(panel.ncols());
            let (mut own, later) =
                values.rb_mut().subrows_mut(start, panel.nrows()).split_at_row_mut(panel.ncols());
            add_product(own.rb_mut(), below.transpose(), later.rb(), -1.0);
            by_rows(own, |own| solve_upper_triangular_in_place(corner.transpose(), own, Par::Seq));
        }
    }

    /// The columns that one task should solve for: a panel, or a half of one, or a quarter.
    pub fn task_width(&self) -> usize {
        PANEL >> (PANEL * self.size * self.size / STEPS_PER_TASK).clamp(1, 32).ilog2()
    }

    /// Runs `step` on groups of the columns of `values`, on all threads.
    pub fn share(
        &self,
        values: MatMut<'_, T>,
        context: &Context<'_>,
        step: impl Fn(&Self, MatMut<'_, T>) + Sync,
    ) -> Result<()> {
        let context = context.for_work(self.size * self.size * values.ncols() / STEPS_A_NANOSECOND);
        context.for_each(split_columns(values, self.task_width()), |(_, part), _| step(self, part))
    }

    /// Multiplies by the inverse of the matrix that this is the factor of, on this thread.
    pub fn solve(&self, mut values: MatMut<'_, T>) {
        self.forward(values.rb_mut());
        self.backward(values);
    }
}
