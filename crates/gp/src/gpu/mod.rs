//! Gaussian processes on a GPU. [`Machine`](crate::machine::Machine) decides what is sent here.

mod costs;
mod kernels;
pub mod libraries;
mod trials;

pub use costs::{demand, demand_to_predict};
pub use kernels::{Program, suits};
pub use trials::KERNELS;
