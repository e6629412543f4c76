//! Prediction on a GPU, which keeps the trees between calls. CUDA also adds their values. Other back
//! ends only find the leaves, and the host adds. Both keep the CPU's order.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::{cast_slice, cast_slice_mut};
use tabmill_base::{Context, PerWorker, Result};
use tabmill_device::{Buffer, DeviceHandle, Gpu, Kernel, Queue, ScratchBuffer};
use tabmill_table::{Features, Rows};

use super::TreeEnsemble;
use super::block::{BLOCK_ROWS, BlockBins};
use crate::gpu::{BinLocation, CudaBins, GpuShard, LeafFinder, LeafValues, PackedTrees};

/// Small enough that a dispatch is short.
const MAX_ROWS_PER_PASS: usize = 1 << 18;
/// The limit on each buffer of a pass: its bins, and its leaves or scores.
const MAX_WORDS_PER_PASS: usize = 1 << 23;
const MAX_TREES_PER_DISPATCH: usize = 256;
/// The links between nodes have 31 bits.
const MAX_FOREST_WORDS: usize = 1 << 30;

/// The trees on a GPU, in groups that one dispatch traverses together.
struct GpuTrees {
    forests: Vec<(Range<usize>, Buffer)>,
    /// Set on CUDA, where all trees are one group.
    values: Option<LeafValues>,
}

/// What all ensembles of a model share on a GPU.
struct Workspace {
    queue: Queue,
    table: ScratchBuffer,
    bases: ScratchBuffer,
    scores: ScratchBuffer,
    leaf_finder: LeafFinder,
}

/// Frees the trees that earlier trials predicted with.
pub fn evict_trees(device: &DeviceHandle) {
    device.gpu().into_iter().for_each(|gpu| device.cache().evict::<GpuTrees>(gpu, 0));
}

impl TreeEnsemble {
    /// The workspace, and the trees for bins that have all features or only the used ones.
    fn on_gpu(
        &self,
        (device, gpu): (&DeviceHandle, &Arc<Gpu>),
        has_all_features: bool,
    ) -> Result<(Arc<Mutex<Workspace>>, Arc<GpuTrees>)> {
        let workspace = device.cache().get(gpu, 0, || {
            let (table, bases, scores, leaf_finder) = Default::default();
            Ok(Mutex::new(Workspace { queue: gpu.queue()?, table, bases, scores, leaf_finder }))
        })?;
        let location =
            |used: usize| BinLocation::Byte(if has_all_features { self.used[used] } else { used });
        let trees = device.cache().get(gpu, 2 * self.id + u64::from(has_all_features), || {
            let queue = &mut workspace.lock().unwrap_or_else(PoisonError::into_inner).queue;
            self.upload(queue, location)
        })?;
        Ok((workspace, trees))
    }

