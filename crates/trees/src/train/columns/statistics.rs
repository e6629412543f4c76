//! Ordered target statistics (Prokhorenkova et al. 2018).
//!
//! A level is ranked by the Newton step of its rows at the initial scores, shrunk towards zero. For
//! squared error and log loss that is its mean target, and it extends to every other loss, to
//! sample weights and to baselines. Rows are hashed into buckets, and a row's statistic uses only
//! earlier buckets, so its own target never leaks into it. The sums are integers, so row order is
//! irrelevant.

use std::borrow::Cow;
use std::ops::Range;

use tabmill_base::Shard;
use tabmill_base::Simd;
use tabmill_base::random::Stream;
use tabmill_learn::Labels;
use tabmill_table::Features;
use tabmill_table::bins::ColumnBins;

use crate::tree::derived::{LevelKeys, Statistic};

const BUCKETS: usize = 32;
/// The bucket of held-out and new rows, whose statistics use all the other buckets.
pub const LAST_BUCKET: u8 = BUCKETS as u8;
/// The number of bins of a statistic. More would mostly separate the noise between buckets.
const RANKS: usize = 15;
/// With up to this many possible keys, all are listed, so that a key is its own index.
const MAX_LISTED_KEYS: u64 = 4096;

/// A row's quantized gradient and hessian. Both are zero for a held-out row.
pub type RowGradient = [i16; 2];

/// The random order of the training rows, in buckets.
pub struct Buckets {
    pub of_row: Vec<u8>,
    /// The training rows, bucket after bucket.
    pub order: Vec<usize>,
    spans: Vec<Range<usize>>,
    pub shard: Shard,
    /// The number of training rows in all shards.
    training_rows: usize,
}

impl Buckets {
    /// The rows of a group share a bucket, since at prediction a new group has no known rows
    /// either.
    pub fn new(labels: &Labels, held_out: &[usize], stream: Stream) -> Self {
        let identity = |row: usize| {
            labels
                .groups
                .as_ref()
                .map_or_else(|| labels.shard.position(row) as u64, |groups| groups[row].into())
        };
        let mut of_row: Vec<u8> = (0..labels.rows())
            .map(|row| (stream.bits(identity(row)) % BUCKETS as u64) as u8)
            .collect();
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
        let shard = labels.shard.clone();
        Self { of_row, spans, training_rows: shard.count(order.len()), order, shard }
    }
}

/// A statistic, with the version of it that each bucket of training rows gets.
#[derive(Clone)]
pub struct OrderedStatistic {
    pub statistic: Statistic,
    /// The bin of each key, bucket after bucket. If empty, all buckets get the final bins.
    bucket_bins: Vec<u8>,
}

impl OrderedStatistic {
    #[inline]
    pub fn bin(&self, key: u64, bucket: u8) -> u8 {
        let Statistic { levels, bins, .. } = &self.statistic;
        let index = levels.find(key);
        *self.bucket_bins.get(usize::from(bucket) * bins.len() + index).unwrap_or(&bins[index])
    }
}

/// The keys of a feature or a pair, with the index of each training row's key.
pub struct KeyedRows<'a> {
    levels: LevelKeys,
    key_indices: Vec<u32>,
    buckets: &'a Buckets,
}

impl<'a> KeyedRows<'a> {
    /// `codes` is the number of levels of each feature, plus one for missing values.
    pub fn new(
        table: &Features<'_>,
        features: [usize; 2],
        codes: [u64; 2],
        buckets: &'a Buckets,
    ) -> Self {
        let is_single = features[0] == features[1];
        let (stride, possible_keys) =
            if is_single { (0, codes[1]) } else { (codes[1], codes[0] * codes[1]) };
        let mut levels = LevelKeys { features, stride, keys: Vec::new() };
        let mut keys = Vec::new();
        levels.visit(table, table.rows(), |_, key| keys.push(key));
        if is_single || possible_keys <= MAX_LISTED_KEYS {
            levels.keys = (0..possible_keys).collect();
        } else {
            let distinct = |mut keys: Vec<u64>| {
                keys.sort_unstable();
                keys.dedup();
                keys.shrink_to_fit();
                keys
            };
            let seen = distinct(buckets.order.iter().map(|&row| keys[row]).collect());
            levels.keys = buckets.shard.all_reduce(seen, |a, b| distinct([a, b].concat()));
        }
        Self {
            key_indices: keys.into_iter().map(|key| levels.find(key) as u32).collect(),
            levels,
            buckets,
        }
    }

