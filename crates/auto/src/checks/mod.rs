//! Data checks that a fit runs: no signal, target leakage, and duplicate rows.

pub(crate) mod diagnostics;
mod duplicates;
mod leaks;
mod signal;
pub(crate) mod timeline;

pub use duplicates::Duplicates;
pub use leaks::{FeatureStrength, leak_notes, strengths};
pub use signal::Signal;
