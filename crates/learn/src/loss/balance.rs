//! The balance property under a log link: predicted and observed totals should agree.

use tabmill_base::math::{exp, ln};

use crate::{Labels, Target};

/// A smaller relative error of the total is left alone, so that a GLM stays the maximum-likelihood
/// fit.
const BALANCE_TOLERANCE: f64 = 0.009;

/// The constant to add to the training rows' raw `scores` so that the predicted total equals the
/// observed one, or `None` if it is close enough. `scores` exclude the baseline, and `labels` has
/// the weights of the fit.
pub fn balancing_shift(target: &Target, labels: &Labels, scores: &[f64]) -> Option<f64> {
    let labels = labels.clone().with_scoring_weights(target);
    let total = |value: &dyn Fn(usize) -> f64| {
        labels.shard.sum((0..labels.rows()).map(|row| labels.weight(row) * value(row)))
    };
    let predicted = total(&|row| exp(scores[row] + labels.baseline.at(row, 0)));
    let ratio = predicted / total(&|row| labels.targets[row]);
    (ratio.is_normal() && (ratio - 1.0).abs() > BALANCE_TOLERANCE).then(|| -ln(ratio))
}
