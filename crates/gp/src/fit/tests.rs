//! Every solver against the dense one, and every gradient against finite differences.

use std::sync::Arc;

use faer::Mat;
use tabmill_base::{Context, Silent};
use tabmill_device::DeviceHandle;
use tabmill_learn::parameters::{Setting, json};

use super::{Hyperparameters, Inference, Job};
use crate::backend::Backend;
use crate::data::TrainingData;
use crate::fixtures::{self, EVERY_KERNEL_TYPE};
use crate::mean::Mean;
use crate::parameters::GpLearner;
use crate::plan::Plan;
use crate::solver::ski::Grid;
use crate::solver::{SolverConfig, SolverKind};

const STATIONARY: &str =
    "2.5 * rbf([0.9, 1.4]) + 0.4 * periodic(2, period=3) * rational_quadratic(2)";

/// Runs `test` on a job of weighted rows with two outputs and a linear mean function.
fn with_job(
    rows: usize,
    is_classification: bool,
    settings: Setting,
    test: impl FnOnce(&Job<'_>, Hyperparameters),
) {
    let learner = GpLearner::new(settings.as_object().unwrap()).unwrap();
    let (space, points) =
        fixtures::table(rows, learner.parameters.kernel.as_deref() == Some(EVERY_KERNEL_TYPE));
    let targets = Mat::from_fn(rows, 2, |row, output| {
        let value = 3.0 * (points[(row, 0)] + output as f64).sin() + ((row * row) as f64).sin();
        if is_classification { f64::from(value > 1.0) } else { value }
    });
    let data = TrainingData {
        points: Arc::new(points),
        targets,
        weights: (0..rows).map(|row| 0.5 + (row % 3) as f64).collect(),
        noise_variances: Vec::new(),
        is_classification,
        learns_noise: !is_classification,
        trend: Mat::zeros(Mean::Linear.basis_size(&space.inputs), 2),
        target_means: vec![0.0; 2],
        output_scales: vec![1.0; 2],
    };
    let parameters = &learner.parameters;
    let kind = learner.solver().unwrap();
    let preconditioner_rank = parameters.preconditioner_rank.unwrap_or(0);
    let n_probes = parameters.n_probes;
    let is_float32 = parameters.dtype == "float32";
    let config = SolverConfig {
        kind,
        is_float32,
        preconditioner_rank,
        n_probes,
        max_cg_iter: 1000,
        seed: 0,
        grid: Grid::default(),
    };
    let plan = Plan {
        config,
        grid_columns: vec![0, 1],
        max_nodes: 1000,
        n_candidates: rows,
        bytes: 0,
        reason: String::new(),
    };
    let backend = Backend {
        context: &Context::new(None, &Silent).unwrap(),
        device: &DeviceHandle::default(),
    };
    let job = Job {
        learner: &learner,
        plan: &plan,
        space: &space,
        mean: Mean::Linear,
        data: &data,
        backend,
        modes: Default::default(),
        stopwatch: tabmill_base::clock::Stopwatch::start(),
        deadline: f64::INFINITY,
        newton_deadline: f64::INFINITY,
    };
    test(&job, job.initial_hyperparameters().unwrap());
}

fn infer(job: &Job<'_>, initial: &Hyperparameters, wants_gradient: bool) -> Inference {
    job.infer(&job.setup(initial).unwrap(), initial, wants_gradient).unwrap().unwrap()
}

fn assert_gradient_matches_differences(job: &Job<'_>, initial: Hyperparameters, tolerance: f64) {
    const STEP: f64 = 1e-4;
    let setup = job.setup(&initial).unwrap();
    let gradient = infer(job, &initial, true).gradient;
    let log_likelihood = |perturbed: usize, log_factor: f64| {
        let mut hyperparameters = initial.clone();
        let mut indices = 0..;
        let mut shift = |value: &mut f64| {
            *value *= if indices.next() == Some(perturbed) { log_factor.exp() } else { 1.0 }
        };
        hyperparameters.kernel.visit_free(&mut |_, value| shift(value));
        shift(&mut hyperparameters.noise);
        // Newton's method would accept the last mode as converged for so similar a kernel.
        job.modes.take();
        job.infer(&setup, &hyperparameters, false).unwrap().unwrap().log_likelihood
    };
    assert_eq!(gradient.len(), initial.kernel.free_parameters().len() + 1);
    for (index, derivative) in gradient.iter().enumerate() {
        let expected = (log_likelihood(index, STEP) - log_likelihood(index, -STEP)) / (2.0 * STEP);
        assert!(
            (derivative - expected).abs() < tolerance * (1.0 + expected.abs()),
            "{index}: {derivative} for {expected}"
        );
    }
}

#[test]
fn exact_gradients_match_finite_differences() {
    for (solver, rows) in [("cholesky", 50), ("sparse", 300)] {
        for is_classification in [false, true] {
            let settings = json!({"kernel": EVERY_KERNEL_TYPE, "solver": solver, "n_inducing": 12});
            with_job(rows, is_classification, settings, |job, initial| {
                assert_gradient_matches_differences(job, initial, 1e-4)
            });
        }
    }
}

#[test]
fn gradients_hold_across_panels() {
    let settings = json!({"kernel": "2 * matern", "solver": "cholesky"});
    with_job(530, false, settings, |job, initial| {
        assert_gradient_matches_differences(job, initial, 1e-5)
    });
}

#[test]
fn estimated_gradients_and_likelihoods_approach_the_exact_ones() {
    let mut exact = None;
    with_job(120, false, json!({"kernel": STATIONARY, "solver": "cholesky"}), |job, initial| {
        exact = Some(infer(job, &initial, true));
        assert_gradient_matches_differences(job, initial, 1e-5);
    });
    let exact = exact.unwrap();
    for (solver, dtype, preconditioner_rank) in
        [("cg", "float64", 0), ("cg", "float32", 10), ("ski", "float64", 30)]
    {
        let settings = json!({"kernel": STATIONARY, "solver": solver, "dtype": dtype, "preconditioner_rank": preconditioner_rank, "n_probes": 400});
        with_job(120, false, settings, |job, initial| {
            let estimate = infer(job, &initial, true);
            assert!(
                estimate.is_converged
                    && (estimate.log_likelihood - exact.log_likelihood).abs() < 2.0,
                "{solver}"
            );
            for (derivative, expected) in estimate.gradient.iter().zip(&exact.gradient) {
                assert!(
                    (derivative - expected).abs() < 0.5 + 0.02 * expected.abs(),
                    "{solver}: {derivative} for {expected}"
                );
            }
            assert!((&estimate.coefficients - &exact.coefficients).norm_max() < 1e-3, "{solver}");
            assert_eq!(
                estimate.solver.config.grid.axes.len(),
                2 * usize::from(job.plan.config.kind == SolverKind::Ski)
            );
        });
    }
}
