//! Multilayer perceptrons for tables.
//!
//! The [`inputs`] give each cell a place in a table of learned vectors. A network of some [`shape`]
//! has several members that share all layers but their first scales and their heads (Gorishniy et
//! al. 2025). [`passes`] finds gradients with faer, and a [`student`] follows them through a [`course`]. The [`model`]
//! predicts by plain sums in a fixed order.

mod attribution;
mod calibration;
mod course;
mod export;
mod inputs;
mod learner;
mod model;
mod parameters;
mod passes;
mod shape;
mod store;
mod student;
mod vectors;

use tabmill_learn::{Family, Manner};

/// Multilayer perceptrons.
pub const MLP: Family = Family {
    name: "mlp",
    manner: Manner::Descending,
    parameters: parameters::Parameters::declared,
    learner: |settings| Ok(Box::new(parameters::Parameters::new(settings)?)),
    load: |stored, schema, target| Ok(Box::new(store::load(stored, schema, target)?)),
    kernels: None,
};
