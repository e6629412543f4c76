//! Grows one tree from the histograms of a row store. It never sees a row.
//!
//! To *expand* a leaf is to divide its rows and find its children's best splits. To *commit* it is
//! to make that split part of the tree. Several leaves are expanded at once, so that threads and
//! devices have enough to do, but they are committed strictly best first: how far the grower looks
//! ahead never changes the tree.

mod choice;
mod search;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use tabmill_base::random::Stream;
use tabmill_base::{Context, Result};

use tabmill_table::bins::Layout;

use crate::constraints::{Constraints, Leeway};
use crate::histogram::Histogram;
use crate::parameters::Growth;
use crate::split::{Candidate, Column, Limits};
use crate::store::{Lookahead, NodeId, NodeSplit, RowStore};
use crate::tree::{Split, Tree};

/// The limits on a tree's form.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub growth: Growth,
    pub most_leaves: usize,
    pub most_depth: usize,
    /// The share of columns that a node may split on.
    pub column_share: f64,
    pub choice: Choice,
    /// Whether nodes are split for as long as their rows differ, with no limit on the leaves in reach.
    pub is_grown_out: bool,
}

/// How a split is chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Choice {
    /// Added to the root of each gain, in units of the root of a gain by chance.
    pub noise: f64,
    /// Whether each column offers only one cut, drawn at random.
    pub is_random: bool,
    /// If the column is chosen by a test, the greatest p at which a node is split.
    pub significance: Option<f64>,
    /// Whether that is divided by the number of columns that were tested.
    pub is_bonferroni: bool,
}

struct Node {
    rows: u64,
    depth: usize,
    /// Follows from the path to the node, not from when it was expanded.
    draws: Stream,
    leeway: Leeway,
    best: Option<Candidate>,
    histogram: Option<Histogram>,
    /// The right child is the next node.
    left_child: Option<NodeId>,
}

/// A leaf that can be split; the least is split next. Positive floats order like their bits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Waiting {
    level: usize,
    gain: Reverse<u64>,
    leaf: usize,
    node: NodeId,
}

/// A node to sum from its rows, and perhaps its sibling, with their parent's histogram.
struct Job {
    summed: (NodeId, Histogram),
    sibling: Option<(NodeId, Histogram)>,
}

/// The splits that are committed, and the node of each leaf.
struct Grown {
    tree: Tree,
    leaves: Vec<NodeId>,
}

impl Grown {
    /// Makes the split of a leaf's node part of the tree, if it is expanded. Returns its left child.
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
    shape: Shape,
    constraints: &'a Constraints,
    layout: &'a Layout,
    /// Empty unless [`choice`] finds the splits.
    columns: Vec<Column<'a>>,
    /// The root of the gain that a cut of the present tree has by chance.
    chance_gain: f64,
    context: &'a Context<'a>,
    nodes: Vec<Node>,
    unused: Vec<Histogram>,
    histograms_kept: usize,
    most_histograms: usize,
}

impl<'a> Grower<'a> {
    /// Histograms that exceed `histogram_bytes` are dropped, and summed again if they are needed.
    pub fn new(
        shape: Shape,
        constraints: &'a Constraints,
        layout: &'a Layout,
        histogram_bytes: usize,
        context: &'a Context<'a>,
    ) -> Self {
        let most_histograms = histogram_bytes / (3 * size_of::<i64>() * layout.cells().max(1));
        let is_plain = shape.choice == Choice::default() && shape.growth != Growth::Symmetric;
        let columns = if is_plain { Vec::new() } else { Column::all(&layout.panels) };
        Self {
            shape,
            constraints,
            layout,
            columns,
            chance_gain: 0.0,
            context,
            nodes: vec![],
            unused: vec![],
            histograms_kept: 0,
            most_histograms,
        }
    }

    /// Grows the tree that `store` has begun on `rows` rows. Returns it without its values, with
    /// gains in the units of its sums, and the node of each leaf.
    pub fn grow(
        &mut self,
        store: &mut dyn RowStore,
        rows: u64,
        limits: Limits,
        draws: Stream,
    ) -> Result<(Tree, Vec<NodeId>)> {
        self.unused.extend(self.nodes.drain(..).filter_map(|node| node.histogram));
        self.histograms_kept = 0;
        self.nodes.push(Node {
            rows,
            depth: 0,
            leeway: self.constraints.at_root(),
            draws,
            best: None,
            histogram: None,
            left_child: None,
        });
        if self.can_split(0, limits) {
            let root = Job { summed: (0, self.unused.pop().unwrap_or_default()), sibling: None };
            self.find_splits(store, vec![root], limits)?;
        }
        let mut grown = Grown { tree: Tree::default(), leaves: vec![0] };
        match self.shape.growth {
            Growth::Symmetric => self.level_by_level(store, &mut grown, limits)?,
            _ => self.best_first(store, &mut grown, limits)?,
        }
        let rows = grown.leaves.iter().map(|&node| self.nodes[node].rows as f64).collect();
        Ok((Tree { rows, ..grown.tree }, grown.leaves))
    }

