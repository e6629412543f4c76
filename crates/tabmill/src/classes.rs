//! What the options say of the classes: their weights, their costs and the positive one.

use tabmill_base::text::{listed, quoted};
use tabmill_base::{Error, OrderFreeSum, Result};
use tabmill_learn::{Decision, Objective, Target, Task, Truth, rounded_weight};
use tabmill_table::{Encoded, Label, Levels, Origin, Value, spelling};

use crate::aims::refuse;
use crate::{ClassWeight, FitOptions};

const CLASS_WEIGHTS: std::ops::RangeInclusive<f64> = 1e-9..=1e9;

/// One for each class, with a mean of 1 over the rows; none if the options have none.
pub(crate) fn class_weights(
    options: &FitOptions,
    target: &Target,
    truth: &Truth,
) -> Result<Vec<f64>> {
    let Some(asked) = &options.class_weight else { return Ok(Vec::new()) };
    if !target.task.has_classes() || target.loss != Objective::LogLoss {
        let task = target.task;
        let loss = target.loss.name();
        return refuse(format!(
            "class_weight is for binary and multiclass under log_loss, not {task} under {loss}. Give row weights instead"
        ));
    }
    let mut sums = vec![OrderFreeSum::default(); target.classes.len()];
    (0..truth.rows()).for_each(|row| sums[truth.targets[row] as usize].add(truth.weight(row)));
    let sums: Vec<f64> = truth.shard.values(sums);
    let total: f64 = sums.iter().sum();
    let mut weights = vec![1.0; sums.len()];
    match asked {
        ClassWeight::Balanced => weights
            .iter_mut()
            .zip(&sums)
            .for_each(|(own, sum)| *own = (total / sum).min(*CLASS_WEIGHTS.end())),
        ClassWeight::Given(given) => {
            for (label, weight) in given {
                if !CLASS_WEIGHTS.contains(weight) {
                    return refuse(format!(
                        "class_weight gives {} the weight {weight}. Give a number from 1e-9 to 1e9",
                        quoted(label)
                    ));
                }
                weights[class(target, "class_weight has", label)?] = *weight;
            }
        }
    }
    let mean = weights.iter().zip(sums).map(|(weight, sum)| weight * sum).sum::<f64>() / total;
    Ok(weights.into_iter().map(|weight| weight / mean).collect())
}

/// How the options say that a class is chosen.
pub(crate) fn decision(options: &FitOptions, target: &Target) -> Result<Decision> {
    let task = target.task;
    let mut costs = Vec::new();
    if options.positive.is_some() && task != Task::Binary {
        return refuse(format!(
            "positive is for two classes, and the task is {task}. Leave it out"
        ));
    }
    if !options.cost.is_empty() && !task.has_classes() {
        return refuse(format!("cost is for classes, and the task is {task}. Leave it out"));
    }
    for (label, cost) in &options.cost {
        if !CLASS_WEIGHTS.contains(cost) {
            return refuse(format!(
                "cost gives {} the cost {cost}. Give a number from 1e-9 to 1e9",
                quoted(label)
            ));
        }
        costs.resize(target.classes.len(), 1.0);
        costs[class(target, "cost has", label)?] = *cost;
    }
    let positive = options
        .positive
        .as_ref()
        .map(|own| class(target, "positive is", &own.to_string()))
        .transpose()?;
    let decision =
        Decision { positive, scores_first_class: positive == Some(0), ..Decision::default() };
    Ok(decision.with_costs(&costs))
}

/// The `decision` of a model that goes on from one with the target `earlier`: what the options leave
/// open stays as it was.
pub(crate) fn continued(decision: Decision, earlier: &Target, earlier_weights: &[f64]) -> Decision {
    let before = &earlier.decision;
    let is_same_positive = decision.positive.unwrap_or(1) == earlier.positive();
    let scores_first_class =
        if is_same_positive { before.scores_first_class } else { decision.scores_first_class };
    let decision = Decision { scores_first_class, ..decision };
    // The class weights of this fit take the place of earlier ones.
    let weights: Vec<f64> = earlier_weights.iter().copied().map(rounded_weight).collect();
    let is_from_weights = *before == before.clone().with_costs(&weights);
    if !decision.is_most_probable() || is_from_weights {
        return decision;
    }
    let threshold =
        before.threshold.map(|value| if is_same_positive { value } else { 1.0 - value });
    Decision { threshold, costs: before.costs.clone(), ..decision }
}

fn class(target: &Target, option: &str, label: &str) -> Result<usize> {
    let levels = Levels::new(&target.classes.iter().map(Label::level).collect::<Vec<_>>());
    let forms = [
        Some(Value::Text(label)),
        spelling::plain_value(label),
        spelling::flag(label).map(Value::Bool),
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
