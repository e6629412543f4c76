//! Prediction on a GPU, which finds the leaves. The host adds their values, in the CPU's order.

use std::ops::Range;
use std::sync::Arc;

use tabmill_base::{Context, PerWorker, Result};
use tabmill_device::{Buffer, Gpu, Kernel, Queue, Reused};
use tabmill_table::{Features, Rows};

use super::Ensemble;
use super::sweep::{BLOCK_ROWS, BlockBins};
use crate::gpu::{CudaBins, Forest, Place, Shard, Walks};

/// Few enough that a pass is brief, and has room for many trees.
const MOST_ROWS_PER_PASS: usize = 1 << 17;
/// For the bins of a pass, its trees, or its leaves.
const MOST_WORDS_PER_PASS: usize = 1 << 23;

/// The trees on a GPU, in groups that are walked together.
struct Passes<'a> {
    ensemble: &'a Ensemble,
    queue: Queue,
    forests: Vec<(Range<usize>, Buffer)>,
    walks: Walks,
}

impl Ensemble {
    pub(super) fn predict_on(
        &self,
        gpu: &Arc<Gpu>,
        features: &Features<'_>,
        rows: &Rows<'_>,
        context: &Context<'_>,
        scores: &mut [f64],
    ) -> Result<()> {
        let resident = CudaBins::of(features);
        let outputs = self.base.len();
        let stride = resident.map_or(self.used.len(), |_| features.width()).div_ceil(4).max(1);
        let queue = gpu.queue()?;
        let most_words = queue.most_words().min(MOST_WORDS_PER_PASS);
        let pass_rows = (most_words / stride).min(MOST_ROWS_PER_PASS).min(rows.len()).max(1);
        let place = |used: usize| Place::Byte(resident.map_or(used, |_| self.used[used]));
        let mut passes = Passes::new(self, queue, place, most_words, pass_rows)?;
        let mut table = Reused::default();
        let mut bytes = Vec::new();
        for (rows, scores) in rows.chunks(pass_rows).zip(scores.chunks_mut(pass_rows * outputs)) {
            let shards = match resident {
                Some(bins) => bins.table(&mut passes.queue, &rows, most_words)?.shards,
                None => {
                    bytes.resize(rows.len() * stride * 4, 0);
                    self.bin_by_row(features, &rows, stride * 4, &mut bytes, context)?;
                    let table = table.get(&mut passes.queue, rows.len() * stride)?;
                    passes.queue.write(&table, 0, &bytes)?;
                    vec![Shard { rows: 0..rows.len(), stride, table }]
                }
            };
            for shard in shards {
                let own = shard.rows.start * outputs..shard.rows.end * outputs;
                passes.score(&shard, &mut scores[own], context)?;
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
        let spaces = PerWorker::<Vec<BlockBins>>::new(context);
        let blocks = rows.chunks(BLOCK_ROWS).zip(bytes.chunks_mut(BLOCK_ROWS * row_bytes));
        context.for_each(blocks, |(rows, bytes), worker| {
            let columns = &mut *spaces.get(worker);
            self.bin_block(features, &rows, columns);
            for (row, bytes) in bytes.chunks_mut(row_bytes).enumerate() {
                bytes.iter_mut().zip(&*columns).for_each(|(byte, column)| *byte = column.0[row]);
            }
        })
    }
}

impl<'a> Passes<'a> {
    fn new(
        ensemble: &'a Ensemble,
        mut queue: Queue,
        place: impl Fn(usize) -> Place,
        most_words: usize,
        pass_rows: usize,
    ) -> Result<Self> {
        let Ensemble { trees, walkers, .. } = ensemble;
        let most_trees = (most_words / pass_rows.div_ceil(2)).min(Kernel::MOST_GROUPS);
        let mut forests = Vec::new();
        let mut first = 0;
        while first < trees.len() {
            let mut words = 0;
            let fitting = trees[first..].iter().take(most_trees).take_while(|tree| {
                words += Forest::words_of(tree.splits.len());
                words <= most_words
            });
            let own = first..first + fitting.count().max(1);
            let mut forest = Forest::with_room_for(own.len());
            for (tree, walker) in trees[own.clone()].iter().zip(&walkers[own.clone()]) {
                let rules =
                    tree.splits.iter().map(|own| place(own.column as usize).rule(&own.rule));
                let (root, links) = walker.links();
                forest.add(root, rules.zip(links));
            }
            first = own.end;
            forests.push((own, queue.filled(forest.words())?));
        }
        Ok(Self { ensemble, queue, forests, walks: Walks::default() })
    }

    fn score(&mut self, shard: &Shard, scores: &mut [f64], context: &Context<'_>) -> Result<()> {
        let Ensemble { trees, base, .. } = self.ensemble;
        scores.chunks_mut(base.len()).for_each(|row| row.copy_from_slice(base));
        for (numbers, forest) in &self.forests {
            let counts: Vec<_> =
                trees[numbers.clone()].iter().map(|tree| tree.values.len()).collect();
            let leaves = self.walks.leaves(&mut self.queue, shard, forest, &counts)?;
            let blocks = scores.chunks_mut(BLOCK_ROWS * base.len()).zip((0..).step_by(BLOCK_ROWS));
            context.for_each(blocks, |(scores, first), _| {
                for (number, leaves) in numbers.clone().zip(&leaves) {
                    let values = &trees[number].values;
                    let own = scores[number % base.len()..].iter_mut();
                    let rows = own.step_by(base.len()).zip(&leaves[first..]);
                    rows.for_each(|(score, &leaf)| *score += values[usize::from(leaf)]);
                }
            })?;
        }
        Ok(())
    }
}
