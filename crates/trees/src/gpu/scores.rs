//! The scores and derivatives of a booster's rows on CUDA. Only totals come back to the host. The
//! structs are those of `kernels/scores.cu`.

use bytemuck::{cast_slice, pod_collect_to_vec};
use tabmill_base::math::exp;
use tabmill_base::{OrderFreeSum, Result};
use tabmill_device::{Buffer, Queue, Replay};
use tabmill_learn::{KernelLoss, MaxDerivatives};

use super::kernels::{self, GROUP_ROWS, graph, groups_for, launch};
use super::partition::LinkedSplits;
use super::table::ShardBuffers;
use super::tree_totals::{LeafTotals, TreeParameters, leaf_totals};
use super::{GpuShard, GpuTable, PackedTrees};
use crate::histogram::quantize::GradientSums;

const LEAF_GROUP_ROWS: usize = 8192;
const LIMBS: usize = 64;
/// Each thread of a kernel over all rows takes this many.
const ROWS_PER_THREAD: usize = 8;

/// The rows of one table when training begins.
pub struct InitialRows<'a> {
    pub table: &'a GpuTable,
    /// The scores of each output.
    pub scores: Vec<Vec<f64>>,
    pub targets: &'a [f64],
    /// The weights of the derivatives.
    pub weights: Vec<f32>,
    /// Each row's weight in a leaf's total, which is zero only if it is held out.
    pub steps: Vec<i64>,
    /// The sorted rows that are scored, each with its weight in the metric.
    pub held_out: Vec<(usize, f64)>,
}

/// The state of one shard, and the graphs that work on it.
struct ShardScores {
    scores: Buffer,
    saved_scores: Option<Buffer>,
    /// The scores of its held-out rows, row after row.
    gathered: Buffer,
    held_out: usize,
    derive: Replay,
    quantize: Replay,
    assign: Replay,
    add: Replay,
    score: Replay,
}

struct TableScores<'a> {
    table: &'a GpuTable,
    splits: Buffer,
    shards: Vec<ShardScores>,
}

/// The buffers that all shards share.
struct Shared {
    loss: Buffer,
    tree: Buffer,
    values: Buffer,
    totals: Buffer,
}

pub struct GpuScores<'a> {
    /// The training table and then the validation tables.
    tables: Vec<TableScores<'a>>,
    /// The partitions of the training table's shards.
    pub partitions: Vec<ShardBuffers<'a>>,
    shared: Shared,
    outputs: usize,
}

impl ShardScores {
    /// Only a shard of the training table has a `partition`.
    fn new(
        queue: &mut Queue,
        (initial, shard): (&InitialRows<'_>, &GpuShard),
        partition: Option<&ShardBuffers<'_>>,
        splits: &Buffer,
        Shared { loss, tree, values, totals }: &Shared,
        loss_kind: usize,
    ) -> Result<Self> {
        let (span, rows, outputs) = (&shard.rows, shard.rows.len(), initial.scores.len());
        let scores = queue.buffer(2 * rows * outputs)?;
        for (output, initial) in initial.scores.iter().enumerate() {
            queue.write(&scores, 2 * rows * output, &initial[span.clone()])?;
        }
        let learned = if partition.is_some() { span.clone() } else { 0..0 };
        let targets = queue.buffer_from(cast_slice(&initial.targets[span.clone()]))?;
        let weights = queue.buffer_from(cast_slice(&initial.weights[learned.clone()]))?;
        let steps = queue.buffer_from(cast_slice(&initial.steps[learned.clone()]))?;
        let derivatives = queue.buffer(2 * learned.len() * outputs)?;
        let leaves = queue.buffer(rows)?;
        let held_out = initial.held_out.iter().filter(|(row, _)| span.contains(row));
        let held_out = Vec::from_iter(
            held_out.map(|(row, weight)| [(row - span.start) as u64, weight.to_bits()]),
        );
        let held_out_rows = queue.buffer_from(cast_slice(&held_out))?;
        let gathered = queue.buffer(2 * held_out.len() * outputs)?;

        let is_training = usize::from(partition.is_some());
        let arguments =
            [rows, shard.stride, span.start, outputs, loss_kind, held_out.len(), is_training];
        let groups = groups_for(rows.div_ceil(ROWS_PER_THREAD));
        let single = |kernel, buffers: &[&Buffer], groups| {
            graph([launch(kernel, buffers, groups)], &arguments)
        };
        let words = partition.map_or(&steps, |partition| &partition.words);
        let quantize = partition.into_iter().flat_map(|ShardBuffers { order, nodes, .. }| {
            [
                launch(
                    &kernels::QUANTIZE_ROWS,
                    &[tree, &derivatives, &steps, words, totals],
                    groups,
                ),
                launch(&kernels::FILL_ROOT, &[words, order, nodes], rows.div_ceil(GROUP_ROWS)),
            ]
        });
        let deriving = [loss, &scores, &targets, &weights, &derivatives, totals];
        let assigning = [&shard.table, tree, splits, &derivatives, &steps, words, &leaves, totals];
        let scoring = [loss, &scores, &targets, &held_out_rows, &gathered, totals];
        Ok(Self {
            derive: single(&kernels::COMPUTE_DERIVATIVES, &deriving, groups)?,
            quantize: graph(quantize, &arguments)?,
            assign: single(&kernels::ASSIGN_LEAVES, &assigning, rows.div_ceil(LEAF_GROUP_ROWS))?,
            add: single(&kernels::ADD_LEAF_VALUES, &[tree, &leaves, values, &scores], groups)?,
            score: single(&kernels::SCORE_HELD_OUT, &scoring, groups_for(held_out.len()))?,
            held_out: held_out.len(),
            saved_scores: None,
            scores,
            gathered,
        })
    }
}

impl<'a> GpuScores<'a> {
    /// The most device memory that so many rows take, if up to half of them are held out.
    pub fn max_bytes(rows: usize, outputs: usize) -> usize {
        (48 + 28 * outputs) * rows
    }

