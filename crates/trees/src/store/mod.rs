//! The row store: the only part of training that sees rows.
//!
//! A store owns the bins, the scores, the derivatives and the partition of rows into nodes. Its
//! calls can fail, take many nodes at once, and return summaries that merge exactly, so a store may
//! keep its rows anywhere, or be made of several others.

mod local;
mod merged;

pub use local::{Lesson, LocalStore, Part};
pub use merged::{MOST_SHARDED_ROWS, MergedStore};
use tabmill_base::Result;
use tabmill_base::random::Stream;
use tabmill_learn::Peaks;

use crate::histogram::Histogram;
use crate::rule::Rule;
use crate::sums::{FineSums, Scale};
use crate::tree::Tree;

/// Leaves' weights are whole multiples of this share of the mean row's, so that they merge exactly.
pub const WEIGHT_STEP: f64 = 1.0 / (1 << 24) as f64;

/// A node of the tree being grown. The root is 0, and children are numbered as they are made.
pub type NodeId = usize;

/// What a store needs to know to begin a tree.
#[derive(Clone, Copy, Debug)]
pub struct TreeStart {
    /// Which of the loss's outputs the tree is for.
    pub output: usize,
    pub scale: Scale,
    /// The rounding noise, by row number.
    pub noise: Stream,
    /// If the tree is grown on a sample: a row is in it when its draw is below the share.
    pub sample: Option<(Stream, f64)>,
}

/// Divides `node` into the two next node numbers, left first.
#[derive(Clone, Copy, Debug)]
pub struct NodeSplit {
    pub node: NodeId,
    /// How many rows it has in all stores together.
    pub rows: u64,
    pub column: usize,
    pub rule: Rule,
}

/// Asks for the histogram of a node.
pub struct Request<'a> {
    pub node: NodeId,
    /// How many rows it has in all stores together.
    pub rows: u64,
    pub histogram: &'a mut Histogram,
}

/// Which leaves are worth expanding at once, although some may not end up in the tree.
#[derive(Clone, Copy, Debug)]
pub struct Lookahead {
    /// At most so many.
    pub leaves: usize,
    /// Only those whose rank in the queue, times this, is within the splits that are left.
    pub reach: usize,
}

pub trait RowStore {
    fn lookahead(&self) -> Lookahead;

    /// Takes the derivatives at the present scores, and returns the peaks of each output.
    fn begin_round(&mut self) -> Result<Vec<Peaks>>;

    /// Rounds the derivatives and puts the rows in the root. Returns how many the tree is grown on.
    fn begin_tree(&mut self, start: TreeStart) -> Result<u64>;

    /// Divides nodes. A divided node keeps its rows, and may still become a leaf.
    fn split(&mut self, splits: &[NodeSplit]) -> Result<()>;

    /// Overwrites each histogram with the sums for each bin over its node's rows. A node of more
    /// than [`MOST_PACKED_ROWS`](crate::sums::MOST_PACKED_ROWS) rows gets wide panels.
    fn fill_histograms(&mut self, requests: &mut [Request<'_>]) -> Result<()>;

    /// For each of some nodes that are not divided, the sum of the squares of its rounded gradients.
    fn squares(&mut self, nodes: &[NodeId]) -> Result<Vec<i64>>;

    /// Ends growth: these nodes are the leaves. Returns the finer sums of each.
    fn leaf_sums(&mut self, leaves: &[NodeId]) -> Result<Vec<FineSums>>;

    /// After that, the weight of the rows in each of so many `leaves`, in [`WEIGHT_STEP`]s. Empty if rows have none.
    fn leaf_weights(&mut self, leaves: usize) -> Result<Vec<i64>>;

    /// After that, a quantile of what the scores leave of the targets in each of so many `leaves`.
    fn leaf_quantiles(&mut self, leaves: usize, level: f64) -> Result<Vec<f64>>;

    /// Adds each leaf's value to the scores of its rows, held-out and unsampled ones included.
    fn end_tree(&mut self, values: &[f64]) -> Result<()>;

    /// Adds `factor` times a finished tree to the scores of an output, between trees.
    fn add_tree(&mut self, output: usize, tree: &Tree, factor: f64) -> Result<()>;

    /// The scores of the held-out rows of one of its tables, row after row.
    fn held_out_scores(&mut self, table: usize) -> Result<Vec<f64>>;
}
