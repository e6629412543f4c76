//! Finding the leaves of many rows in many trees.

use bytemuck::{cast_slice, cast_slice_mut};
use tabmill_base::Result;
use tabmill_device::{Buffer, Kernel, Queue, ScratchBuffer};

use super::GpuShard;
use super::kernels::{ADD_TREES, FIND_LEAVES, LEAF, RULE_WORDS, groups_for};
use crate::tree::{NodeRef, Tree};

const NODE_WORDS: usize = RULE_WORDS + 2;

/// Trees as the kernel reads them: their roots, and then their splits.
pub struct PackedTrees {
    words: Vec<u32>,
    added: usize,
}

impl PackedTrees {
    /// The number of words that a tree with `splits` splits takes.
    pub fn words_of(splits: usize) -> usize {
        1 + splits * NODE_WORDS
    }

    pub fn with_capacity(trees: usize) -> Self {
        Self { words: vec![LEAF; trees], added: 0 }
    }

    pub fn add(
        &mut self,
        root: NodeRef,
        splits: impl Iterator<Item = ([u32; RULE_WORDS], [NodeRef; 2])>,
    ) {
        let first = self.words.len();
        let link = |link: NodeRef| match link {
            NodeRef::Split(index) => (first + index * NODE_WORDS) as u32,
            NodeRef::Leaf(leaf) => LEAF | leaf as u32,
        };
        self.words[self.added] = link(root);
        self.added += 1;
        for (rule, [left, right]) in splits {
            self.words.extend(rule.into_iter().chain([link(left), link(right)]));
        }
    }

    pub fn words(&self) -> &[u32] {
        &self.words
    }
}

/// The values of some trees' leaves on CUDA, where they can be added in double precision.
pub struct LeafValues {
    starts: Buffer,
    values: Buffer,
}

impl LeafValues {
    pub fn upload(queue: &mut Queue, trees: &[Tree]) -> Result<Self> {
        let (mut starts, mut values) = (Vec::new(), Vec::new());
        for tree in trees {
            starts.push(values.len() as u32);
            values.extend(&tree.values);
        }
        let values: Vec<f64> = values;
        let starts = queue.buffer_from(&starts)?;
        Ok(Self { starts, values: queue.buffer_from(cast_slice(&values))? })
    }

    /// Writes the `scores` of a shard, row after row, from the trees of `forest` and the `bases` of
    /// so many `outputs`.
    pub fn add(
        &self,
        queue: &mut Queue,
        shard: &GpuShard,
        [forest, bases, scores]: [&Buffer; 3],
        outputs: usize,
    ) -> Result<()> {
        let arguments = [shard.rows.len(), shard.stride, self.starts.words()];
        let buffers = [&shard.table, forest, &self.starts, &self.values, bases, scores];
        queue.run(&ADD_TREES, &arguments, &buffers, [groups_for(shard.rows.len()), outputs])
    }
}

/// Runs the kernel that finds leaves, and owns its output buffers.
#[derive(Default)]
pub struct LeafFinder {
    output: ScratchBuffer,
    words: Vec<u32>,
    /// The kernel echoes this call counter, so that a stale result can be detected.
    serial: u32,
}

impl LeafFinder {
    /// The leaves of the last call, on the GPU.
    pub fn found(&mut self, queue: &mut Queue) -> Result<Buffer> {
        self.output.get(queue, self.words.len())
    }

    /// For each tree of `forest`, the leaf of each row of `shard`. `leaf_counts` validates the
    /// result.
    pub fn leaves(
        &mut self,
        queue: &mut Queue,
        shard: &GpuShard,
        forest: &Buffer,
        leaf_counts: &[usize],
    ) -> Result<Vec<&[u16]>> {
        let trees = leaf_counts.len();
        let rows = shard.rows.len();
        let pairs = shard.rows.len().div_ceil(2);
        let words = trees * pairs + 1;
        let groups = [pairs.div_ceil(Kernel::THREADS), trees];
        let output = self.output.get(queue, words)?;
        self.serial = self.serial.wrapping_add(1);
        let arguments = [rows, shard.stride, 0, 0, 0, 0, trees, self.serial as usize];
        queue.run(&FIND_LEAVES, &arguments, &[&shard.table, forest, &output], groups)?;
        self.words.resize(words, 0);
        queue
            .read(&output, words, |found| cast_slice_mut(&mut self.words).copy_from_slice(found))?;
        let of_trees = cast_slice::<_, u16>(&self.words).chunks_exact(2 * pairs).take(trees);
        let found: Vec<&[u16]> = of_trees.map(|leaves| &leaves[..rows]).collect();
        let highest = |leaves: &[u16]| usize::from(leaves.iter().copied().fold(0, u16::max));
        if self.words[words - 1] != self.serial
            || found.iter().zip(leaf_counts).any(|(leaves, &count)| highest(leaves) >= count)
        {
            return Err(queue.wrong_result("it did not find the rows' leaves"));
        }
        Ok(found)
    }
}
