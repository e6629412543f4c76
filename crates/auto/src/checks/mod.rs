//! Data checks that a fit runs: no signal, target leakage, and duplicate rows.

mod copies;
mod leaks;
mod signal;

pub use copies::Duplicates;
pub use leaks::{leak_notes, strengths};
pub use signal::Signal;
