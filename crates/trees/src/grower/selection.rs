//! Split selection for symmetric trees, extra trees, noisy gains and conditional inference.

use tabmill_base::Result;
use tabmill_base::math::ln;
use tabmill_base::random::Stream;

use super::Grower;
use crate::config::SplitSelection;
use crate::histogram::quantize::GradientSums;
use crate::split::{
    CellBuffer, GroupMember, HistogramColumn, Randomization, RankedRule, RuleSearch, SplitParams,
    log_p, propose,
};
use crate::store::{NodeId, RowStore};

/// Nodes that must be split by the same rule, and the random stream for choosing it.
pub(super) struct NodeGroup {
    pub nodes: Vec<NodeId>,
    pub stream: Stream,
}

/// One column's p-value and best rule for a group of nodes.
#[derive(Clone, Copy)]
struct ColumnResult<'a> {
    column: HistogramColumn<'a>,
    log_p: Option<f64>,
    proposal: Option<RankedRule>,
}

/// The mean gain of a random split of rows with these sums of `squares` and `total` of gradients.
pub(super) fn random_split_gain(squares: i64, total: GradientSums) -> f64 {
    let gradient = total.gradient as f64;
    (squares as f64 - gradient * gradient / total.rows as f64).max(0.0) / total.hessian as f64
}

