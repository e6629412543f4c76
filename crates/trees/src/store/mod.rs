//! The row store: the only part of training that sees rows.
//!
//! A store owns the bins, the scores, the gradients and the partition of rows into nodes. Its calls
//! can fail, take many nodes at once, and return sums that merge exactly, so a store may keep its
//! rows anywhere, or combine several other stores.

mod distributed;
mod local;
mod message;
mod resident;

pub use distributed::DistributedStore;
pub use local::{FoldObjective, LocalStore, TableView};
pub use message::MAX_SHARDED_ROWS;
pub use resident::{ResidentJob, ResidentStore};
use tabmill_base::Result;
use tabmill_base::random::Stream;
use tabmill_learn::MaxDerivatives;

use crate::gpu::TreeParameters;
use crate::histogram::quantize::{PreciseSums, Quantizer};
pub use crate::node::{HistogramRequest, NodeId, NodeSplit};
use crate::split::SplitSearch;
use crate::tree::Tree;

/// Leaf weights are integer multiples of this fraction of the mean weight, so they merge exactly.
pub const WEIGHT_STEP: f64 = 1.0 / (1 << 24) as f64;

/// What a store needs to know to begin a tree.
#[derive(Clone, Copy, Debug)]
pub struct TreeStart {
    /// Which of the loss's outputs the tree is for.
    pub output: usize,
    pub quantizer: Quantizer,
    /// The noise for stochastic rounding, indexed by row.
    pub noise: Stream,
    /// Set if the tree is grown on a subsample of the rows.
    pub sample: Option<RowSample>,
}

impl TreeStart {
    /// The form in which a GPU takes it.
    fn parameters(self) -> TreeParameters {
        TreeParameters {
            scales: self.quantizer.scales(),
            fraction: self.sample.map_or(1.0, |sample| sample.fraction),
            noise: self.noise.state(),
            sample: self.sample.map_or(0, |sample| sample.stream.state()),
            output: self.output as u32,
            leaves: 0,
        }
    }

    /// Whether it can have drawn so many `rows`. A sample that should have a hundred is never empty.
    fn may_draw(self, rows: u64, training_rows: u64) -> bool {
        let fewest = self.sample.map_or(training_rows, |sample| {
            u64::from(sample.fraction * training_rows as f64 >= 100.0)
        });
        (fewest..=training_rows).contains(&rows)
    }
}

/// A row is in the sample if its number in `stream` is below `fraction`.
#[derive(Clone, Copy, Debug)]
pub struct RowSample {
    pub stream: Stream,
    pub fraction: f64,
}

/// How many leaves the grower should expand at once, although some may not end up in the tree.
#[derive(Clone, Copy, Debug)]
pub struct Lookahead {
    /// The maximum size of a batch.
    pub leaves: usize,
    /// A batch is taken from the first `remaining splits / rank_divisor` leaves of the queue.
    pub rank_divisor: usize,
}

impl Lookahead {
    /// For a store in which a batch costs a round trip or a pass over a file, which is more than a
    /// few wasted leaves do.
    pub const ROUND_TRIP: Self = Self { leaves: usize::MAX, rank_divisor: 2 };
}

/// Computes a metric from the scores of held-out rows.
pub type HostMetric<'a> = &'a dyn Fn(&[f64]) -> Result<Option<f64>>;

/// All that boosting and the grower need from the rows. The methods are in the order of their use.
pub trait RowStore {
    fn lookahead(&self) -> Lookahead;

    /// The store's own search for splits, if it has one. It then fills no histograms.
    fn split_search(&mut self) -> Option<&mut dyn SplitSearch> {
        None
    }

    /// Computes the gradients and hessians at the current scores. Returns each output's maxima.
    fn begin_round(&mut self) -> Result<Vec<MaxDerivatives>>;

    /// Quantizes the gradients and puts the rows in the root. Returns the number of sampled rows.
    fn begin_tree(&mut self, start: TreeStart) -> Result<u64>;

    /// Partitions the rows of nodes. A partitioned node keeps its rows, and may still become a
    /// leaf.
    fn split(&mut self, splits: &[NodeSplit]) -> Result<()>;

    /// Overwrites each histogram with the sums for each bin over its node's rows. A node of more
    /// than [`MAX_PACKED_ROWS`](crate::histogram::quantize::MAX_PACKED_ROWS) rows gets wide panels.
    fn fill_histograms(&mut self, requests: &mut [HistogramRequest<'_>]) -> Result<()>;

    /// The sum of squared quantized gradients in each of `nodes`, which must not be partitioned
    /// yet.
    fn squared_gradients(&mut self, nodes: &[NodeId]) -> Result<Vec<i64>>;

    /// Ends growth with these nodes as the leaves, and returns the precise sums of each.
    fn leaf_sums(&mut self, leaves: &[NodeId]) -> Result<Vec<PreciseSums>>;

    /// After [`Self::leaf_sums`], the sample weight in each leaf, in units of [`WEIGHT_STEP`].
    /// Empty if the rows are unweighted.
    fn leaf_weights(&mut self, leaves: usize) -> Result<Vec<i64>>;

    /// After [`Self::leaf_sums`], the quantile at `level` of the residuals in each leaf.
    fn leaf_quantiles(&mut self, leaves: usize, level: f64) -> Result<Vec<f64>>;

    /// Adds each leaf's value to the scores of its rows, held-out and unsampled ones included.
    fn end_tree(&mut self, values: &[f64]) -> Result<()>;

    /// Adds `factor` times a finished tree to the scores of an output, between trees.
    fn add_tree(&mut self, output: usize, tree: &Tree, factor: f64) -> Result<()>;

    /// The scores of the held-out rows of one of its tables, row after row.
    fn held_out_scores(&mut self, table: usize) -> Result<Vec<f64>>;

    /// The metric of those rows. `None` where it is undefined.
    fn held_out_metric(&mut self, table: usize, on_host: HostMetric<'_>) -> Result<Option<f64>> {
        on_host(&self.held_out_scores(table)?)
    }

    /// Keeps a copy of all scores.
    fn save_scores(&mut self) -> Result<()>;

    /// Undoes the trees that were added since the scores were saved.
    fn restore_scores(&mut self) -> Result<()>;
}
