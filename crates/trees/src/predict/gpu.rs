//! Prediction on a GPU, which finds the leaves. The host adds their values, in the CPU's order.

use std::ops::Range;
use std::sync::Arc;

use tabmill_base::{Context, PerWorker, Result};
use tabmill_device::{Buffer, Gpu, Kernel, Queue, ScratchBuffer};
use tabmill_table::{Features, Rows};

use super::TreeEnsemble;
use super::sweep::{BLOCK_ROWS, BlockBins};
use crate::gpu::{BinLocation, CudaBins, GpuShard, LeafFinder, PackedTrees};

/// Small enough that a dispatch is short, and that its output holds the leaves of many trees.
const MAX_ROWS_PER_PASS: usize = 1 << 17;
/// The limit on each buffer of a pass: its bins, its trees and its leaves.
const MAX_WORDS_PER_PASS: usize = 1 << 23;

/// The trees on a GPU, in groups that one dispatch traverses together.
struct GpuPredictor<'a> {
    ensemble: &'a TreeEnsemble,
    queue: Queue,
    forests: Vec<(Range<usize>, Buffer)>,
    leaf_finder: LeafFinder,
}

impl TreeEnsemble {
    pub(super) fn predict_on(
        &self,
        gpu: &Arc<Gpu>,
        features: &Features<'_>,
        rows: &Rows<'_>,
        context: &Context<'_>,
        scores: &mut [f64],
    ) -> Result<()> {
        let resident = CudaBins::of(features);
        let outputs = self.base_scores.len();
        let stride = resident.map_or(self.used.len(), |_| features.width()).div_ceil(4).max(1);
        let queue = gpu.queue()?;
        let max_words = queue.max_words().min(MAX_WORDS_PER_PASS);
        let pass_rows = (max_words / stride).min(MAX_ROWS_PER_PASS).min(rows.len()).max(1);
        let location = |used: usize| BinLocation::Byte(resident.map_or(used, |_| self.used[used]));
        let mut predictor = GpuPredictor::new(self, queue, location, max_words, pass_rows)?;
        let mut table = ScratchBuffer::default();
        let mut bytes = Vec::new();
        for (rows, scores) in rows.chunks(pass_rows).zip(scores.chunks_mut(pass_rows * outputs)) {
            let shards = match resident {
                Some(bins) => bins.table(&mut predictor.queue, &rows, max_words)?.shards,
                None => {
                    bytes.resize(rows.len() * stride * 4, 0);
                    self.bin_by_row(features, &rows, stride * 4, &mut bytes, context)?;
                    let table = table.get(&mut predictor.queue, rows.len() * stride)?;
                    predictor.queue.write(&table, 0, &bytes)?;
                    vec![GpuShard { rows: 0..rows.len(), stride, table }]
                }
            };
            for shard in shards {
                let span = shard.rows.start * outputs..shard.rows.end * outputs;
                predictor.score(&shard, &mut scores[span], context)?;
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
}

impl<'a> GpuPredictor<'a> {
    fn new(
        ensemble: &'a TreeEnsemble,
        mut queue: Queue,
        location: impl Fn(usize) -> BinLocation,
        max_words: usize,
        pass_rows: usize,
    ) -> Result<Self> {
        let TreeEnsemble { trees, linked_trees, .. } = ensemble;
        let max_trees = (max_words / pass_rows.div_ceil(2)).min(Kernel::MAX_GROUPS);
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
        Ok(Self { ensemble, queue, forests, leaf_finder: LeafFinder::default() })
    }

    fn score(&mut self, shard: &GpuShard, scores: &mut [f64], context: &Context<'_>) -> Result<()> {
        let TreeEnsemble { trees, base_scores: base, .. } = self.ensemble;
        scores.chunks_mut(base.len()).for_each(|row| row.copy_from_slice(base));
        for (indices, forest) in &self.forests {
            let counts: Vec<_> =
                trees[indices.clone()].iter().map(|tree| tree.values.len()).collect();
            let leaves = self.leaf_finder.leaves(&mut self.queue, shard, forest, &counts)?;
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
