//! Predictors that wrap those of any family.

mod clipped;
mod per_target;

pub use clipped::{Bounds, ClippedPredictor};
pub use per_target::PerTargetPredictor;
