//! From rows to a posterior.

mod data;
pub mod inducing;
mod job;
mod laplace;
mod lbfgs;
mod refine;
mod regression;
mod search;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use data::{Data, sample};
use faer::Mat;
pub use job::Job;

use crate::inputs::Points;
use crate::kernel::Kernel;
use crate::solver::{Certainty, Method, Solver};

#[derive(Clone, Debug)]
pub struct Hyperparameters {
    pub kernel: Kernel,
    /// The variance of a row of weight one, unless the rows have their own.
    pub noise: f64,
    /// How many the last search took to find them.
    pub steps: usize,
}

/// A solver before it has a kernel.
#[derive(Clone)]
pub struct Setup {
    pub method: Method,
    pub sites: Arc<Points>,
}

/// What some hyperparameters make of the rows.
pub struct Inference {
    pub solver: Solver,
    /// What the solver's target was divided by.
    pub unit: f64,
    pub log_likelihood: f64,
    /// By the logarithm of each free hyperparameter, and last of the noise. Empty unless wanted.
    pub gradient: Vec<f64>,
    /// For each site and output.
    pub weights: Mat<f64>,
    /// For each of the mean's functions and each output.
    pub coefficients: Mat<f64>,
    /// One that the outputs share, or one for each. None if the gradient was wanted.
    pub certainties: Vec<Arc<dyn Certainty>>,
    /// The variance that had to be added to the noise.
    pub jitter: f64,
    pub is_converged: bool,
}
