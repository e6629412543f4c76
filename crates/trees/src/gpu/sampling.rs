//! Row sampling, quantization and leaf sums on Vulkan and Metal, from the host's derivatives.

use bytemuck::{cast, cast_slice, pod_collect_to_vec};
use tabmill_base::Result;
use tabmill_device::{Buffer, Queue, ScratchBuffer};

use super::kernels::{GROUP_ROWS, SAMPLE_ROWS, SUM_LEAVES};
use super::table::ShardBuffers;
use super::tree_totals::{LeafTotals, TreeParameters, join_halves, leaf_totals};

/// The totals of the rows that a tree is grown on.
#[derive(Clone, Copy)]
pub struct RootTotals {
    pub rows: u64,
    pub squared_gradients: i64,
}

struct ShardRows {
    derivatives: Buffer,
    steps: Buffer,
}

pub struct GpuSampler {
    shards: Vec<ShardRows>,
    /// The `Tree` of `kernels/sampling.wgsl`.
    tree: Buffer,
    totals: ScratchBuffer,
}

impl GpuSampler {
    /// `steps` has each row's weight in a leaf's total, which is zero only if it is held out.
    pub fn new(queue: &mut Queue, shards: &[ShardBuffers<'_>], steps: &[i64]) -> Result<Self> {
        let upload = |ShardBuffers { shard, .. }: &ShardBuffers<'_>| {
            let steps = queue.buffer_from(cast_slice(&steps[shard.rows.clone()]))?;
            Ok(ShardRows { derivatives: queue.buffer(steps.words())?, steps })
        };
        let shards = shards.iter().map(upload).collect::<Result<_>>()?;
        Ok(Self { shards, tree: queue.buffer(8)?, totals: ScratchBuffer::default() })
    }

    /// Where the gradient and the hessian of each row of a shard go.
    pub fn derivatives(&self, shard: usize) -> &Buffer {
        &self.shards[shard].derivatives
    }

    /// Writes the packed words of the rows that are drawn, and zero for the others.
    pub fn sample(
        &mut self,
        queue: &mut Queue,
        shards: &[ShardBuffers<'_>],
        tree: TreeParameters,
    ) -> Result<RootTotals> {
        let exponents =
            tree.scales.map(|power_of_two| (power_of_two.to_bits() >> 52) as i32 - 1023);
        let limit = (tree.fraction * (1_u64 << 53) as f64).ceil() as u64;
        queue.write(&self.tree, 0, &[cast(exponents), tree.noise, tree.sample, limit])?;
        let totals = self.cleared_totals(queue, 2)?;
        for (ShardBuffers { shard, words, .. }, own) in shards.iter().zip(&self.shards) {
            queue.run(
                &SAMPLE_ROWS,
                &[shard.rows.len(), shard.rows.start],
                &[&self.tree, &own.derivatives, &own.steps, words, &totals],
                [shard.rows.len().div_ceil(GROUP_ROWS), 1],
            )?;
        }
        let halves: Vec<[i64; 2]> = queue.read(&totals, 8, pod_collect_to_vec)?;
        let [rows, squares] = [halves[0], halves[1]].map(join_halves);
        Ok(RootTotals { rows: rows as u64, squared_gradients: squares as i64 })
    }

    /// Zeros for so many totals of two 64-bit halves each.
    pub fn cleared_totals(&mut self, queue: &mut Queue, count: usize) -> Result<Buffer> {
        let totals = self.totals.get(queue, 4 * count)?;
        queue.clear(&totals, 4 * count).map(|()| totals)
    }

    /// Adds the rows of a shard to three `totals` for each of `count` leaves. `leaves` has those
    /// of its rows.
    pub fn add_to_leaves(
        &self,
        queue: &mut Queue,
        (index, ShardBuffers { shard, words, .. }): (usize, &ShardBuffers<'_>),
        [leaves, totals]: [&Buffer; 2],
        count: usize,
    ) -> Result<()> {
        let ShardRows { derivatives, steps } = &self.shards[index];
        queue.run(
            &SUM_LEAVES,
            &[shard.rows.len(), shard.rows.start, count],
            &[&self.tree, derivatives, steps, words, totals, leaves],
            [shard.rows.len().div_ceil(GROUP_ROWS), 1],
        )
    }

    pub fn read_leaves(
        queue: &mut Queue,
        totals: &Buffer,
        count: usize,
    ) -> Result<Vec<LeafTotals>> {
        Ok(leaf_totals(&queue.read(totals, 12 * count, pod_collect_to_vec)?))
    }
}
