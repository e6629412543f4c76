//! The row store for a table on this machine. Its bins are in memory, on disk or on a GPU. The
//! rows' scores and derivatives are always in memory.

mod accumulate;
mod block;
mod histograms;
mod partition;

use std::ops::Range;

use tabmill_base::{Context, PerWorker, Result};
use tabmill_device::Seat;
use tabmill_learn::{Joint, Loss, Peaks, Truth, weighted_quantile};
use tabmill_table::bins::{self, BinMatrix, Layout};

use self::accumulate::Accumulator;
use self::block::Block;
use self::histograms::Summing;
use super::{Lookahead, NodeId, NodeSplit, Request, RowStore, TreeStart};
use crate::gpu::{GpuTable, Growth, Take};
use crate::sums::{FineSums, Sums};
use crate::tree::{MOST_LEAVES, Tree};

/// One thread's working space.
#[derive(Default)]
struct Scratch {
    accumulator: Accumulator,
    bins: Vec<u8>,
    rows: Vec<u16>,
}

/// A binned table, of which some rows are only scored. A fold is such a view: it copies no bins.
#[derive(Clone, Copy)]
pub struct Part<'a, 'h> {
    pub host: Option<&'a BinMatrix>,
    pub gpu: Option<&'a GpuTable>,
    pub truth: &'a Truth,
    /// The rows that are not learned from, in rising order.
    pub held_out: &'h [usize],
}

/// What is learned from the rows of the first part.
pub struct Lesson<'a> {
    pub loss: &'a Loss,
    /// Of the rows that are not held out, if the loss needs them all at once.
    pub joint: Option<Joint<'a>>,
    /// The scores that every row starts from, besides its baseline.
    pub base: Vec<f64>,
    /// What weights are measured in.
    pub weight_unit: f64,
    /// That of the training rows, if they have weights.
    pub mean_weight: Option<f64>,
    /// A lighter row is drawn less often in proportion, and then has this weight. It may be 0.
    pub min_weight: f64,
    /// Empty if all classes count alike.
    pub class_weights: &'a [f64],
}

pub struct LocalStore<'a> {
    layout: &'a Layout,
    lesson: &'a Lesson<'a>,
    context: &'a Context<'a>,
    blocks: Vec<Block<'a>>,
    /// The blocks of each part. Only the first is learned from.
    parts: Vec<Range<usize>>,
    seat: &'a Seat,
    /// While there is one, it partitions and sums in place of the blocks.
    gpu: Option<Growth<'a>>,
    tree: Option<TreeStart>,
    sums_from_disk: bool,
    has_all_rows: bool,
    scratch: PerWorker<Scratch>,
}

