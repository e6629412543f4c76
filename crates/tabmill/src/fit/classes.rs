//! Resolves the options about classes: class weights, costs and the positive class.

use std::collections::BTreeMap;

use tabmill_base::text::{listed, quoted};
use tabmill_base::{Error, OrderFreeSum, Result};
use tabmill_learn::{DecisionRule, Labels, Objective, Target, Task, rounded_weight};
use tabmill_table::{Encoded, Label, Levels, Origin, Value, parse};

use crate::options::task::refuse;
use crate::{ClassWeight, FitOptions};

/// The allowed range of a class weight or a cost.
const WEIGHT_RANGE: std::ops::RangeInclusive<f64> = 1e-9..=1e9;

/// The weight of each class, scaled so that the mean over the rows is 1. Empty if the options give
/// no class weights.
pub(crate) fn class_weights(
    options: &FitOptions,
    target: &Target,
    labels: &Labels,
) -> Result<Vec<f64>> {
    let Some(requested) = &options.class_weight else { return Ok(Vec::new()) };
    if !target.task.has_classes() || target.loss != Objective::LogLoss {
        let task = target.task;
        let loss = target.loss.name();
        return refuse(format!(
            "class_weight is for binary and multiclass under log_loss, not {task} under {loss}. Give row weights instead"
        ));
    }
    let mut sums = vec![OrderFreeSum::default(); target.classes.len()];
    (0..labels.rows()).for_each(|row| sums[labels.targets[row] as usize].add(labels.weight(row)));
    let sums: Vec<f64> = labels.shard.values(sums);
    let total: f64 = sums.iter().sum();
    let mut weights = vec![1.0; sums.len()];
    match requested {
        ClassWeight::Balanced => weights
            .iter_mut()
            .zip(&sums)
            .for_each(|(weight, sum)| *weight = (total / sum).min(*WEIGHT_RANGE.end())),
        ClassWeight::Given(given) => {
            for (label, weight) in given {
                if !WEIGHT_RANGE.contains(weight) {
                    return refuse(format!(
                        "class_weight gives {} the weight {weight}. Give a number from 1e-9 to 1e9",
                        quoted(label)
                    ));
                }
                weights[class_index(target, "class_weight has", label)?] = *weight;
            }
        }
    }
    let mean = weights.iter().zip(sums).map(|(weight, sum)| weight * sum).sum::<f64>() / total;
    Ok(weights.into_iter().map(|weight| weight / mean).collect())
}

/// The decision rule (positive class and costs) that the options ask for.
pub(crate) fn decision_rule(options: &FitOptions, target: &Target) -> Result<DecisionRule> {
    let task = target.task;
    if options.positive.is_some() && task != Task::Binary {
        return refuse(format!(
            "positive is for two classes, and the task is {task}. Leave it out"
        ));
    }
    let positive = options
        .positive
        .as_ref()
        .map(|label| class_index(target, "positive is", &label.to_string()))
        .transpose()?;
    let decision = DecisionRule {
        positive,
        scores_first_class: positive == Some(0),
        ..DecisionRule::default()
    };
    Ok(decision.with_costs(&costs(&options.cost, target)?))
}

/// The cost of misclassifying a row of each class. Empty if none is `given`.
pub(crate) fn costs(given: &BTreeMap<String, f64>, target: &Target) -> Result<Vec<f64>> {
    let task = target.task;
    if !given.is_empty() && !task.has_classes() {
        return refuse(format!("cost is for classes, and the task is {task}. Leave it out"));
    }
    let mut costs = Vec::new();
    for (label, cost) in given {
        if !WEIGHT_RANGE.contains(cost) {
            return refuse(format!(
                "cost gives {} the cost {cost}. Give a number from 1e-9 to 1e9",
                quoted(label)
            ));
        }
        costs.resize(target.classes.len(), 1.0);
        costs[class_index(target, "cost has", label)?] = *cost;
    }
    Ok(costs)
}

/// The decision rule of a model that continues training from one with the target `earlier`.
/// Whatever the new `decision` leaves at its default is inherited.
pub(crate) fn inherit_decision(
    decision: DecisionRule,
    earlier: &Target,
    earlier_weights: &[f64],
) -> DecisionRule {
    let earlier_decision = &earlier.decision;
    let is_same_positive = decision.positive.unwrap_or(1) == earlier.positive_class();
    let scores_first_class = if is_same_positive {
        earlier_decision.scores_first_class
    } else {
        decision.scores_first_class
    };
    let decision = DecisionRule { scores_first_class, ..decision };
    // Costs that came only from class weights are not inherited, since this fit has its own
    // weights.
    let weights: Vec<f64> = earlier_weights.iter().copied().map(rounded_weight).collect();
    let is_from_weights = *earlier_decision == earlier_decision.clone().with_costs(&weights);
    if !decision.is_most_probable() || is_from_weights {
        return decision;
    }
    let threshold =
        earlier_decision.threshold.map(|value| if is_same_positive { value } else { 1.0 - value });
    DecisionRule { threshold, costs: earlier_decision.costs.clone(), ..decision }
}

/// The index of the class that `label` names. `option` begins the error message.
fn class_index(target: &Target, option: &str, label: &str) -> Result<usize> {
    let levels = Levels::new(&target.classes.iter().map(Label::level).collect::<Vec<_>>());
    let forms = [
        Some(Value::Text(label)),
        parse::parse_plain(label),
        parse::parse_bool(label).map(Value::Bool),
    ];
    let position = |value| match levels.encode(value, Origin::Typed) {
        Encoded::Number(position) if !position.is_nan() => Some(position as usize),
        _ => None,
    };
    forms.into_iter().flatten().find_map(position).ok_or_else(|| {
        Error::parameter(format!(
            "{option} {}, which is not a class. Choose from {}",
            quoted(label),
            listed(&target.class_names)
        ))
    })
}
