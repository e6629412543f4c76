//! From a batch of new nodes to their histograms and best splits.

use tabmill_base::Result;
use tabmill_base::random::Stream;

use super::{Grower, Job};
use crate::histogram::Panel;
use crate::parameters::Growth;
use crate::split::{Candidate, Limits, best_in_panel};
use crate::store::{NodeId, Request, RowStore};

/// The gain that rounding alone seldom exceeds, for rows that each have a hessian of 1.
const ROUNDING_GAIN: f64 = 8.0;

impl Grower<'_> {
    pub(super) fn find_splits(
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
        // The usual search is made here, while the cells are in the cache.
        let is_plain = self.columns.is_empty();

        let allowed: Vec<[Option<Vec<bool>>; 2]> = jobs
            .iter()
            .map(|job| {
                let sample = |node: NodeId| self.sample_columns(node, self.nodes[node].draws);
                [Some(&job.summed), job.sibling.as_ref()]
                    .map(|own| sample(own.filter(|_| is_plain)?.0))
            })
            .collect();
        let context = self.context.for_work(jobs.len() * self.layout.cells() * 2);
        let simd = context.simd;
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
            simd.run(
                #[inline(always)]
                || {
                    panel.cumulate(columns, simd);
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
                            entry.filter(|(node, _)| is_plain && self.can_split(*node, limits))
                        {
                            let allowed = allowed[side].as_deref();
                            let best =
                                match self.constraints.scorer(&self.nodes[node].leeway, limits) {
                                    Some(bounded) => {
                                        best_in_panel(panel, columns, allowed, bounded, simd)
                                    }
                                    None => best_in_panel(panel, columns, allowed, limits, simd),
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
        let mut filled = Vec::new();
        for (node, histogram) in
            jobs.into_iter().flat_map(|job| [Some(job.summed), job.sibling]).flatten()
        {
            self.nodes[node].histogram = Some(histogram);
            filled.push(node);
        }
        let is_symmetric = self.shape.growth == Growth::Symmetric;
        if !is_plain && !is_symmetric {
            let open = filled.iter().filter(|&&node| self.can_split(node, limits));
            self.choose(
                store,
                &open.map(|&node| (vec![node], self.nodes[node].draws)).collect::<Vec<_>>(),
                limits,
            )?;
        }
        for node in filled {
            let is_grown_out = self.shape.is_grown_out;
            self.nodes[node].best.take_if(|best| is_grown_out && !exceeds_rounding(best));
            // A level's rule is chosen from all of its histograms, whatever the budget.
            let is_kept = match is_symmetric {
                true => self.can_split(node, limits),
                false => {
                    self.nodes[node].best.is_some() && self.histograms_kept < self.most_histograms
                }
            };
            self.histograms_kept += usize::from(is_kept);
            self.unused.extend(self.nodes[node].histogram.take_if(|_| !is_kept));
        }
        Ok(())
    }

    /// The columns that a node may split on, or `None` for all.
    pub(super) fn sample_columns(&self, node: NodeId, draws: Stream) -> Option<Vec<bool>> {
        let share = self.shape.column_share;
        let columns = self.layout.features;
        let allowed = self.constraints.columns(&self.nodes[node].leeway, columns);
        if share >= 1.0 {
            allowed
        } else {
            Some(self.constraints.sample(allowed, columns, share, draws.branch(2)))
        }
    }
}

fn exceeds_rounding(split: &Candidate) -> bool {
    let total = split.sums[0] + split.sums[1];
    split.gain * total.hessian as f64 > ROUNDING_GAIN * total.rows as f64
}
