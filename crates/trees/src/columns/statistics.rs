//! Ordered target statistics (Prokhorenkova et al. 2018).
//!
//! A level is ranked by the Newton step of its rows at the starting scores, shrunk towards none.
//! For squared error and log loss that is its mean target; it also serves every other loss, weights
//! and baselines. Rows are hashed into buckets, and a row sees only the buckets before its own, so
//! its own target never reaches its bin. The sums are integers, which any order of rows gives alike.

use std::borrow::Cow;
use std::ops::Range;

use tabmill_base::Shard;
use tabmill_base::random::Stream;
use tabmill_learn::Truth;
use tabmill_table::Features;
use tabmill_table::bins::ColumnBins;

use crate::derived::{Levels, Statistic};

const BUCKETS: usize = 32;
/// The bucket of rows that are not learned from. They see all the others.
pub const LAST_BUCKET: u8 = BUCKETS as u8;
/// Finer ones would mostly tell apart the noise in what each bucket sees.
const RANKS: usize = 15;
/// Up to so many keys are all listed, which makes looking one up direct.
const MOST_LISTED_KEYS: u64 = 4096;

/// A row's rounded gradient and hessian; zero if it is not learned from.
pub type Evidence = [i16; 2];

/// The order in which rows see each other.
pub struct Buckets {
    pub of_row: Vec<u8>,
    /// The rows that are learned from, bucket after bucket.
    pub order: Vec<usize>,
    spans: Vec<Range<usize>>,
    pub shard: Shard,
    /// The rows that are learned from, in all shards.
    learned: usize,
}

impl Buckets {
    /// The rows of a group share a bucket, since a new group will see none of its own rows either.
    pub fn new(truth: &Truth, held_out: &[usize], draws: Stream) -> Self {
        let name = |row: usize| {
            truth
                .groups
                .as_ref()
                .map_or_else(|| truth.shard.position(row) as u64, |groups| groups[row].into())
        };
        let mut of_row: Vec<u8> =
            (0..truth.rows()).map(|row| (draws.bits(name(row)) % BUCKETS as u64) as u8).collect();
        held_out.iter().for_each(|&row| of_row[row] = LAST_BUCKET);
        let mut lists = vec![Vec::new(); BUCKETS + 1];
        of_row.iter().enumerate().for_each(|(row, &bucket)| lists[usize::from(bucket)].push(row));
        let mut end = 0;
        let spans = lists[..BUCKETS]
            .iter()
            .map(|list| {
                end += list.len();
                end - list.len()..end
            })
            .collect();
        let order = lists[..BUCKETS].concat();
        let shard = truth.shard.clone();
        Self { of_row, spans, learned: shard.count(order.len()), order, shard }
    }
}

/// A statistic, and what each bucket sees of it.
pub struct Ordered {
    pub statistic: Statistic,
    /// Bucket after bucket, the bin of each key. Empty if all see the final ones.
    earlier: Vec<u8>,
}

impl Ordered {
    #[inline]
    pub fn bin(&self, key: u64, bucket: u8) -> u8 {
        let Statistic { levels, bins, .. } = &self.statistic;
        let place = levels.find(key);
        *self.earlier.get(usize::from(bucket) * bins.len() + place).unwrap_or(&bins[place])
    }
}

/// Some levels, and which of them each training row has.
pub struct Keyed<'a> {
    levels: Levels,
    places: Vec<u32>,
    buckets: &'a Buckets,
}

impl<'a> Keyed<'a> {
    /// `codes` is how many levels each feature has, with gaps as one more.
    pub fn new(
        table: &Features<'_>,
        features: [usize; 2],
        codes: [u64; 2],
        buckets: &'a Buckets,
    ) -> Self {
        let is_single = features[0] == features[1];
        let (stride, all) = if is_single { (0, codes[1]) } else { (codes[1], codes[0] * codes[1]) };
        let mut levels = Levels { features, stride, keys: Vec::new() };
        let mut keys = Vec::new();
        levels.visit(table, table.rows(), |_, key| keys.push(key));
        if is_single || all <= MOST_LISTED_KEYS {
            levels.keys = (0..all).collect();
        } else {
            let distinct = |mut keys: Vec<u64>| {
                keys.sort_unstable();
                keys.dedup();
                keys.shrink_to_fit();
                keys
            };
            let own = distinct(buckets.order.iter().map(|&row| keys[row]).collect());
            levels.keys = buckets.shard.merged(own, |a, b| distinct([a, b].concat()));
        }
        Self {
            places: keys.into_iter().map(|key| levels.find(key) as u32).collect(),
            levels,
            buckets,
        }
    }

