//! How the grower refers to the nodes of the tree that it is growing, when it calls a row store.

use crate::histogram::Histogram;
use crate::tree::rule::SplitRule;

/// A node of the tree being grown. The root is 0, and children are numbered as they are created.
pub type NodeId = usize;

/// Asks for the rows of `node` to be partitioned into the next two node indices, left first.
#[derive(Clone, Copy, Debug)]
pub struct NodeSplit {
    pub node: NodeId,
    /// The node's number of rows, over all workers.
    pub rows: u64,
    pub column: usize,
    pub rule: SplitRule,
}

/// Asks for the histogram of `node`.
pub struct HistogramRequest<'a> {
    pub node: NodeId,
    /// The node's number of rows, over all workers.
    pub rows: u64,
    pub histogram: &'a mut Histogram,
}
