//! Trees on a GPU, which keeps the bins and the partition, sums histograms, and finds leaves.
//! Derivatives, splits and leaf values stay on the host, and the GPU only adds integers, so the
//! result is the CPU's.

mod costs;
mod cuda_bins;
mod forest;
mod growth;
mod histograms;
mod kernels;
mod table;
mod trials;

pub use costs::{Job, of_prediction};
pub use cuda_bins::{BinArray, CudaBins};
pub use forest::{Forest, Walks};
pub use growth::{Growth, Take};
pub use table::{GpuTable, Place, Shard};
pub use trials::KERNELS;
