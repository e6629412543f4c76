//! Gaussian processes.
//!
//! A [`kernel`] expression is compiled to a [`covariance`] function. The [`plan`] picks one of four
//! [solvers](solver), which [`fit`] uses for both regression and classification while it optimises
//! the hyperparameters. The fitted [`model`] predicts, and [`learner`] ties these steps together.

mod backend;
mod covariance;
mod data;
mod fit;
mod fixtures;
mod gpu;
mod inputs;
mod kernel;
mod learner;
mod linalg;
mod mean;
mod model;
mod parameters;
mod plan;
mod probability;
mod real;
mod resources;
mod solver;

use tabmill_learn::{Family, Manner};

/// Gaussian processes.
pub const GP: Family = Family {
    name: "gp",
    manner: Manner::Conditioning,
    parameters: parameters::Parameters::declared,
    learner: |settings| Ok(Box::new(parameters::GpLearner::new(settings)?)),
    load: |stored, schema, target| Ok(Box::new(model::load(stored, schema, target)?)),
    kernels: Some(&gpu::KERNELS),
};
