//! Turns the tables that `tabmill._data` prepares into the engine's, borrowing memory if possible.

mod arrow;
pub mod cells;
mod convert;
mod cuda_bins;
mod part;
mod source;
mod sparse;
mod spool;
mod spooled;

pub use arrow::Arrow;
pub use cuda_bins::CudaBins;
pub use source::{Source, with_inputs};
pub use spool::Spool;
pub use spooled::Spooled;