    /// All leaves share each level's rule. One that it does not suit waits for the next.
    fn level_by_level(
        &mut self,
        store: &mut dyn RowStore,
        grown: &mut Grown,
        limits: Limits,
    ) -> Result<()> {
        for level in 0..self.shape.most_depth {
            let open: Vec<_> = grown
                .leaves
                .iter()
                .copied()
                .filter(|&node| self.nodes[node].histogram.is_some())
                .collect();
            let splits_left = self.shape.most_leaves - grown.leaves.len();
            if open.is_empty() || splits_left == 0 {
                break;
            }
            self.choose(store, &[(open, self.nodes[0].draws.branch(4 + level as u64))], limits)?;
            let leaves = grown.leaves.iter().enumerate();
            let mut chosen: Vec<Waiting> =
                leaves.filter_map(|(leaf, &node)| self.waiting(leaf, node)).collect();
            if chosen.len() > splits_left {
                chosen.sort_unstable();
                chosen.truncate(splits_left);
            }
            let batch: Vec<NodeId> = chosen.iter().map(|own| own.node).collect();
            self.expand(store, &batch, limits, level + 1 < self.shape.most_depth)?;
            for own in chosen {
                grown.commit(own.leaf, &self.nodes[own.node]);
            }
        }
        Ok(())
    }

    fn best_first(
        &mut self,
        store: &mut dyn RowStore,
        grown: &mut Grown,
        limits: Limits,
    ) -> Result<()> {
        let Lookahead { leaves: lookahead, reach } = store.lookahead();
        let lookahead = lookahead.min(self.most_histograms / 3).max(1);
        let mut queue: BTreeSet<Waiting> = self.waiting(0, 0).into_iter().collect();
        while grown.leaves.len() < self.shape.most_leaves
            && let Some(&Waiting { leaf, node, .. }) = queue.first()
        {
            let splits_left = self.shape.most_leaves - grown.leaves.len();
            let Some(left) = grown.commit(leaf, &self.nodes[node]) else {
                // Leaves far down the queue will mostly be overtaken by children of those above.
                let likely =
                    queue.iter().take(splits_left.div_ceil(reach)).map(|waiting| waiting.node);
                let batch: Vec<_> = likely
                    .filter(|&n| self.nodes[n].left_child.is_none())
                    .take(lookahead)
                    .collect();
                self.expand(store, &batch, limits, splits_left > 1)?;
                continue;
            };
            queue.pop_first();
            queue.extend(
                self.waiting(leaf, left)
                    .into_iter()
                    .chain(self.waiting(grown.leaves.len() - 1, left + 1)),
            );
        }
        Ok(())
    }

    /// What the Newton step of a leaf of the last tree must lie within, in the units of its sums.
    pub fn bounds(&self, leaf: NodeId) -> [f64; 2] {
        self.nodes[leaf].leeway.bounds
    }

    fn waiting(&self, leaf: usize, node: NodeId) -> Option<Waiting> {
        let level = match self.shape.growth {
            // The order cannot change such a tree, and this one keeps the fewest histograms.
            _ if self.shape.is_grown_out => usize::MAX - self.nodes[node].depth,
            Growth::Depthwise => self.nodes[node].depth,
            _ => 0,
        };
        self.nodes[node].best.map(|best| Waiting {
            level,
            gain: Reverse(best.gain.to_bits()),
            leaf,
            node,
        })
    }

    fn can_split(&self, node: NodeId, limits: Limits) -> bool {
        let Node { rows, depth, .. } = self.nodes[node];
        depth < self.shape.most_depth && rows >= 2 * limits.fewest_rows as u64
    }

    fn expand(
        &mut self,
        store: &mut dyn RowStore,
        batch: &[NodeId],
        limits: Limits,
        goes_on: bool,
    ) -> Result<()> {
        let mut splits = Vec::new();
        let mut jobs = Vec::new();
        for &node in batch {
            let Node { depth, draws, best: Some(best), ref leeway, .. } = self.nodes[node] else {
                continue;
            };
            let Candidate { column, rule, sums, .. } = best;
            let rows = sums.map(|side| side.rows as u64);
            let [below_left, below_right] = self.constraints.below(leeway, &best, limits);
            let left = self.nodes.len();
            splits.push(NodeSplit { node, rows: rows[0] + rows[1], column, rule });
            self.nodes[node].left_child = Some(left);
            self.nodes.extend([(0, below_left), (1, below_right)].map(|(side, leeway)| {
                let draws = draws.branch(side as u64);
                Node {
                    rows: rows[side],
                    depth: depth + 1,
                    leeway,
                    draws,
                    best: None,
                    histogram: None,
                    left_child: None,
                }
            }));
            let [smaller, larger] =
                if rows[0] <= rows[1] { [left, left + 1] } else { [left + 1, left] };
            let parent = self.nodes[node].histogram.take();
            self.histograms_kept -= usize::from(parent.is_some());
            if !goes_on || !self.can_split(larger, limits) {
                self.unused.extend(parent);
                continue;
            }
            let mut fresh = |node| (node, self.unused.pop().unwrap_or_default());
            if parent.is_none() {
                jobs.push(Job { summed: fresh(larger), sibling: None });
            }
            jobs.push(Job {
                summed: fresh(smaller),
                sibling: parent.map(|parent| (larger, parent)),
            });
        }
        store.split(&splits)?;
        self.find_splits(store, jobs, limits)
    }
}
