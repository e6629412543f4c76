//! The row store for a table on this machine. Its bins are in memory, on disk or on a GPU. The
//! rows' scores and derivatives are always in memory.

mod accumulate;
mod block;
mod histograms;
mod partition;

use std::ops::Range;

use tabmill_base::{Context, PerWorker, Result};
use tabmill_device::DeviceHandle;
use tabmill_learn::{JointLoss, Labels, Loss, MaxDerivatives, weighted_quantile};
use tabmill_table::bins::{self, BinMatrix, Layout};

use self::accumulate::Accumulator;
use self::block::{Block, weight_steps};
use self::histograms::HistogramBuilder;
use super::{HistogramRequest, Lookahead, NodeId, NodeSplit, RowStore, TreeStart};
use crate::gpu::{GpuPartition, GpuTable, LeafSink, RootTotals};
use crate::histogram::quantize::{GradientSums, PreciseSums};
use crate::tree::{MAX_LEAVES, Tree};

/// One thread's scratch space.
#[derive(Default)]
struct Scratch {
    accumulator: Accumulator,
    bins: Vec<u8>,
    rows: Vec<u16>,
}

/// A binned table with its labels and held-out rows. A fold is such a view, so it copies no bins.
#[derive(Clone, Copy)]
pub struct TableView<'a, 'h> {
    pub host: Option<&'a BinMatrix>,
    pub gpu: Option<&'a GpuTable>,
    pub labels: &'a Labels,
    /// The rows that are only scored, sorted.
    pub held_out: &'h [usize],
}

impl TableView<'_, '_> {
    pub(super) fn training_rows(&self) -> u64 {
        (self.labels.rows() - self.held_out.len()) as u64
    }

    /// Each row's weight in a leaf's total, which is zero only if it is held out.
    pub(super) fn weight_steps(&self, objective: &FoldObjective<'_>) -> Vec<i64> {
        let of_row = |row| {
            objective.mean_weight.map_or(1, |mean| weight_steps(self.labels.weight(row), mean))
        };
        let mut steps = Vec::from_iter((0..self.labels.rows()).map(of_row));
        self.held_out.iter().for_each(|&row| steps[row] = 0);
        steps
    }
}

/// The loss, initial scores and weighting with which one fold is trained.
pub struct FoldObjective<'a> {
    pub loss: &'a Loss,
    /// Set if the loss needs all training rows at once, as ranking and custom losses do.
    pub joint: Option<JointLoss<'a>>,
    /// The initial score of each output, to which a row's baseline is added.
    pub base_scores: Vec<f64>,
    /// Sample weights are divided by this, so that they fit an `f32`.
    pub weight_unit: f64,
    /// The mean sample weight of the training rows, if they are weighted.
    pub mean_weight: Option<f64>,
    /// A lighter row is sampled proportionally less often, and then gets this weight. It may be 0.
    pub min_weight: f64,
    /// The weight of each class. Empty if classes are unweighted.
    pub class_weights: &'a [f64],
}

pub struct LocalStore<'a> {
    layout: &'a Layout,
    objective: &'a FoldObjective<'a>,
    context: &'a Context<'a>,
    blocks: Vec<Block<'a>>,
    /// The range of blocks of each table. The first is the training table.
    table_blocks: Vec<Range<usize>>,
    device: &'a DeviceHandle,
    /// While this is set, the GPU partitions rows and builds histograms instead of the blocks.
    gpu: Option<GpuPartition<'a>>,
    tree: Option<TreeStart>,
    /// Set while only the GPU knows which rows the current tree is grown on.
    sampled_on_gpu: Option<RootTotals>,
    /// The weights of the leaves, if the GPU has summed them.
    leaf_weights: Option<Vec<i64>>,
    training_rows: u64,
    sums_from_disk: bool,
    /// False if this is one shard of a distributed table.
    has_all_rows: bool,
    saved_scores: Vec<Vec<f64>>,
    scratch: PerWorker<Scratch>,
}

