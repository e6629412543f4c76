//! The GPU's part of a row store: the partition of the tree that is being grown.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use tabmill_base::{Context, Error, Result};
use tabmill_device::{Buffer, Gpu, Kernel, Queue, ScratchBuffer};
use tabmill_table::bins::Layout;

use super::histograms::GpuHistogramBuilder;
use super::kernels::{DIVIDE_NODES, FILL_ROOT, GROUP_ROWS, RULE_WORDS, TASK_WORDS};
use super::sampling::{GpuSampler, RootTotals};
use super::table::ShardBuffers;
use super::{GpuShard, GpuTable, LeafFinder, LeafTotals, PackedTrees, TreeParameters};
use crate::node::{HistogramRequest, NodeId, NodeSplit};
use crate::tree::linked::LinkedTree;
use crate::tree::rule::SplitRule;
use crate::tree::{NodeRef, Tree};

const INITIAL_NODE_CAPACITY: usize = 256;

/// Receives the index of a table, a first row, and the leaves of consecutive rows from that one on.
pub type LeafSink<'a> = &'a mut dyn FnMut(usize, usize, &[u16]);

/// A tree as its root and its splits, each with the links to its two children.
pub struct LinkedSplits {
    root: NodeRef,
    splits: Vec<(usize, SplitRule, [NodeRef; 2])>,
}

impl LinkedSplits {
    /// The tree that `splits` have grown, with these nodes as `leaves`. A row in no such node gets the
    /// leaf `elsewhere`.
    pub fn of_nodes(splits: &[NodeSplit], leaves: &[NodeId], elsewhere: usize) -> Self {
        let mut links = vec![NodeRef::Leaf(elsewhere); 2 * splits.len() + 1];
        splits.iter().enumerate().for_each(|(k, split)| links[split.node] = NodeRef::Split(k));
        leaves.iter().enumerate().for_each(|(leaf, &node)| links[node] = NodeRef::Leaf(leaf));
        let splits = splits.iter().zip(links[1..].as_chunks().0);
        let splits = splits.map(|(split, &links)| (split.column, split.rule, links)).collect();
        Self { root: links[0], splits }
    }

    pub fn of_tree(tree: &Tree) -> Self {
        let linked = LinkedTree::new(tree);
        let (root, links) = linked.links();
        let splits = tree.splits.iter().zip(links);
        Self {
            root,
            splits: splits
                .map(|(split, links)| (split.column as usize, split.rule, links))
                .collect(),
        }
    }

    /// The tree as the kernels read it for one `table`.
    pub fn packed(&self, table: &GpuTable) -> PackedTrees {
        let mut packed = PackedTrees::with_capacity(1);
        let splits = self.splits.iter();
        packed.add(
            self.root,
            splits.map(|(column, rule, links)| (table.locations[*column].rule(rule), *links)),
        );
        packed
    }
}

/// Node sizes stay on the GPU, so a batch of splits and its histograms take one round trip. Each
/// shard therefore gets enough tasks for all of a node's rows, and the surplus ones do nothing.
pub struct GpuPartition<'a> {
    queue: Queue,
    /// The training table and then the validation tables.
    tables: Vec<&'a GpuTable>,
    shards: Vec<ShardBuffers<'a>>,
    histograms: GpuHistogramBuilder,
    /// The splits of the current tree. Split `k` made the nodes `2k + 1` and `2k + 2`.
    splits: Vec<NodeSplit>,
    plan: ScratchBuffer,
    leaf_finder: LeafFinder,
    sampler: Option<GpuSampler>,
}

impl<'a> GpuPartition<'a> {
    /// With the rows' `steps` of weight, the GPU also samples the rows and sums the leaves.
    pub fn new(
        gpu: &Arc<Gpu>,
        tables: Vec<&'a GpuTable>,
        layout: &Layout,
        steps: Option<Vec<i64>>,
    ) -> Result<Self> {
        let mut queue = gpu.queue()?;
        let allocate = |shard| ShardBuffers::new(&mut queue, shard, INITIAL_NODE_CAPACITY);
        let shards: Vec<_> = tables[0].shards.iter().map(allocate).collect::<Result<_>>()?;
        let histograms = GpuHistogramBuilder::new(&mut queue, layout, tables[0])?;
        let sampler = steps.map(|steps| GpuSampler::new(&mut queue, &shards, &steps));
        Ok(Self {
            sampler: sampler.transpose()?,
            queue,
            tables,
            shards,
            histograms,
            splits: Vec::new(),
            plan: ScratchBuffer::default(),
            leaf_finder: LeafFinder::default(),
        })
    }

