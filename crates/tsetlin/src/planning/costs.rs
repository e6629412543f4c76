//! What a machine would ask of a device.
//!
//! The CPU's lines are rounded from profiles. The GPUs' are estimates from typical launch times and
//! bandwidths, and serve until the host is measured.

use tabmill_device::{Cost, Demand, Line, Work};

use crate::design::{Design, Tuning};

/// A call is one batch.
pub static UPDATE: Cost = Cost {
    kernel: "tsetlin.update",
    unit: "words",
    cpu: Line::of_microseconds(0.1, 0.5),
    discrete: Line::of_microseconds(12., 0.01),
    integrated: Line::of_microseconds(30., 0.1),
};
pub static VOTE: Cost = Cost {
    kernel: "tsetlin.vote",
    unit: "words",
    cpu: Line::of_microseconds(10., 0.02),
    discrete: Line::of_microseconds(2000., 0.004),
    integrated: Line::of_microseconds(2000., 0.04),
};

/// Of training so many machines side by side, for so many steps in all.
pub fn demand(
    design: &Design,
    tuning: &Tuning,
    [rows, machines]: [usize; 2],
    steps: f64,
) -> Demand {
    let own = design.bytes().saturating_add(4 * tuning.batch * design.clauses());
    let [bits, order] = [4 * design.row_bits.div_ceil(32), 8].map(|bytes| rows * bytes);
    let units = steps * (design.clauses_a_step() * design.clause_work()) as f64;
    Demand {
        cpu_bytes: own.saturating_add(order).saturating_mul(machines).saturating_add(bits),
        gpu_bytes: own.saturating_add(bits).saturating_mul(machines),
        works: vec![Work { cost: &UPDATE, calls: steps / tuning.batch as f64, units }],
        kernels: vec![&super::KERNELS],
        ..Demand::default()
    }
}

pub fn demand_to_predict(design: &Design, rows: usize) -> Demand {
    let units = rows as f64 * (design.clauses() * design.clause_work()) as f64;
    let works = vec![Work { cost: &VOTE, calls: 1.0, units }];
    Demand {
        gpu_bytes: design.bytes() / 8,
        works,
        kernels: vec![&super::KERNELS],
        ..Demand::default()
    }
}
