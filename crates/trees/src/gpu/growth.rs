//! The partition of the tree that is being grown.

use std::ops::Range;
use std::sync::Arc;

use tabmill_base::{Context, Result};
use tabmill_device::{Buffer, Gpu, Kernel, Queue, Reused};
use tabmill_table::bins::Layout;

use super::histograms::Summing;
use super::kernels::{DIVIDE_NODES, FILL_ROOT, GROUP_ROWS, RULE_WORDS, TASK_WORDS};
use super::{Forest, GpuTable, Shard, Walks};
use crate::predict::Walker;
use crate::rule::Rule;
use crate::store::{NodeId, NodeSplit, Request};
use crate::tree::{Linked, Tree};

const FIRST_NODES: usize = 256;

/// Receives a table's number, a row of it, and the leaves of some rows from that one on.
pub type Take<'a> = &'a mut dyn FnMut(usize, usize, &[u16]);

/// A shard that is learned from, with its buffers of the same names as in the kernels.
pub struct Growing<'a> {
    pub shard: &'a Shard,
    pub words: Buffer,
    pub order: Buffer,
    pub nodes: Buffer,
}

/// Nodes' sizes stay on the GPU, so a batch of splits and its histograms take one round trip.
/// Each shard gets tasks enough for all of a node's rows, and those beyond its share do nothing.
pub struct Growth<'a> {
    queue: Queue,
    /// The first is learned from.
    tables: Vec<&'a GpuTable>,
    shards: Vec<Growing<'a>>,
    summing: Summing,
    /// Those of the present tree. Number `k` made the nodes `2k + 1` and `2k + 2`.
    splits: Vec<NodeSplit>,
    plan: Reused,
    walks: Walks,
}

