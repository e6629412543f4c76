//! The row store for a table on this machine. Its bins are in memory, on disk or on a GPU. The
//! rows' scores and derivatives are always in memory.

mod accumulate;
mod block;
mod histograms;
mod partition;

use std::ops::Range;

use tabmill_base::{Context, OrderFreeSum, PerWorker, Result};
use tabmill_device::Seat;
use tabmill_learn::{Loss, Peaks, Truth};
use tabmill_table::bins::{self, BinMatrix, Layout};

use self::accumulate::Accumulator;
use self::block::Block;
use self::histograms::Summing;
use super::{Lookahead, NodeId, NodeSplit, Request, RowStore, TreeStart};
use crate::gpu::{GpuTable, Growth};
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
    pub host: Option<&'a BinMatrix>,
    pub gpu: Option<&'a GpuTable>,
    pub truth: &'a Truth,
    /// The rows that are not learned from, in rising order.
    pub held_out: &'a [usize],
}

pub struct LocalStore<'a> {
    layout: &'a Layout,
    loss: Loss,
    context: &'a Context<'a>,
    blocks: Vec<Block<'a>>,
    /// The blocks of each part. Only the first is learned from.
    parts: Vec<Range<usize>>,
    seat: &'a Seat,
    /// While there is one, it partitions and sums in place of the blocks.
    gpu: Option<Growth<'a>>,
    tree: Option<TreeStart>,
    sums_from_disk: bool,
    scratch: PerWorker<Scratch>,
}

impl<'a> LocalStore<'a> {
    /// Starts every row at the `base` scores. Weights are measured in `weight_unit`s.
    pub fn new(
        parts: &[Part<'a>],
        layout: &'a Layout,
        seat: &'a Seat,
        loss: Loss,
        (base, weight_unit): (&[f64], f64),
        context: &'a Context<'a>,
    ) -> Result<Self> {
        let (mut spans, mut ranges) = (Vec::new(), Vec::new());
        for part in parts {
            let (first, own) = (spans.len(), bins::blocks(part.truth.targets.len(), context));
            spans.extend(own.enumerate().map(|block| (*part, block)));
            ranges.push(first..spans.len());
        }
        let blocks = context.map(spans, |(part, (number, span)), _| {
            Block::new(part, number, span, base, weight_unit)
        })?;
        let tables = || parts.iter().filter_map(|part| part.gpu).collect();
        Ok(Self {
            layout,
            loss,
            context,
            blocks: blocks.into_iter().collect::<Result<_>>()?,
            parts: ranges,
            seat,
            gpu: seat.attempt(|gpu| Growth::new(gpu, tables(), layout))?,
            tree: None,
            sums_from_disk: parts[0].host.is_some_and(BinMatrix::sums_from_disk),
            scratch: PerWorker::new(context),
        })
    }

    /// Whether the GPU did `work`. If the job leaves it instead, the blocks catch up with the tree.
    fn on_gpu(
        &mut self,
        work: impl FnOnce(&mut Growth<'a>, &mut [Block<'a>]) -> Result<()>,
    ) -> Result<bool> {
        let Some(gpu) = &mut self.gpu else { return Ok(false) };
        if self.seat.attempt(|_| work(gpu, &mut self.blocks))?.is_some() {
            return Ok(true);
        }
        let splits = gpu.splits().to_vec();
        self.gpu = None;
        self.split(&splits).map(|()| false)
    }

    /// Returns once all work so far is done.
    pub fn wait(&mut self) -> Result<()> {
        self.on_gpu(|gpu, _| gpu.wait()).map(drop)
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
        if self.sums_from_disk || self.gpu.is_some() {
            // Each batch is a pass over the file or a round trip, which costs more than a few wasted leaves.
            return Lookahead { leaves: usize::MAX, reach: 2 };
        }
        Lookahead { leaves: 2 * self.context.threads().min(self.parts[0].len()) - 1, reach: 4 }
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
        let rows = self.context.map(&mut self.blocks, |block, _| block.begin_tree(start, simd))?;
        let learned = self.parts[0].clone();
        self.on_gpu(|gpu, blocks| gpu.begin_tree(blocks[learned].iter().map(Block::words)))?;
        Ok(rows.iter().sum())
    }

    fn split(&mut self, splits: &[NodeSplit]) -> Result<()> {
        if self.on_gpu(|gpu, _| gpu.split(splits))? {
            return Ok(());
        }
        let rows: u64 = splits.iter().map(|split| split.rows).sum();
        self.context.for_work(rows as usize * 4).try_for_each(&mut self.blocks, |block, worker| {
            block.split(splits, &mut self.scratch.get(worker), self.context.simd)
        })
    }

    fn fill_histograms(&mut self, requests: &mut [Request<'_>]) -> Result<()> {
        let context = self.context;
        if self.on_gpu(|gpu, _| gpu.fill_histograms(requests, context))? {
            return Ok(());
        }
        let Self { layout, ref scratch, .. } = *self;
        let summing =
            Summing { blocks: &self.blocks[self.parts[0].clone()], layout, scratch, context };
        if self.sums_from_disk {
            summing.tile_by_tile(requests)
        } else {
            summing.node_by_node(requests)
        }
    }

    fn leaf_sums(&mut self, leaves: &[NodeId]) -> Result<Vec<FineSums>> {
        let (start, mut totals) = (self.tree(), vec![FineSums::default(); leaves.len()]);
        let parts = self.parts.clone();
        let are_found = self.on_gpu(|gpu, blocks| {
            gpu.find_leaves(leaves, |part, first, found| {
                blocks[parts[part].clone()]
                    .iter_mut()
                    .for_each(|own| own.take_leaves(first, found));
            })
        })?;
        for sums in self.context.map(&mut self.blocks, |block, _| {
            if !are_found {
                block.find_leaves(leaves);
            }
            block.leaf_sums(leaves.len(), start, self.context.simd)
        })? {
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
