//! Finding the leaves of many rows in many trees.

use bytemuck::{cast_slice, cast_slice_mut};
use tabmill_base::Result;
use tabmill_device::{Buffer, Kernel, Queue, Reused};

use super::Shard;
use super::kernels::{FIND_LEAVES, LEAF, RULE_WORDS};
use crate::tree::Linked;

const NODE_WORDS: usize = RULE_WORDS + 2;

/// Trees as the kernel reads them: their roots, and then their splits.
pub struct Forest {
    words: Vec<u32>,
    added: usize,
}

impl Forest {
    /// The words that a tree of so many splits takes.
    pub fn words_of(splits: usize) -> usize {
        1 + splits * NODE_WORDS
    }

    pub fn with_room_for(trees: usize) -> Self {
        Self { words: vec![LEAF; trees], added: 0 }
    }

    pub fn add(
        &mut self,
        root: Linked,
        splits: impl Iterator<Item = ([u32; RULE_WORDS], [Linked; 2])>,
    ) {
        let first = self.words.len();
        let link = |link: Linked| match link {
            Linked::Split(number) => (first + number * NODE_WORDS) as u32,
            Linked::Leaf(leaf) => LEAF | leaf as u32,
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

/// The space for the leaves that are found.
#[derive(Default)]
pub struct Walks {
    output: Reused,
    words: Vec<u32>,
    /// Tells this call's result from a stale one.
    serial: u32,
}

impl Walks {
    /// For each tree of `forest`, which has so many `leaves`, the leaf of each row of `shard`.
    pub fn leaves(
        &mut self,
        queue: &mut Queue,
        shard: &Shard,
        forest: &Buffer,
        leaves: &[usize],
    ) -> Result<Vec<&[u16]>> {
        let trees = leaves.len();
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
        let all = cast_slice::<_, u16>(&self.words).chunks_exact(2 * pairs).take(trees);
        let found: Vec<&[u16]> = all.map(|own| &own[..rows]).collect();
        let highest = |own: &[u16]| usize::from(own.iter().copied().fold(0, u16::max));
        if self.words[words - 1] != self.serial
            || found.iter().zip(leaves).any(|(own, &count)| highest(own) >= count)
        {
            return Err(queue.distrust("it did not find the rows' leaves"));
        }
        Ok(found)
    }
}
