//! The steps that cuSOLVER and cuFFT do, in double precision.

use std::sync::Arc;

use bytemuck::pod_collect_to_vec;
use tabmill_base::{Context, Result};
use tabmill_device::{Gpu, Kernel};

use super::kernels::APPLY_GAINS;
use crate::linalg::LowerTriangular;
use crate::real::Real;

/// The version of [`LowerTriangular::factorise`] that uses cuSOLVER.
pub fn factorise<T: Real>(
    gpu: &Arc<Gpu>,
    matrix: &LowerTriangular<T>,
    context: &Context<'_>,
) -> Result<Option<LowerTriangular<T>>> {
    let size = matrix.size();
    let mut queue = gpu.queue()?;
    let buffer = queue.buffer(2 * size * size)?;
    queue.clear(&buffer, buffer.words())?;
    for column in 0..size {
        context.check()?;
        let values: Vec<f64> = (column..size).map(|row| matrix.get(row, column).to_f64()).collect();
        queue.write(&buffer, 2 * (column * size + column), &values)?;
    }
    if !queue.cholesky(&buffer, size)? {
        return Ok(None);
    }
    let factor = LowerTriangular::build(size, 1, context, |[first, _], mut panel| {
        let part = buffer.slice(2 * first * size..2 * (first + panel.ncols()) * size);
        let values: Vec<f64> = gpu.queue()?.read(&part, part.words(), pod_collect_to_vec)?;
        for (column, values) in values.chunks(size).enumerate() {
            values[first..]
                .iter()
                .enumerate()
                .for_each(|(row, &value)| panel[(row, column)] = T::from_f64(value));
        }
        Ok(())
    })?;
    Ok(Some(factor))
}

/// Convolves grids of complex numbers with a kernel, by cuFFT. `gains` is the kernel's Fourier
/// transform, and a grid's first axis varies fastest.
pub fn convolve(
    gpu: &Arc<Gpu>,
    lengths: &[usize],
    gains: &[f64],
    values: &[f64],
) -> Result<Vec<f64>> {
    let mut queue = gpu.queue()?;
    let count = values.len() / (2 * gains.len());
    let buffer = queue.buffer(2 * values.len())?;
    let spectrum = queue.buffer(2 * gains.len())?;
    queue.write(&buffer, 0, values)?;
    queue.write(&spectrum, 0, gains)?;
    queue.in_frequency_domain(&buffer, lengths, count, |queue| {
        let groups = [gains.len().div_ceil(Kernel::THREADS), count];
        queue.run(&APPLY_GAINS, &[gains.len()], &[&spectrum, &buffer], groups)
    })?;
    queue.read(&buffer, buffer.words(), pod_collect_to_vec)
}
