//! The steps that NVIDIA's libraries do, in double precision.

use std::sync::Arc;

use bytemuck::pod_collect_to_vec;
use tabmill_base::{Context, Result};
use tabmill_device::{Gpu, Kernel};

use super::kernels::APPLY_GAINS;
use crate::linear::Triangle;
use crate::real::Real;

/// As [`Triangle::factorise`], by cuSOLVER.
pub fn factorise<T: Real>(
    gpu: &Arc<Gpu>,
    matrix: &Triangle<T>,
    context: &Context<'_>,
) -> Result<Option<Triangle<T>>> {
    let size = matrix.size();
    let mut queue = gpu.queue()?;
    let buffer = queue.buffer(2 * size * size)?;
    queue.clear(&buffer, buffer.words())?;
    for column in 0..size {
        context.check()?;
        let values: Vec<f64> = (column..size).map(|row| matrix.at(row, column).wide()).collect();
        queue.write(&buffer, 2 * (column * size + column), &values)?;
    }
    if !queue.cholesky(&buffer, size)? {
        return Ok(None);
    }
    let factor = Triangle::build(size, 1, context, |[first, _], mut panel| {
        let part = buffer.part(2 * first * size..2 * (first + panel.ncols()) * size);
        let values: Vec<f64> = gpu.queue()?.read(&part, part.words(), pod_collect_to_vec)?;
        for (column, values) in values.chunks(size).enumerate() {
            values[first..]
                .iter()
                .enumerate()
                .for_each(|(row, &own)| panel[(row, column)] = T::of(own));
        }
        Ok(())
    })?;
    Ok(Some(factor))
}

/// Convolves grids of complex numbers, whose first axis varies fastest, with the kernel whose
/// transform is `gains`. By cuFFT.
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
    queue.fourier(&buffer, lengths, count, |queue| {
        let groups = [gains.len().div_ceil(Kernel::THREADS), count];
        queue.run(&APPLY_GAINS, &[gains.len()], &[&spectrum, &buffer], groups)
    })?;
    queue.read(&buffer, buffer.words(), pod_collect_to_vec)
}
