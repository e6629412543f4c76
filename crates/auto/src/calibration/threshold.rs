//! Tunes the decision rule, a threshold or class costs, that turns probabilities into a class.

use tabmill_learn::{DecisionRule, Labels, Metric, Target, Task};

use crate::ensemble::selection::{CrossFitSplit, cross_fit_splits, select_rows};

/// The decision rule that maximises `metric` on these rows. Returns `None` if the metric needs no
/// tuning, or if the target already has a threshold or costs.
pub fn tune_decision(
    metric: Metric,
    target: &Target,
    labels: &Labels,
    responses: &[f64],
) -> Option<DecisionRule> {
    let mut totals = vec![0.0; target.classes.len()];
    if !target.task.has_classes() || !target.decision.is_most_probable() {
        return None;
    }
    (0..labels.rows()).for_each(|row| totals[labels.targets[row] as usize] += labels.weight(row));
    let decision = target.decision.clone();
    let positive = target.positive_class();
    match (metric, target.task) {
        _ if totals.contains(&0.0) => None,
        (Metric::BalancedAccuracy, Task::Multiclass) => Some(DecisionRule {
            costs: totals.iter().map(|total| totals[0] / total).collect(),
            ..decision
        }),
        (Metric::BalancedAccuracy | Metric::F1, Task::Binary) => {
            let probability = |row: usize| responses[2 * row + positive];
            let mut order: Vec<usize> = (0..labels.rows()).collect();
            order.sort_by(|&a, &b| probability(b).total_cmp(&probability(a)));
            // The weight of each class among the rows above the threshold.
            let mut flagged = [0.0; 2];
            let mut best_score = f64::MIN;
            let mut best_threshold = None;
            for pair in order.windows(2) {
                flagged[labels.targets[pair[0]] as usize] += labels.weight(pair[0]);
                let score = match metric {
                    Metric::F1 => flagged[positive] / (flagged[0] + flagged[1] + totals[positive]),
                    _ => {
                        flagged[positive] / totals[positive]
                            - flagged[1 - positive] / totals[1 - positive]
                    }
                };
                if probability(pair[0]) > probability(pair[1]) && score > best_score {
                    best_score = score;
                    best_threshold = Some(probability(pair[0]).midpoint(probability(pair[1])));
                }
            }
            best_threshold.map(|threshold| DecisionRule { threshold: Some(threshold), ..decision })
        }
        _ => None,
    }
}

/// Cross-fitted class predictions, one-hot and row-major. Each row's class comes from a decision
/// rule that was tuned without that row, so a score on them is not optimistic.
pub fn cross_fitted_classes(
    metric: Metric,
    target: &Target,
    labels: &Labels,
    responses: &[f64],
    seed: u64,
) -> Vec<f64> {
    let width = target.response_count();
    let mut classes: Vec<usize> =
        responses.chunks(width).map(|row| target.predict_class(row)).collect();
    for CrossFitSplit { train, test } in cross_fit_splits(target, labels, seed) {
        if let Some(decision) = tune_decision(
            metric,
            target,
            &labels.select(&train),
            &select_rows(responses, width, &train),
        ) {
            let tuned = Target { decision, ..target.clone() };
            for row in test {
                classes[row] = tuned.predict_class(&responses[row * width..][..width]);
            }
        }
    }
    classes
        .into_iter()
        .flat_map(|predicted| (0..width).map(move |class| f64::from(class == predicted)))
        .collect()
}
