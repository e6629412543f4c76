//! The cost model of the GPU kernels.
//!
//! The CPU's costs are rounded from profiles. The GPUs' are estimates from typical launch times and
//! bandwidths, and are used until the host has been measured.

use tabmill_device::{Cost, LinearCost};

/// Building a kernel matrix. Copying it back costs about as much as building it on the host.
pub static FILL: Cost = Cost {
    kernel: "gp.fill",
    unit: "distances",
    cpu: LinearCost::from_microseconds(1., 0.2),
    discrete: LinearCost::from_microseconds(2000., 0.1),
    integrated: LinearCost::from_microseconds(2000., 0.15),
};
/// A matrix-free product with a kernel matrix.
pub static PRODUCT: Cost = Cost {
    kernel: "gp.product",
    unit: "distances",
    cpu: LinearCost::from_microseconds(5., 0.25),
    discrete: LinearCost::from_microseconds(3000., 0.002),
    integrated: LinearCost::from_microseconds(3000., 0.02),
};

/// Returns the units of work for `pairs` kernel values. Evaluating one costs as much as 8 more
/// axes.
pub fn work_units(pairs: f64, axes: usize) -> f64 {
    pairs * (axes + 8) as f64
}