    pub fn splits(&self) -> &[NodeSplit] {
        &self.splits
    }

    pub fn wait(&mut self) -> Result<()> {
        self.queue.wait()
    }

    /// Uploads the packed words of each block, given with its first row, and puts the rows with a
    /// non-zero word in the root.
    pub fn begin_tree<'w>(
        &mut self,
        blocks: impl Iterator<Item = (usize, &'w [i64])> + Clone,
    ) -> Result<()> {
        for ShardBuffers { shard, words, .. } in &self.shards {
            write_rows(&mut self.queue, words, &shard.rows, blocks.clone())?;
        }
        self.fill_root()
    }

    /// Like [`Self::begin_tree`], but from the derivatives. `None` if the host samples the rows.
    pub fn sample_tree<'d>(
        &mut self,
        tree: TreeParameters,
        blocks: impl Iterator<Item = (usize, &'d [[f32; 2]])> + Clone,
    ) -> Result<Option<RootTotals>> {
        self.splits.clear();
        let Some(sampler) = &mut self.sampler else { return Ok(None) };
        for (index, ShardBuffers { shard, .. }) in self.shards.iter().enumerate() {
            write_rows(&mut self.queue, sampler.derivatives(index), &shard.rows, blocks.clone())?;
        }
        let root = sampler.sample(&mut self.queue, &self.shards, tree)?;
        self.fill_root().map(|()| Some(root))
    }

    fn fill_root(&mut self) -> Result<()> {
        self.splits.clear();
        for ShardBuffers { shard: GpuShard { rows, .. }, words, order, nodes } in &self.shards {
            self.queue.clear(nodes, nodes.words())?;
            let groups = [rows.len().div_ceil(GROUP_ROWS), 1];
            self.queue.run(&FILL_ROOT, &[rows.len()], &[words, order, nodes], groups)?;
        }
        Ok(())
    }

    /// Marks the GPU as failed, and returns the error.
    pub fn wrong_result(&self, cause: &str) -> Error {
        self.queue.wrong_result(cause)
    }

    pub fn split(&mut self, splits: &[NodeSplit]) -> Result<()> {
        self.reserve_nodes(2 * (self.splits.len() + splits.len()) + 1)?;
        let longest = self.shards.iter().map(|buffers| buffers.shard.rows.len()).max().unwrap_or(0);
        let firsts = |split: &NodeSplit| (0..longest.min(split.rows as usize)).step_by(GROUP_ROWS);
        let tasks: usize = splits.iter().map(|split| firsts(split).len()).sum();
        let mut plan = Vec::new();
        for (index, split) in splits.iter().enumerate() {
            let left = 2 * (self.splits.len() + index) + 1;
            let rule = tasks * TASK_WORDS + index * RULE_WORDS;
            plan.extend(
                firsts(split).flat_map(|first| [split.node, first, left, rule].map(|n| n as u32)),
            );
        }
        plan.extend(
            splits
                .iter()
                .flat_map(|split| self.tables[0].locations[split.column].rule(&split.rule)),
        );
        let plan = self.plan.upload(&mut self.queue, &plan)?;
        for ShardBuffers { shard, order, nodes, .. } in &self.shards {
            for first in (0..tasks).step_by(Kernel::MAX_GROUPS) {
                let arguments = [shard.rows.len(), shard.stride, first];
                let groups = [Kernel::MAX_GROUPS.min(tasks - first), 1];
                self.queue.run(
                    &DIVIDE_NODES,
                    &arguments,
                    &[&shard.table, &plan, order, nodes],
                    groups,
                )?;
            }
        }
        self.splits.extend(splits);
        Ok(())
    }

    fn reserve_nodes(&mut self, count: usize) -> Result<()> {
        for ShardBuffers { nodes, .. } in
            self.shards.iter_mut().filter(|buffers| buffers.nodes.words() < 2 * count)
        {
            let larger = self.queue.buffer(4 * count)?;
            self.queue.clear(&larger, larger.words())?;
            self.queue.copy(nodes, &larger)?;
            self.queue.wait()?;
            *nodes = larger;
        }
        Ok(())
    }