impl<'a> Grower<'a> {
    /// Chooses one rule for each group, and records it as the best split of the nodes that it
    /// suits.
    pub(super) fn choose(
        &mut self,
        store: &mut dyn RowStore,
        groups: &[NodeGroup],
        params: SplitParams,
    ) -> Result<()> {
        let SplitSelection { split_noise, split_significance, .. } = self.config.selection;
        let nodes: Vec<NodeId> =
            groups.iter().flat_map(|group| group.nodes.iter().copied()).collect();
        if nodes.is_empty() || self.columns.is_empty() {
            return Ok(());
        }
        let is_root = self.nodes.len() == 1;
        let squares = if split_significance.is_some() || (is_root && split_noise > 0.0) {
            store.squared_gradients(&nodes)?
        } else {
            Vec::new()
        };
        if let (true, Some(&squares), Some(histogram)) =
            (is_root, squares.first(), &self.nodes[0].histogram)
        {
            let total = match store.split_search() {
                Some(search) => search.root_sums(),
                None => histogram[0].total(&self.layout.panels[0]),
            };
            self.noise_unit = random_split_gain(squares, total).sqrt();
        }
        if let Some(search) = store.split_search() {
            let groups = groups.iter().map(|group| self.searched_group(&group.nodes, group.stream));
            let splits =
                search.search(&Vec::from_iter(groups), Some(self.randomization()), params)?;
            nodes.into_iter().zip(splits).for_each(|(node, best)| self.nodes[node].best = best);
            return Ok(());
        }
        let mut squares = squares.into_iter();
        let mut members = |NodeGroup { nodes, stream }: &NodeGroup| -> Vec<GroupMember<'_>> {
            let member = |&node: &NodeId| {
                Some(GroupMember {
                    histogram: self.nodes[node].histogram.as_ref()?,
                    params,
                    monotonic: self.constraints.scorer(&self.nodes[node].constraints, params),
                    allowed: self.sample_columns(node, *stream),
                    squared_gradients: squares.next().unwrap_or(0),
                    simd: self.context.simd,
                })
            };
            nodes.iter().filter_map(member).collect()
        };
        let members: Vec<_> = groups.iter().map(&mut members).collect();
        let context = self.context.for_work(nodes.len() * self.layout.cells() / 2);
        let tasks_per_group =
            if context.threads() == 1 { 1 } else { (4 * context.threads()).div_ceil(groups.len()) };
        let column_chunks = self.columns.chunks(self.columns.len().div_ceil(tasks_per_group));
        let tasks = groups.iter().zip(&members).flat_map(|(group, members)| {
            column_chunks.clone().map(move |columns| (columns, members, group.stream))
        });
        let results = context.map(tasks, |(columns, members, stream), _| {
            self.evaluate_columns(columns, members, stream.branch(3))
        })?;
        let mut splits = Vec::new();
        let mut buffer = CellBuffer::default();
        for (members, results) in members.iter().zip(results.chunks(column_chunks.len())) {
            let winner = self.best_column(results.concat());
            splits.extend(members.iter().map(|member| {
                winner.and_then(|(column, best)| member.split(column, best.rule, &mut buffer))
            }));
        }
        nodes.into_iter().zip(splits).for_each(|(node, best)| self.nodes[node].best = best);
        Ok(())
    }

    fn randomization(&self) -> Randomization {
        let SplitSelection { split_noise, extra_trees, .. } = self.config.selection;
        match (split_noise * self.noise_unit) as f32 {
            _ if extra_trees => Randomization::RandomThreshold,
            deviation if deviation > 0.0 => Randomization::Noise(deviation.min(1e30)),
            _ => Randomization::None,
        }
    }

    /// Evaluates each of `columns`. Without a significance test, a column is left out if an earlier
    /// one ranks higher.
    fn evaluate_columns(
        &self,
        columns: &[HistogramColumn<'a>],
        members: &[GroupMember<'_>],
        stream: Stream,
    ) -> Vec<ColumnResult<'a>> {
        let split_significance = self.config.selection.split_significance;
        let randomization = self.randomization();
        let mut results = Vec::new();
        let mut buffer = CellBuffer::default();
        let mut to_beat = 0f32;
        self.context.simd.run(
            #[inline(always)]
            || {
                for &column in columns {
                    let is_tested = split_significance.is_some()
                        && self.constraints.primary_column(column.index) == column.index;
                    let log_p = is_tested.then(|| log_p(column, members, &mut buffer)).flatten();
                    let may_win = !is_tested
                        || log_p
                            .zip(split_significance)
                            .is_some_and(|(log_p, max_p)| log_p <= ln(max_p));
                    let search = RuleSearch {
                        randomization,
                        stream,
                        to_beat,
                        pools_rare_levels: split_significance.is_none(),
                    };
                    let proposal =
                        if may_win { propose(column, members, search, &mut buffer) } else { None };
                    if let (Some(proposal), None) = (proposal, split_significance) {
                        to_beat = proposal.rank.next_down();
                    }
                    results.extend(
                        (log_p.is_some() || proposal.is_some()).then_some(ColumnResult {
                            column,
                            log_p,
                            proposal,
                        }),
                    );
                }
            },
        );
        results
    }

    /// Picks the column with the smallest p-value, then the highest rank, then the lowest index. A
    /// monotonic constraint may forbid a column's strongest relation, so with any of those, all
    /// columns that pass the test compete on rank alone.
    fn best_column(
        &self,
        mut results: Vec<ColumnResult<'a>>,
    ) -> Option<(HistogramColumn<'a>, RankedRule)> {
        results.sort_unstable_by_key(|result| result.column.index);
        let SplitSelection { split_significance, bonferroni, .. } = self.config.selection;
        let tested = if bonferroni {
            results.iter().filter(|result| result.log_p.is_some()).count().max(1)
        } else {
            1
        };
        let strength = |result: &ColumnResult<'_>| {
            let Some(max_p) = split_significance else { return Some(0.0) };
            let primary = self.constraints.primary_column(result.column.index);
            let log_p = results
                [results.binary_search_by_key(&primary, |other| other.column.index).ok()?]
            .log_p?;
            (log_p <= ln(max_p) - ln(tested as f64))
                .then(|| if self.constraints.is_monotonic() { 0.0 } else { -log_p })
        };
        let passed = results
            .iter()
            .filter_map(|result| Some((strength(result)?, result.column, result.proposal?)));
        let best = passed.reduce(|best, next| {
            let key = |(strength, _, proposal): (f64, HistogramColumn<'_>, RankedRule)| {
                (strength, proposal.rank)
            };
            if key(next) > key(best) { next } else { best }
        });
        best.map(|(_, column, proposal)| (column, proposal))
    }
}
