//! Splits that are shared by a level, or chosen by a test or with noise.

use tabmill_base::Result;
use tabmill_base::math::ln;
use tabmill_base::random::Stream;

use super::{Choice, Grower};
use crate::split::{Chance, Column, Limits, Member, Proposal, Spread, log_p, propose};
use crate::store::{NodeId, RowStore};

/// What a column has for a group of nodes.
#[derive(Clone, Copy)]
struct Offer<'a> {
    column: Column<'a>,
    log_p: Option<f64>,
    proposal: Option<Proposal>,
}

impl<'a> Grower<'a> {
    /// Gives the nodes of each group their splits by one rule, which the group's draws help to choose.
    pub(super) fn choose(
        &mut self,
        store: &mut dyn RowStore,
        groups: &[(Vec<NodeId>, Stream)],
        limits: Limits,
    ) -> Result<()> {
        let Choice { noise, significance, .. } = self.shape.choice;
        let nodes: Vec<NodeId> = groups.iter().flat_map(|group| group.0.iter().copied()).collect();
        if nodes.is_empty() || self.columns.is_empty() {
            return Ok(());
        }
        let is_root = self.nodes.len() == 1;
        let squares = if significance.is_some() || (is_root && noise > 0.0) {
            store.squares(&nodes)?
        } else {
            Vec::new()
        };
        if let (true, Some(&squares), Some(histogram)) =
            (is_root, squares.first(), &self.nodes[0].histogram)
        {
            let total = histogram[0].total(&self.layout.panels[0]);
            let spread =
                squares as f64 - total.gradient as f64 * total.gradient as f64 / total.rows as f64;
            self.chance_gain = (spread.max(0.0) / total.hessian as f64).sqrt();
        }
        let mut squares = squares.into_iter();
        let mut members = |(nodes, draws): &(Vec<NodeId>, Stream)| -> Vec<Member<'_>> {
            let member = |&node: &NodeId| {
                Some(Member {
                    histogram: self.nodes[node].histogram.as_ref()?,
                    limits,
                    bounded: self.constraints.scorer(&self.nodes[node].leeway, limits),
                    allowed: self.sample_columns(node, *draws),
                    squares: squares.next().unwrap_or(0),
                    simd: self.context.simd,
                })
            };
            nodes.iter().filter_map(member).collect()
        };
        let members: Vec<_> = groups.iter().map(&mut members).collect();
        let context = self.context.for_work(nodes.len() * self.layout.cells() / 2);
        let shares =
            if context.threads() == 1 { 1 } else { (4 * context.threads()).div_ceil(groups.len()) };
        let runs = self.columns.chunks(self.columns.len().div_ceil(shares));
        let tasks = groups
            .iter()
            .zip(&members)
            .flat_map(|(group, members)| runs.clone().map(move |run| (run, members, group.1)));
        let offers = context
            .map(tasks, |(run, members, draws), _| self.offers(run, members, draws.branch(3)))?;
        let mut splits = Vec::new();
        let mut spread = Spread::default();
        for (members, offers) in members.iter().zip(offers.chunks(runs.len())) {
            let winner = self.winner(offers.concat());
            splits.extend(members.iter().map(|own| {
                winner.and_then(|(column, best)| own.split(column, best.rule, &mut spread))
            }));
        }
        nodes.into_iter().zip(splits).for_each(|(node, best)| self.nodes[node].best = best);
        Ok(())
    }

    /// Without a test, only those that are at least as good as all before them.
    fn offers(
        &self,
        columns: &[Column<'a>],
        members: &[Member<'_>],
        draws: Stream,
    ) -> Vec<Offer<'a>> {
        let Choice { noise, is_random, significance, .. } = self.shape.choice;
        let chance = match (noise * self.chance_gain) as f32 {
            _ if is_random => Chance::OneCut,
            size if size > 0.0 => Chance::Noise(size.min(1e30)),
            _ => Chance::None,
        };
        let mut offers = Vec::new();
        let mut spread = Spread::default();
        let mut to_beat = 0f32;
        self.context.simd.run(
            #[inline(always)]
            || {
                for &column in columns {
                    let is_tested = significance.is_some()
                        && self.constraints.leader(column.number) == column.number;
                    let log_p = is_tested.then(|| log_p(column, members, &mut spread)).flatten();
                    let may_win = !is_tested
                        || log_p.zip(significance).is_some_and(|(own, most)| own <= ln(most));
                    let bar = (to_beat, significance.is_some());
                    let proposal = if may_win {
                        propose(column, members, (chance, draws), bar, &mut spread)
                    } else {
                        None
                    };
                    if let (Some(proposal), None) = (proposal, significance) {
                        to_beat = proposal.rank.next_down();
                    }
                    offers.extend((log_p.is_some() || proposal.is_some()).then_some(Offer {
                        column,
                        log_p,
                        proposal,
                    }));
                }
            },
        );
        offers
    }

    /// The least p, and then the highest rank, and then the first column. Under monotone constraints a
    /// column's strongest relation may be forbidden, so all that pass the test compete on rank.
    fn winner(&self, mut offers: Vec<Offer<'a>>) -> Option<(Column<'a>, Proposal)> {
        offers.sort_unstable_by_key(|offer| offer.column.number);
        let Choice { significance, is_bonferroni, .. } = self.shape.choice;
        let tested = if is_bonferroni {
            offers.iter().filter(|own| own.log_p.is_some()).count().max(1)
        } else {
            1
        };
        let strength = |offer: &Offer<'_>| {
            let Some(most) = significance else { return Some(0.0) };
            let leader = self.constraints.leader(offer.column.number);
            let log_p =
                offers[offers.binary_search_by_key(&leader, |own| own.column.number).ok()?].log_p?;
            (log_p <= ln(most) - ln(tested as f64))
                .then(|| if self.constraints.has_directions() { 0.0 } else { -log_p })
        };
        let passed = offers
            .iter()
            .filter_map(|offer| Some((strength(offer)?, offer.column, offer.proposal?)));
        let best =
            passed.reduce(
                |best, own| if (own.0, own.2.rank) > (best.0, best.2.rank) { own } else { best },
            );
        best.map(|(_, column, proposal)| (column, proposal))
    }
}