impl<'a> LocalStore<'a> {
    pub fn new(
        tables: &[TableView<'a, '_>],
        layout: &'a Layout,
        device: &'a DeviceHandle,
        objective: &'a FoldObjective<'a>,
        context: &'a Context<'a>,
    ) -> Result<Self> {
        let mut spans = Vec::new();
        let mut ranges = Vec::new();
        for table in tables {
            let first = spans.len();
            let block_rows: Vec<_> = match table.host {
                Some(bins) => bins.blocks().collect(),
                None => bins::blocks(table.labels.rows(), context).collect(),
            };
            spans.extend(block_rows.into_iter().enumerate().map(|block| (*table, block)));
            ranges.push(first..spans.len());
        }
        let blocks = context
            .map(spans, |(table, (number, span)), _| Block::new(table, number, span, objective))?;
        let gpu_tables = || tables.iter().filter_map(|table| table.gpu).collect();
        let has_all_rows = tables[0].labels.shard.is_single_process();
        // The chance of drawing a light row needs double precision.
        let can_sample = has_all_rows && objective.min_weight == 0.0;
        let gpu = device.try_on_gpu(|gpu| {
            let steps = (can_sample && !gpu.is_cuda()).then(|| tables[0].weight_steps(objective));
            GpuPartition::new(gpu, gpu_tables(), layout, steps)
        })?;
        Ok(Self {
            layout,
            objective,
            context,
            blocks: blocks.into_iter().collect::<Result<_>>()?,
            table_blocks: ranges,
            device,
            gpu,
            tree: None,
            sampled_on_gpu: None,
            leaf_weights: None,
            training_rows: tables[0].training_rows(),
            sums_from_disk: tables[0].host.is_some_and(BinMatrix::sums_from_disk),
            has_all_rows,
            saved_scores: Vec::new(),
            scratch: PerWorker::new(context),
        })
    }

