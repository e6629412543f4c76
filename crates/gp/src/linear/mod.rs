//! Dense matrices. Each call into faer is short and on one thread; the context shares them out,
//! so that work can be interrupted and does not depend on the number of threads.

mod triangle;

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::reborrow::ReborrowMut;
use faer::{Accum, Mat, MatMut, MatRef, Par};
use tabmill_base::memory::{fallibly, refused};
use tabmill_base::{Context, Result};
pub use triangle::{PANEL, Triangle};

use crate::real::Real;

/// Multiplications and additions that one thread does in a nanosecond, at the least.
pub const STEPS_A_NANOSECOND: usize = 8;
const ROWS_PER_TASK: usize = 8 * PANEL;

/// A matrix whose size is a product of the user's making, so that a refusal is an error.
pub fn zeros<T: Real>(rows: usize, columns: usize, purpose: &str) -> Result<Mat<T>> {
    let mut matrix = Mat::new();
    let bytes = rows.saturating_mul(columns).saturating_mul(size_of::<T>());
    fallibly(|| matrix.try_reserve(rows, columns)).map_err(|_| refused(bytes, purpose))?;
    matrix.resize_with(rows, columns, |_, _| T::ZERO);
    Ok(matrix)
}

#[inline(always)]
pub fn spans(length: usize, step: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    (0..length).step_by(step).map(move |start| start..length.min(start + step))
}

#[inline(always)]
pub fn column<T>(matrix: MatRef<'_, T>, place: usize) -> &[T] {
    matrix.col(place).try_as_col_major().expect("matrices are stored by column").as_slice()
}

#[inline(always)]
pub fn column_mut<T>(matrix: MatMut<'_, T>, place: usize) -> &mut [T] {
    let column = matrix.col_mut(place).try_as_col_major_mut();
    column.expect("matrices are stored by column").as_slice_mut()
}