impl<'a> Growth<'a> {
    pub fn new(gpu: &Arc<Gpu>, tables: Vec<&'a GpuTable>, layout: &Layout) -> Result<Self> {
        let mut queue = gpu.queue()?;
        let growing = |shard: &'a Shard| {
            let words = queue.buffer(2 * shard.rows.len())?;
            let order = queue.buffer(2 * shard.rows.len())?;
            Ok(Growing { shard, words, order, nodes: queue.buffer(2 * FIRST_NODES)? })
        };
        let shards = tables[0].shards.iter().map(growing).collect::<Result<_>>()?;
        let summing = Summing::new(&mut queue, layout, tables[0])?;
        let (splits, plan, walks) = Default::default();
        Ok(Self { queue, tables, shards, summing, splits, plan, walks })
    }

    pub fn splits(&self) -> &[NodeSplit] {
        &self.splits
    }

    pub fn wait(&mut self) -> Result<()> {
        self.queue.wait()
    }

    /// Takes the words of each run of rows, and puts those that are not zero in the root.
    pub fn begin_tree<'w>(
        &mut self,
        runs: impl Iterator<Item = (usize, &'w [i64])> + Clone,
    ) -> Result<()> {
        self.splits.clear();
        for Growing { shard: Shard { rows, .. }, words, order, nodes } in &self.shards {
            for (first, run) in runs.clone() {
                let Range { start, end } = first.max(rows.start)..(first + run.len()).min(rows.end);
                if start < end {
                    self.queue.write(
                        words,
                        2 * (start - rows.start),
                        &run[start - first..end - first],
                    )?;
                }
            }
            self.queue.clear(nodes, nodes.words())?;
            let groups = [rows.len().div_ceil(GROUP_ROWS), 1];
            self.queue.run(&FILL_ROOT, &[rows.len()], &[words, order, nodes], groups)?;
        }
        Ok(())
    }

    pub fn split(&mut self, splits: &[NodeSplit]) -> Result<()> {
        self.make_room_for(2 * (self.splits.len() + splits.len()) + 1)?;
        let longest = self.shards.iter().map(|own| own.shard.rows.len()).max().unwrap_or(0);
        let firsts = |split: &NodeSplit| (0..longest.min(split.rows as usize)).step_by(GROUP_ROWS);
        let tasks: usize = splits.iter().map(|split| firsts(split).len()).sum();
        let mut plan = Vec::new();
        for (number, split) in splits.iter().enumerate() {
            let left = 2 * (self.splits.len() + number) + 1;
            let rule = tasks * TASK_WORDS + number * RULE_WORDS;
            plan.extend(
                firsts(split).flat_map(|first| [split.node, first, left, rule].map(|n| n as u32)),
            );
        }
        plan.extend(
            splits.iter().flat_map(|split| self.tables[0].places[split.column].rule(&split.rule)),
        );
        let plan = self.plan.holding(&mut self.queue, &plan)?;
        for Growing { shard, order, nodes, .. } in &self.shards {
            for first in (0..tasks).step_by(Kernel::MOST_GROUPS) {
                let arguments = [shard.rows.len(), shard.stride, first];
                let groups = [Kernel::MOST_GROUPS.min(tasks - first), 1];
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

    fn make_room_for(&mut self, count: usize) -> Result<()> {
        for Growing { nodes, .. } in
            self.shards.iter_mut().filter(|own| own.nodes.words() < 2 * count)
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
        requests: &mut [Request<'_>],
        has_all_rows: bool,
        context: &Context<'_>,
    ) -> Result<()> {
        self.summing.fill(&mut self.queue, &self.shards, requests, context)?;
        // Of a sharded table, the rows are counted once the workers' sums are merged.
        if has_all_rows && !requests.iter().all(|own| self.summing.is_whole(own)) {
            return Err(self.queue.distrust("its histograms lack some rows"));
        }
        Ok(())
    }

    /// Gives each row its position among `leaves`, or `elsewhere` if it is in none. Every row walks
    /// the tree, so those that it was not grown on need no partition.
    pub fn find_leaves(
        &mut self,
        leaves: &[NodeId],
        elsewhere: usize,
        take: Take<'_>,
    ) -> Result<()> {
        let mut links = vec![Linked::Leaf(elsewhere); 2 * self.splits.len() + 1];
        self.splits.iter().enumerate().for_each(|(k, split)| links[split.node] = Linked::Split(k));
        leaves.iter().enumerate().for_each(|(leaf, &node)| links[node] = Linked::Leaf(leaf));
        let splits = self.splits.iter().zip(links[1..].as_chunks().0);
        let splits: Vec<_> = splits.map(|(own, links)| (own.column, own.rule, *links)).collect();
        self.walk(links[0], &splits, leaves.len().max(elsewhere + 1), take)
    }

    /// Gives each row its leaf in a finished tree.
    pub fn follow(&mut self, tree: &Tree, take: Take<'_>) -> Result<()> {
        // The tree before is done, so the host need not catch up with it if the GPU fails.
        self.splits.clear();
        let walker = Walker::new(tree);
        let (root, links) = walker.links();
        let splits = tree
            .splits
            .iter()
            .zip(links)
            .map(|(own, links)| (own.column as usize, own.rule, links));
        self.walk(root, &splits.collect::<Vec<_>>(), tree.values.len(), take)
    }

    fn walk(
        &mut self,
        root: Linked,
        splits: &[(usize, Rule, [Linked; 2])],
        leaves: usize,
        take: Take<'_>,
    ) -> Result<()> {
        for (number, table) in self.tables.iter().enumerate() {
            let mut forest = Forest::with_room_for(1);
            forest.add(
                root,
                splits
                    .iter()
                    .map(|(column, rule, links)| (table.places[*column].rule(rule), *links)),
            );
            let forest = self.plan.holding(&mut self.queue, forest.words())?;
            for shard in &table.shards {
                take(
                    number,
                    shard.rows.start,
                    self.walks.leaves(&mut self.queue, shard, &forest, &[leaves])?[0],
                );
            }
        }
        Ok(())
    }
}
