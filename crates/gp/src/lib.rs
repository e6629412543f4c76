//! Gaussian processes.
//!
//! A [`kernel`] in the user's units becomes a [`covariance`] that can be computed with. The [`plan`]
//! picks one of four [solvers](solver), which [`fit`] uses for regression and for classes alike while
//! it learns the hyperparameters. The [`model`] predicts from what is left.

mod covariance;
mod fit;
mod gpu;
mod inputs;
mod kernel;
mod learner;
mod linear;
mod machine;
mod made_up;
mod mean;
mod model;
mod parameters;
mod plan;
mod real;
mod solver;
mod specimen;

use tabmill_learn::{Family, Manner};

/// Gaussian processes.
pub const GP: Family = Family {
    name: "gp",
    manner: Manner::Conditioning,
    parameters: parameters::Parameters::declared,
    learner: |settings| Ok(Box::new(parameters::Recipe::new(settings)?)),
    load: |stored, schema, target| Ok(Box::new(model::load(stored, schema, target)?)),
    kernels: Some(&gpu::KERNELS),
};
