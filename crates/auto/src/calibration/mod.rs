//! What is fitted to validation scores after training: decision thresholds, intervals and label
//! sets.

pub(crate) mod conformal;
pub mod threshold;
