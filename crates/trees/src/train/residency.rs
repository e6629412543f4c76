//! Whether a job on CUDA keeps its scores and its split search on the device.

use tabmill_device::DeviceHandle;
use tabmill_learn::{FitInput, Objective};

use super::columns::ColumnPlan;
use crate::config::parameters::Growth;
use crate::config::{GrowerConfig, TrainConfig};
use crate::gpu::TreeSize;

/// The sums of all leaves must fit a group's shared memory.
const MAX_RESIDENT_LEAVES: usize = 1024;
/// Limits the histograms of one booster to about 3 GB.
const MAX_COLUMN_HISTOGRAMS: usize = 1 << 19;

fn tree_size(grower: GrowerConfig, rows: usize) -> TreeSize {
    let leaves = grower.max_leaf_nodes.min(1 << grower.max_depth.min(16)).min(rows).max(2);
    // Other trees also expand leaves that they then do not split.
    let histograms = if grower.growth == Growth::Symmetric { leaves } else { 2 * leaves };
    TreeSize { leaves, histograms }
}

/// The size of the trees if the job can stay on the device, and else what the host is needed for.
pub fn resident_size(config: &TrainConfig, input: FitInput<'_>) -> Result<TreeSize, &'static str> {
    let labels = input.train.labels;
    let [first, later] = [config.grower, config.later_grower().unwrap_or(config.grower)]
        .map(|grower| tree_size(grower, labels.rows()));
    let size = TreeSize {
        leaves: first.leaves.max(later.leaves),
        histograms: first.histograms.max(later.histograms),
    };
    let columns = input.train.features.width() + ColumnPlan::estimate(config, input).derived;
    let has_kernel = matches!(
        input.target.loss,
        Objective::SquaredError | Objective::LogLoss | Objective::Tweedie(_)
    );
    let obstacles = [
        (config.is_forest, "a forest"),
        (!has_kernel, "this loss"),
        (!labels.extra_targets.is_empty(), "several targets"),
        (!labels.shard.is_single_process(), "a sharded table"),
        (config.grower.selection.split_significance.is_some(), "conditional splits"),
        (size.leaves > MAX_RESIDENT_LEAVES, "so many leaves"),
        (columns * size.histograms > MAX_COLUMN_HISTOGRAMS, "so many columns and leaves"),
    ];
    obstacles
        .into_iter()
        .find(|(applies, _)| *applies)
        .map_or(Ok(size), |(_, obstacle)| Err(obstacle))
}

/// What the plan says of a job on CUDA.
pub fn describe(device: &DeviceHandle, obstacle: Option<&str>) -> String {
    if device.is_resident() {
        "scores, gradients and the split search stay on the GPU".to_owned()
    } else if device.gpu().is_some_and(|gpu| gpu.is_cuda()) {
        let obstacle = obstacle.unwrap_or("lack of GPU memory");
        format!("gradients and the split search are on the CPU, for {obstacle}")
    } else {
        String::new()
    }
}
