//! Gaussian processes.
//!
//! A [`kernel`] expression is compiled to a [`covariance`] function. The [`plan`] picks one of four
//! [solvers](solver), which [`fit`] uses for both regression and classification while it optimises
//! the hyperparameters. The fitted [`model`] predicts, and [`learner`] ties these steps together.

mod backend;
mod covariance;
mod data;
mod family;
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

pub use family::Gp;
