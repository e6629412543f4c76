//! The order of rows within queries: its losses and its metrics.

use std::collections::HashMap;
use std::f64::consts::LN_2;

use tabmill_base::math::{exp, ln, sigmoid};
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, OrderFreeSum, Result};

use crate::Truth;

/// LambdaMART takes the pairs that have a row among so many first.
const TOP_ROWS: usize = 32;
/// In a larger query, the pairwise loss pairs a row with so many that follow it in a random order.
const MOST_PARTNERS: usize = 128;
/// Greater relevance is not taken for a grade.
const MAX_GRADE: f64 = 31.0;
const ROWS_PER_TASK: usize = 2048;

/// The rows, query after query. Within each they are in a random order, which settles ties in
/// score, because tables often list the best rows first.
pub(crate) struct Queries {
    order: Vec<usize>,
    /// Runs of whole queries.
    tasks: Vec<std::ops::Range<usize>>,
}

/// A measure of one query's order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ranked {
    /// Discounted gain of the first so many rows, as a share of the best possible.
    Ndcg(usize),
    /// Mean of the precision down to each relevant row.
    AveragePrecision,
    /// One over the rank of the first relevant row.
    ReciprocalRank,
}

pub(crate) fn has_pairs(truth: &Truth) -> bool {
    let mut first = HashMap::new();
    let mut rows = truth.queries.iter().zip(&truth.targets);
    truth.shard.any(rows.any(|(query, target)| *first.entry(query).or_insert(target) != target))
}

fn top_relevance(truth: &Truth, rows: &[usize]) -> f64 {
    rows.iter().map(|&row| truth.targets[row]).fold(0.0, f64::max)
}

/// Those that weigh the pairs of a query. Relevance that is no grade, but a place or a count, is its
/// own gain: under powers of two, nothing would be learned but which row is first.
fn training_gains(truth: &Truth, rows: &[usize]) -> Vec<f64> {
    if top_relevance(truth, rows) > MAX_GRADE {
        rows.iter().map(|&row| truth.targets[row]).collect()
    } else {
        gains(truth, rows)
    }
}

/// `2^relevance - 1` for each row of a query. Only their ratios matter, so large ones are scaled down together.
fn gains(truth: &Truth, rows: &[usize]) -> Vec<f64> {
    let top = top_relevance(truth, rows);
    let shift = if top > MAX_GRADE { top } else { 0.0 };
    rows.iter().map(|&row| exp((truth.targets[row] - shift) * LN_2) - exp(-shift * LN_2)).collect()
}

fn discount(rank: usize) -> f64 {
    LN_2 / ln(rank as f64 + 2.0)
}

fn discounted(gains: &[f64], first: usize) -> f64 {
    gains.iter().take(first).enumerate().map(|(rank, gain)| gain * discount(rank)).sum()
}

fn ideal(gains: &[f64], first: usize) -> f64 {
    let mut best = gains.to_vec();
    best.sort_unstable_by(|a, b| b.total_cmp(a));
    discounted(&best, first)
}

impl Queries {
    pub fn new(truth: &Truth) -> Self {
        let mut order: Vec<usize> = (0..truth.rows()).collect();
        let ties = Stream::new(0, Purpose::Ties);
        order.sort_unstable_by_key(|&row| {
            (truth.queries[row], ties.bits(truth.shard.position(row) as u64))
        });
        let mut tasks = Vec::<std::ops::Range<usize>>::new();
        let mut end = 0;
        for rows in order.chunk_by(|&a, &b| truth.queries[a] == truth.queries[b]) {
            end += rows.len();
            match tasks.last_mut().filter(|last| last.len() < ROWS_PER_TASK) {
                Some(last) => last.end = end,
                None => tasks.push(end - rows.len()..end),
            }
        }
        Self { order, tasks }
    }

