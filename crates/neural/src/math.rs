//! Vector operations that are inlined into the SIMD kernels.

/// Adds `factor` times `values` to `sums`.
#[inline(always)]
pub fn add_scaled(sums: &mut [f32], factor: f32, values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}

/// Adds the elementwise product of `left` and `right` to `sums`.
#[inline(always)]
pub fn add_products(sums: &mut [f32], left: &[f32], right: &[f32]) {
    sums.iter_mut().zip(left).zip(right).for_each(|((sum, left), right)| *sum += left * right);
}

/// The dot product. It sums in eight lanes, since the compiler may not reorder float additions.
#[inline(always)]
pub fn dot(left: &[f32], right: &[f32]) -> f32 {
    let (left_chunks, left_rest) = left.as_chunks::<8>();
    let (right_chunks, right_rest) = right.as_chunks::<8>();
    let mut sums = [0.0; 8];
    for (left, right) in left_chunks.iter().zip(right_chunks) {
        add_products(&mut sums, left, right);
    }
    sums.iter().sum::<f32>() + left_rest.iter().zip(right_rest).map(|(a, b)| a * b).sum::<f32>()
}
