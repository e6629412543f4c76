//! Tsetlin machines.
//!
//! An [`encoding`] turns rows into bits. A machine of some [`design`] has [`automata`] that decide
//! which bits each of its [`clauses`] tests. [`training`] moves them, on the CPU or a [`gpu`], by
//! integer arithmetic alone. The [`model`] scales the votes, and reads the clauses as rules.

mod automata;
mod bits;
mod clauses;
mod design;
mod encoding;
mod gpu;
mod learner;
mod model;
mod parameters;
mod patches;
mod setup;
mod specimen;
mod stopping;
mod training;
mod yardstick;

pub use model::widened;
use tabmill_learn::{Family, Manner};

/// Tsetlin machines.
pub const TSETLIN: Family = Family {
    name: "tsetlin",
    manner: Manner::Voting,
    parameters: parameters::Parameters::declared,
    learner: |settings| Ok(Box::new(parameters::Parameters::new(settings)?)),
    load: |stored, schema, target| Ok(Box::new(model::load(stored, schema, target)?)),
    kernels: Some(&gpu::KERNELS),
};
