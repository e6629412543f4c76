//! Summaries of the held-out predictions, for the report's plots. They keep no single row.

use serde::{Deserialize, Serialize};
use tabmill_learn::{Decile, Labels, RankedRows, Target, Task, Totals, argmax, weighted_quantile};

const ROC_POINTS: usize = 100;
const MAX_BINS: usize = 12;
const ROWS_PER_BIN: usize = 25;
const MIN_ROWS_FOR_DECILES: usize = 100;
const MAX_CONFUSION_CLASSES: usize = 12;

/// The data of the report's plots. A list is empty if its plot does not apply to the task.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Diagnostics {
    /// The false positive rate and the true positive rate, as the threshold falls.
    pub roc: Vec<[f64; 2]>,
    /// The mean predicted probability and the observed frequency in each bin. They are those of the
    /// positive class, or in multiclass of the most probable class.
    pub calibration: Vec<[f64; 2]>,
    /// The confusion matrix, by true class and then predicted class. Rows count by their weights.
    pub confusion: Vec<Vec<u64>>,
    /// For each bin of the first target, the mean prediction and then the 5th, 25th, 50th, 75th and
    /// 95th percentile of the residuals.
    pub residuals: Vec<[f64; 6]>,
    /// For two classes or amounts, the deciles of the predictions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lift: Vec<Decile>,
}

/// One held-out row. For classes, `actual` is 1 if the row has the class that `predicted` is the
/// probability of, and else 0.
struct Point {
    predicted: f64,
    actual: f64,
    weight: f64,
}

impl Diagnostics {
    /// Summarises the `responses` for rows with these `labels`.
    pub fn new(target: &Target, labels: &Labels, responses: &[f64]) -> Self {
        let mut diagnostics = Self::default();
        let points = sorted_points(target, labels, responses);
        if points.is_empty() {
            return diagnostics;
        }
        let bin_count = (points.len() / ROWS_PER_BIN).clamp(1, MAX_BINS);
        let bins = points.chunks(points.len().div_ceil(bin_count));
        if target.task.has_classes() {
            diagnostics.calibration = bins
                .map(|bin| {
                    [
                        weighted_mean(bin, |point| point.predicted),
                        weighted_mean(bin, |point| point.actual),
                    ]
                })
                .collect();
        } else if target.task == Task::Regression {
            diagnostics.residuals = bins
                .map(residual_percentiles)
                .filter(|values| values.iter().all(|value| value.is_finite()))
                .collect();
        }
        if target.task == Task::Binary {
            diagnostics.roc = roc_curve(&points);
        }
        if let Some(rows) = Totals::of_rows(target, labels, responses)
            && rows.len() >= MIN_ROWS_FOR_DECILES
        {
            diagnostics.lift = RankedRows::by_prediction(&rows).deciles();
        }
        if (2..=MAX_CONFUSION_CLASSES).contains(&target.classes.len()) {
            diagnostics.confusion = confusion_matrix(target, labels, responses);
        }
        diagnostics
    }
}

/// The rows that have a label, sorted by their predictions.
fn sorted_points(target: &Target, labels: &Labels, responses: &[f64]) -> Vec<Point> {
    let point = |(row, responses): (usize, &[f64])| {
        let label = labels.targets[row];
        let response = match target.task {
            Task::Binary => target.positive_class(),
            Task::Multiclass => argmax(responses),
            _ => target.point_output(0),
        };
        let actual = match target.task {
            Task::Binary | Task::Multiclass => f64::from(label == response as f64),
            _ => label,
        };
        Point { predicted: responses[response], actual, weight: labels.weight(row) }
    };
    let mut points: Vec<Point> =
        responses.chunks(target.response_count()).enumerate().map(point).collect();
    points.retain(|point| !point.actual.is_nan());
    points.sort_by(|a, b| a.predicted.total_cmp(&b.predicted));
    points
}

fn weighted_mean(points: &[Point], value: fn(&Point) -> f64) -> f64 {
    points.iter().map(|point| value(point) * point.weight).sum::<f64>()
        / points.iter().map(|point| point.weight).sum::<f64>()
}

fn residual_percentiles(points: &[Point]) -> [f64; 6] {
    let mut residuals: Vec<_> =
        points.iter().map(|point| [point.actual - point.predicted, point.weight]).collect();
    let [p5, p25, p50, p75, p95] =
        [0.05, 0.25, 0.5, 0.75, 0.95].map(|level| weighted_quantile(&mut residuals, level));
    [weighted_mean(points, |point| point.predicted), p5, p25, p50, p75, p95]
}

/// The ROC curve, thinned to about [`ROC_POINTS`] points. Empty if one of the classes has no rows.
fn roc_curve(sorted: &[Point]) -> Vec<[f64; 2]> {
    // Both arrays are indexed by the actual class: negative, then positive.
    let mut totals = [0.0; 2];
    let mut rates = [0.0; 2];
    let mut curve = vec![[0.0; 2]];
    sorted.iter().for_each(|point| totals[point.actual as usize] += point.weight);
    if totals.contains(&0.0) {
        return Vec::new();
    }
    for tied in sorted.chunk_by(|a, b| a.predicted == b.predicted).rev() {
        for point in tied {
            rates[point.actual as usize] += point.weight / totals[point.actual as usize];
        }
        let distance = rates.iter().sum::<f64>() - curve[curve.len() - 1].iter().sum::<f64>();
        if distance >= 2.0 / ROC_POINTS as f64 {
            curve.push(rates);
        }
    }
    curve.push([1.0; 2]);
    curve
}

/// The weighted confusion matrix, scaled so that its cells add up to the number of rows.
fn confusion_matrix(target: &Target, labels: &Labels, responses: &[f64]) -> Vec<Vec<u64>> {
    let classes = target.response_count();
    let mut weights = vec![vec![0.0; classes]; classes];
    for (row, responses) in responses.chunks(classes).enumerate() {
        weights[labels.targets[row] as usize][target.predict_class(responses)] +=
            labels.weight(row);
    }
    let rows_per_weight = labels.rows() as f64 / weights.iter().flatten().sum::<f64>();
    let rows = |weight: &f64| (weight * rows_per_weight).round() as u64;
    weights.iter().map(|line| line.iter().map(rows).collect()).collect()
}
