//! What a process would ask of a device, from its solver, rows and columns.
//!
//! The CPU's lines are rounded from profiles. The GPUs' are estimates from typical launch times and
//! bandwidths, and serve until the host is measured.

use std::sync::Arc;

use tabmill_device::{Cost, Demand, Gpu, Library, Line, Work};
use tabmill_learn::Training;

use super::kernels::SIDES;
use crate::parameters::Recipe;
use crate::plan::Plan;
use crate::solver::{Kind, Solver};

/// About how often a search builds the kernel matrix, and a solve multiplies by it.
const USUAL_EVALUATIONS: f64 = 15.0;
const USUAL_PRODUCTS: f64 = 30.0;
/// The buffers of one call are cut to about this.
const WORKING_BYTES: usize = 200_000_000;

/// Its values must be sent back, which costs about what building them on the host does.
pub static FILL: Cost = Cost {
    kernel: "gp.fill",
    unit: "distances",
    cpu: Line::of_microseconds(1., 0.2),
    discrete: Line::of_microseconds(2000., 0.1),
    integrated: Line::of_microseconds(2000., 0.15),
};
pub static PRODUCT: Cost = Cost {
    kernel: "gp.product",
    unit: "distances",
    cpu: Line::of_microseconds(5., 0.25),
    discrete: Line::of_microseconds(3000., 0.002),
    integrated: Line::of_microseconds(3000., 0.02),
};

/// A value costs as much as this many more columns would.
pub fn distances(pairs: f64, axes: usize) -> f64 {
    pairs * (axes + 8) as f64
}

pub fn demand(recipe: &Recipe, plan: Plan, training: Training<'_>) -> Demand {
    let features = training.examples.features;
    let Plan { method, bytes, reason, .. } = plan;
    let rows = features.len();
    let kind = method.kind;
    let is_single = method.is_single;
    let axes = features.width() * recipe.kernel.leaves().len();
    let times = if recipe.given.optimize { USUAL_EVALUATIONS } else { 1.0 };
    let work = |cost, calls: f64, pairs: f64| {
        vec![Work { cost, calls: times * calls, units: distances(times * pairs, axes) }]
    };
    let count = rows as f64;
    let sites = rows.min(recipe.given.n_inducing) as f64;
    // `auto` never gives up precision that was not offered.
    let works = match kind {
        Kind::Cg => work(&PRODUCT, USUAL_PRODUCTS, USUAL_PRODUCTS * count * count),
        Kind::Cholesky if is_single => work(&FILL, count / 256.0, count * count / 2.0),
        Kind::Sparse if is_single => work(&FILL, count / 2048.0, 2.0 * count * sites),
        _ => Vec::new(),
    };
    let gpu_bytes = WORKING_BYTES + if kind == Kind::Cholesky { 8 * rows * rows } else { 0 };
    let explain = move |gpu: Option<&Arc<Gpu>>| match gpu {
        Some(gpu) => format!("{reason}; {}", division(gpu, kind, is_single)),
        None => reason.clone(),
    };
    Demand {
        cpu_bytes: bytes,
        gpu_bytes,
        works,
        explain: Some(Box::new(explain)),
        kernels: vec![&super::KERNELS],
        ..Demand::default()
    }
}

/// What the GPU does, and what is left to the host.
fn division(gpu: &Arc<Gpu>, kind: Kind, is_single: bool) -> String {
    let place = |library: Library| match gpu.lack(library) {
        None => format!("by {}", library.name()),
        Some(why) => format!("on the host, as {why}"),
    };
    match kind {
        Kind::Cg => "products on the GPU in float32, refined on the host".to_owned(),
        Kind::Sparse => {
            "the kernel is built on the GPU in float32, unless that proves too coarse".to_owned()
        }
        Kind::Ski => format!("transforms {}", place(Library::Fourier)),
        Kind::Cholesky => {
            let built = if is_single { "on the GPU" } else { "on the host, for float64," };
            format!("the kernel is built {built} and factorised {}", place(Library::Solver))
        }
    }
}

pub fn demand_to_predict(
    Solver { covariance, sites, .. }: &Solver,
    outputs: usize,
    rows: usize,
) -> Demand {
    let passes = outputs.div_ceil(SIDES) as f64;
    let units = distances(passes * rows as f64 * sites.nrows() as f64, covariance.axes.len());
    Demand {
        gpu_bytes: WORKING_BYTES,
        works: vec![Work { cost: &PRODUCT, calls: passes, units }],
        kernels: vec![&super::KERNELS],
        ..Demand::default()
    }
}
