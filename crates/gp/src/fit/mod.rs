//! Fitting: from training rows to hyperparameters and a posterior. Start reading at [`run`].

mod diagnostics;
mod inducing;
mod job;
mod laplace;
mod lbfgs;
mod optimizer;
mod regression;
mod run;
#[cfg(test)]
mod tests;
mod variational;

use std::sync::Arc;

use faer::Mat;
pub use job::Job;

use crate::inputs::Points;
use crate::kernel::Kernel;
use crate::solver::{CovarianceCache, Solver, SolverConfig};

#[derive(Clone, Debug)]
pub struct Hyperparameters {
    pub kernel: Kernel,
    /// The variance of a row of weight one, unless the rows have their own.
    pub noise: f64,
    /// The number of L-BFGS iterations that found them.
    pub n_iter: usize,
}

/// The parts of a [`Solver`] that stay fixed while the hyperparameters change.
#[derive(Clone)]
pub struct SolverSetup {
    pub config: SolverConfig,
    pub sites: Arc<Points>,
}

/// The result of conditioning on the training rows, for one set of hyperparameters.
pub struct Inference {
    pub solver: Solver,
    /// What the solver's target was divided by.
    pub target_scale: f64,
    pub log_likelihood: f64,
    /// The derivatives with respect to the logarithm of each free hyperparameter, and last of the
    /// noise. Empty unless the gradient was asked for.
    pub gradient: Vec<f64>,
    /// The weights α of the predictive mean, with a row for each site and a column for each output.
    pub weights: Mat<f64>,
    /// The mean function's coefficients, with a row for each basis function.
    pub coefficients: Mat<f64>,
    /// One that the outputs share, or one for each class. Empty if the gradient was asked for.
    pub covariance_caches: Vec<Arc<dyn CovarianceCache>>,
    /// The variance that had to be added to the noise.
    pub jitter: f64,
    pub is_converged: bool,
}