    /// For each key and then for all others, the rows that are learned from.
    fn counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.levels.keys.len() + 1];
        self.buckets.order.iter().for_each(|&row| counts[self.places[row] as usize] += 1);
        self.buckets.shard.sums(counts)
    }

    /// Bins for `values` of the keys, and the statistic that they give.
    fn ranked(&self, values: &[f64], output: Option<usize>) -> (ColumnBins, Statistic) {
        let mut runs: Vec<(f64, usize)> =
            values.iter().copied().zip(self.counts()).filter(|run| run.1 > 0).collect();
        runs.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let merged = runs
            .chunk_by(|a, b| a.0 == b.0)
            .map(|same| (same[0].0, same.iter().map(|run| run.1).sum()));
        let rule = ColumnBins::of_runs(&merged.collect::<Vec<_>>(), RANKS);
        let mut bins = vec![0; values.len()];
        rule.bin_all(values, &mut bins);
        (rule, Statistic { levels: self.levels.clone(), output, bins })
    }

    /// Ranks the levels by how many rows have them.
    pub fn by_rows(&self) -> Ordered {
        let counts: Vec<f64> = self.counts().into_iter().map(|count| count as f64).collect();
        let (rule, statistic) = self.ranked(&counts, None);
        // A new row is not among those that were counted, so a training row does not count itself.
        let others: Vec<u8> = counts.iter().map(|count| rule.bin(count - 1.0)).collect();
        Ordered { statistic, earlier: others.repeat(BUCKETS) }
    }

    /// For each key, adds the evidence of some `rows` to its `sums`.
    fn add(&self, evidence: &[Evidence], rows: &[usize], sums: &mut [[i64; 2]]) {
        for &row in rows {
            let own = &mut sums[self.places[row] as usize];
            let [gradient, hessian] = evidence[row];
            *own = [own[0] + i64::from(gradient), own[1] + i64::from(hessian)];
        }
    }

    fn sums(&self, evidence: &[Evidence]) -> Vec<[i64; 2]> {
        let mut sums = vec![[0; 2]; self.levels.keys.len() + 1];
        self.add(evidence, &self.buckets.order, &mut sums);
        self.of_all_shards(&sums).into_owned()
    }

    fn of_all_shards<'s>(&self, own: &'s [[i64; 2]]) -> Cow<'s, [[i64; 2]]> {
        let shard = &self.buckets.shard;
        if shard.is_alone() {
            own.into()
        } else {
            shard.sums(own.concat()).as_chunks().0.to_vec().into()
        }
    }

    /// The variance between the levels over that within them, which is about 1 by chance.
    pub fn contrast(&self, evidence: &[Evidence]) -> f64 {
        let explained =
            |[gradient, hessian]: [i64; 2]| gradient as f64 * gradient as f64 / hessian as f64;
        let levels: Vec<[i64; 2]> =
            self.sums(evidence).into_iter().filter(|own| own[1] > 0).collect();
        let all = [0, 1].map(|side| levels.iter().map(|own| own[side]).sum::<i64>());
        let between = levels.iter().copied().map(explained).sum::<f64>() - explained(all);
        let rows = self.buckets.learned;
        let squares = self
            .buckets
            .shard
            .merged(evidence.iter().map(|own| i64::from(own[0]).pow(2)).sum::<i64>(), |a, b| a + b);
        let within =
            (squares as f64 * rows as f64 / all[1] as f64 - explained(all) - between).max(0.0);
        between / within * (rows - levels.len()) as f64 / (levels.len() - 1) as f64
    }

    /// Ranks the levels by their rows' evidence for an output.
    pub fn by_targets(&self, evidence: &[Evidence], output: usize) -> Ordered {
        let mut sums = self.sums(evidence);
        let [gradient, hessian] =
            [0, 1].map(|side| sums.iter().map(|own| own[side]).sum::<i64>() as f64);
        // Each level has one typical row more.
        let centre = gradient / hessian;
        let prior = hessian / self.buckets.learned as f64;
        let step = |&[g, h]: &[i64; 2]| (centre * h as f64 - g as f64) / (h as f64 + prior) + 0.0;
        let steps = |sums: &[[i64; 2]]| sums.iter().map(step).collect::<Vec<f64>>();
        let (rule, statistic) = self.ranked(&steps(&sums), Some(output));
        let mut earlier = vec![0; BUCKETS * sums.len()];
        sums.fill([0; 2]);
        for (span, bins) in self.buckets.spans.iter().zip(earlier.chunks_mut(statistic.bins.len()))
        {
            rule.bin_all(&steps(&self.of_all_shards(&sums)), bins);
            self.add(evidence, &self.buckets.order[span.clone()], &mut sums);
        }
        Ordered { statistic, earlier }
    }
}
