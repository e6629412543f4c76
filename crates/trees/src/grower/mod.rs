//! Grows one tree from the histograms of a row store. It never sees a row.
//!
//! To *expand* a leaf is to partition its rows and find its children's best splits. To *commit* it
//! is to make that split part of the tree. Several leaves are expanded at once, to keep threads and
//! devices busy, but they are committed strictly best first, so the batch size never changes the
//! tree.

mod search;
mod selection;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use tabmill_base::random::Stream;
use tabmill_base::{Context, Result};

use tabmill_table::bins::Layout;

use self::selection::{NodeGroup, random_split_gain};
use crate::config::parameters::Growth;
use crate::config::{GrowerConfig, SplitSelection};
use crate::constraints::{Constraints, NodeConstraints};
use crate::histogram::Histogram;
use crate::split::{HistogramColumn, SplitCandidate, SplitParams};
use crate::store::{Lookahead, NodeId, NodeSplit, RowStore};
use crate::tree::{Split, Tree};

struct Node {
    rows: u64,
    depth: usize,
    /// Depends only on the path to the node, not on when the node was expanded.
    stream: Stream,
    constraints: NodeConstraints,
    best: Option<SplitCandidate>,
    histogram: Option<Histogram>,
    /// Set once the node is expanded. The right child has the next index.
    left_child: Option<NodeId>,
}

/// A leaf that can be split. The smallest in this order is split next. The gain is held as bits,
/// which for positive floats have the same order as their values.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct QueuedLeaf {
    level: usize,
    gain: Reverse<u64>,
    leaf: usize,
    node: NodeId,
}

struct NodeHistogram {
    node: NodeId,
    histogram: Histogram,
}

/// The histograms to compute for the children of one split.
struct HistogramJob {
    /// The node whose histogram is built from its rows.
    summed: NodeHistogram,
    /// Its sibling, which starts with the parent's histogram and gets its own by subtraction.
    sibling: Option<NodeHistogram>,
}

/// The splits that are committed so far, and the node of each leaf.
struct PartialTree {
    tree: Tree,
    leaves: Vec<NodeId>,
}

impl PartialTree {
    /// Commits the split of `leaf` and returns its left child, or `None` if `node` is not expanded.
    fn commit(&mut self, leaf: usize, node: &Node) -> Option<NodeId> {
        let (left, best) = node.left_child.zip(node.best)?;
        self.tree.splits.push(Split {
            leaf: leaf as u32,
            column: best.column as u32,
            rule: best.rule,
        });
        self.tree.gains.push(best.gain);
        self.leaves[leaf] = left;
        self.leaves.push(left + 1);
        Some(left)
    }
}

pub struct Grower<'a> {
    config: GrowerConfig,
    constraints: &'a Constraints,
    layout: &'a Layout,
    /// Empty unless the splits are found by [`selection`].
    columns: Vec<HistogramColumn<'a>>,
    /// The square root of the gain that a random split of the current tree would have.
    noise_unit: f64,
    /// See [`Self::take_max_chi_square`].
    max_chi_square: f64,
    context: &'a Context<'a>,
    nodes: Vec<Node>,
    /// Histogram buffers that can be reused.
    unused: Vec<Histogram>,
    histograms_kept: usize,
    max_histograms: usize,
}

impl<'a> Grower<'a> {
    /// Histograms beyond `histogram_bytes` are dropped, and rebuilt from rows if they are needed.
    pub fn new(
        config: GrowerConfig,
        constraints: &'a Constraints,
        layout: &'a Layout,
        histogram_bytes: usize,
        context: &'a Context<'a>,
    ) -> Self {
        let max_histograms = histogram_bytes / (3 * size_of::<i64>() * layout.cells().max(1));
        let is_default_search =
            config.selection == SplitSelection::default() && config.growth != Growth::Symmetric;
        let columns =
            if is_default_search { Vec::new() } else { HistogramColumn::all(&layout.panels) };
        Self {
            config,
            constraints,
            layout,
            columns,
            noise_unit: 0.0,
            max_chi_square: 0.0,
            context,
            nodes: vec![],
            unused: vec![],
            histograms_kept: 0,
            max_histograms,
        }
    }

