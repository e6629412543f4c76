//! The row store for a table on this machine. Its bins are in memory or on disk, and all that
//! changes from round to round is in memory.

mod accumulate;
mod block;
mod histograms;
mod partition;

use tabmill_base::{Context, OrderFreeSum, PerWorker, Result};
use tabmill_learn::{Loss, Peaks, Truth};
use tabmill_table::bins::{BinMatrix, Layout};

use self::accumulate::Accumulator;
use self::block::Block;
use self::histograms::Summing;
use super::{Lookahead, NodeId, NodeSplit, Request, RowStore, TreeStart};
use crate::sums::FineSums;

/// One thread's working space.
#[derive(Default)]
struct Scratch {
    accumulator: Accumulator,
    bins: Vec<u8>,
    rows: Vec<u16>,
}

/// A binned table, of which some rows are only scored. A fold is such a view: it copies no bins.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub bins: &'a BinMatrix,
    pub truth: &'a Truth,
    /// The rows that are not learned from, in rising order.
    pub held_out: &'a [usize],
}

pub struct LocalStore<'a> {
    layout: &'a Layout,
    loss: Loss,
    context: &'a Context<'a>,
    blocks: Vec<Block<'a>>,
    /// The blocks of the first part, which is the only one that is learned from.
    training_blocks: usize,
    tree: Option<TreeStart>,
    sums_from_disk: bool,
    scratch: PerWorker<Scratch>,
}

impl<'a> LocalStore<'a> {
    /// Starts every row at the `base` scores. Weights are measured in `weight_unit`s.
    pub fn new(
        parts: &[Part<'a>],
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
        let learned = parts[0].bins;
        Ok(Self {
            layout: learned.layout(),
            loss,
            context,
            blocks: blocks.into_iter().collect::<Result<_>>()?,
            training_blocks: learned.blocks().count(),
            tree: None,
            sums_from_disk: learned.sums_from_disk(),
            scratch: PerWorker::new(context),
        })
    }

    fn tree(&self) -> TreeStart {
        self.tree.expect("a tree is begun before it is grown")
    }
}

impl RowStore for LocalStore<'_> {
    fn layout(&self) -> &Layout {
        self.layout
    }

    fn lookahead(&self) -> Lookahead {
        if self.sums_from_disk {
            // Each batch is a pass over the file, which costs more than a few wasted leaves.
            return Lookahead { leaves: usize::MAX, reach: 2 };
        }
        Lookahead { leaves: 2 * self.context.threads().min(self.training_blocks) - 1, reach: 4 }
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
        self.context.for_work(rows as usize * 4).try_for_each(&mut self.blocks, |block, worker| {
            block.split(splits, &mut self.scratch.get(worker), self.context.simd)
        })
    }

    fn fill_histograms(&mut self, requests: &mut [Request<'_>]) -> Result<()> {
        let Self { layout, context, ref scratch, .. } = *self;
        let summing =
            Summing { blocks: &self.blocks[..self.training_blocks], layout, scratch, context };
        if self.sums_from_disk {
            summing.tile_by_tile(requests)
        } else {
            summing.node_by_node(requests)
        }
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