    /// Runs `work` on the GPU, and returns whether it ran. If the GPU fails and the job falls back
    /// to the CPU, the blocks first replay the splits of the current tree.
    fn on_gpu(
        &mut self,
        work: impl FnOnce(&mut GpuPartition<'a>, &mut [Block<'a>]) -> Result<()>,
    ) -> Result<bool> {
        let Some(gpu) = &mut self.gpu else { return Ok(false) };
        if self.device.try_on_gpu(|_| work(gpu, &mut self.blocks))?.is_some() {
            return Ok(true);
        }
        let splits = gpu.splits().to_vec();
        self.gpu = None;
        self.repeat_sampling()?;
        self.split(&splits).map(|()| false)
    }

    /// Quantizes and samples the rows in the blocks. Returns the number that are drawn.
    fn sample_on_host(&mut self) -> Result<u64> {
        let (start, simd) = (self.tree(), self.context.simd);
        let rows = self.context.map(&mut self.blocks, |block, _| block.begin_tree(start, simd))?;
        Ok(rows.iter().sum())
    }

    /// Gives the blocks the sample of the current tree, if only the GPU has it.
    fn repeat_sampling(&mut self) -> Result<()> {
        self.sampled_on_gpu.take().map_or(Ok(()), |_| self.sample_on_host().map(drop))
    }

    /// Runs `walk` on the GPU to set the leaf of each row in the blocks. Returns whether it ran.
    fn walk_on_gpu(
        &mut self,
        walk: impl FnOnce(&mut GpuPartition<'a>, LeafSink<'_>) -> Result<()>,
    ) -> Result<bool> {
        let tables = self.table_blocks.clone();
        self.on_gpu(|gpu, blocks| {
            walk(gpu, &mut |table, first, found| {
                blocks[tables[table].clone()]
                    .iter_mut()
                    .for_each(|block| block.take_leaves(first, found));
            })
        })
    }

    /// The quantized derivatives of each row of the training table, for the current tree.
    pub fn quantized(&self) -> impl Iterator<Item = GradientSums> {
        self.blocks[self.table_blocks[0].clone()]
            .iter()
            .flat_map(|block| block.words().1)
            .map(|&word| GradientSums::unpack(word))
    }

    /// The scores of each output for all rows of a table, and the weights of their derivatives.
    pub fn scores_and_weights(&self, table: usize) -> (Vec<Vec<f64>>, Vec<f32>) {
        let blocks = || self.blocks[self.table_blocks[table].clone()].iter();
        let of_output = |output| {
            blocks().flat_map(|block| &block.scores[block.of_output(output)]).copied().collect()
        };
        let scores = (0..self.objective.loss.outputs()).map(of_output).collect();
        (scores, blocks().flat_map(|block| &block.weights).copied().collect())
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
            return Lookahead::ROUND_TRIP;
        }
        Lookahead {
            leaves: 2 * self.context.threads().min(self.table_blocks[0].len()) - 1,
            rank_divisor: 4,
        }
    }

    fn begin_round(&mut self) -> Result<Vec<MaxDerivatives>> {
        self.sampled_on_gpu = None;
        let FoldObjective { loss, joint, weight_unit, .. } = self.objective;
        let simd = self.context.simd;
        let mut peaks = vec![MaxDerivatives::default(); loss.outputs()];
        let blocks = &mut self.blocks[self.table_blocks[0].clone()];
        let found = match joint {
            None => self.context.map(blocks, |block, _| block.begin_round(loss, simd))?,
            Some(joint) => {
                let scores: Vec<f64> = blocks.iter().flat_map(Block::training_scores).collect();
                let mut derivatives = joint
                    .derivatives(&scores, self.context)?
                    .into_iter()
                    .map(|pair| pair.map(|derivative| (derivative / weight_unit) as f32));
                blocks.iter_mut().map(|block| block.take_derivatives(&mut derivatives)).collect()
            }
        };
        for block_peaks in found {
            peaks
                .iter_mut()
                .zip(block_peaks)
                .for_each(|(peaks, other)| *peaks = peaks.merge(other));
        }
        Ok(peaks)
    }

    fn begin_tree(&mut self, start: TreeStart) -> Result<u64> {
        (self.tree, self.sampled_on_gpu, self.leaf_weights) = (Some(start), None, None);
        let (training_blocks, training_rows) = (self.table_blocks[0].clone(), self.training_rows);
        let sample = |gpu: &mut GpuPartition<'_>| {
            let blocks = self.blocks[training_blocks.clone()].iter();
            let derivatives = blocks.map(|block| block.derivatives(start.output));
            match gpu.sample_tree(start.parameters(), derivatives)? {
                Some(root) if !start.may_draw(root.rows, training_rows) => {
                    Err(gpu.wrong_result("its root lacks some rows"))
                }
                root => Ok(root),
            }
        };
        if let Some(gpu) = &mut self.gpu {
            match self.device.try_on_gpu(|_| sample(gpu))? {
                Some(root) => self.sampled_on_gpu = root,
                None => self.gpu = None,
            }
        }
        if let Some(root) = self.sampled_on_gpu {
            return Ok(root.rows);
        }
        let rows = self.sample_on_host()?;
        self.on_gpu(|gpu, blocks| {
            gpu.begin_tree(blocks[training_blocks].iter().map(Block::words))
        })?;
        Ok(rows)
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

    fn fill_histograms(&mut self, requests: &mut [HistogramRequest<'_>]) -> Result<()> {
        let context = self.context;
        let has_all_rows = self.has_all_rows;
        if self.on_gpu(|gpu, _| gpu.fill_histograms(requests, has_all_rows, context))? {
            return Ok(());
        }
        let Self { layout, ref scratch, .. } = *self;
        let builder = HistogramBuilder {
            blocks: &self.blocks[self.table_blocks[0].clone()],
            layout,
            scratch,
            context,
        };
        if self.sums_from_disk {
            builder.tile_by_tile(requests)
        } else {
            builder.node_by_node(requests)
        }
    }

    fn squared_gradients(&mut self, nodes: &[NodeId]) -> Result<Vec<i64>> {
        if let (Some(root), [0]) = (self.sampled_on_gpu, nodes) {
            return Ok(vec![root.squared_gradients]);
        }
        self.repeat_sampling()?;
        let mut squares = Vec::new();
        for nodes in nodes.chunks(MAX_LEAVES - 1) {
            // The blocks always know the root's rows, even if the GPU holds the partition.
            let leaves_are_set = nodes != [0]
                && self.walk_on_gpu(|gpu, sink| gpu.find_leaves(nodes, nodes.len(), sink))?;
            let found =
                self.context.map(&self.blocks[self.table_blocks[0].clone()], |block, _| {
                    block.squared_gradients(nodes, leaves_are_set)
                })?;
            squares.extend(
                (0..nodes.len()).map(|index| found.iter().map(|sums| sums[index]).sum::<i64>()),
            );
        }
        Ok(squares)
    }

    fn leaf_weights(&mut self, leaves: usize) -> Result<Vec<i64>> {
        let Some(mean) = self.objective.mean_weight else { return Ok(Vec::new()) };
        if let Some(weights) = &self.leaf_weights {
            return Ok(weights.clone());
        }
        let blocks = &self.blocks[self.table_blocks[0].clone()];
        let found = self.context.map(blocks, |block, _| block.leaf_weights(leaves, mean))?;
        Ok((0..leaves).map(|leaf| found.iter().map(|sums| sums[leaf]).sum()).collect())
    }

    fn leaf_quantiles(&mut self, leaves: usize, level: f64) -> Result<Vec<f64>> {
        self.repeat_sampling()?;
        let output = self.tree().output;
        let mut residuals = vec![Vec::new(); leaves];
        self.blocks[self.table_blocks[0].clone()]
            .iter()
            .for_each(|block| block.add_residuals(output, &mut residuals));
        self.context
            .map(residuals, |mut leaf_residuals, _| weighted_quantile(&mut leaf_residuals, level))
    }

    fn leaf_sums(&mut self, leaves: &[NodeId]) -> Result<Vec<PreciseSums>> {
        if let Some(root) = self.sampled_on_gpu {
            let mut totals = Vec::new();
            if self.walk_on_gpu(|gpu, sink| {
                gpu.sum_leaves(leaves, root.rows, sink).map(|found| totals = found)
            })? {
                let (sums, weights) = totals.into_iter().unzip();
                self.leaf_weights = Some(weights);
                return Ok(sums);
            }
        }
        let start = self.tree();
        let mut totals = vec![PreciseSums::default(); leaves.len()];
        let leaves_are_set = self.walk_on_gpu(|gpu, sink| gpu.find_leaves(leaves, 0, sink))?;
        for sums in self.context.map(&mut self.blocks, |block, _| {
            if !leaves_are_set {
                block.find_leaves(leaves);
            }
            block.leaf_sums(leaves.len(), start, self.context.simd)
        })? {
            totals
                .iter_mut()
                .zip(sums)
                .for_each(|(total, block_sums)| *total = *total + block_sums);
        }
        Ok(totals)
    }

    fn end_tree(&mut self, values: &[f64]) -> Result<()> {
        let output = self.tree().output;
        self.context.for_each(&mut self.blocks, |block, _| block.end_tree(values, output))
    }

    fn add_tree(&mut self, output: usize, tree: &Tree, factor: f64) -> Result<()> {
        let leaves_are_set = self.walk_on_gpu(|gpu, sink| gpu.find_leaves_in_tree(tree, sink))?;
        let values: Vec<f64> = tree.values.iter().map(|value| value * factor).collect();
        self.context.try_for_each(&mut self.blocks, |block, worker| {
            if !leaves_are_set {
                block.find_leaves_in_tree(
                    tree,
                    &mut self.scratch.get(worker),
                    self.context.simd,
                )?;
            }
            block.end_tree(&values, output);
            Ok(())
        })
    }

    fn save_scores(&mut self) -> Result<()> {
        self.saved_scores = self.blocks.iter().map(|block| block.scores.clone()).collect();
        Ok(())
    }

    fn restore_scores(&mut self) -> Result<()> {
        let saved = self.saved_scores.drain(..);
        self.blocks.iter_mut().zip(saved).for_each(|(block, scores)| block.scores = scores);
        Ok(())
    }

    fn held_out_scores(&mut self, table: usize) -> Result<Vec<f64>> {
        Ok(self.blocks[self.table_blocks[table].clone()]
            .iter()
            .flat_map(Block::held_out_scores)
            .collect())
    }
}
