//! What the kernels that sample rows are told about a tree, and the totals that they return.

use bytemuck::{Pod, Zeroable, cast_slice};

use crate::histogram::quantize::PreciseSums;

/// How the rows of the current tree are quantized and sampled.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct TreeParameters {
    pub scales: [f64; 2],
    pub fraction: f64,
    pub noise: u64,
    pub sample: u64,
    pub output: u32,
    /// The number of leaves whose sums are wanted.
    pub leaves: u32,
}

/// The sums and the weight of a leaf.
pub type LeafTotals = (PreciseSums, i64);

/// Kernels total the low and the high 32 bits of large terms apart.
pub fn join_halves([low, high]: [i64; 2]) -> i128 {
    i128::from(low) + (i128::from(high) << 32)
}

pub fn leaf_totals(halves: &[i64]) -> Vec<LeafTotals> {
    let leaf = |halves: &[[i64; 2]; 3]| {
        let [gradient, hessian, weight] = halves.map(join_halves);
        (PreciseSums([gradient, hessian]), weight as i64)
    };
    cast_slice(halves).iter().map(leaf).collect()
}
