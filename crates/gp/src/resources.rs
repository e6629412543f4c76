//! The memory and the GPU work that a fit or a prediction is estimated to need.

use std::sync::Arc;

use tabmill_device::{DeviceHandle, Gpu, Library, ResourceEstimate, Workload};
use tabmill_learn::FitInput;

use crate::gpu::costs::{FILL, PRODUCT, work_units};
use crate::gpu::{KERNELS, RHS_PER_PASS};
use crate::parameters::GpLearner;
use crate::plan::Plan;
use crate::solver::{Solver, SolverKind};

/// About how often an optimisation evaluates the likelihood.
const TYPICAL_EVALUATIONS: f64 = 15.0;
/// About how many products one solve by conjugate gradients takes.
const TYPICAL_PRODUCTS: f64 = 30.0;
/// The buffers of one call are limited to about this size.
const WORKING_BYTES: usize = 200_000_000;

pub fn estimate_fit(learner: &GpLearner, plan: Plan, input: FitInput<'_>) -> ResourceEstimate {
    let features = input.train.features;
    let Plan { config, bytes, reason, .. } = plan;
    let rows = features.len();
    let kind = config.kind;
    let is_float32 = config.is_float32;
    let axes = features.width() * learner.kernel.leaves().len();
    let evaluations = if learner.parameters.optimize { TYPICAL_EVALUATIONS } else { 1.0 };
    let work = |cost, calls: f64, pairs: f64| {
        vec![Workload {
            cost,
            calls: evaluations * calls,
            units: work_units(evaluations * pairs, axes),
        }]
    };
    let count = rows as f64;
    let sites = rows.min(learner.parameters.n_inducing) as f64;
    // Without `works`, `auto` stays on the CPU. It never trades away precision unless `dtype`
    // allows it.
    let works = match kind {
        SolverKind::Cg => work(&PRODUCT, TYPICAL_PRODUCTS, TYPICAL_PRODUCTS * count * count),
        SolverKind::Cholesky if is_float32 => work(&FILL, count / 256.0, count * count / 2.0),
        SolverKind::Sparse if is_float32 => work(&FILL, count / 2048.0, 2.0 * count * sites),
        _ => Vec::new(),
    };
    let gpu_bytes = WORKING_BYTES + if kind == SolverKind::Cholesky { 8 * rows * rows } else { 0 };
    let explain = move |device: &DeviceHandle| match device.gpu() {
        Some(gpu) => format!("{reason}; {}", describe_gpu_use(gpu, kind, is_float32)),
        None => reason.clone(),
    };
    ResourceEstimate {
        cpu_bytes: bytes,
        gpu_bytes,
        workloads: works,
        explain: Some(Box::new(explain)),
        kernels: vec![&KERNELS],
        ..ResourceEstimate::default()
    }
}

/// Describes, for the plan, which steps run on the GPU and which on the host.
fn describe_gpu_use(gpu: &Arc<Gpu>, kind: SolverKind, is_float32: bool) -> String {
    let location = |library: Library| match gpu.library_problem(library) {
        None => format!("by {}", library.name()),
        Some(why) => format!("on the host, as {why}"),
    };
    match kind {
        SolverKind::Cg => "products on the GPU in float32, refined on the host".to_owned(),
        SolverKind::Sparse => {
            "the kernel is built on the GPU in float32, unless that proves too coarse".to_owned()
        }
        SolverKind::Ski => format!("transforms {}", location(Library::CuFft)),
        SolverKind::Cholesky => {
            let built = if is_float32 { "on the GPU" } else { "on the host, for float64," };
            format!("the kernel is built {built} and factorised {}", location(Library::CuSolver))
        }
    }
}

pub fn estimate_prediction(
    Solver { covariance, sites, .. }: &Solver,
    outputs: usize,
    rows: usize,
) -> ResourceEstimate {
    let passes = outputs.div_ceil(RHS_PER_PASS) as f64;
    let units = work_units(passes * rows as f64 * sites.nrows() as f64, covariance.axes.len());
    ResourceEstimate {
        gpu_bytes: WORKING_BYTES,
        workloads: vec![Workload { cost: &PRODUCT, calls: passes, units }],
        kernels: vec![&KERNELS],
        ..ResourceEstimate::default()
    }
}