    /// The raw scores of bins that are on a CUDA device, left there row after row. `None` if the
    /// host must add them.
    pub(crate) fn scores_on_cuda(
        &self,
        features: &Features<'_>,
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<Option<Buffer>> {
        self.check_bins(features)?;
        let Some((gpu, bins)) = device.gpu().zip(CudaBins::of(features)) else { return Ok(None) };
        let (workspace, trees) = self.on_gpu((device, gpu), true)?;
        let Some(values) = &trees.values else { return Ok(None) };
        let Workspace { queue, bases, .. } =
            &mut *workspace.lock().unwrap_or_else(PoisonError::into_inner);
        let outputs = self.base_scores.len();
        let bases = bases.upload(queue, cast_slice(&self.base_scores))?;
        let scores = queue.buffer(2 * features.len() * outputs)?;
        let stride = features.width().div_ceil(4);
        let max_words =
            queue.max_words().min(MAX_WORDS_PER_PASS * stride / outputs).max(stride + 1);
        for shard in bins.table(queue, features.rows(), max_words)?.shards {
            context.check()?;
            let part = scores.slice(2 * outputs * shard.rows.start..2 * outputs * shard.rows.end);
            values.add(queue, &shard, [&trees.forests[0].1, &bases, &part], outputs)?;
            queue.wait()?;
        }
        Ok(Some(scores))
    }

    pub(super) fn predict_on(
        &self,
        (device, gpu): (&DeviceHandle, &Arc<Gpu>),
        features: &Features<'_>,
        rows: &Rows<'_>,
        context: &Context<'_>,
        scores: &mut [f64],
    ) -> Result<()> {
        let resident = CudaBins::of(features);
        let (workspace, trees) = self.on_gpu((device, gpu), resident.is_some())?;
        let workspace = &mut *workspace.lock().unwrap_or_else(PoisonError::into_inner);
        let outputs = self.base_scores.len();
        let stride = resident.map_or(self.used.len(), |_| features.width()).div_ceil(4).max(1);
        let found_words = match trees.values {
            Some(_) => 2 * outputs,
            None => self.trees.len().min(MAX_TREES_PER_DISPATCH).div_ceil(2),
        };
        let max_words = workspace.queue.max_words().min(MAX_WORDS_PER_PASS);
        let pass_rows = (max_words / stride.max(found_words + 1)).clamp(1, MAX_ROWS_PER_PASS);
        let mut bytes = Vec::new();
        for (rows, scores) in rows.chunks(pass_rows).zip(scores.chunks_mut(pass_rows * outputs)) {
            context.check()?;
            let shards = match resident {
                Some(bins) => bins.table(&mut workspace.queue, &rows, max_words)?.shards,
                None => {
                    bytes.resize(rows.len() * stride * 4, 0);
                    self.bin_by_row(features, &rows, stride * 4, &mut bytes, context)?;
                    let table = workspace.table.get(&mut workspace.queue, rows.len() * stride)?;
                    workspace.queue.write(&table, 0, &bytes)?;
                    vec![GpuShard { rows: 0..rows.len(), stride, table }]
                }
            };
            for shard in shards {
                let scores = &mut scores[shard.rows.start * outputs..shard.rows.end * outputs];
                match &trees.values {
                    Some(values) => {
                        self.add_on_gpu(workspace, (&trees.forests[0].1, values), &shard, scores)?;
                    }
                    None => self.add_on_host(workspace, &trees, &shard, scores, context)?,
                }
            }
        }
        Ok(())
    }

    fn bin_by_row(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        row_bytes: usize,
        bytes: &mut [u8],
        context: &Context<'_>,
    ) -> Result<()> {
        let workspaces = PerWorker::<Vec<BlockBins>>::new(context);
        let blocks = rows.chunks(BLOCK_ROWS).zip(bytes.chunks_mut(BLOCK_ROWS * row_bytes));
        context.for_each(blocks, |(rows, bytes), worker| {
            let columns = &mut *workspaces.get(worker);
            self.bin_block(features, &rows, context.simd, columns);
            for (row, bytes) in bytes.chunks_mut(row_bytes).enumerate() {
                bytes.iter_mut().zip(&*columns).for_each(|(byte, column)| *byte = column.0[row]);
            }
        })
    }

    fn upload(
        &self,
        queue: &mut Queue,
        location: impl Fn(usize) -> BinLocation,
    ) -> Result<GpuTrees> {
        let Self { trees, linked_trees, .. } = self;
        let all_words: usize =
            trees.iter().map(|tree| PackedTrees::words_of(tree.splits.len())).sum();
        let adds_values = queue.gpu().is_cuda()
            && (1..MAX_FOREST_WORDS).contains(&all_words)
            && self.base_scores.len() <= Kernel::MAX_GROUPS;
        let (max_trees, max_words) = match adds_values {
            true => (trees.len(), all_words),
            false => (MAX_TREES_PER_DISPATCH, queue.max_words()),
        };
        let mut forests = Vec::new();
        let mut first = 0;
        while first < trees.len() {
            let mut words = 0;
            let fitting = trees[first..].iter().take(max_trees).take_while(|tree| {
                words += PackedTrees::words_of(tree.splits.len());
                words <= max_words
            });
            let group = first..first + fitting.count().max(1);
            let mut forest = PackedTrees::with_capacity(group.len());
            for (tree, linked) in trees[group.clone()].iter().zip(&linked_trees[group.clone()]) {
                let rules = tree
                    .splits
                    .iter()
                    .map(|split| location(split.column as usize).rule(&split.rule));
                let (root, links) = linked.links();
                forest.add(root, rules.zip(links));
            }
            first = group.end;
            forests.push((group, queue.buffer_from(forest.words())?));
        }
        let values = adds_values.then(|| LeafValues::upload(queue, trees)).transpose()?;
        Ok(GpuTrees { forests, values })
    }

    fn add_on_gpu(
        &self,
        workspace: &mut Workspace,
        (forest, values): (&Buffer, &LeafValues),
        shard: &GpuShard,
        scores: &mut [f64],
    ) -> Result<()> {
        let queue = &mut workspace.queue;
        let bases = workspace.bases.upload(queue, cast_slice(&self.base_scores))?;
        let words = 2 * scores.len();
        let output = workspace.scores.get(queue, words)?;
        // A sentinel, which stays if the kernel does not run.
        queue.write(&output, words - 2, &[u64::MAX])?;
        values.add(queue, shard, [forest, &bases, &output], self.base_scores.len())?;
        queue.read(&output, words, |bytes| cast_slice_mut(scores).copy_from_slice(bytes))?;
        if scores[scores.len() - 1].to_bits() == u64::MAX {
            return Err(queue.wrong_result("it did not find the rows' leaves"));
        }
        Ok(())
    }

    fn add_on_host(
        &self,
        Workspace { queue, leaf_finder, .. }: &mut Workspace,
        GpuTrees { forests, .. }: &GpuTrees,
        shard: &GpuShard,
        scores: &mut [f64],
        context: &Context<'_>,
    ) -> Result<()> {
        let Self { trees, base_scores: base, .. } = self;
        scores.chunks_mut(base.len()).for_each(|row| row.copy_from_slice(base));
        for (indices, forest) in forests {
            let counts: Vec<_> =
                trees[indices.clone()].iter().map(|tree| tree.values.len()).collect();
            let leaves = leaf_finder.leaves(queue, shard, forest, &counts)?;
            let blocks = scores.chunks_mut(BLOCK_ROWS * base.len()).zip((0..).step_by(BLOCK_ROWS));
            context.for_each(blocks, |(scores, first), _| {
                for (index, leaves) in indices.clone().zip(&leaves) {
                    let values = &trees[index].values;
                    let output_scores = scores[index % base.len()..].iter_mut();
                    let rows = output_scores.step_by(base.len()).zip(&leaves[first..]);
                    rows.for_each(|(score, &leaf)| *score += values[usize::from(leaf)]);
                }
            })?;
        }
        Ok(())
    }
}