    /// Grows the tree that `store` has begun on `rows` rows. Returns the tree, with no leaf values
    /// yet and with gains in quantized units, and the node of each leaf.
    pub fn grow(
        &mut self,
        store: &mut dyn RowStore,
        rows: u64,
        mut params: SplitParams,
        stream: Stream,
    ) -> Result<(Tree, Vec<NodeId>)> {
        self.unused.extend(self.nodes.drain(..).filter_map(|node| node.histogram));
        self.histograms_kept = 0;
        self.nodes.push(Node {
            rows,
            depth: 0,
            constraints: self.constraints.at_root(),
            stream,
            best: None,
            histogram: None,
            left_child: None,
        });
        if self.can_split(0, params) {
            let summed =
                NodeHistogram { node: 0, histogram: self.unused.pop().unwrap_or_default() };
            let root = HistogramJob { summed, sibling: None };
            self.find_splits(store, vec![root], params)?;
        }
        if let Some(best) = self.nodes[0].best.filter(|_| self.config.penalizes_levels) {
            let squares = store.squared_gradients(&[0])?[0];
            params.level_penalty = random_split_gain(squares, best.sums[0] + best.sums[1]);
        }
        let mut partial = PartialTree { tree: Tree::default(), leaves: vec![0] };
        match self.config.growth {
            Growth::Symmetric => self.level_by_level(store, &mut partial, params)?,
            _ => self.best_first(store, &mut partial, params)?,
        }
        let chi_squares = partial.tree.gains.iter().map(|gain| gain / params.level_penalty);
        self.max_chi_square = chi_squares.fold(self.max_chi_square, f64::max);
        let rows = partial.leaves.iter().map(|&node| self.nodes[node].rows as f64).collect();
        Ok((Tree { rows, ..partial.tree }, partial.leaves))
    }

    /// The greatest gain since the last call, as a multiple of a random split's. It is known only
    /// under [`GrowerConfig::penalizes_levels`].
    pub fn take_max_chi_square(&mut self) -> f64 {
        std::mem::take(&mut self.max_chi_square)
    }

    /// Grows a symmetric tree. A leaf that a level's rule cannot split waits for the next level.
    fn level_by_level(
        &mut self,
        store: &mut dyn RowStore,
        partial: &mut PartialTree,
        params: SplitParams,
    ) -> Result<()> {
        for level in 0..self.config.max_depth {
            let open: Vec<_> = partial
                .leaves
                .iter()
                .copied()
                .filter(|&node| self.nodes[node].histogram.is_some())
                .collect();
            let splits_left = self.config.max_leaf_nodes - partial.leaves.len();
            if open.is_empty() || splits_left == 0 {
                break;
            }
            let group =
                NodeGroup { nodes: open, stream: self.nodes[0].stream.branch(4 + level as u64) };
            self.choose(store, &[group], params)?;
            let leaves = partial.leaves.iter().enumerate();
            let mut chosen: Vec<QueuedLeaf> =
                leaves.filter_map(|(leaf, &node)| self.queue_entry(leaf, node)).collect();
            if chosen.len() > splits_left {
                chosen.sort_unstable();
                chosen.truncate(splits_left);
            }
            let batch: Vec<NodeId> = chosen.iter().map(|queued| queued.node).collect();
            self.expand(store, &batch, params, level + 1 < self.config.max_depth)?;
            for queued in chosen {
                partial.commit(queued.leaf, &self.nodes[queued.node]);
            }
        }
        Ok(())
    }

