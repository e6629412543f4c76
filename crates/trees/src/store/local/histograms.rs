//! Distributes the building of a batch of histograms among the threads.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use tabmill_base::{Context, PerWorker, Result};
use tabmill_table::bins::{Layout, PanelLayout};

use super::Scratch;
use super::block::Block;
use crate::histogram::Panel;
use crate::histogram::quantize::MAX_PACKED_ROWS;
use crate::store::{HistogramRequest, NodeId};

/// With fewer rows per task, merging the partial histograms costs more than the threads save.
const MIN_ROWS_PER_TASK: usize = 512;
/// Keeps a task short enough for an interruption to be noticed soon.
const MAX_ROWS_PER_TASK: usize = 1 << 22;

/// One panel of one node's histogram.
struct PanelTarget<'a> {
    node: NodeId,
    rows: usize,
    panel: usize,
    cells: Mutex<&'a mut Panel>,
}

/// Builds histograms from the blocks of the training table.
pub struct HistogramBuilder<'a> {
    pub blocks: &'a [Block<'a>],
    pub layout: &'a Layout,
    pub scratch: &'a PerWorker<Scratch>,
    pub context: &'a Context<'a>,
}

impl HistogramBuilder<'_> {
    /// Clears the requested histograms, and returns their panels sorted by panel index.
    fn targets<'r>(&self, requests: &'r mut [HistogramRequest<'_>]) -> Vec<PanelTarget<'r>> {
        let mut targets = Vec::with_capacity(requests.len() * self.layout.panels.len());
        for HistogramRequest { node, rows, histogram } in requests {
            histogram.resize_with(self.layout.panels.len(), Panel::default);
            for (panel, cells) in histogram.iter_mut().enumerate() {
                cells.words.clear();
                let node = *node;
                let rows = *rows as usize;
                let cells = Mutex::new(cells);
                targets.push(PanelTarget { node, rows, panel, cells });
            }
        }
        targets.sort_by_key(|target| target.panel);
        targets
    }

    /// For bins in memory: a task takes one node through many blocks, so there is little to merge.
    pub fn node_by_node(&self, requests: &mut [HistogramRequest<'_>]) -> Result<()> {
        let rows: usize = requests.iter().map(|request| request.rows as usize).sum();
        let context = self.context.for_work(rows * self.layout.stored_per_row / 2);
        // With many panels there are enough tasks already, and nothing need be merged. Sparse
        // panels vary so much in cost that a thread needs more of them.
        let panels = &self.layout.panels;
        let panels_per_thread =
            if let Some(PanelLayout::Sparse(_)) = panels.last() { 8 } else { 2 };
        let useful_tasks = context.threads().div_ceil((panels.len() / panels_per_thread).max(1));
        let targets = self.targets(requests);
        let blocks = self.blocks.len();
        let mut tasks: Vec<(&PanelTarget<'_>, Range<usize>)> = Vec::new();
        for target in &targets {
            let task_count = (target.rows / MIN_ROWS_PER_TASK)
                .clamp(1, useful_tasks)
                .max(target.rows.div_ceil(MAX_ROWS_PER_TASK))
                .min(blocks);
            let boundary = |task: usize| (task * blocks).div_ceil(task_count);
            tasks.extend((0..task_count).map(|task| (target, boundary(task)..boundary(task + 1))));
        }
        // In the order of the blocks, a thread mostly gets the rows that it has just partitioned.
        tasks.sort_by_key(|(_, span)| span.start + span.end);
        context.for_each(tasks, |(target, span), worker| {
            let accumulator = &mut self.scratch.get(worker).accumulator;
            let layout = &self.layout.panels[target.panel];
            let blocks = self.blocks[span].iter();
            let rows: Vec<_> = blocks
                .map(|block| block.rows_of(target.node, block.resident_panel(target.panel)))
                .collect();
            self.context.simd.run(
                #[inline(always)]
                || {
                    accumulator.begin(layout, target.rows > MAX_PACKED_ROWS);
                    accumulator.add(layout, &rows);
                    target.merge(accumulator.finish(layout));
                },
            );
        })
    }

    /// For bins on disk: a task reads one panel of one block, and adds it to every node.
    pub fn tile_by_tile(&self, requests: &mut [HistogramRequest<'_>]) -> Result<()> {
        let targets = self.targets(requests);
        let panels = targets.chunk_by(|a, b| a.panel == b.panel);
        let tasks =
            panels.flat_map(|targets| self.blocks.iter().map(move |block| (targets, block)));
        self.context.try_for_each(tasks, |(targets, block), worker| {
            let Scratch { accumulator, bins, .. } = &mut *self.scratch.get(worker);
            let mut present =
                targets.iter().filter(|target| block.has_rows(target.node)).peekable();
            let Some(&&PanelTarget { panel, .. }) = present.peek() else { return Ok(()) };
            let layout = &self.layout.panels[panel];
            let bins = block.panel(panel, bins)?;
            self.context.simd.run(
                #[inline(always)]
                || {
                    for target in present {
                        accumulator.begin(layout, target.rows > MAX_PACKED_ROWS);
                        accumulator.add(layout, &[block.rows_of(target.node, bins)]);
                        target.merge(accumulator.finish(layout));
                    }
                },
            );
            Ok(())
        })
    }
}

impl PanelTarget<'_> {
    #[inline(always)]
    fn merge(&self, part: &mut Panel) {
        self.cells.lock().unwrap_or_else(PoisonError::into_inner).merge(part);
    }
}