impl<'a> LocalStore<'a> {
    pub fn new(
        parts: &[Part<'a, '_>],
        layout: &'a Layout,
        seat: &'a Seat,
        lesson: &'a Lesson<'a>,
        context: &'a Context<'a>,
    ) -> Result<Self> {
        let mut spans = Vec::new();
        let mut ranges = Vec::new();
        for part in parts {
            let (first, own): (_, Vec<_>) = match part.host {
                Some(bins) => (spans.len(), bins.blocks().collect()),
                None => (spans.len(), bins::blocks(part.truth.rows(), context).collect()),
            };
            spans.extend(own.into_iter().enumerate().map(|block| (*part, block)));
            ranges.push(first..spans.len());
        }
        let blocks = context
            .map(spans, |(part, (number, span)), _| Block::new(part, number, span, lesson))?;
        let tables = || parts.iter().filter_map(|part| part.gpu).collect();
        Ok(Self {
            layout,
            lesson,
            context,
            blocks: blocks.into_iter().collect::<Result<_>>()?,
            parts: ranges,
            seat,
            gpu: seat.attempt(|gpu| Growth::new(gpu, tables(), layout))?,
            tree: None,
            sums_from_disk: parts[0].host.is_some_and(BinMatrix::sums_from_disk),
            has_all_rows: parts[0].truth.shard.is_alone(),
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

    /// Whether the GPU did `walk`, which gives the blocks their rows' leaves.
    fn walk_on_gpu(
        &mut self,
        walk: impl FnOnce(&mut Growth<'a>, Take<'_>) -> Result<()>,
    ) -> Result<bool> {
        let parts = self.parts.clone();
        self.on_gpu(|gpu, blocks| {
            walk(gpu, &mut |part, first, found| {
                blocks[parts[part].clone()]
                    .iter_mut()
                    .for_each(|own| own.take_leaves(first, found));
            })
        })
    }

    /// The rounded derivatives of each row of the first part, for the tree that is begun.
    pub fn rounded(&self) -> impl Iterator<Item = Sums> {
        self.blocks[self.parts[0].clone()]
            .iter()
            .flat_map(|block| block.words().1)
            .map(|&word| Sums::unpack(word))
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
    fn lookahead(&self) -> Lookahead {
        if self.sums_from_disk || self.gpu.is_some() {
            // Each batch is a pass over the file or a round trip, which costs more than a few wasted leaves.
            return Lookahead { leaves: usize::MAX, reach: 2 };
        }
        Lookahead { leaves: 2 * self.context.threads().min(self.parts[0].len()) - 1, reach: 4 }
    }

    fn begin_round(&mut self) -> Result<Vec<Peaks>> {
        let Lesson { loss, joint, weight_unit, .. } = self.lesson;
        let simd = self.context.simd;
        let mut peaks = vec![Peaks::default(); loss.outputs()];
        let blocks = &mut self.blocks[self.parts[0].clone()];
        let found = match joint {
            None => self.context.map(blocks, |block, _| block.begin_round(loss, simd))?,
            Some(joint) => {
                let scores: Vec<f64> = blocks.iter().flat_map(Block::learned_scores).collect();
                let mut all = joint
                    .derivatives(&scores, self.context)?
                    .into_iter()
                    .map(|own| own.map(|own| (own / weight_unit) as f32));
                blocks.iter_mut().map(|block| block.take_derivatives(&mut all)).collect()
            }
        };
        for more in found {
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
        let has_all_rows = self.has_all_rows;
        if self.on_gpu(|gpu, _| gpu.fill_histograms(requests, has_all_rows, context))? {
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

    fn squares(&mut self, nodes: &[NodeId]) -> Result<Vec<i64>> {
        let mut all = Vec::new();
        for nodes in nodes.chunks(MOST_LEAVES - 1) {
            // The blocks have the root's rows wherever the others are.
            let are_found = nodes != [0]
                && self.walk_on_gpu(|gpu, take| gpu.find_leaves(nodes, nodes.len(), take))?;
            let found = self.context.map(&self.blocks[self.parts[0].clone()], |block, _| {
                block.squares(nodes, are_found)
            })?;
            all.extend(
                (0..nodes.len()).map(|place| found.iter().map(|own| own[place]).sum::<i64>()),
            );
        }
        Ok(all)
    }

    fn leaf_weights(&mut self, leaves: usize) -> Result<Vec<i64>> {
        let Some(mean) = self.lesson.mean_weight else { return Ok(Vec::new()) };
        let blocks = &self.blocks[self.parts[0].clone()];
        let found = self.context.map(blocks, |block, _| block.leaf_weights(leaves, mean))?;
        Ok((0..leaves).map(|leaf| found.iter().map(|sums| sums[leaf]).sum()).collect())
    }

    fn leaf_quantiles(&mut self, leaves: usize, level: f64) -> Result<Vec<f64>> {
        let output = self.tree().output;
        let mut residuals = vec![Vec::new(); leaves];
        self.blocks[self.parts[0].clone()]
            .iter()
            .for_each(|block| block.add_residuals(output, &mut residuals));
        self.context.map(residuals, |mut own, _| weighted_quantile(&mut own, level))
    }

    fn leaf_sums(&mut self, leaves: &[NodeId]) -> Result<Vec<FineSums>> {
        let start = self.tree();
        let mut totals = vec![FineSums::default(); leaves.len()];
        let are_found = self.walk_on_gpu(|gpu, take| gpu.find_leaves(leaves, 0, take))?;
        for sums in self.context.map(&mut self.blocks, |block, _| {
            if !are_found {
                block.find_leaves(leaves);
            }
            block.leaf_sums(leaves.len(), start, self.context.simd)
        })? {
            totals.iter_mut().zip(sums).for_each(|(total, more)| *total = *total + more);
        }
        Ok(totals)
    }

    fn end_tree(&mut self, values: &[f64]) -> Result<()> {
        let output = self.tree().output;
        self.context.for_each(&mut self.blocks, |block, _| block.end_tree(values, output))
    }

    fn add_tree(&mut self, output: usize, tree: &Tree, factor: f64) -> Result<()> {
        let are_found = self.walk_on_gpu(|gpu, take| gpu.follow(tree, take))?;
        let values: Vec<f64> = tree.values.iter().map(|value| value * factor).collect();
        self.context.try_for_each(&mut self.blocks, |block, worker| {
            if !are_found {
                block.follow(tree, &mut self.scratch.get(worker), self.context.simd)?;
            }
            block.end_tree(&values, output);
            Ok(())
        })
    }

    fn held_out_scores(&mut self, table: usize) -> Result<Vec<f64>> {
        Ok(self.blocks[self.parts[table].clone()].iter().flat_map(Block::held_out_scores).collect())
    }
}
