//! Shares out the summing of a batch of nodes among the threads.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use tabmill_base::{Context, PerWorker, Result};
use tabmill_table::bins::{Layout, PanelLayout};

use super::Scratch;
use super::block::Block;
use crate::histogram::Panel;
use crate::store::{NodeId, Request};
use crate::sums::MOST_PACKED_ROWS;

/// Sharing out fewer rows of a node costs more in merging than it saves.
const FEWEST_ROWS_TO_SHARE: usize = 512;
/// Keeps a task short enough for an interruption to be noticed soon.
const MOST_ROWS_PER_TASK: usize = 1 << 22;

/// One panel of one node's histogram.
struct Target<'a> {
    node: NodeId,
    rows: usize,
    panel: usize,
    cells: Mutex<&'a mut Panel>,
}

/// The blocks that are learned from, and the means to sum them.
pub struct Summing<'a> {
    pub blocks: &'a [Block<'a>],
    pub layout: &'a Layout,
    pub scratch: &'a PerWorker<Scratch>,
    pub context: &'a Context<'a>,
}

impl Summing<'_> {
    /// Empties the histograms. Returns their parts, panel after panel.
    fn targets<'r>(&self, requests: &'r mut [Request<'_>]) -> Vec<Target<'r>> {
        let mut targets = Vec::with_capacity(requests.len() * self.layout.panels.len());
        for Request { node, rows, histogram } in requests {
            histogram.resize_with(self.layout.panels.len(), Panel::default);
            for (panel, cells) in histogram.iter_mut().enumerate() {
                cells.words.clear();
                let node = *node;
                let rows = *rows as usize;
                let cells = Mutex::new(cells);
                targets.push(Target { node, rows, panel, cells });
            }
        }
        targets.sort_by_key(|target| target.panel);
        targets
    }

    /// For bins in memory: a task takes one node through many blocks, so there is little to merge.
    pub fn node_by_node(&self, requests: &mut [Request<'_>]) -> Result<()> {
        let rows: usize = requests.iter().map(|request| request.rows as usize).sum();
        let context = self.context.for_work(rows * self.layout.stored_per_row / 2);
        // With many panels there are tasks enough, and nothing need be merged. Sparse ones differ
        // so much in their work that it takes more of them.
        let panels = &self.layout.panels;
        let for_a_thread = if let Some(PanelLayout::Sparse(_)) = panels.last() { 8 } else { 2 };
        let useful = context.threads().div_ceil((panels.len() / for_a_thread).max(1));
        let targets = self.targets(requests);
        let blocks = self.blocks.len();
        let mut tasks: Vec<(&Target<'_>, Range<usize>)> = Vec::new();
        for target in &targets {
            let shares = (target.rows / FEWEST_ROWS_TO_SHARE)
                .clamp(1, useful)
                .max(target.rows.div_ceil(MOST_ROWS_PER_TASK))
                .min(blocks);
            let boundary = |share: usize| (share * blocks).div_ceil(shares);
            tasks.extend((0..shares).map(|share| (target, boundary(share)..boundary(share + 1))));
        }
        // In the order of the blocks, a thread mostly gets the rows that it has just partitioned.
        tasks.sort_by_key(|(_, span)| span.start + span.end);
        context.for_each(tasks, |(target, span), worker| {
            let accumulator = &mut self.scratch.get(worker).accumulator;
            let layout = &self.layout.panels[target.panel];
            let blocks = self.blocks[span].iter();
            let rows: Vec<_> = blocks
                .map(|own| own.rows_of(target.node, own.resident_panel(target.panel)))
                .collect();
            self.context.simd.run(
                #[inline(always)]
                || {
                    accumulator.begin(layout, target.rows > MOST_PACKED_ROWS);
                    accumulator.add(layout, &rows);
                    target.absorb(accumulator.finish(layout));
                },
            );
        })
    }

    /// For bins on disk: a task reads one panel of one block, and adds it to every node.
    pub fn tile_by_tile(&self, requests: &mut [Request<'_>]) -> Result<()> {
        let targets = self.targets(requests);
        let panels = targets.chunk_by(|a, b| a.panel == b.panel);
        let tasks =
            panels.flat_map(|targets| self.blocks.iter().map(move |block| (targets, block)));
        self.context.try_for_each(tasks, |(targets, block), worker| {
            let Scratch { accumulator, bins, .. } = &mut *self.scratch.get(worker);
            let mut present =
                targets.iter().filter(|target| block.has_rows(target.node)).peekable();
            let Some(&&Target { panel, .. }) = present.peek() else { return Ok(()) };
            let layout = &self.layout.panels[panel];
            let bins = block.panel(panel, bins)?;
            self.context.simd.run(
                #[inline(always)]
                || {
                    for target in present {
                        accumulator.begin(layout, target.rows > MOST_PACKED_ROWS);
                        accumulator.add(layout, &[block.rows_of(target.node, bins)]);
                        target.absorb(accumulator.finish(layout));
                    }
                },
            );
            Ok(())
        })
    }
}

impl Target<'_> {
    #[inline(always)]
    fn absorb(&self, part: &mut Panel) {
        self.cells.lock().unwrap_or_else(PoisonError::into_inner).absorb(part);
    }
}