    pub fn new(
        queue: &mut Queue,
        tables: &[InitialRows<'a>],
        loss: KernelLoss,
        max_leaves: usize,
    ) -> Result<Self> {
        let (kind, parameters) = match loss {
            KernelLoss::Squared { unit } => (0, [1.0 / unit, 0.0, 0.0, 0.0]),
            KernelLoss::Logistic => (1, [0.0; 4]),
            KernelLoss::Softmax => (2, [0.0; 4]),
            KernelLoss::Tweedie { power, shift } => (3, [0.0, power, shift, exp(-shift)]),
        };
        let outputs = tables[0].scores.len();
        let shared = Shared {
            loss: queue.buffer_from(cast_slice(&parameters))?,
            tree: queue.buffer(size_of::<TreeParameters>() / 4)?,
            values: queue.buffer(2 * max_leaves)?,
            totals: queue.buffer(2 * (6 * max_leaves).max(3 * LIMBS + 2).max(outputs))?,
        };
        // Fewer than two leaves are expanded for each that the tree keeps.
        let partition = |shard| ShardBuffers::new(queue, shard, 4 * max_leaves + 1);
        let partitions: Vec<_> =
            tables[0].table.shards.iter().map(partition).collect::<Result<_>>()?;
        let mut all = Vec::new();
        for initial in tables {
            let splits = queue.buffer(PackedTrees::words_of(2 * max_leaves))?;
            let shards = initial.table.shards.iter().enumerate().map(|(index, shard)| {
                let partition = all.is_empty().then(|| &partitions[index]);
                ShardScores::new(queue, (initial, shard), partition, &splits, &shared, kind)
            });
            let shards = shards.collect::<Result<_>>()?;
            all.push(TableScores { table: initial.table, splits, shards });
        }
        Ok(Self { tables: all, partitions, shared, outputs })
    }

    /// Replays one graph of each shard of some `tables`, and returns the first `count` totals.
    fn totals(
        &mut self,
        queue: &mut Queue,
        tables: std::ops::Range<usize>,
        graph: fn(&mut ShardScores) -> &mut Replay,
        count: usize,
    ) -> Result<Vec<i64>> {
        let totals = &self.shared.totals;
        if count > 0 {
            queue.clear(totals, 2 * count)?;
        }
        for shard in self.tables[tables].iter_mut().flat_map(|table| &mut table.shards) {
            queue.replay(graph(shard), 1)?;
        }
        if count == 0 { Ok(Vec::new()) } else { queue.read(totals, 2 * count, pod_collect_to_vec) }
    }

    /// Computes the derivatives, and returns each output's maxima.
    pub fn derive(&mut self, queue: &mut Queue) -> Result<Vec<MaxDerivatives>> {
        let peaks = self.totals(queue, 0..1, |shard| &mut shard.derive, self.outputs)?;
        let peaks = cast_slice::<_, [f32; 2]>(&peaks).iter();
        Ok(peaks.map(|&[gradient, hessian]| MaxDerivatives { gradient, hessian }).collect())
    }

    /// Puts the sampled rows in the root. Returns their sums, and that of their squared gradients.
    pub fn begin_tree(
        &mut self,
        queue: &mut Queue,
        tree: TreeParameters,
    ) -> Result<(GradientSums, i64)> {
        queue.write(&self.shared.tree, 0, &[tree])?;
        for ShardBuffers { nodes, .. } in &self.partitions {
            queue.clear(nodes, nodes.words())?;
        }
        let totals = self.totals(queue, 0..1, |shard| &mut shard.quantize, 4)?;
        Ok((GradientSums { gradient: totals[0], hessian: totals[1], rows: totals[2] }, totals[3]))
    }

    /// Finds each row's leaf. Returns the sums and the weight of each of `tree.leaves`.
    pub fn assign_leaves(
        &mut self,
        queue: &mut Queue,
        tree: TreeParameters,
        splits: &LinkedSplits,
    ) -> Result<Vec<LeafTotals>> {
        queue.write(&self.shared.tree, 0, &[tree])?;
        for table in &self.tables {
            queue.write(&table.splits, 0, splits.packed(table.table).words())?;
        }
        let all = 0..self.tables.len();
        let totals =
            self.totals(queue, all, |shard| &mut shard.assign, 6 * tree.leaves as usize)?;
        Ok(leaf_totals(&totals))
    }

    /// Adds the value of each row's leaf to its score.
    pub fn add_values(&mut self, queue: &mut Queue, values: &[f64]) -> Result<()> {
        queue.write(&self.shared.values, 0, values)?;
        self.totals(queue, 0..self.tables.len(), |shard| &mut shard.add, 0).map(drop)
    }

    /// The sum of the weighted losses of a table's held-out rows. It is NaN unless all are finite.
    pub fn held_out_loss(&mut self, queue: &mut Queue, table: usize) -> Result<f64> {
        let totals =
            self.totals(queue, table..table + 1, |shard| &mut shard.score, 3 * LIMBS + 2)?;
        let (limbs, counts) = totals.as_chunks::<3>();
        if counts[1] as usize
            != self.tables[table].shards.iter().map(|shard| shard.held_out).sum::<usize>()
        {
            return Err(queue.wrong_result("it did not score all held-out rows"));
        }
        let limb =
            |parts: &[i64; 3]| parts.iter().rfold(0, |limb, &part| (limb << 32) + i128::from(part));
        let sum = OrderFreeSum::from_limbs(limbs.iter().map(limb).collect());
        Ok(if counts[0] > 0 { f64::NAN } else { sum.value() })
    }

    /// The scores of a table's held-out rows, row after row.
    pub fn held_out_scores(&mut self, queue: &mut Queue, table: usize) -> Result<Vec<f64>> {
        self.held_out_loss(queue, table)?;
        let mut scores = Vec::new();
        for shard in &self.tables[table].shards {
            let words = 2 * shard.held_out * self.outputs;
            scores.extend(queue.read(&shard.gathered, words, pod_collect_to_vec::<_, f64>)?);
        }
        Ok(scores)
    }

    pub fn save(&mut self, queue: &mut Queue) -> Result<()> {
        for shard in self.tables.iter_mut().flat_map(|table| &mut table.shards) {
            let saved = shard.saved_scores.insert(queue.buffer(shard.scores.words())?);
            queue.copy(&shard.scores, saved)?;
        }
        Ok(())
    }

    pub fn restore(&mut self, queue: &mut Queue) -> Result<()> {
        for shard in self.tables.iter_mut().flat_map(|table| &mut table.shards) {
            if let Some(saved) = shard.saved_scores.take() {
                queue.copy(&saved, &shard.scores)?;
                queue.wait()?;
            }
        }
        Ok(())
    }
}
