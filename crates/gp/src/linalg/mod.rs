//! Dense linear algebra. Each call into faer is short and single-threaded, and the context runs
//! them in parallel. So work can be interrupted, and results do not depend on the number of
//! threads.

mod lower_triangular;

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::reborrow::ReborrowMut;
use faer::{Accum, Mat, MatMut, MatRef, Par};
pub use lower_triangular::{LowerTriangular, PANEL};
use tabmill_base::memory::{allocation_error, fallibly};
use tabmill_base::{Context, Result};

use crate::real::Real;

/// A lower bound on the multiply-adds that one thread does in a nanosecond.
pub const FLOPS_PER_NANOSECOND: usize = 8;
const ROWS_PER_TASK: usize = 8 * PANEL;

/// Allocates a matrix whose size depends on the user's data, so that running out of memory is an
/// error and not an abort.
pub fn zeros<T: Real>(rows: usize, columns: usize, purpose: &str) -> Result<Mat<T>> {
    let mut matrix = Mat::new();
    let bytes = rows.saturating_mul(columns).saturating_mul(size_of::<T>());
    fallibly(|| matrix.try_reserve(rows, columns)).map_err(|_| allocation_error(bytes, purpose))?;
    matrix.resize_with(rows, columns, |_, _| T::ZERO);
    Ok(matrix)
}

/// Cuts `0..length` into ranges of at most `step`.
#[inline(always)]
pub fn chunk_ranges(length: usize, step: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    (0..length).step_by(step).map(move |start| start..length.min(start + step))
}

#[inline(always)]
pub fn column<T>(matrix: MatRef<'_, T>, index: usize) -> &[T] {
    matrix.col(index).try_as_col_major().expect("matrices are stored by column").as_slice()
}

#[inline(always)]
pub fn column_mut<T>(matrix: MatMut<'_, T>, index: usize) -> &mut [T] {
    let column = matrix.col_mut(index).try_as_col_major_mut();
    column.expect("matrices are stored by column").as_slice_mut()
}

/// Splits a matrix into blocks of rows, each with the index of its first row.
pub fn split_rows<T>(mut rest: MatMut<'_, T>, height: usize) -> Vec<(usize, MatMut<'_, T>)> {
    let mut parts = Vec::new();
    for rows in chunk_ranges(rest.nrows(), height) {
        let part;
        (part, rest) = rest.split_at_row_mut(rows.len());
        parts.push((rows.start, part));
    }
    parts
}

pub fn split_columns<T>(matrix: MatMut<'_, T>, width: usize) -> Vec<(usize, MatMut<'_, T>)> {
    let parts = split_rows(matrix.transpose_mut(), width).into_iter();
    parts.map(|(start, part)| (start, part.transpose_mut())).collect()
}

pub fn cast<S: Real, T: Real>(matrix: MatRef<'_, S>) -> Mat<T> {
    Mat::from_fn(matrix.nrows(), matrix.ncols(), |row, column| {
        T::from_f64(matrix[(row, column)].to_f64())
    })
}

/// Replaces each value of `out` by `update` of it and the corresponding operand.
#[inline]
pub fn zip_apply<S: Real, T: Real>(
    mut out: MatMut<'_, T>,
    operands: MatRef<'_, S>,
    update: impl Fn(T, S) -> T,
) {
    for index in 0..out.ncols() {
        let pairs = column_mut(out.rb_mut(), index).iter_mut().zip(column(operands, index));
        pairs.for_each(|(value, &operand)| *value = update(*value, operand));
    }
}

pub fn scale_rows<T: Real>(mut matrix: MatMut<'_, T>, factors: &[f64]) {
    for index in 0..matrix.ncols() {
        let pairs = column_mut(matrix.rb_mut(), index).iter_mut().zip(factors);
        pairs.for_each(|(value, &factor)| *value *= T::from_f64(factor));
    }
}

pub fn scale_columns<T: Real>(mut matrix: MatMut<'_, T>, factors: impl Iterator<Item = f64>) {
    for (index, factor) in factors.enumerate() {
        column_mut(matrix.rb_mut(), index)
            .iter_mut()
            .for_each(|value| *value *= T::from_f64(factor));
    }
}

pub fn scaled_rows(matrix: MatRef<'_, f64>, factors: &[f64]) -> Mat<f64> {
    Mat::from_fn(matrix.nrows(), matrix.ncols(), |row, index| matrix[(row, index)] * factors[row])
}

/// Adds `factor` times the product to `out`, on this thread.
pub fn add_product<T: Real>(
    out: MatMut<'_, T>,
    left: MatRef<'_, T>,
    right: MatRef<'_, T>,
    factor: f64,
) {
    matmul(out, Accum::Add, left, right, T::from_f64(factor), Par::Seq);
}

/// Returns the matrix product, computed on this thread.
pub fn multiply<T: Real>(left: MatRef<'_, T>, right: MatRef<'_, T>) -> Mat<T> {
    let mut out = Mat::zeros(left.nrows(), right.ncols());
    add_product(out.as_mut(), left, right, 1.0);
    out
}