    /// The number of training rows with each key, followed by the number with an unseen key.
    fn counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.levels.keys.len() + 1];
        self.buckets.order.iter().for_each(|&row| counts[self.key_indices[row] as usize] += 1);
        self.buckets.shard.sums(counts)
    }

    /// Bins the keys by their `values`, weighted by row count. Returns the edges and the statistic.
    fn rank_keys(&self, values: &[f64], output: Option<usize>) -> (ColumnBins, Statistic) {
        let mut runs: Vec<(f64, usize)> =
            values.iter().copied().zip(self.counts()).filter(|run| run.1 > 0).collect();
        runs.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let merged = runs
            .chunk_by(|a, b| a.0 == b.0)
            .map(|same| (same[0].0, same.iter().map(|run| run.1).sum()));
        let rule = ColumnBins::from_runs(&merged.collect::<Vec<_>>(), RANKS);
        let mut bins = vec![0; values.len()];
        rule.bin_all(values, &mut bins, Simd::PORTABLE);
        (rule, Statistic { levels: self.levels.clone(), output, bins })
    }

    /// The count statistic, which ranks the levels by their number of rows.
    pub fn count_statistic(&self) -> OrderedStatistic {
        let counts: Vec<f64> = self.counts().into_iter().map(|count| count as f64).collect();
        let (rule, statistic) = self.rank_keys(&counts, None);
        // A new row is not among those that were counted, so a training row does not count itself.
        let others: Vec<u8> = counts.iter().map(|count| rule.bin(count - 1.0)).collect();
        OrderedStatistic { statistic, bucket_bins: others.repeat(BUCKETS) }
    }

    /// Adds the gradient and hessian of each of `rows` to the `sums` of its key.
    fn add(&self, gradients: &[RowGradient], rows: &[usize], sums: &mut [[i64; 2]]) {
        for &row in rows {
            let total = &mut sums[self.key_indices[row] as usize];
            let [gradient, hessian] = gradients[row];
            *total = [total[0] + i64::from(gradient), total[1] + i64::from(hessian)];
        }
    }

    fn sums(&self, gradients: &[RowGradient]) -> Vec<[i64; 2]> {
        let mut sums = vec![[0; 2]; self.levels.keys.len() + 1];
        self.add(gradients, &self.buckets.order, &mut sums);
        self.of_all_shards(&sums).into_owned()
    }

    fn of_all_shards<'s>(&self, local: &'s [[i64; 2]]) -> Cow<'s, [[i64; 2]]> {
        let shard = &self.buckets.shard;
        if shard.is_single_process() {
            local.into()
        } else {
            shard.sums(local.concat()).as_chunks().0.to_vec().into()
        }
    }

    /// The F statistic: the variance between levels over that within them, about 1 with no effect.
    pub fn f_statistic(&self, gradients: &[RowGradient]) -> f64 {
        let explained =
            |[gradient, hessian]: [i64; 2]| gradient as f64 * gradient as f64 / hessian as f64;
        let levels: Vec<[i64; 2]> =
            self.sums(gradients).into_iter().filter(|&[_, hessian]| hessian > 0).collect();
        let total = [0, 1].map(|field| levels.iter().map(|level| level[field]).sum::<i64>());
        let between = levels.iter().copied().map(explained).sum::<f64>() - explained(total);
        let rows = self.buckets.training_rows;
        let squares = self.buckets.shard.all_reduce(
            gradients.iter().map(|&[gradient, _]| i64::from(gradient).pow(2)).sum::<i64>(),
            |a, b| a + b,
        );
        let within =
            (squares as f64 * rows as f64 / total[1] as f64 - explained(total) - between).max(0.0);
        between / within * (rows - levels.len()) as f64 / (levels.len() - 1) as f64
    }

    /// The ordered target statistic, which ranks the levels by their gradients for one output.
    pub fn target_statistic(&self, gradients: &[RowGradient], output: usize) -> OrderedStatistic {
        let mut sums = self.sums(gradients);
        let [gradient, hessian] =
            [0, 1].map(|field| sums.iter().map(|level| level[field]).sum::<i64>() as f64);
        // The prior gives each level one more row of average hessian.
        let centre = gradient / hessian;
        let prior = hessian / self.buckets.training_rows as f64;
        let step = |&[g, h]: &[i64; 2]| (centre * h as f64 - g as f64) / (h as f64 + prior) + 0.0;
        let steps = |sums: &[[i64; 2]]| sums.iter().map(step).collect::<Vec<f64>>();
        let (rule, statistic) = self.rank_keys(&steps(&sums), Some(output));
        let mut bucket_bins = vec![0; BUCKETS * sums.len()];
        sums.fill([0; 2]);
        for (span, bins) in
            self.buckets.spans.iter().zip(bucket_bins.chunks_mut(statistic.bins.len()))
        {
            rule.bin_all(&steps(&self.of_all_shards(&sums)), bins, Simd::PORTABLE);
            self.add(gradients, &self.buckets.order[span.clone()], &mut sums);
        }
        OrderedStatistic { statistic, bucket_bins }
    }
}
