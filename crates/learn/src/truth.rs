//! The right answers for some rows.

use crate::{Baseline, Target};

/// All that is known of what some rows should be given.
#[derive(Clone, Debug, Default)]
pub struct Truth {
    /// For each row its value, or the position of its class.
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
}

impl Truth {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.targets.len()
    }

    /// The weight of one row.
    #[inline]
    pub fn weight(&self, row: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights[row])
    }

    /// The targets of an output: those of its own column, or of the only one.
    #[inline]
    pub fn of_output(&self, output: usize) -> &[f64] {
        self.further.get(output.wrapping_sub(1)).unwrap_or(&self.targets)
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
        }
    }
}
