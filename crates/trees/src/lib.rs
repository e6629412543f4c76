//! Boosted trees and forests on exact integer sums.
//!
//! [`learner`] decides which rows to hold out, [`job`] prepares a booster for each such fold, and a
//! [`stage`] takes them through their rounds of [`boosting`]. The [`grower`] makes one tree from the
//! histograms that a [row store](store) gives it. [`predict`] needs none of these.

mod bins;
mod boosting;
mod budget;
mod columns;
mod constraints;
mod derived;
mod dropout;
mod explain;
mod gpu;
mod grower;
mod histogram;
mod job;
mod journal;
mod learner;
#[cfg(test)]
mod naive;
mod parameters;
mod predict;
mod recipe;
mod rule;
mod split;
mod stage;
mod stopping;
mod store;
mod sums;
mod tree;

pub use gpu::{BinArray, CudaBins};
pub use predict::{Meaning, widened};
pub use store::MOST_SHARDED_ROWS;
use tabmill_learn::{Family, Manner};

/// Gradient-boosted trees.
pub const BOOST: Family = Family {
    name: "boost",
    manner: Manner::Boosting,
    parameters: parameters::BoostParameters::declared,
    learner: |settings| Ok(Box::new(recipe::Parameters::boost(settings)?)),
    load: |stored, schema, target| Ok(Box::new(predict::load(stored, schema, target)?)),
    kernels: Some(&gpu::KERNELS),
};

/// Random and extra-random forests.
pub const FOREST: Family = Family {
    name: "forest",
    manner: Manner::Averaging,
    parameters: parameters::ForestParameters::declared,
    learner: |settings| Ok(Box::new(recipe::Parameters::forest(settings)?)),
    load: BOOST.load,
    kernels: BOOST.kernels,
};