    fn best_first(
        &mut self,
        store: &mut dyn RowStore,
        partial: &mut PartialTree,
        params: SplitParams,
    ) -> Result<()> {
        let Lookahead { leaves: lookahead, rank_divisor } = store.lookahead();
        let lookahead = lookahead.min(self.max_histograms / 3).max(1);
        let mut queue: BTreeSet<QueuedLeaf> = self.queue_entry(0, 0).into_iter().collect();
        while partial.leaves.len() < self.config.max_leaf_nodes
            && let Some(&QueuedLeaf { leaf, node, .. }) = queue.first()
        {
            let splits_left = self.config.max_leaf_nodes - partial.leaves.len();
            let Some(left) = partial.commit(leaf, &self.nodes[node]) else {
                // Leaves far down the queue will mostly be overtaken by children of those above.
                let likely =
                    queue.iter().take(splits_left.div_ceil(rank_divisor)).map(|queued| queued.node);
                let batch: Vec<_> = likely
                    .filter(|&node| self.nodes[node].left_child.is_none())
                    .take(lookahead)
                    .collect();
                self.expand(store, &batch, params, splits_left > 1)?;
                continue;
            };
            queue.pop_first();
            queue.extend(
                self.queue_entry(leaf, left)
                    .into_iter()
                    .chain(self.queue_entry(partial.leaves.len() - 1, left + 1)),
            );
        }
        Ok(())
    }

    /// The bounds on the Newton step of a leaf of the latest tree, in quantized units.
    pub fn bounds(&self, leaf: NodeId) -> [f64; 2] {
        self.nodes[leaf].constraints.bounds
    }

    fn queue_entry(&self, leaf: usize, node: NodeId) -> Option<QueuedLeaf> {
        let level = match self.config.growth {
            // The order cannot change a fully grown tree, and depth first keeps the fewest
            // histograms.
            _ if self.config.is_fully_grown => usize::MAX - self.nodes[node].depth,
            Growth::Depthwise => self.nodes[node].depth,
            _ => 0,
        };
        self.nodes[node].best.map(|best| QueuedLeaf {
            level,
            gain: Reverse(best.gain.to_bits()),
            leaf,
            node,
        })
    }

    fn can_split(&self, node: NodeId, params: SplitParams) -> bool {
        let Node { rows, depth, .. } = self.nodes[node];
        depth < self.config.max_depth && rows >= 2 * params.min_samples_leaf as u64
    }

    /// Partitions the nodes in `batch`, and if `may_grow_further` finds their children's splits.
    fn expand(
        &mut self,
        store: &mut dyn RowStore,
        batch: &[NodeId],
        params: SplitParams,
        may_grow_further: bool,
    ) -> Result<()> {
        let mut splits = Vec::new();
        let mut jobs = Vec::new();
        for &node in batch {
            let Node { depth, stream, best: Some(best), constraints: ref inherited, .. } =
                self.nodes[node]
            else {
                continue;
            };
            let SplitCandidate { column, rule, sums, .. } = best;
            let rows = sums.map(|side| side.rows as u64);
            let [left_constraints, right_constraints] =
                self.constraints.for_children(inherited, &best, params);
            let left = self.nodes.len();
            splits.push(NodeSplit { node, rows: rows[0] + rows[1], column, rule });
            self.nodes[node].left_child = Some(left);
            self.nodes.extend([(0, left_constraints), (1, right_constraints)].map(
                |(side, inherited)| {
                    let stream = stream.branch(side as u64);
                    Node {
                        rows: rows[side],
                        depth: depth + 1,
                        constraints: inherited,
                        stream,
                        best: None,
                        histogram: None,
                        left_child: None,
                    }
                },
            ));
            let [smaller, larger] =
                if rows[0] <= rows[1] { [left, left + 1] } else { [left + 1, left] };
            let parent = self.nodes[node].histogram.take();
            self.histograms_kept -= usize::from(parent.is_some());
            if !may_grow_further || !self.can_split(larger, params) {
                self.unused.extend(parent);
                continue;
            }
            let mut fresh =
                |node| NodeHistogram { node, histogram: self.unused.pop().unwrap_or_default() };
            if parent.is_none() {
                jobs.push(HistogramJob { summed: fresh(larger), sibling: None });
            }
            jobs.push(HistogramJob {
                summed: fresh(smaller),
                sibling: parent.map(|histogram| NodeHistogram { node: larger, histogram }),
            });
        }
        store.split(&splits)?;
        self.find_splits(store, jobs, params)
    }
}