/// Runs of rows, each with the number of its first.
pub fn split_rows<T>(mut rest: MatMut<'_, T>, height: usize) -> Vec<(usize, MatMut<'_, T>)> {
    let mut parts = Vec::new();
    for rows in spans(rest.nrows(), height) {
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
    Mat::from_fn(matrix.nrows(), matrix.ncols(), |row, column| T::of(matrix[(row, column)].wide()))
}

/// Replaces each value of `out` by `rule` of it and the value of `given` at its place.
#[inline]
pub fn combine<S: Real, T: Real>(
    mut out: MatMut<'_, T>,
    given: MatRef<'_, S>,
    rule: impl Fn(T, S) -> T,
) {
    for place in 0..out.ncols() {
        let pairs = column_mut(out.rb_mut(), place).iter_mut().zip(column(given, place));
        pairs.for_each(|(own, &given)| *own = rule(*own, given));
    }
}

pub fn scale_rows<T: Real>(mut matrix: MatMut<'_, T>, factors: &[f64]) {
    for place in 0..matrix.ncols() {
        let pairs = column_mut(matrix.rb_mut(), place).iter_mut().zip(factors);
        pairs.for_each(|(own, &factor)| *own *= T::of(factor));
    }
}

pub fn scale_columns<T: Real>(mut matrix: MatMut<'_, T>, factors: impl Iterator<Item = f64>) {
    for (place, factor) in factors.enumerate() {
        column_mut(matrix.rb_mut(), place).iter_mut().for_each(|own| *own *= T::of(factor));
    }
}

pub fn scaled_rows(matrix: MatRef<'_, f64>, factors: &[f64]) -> Mat<f64> {
    Mat::from_fn(matrix.nrows(), matrix.ncols(), |row, place| matrix[(row, place)] * factors[row])
}

/// Adds `factor` times the product to `out`, on this thread.
pub fn add_product<T: Real>(
    out: MatMut<'_, T>,
    left: MatRef<'_, T>,
    right: MatRef<'_, T>,
    factor: f64,
) {
    matmul(out, Accum::Add, left, right, T::of(factor), Par::Seq);
}

/// The product, on this thread.
pub fn times<T: Real>(left: MatRef<'_, T>, right: MatRef<'_, T>) -> Mat<T> {
    let mut out = Mat::zeros(left.nrows(), right.ncols());
    add_product(out.as_mut(), left, right, 1.0);
    out
}

/// [`add_product`] on all threads, for a tall `left`.
pub fn add_tall_product(
    out: MatMut<'_, f64>,
    [left, right]: [MatRef<'_, f64>; 2],
    factor: f64,
    context: &Context<'_>,
) -> Result<()> {
    let work = left.nrows() * left.ncols() * right.ncols().max(4) / STEPS_A_NANOSECOND;
    let height = ((1 << 31) / (left.ncols() * right.ncols()).max(1)).clamp(16, ROWS_PER_TASK);
    context.for_work(work).for_each(split_rows(out, height), |(start, out), _| {
        let left = left.subrows(start, out.nrows());
        add_product(out, left, right, factor);
    })
}

/// The inner products of the columns of two tall matrices, on all threads.
pub fn inner(
    left: MatRef<'_, f64>,
    right: MatRef<'_, f64>,
    context: &Context<'_>,
) -> Result<Mat<f64>> {
    inner_tiles(left, right, false, context)
}

/// The same of one matrix with itself, for half the work.
pub fn gram(matrix: MatRef<'_, f64>, context: &Context<'_>) -> Result<Mat<f64>> {
    let mut out = inner_tiles(matrix, matrix, true, context)?;
    for row in 0..out.nrows() {
        (0..row).for_each(|own| out[(own, row)] = out[(row, own)]);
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
    let work = left.nrows() * out.nrows() * out.ncols().max(4) / STEPS_A_NANOSECOND;
    for rows in spans(left.nrows(), 8 * ROWS_PER_TASK) {
        let [left, right] = [left, right].map(|own| own.subrows(rows.start, rows.len()));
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

/// Its values, column after column.
pub fn flat(matrix: MatRef<'_, f64>) -> Vec<f64> {
    (0..matrix.ncols()).flat_map(|place| matrix.col(place).iter().copied()).collect()
}

/// The values as one column.
pub fn upright(values: &[f64]) -> MatRef<'_, f64> {
    MatRef::from_column_major_slice(values, values.len(), 1)
}

pub fn beside(left: MatRef<'_, f64>, right: MatRef<'_, f64>) -> Mat<f64> {
    Mat::from_fn(left.nrows(), left.ncols() + right.ncols(), |row, place| {
        match place.checked_sub(left.ncols()) {
            None => left[(row, place)],
            Some(place) => right[(row, place)],
        }
    })
}

/// Factorises a small matrix that may be singular, and overwrites it. Returns the rows that were
/// taken as pivots, largest first until none is above `least`, and the factor's column for each.
pub fn pivoted_cholesky(mut matrix: MatMut<'_, f64>, least: f64) -> (Vec<usize>, Mat<f64>) {
    let size = matrix.nrows();
    let mut pivots = Vec::new();
    let mut factor = Mat::zeros(size, size);
    loop {
        let open = (0..size).rev().filter(|row| !pivots.contains(row));
        let best = open.max_by(|&a, &b| matrix[(a, a)].total_cmp(&matrix[(b, b)]));
        let Some(pivot) = best.filter(|&own| matrix[(own, own)] > least) else { break };
        let root = matrix[(pivot, pivot)].sqrt();
        let own = factor.col_as_slice_mut(pivots.len());
        own.iter_mut()
            .zip(column(matrix.as_ref(), pivot))
            .for_each(|(own, value)| *own = value / root);
        pivots.iter().for_each(|&earlier| own[earlier] = 0.0);
        for (place, share) in own.iter().enumerate().filter(|own| *own.1 != 0.0) {
            let pairs = column_mut(matrix.rb_mut(), place).iter_mut().zip(&*own);
            pairs.for_each(|(value, own)| *value -= share * own);
        }
        pivots.push(pivot);
    }
    factor.truncate(size, pivots.len());
    (pivots, factor)
}
