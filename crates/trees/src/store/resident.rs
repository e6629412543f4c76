//! The row store that stays on a CUDA device: scores, derivatives, histograms and the split search.
//! What crosses for a tree does not grow with the rows.

use std::sync::Arc;

use tabmill_base::{Context, OrderFreeSum, Result};
use tabmill_device::{DeviceHandle, Gpu, Queue};
use tabmill_learn::{Direction, KernelLoss, MaxDerivatives, Metric};
use tabmill_table::bins::Layout;

use super::{
    FoldObjective, HistogramRequest, HostMetric, LocalStore, Lookahead, NodeId, NodeSplit,
    RowStore, TableView, TreeStart,
};
use crate::gpu::{GpuScores, GpuSearch, InitialRows, LinkedSplits, TreeParameters, TreeSize};
use crate::histogram::quantize::{GradientSums, PreciseSums};
use crate::split::{Randomization, SearchedGroup, SplitCandidate, SplitParams, SplitSearch};
use crate::tree::Tree;

/// What a resident store is for, besides its tables.
pub struct ResidentJob<'a> {
    pub layout: &'a Layout,
    pub objective: &'a FoldObjective<'a>,
    pub loss: KernelLoss,
    pub metric: Metric,
    /// Each column's monotonic constraint. Empty if there is none.
    pub directions: &'a [Option<Direction>],
    pub size: TreeSize,
}

pub struct ResidentStore<'a> {
    // Declared first, so that its work has ended before the buffers are freed.
    queue: Queue,
    scores: GpuScores<'a>,
    search: GpuSearch<'a>,
    /// Set if the device computes the metric: the total weight of each table's held-out rows.
    held_out_weights: Option<Vec<f64>>,
    is_rmse: bool,
    is_weighted: bool,
    training_rows: u64,
    tree: TreeParameters,
    root: GradientSums,
    squared_gradients: i64,
    leaf_weights: Vec<i64>,
}

impl<'a> ResidentStore<'a> {
    pub fn new(
        gpu: &Arc<Gpu>,
        tables: &[TableView<'a, '_>],
        job: ResidentJob<'_>,
        context: &Context<'_>,
    ) -> Result<Self> {
        let ResidentJob { layout, objective, loss, metric, directions, size } = job;
        let on_cpu = DeviceHandle::default();
        let host = LocalStore::new(tables, layout, &on_cpu, objective, context)?;
        let initial = tables.iter().enumerate().map(|(index, view)| {
            let TableView { labels, held_out, .. } = *view;
            let (scores, weights) = host.scores_and_weights(index);
            InitialRows {
                table: view.gpu.expect("the bins of a job on a GPU are there"),
                scores,
                targets: &labels.targets,
                weights,
                steps: view.weight_steps(objective),
                held_out: held_out.iter().map(|&row| (row, labels.weight(row))).collect(),
            }
        });
        let initial = Vec::from_iter(initial);
        drop(host);
        let mut queue = gpu.queue()?;
        let scores = GpuScores::new(&mut queue, &initial, loss, size.leaves)?;
        let search = GpuSearch::new(
            &mut queue,
            initial[0].table,
            &scores.partitions,
            layout,
            directions,
            size,
        )?;
        let total_weight =
            |rows: &InitialRows<'_>| OrderFreeSum::of(rows.held_out.iter().map(|row| row.1));
        Ok(Self {
            queue,
            scores,
            search,
            held_out_weights: loss
                .has_metric(metric)
                .then(|| initial.iter().map(total_weight).collect()),
            is_rmse: metric == Metric::Rmse,
            is_weighted: objective.mean_weight.is_some(),
            training_rows: tables[0].training_rows(),
            tree: TreeParameters::default(),
            root: GradientSums::default(),
            squared_gradients: 0,
            leaf_weights: Vec::new(),
        })
    }
}

