//! Boosted trees and forests on exact integer sums.
//!
//! Each module uses only those below it in this list:
//!
//! | Module | Job |
//! |---|---|
//! | [`family`] | What `boost` and `forest` support, and their presets |
//! | [`train`] | The `Learner`: bins the tables, runs the boosting rounds, refits |
//! | [`predictor`], [`explain`] | The `Predictor` and `Explainer` of a trained ensemble |
//! | [`import`] | Builds an ensemble from another library's trees |
//! | [`cuda_import`] | Accepts bins that are already on a CUDA device |
//! | [`gpu_check`] | Tests and times the GPU kernels against the CPU |
//! | [`grower`] | Grows one tree from histograms |
//! | [`config`] | The user's parameters, and their defaults for a given table |
//! | [`predict`] | The tree ensemble: prediction, storage and export |
//! | [`store`] | The row store, which holds scores and gradients and builds histograms |
//! | [`gpu`] | Histograms, partitions and leaf look-ups on a GPU |
//! | [`constraints`] | Monotonic and interaction constraints |
//! | [`split`] | Finds the best split in a histogram |
//! | [`node`], [`histogram`], [`tree`] | The data structures |

mod config;
mod constraints;
mod cuda_import;
mod explain;
mod family;
mod gpu;
mod gpu_check;
mod grower;
mod histogram;
pub mod import;
#[cfg(test)]
mod naive;
mod node;
mod predict;
mod predictor;
mod split;
mod store;
mod train;
mod tree;

pub use family::{Boost, Forest};
pub use gpu::{Answer, BinArray, CudaBins, CudaValues};
pub use store::MAX_SHARDED_ROWS;
