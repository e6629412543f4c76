//! Reasons to doubt a table: no signal, columns that give the target away, and copied rows.

mod copies;
mod leaks;
mod signal;

pub use copies::Copies;
pub use leaks::{leak_notes, strengths};
pub use signal::Signal;
