//! The right answers for some rows.

use tabmill_base::{OrderFreeSum, Shard};

use crate::{Baseline, Objective, Target};

/// Rows enough to fix one number.
const SAMPLED_ROWS: usize = 20_000;
/// If the mean weights of two classes differ by this factor, the rows were sampled by their class.
const MIN_RATIO_OF_CLASSES: f64 = 2.0;

/// All that is known of what some rows should be given.
#[derive(Clone, Debug, Default)]
pub struct Truth {
    /// For each row its value, or the position of its class. Of several targets, some may be NaN.
    pub targets: Vec<f64>,
    /// The same for each further target column.
    pub further: Vec<Vec<f64>>,
    /// Positive weights, if there are any.
    pub weights: Option<Vec<f64>>,
    /// The variance of each row's noise; empty unless it is known.
    pub noises: Vec<f64>,
    /// The scores that the rows start from, if they have any.
    pub baseline: Baseline,
    /// For each row a number that it shares with the rows that must be held out with it.
    pub groups: Option<Vec<u32>>,
    /// In ranking, the number of each row's query.
    pub queries: Vec<u32>,
    /// In survival, whether each row's duration ended with the event.
    pub events: Vec<bool>,
    /// Where the rows are among those of all workers. A copy of some of them is alone.
    pub shard: Shard,
}

impl Truth {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.targets.len()
    }

    /// With those of other shards.
    pub fn all_rows(&self) -> usize {
        self.shard.total(self.rows())
    }

    /// The weight of one row.
    #[inline]
    pub fn weight(&self, row: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights[row])
    }

    /// Whether the weights undo a sampling by class, under the log loss.
    pub fn is_sampled_by_class(&self, target: &Target) -> bool {
        if self.weights.is_none() || !target.task.has_classes() || target.loss != Objective::LogLoss
        {
            return false;
        }
        let mut weights = vec![OrderFreeSum::default(); target.classes.len()];
        let mut rows = vec![0_usize; target.classes.len()];
        for (row, &class) in self.targets.iter().enumerate() {
            weights[class as usize].add(self.weight(row));
            rows[class as usize] += 1;
        }
        let weights: Vec<f64> = self.shard.values(weights);
        let classes = weights.into_iter().zip(self.shard.sums(rows)).filter(|class| class.1 > 0);
        let means: Vec<f64> = classes.map(|(weight, rows)| weight / rows as f64).collect();
        let least = means.iter().copied().fold(f64::INFINITY, f64::min);
        means.iter().any(|&mean| mean >= MIN_RATIO_OF_CLASSES * least)
    }

    /// The targets of an output: those of its own column, or of the only one.
    #[inline]
    pub fn of_output(&self, output: usize) -> &[f64] {
        self.further.get(output.wrapping_sub(1)).unwrap_or(&self.targets)
    }

    /// Whether some row lacks one of several targets.
    pub fn has_missing_targets(&self) -> bool {
        let mut values = self.further.iter().flatten().chain(&self.targets);
        !self.further.is_empty() && values.any(|value| value.is_nan())
    }

    /// The rows that have the target of an output.
    pub fn rows_with_target(&self, output: usize) -> impl Iterator<Item = usize> + Clone {
        let values = self.of_output(output);
        (0..values.len()).filter(|&row| !values[row].is_nan())
    }

    /// What the baseline leaves of one row's value.
    #[inline]
    pub fn residual(&self, row: usize, output: usize) -> f64 {
        self.of_output(output)[row] - self.baseline.at(row, output)
    }

    /// The kind of a row, of which every fold should have its share: its class, or its event.
    pub(crate) fn stratum(&self, target: &Target, row: usize) -> usize {
        match target.task.has_classes() {
            true => self.targets[row] as usize,
            false => self.events.get(row).map_or(0, |&event| event.into()),
        }
    }

    /// A copy of some rows.
    pub fn select(&self, rows: &[usize]) -> Self {
        fn select<T: Copy>(values: &[T], rows: &[usize]) -> Vec<T> {
            rows.iter().filter_map(|&row| values.get(row)).copied().collect()
        }
        Self {
            targets: select(&self.targets, rows),
            further: self.further.iter().map(|own| select(own, rows)).collect(),
            weights: self.weights.as_ref().map(|own| select(own, rows)),
            noises: select(&self.noises, rows),
            baseline: self.baseline.select(rows),
            groups: self.groups.as_ref().map(|own| select(own, rows)),
            queries: select(&self.queries, rows),
            events: select(&self.events, rows),
            shard: Shard::default(),
        }
    }

    /// A copy of some rising `rows` of every shard, in the order of the table.
    pub fn gathered(&self, rows: &[usize]) -> Self {
        let shard = &self.shard;
        let own = self.select(rows);
        Self {
            targets: shard.in_order(rows, own.targets),
            further: own.further.into_iter().map(|own| shard.in_order(rows, own)).collect(),
            weights: own.weights.map(|own| shard.in_order(rows, own)),
            noises: shard.in_order(rows, own.noises),
            baseline: own.baseline.mapped(|own| shard.in_order(rows, own)),
            groups: own.groups.map(|own| shard.in_order(rows, own)),
            queries: shard.in_order(rows, own.queries),
            events: shard.in_order(rows, own.events),
            shard: Shard::default(),
        }
    }

    /// Of some rising `rows` of every shard, each `step(their number)`th. Returns its own.
    pub fn thinned(
        &self,
        rows: impl Iterator<Item = usize> + Clone,
        step: impl FnOnce(usize) -> usize,
    ) -> Vec<usize> {
        let among = self.shard.among(rows.clone());
        let step = step(among.total(rows.clone().count())).max(1);
        rows.enumerate()
            .filter(|own| among.position(own.0).is_multiple_of(step))
            .map(|own| own.1)
            .collect()
    }

    /// Enough of some `rows` to fix one number.
    pub(crate) fn sampled(&self, rows: impl Iterator<Item = usize> + Clone) -> Vec<usize> {
        self.thinned(rows, |all| all.div_ceil(SAMPLED_ROWS))
    }

    /// A copy of those, from every shard.
    pub(crate) fn sample(&self, rows: impl Iterator<Item = usize> + Clone) -> Self {
        self.gathered(&self.sampled(rows))
    }
}
