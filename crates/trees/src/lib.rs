//! Boosted trees on exact integer sums.
//!
//! [`learner`] decides how many rounds to run, [`boosting`] runs them, and the [`grower`] makes one
//! tree from the histograms that a [row store](store) gives it. [`predict`] needs none of these.

mod bins;
mod boosting;
mod budget;
mod constraints;
mod explain;
mod gpu;
mod grower;
mod histogram;
mod learner;
#[cfg(test)]
mod naive;
mod parameters;
mod predict;
mod rule;
mod split;
mod store;
mod sums;
mod tree;

pub use gpu::{BinArray, CudaBins};
use tabmill_learn::Family;

/// Gradient-boosted trees.
pub const BOOST: Family = Family {
    name: "boost",
    parameters: parameters::BoostParameters::declared,
    learner: |settings| Ok(Box::new(learner::Booster::new(settings)?)),
    load: |stored, schema, target| Ok(Box::new(predict::load(stored, schema, target)?)),
    self_test: gpu::self_test,
    measure: gpu::measure,
};
