//! The held-out predictions of later rows over time, for the report's plots. They keep no single row.

use serde::{Deserialize, Serialize};
use tabmill_learn::{Target, Task, ValidationScore};

const MAX_TIMES: usize = 120;
const MAX_DISTANCES: usize = 24;
const MIN_ROWS_PER_POINT: usize = 3;

/// Means over the held-out rows. For classes, the value is whether a row has the positive class, or
/// with more than two its true class, and the prediction is the probability of that.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Timeline {
    /// Whether times are seconds since 1970.
    pub is_in_seconds: bool,
    /// Whether distances are steps of a series, and not in the unit of the times.
    pub counts_steps: bool,
    /// A time, the actual value and the predicted one.
    pub over_time: Vec<[f64; 3]>,
    /// A distance from the end of training, and the absolute error.
    pub by_horizon: Vec<[f64; 2]>,
}

impl Timeline {
    /// Summarises the `responses` of a `validation` whose rows have these `times` and `distances`.
    pub(crate) fn new(
        target: &Target,
        validation: &ValidationScore,
        responses: &[f64],
        times: &[f64],
        distances: &[f64],
    ) -> Self {
        let labels = &validation.labels;
        let pair = |row: usize| {
            let responses = &responses[row * target.response_count()..];
            let label = labels.targets[row];
            match target.task {
                Task::Binary => [
                    f64::from(label as usize == target.positive_class()),
                    responses[target.positive_class()],
                ],
                Task::Multiclass => [1.0, responses[label as usize]],
                _ => [label, responses[target.point_output(0)]],
            }
        };
        let mean = |rows: &[usize], value: &dyn Fn(usize) -> f64| {
            rows.iter().map(|&row| labels.weight(row) * value(row)).sum::<f64>()
                / rows.iter().map(|&row| labels.weight(row)).sum::<f64>()
        };
        let time_point = |rows: Vec<usize>| {
            [
                mean(&rows, &|row| times[row]),
                mean(&rows, &|row| pair(row)[0]),
                mean(&rows, &|row| pair(row)[1]),
            ]
        };
        let horizon_point = |rows: Vec<usize>| {
            [
                mean(&rows, &|row| distances[row]),
                mean(&rows, &|row| (pair(row)[0] - pair(row)[1]).abs()),
            ]
        };
        let are_finite = |values: &[f64]| values.iter().all(|value| value.is_finite());
        Self {
            over_time: bins(times, &validation.rows, MAX_TIMES)
                .into_iter()
                .map(time_point)
                .filter(|point| are_finite(point))
                .collect(),
            by_horizon: bins(distances, &validation.rows, MAX_DISTANCES)
                .into_iter()
                .map(horizon_point)
                .filter(|point| are_finite(point))
                .collect(),
            ..Self::default()
        }
    }
}

/// Up to `count` bins of positions in the order of their `keys`, each of several `training_rows`.
fn bins(keys: &[f64], training_rows: &[usize], count: usize) -> Vec<Vec<usize>> {
    let mut order = Vec::from_iter(0..keys.len());
    order.sort_by(|&a, &b| keys[a].total_cmp(&keys[b]));
    let mut bins = Vec::new();
    let mut bin = Vec::new();
    let mut distinct = std::collections::HashSet::new();
    for tied in order.chunk_by(|&a, &b| keys[a] == keys[b]) {
        bin.extend(tied);
        distinct.extend(tied.iter().map(|&position| training_rows[position]));
        if 3 * bin.len() * count >= 2 * keys.len() && distinct.len() >= MIN_ROWS_PER_POINT {
            bins.push(std::mem::take(&mut bin));
            distinct.clear();
        }
    }
    bins
}