    pub fn fill_histograms(
        &mut self,
        requests: &mut [HistogramRequest<'_>],
        has_all_rows: bool,
        context: &Context<'_>,
    ) -> Result<()> {
        self.histograms.fill(&mut self.queue, &self.shards, requests, context)?;
        // For a distributed table, the row counts are checked after the workers' sums are merged.
        if has_all_rows && !requests.iter().all(|request| self.histograms.has_all_rows(request)) {
            return Err(self.queue.wrong_result("its histograms lack some rows"));
        }
        Ok(())
    }

    /// Reports each row's position in `leaves`, or `elsewhere` if it is in none. Every row
    /// traverses the tree, so out-of-bag rows need no partition.
    pub fn find_leaves(
        &mut self,
        leaves: &[NodeId],
        elsewhere: usize,
        sink: LeafSink<'_>,
    ) -> Result<()> {
        let splits = LinkedSplits::of_nodes(&self.splits, leaves, elsewhere);
        self.walk(&splits, leaves.len().max(elsewhere + 1), None, sink)
    }

    /// After [`Self::sample_tree`], reports each row's position in `leaves`, and returns their
    /// totals, which must count the `sampled` rows.
    pub fn sum_leaves(
        &mut self,
        leaves: &[NodeId],
        sampled: u64,
        sink: LeafSink<'_>,
    ) -> Result<Vec<LeafTotals>> {
        let sampler = self.sampler.as_mut().expect("the rows were sampled here");
        let totals = sampler.cleared_totals(&mut self.queue, 3 * leaves.len())?;
        let splits = LinkedSplits::of_nodes(&self.splits, leaves, 0);
        self.walk(&splits, leaves.len(), Some(&totals), sink)?;
        let totals = GpuSampler::read_leaves(&mut self.queue, &totals, leaves.len())?;
        // Every row weighs at least one step.
        if totals.iter().map(|&(_, weight)| i128::from(weight)).sum::<i128>() < sampled.into() {
            return Err(self.wrong_result("its leaves lack some rows"));
        }
        Ok(totals)
    }

    /// Reports each row's leaf in a finished tree.
    pub fn find_leaves_in_tree(&mut self, tree: &Tree, sink: LeafSink<'_>) -> Result<()> {
        // The previous tree is finished, so the host need not replay it if the GPU fails.
        self.splits.clear();
        self.walk(&LinkedSplits::of_tree(tree), tree.values.len(), None, sink)
    }

    fn walk(
        &mut self,
        splits: &LinkedSplits,
        leaves: usize,
        totals: Option<&Buffer>,
        sink: LeafSink<'_>,
    ) -> Result<()> {
        let Self { queue, leaf_finder, .. } = self;
        for (index, table) in self.tables.iter().enumerate() {
            let forest = self.plan.upload(queue, splits.packed(table).words())?;
            for (number, shard) in table.shards.iter().enumerate() {
                let found = leaf_finder.leaves(queue, shard, &forest, &[leaves])?;
                sink(index, shard.rows.start, found[0]);
                if let (0, Some(sampler), Some(totals)) = (index, &self.sampler, totals) {
                    let buffers = [&leaf_finder.found(queue)?, totals];
                    sampler.add_to_leaves(
                        queue,
                        (number, &self.shards[number]),
                        buffers,
                        leaves,
                    )?;
                }
            }
        }
        Ok(())
    }
}

/// Uploads the part of each block, given with its first row, that is among a shard's `rows`.
fn write_rows<'b, T: Pod>(
    queue: &mut Queue,
    buffer: &Buffer,
    rows: &Range<usize>,
    blocks: impl Iterator<Item = (usize, &'b [T])>,
) -> Result<()> {
    for (first, block) in blocks {
        let Range { start, end } = first.max(rows.start)..(first + block.len()).min(rows.end);
        if start < end {
            let offset = (start - rows.start) * size_of::<T>() / 4;
            queue.write(buffer, offset, &block[start - first..end - first])?;
        }
    }
    Ok(())
}
