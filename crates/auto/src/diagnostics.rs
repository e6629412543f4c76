//! What a report draws of the held-out rows. No single row is kept.

use serde::{Deserialize, Serialize};
use tabmill_learn::{Target, Task, Truth, most_probable, weighted_quantile};

const CURVE_POINTS: usize = 100;
const MOST_BINS: usize = 12;
const ROWS_PER_BIN: usize = 25;
const MOST_CONFUSED_CLASSES: usize = 12;

/// Each list is empty unless it suits the task.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Diagnostics {
    /// The shares of negative and of positive rows above a falling threshold.
    pub roc: Vec<[f64; 2]>,
    /// A mean probability, and how often it came true: of the positive class, or else the most probable.
    pub calibration: Vec<[f64; 2]>,
    /// For each true class, the rows that were given each class, counted by their weights.
    pub confusion: Vec<Vec<u64>>,
    /// A mean prediction of the first target, and the 5th, 25th, 50th, 75th and 95th percentile of its errors.
    pub residuals: Vec<[f64; 6]>,
}

impl Diagnostics {
    /// Of rows with these `responses`.
    pub fn new(target: &Target, truth: &Truth, responses: &[f64]) -> Self {
        let width = target.responses();
        let mut own = Self::default();
        let point = |(row, responses): (usize, &[f64])| {
            let (place, right) = match target.task {
                Task::Binary => {
                    (target.positive(), f64::from(truth.targets[row] == target.positive() as f64))
                }
                Task::Multiclass => (
                    most_probable(responses),
                    f64::from(truth.targets[row] == most_probable(responses) as f64),
                ),
                _ => (target.point(0), truth.targets[row]),
            };
            [responses[place], right, truth.weight(row)]
        };
        let mut points: Vec<[f64; 3]> = responses.chunks(width).enumerate().map(point).collect();
        points.retain(|point| !point[1].is_nan());
        if points.is_empty() {
            return own;
        }
        points.sort_by(|a, b| a[0].total_cmp(&b[0]));
        let bins =
            points.chunks(points.len().div_ceil((points.len() / ROWS_PER_BIN).clamp(1, MOST_BINS)));
        if target.task.has_classes() {
            own.calibration = bins.map(|own| [mean(own, 0), mean(own, 1)]).collect();
        } else if target.task == Task::Regression {
            own.residuals =
                bins.map(percentiles).filter(|own| own.iter().all(|own| own.is_finite())).collect();
        }
        if target.task == Task::Binary {
            own.roc = roc(&points);
        }
        if (2..=MOST_CONFUSED_CLASSES).contains(&target.classes.len()) {
            let mut weights = vec![vec![0.0; width]; width];
            for (row, responses) in responses.chunks(width).enumerate() {
                weights[truth.targets[row] as usize][target.decide(responses)] += truth.weight(row);
            }
            let rows_per_weight = truth.rows() as f64 / weights.iter().flatten().sum::<f64>();
            let rows = |weight: &f64| (weight * rows_per_weight).round() as u64;
            own.confusion = weights.iter().map(|line| line.iter().map(rows).collect()).collect();
        }
        own
    }
}

fn mean(points: &[[f64; 3]], side: usize) -> f64 {
    points.iter().map(|own| own[side] * own[2]).sum::<f64>()
        / points.iter().map(|own| own[2]).sum::<f64>()
}

fn percentiles(points: &[[f64; 3]]) -> [f64; 6] {
    let mut errors: Vec<_> = points.iter().map(|point| [point[1] - point[0], point[2]]).collect();
    let [a, b, c, d, e] =
        [0.05, 0.25, 0.5, 0.75, 0.95].map(|level| weighted_quantile(&mut errors, level));
    [mean(points, 0), a, b, c, d, e]
}

fn roc(rising: &[[f64; 3]]) -> Vec<[f64; 2]> {
    let mut totals = [0.0; 2];
    let mut taken = [0.0; 2];
    let mut curve = vec![[0.0; 2]];
    rising.iter().for_each(|own| totals[own[1] as usize] += own[2]);
    if totals.contains(&0.0) {
        return Vec::new();
    }
    for tied in rising.chunk_by(|a, b| a[0] == b[0]).rev() {
        tied.iter().for_each(|own| taken[own[1] as usize] += own[2] / totals[own[1] as usize]);
        if taken.iter().sum::<f64>() - curve[curve.len() - 1].iter().sum::<f64>()
            >= 2.0 / CURVE_POINTS as f64
        {
            curve.push(taken);
        }
    }
    curve.push([1.0; 2]);
    curve
}