    /// Gives `work` each query's rows, the highest score first if there are `scores`.
    fn map<T: Send>(
        &self,
        truth: &Truth,
        scores: Option<&[f64]>,
        context: &Context<'_>,
        work: impl Fn(&[usize], &mut Vec<T>) + Sync,
    ) -> Result<impl Iterator<Item = T>> {
        let found = context.map(&self.tasks, |task, _| {
            let mut order = self.order[task.clone()].to_vec();
            let mut out = Vec::new();
            for rows in order.chunk_by_mut(|&a, &b| truth.queries[a] == truth.queries[b]) {
                scores.into_iter().for_each(|own| rows.sort_by(|&a, &b| own[b].total_cmp(&own[a])));
                work(rows, &mut out);
            }
            out
        })?;
        Ok(found.into_iter().flatten())
    }

    /// Those of the log loss of each pair's order. A pair has the mean of its two weights.
    pub fn derivatives(
        &self,
        truth: &Truth,
        scores: &[f64],
        by_ndcg: bool,
        context: &Context<'_>,
    ) -> Result<Vec<[f64; 2]>> {
        let found = self.map(truth, by_ndcg.then_some(scores), context, |rows, out| {
            let gains = &training_gains(truth, rows);
            let count = rows.len();
            let partners = MOST_PARTNERS.min(rows.len() - 1);
            let mut sums = vec![[0.0; 2]; count];
            let discounts: Vec<f64> = (0..count).map(discount).collect();
            let best = ideal(gains, TOP_ROWS);
            for first in 0..if by_ndcg { count.min(TOP_ROWS) } else { count } {
                let end = if by_ndcg { count } else { count.min(first + 1 + partners) };
                for second in (first + 1..end).filter(|&second| gains[second] != gains[first]) {
                    let (high, low) = if gains[first] > gains[second] {
                        (first, second)
                    } else {
                        (second, first)
                    };
                    let importance = match by_ndcg {
                        true => {
                            (gains[high] - gains[low]) * (discounts[first] - discounts[second])
                                / best
                        }
                        false => 1.0 / partners as f64,
                    };
                    let weight =
                        importance * truth.weight(rows[high]).midpoint(truth.weight(rows[low]));
                    let wrong = sigmoid(scores[rows[low]] - scores[rows[high]]);
                    let pull = weight * wrong;
                    let curvature = weight * wrong * (1.0 - wrong);
                    sums[high] = [sums[high][0] - pull, sums[high][1] + curvature];
                    sums[low] = [sums[low][0] + pull, sums[low][1] + curvature];
                }
            }
            out.extend(rows.iter().copied().zip(sums));
        })?;
        let mut all = vec![[0.0; 2]; scores.len()];
        found.for_each(|(row, pair)| all[row] = pair);
        Ok(all)
    }

    /// The mean over the queries that have a relevant row, each with the mean of its rows' weights.
    pub fn score(
        &self,
        measure: Ranked,
        truth: &Truth,
        scores: &[f64],
        context: &Context<'_>,
    ) -> Result<f64> {
        let found = self.map(truth, Some(scores), context, |rows, out| {
            let gains = &gains(truth, rows);
            let ranks = || {
                (1..=gains.len())
                    .filter(|rank| truth.targets[rows[rank - 1]] > 0.0)
                    .map(|rank| rank as f64)
            };
            let Some(first) = ranks().next() else { return };
            let score = match measure {
                Ranked::Ndcg(first) => discounted(gains, first) / ideal(gains, first),
                Ranked::AveragePrecision => {
                    ranks().zip(1..).map(|(rank, hits)| f64::from(hits) / rank).sum::<f64>()
                        / ranks().count() as f64
                }
                Ranked::ReciprocalRank => 1.0 / first,
            };
            out.push([
                score,
                rows.iter().map(|&row| truth.weight(row)).sum::<f64>() / rows.len() as f64,
            ]);
        })?;
        let found: Vec<[f64; 2]> = found.collect();
        let total = OrderFreeSum::of(found.iter().map(|[score, weight]| score * weight));
        Ok(total / OrderFreeSum::of(found.iter().map(|own| own[1])))
    }
}
