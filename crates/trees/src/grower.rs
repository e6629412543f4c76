//! Grows one tree from the histograms of a row store. It never sees a row.
//!
//! To *expand* a leaf is to divide its rows and find its children's best splits. To *commit* it is
//! to make that split part of the tree. Several leaves are expanded at once, so that threads and
//! devices have enough to do, but they are committed strictly best first: how far the grower looks
//! ahead never changes the tree.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use tabmill_base::random::Stream;
use tabmill_base::{Context, Result};

use tabmill_table::bins::Layout;

use crate::constraints::{Constraints, Leeway};
use crate::histogram::{Histogram, Panel};
use crate::parameters::Growth;
use crate::split::{Candidate, Limits, best_in_panel};
use crate::store::{Lookahead, NodeId, NodeSplit, Request, RowStore};
use crate::tree::{Split, Tree};

/// The limits on a tree's form.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub growth: Growth,
    pub most_leaves: usize,
    pub most_depth: usize,
    /// The share of columns that a node may split on.
    pub column_share: f64,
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

pub struct Grower<'a> {
    shape: Shape,
    constraints: &'a Constraints,
    layout: Layout,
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
        layout: &Layout,
        histogram_bytes: usize,
        context: &'a Context<'a>,
    ) -> Self {
        let most_histograms = histogram_bytes / (3 * size_of::<i64>() * layout.cells().max(1));
        let layout = layout.clone();
        Self {
            shape,
            constraints,
            layout,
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
        let (mut splits, mut gains, mut leaves) = (Vec::new(), Vec::new(), vec![0]);
        let Lookahead { leaves: lookahead, reach } = store.lookahead();
        let lookahead = lookahead.min(self.most_histograms / 3).max(1);
        let mut queue: BTreeSet<Waiting> = self.waiting(0, 0).into_iter().collect();
        while leaves.len() < self.shape.most_leaves
            && let Some(&Waiting { leaf, node, .. }) = queue.first()
        {
            let splits_left = self.shape.most_leaves - leaves.len();
            let (Some(left), Some(best)) = (self.nodes[node].left_child, self.nodes[node].best)
            else {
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
                self.waiting(leaf, left).into_iter().chain(self.waiting(leaves.len(), left + 1)),
            );
            splits.push(Split { leaf: leaf as u32, column: best.column as u32, rule: best.rule });
            gains.push(best.gain);
            leaves[leaf] = left;
            leaves.push(left + 1);
        }
        let rows = leaves.iter().map(|&node| self.nodes[node].rows as f64).collect();
        Ok((Tree { splits, values: Vec::new(), rows, gains }, leaves))
    }

    /// What the Newton step of a leaf of the last tree must lie within, in the units of its sums.
    pub fn bounds(&self, leaf: NodeId) -> [f64; 2] {
        self.nodes[leaf].leeway.bounds
    }

    fn waiting(&self, leaf: usize, node: NodeId) -> Option<Waiting> {
        let level = if self.shape.growth == Growth::Depthwise { self.nodes[node].depth } else { 0 };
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
        let (mut splits, mut jobs) = (Vec::new(), Vec::new());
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

    fn find_splits(
        &mut self,
        store: &mut dyn RowStore,
        mut jobs: Vec<Job>,
        limits: Limits,
    ) -> Result<()> {
        let mut requests: Vec<_> = jobs
            .iter_mut()
            .map(|Job { summed, .. }| Request {
                node: summed.0,
                rows: self.nodes[summed.0].rows,
                histogram: &mut summed.1,
            })
            .collect();
        store.fill_histograms(&mut requests)?;

        let allowed: Vec<[Option<Vec<bool>>; 2]> = jobs
            .iter()
            .map(|job| {
                [Some(&job.summed), job.sibling.as_ref()].map(|node| self.sample_columns(node?.0))
            })
            .collect();
        let context = self.context.for_work(jobs.len() * self.layout.cells() * 2);
        let mut tasks = Vec::new();
        for (Job { summed, sibling }, allowed) in jobs.iter_mut().zip(&allowed) {
            let mut parents = sibling.as_mut().map(|(node, parent)| (*node, parent.iter_mut()));
            for (columns, panel) in self.layout.panels.iter().zip(&mut summed.1) {
                let parent =
                    parents.as_mut().and_then(|(node, panels)| Some((*node, panels.next()?)));
                tasks.push((columns, (summed.0, panel), parent, allowed));
            }
        }
        let found = context.map(tasks, |(columns, (node, panel), sibling, allowed), _| {
            self.context.simd.run(
                #[inline(always)]
                || {
                    panel.cumulate(columns);
                    let sibling = sibling.map(
                        #[inline(always)]
                        |(sibling, parent): (NodeId, &mut Panel)| {
                            parent.subtract(panel, self.nodes[sibling].rows);
                            (sibling, &*parent)
                        },
                    );
                    let mut found = [None; 2];
                    for (side, entry) in [Some((node, &*panel)), sibling].into_iter().enumerate() {
                        if let Some((node, panel)) =
                            entry.filter(|(node, _)| self.can_split(*node, limits))
                        {
                            let allowed = allowed[side].as_deref();
                            let best = match self
                                .constraints
                                .scorer(&self.nodes[node].leeway, limits)
                            {
                                Some(bounded) => best_in_panel(panel, columns, allowed, bounded),
                                None => best_in_panel(panel, columns, allowed, limits),
                            };
                            found[side] = best.map(|best| (node, best));
                        }
                    }
                    found
                },
            )
        })?;
        for (node, candidate) in found.into_iter().flatten().flatten() {
            if self.nodes[node].best.is_none_or(|best| candidate.beats(&best)) {
                self.nodes[node].best = Some(candidate);
            }
        }
        for (node, histogram) in
            jobs.into_iter().flat_map(|job| [Some(job.summed), job.sibling]).flatten()
        {
            if self.nodes[node].best.is_some() && self.histograms_kept < self.most_histograms {
                self.histograms_kept += 1;
                self.nodes[node].histogram = Some(histogram);
            } else {
                self.unused.push(histogram);
            }
        }
        Ok(())
    }

    /// The columns that a node may split on, or `None` for all.
    fn sample_columns(&self, node: NodeId) -> Option<Vec<bool>> {
        let (Node { draws, leeway, .. }, features) = (&self.nodes[node], self.layout.features);
        let allowed = self.constraints.columns(leeway, features);
        if self.shape.column_share >= 1.0 {
            return allowed;
        }
        let mut allowed = allowed.unwrap_or_else(|| vec![true; features]);
        let mut left = allowed.iter().filter(|&&is_allowed| is_allowed).count() as f64;
        let (mut wanted, draws) = ((left * self.shape.column_share).ceil(), draws.branch(2));
        for (column, is_chosen) in allowed.iter_mut().enumerate().filter(|(_, is)| **is) {
            *is_chosen = draws.unit(column as u64) * left < wanted;
            (wanted, left) = (wanted - f64::from(*is_chosen), left - 1.0);
        }
        Some(allowed)
    }
}
