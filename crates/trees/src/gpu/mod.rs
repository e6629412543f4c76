//! Trees on a GPU, which keeps the bins and the partition, sums histograms, and finds leaves.
//! Derivatives, splits and leaf values stay on the host, and the GPU only adds integers, so the
//! result is the CPU's.

pub mod costs;
mod cuda_bins;
mod histograms;
mod kernels;
mod leaves;
mod partition;
mod table;

pub use costs::{JobShape, prediction_resources};
pub use cuda_bins::{BinArray, CudaBins};
pub use leaves::{LeafFinder, PackedTrees};
pub use partition::{GpuPartition, LeafSink};
pub use table::{BinLocation, GpuShard, GpuTable};
