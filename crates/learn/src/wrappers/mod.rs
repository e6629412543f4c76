//! Predictors that wrap those of any family.

mod clipped;
mod per_target;

pub use clipped::{Bounds, Clipped};
pub use per_target::PerTarget;
