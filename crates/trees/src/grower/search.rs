//! Builds the histograms of a batch of new nodes, and finds the best split of each.

use tabmill_base::Result;
use tabmill_base::random::Stream;

use super::selection::NodeGroup;
use super::{Grower, HistogramJob, NodeHistogram};
use crate::config::parameters::Growth;
use crate::split::{
    SearchedGroup, SearchedNode, SplitCandidate, SplitParams, SplitSearch, best_in_panel,
};
use crate::store::{HistogramRequest, NodeId, RowStore};

/// The gain that quantization noise alone seldom exceeds, for rows that each have a hessian of 1.
const ROUNDING_GAIN: f64 = 8.0;

impl Grower<'_> {
    pub(super) fn find_splits(
        &mut self,
        store: &mut dyn RowStore,
        mut jobs: Vec<HistogramJob>,
        params: SplitParams,
    ) -> Result<()> {
        // The default search runs in the same task as the subtraction, while the cells are in
        // cache.
        let is_default_search = self.columns.is_empty();
        let found = if let Some(search) = store.split_search() {
            self.search_in_store(search, &jobs, params, is_default_search)?
        } else {
            let mut requests: Vec<_> = jobs
                .iter_mut()
                .map(|HistogramJob { summed, .. }| HistogramRequest {
                    node: summed.node,
                    rows: self.nodes[summed.node].rows,
                    histogram: &mut summed.histogram,
                })
                .collect();
            store.fill_histograms(&mut requests)?;
            self.subtract_and_search(&mut jobs, params, is_default_search)?.collect()
        };
        for (node, candidate) in found {
            if self.nodes[node].best.is_none_or(|best| candidate.beats(&best)) {
                self.nodes[node].best = Some(candidate);
            }
        }
        let mut filled = Vec::new();
        for NodeHistogram { node, histogram } in
            jobs.into_iter().flat_map(|job| [Some(job.summed), job.sibling]).flatten()
        {
            self.nodes[node].histogram = Some(histogram);
            filled.push(node);
        }
        if !is_default_search && self.config.growth != Growth::Symmetric {
            let open = filled.iter().filter(|&&node| self.can_split(node, params));
            let groups: Vec<_> = open
                .map(|&node| NodeGroup { nodes: vec![node], stream: self.nodes[node].stream })
                .collect();
            self.choose(store, &groups, params)?;
        }
        for node in filled {
            let is_fully_grown = self.config.is_fully_grown;
            self.nodes[node].best.take_if(|best| is_fully_grown && !exceeds_rounding(best));
            self.keep_or_recycle_histogram(node, params);
        }
        Ok(())
    }

    /// [`Self::subtract_and_search`] by a store that keeps the histograms. The grower's stay empty.
    fn search_in_store(
        &self,
        search: &mut dyn SplitSearch,
        jobs: &[HistogramJob],
        params: SplitParams,
        is_default_search: bool,
    ) -> Result<Vec<(NodeId, SplitCandidate)>> {
        let mut nodes = Vec::new();
        for HistogramJob { summed, sibling } in jobs {
            let sibling = sibling.as_ref().map(|sibling| sibling.node);
            search.queue_histogram(summed.node, self.nodes[summed.node].rows, sibling);
            nodes.extend([summed.node].into_iter().chain(sibling));
        }
        nodes.retain(|&node| is_default_search && self.can_split(node, params));
        if nodes.is_empty() {
            return Ok(Vec::new());
        }
        let alone = |&node: &NodeId| self.searched_group(&[node], self.nodes[node].stream);
        let splits = search.search(&Vec::from_iter(nodes.iter().map(alone)), None, params)?;
        Ok(nodes.into_iter().zip(splits).filter_map(|(node, split)| Some((node, split?))).collect())
    }

    pub(super) fn searched_group(&self, nodes: &[NodeId], stream: Stream) -> SearchedGroup {
        let searched = |&node: &NodeId| SearchedNode {
            node,
            rows: self.nodes[node].rows,
            bounds: self.bounds(node),
            allowed: self.sample_columns(node, stream),
        };
        SearchedGroup { nodes: nodes.iter().map(searched).collect(), stream: stream.branch(3) }
    }

    /// Cumulates each summed histogram, and derives its sibling's by subtraction. In the default
    /// search, it also returns each node's best split in each panel of columns.
    fn subtract_and_search(
        &self,
        jobs: &mut [HistogramJob],
        params: SplitParams,
        is_default_search: bool,
    ) -> Result<impl Iterator<Item = (NodeId, SplitCandidate)> + use<>> {
        let allowed: Vec<[Option<Vec<bool>>; 2]> = jobs
            .iter()
            .map(|job| {
                let sample = |node: NodeId| self.sample_columns(node, self.nodes[node].stream);
                [Some(&job.summed), job.sibling.as_ref()]
                    .map(|child| sample(child.filter(|_| is_default_search)?.node))
            })
            .collect();
        let context = self.context.for_work(jobs.len() * self.layout.cells() * 2);
        let simd = context.simd;
        let mut tasks = Vec::new();
        for (HistogramJob { summed, sibling }, allowed) in jobs.iter_mut().zip(&allowed) {
            let mut parents =
                sibling.as_mut().map(|sibling| (sibling.node, sibling.histogram.iter_mut()));
            for (columns, panel) in self.layout.panels.iter().zip(&mut summed.histogram) {
                let parent =
                    parents.as_mut().and_then(|(node, panels)| Some((*node, panels.next()?)));
                tasks.push((columns, (summed.node, panel), parent, allowed));
            }
        }
        let found = context.map(tasks, |(columns, (node, panel), sibling, allowed), _| {
            simd.run(
                #[inline(always)]
                || {
                    panel.cumulate(columns, simd);
                    let mut children = [Some((node, &*panel)), None];
                    if let Some((sibling, parent)) = sibling {
                        parent.subtract(panel, self.nodes[sibling].rows);
                        children[1] = Some((sibling, &*parent));
                    }
                    let mut found = [None; 2];
                    for (side, child) in children.into_iter().enumerate() {
                        if let Some((node, panel)) = child
                            .filter(|(node, _)| is_default_search && self.can_split(*node, params))
                        {
                            let allowed = allowed[side].as_deref();
                            let best = match self
                                .constraints
                                .scorer(&self.nodes[node].constraints, params)
                            {
                                Some(monotonic) => {
                                    best_in_panel(panel, columns, allowed, monotonic, simd)
                                }
                                None => best_in_panel(panel, columns, allowed, params, simd),
                            };
                            found[side] = best.map(|best| (node, best));
                        }
                    }
                    found
                },
            )
        })?;
        Ok(found.into_iter().flatten().flatten())
    }

    /// Keeps a node's histogram for its children's subtraction, if it may split and the budget
    /// allows.
    fn keep_or_recycle_histogram(&mut self, node: NodeId, params: SplitParams) {
        // A symmetric level needs all of its histograms to choose a rule, whatever the budget.
        let is_kept = if self.config.growth == Growth::Symmetric {
            self.can_split(node, params)
        } else {
            self.nodes[node].best.is_some() && self.histograms_kept < self.max_histograms
        };
        self.histograms_kept += usize::from(is_kept);
        self.unused.extend(self.nodes[node].histogram.take_if(|_| !is_kept));
    }

    /// The columns that a node may split on, or `None` for all.
    pub(super) fn sample_columns(&self, node: NodeId, stream: Stream) -> Option<Vec<bool>> {
        let fraction = self.config.max_features;
        let columns = self.layout.features;
        let allowed = self.constraints.columns(&self.nodes[node].constraints, columns);
        if fraction >= 1.0 {
            allowed
        } else {
            Some(self.constraints.sample(allowed, columns, fraction, stream.branch(2)))
        }
    }
}

fn exceeds_rounding(split: &SplitCandidate) -> bool {
    let total = split.sums[0] + split.sums[1];
    split.gain * total.hessian as f64 > ROUNDING_GAIN * total.rows as f64
}
