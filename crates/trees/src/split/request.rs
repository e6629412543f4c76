//! How the grower asks for splits from a store that keeps its histograms and searches them itself.

use tabmill_base::Result;
use tabmill_base::random::Stream;

use super::{Randomization, SplitCandidate, SplitParams};
use crate::histogram::quantize::GradientSums;
use crate::node::NodeId;

/// A node whose split is to be found.
pub struct SearchedNode {
    pub node: NodeId,
    pub rows: u64,
    /// The bounds that monotonic constraints put on its Newton steps.
    pub bounds: [f64; 2],
    /// A mask of the columns that it may split on, or `None` for all.
    pub allowed: Option<Vec<bool>>,
}

/// Nodes that share a rule, and the random stream for choosing it.
pub struct SearchedGroup {
    pub nodes: Vec<SearchedNode>,
    pub stream: Stream,
}

pub trait SplitSearch {
    /// The sums over the root's rows.
    fn root_sums(&self) -> GradientSums;

    /// Has the next search first build the histogram of a `node` of so many `rows`, and that of its
    /// `sibling` by subtraction.
    fn queue_histogram(&mut self, node: NodeId, rows: u64, sibling: Option<NodeId>);

    /// The split of each node, group after group. Without `randomization`, each group is one node,
    /// which gets the split of [`best_in_panel`](super::best_in_panel). With it, a group's rule is
    /// that of [`propose`](super::propose).
    fn search(
        &mut self,
        groups: &[SearchedGroup],
        randomization: Option<Randomization>,
        params: SplitParams,
    ) -> Result<Vec<Option<SplitCandidate>>>;
}
