//! Trees on a GPU, with the CPU's result.
//!
//! Any GPU keeps the bins and the partition, sums histograms, and finds leaves, all in integers.
//! Vulkan and Metal also do the [`sampling`] of rows and the sums of leaves in integers.
//! CUDA has double precision, so it can also keep the [`scores`] and do the [`search`] for splits.

pub mod costs;
mod cuda_bins;
mod cuda_values;
mod histograms;
mod kernels;
mod leaves;
mod outputs;
mod partition;
mod sampling;
mod scores;
mod search;
mod table;
mod tree_totals;

pub use costs::{JobShape, prediction_resources};
pub use cuda_bins::{BinArray, CudaBins};
pub use cuda_values::CudaValues;
pub use leaves::{LeafFinder, LeafValues, PackedTrees};
pub use outputs::Answer;
pub use partition::{GpuPartition, LeafSink, LinkedSplits};
pub use sampling::RootTotals;
pub use scores::{GpuScores, InitialRows};
pub use search::{GpuSearch, TreeSize};
pub use table::{BinLocation, GpuShard, GpuTable};
pub use tree_totals::{LeafTotals, TreeParameters};
