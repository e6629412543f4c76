//! Every solver against the dense one, and every gradient against finite differences.

use std::sync::Arc;

use faer::Mat;
use tabmill_base::{Context, Silent};
use tabmill_device::Seat;
use tabmill_learn::parameters::{Setting, json};

use super::{Data, Hyperparameters, Inference, Job};
use crate::machine::Machine;
use crate::mean::Mean;
use crate::parameters::Recipe;
use crate::plan::Plan;
use crate::solver::ski::Grid;
use crate::solver::{Kind, Method};
use crate::specimen::{self, EVERY_SHAPE};

const STATIONARY: &str =
    "2.5 * rbf([0.9, 1.4]) + 0.4 * periodic(2, period=3) * rational_quadratic(2)";

/// Weighted rows with two outputs, under a linear mean.
fn with_job(
    rows: usize,
    has_classes: bool,
    settings: Setting,
    test: impl FnOnce(&Job<'_>, Hyperparameters),
) {
    let recipe = Recipe::new(settings.as_object().unwrap()).unwrap();
    let (space, points) =
        specimen::table(rows, recipe.given.kernel.as_deref() == Some(EVERY_SHAPE));
    let targets = Mat::from_fn(rows, 2, |row, output| {
        let value = 3.0 * (points[(row, 0)] + output as f64).sin() + ((row * row) as f64).sin();
        if has_classes { f64::from(value > 1.0) } else { value }
    });
    let data = Data {
        points: Arc::new(points),
        targets,
        weights: (0..rows).map(|row| 0.5 + (row % 3) as f64).collect(),
        noises: Vec::new(),
        has_classes,
        learns_noise: !has_classes,
        trend: Mat::zeros(Mean::Linear.width(&space.inputs), 2),
        centres: vec![0.0; 2],
        stretches: vec![1.0; 2],
    };
    let given = &recipe.given;
    let kind = recipe.solver().unwrap();
    let rank = given.preconditioner_rank.unwrap_or(0);
    let probes = given.n_probes;
    let is_single = given.dtype == "float32";
    let method =
        Method { kind, is_single, rank, probes, most_steps: 1000, seed: 0, grid: Grid::default() };
    let plan = Plan {
        method,
        columns: vec![0, 1],
        most_nodes: 1000,
        candidates: rows,
        bytes: 0,
        reason: String::new(),
    };
    let machine =
        Machine { context: &Context::new(None, &Silent).unwrap(), seat: &Seat::default() };
    let job = Job {
        recipe: &recipe,
        plan: &plan,
        space: &space,
        mean: Mean::Linear,
        data: &data,
        machine,
        modes: Default::default(),
        deadline: None,
    };
    test(&job, job.start().unwrap());
}

fn inferred(job: &Job<'_>, start: &Hyperparameters, wants_gradient: bool) -> Inference {
    job.infer(&job.setup(start).unwrap(), start, wants_gradient).unwrap().unwrap()
}

fn assert_gradient_matches_differences(job: &Job<'_>, start: Hyperparameters, tolerance: f64) {
    const STEP: f64 = 1e-4;
    let setup = job.setup(&start).unwrap();
    let gradient = inferred(job, &start, true).gradient;
    let height = |moved: usize, by: f64| {
        let mut own = start.clone();
        let mut places = 0..;
        let mut shift =
            |value: &mut f64| *value *= if places.next() == Some(moved) { by.exp() } else { 1.0 };
        own.kernel.visit_free(&mut |_, value| shift(value));
        shift(&mut own.noise);
        // The last mode would pass for that of so near a kernel.
        job.modes.take();
        job.infer(&setup, &own, false).unwrap().unwrap().log_likelihood
    };
    assert_eq!(gradient.len(), start.kernel.free().len() + 1);
    for (place, slope) in gradient.iter().enumerate() {
        let truth = (height(place, STEP) - height(place, -STEP)) / (2.0 * STEP);
        assert!(
            (slope - truth).abs() < tolerance * (1.0 + truth.abs()),
            "{place}: {slope} for {truth}"
        );
    }
}

#[test]
fn exact_gradients_match_finite_differences() {
    for (solver, rows) in [("cholesky", 50), ("sparse", 300)] {
        for has_classes in [false, true] {
            let settings = json!({"kernel": EVERY_SHAPE, "solver": solver, "n_inducing": 12});
            with_job(rows, has_classes, settings, |job, start| {
                assert_gradient_matches_differences(job, start, 1e-4)
            });
        }
    }
}

#[test]
fn gradients_hold_across_panels() {
    let settings = json!({"kernel": "2 * matern", "solver": "cholesky"});
    with_job(530, false, settings, |job, start| {
        assert_gradient_matches_differences(job, start, 1e-5)
    });
}

#[test]
fn estimated_gradients_and_likelihoods_approach_the_exact_ones() {
    let mut exact = None;
    with_job(120, false, json!({"kernel": STATIONARY, "solver": "cholesky"}), |job, start| {
        exact = Some(inferred(job, &start, true));
        assert_gradient_matches_differences(job, start, 1e-5);
    });
    let exact = exact.unwrap();
    for (solver, dtype, rank) in
        [("cg", "float64", 0), ("cg", "float32", 10), ("ski", "float64", 30)]
    {
        let settings = json!({"kernel": STATIONARY, "solver": solver, "dtype": dtype, "preconditioner_rank": rank, "n_probes": 400});
        with_job(120, false, settings, |job, start| {
            let own = inferred(job, &start, true);
            assert!(
                own.is_converged && (own.log_likelihood - exact.log_likelihood).abs() < 2.0,
                "{solver}"
            );
            for (slope, truth) in own.gradient.iter().zip(&exact.gradient) {
                assert!(
                    (slope - truth).abs() < 0.5 + 0.02 * truth.abs(),
                    "{solver}: {slope} for {truth}"
                );
            }
            assert!((&own.coefficients - &exact.coefficients).norm_max() < 1e-3, "{solver}");
            assert_eq!(
                own.solver.method.grid.lines.len(),
                2 * usize::from(job.plan.method.kind == Kind::Ski)
            );
        });
    }
}