/// [`add_product`] on all threads, for a tall `left`.
pub fn add_tall_product(
    out: MatMut<'_, f64>,
    left: MatRef<'_, f64>,
    right: MatRef<'_, f64>,
    factor: f64,
    context: &Context<'_>,
) -> Result<()> {
    let work = left.nrows() * left.ncols() * right.ncols().max(4) / FLOPS_PER_NANOSECOND;
    let height = ((1 << 31) / (left.ncols() * right.ncols()).max(1)).clamp(16, ROWS_PER_TASK);
    context.for_work(work).for_each(split_rows(out, height), |(start, out), _| {
        let left = left.subrows(start, out.nrows());
        add_product(out, left, right, factor);
    })
}

/// Returns `left`ᵀ `right` for two tall matrices, computed on all threads.
pub fn inner_products(
    left: MatRef<'_, f64>,
    right: MatRef<'_, f64>,
    context: &Context<'_>,
) -> Result<Mat<f64>> {
    inner_tiles(left, right, false, context)
}

/// Returns the Gram matrix of the columns, for half the work of [`inner_products`].
pub fn gram(matrix: MatRef<'_, f64>, context: &Context<'_>) -> Result<Mat<f64>> {
    let mut out = inner_tiles(matrix, matrix, true, context)?;
    for row in 0..out.nrows() {
        (0..row).for_each(|column| out[(column, row)] = out[(row, column)]);
    }
    Ok(out)
}

fn inner_tiles(
    left: MatRef<'_, f64>,
    right: MatRef<'_, f64>,
    is_lower: bool,
    context: &Context<'_>,
) -> Result<Mat<f64>> {
    let mut out = zeros(left.ncols(), right.ncols(), "a matrix product")?;
    let work = left.nrows() * out.nrows() * out.ncols().max(4) / FLOPS_PER_NANOSECOND;
    for rows in chunk_ranges(left.nrows(), 8 * ROWS_PER_TASK) {
        let [left, right] = [left, right].map(|matrix| matrix.subrows(rows.start, rows.len()));
        let tiles = split_rows(out.as_mut(), PANEL / 2).into_iter().flat_map(|(top, band)| {
            let width = if is_lower { top + band.nrows() } else { band.ncols() };
            split_columns(band.subcols_mut(0, width), 2 * PANEL)
                .into_iter()
                .map(move |(start, tile)| (top, start, tile))
        });
        context.for_work(work).for_each(tiles, |(top, start, tile), _| {
            let left = left.subcols(top, tile.nrows());
            let right = right.subcols(start, tile.ncols());
            add_product(tile, left.transpose(), right, 1.0);
        })?;
    }
    Ok(out)
}

/// Copies a matrix's values in column-major order.
pub fn to_column_major(matrix: MatRef<'_, f64>) -> Vec<f64> {
    (0..matrix.ncols()).flat_map(|index| matrix.col(index).iter().copied()).collect()
}

/// Views a slice as a matrix of one column.
pub fn as_column(values: &[f64]) -> MatRef<'_, f64> {
    MatRef::from_column_major_slice(values, values.len(), 1)
}

pub fn hstack(left: MatRef<'_, f64>, right: MatRef<'_, f64>) -> Mat<f64> {
    Mat::from_fn(left.nrows(), left.ncols() + right.ncols(), |row, index| {
        match index.checked_sub(left.ncols()) {
            None => left[(row, index)],
            Some(index) => right[(row, index)],
        }
    })
}

/// Factorises a small matrix that may be singular, and overwrites it. Pivots are taken largest
/// first, until none exceeds `tolerance`. Returns their rows, and the factor with a column for
/// each.
pub fn pivoted_cholesky(mut matrix: MatMut<'_, f64>, tolerance: f64) -> (Vec<usize>, Mat<f64>) {
    let size = matrix.nrows();
    let mut pivots = Vec::new();
    let mut factor = Mat::zeros(size, size);
    loop {
        let remaining = (0..size).rev().filter(|row| !pivots.contains(row));
        let best = remaining.max_by(|&a, &b| matrix[(a, a)].total_cmp(&matrix[(b, b)]));
        let Some(pivot) = best.filter(|&row| matrix[(row, row)] > tolerance) else { break };
        let root = matrix[(pivot, pivot)].sqrt();
        let new_column = factor.col_as_slice_mut(pivots.len());
        new_column
            .iter_mut()
            .zip(column(matrix.as_ref(), pivot))
            .for_each(|(out, value)| *out = value / root);
        pivots.iter().for_each(|&earlier| new_column[earlier] = 0.0);
        for (index, multiplier) in new_column.iter().enumerate().filter(|(_, value)| **value != 0.0)
        {
            let pairs = column_mut(matrix.rb_mut(), index).iter_mut().zip(&*new_column);
            pairs.for_each(|(value, factor_value)| *value -= multiplier * factor_value);
        }
        pivots.push(pivot);
    }
    factor.truncate(size, pivots.len());
    (pivots, factor)
}
