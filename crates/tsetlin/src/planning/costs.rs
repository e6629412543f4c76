//! The cost model of the kernels.
//!
//! The CPU's figures are rounded from profiles. The GPUs' are estimates from typical launch times
//! and bandwidths, and are used until the host has been measured.

use tabmill_device::{Cost, LinearCost};

/// A call is one batch.
pub static UPDATE_COST: Cost = Cost {
    kernel: "tsetlin.update",
    unit: "words",
    cpu: LinearCost::from_microseconds(0.1, 0.5),
    discrete: LinearCost::from_microseconds(12., 0.01),
    integrated: LinearCost::from_microseconds(30., 0.1),
};
pub static VOTE_COST: Cost = Cost {
    kernel: "tsetlin.vote",
    unit: "words",
    cpu: LinearCost::from_microseconds(10., 0.02),
    discrete: LinearCost::from_microseconds(2000., 0.004),
    integrated: LinearCost::from_microseconds(2000., 0.04),
};
