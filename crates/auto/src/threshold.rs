//! The rule that turns probabilities into the class that is best for a metric.

use tabmill_learn::{Decision, Metric, Target, Task, Truth};

use crate::selection::{crossings, rows_of};

/// The decision that suits `metric` on these rows, unless the target's own should stand.
pub fn choose(
    metric: Metric,
    target: &Target,
    truth: &Truth,
    responses: &[f64],
) -> Option<Decision> {
    let mut totals = vec![0.0; target.classes.len()];
    if !target.task.has_classes() || !target.decision.is_most_probable() {
        return None;
    }
    (0..truth.rows()).for_each(|row| totals[truth.targets[row] as usize] += truth.weight(row));
    let decision = target.decision.clone();
    let positive = target.positive();
    match (metric, target.task) {
        _ if totals.contains(&0.0) => None,
        (Metric::BalancedAccuracy, Task::Multiclass) => {
            Some(Decision { costs: totals.iter().map(|own| totals[0] / own).collect(), ..decision })
        }
        (Metric::BalancedAccuracy | Metric::F1, Task::Binary) => {
            let chance = |row: usize| responses[2 * row + positive];
            let mut order: Vec<usize> = (0..truth.rows()).collect();
            order.sort_by(|&a, &b| chance(b).total_cmp(&chance(a)));
            let mut taken = [0.0; 2];
            let mut best = (f64::MIN, None);
            for pair in order.windows(2) {
                taken[truth.targets[pair[0]] as usize] += truth.weight(pair[0]);
                let score = match metric {
                    Metric::F1 => taken[positive] / (taken[0] + taken[1] + totals[positive]),
                    _ => {
                        taken[positive] / totals[positive]
                            - taken[1 - positive] / totals[1 - positive]
                    }
                };
                if chance(pair[0]) > chance(pair[1]) && score > best.0 {
                    best = (score, Some(chance(pair[0]).midpoint(chance(pair[1]))));
                }
            }
            best.1.map(|own| Decision { threshold: Some(own), ..decision })
        }
        _ => None,
    }
}

/// For each row, 1 for the class that a decision gives which was chosen without that row, and else 0.
pub fn crossed(
    metric: Metric,
    target: &Target,
    truth: &Truth,
    responses: &[f64],
    seed: u64,
) -> Vec<f64> {
    let width = target.responses();
    let mut classes: Vec<usize> = responses.chunks(width).map(|own| target.decide(own)).collect();
    for [rest, rows] in crossings(target, truth, seed) {
        if let Some(decision) =
            choose(metric, target, &truth.select(&rest), &rows_of(responses, width, &rest))
        {
            let own = Target { decision, ..target.clone() };
            rows.iter()
                .for_each(|&row| classes[row] = own.decide(&responses[row * width..][..width]));
        }
    }
    classes
        .into_iter()
        .flat_map(|own| (0..width).map(move |class| f64::from(class == own)))
        .collect()
}
