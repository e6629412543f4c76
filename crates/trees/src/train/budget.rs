//! Divides a memory budget among the per-row state, the histograms and the bins.

use tabmill_base::Note;
use tabmill_base::memory::format_size;
use tabmill_learn::FitInput;
use tabmill_table::bins::{BinMatrix, Layout, MemoryBudget};

use crate::config::TrainConfig;
use crate::config::parameters::Growth;

/// Beyond this size, a leaf's histogram is dropped, and both of its children are built from their
/// rows instead of by subtraction.
const MAX_HISTOGRAM_BYTES: usize = 1 << 30;
/// A row's target, weights, packed word and positions in the partition.
const BYTES_PER_ROW: usize = 36;
/// A row's score and derivatives for one output.
const BYTES_PER_OUTPUT: usize = 16;
/// A thread's scratch space: one tile of bins in row-major and in column-major order.
const BYTES_PER_THREAD: usize = 8 << 20;
/// The fraction of the budget that is divided here. The rest is left for the labels, the trees,
/// and what the allocator keeps after reading.
const PLANNED_FRACTION: f64 = 0.85;

pub struct Budget<'a> {
    pub histogram_bytes: usize,
    /// The memory for the training table's bins. If those spill to disk, so do the validation bins.
    pub bins: MemoryBudget<'a>,
    /// The memory for the scores, gradients and partitions of all boosters.
    pub state_bytes: usize,
}

impl<'a> Budget<'a> {
    pub fn new(input: FitInput<'a>, boosters: usize, threads: usize) -> Self {
        let rows = input.train.features.len()
            + input.valid.iter().map(|valid| valid.features.len()).sum::<usize>();
        let state_bytes =
            boosters * rows * (BYTES_PER_ROW + BYTES_PER_OUTPUT * input.target.outputs());
        let spill = input.storage.spill();
        let total =
            spill.map_or(usize::MAX, |spill| (spill.budget as f64 * PLANNED_FRACTION) as usize);
        let histogram_bytes = (total / 6).min(MAX_HISTOGRAM_BYTES);
        let bytes =
            total.saturating_sub(state_bytes + histogram_bytes + threads * BYTES_PER_THREAD);
        Self { histogram_bytes, bins: MemoryBudget { bytes, spill }, state_bytes }
    }

    /// Notes for the user if the training `bins` spilled to disk, or the budget was exceeded.
    pub fn notes(
        &self,
        config: &TrainConfig,
        bins: Option<&BinMatrix>,
        layout: &Layout,
        boosters: usize,
    ) -> Vec<Note> {
        let Some(spill) = self.bins.spill else { return Vec::new() };
        let budget = format_size(spill.budget);
        let mut notes = Vec::new();
        if let Some(bins) = bins.filter(|bins| bins.spilled_bytes() > 0) {
            let message = format!(
                "to stay within {budget}, {} of the {} of bins were kept on disk",
                format_size(bins.spilled_bytes()),
                format_size(bins.resident_bytes() + bins.spilled_bytes())
            );
            notes.push(Note::new("bins_on_disk", message));
        }
        let widest_level = (config.grower.growth == Growth::Symmetric)
            .then(|| 1usize << (config.grower.max_depth - 1));
        let histogram_bytes = widest_level.unwrap_or(0).min(config.grower.max_leaf_nodes)
            * 3
            * size_of::<i64>()
            * layout.cells();
        let needed = self.state_bytes + boosters * histogram_bytes;
        if needed > spill.budget {
            let message = format!(
                "the rows' targets, scores and gradients stay in memory, as do the histograms of a \
                 symmetric level. They took up to {}, which is over the budget of {budget}",
                format_size(needed)
            );
            notes.push(Note::new("over_budget", message));
        }
        notes
    }
}
