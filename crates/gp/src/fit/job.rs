//! The inputs of one fit, and the steps that both the optimiser and the final solve use.

use std::cell::RefCell;
use std::sync::Arc;

use tabmill_base::Result;
use tabmill_base::clock::Stopwatch;

use super::{Hyperparameters, Inference, SolverSetup, inducing};
use crate::backend::Backend;
use crate::covariance::{Covariance, InputSpace};
use crate::data::{TrainingData, sample_rows};
use crate::kernel::InitOptions;
use crate::mean::Mean;
use crate::parameters::GpLearner;
use crate::plan::Plan;
use crate::real::dot;
use crate::solver::SolverKind;
use crate::solver::ski::Grid;

/// A grid's error may be this fraction of the noise, and less where many rows average the noise
/// away.
const MAX_GRID_ERROR: f64 = 1e-6;

/// One fit of a Gaussian process, on a fold or on all rows.
pub struct Job<'a> {
    pub learner: &'a GpLearner,
    pub plan: &'a Plan,
    pub space: &'a InputSpace,
    pub mean: Mean,
    pub data: &'a TrainingData,
    pub backend: Backend<'a>,
    /// For each class, the posterior mode under the last kernel. It warm-starts Newton's method.
    pub modes: RefCell<Vec<Vec<f64>>>,
    pub stopwatch: Stopwatch,
    /// The reading of the stopwatch at which the optimisation of hyperparameters must end.
    pub deadline: f64,
    /// The reading from which Newton's method no longer waits to converge.
    pub newton_deadline: f64,
}

impl Job<'_> {
    pub(super) fn is_past_deadline(&self) -> bool {
        self.deadline.is_finite() && self.stopwatch.seconds() >= self.deadline
    }

    /// Conditions on the rows. If single precision was asked for and fails, it retries in double.
    pub fn infer(
        &self,
        setup: &SolverSetup,
        hyperparameters: &Hyperparameters,
        wants_gradient: bool,
    ) -> Result<Option<Inference>> {
        let inference = match self.data.is_classification {
            true => self.classify(setup, hyperparameters, wants_gradient)?,
            false => self.regress(setup, hyperparameters, wants_gradient)?,
        };
        if inference.is_some() || !setup.config.is_float32 {
            return Ok(inference);
        }
        let mut in_f64 = setup.clone();
        in_f64.config.is_float32 = false;
        self.infer(&in_f64, hyperparameters, wants_gradient)
    }

    /// Returns the variance that the kernel has to account for.
    pub(super) fn signal_variance(&self) -> f64 {
        if self.data.is_classification { 4.0 } else { self.data.mean_square(0, 0.0) }
    }

    pub fn initial_hyperparameters(&self) -> Result<Hyperparameters> {
        let parameters = &self.learner.parameters;
        let data = self.data;
        let follows_data = parameters.normalize || parameters.optimize;
        let is_scaled =
            parameters.normalize || (parameters.optimize && parameters.kernel.is_none());
        let options = InitOptions {
            inputs: &self.space.inputs,
            follows_data,
            variance: is_scaled.then(|| self.signal_variance()),
        };
        let noise = match parameters.noise {
            _ if data.is_classification => 0.0,
            _ if !data.noise_variances.is_empty() => {
                dot(&data.noise_variances, &data.weights) / data.total_weight()
            }
            Some(noise) => noise,
            None => 0.1 * data.variance(0),
        };
        Ok(Hyperparameters {
            kernel: self.learner.kernel.clone().initialised(options)?,
            noise,
            n_iter: 0,
        })
    }

    /// Chooses the sites for a kernel: inducing points, the nodes of a grid, or all rows.
    pub fn setup(&self, hyperparameters: &Hyperparameters) -> Result<SolverSetup> {
        let Self { data, plan, space, .. } = self;
        let context = self.backend.context;
        let covariance = Covariance::new(&hyperparameters.kernel, space)?;
        let mut config = plan.config.clone();
        let n_inducing = self.learner.parameters.n_inducing;
        let sites = match config.kind {
            SolverKind::Sparse if n_inducing < data.rows() => {
                let candidates =
                    data.select(&sample_rows(data.rows(), plan.n_candidates, config.seed));
                Arc::new(inducing::choose(
                    covariance,
                    &candidates,
                    hyperparameters.noise,
                    n_inducing,
                    config.seed,
                    context,
                )?)
            }
            SolverKind::Ski => {
                let tolerance =
                    hyperparameters.noise * MAX_GRID_ERROR.min(1.0 / data.total_weight());
                config.grid = match self.learner.parameters.grid_size {
                    Some(nodes) => Grid::uniform(&space.inputs, &plan.grid_columns, nodes),
                    None => Grid::for_tolerance(
                        &covariance,
                        &space.inputs,
                        &plan.grid_columns,
                        tolerance,
                        plan.max_nodes,
                        context.simd,
                    ),
                };
                Arc::new(config.grid.points(space.inputs.features.len()))
            }
            _ => data.points.clone(),
        };
        Ok(SolverSetup { config, sites })
    }
}
