//! From raw scores to what a model answers.

use tabmill_base::math::{exp, sigmoid};
use tabmill_base::memory::zeros;
use tabmill_base::{Context, Result};
use tabmill_onnx::{Graph, Wire};

use crate::target::number;
use crate::{Objective, Target, Task};

/// Beyond this a probability would round to 1.
const SUREST_LOG_ODDS: f64 = 36.0;
const LEAST_PROBABILITY: f64 = 1e-15;
const ROWS_PER_TASK: usize = 1 << 14;

impl Target {
    /// What the raw scores are.
    pub fn scale(&self) -> &'static str {
        match (&self.loss, self.task) {
            (Objective::Brier, _) => "probability",
            (Objective::Tweedie(_), _) => "log",
            (_, Task::Binary | Task::Multilabel) => "log_odds",
            (_, Task::Multiclass) => "softmax",
            _ => "value",
        }
    }

    /// The number that each class stands for, if they are the values of a quantity such as a rating.
    pub fn class_values(&self) -> Option<Vec<f64>> {
        (self.has_numeric_classes && self.task == Task::Multiclass).then_some(())?;
        self.classes.iter().map(|class| number(class.value())).collect()
    }

    /// Turns one row's raw scores into its probabilities, or its values.
    #[inline]
    pub fn respond_to_row(&self, scores: &[f64], response: &mut [f64]) {
        let mut each = |of: &dyn Fn(f64) -> f64| {
            response.iter_mut().zip(scores).for_each(|(own, &score)| *own = of(score));
        };
        let inside = |share: f64| share.clamp(LEAST_PROBABILITY, 1.0 - LEAST_PROBABILITY);
        let chance = |odds: f64| sigmoid(odds.clamp(-SUREST_LOG_ODDS, SUREST_LOG_ODDS));
        match (&self.loss, self.task) {
            (Objective::Brier, Task::Binary) => {
                response.copy_from_slice(&[1.0 - scores[0], scores[0]].map(inside));
            }
            (Objective::Brier, _) => each(&inside),
            // A row with no exposure has the score minus infinity, which `exp` would limit.
            (Objective::Tweedie(_), _) => {
                each(&|score| if score == f64::NEG_INFINITY { 0.0 } else { exp(score) });
            }
            (Objective::Quantile { .. }, _) => {
                // Sorting never raises the loss (Chernozhukov, Fernández-Val and Galichon 2010).
                response.copy_from_slice(scores);
                response.sort_unstable_by(f64::total_cmp);
            }
            (_, Task::Binary) => response.copy_from_slice(&[-scores[0], scores[0]].map(chance)),
            (_, Task::Multilabel) => each(&chance),
            (_, Task::Multiclass) => {
                let top = scores.iter().copied().fold(f64::MIN, f64::max);
                each(&|score| exp((score - top).max(-SUREST_LOG_ODDS)));
            }
            _ => response.copy_from_slice(scores),
        }
        if self.task == Task::Multiclass {
            let total: f64 = response.iter().sum();
            response.iter_mut().for_each(|odds| *odds /= total);
        }
    }

    /// [`Self::respond_to_row`] as part of a `graph`.
    pub fn export_responses(&self, graph: &Graph, scores: Wire) -> Wire {
        let inside = |shares| graph.clip(shares, [LEAST_PROBABILITY, 1.0 - LEAST_PROBABILITY]);
        let chance = |odds| {
            let against = graph.op("Neg", &[graph.clip(odds, [-SUREST_LOG_ODDS, SUREST_LOG_ODDS])]);
            graph.op("Div", &[graph.number(1.0), graph.by("Add", graph.op("Exp", &[against]), 1.0)])
        };
        let responses = match (&self.loss, self.task) {
            (Objective::Brier, Task::Binary) => {
                inside(graph.join(&[graph.op("Sub", &[graph.number(1.0), scores]), scores]))
            }
            (Objective::Brier, _) => inside(scores),
            (Objective::Tweedie(_), _) => graph.op("Exp", &[scores]),
            (Objective::Quantile { levels }, _) => graph.sorted(scores, levels.len()),
            (_, Task::Binary) => chance(graph.join(&[graph.op("Neg", &[scores]), scores])),
            (_, Task::Multilabel) => chance(scores),
            (_, Task::Multiclass) => {
                let below = graph.op("Sub", &[scores, graph.reduce("ReduceMax", scores)]);
                graph.op("Exp", &[graph.clip(below, [-SUREST_LOG_ODDS, 0.0])])
            }
            _ => scores,
        };
        if self.task == Task::Multiclass {
            graph.op("Div", &[responses, graph.total(responses)])
        } else {
            responses
        }
    }

    /// The responses of many rows, from their raw scores.
    pub fn respond(&self, scores: &[f64], context: &Context<'_>) -> Result<Vec<f64>> {
        let outputs = self.outputs();
        let width = self.responses();
        let mut responses = zeros(scores.len() / outputs * width, "the predictions")?;
        let tasks = scores.chunks(ROWS_PER_TASK * outputs);
        context.for_each(tasks.zip(responses.chunks_mut(ROWS_PER_TASK * width)), |task, _| {
            let rows = task.0.chunks(outputs).zip(task.1.chunks_mut(width));
            rows.for_each(|(scores, response)| self.respond_to_row(scores, response));
        })?;
        Ok(responses)
    }
}

/// The mean of the classes' `values` under their `probabilities`.
pub fn expected_value(values: &[f64], probabilities: &[f64]) -> f64 {
    values.iter().zip(probabilities).map(|(value, probability)| value * probability).sum()
}

/// The position of the greatest probability; the first of equals.
pub fn most_probable(probabilities: &[f64]) -> usize {
    let better = |best: usize, class: usize| {
        if probabilities[class] > probabilities[best] { class } else { best }
    };
    (1..probabilities.len()).fold(0, better)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probabilities_stay_strictly_between_zero_and_one() {
        let mut probabilities = [0.0; 2];
        for (task, scores) in [(Task::Binary, &[1e9][..]), (Task::Multiclass, &[-1e9, 1e9])] {
            for loss in [Objective::LogLoss, Objective::Brier] {
                Target { loss, ..Target::new(vec![], task) }
                    .respond_to_row(scores, &mut probabilities);
                assert!(probabilities[0] > 0.0 && probabilities[1] < 1.0, "{probabilities:?}");
                assert!((probabilities.iter().sum::<f64>() - 1.0).abs() < 1e-15);
            }
        }
    }
}