impl SplitSearch for ResidentStore<'_> {
    fn root_sums(&self) -> GradientSums {
        self.root
    }

    fn queue_histogram(&mut self, node: NodeId, rows: u64, sibling: Option<NodeId>) {
        self.search.queue_histogram(node, rows, sibling);
    }

    fn search(
        &mut self,
        groups: &[SearchedGroup],
        randomization: Option<Randomization>,
        params: SplitParams,
    ) -> Result<Vec<Option<SplitCandidate>>> {
        self.search.search(&mut self.queue, groups, randomization, params)
    }
}

impl RowStore for ResidentStore<'_> {
    fn lookahead(&self) -> Lookahead {
        Lookahead::ROUND_TRIP
    }

    fn split_search(&mut self) -> Option<&mut dyn SplitSearch> {
        Some(self)
    }

    fn begin_round(&mut self) -> Result<Vec<MaxDerivatives>> {
        self.scores.derive(&mut self.queue)
    }

    fn begin_tree(&mut self, start: TreeStart) -> Result<u64> {
        self.tree = start.parameters();
        self.search.begin_tree();
        (self.root, self.squared_gradients) = self.scores.begin_tree(&mut self.queue, self.tree)?;
        if !start.may_draw(self.root.rows as u64, self.training_rows) {
            return Err(self.queue.wrong_result("its root lacks some rows"));
        }
        Ok(self.root.rows as u64)
    }

    fn split(&mut self, splits: &[NodeSplit]) -> Result<()> {
        self.search.splits.extend(splits);
        Ok(())
    }

    fn fill_histograms(&mut self, _: &mut [HistogramRequest<'_>]) -> Result<()> {
        unreachable!("the histograms stay on the device")
    }

    fn squared_gradients(&mut self, nodes: &[NodeId]) -> Result<Vec<i64>> {
        assert_eq!(nodes, [0], "conditional splits are found on the host");
        Ok(vec![self.squared_gradients])
    }

    fn leaf_sums(&mut self, leaves: &[NodeId]) -> Result<Vec<PreciseSums>> {
        let splits = LinkedSplits::of_nodes(&self.search.splits, leaves, 0);
        let tree = TreeParameters { leaves: leaves.len() as u32, ..self.tree };
        let sums;
        (sums, self.leaf_weights) =
            self.scores.assign_leaves(&mut self.queue, tree, &splits)?.into_iter().unzip();
        if self.leaf_weights.iter().fold(0, |total: i64, &steps| total.wrapping_add(steps))
            < self.root.rows
        {
            return Err(self.queue.wrong_result("it did not find the rows' leaves"));
        }
        Ok(sums)
    }

    fn leaf_weights(&mut self, _: usize) -> Result<Vec<i64>> {
        Ok(if self.is_weighted { self.leaf_weights.clone() } else { Vec::new() })
    }

    fn leaf_quantiles(&mut self, _: usize, _: f64) -> Result<Vec<f64>> {
        unreachable!("a loss of quantiles has its scores on the host")
    }

    fn end_tree(&mut self, values: &[f64]) -> Result<()> {
        self.scores.add_values(&mut self.queue, values)
    }

    fn add_tree(&mut self, output: usize, tree: &Tree, factor: f64) -> Result<()> {
        let parameters = TreeParameters { output: output as u32, ..TreeParameters::default() };
        self.scores.assign_leaves(&mut self.queue, parameters, &LinkedSplits::of_tree(tree))?;
        self.end_tree(&Vec::from_iter(tree.values.iter().map(|value| value * factor)))
    }

    fn held_out_scores(&mut self, table: usize) -> Result<Vec<f64>> {
        self.scores.held_out_scores(&mut self.queue, table)
    }

    fn held_out_metric(&mut self, table: usize, on_host: HostMetric<'_>) -> Result<Option<f64>> {
        let Some(weights) = &self.held_out_weights else {
            return on_host(&self.held_out_scores(table)?);
        };
        let mean = self.scores.held_out_loss(&mut self.queue, table)? / weights[table];
        Ok(Some(if self.is_rmse { mean.sqrt() } else { mean }).filter(|score| score.is_finite()))
    }

    fn save_scores(&mut self) -> Result<()> {
        self.scores.save(&mut self.queue)
    }

    fn restore_scores(&mut self) -> Result<()> {
        self.scores.restore(&mut self.queue)
    }
}
