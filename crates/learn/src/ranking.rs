//! Learning to rank: pairwise losses, and metrics of the order within each query.

use std::f64::consts::LN_2;

use tabmill_base::math::{exp, ln, sigmoid};
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, OrderFreeSum, Result};

use crate::Labels;
use crate::objective::RankingMetric;

/// LambdaMART's truncation level: it uses the pairs that have a row in this many top ranks.
const TRUNCATION_LEVEL: usize = 32;
/// In a large query, the pairwise loss pairs each row with only this many others, chosen at random.
const MAX_PARTNERS: usize = 128;
/// A relevance above this is not treated as a grade.
const MAX_GRADE: f64 = 31.0;
const ROWS_PER_TASK: usize = 2048;

/// The rows, sorted by query. Within a query they are shuffled, which breaks ties in score fairly,
/// because tables often list the best rows first.
pub(crate) struct Queries {
    order: Vec<usize>,
    /// Ranges of `order` that hold whole queries, one for each parallel task.
    tasks: Vec<std::ops::Range<usize>>,
}

fn highest_relevance(labels: &Labels, rows: &[usize]) -> f64 {
    rows.iter().map(|&row| labels.targets[row]).fold(0.0, f64::max)
}

/// The gains that weight the pairs of a query in training. A relevance that is not a grade, such as
/// a count, is used as it is, because with exponential gains only the top row would be learned.
fn training_gains(labels: &Labels, rows: &[usize]) -> Vec<f64> {
    if highest_relevance(labels, rows) > MAX_GRADE {
        rows.iter().map(|&row| labels.targets[row]).collect()
    } else {
        gains(labels, rows)
    }
}

/// `2^relevance - 1` for each row of a query. Only ratios matter, so large gains are scaled down.
fn gains(labels: &Labels, rows: &[usize]) -> Vec<f64> {
    let max_relevance = highest_relevance(labels, rows);
    let shift = if max_relevance > MAX_GRADE { max_relevance } else { 0.0 };
    rows.iter().map(|&row| exp((labels.targets[row] - shift) * LN_2) - exp(-shift * LN_2)).collect()
}

fn discount(rank: usize) -> f64 {
    LN_2 / ln(rank as f64 + 2.0)
}

fn dcg(gains: &[f64], cutoff: usize) -> f64 {
    gains.iter().take(cutoff).enumerate().map(|(rank, gain)| gain * discount(rank)).sum()
}

fn max_dcg(gains: &[f64], cutoff: usize) -> f64 {
    let mut sorted = gains.to_vec();
    sorted.sort_unstable_by(|a, b| b.total_cmp(a));
    dcg(&sorted, cutoff)
}

impl Queries {
    pub fn new(labels: &Labels) -> Self {
        let mut order: Vec<usize> = (0..labels.rows()).collect();
        let ties = Stream::new(0, Purpose::Ties);
        order.sort_unstable_by_key(|&row| {
            (labels.queries[row], ties.bits(labels.shard.position(row) as u64))
        });
        let mut tasks = Vec::<std::ops::Range<usize>>::new();
        let mut end = 0;
        for rows in order.chunk_by(|&a, &b| labels.queries[a] == labels.queries[b]) {
            end += rows.len();
            match tasks.last_mut().filter(|last| last.len() < ROWS_PER_TASK) {
                Some(last) => last.end = end,
                None => tasks.push(end - rows.len()..end),
            }
        }
        Self { order, tasks }
    }

    /// Calls `work` with each query's rows, sorted by decreasing score if there are `scores`.
    fn map<T: Send>(
        &self,
        labels: &Labels,
        scores: Option<&[f64]>,
        context: &Context<'_>,
        work: impl Fn(&[usize], &mut Vec<T>) + Sync,
    ) -> Result<impl Iterator<Item = T>> {
        let results = context.map(&self.tasks, |task, _| {
            let mut order = self.order[task.clone()].to_vec();
            let mut out = Vec::new();
            for rows in order.chunk_by_mut(|&a, &b| labels.queries[a] == labels.queries[b]) {
                scores
                    .into_iter()
                    .for_each(|scores| rows.sort_by(|&a, &b| scores[b].total_cmp(&scores[a])));
                work(rows, &mut out);
            }
            out
        })?;
        Ok(results.into_iter().flatten())
    }

    /// The derivatives of the logistic loss of each pair. A pair has the mean weight of its rows.
    pub fn derivatives(
        &self,
        labels: &Labels,
        scores: &[f64],
        by_ndcg: bool,
        context: &Context<'_>,
    ) -> Result<Vec<[f64; 2]>> {
        let row_derivatives =
            self.map(labels, by_ndcg.then_some(scores), context, |rows, out| {
                let gains = &training_gains(labels, rows);
                let count = rows.len();
                let partners = MAX_PARTNERS.min(rows.len() - 1);
                let mut sums = vec![[0.0; 2]; count];
                let discounts: Vec<f64> = (0..count).map(discount).collect();
                let ideal_dcg = max_dcg(gains, TRUNCATION_LEVEL);
                for first in 0..if by_ndcg { count.min(TRUNCATION_LEVEL) } else { count } {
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
                                    / ideal_dcg
                            }
                            false => 1.0 / partners as f64,
                        };
                        let weight = importance
                            * labels.weight(rows[high]).midpoint(labels.weight(rows[low]));
                        let misorder_probability = sigmoid(scores[rows[low]] - scores[rows[high]]);
                        let gradient = weight * misorder_probability;
                        let hessian = weight * misorder_probability * (1.0 - misorder_probability);
                        sums[high] = [sums[high][0] - gradient, sums[high][1] + hessian];
                        sums[low] = [sums[low][0] + gradient, sums[low][1] + hessian];
                    }
                }
                out.extend(rows.iter().copied().zip(sums));
            })?;
        let mut derivatives = vec![[0.0; 2]; scores.len()];
        row_derivatives.for_each(|(row, pair)| derivatives[row] = pair);
        Ok(derivatives)
    }

    /// The mean of `metric` over the queries that have a relevant row. A query has the mean weight
    /// of its rows.
    pub fn score(
        &self,
        metric: RankingMetric,
        labels: &Labels,
        scores: &[f64],
        context: &Context<'_>,
    ) -> Result<f64> {
        let query_scores = self.map(labels, Some(scores), context, |rows, out| {
            let gains = &gains(labels, rows);
            let ranks = || {
                (1..=gains.len())
                    .filter(|rank| labels.targets[rows[rank - 1]] > 0.0)
                    .map(|rank| rank as f64)
            };
            let Some(first_rank) = ranks().next() else { return };
            let score = match metric {
                RankingMetric::Ndcg(cutoff) => dcg(gains, cutoff) / max_dcg(gains, cutoff),
                RankingMetric::AveragePrecision => {
                    ranks().zip(1..).map(|(rank, hits)| f64::from(hits) / rank).sum::<f64>()
                        / ranks().count() as f64
                }
                RankingMetric::ReciprocalRank => 1.0 / first_rank,
            };
            out.push([
                score,
                rows.iter().map(|&row| labels.weight(row)).sum::<f64>() / rows.len() as f64,
            ]);
        })?;
        let query_scores: Vec<[f64; 2]> = query_scores.collect();
        let total = OrderFreeSum::of(query_scores.iter().map(|[score, weight]| score * weight));
        Ok(total / OrderFreeSum::of(query_scores.iter().map(|[_, weight]| *weight)))
    }
}
