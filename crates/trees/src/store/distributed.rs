//! The row store for distributed training: each worker queries its local store, and the sums are
//! all-reduced.

use tabmill_base::{Result, Shard};
use tabmill_learn::MaxDerivatives;
use tabmill_table::bins::{Layout, PanelLayout};

use super::message::{SentPanel, mismatch_error, write_panel};
use super::{HistogramRequest, Lookahead, NodeId, NodeSplit, RowStore, TreeStart};
use crate::histogram::quantize::PreciseSums;
use crate::tree::Tree;

pub struct DistributedStore<'a, S> {
    pub local: S,
    shard: &'a Shard,
    layout: &'a Layout,
    /// The held-out rows among this worker's training rows.
    held_out: &'a [usize],
    /// The message and its sum with another. Allocating them would cost more than adding.
    buffers: [Vec<u8>; 2],
    /// The rows of every tree that is not grown on a sample.
    training_rows: Option<u64>,
}

impl<'a, S> DistributedStore<'a, S> {
    pub fn new(local: S, shard: &'a Shard, layout: &'a Layout, held_out: &'a [usize]) -> Self {
        Self { local, shard, layout, held_out, buffers: Default::default(), training_rows: None }
    }
}

impl<S: RowStore> RowStore for DistributedStore<'_, S> {
    fn lookahead(&self) -> Lookahead {
        // Every worker must form the same batches, and each batch costs a round trip.
        if self.shard.is_single_process() { self.local.lookahead() } else { Lookahead::ROUND_TRIP }
    }

    fn begin_round(&mut self) -> Result<Vec<MaxDerivatives>> {
        let merge =
            |a: Vec<MaxDerivatives>, b| a.into_iter().zip(b).map(|(a, b)| a.merge(b)).collect();
        Ok(self.shard.all_reduce(self.local.begin_round()?, merge))
    }

    fn begin_tree(&mut self, start: TreeStart) -> Result<u64> {
        let local = self.local.begin_tree(start)?;
        let count = || self.shard.all_reduce(local, |a, b| a + b);
        Ok(if start.sample.is_some() {
            count()
        } else {
            *self.training_rows.get_or_insert_with(count)
        })
    }

    fn split(&mut self, splits: &[NodeSplit]) -> Result<()> {
        self.local.split(splits)
    }

    fn fill_histograms(&mut self, requests: &mut [HistogramRequest<'_>]) -> Result<()> {
        self.local.fill_histograms(requests)?;
        if self.shard.is_single_process() || requests.is_empty() {
            return Ok(());
        }
        let panels = &self.layout.panels;
        let [message, sum] = &mut self.buffers;
        message.clear();
        for (panel, layout) in
            requests.iter().flat_map(|request| request.histogram.iter().zip(panels))
        {
            write_panel(message, panel, layout.cells());
        }
        self.shard.all_reduce_bytes(message, |message, mut theirs, _| {
            let mut ours = &message[..];
            sum.clear();
            for count in requests.iter().flat_map(|_| panels).map(PanelLayout::cells) {
                let panel = SentPanel::read(&mut ours, count)?;
                panel.write_sum(SentPanel::read(&mut theirs, count)?, sum);
            }
            std::mem::swap(message, sum);
            theirs.is_empty().then_some(()).ok_or_else(mismatch_error)
        });
        let mut rest = &message[..];
        for HistogramRequest { rows, histogram, .. } in requests {
            for (panel, layout) in histogram.iter_mut().zip(panels) {
                let sent = SentPanel::read(&mut rest, layout.cells())?;
                let counted =
                    if let PanelLayout::Dense(columns) = layout { columns[0].cells.end } else { 1 };
                if sent.cells().take(counted).map(|cell| cell.rows).sum::<i64>() != *rows as i64 {
                    return Err(mismatch_error());
                }
                sent.copy_to(panel, *rows);
            }
        }
        Ok(())
    }

    fn squared_gradients(&mut self, nodes: &[NodeId]) -> Result<Vec<i64>> {
        Ok(self.shard.sums(self.local.squared_gradients(nodes)?))
    }

    fn leaf_sums(&mut self, leaves: &[NodeId]) -> Result<Vec<PreciseSums>> {
        Ok(self.shard.sums(self.local.leaf_sums(leaves)?))
    }

    fn leaf_weights(&mut self, leaves: usize) -> Result<Vec<i64>> {
        let weights = self.local.leaf_weights(leaves)?;
        Ok(if weights.is_empty() { weights } else { self.shard.sums(weights) })
    }

    fn leaf_quantiles(&mut self, leaves: usize, level: f64) -> Result<Vec<f64>> {
        assert!(
            self.shard.is_single_process(),
            "a loss of quantiles is refused for a sharded table"
        );
        self.local.leaf_quantiles(leaves, level)
    }

    fn end_tree(&mut self, values: &[f64]) -> Result<()> {
        self.local.end_tree(values)
    }

    fn add_tree(&mut self, output: usize, tree: &Tree, factor: f64) -> Result<()> {
        self.local.add_tree(output, tree, factor)
    }

    fn save_scores(&mut self) -> Result<()> {
        self.local.save_scores()
    }

    fn restore_scores(&mut self) -> Result<()> {
        self.local.restore_scores()
    }

    /// Only the training table is sharded: every worker has the whole of each validation table.
    fn held_out_scores(&mut self, table: usize) -> Result<Vec<f64>> {
        let scores = self.local.held_out_scores(table)?;
        Ok(if table == 0 { self.shard.gather_in_order(self.held_out, scores) } else { scores })
    }
}
