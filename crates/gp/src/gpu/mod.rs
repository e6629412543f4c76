//! Gaussian processes on a GPU. [`Backend`](crate::backend::Backend) decides what is sent here.

pub mod costs;
mod kernels;
pub mod libraries;
mod self_test;

pub use kernels::{Program, RHS_PER_PASS, is_supported};
pub use self_test::KERNELS;
