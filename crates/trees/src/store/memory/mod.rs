//! The row store for a table whose bins are in this process's memory.

mod accumulate;
mod block;
mod partition;

use std::sync::{Mutex, PoisonError};

use tabmill_base::{Context, OrderFreeSum, PerWorker, Result};
use tabmill_learn::{Loss, Peaks, Truth};
use tabmill_table::bins::BinMatrix;

use self::accumulate::Accumulator;
use self::block::Block;
use super::{NodeId, NodeSplit, Request, RowStore, TreeStart};
use crate::histogram::{Layout, Panel};
use crate::sums::{FineSums, MOST_PACKED_ROWS};

/// Sharing out fewer rows of a node costs more in merging than it saves.
const FEWEST_ROWS_TO_SHARE: usize = 512;
/// Keeps a task short enough for an interruption to be noticed soon.
const MOST_ROWS_PER_TASK: usize = 1 << 22;

/// A binned table, of which some rows are only scored. A fold is such a view: it copies no bins.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub bins: &'a BinMatrix,
    pub truth: &'a Truth,
    /// The rows that are not learned from, in rising order.
    pub held_out: &'a [usize],
}

pub struct MemoryStore<'a> {
    layout: &'a Layout,
    loss: Loss,
    context: &'a Context<'a>,
    blocks: Vec<Block<'a>>,
    /// The blocks of the first part, which is the only one that is learned from.
    training_blocks: usize,
    tree: Option<TreeStart>,
    spare_rows: PerWorker<Vec<u16>>,
    accumulators: PerWorker<Accumulator>,
}

impl<'a> MemoryStore<'a> {
    /// Starts every row at the `base` scores. Weights are measured in `weight_unit`s.
    pub fn new(
        parts: &[Part<'a>],
        layout: &'a Layout,
        loss: Loss,
        base: &[f64],
        weight_unit: f64,
        context: &'a Context<'a>,
    ) -> Result<Self> {
        let spans = parts
            .iter()
            .flat_map(|part| part.bins.blocks().enumerate().map(move |block| (*part, block)));
        let blocks = context.map(spans, |(part, (number, span)), _| {
            Block::new(part, number, span, base, weight_unit)
        })?;
        let (spare_rows, accumulators) = (PerWorker::new(context), PerWorker::new(context));
        let training_blocks = parts[0].bins.blocks().count();
        Ok(Self {
            layout,
            loss,
            context,
            blocks,
            training_blocks,
            tree: None,
            spare_rows,
            accumulators,
        })
    }

    fn tree(&self) -> TreeStart {
        self.tree.expect("a tree is begun before it is grown")
    }
}

impl RowStore for MemoryStore<'_> {
    fn layout(&self) -> &Layout {
        self.layout
    }

    fn lookahead(&self) -> usize {
        2 * self.context.threads().min(self.training_blocks) - 1
    }

    fn begin_round(&mut self) -> Result<Vec<Peaks>> {
        let (loss, simd) = (self.loss, self.context.simd);
        let mut peaks = vec![Peaks::default(); loss.outputs()];
        for more in self.context.map(&mut self.blocks, |block, _| block.begin_round(loss, simd))? {
            peaks.iter_mut().zip(more).for_each(|(peaks, more)| *peaks = peaks.merge(more));
        }
        Ok(peaks)
    }

    fn begin_tree(&mut self, start: TreeStart) -> Result<u64> {
        self.tree = Some(start);
        let simd = self.context.simd;
        Ok(self
            .context
            .map(&mut self.blocks, |block, _| block.begin_tree(start, simd))?
            .iter()
            .sum())
    }

    fn split(&mut self, splits: &[NodeSplit]) -> Result<()> {
        let rows: u64 = splits.iter().map(|split| split.rows).sum();
        self.context.for_work(rows as usize * 4).for_each(&mut self.blocks, |block, worker| {
            block.split(splits, &mut self.spare_rows.get(worker), self.context.simd);
        })
    }

    fn fill_histograms(&mut self, requests: &mut [Request<'_>]) -> Result<()> {
        let (blocks, panels) = (&self.blocks[..self.training_blocks], &self.layout.panels);
        let mut targets = Vec::with_capacity(requests.len() * panels.len());
        let cells = requests.iter().map(|request| request.rows as usize).sum::<usize>()
            * self.layout.columns();
        let context = self.context.for_work(cells / 2);
        for Request { node, rows, histogram } in requests {
            let rows = *rows as usize;
            // With many panels there are tasks enough, and nothing need be merged.
            let useful = context.threads().div_ceil((panels.len() / 2).max(1));
            let shares = (rows / FEWEST_ROWS_TO_SHARE)
                .clamp(1, useful)
                .max(rows.div_ceil(MOST_ROWS_PER_TASK));
            histogram.resize_with(panels.len(), Panel::default);
            for (number, panel) in histogram.iter_mut().enumerate() {
                panel.words.clear();
                targets.push((*node, number, rows, shares.min(blocks.len()), Mutex::new(panel)));
            }
        }
        let mut tasks: Vec<_> = targets
            .iter()
            .flat_map(|target @ &(.., shares, _)| {
                let boundary = move |share: usize| (share * blocks.len()).div_ceil(shares);
                (0..shares).map(move |share| (target, boundary(share)..boundary(share + 1)))
            })
            .collect();
        // In the order of the blocks, a thread mostly gets the rows that it has just partitioned.
        tasks.sort_by_key(|(_, span)| span.start + span.end);
        context.for_each(tasks, |((node, number, rows, _, panel), span), worker| {
            let mut accumulator = self.accumulators.get(worker);
            let blocks = blocks[span].iter().map(|block| block.for_histogram(*node, *number));
            self.context.simd.run(
                #[inline(always)]
                || {
                    accumulator.fill(&panels[*number], *rows > MOST_PACKED_ROWS, blocks);
                    panel
                        .lock()
                        .unwrap_or_else(PoisonError::into_inner)
                        .absorb(&mut accumulator.panel);
                },
            );
        })
    }

    fn leaf_sums(&mut self, leaves: &[NodeId]) -> Result<Vec<FineSums>> {
        let (start, mut totals) = (self.tree(), vec![FineSums::default(); leaves.len()]);
        for sums in self
            .context
            .map(&mut self.blocks, |block, _| block.leaf_sums(leaves, start, self.context.simd))?
        {
            totals.iter_mut().zip(sums).for_each(|(total, more)| *total += more);
        }
        Ok(totals)
    }

    fn end_tree(&mut self, values: &[f64]) -> Result<()> {
        let output = self.tree().output;
        self.context.for_each(&mut self.blocks, |block, _| block.end_tree(values, output))
    }

    fn held_out_loss(&mut self) -> Result<OrderFreeSum> {
        let mut total = OrderFreeSum::default();
        let sums = self.context.map(&self.blocks, |block, _| block.held_out_loss(self.loss))?;
        sums.iter().for_each(|sum| total.merge(sum));
        Ok(total)
    }
}
