//! The inverse link: from raw scores to responses, which are probabilities or predicted values.

use tabmill_base::math::{exp, sigmoid};
use tabmill_base::memory::zeros;
use tabmill_base::{Context, Result};
use tabmill_onnx::{Graph, ValueId};

use super::cells::number;
use crate::objective::Link;
use crate::{Target, Task};

/// Beyond these log odds, a probability would round to 1.
const MAX_LOG_ODDS: f64 = 36.0;
const MIN_PROBABILITY: f64 = 1e-15;
const ROWS_PER_TASK: usize = 1 << 14;

#[inline(always)]
fn probability(log_odds: f64) -> f64 {
    sigmoid(log_odds.clamp(-MAX_LOG_ODDS, MAX_LOG_ODDS))
}

#[inline(always)]
fn normalize(odds: &mut [f64]) {
    let total: f64 = odds.iter().sum();
    odds.iter_mut().for_each(|odds| *odds /= total);
}

/// An inverse link that a GPU kernel can repeat, by the kernel's number for it.
#[derive(Clone, Copy, Debug)]
pub enum KernelLink {
    /// The score itself.
    Identity,
    /// Its exponential.
    Log,
    /// The probabilities of two classes, from log odds.
    Logistic,
    /// Those of more classes.
    Softmax,
    /// The probabilities of two classes, from that of the second.
    Probability,
    /// Those of more classes, which are normalised.
    Probabilities,
}

impl Target {
    /// The inverse link, unless only the host has it.
    pub fn kernel_link(&self) -> Option<KernelLink> {
        Some(match (self.loss.spec().link, self.task) {
            (Link::Quantiles, _) | (_, Task::Multilabel) => return None,
            (Link::Probability, Task::Binary) => KernelLink::Probability,
            (Link::Probability, Task::Multiclass) => KernelLink::Probabilities,
            (Link::Probability, _) => return None,
            (Link::Log, _) => KernelLink::Log,
            (_, Task::Binary) => KernelLink::Logistic,
            (_, Task::Multiclass) => KernelLink::Softmax,
            _ => KernelLink::Identity,
        })
    }

    /// The name of the scale that raw scores are on.
    pub fn score_scale(&self) -> &'static str {
        match (self.loss.spec().link, self.task) {
            (Link::Probability, _) => "probability",
            (Link::Log, _) => "log",
            (_, Task::Binary | Task::Multilabel) => "log_odds",
            (_, Task::Multiclass) => "softmax",
            _ => "value",
        }
    }

    /// The number that each class stands for, if the classes are values of a quantity.
    pub fn class_values(&self) -> Option<Vec<f64>> {
        (self.has_numeric_classes && self.task == Task::Multiclass).then_some(())?;
        self.classes.iter().map(|class| number(class.value())).collect()
    }

    /// Turns one row's raw scores into its responses.
    #[inline]
    pub fn inverse_link_row(&self, scores: &[f64], response: &mut [f64]) {
        let mut map_scores = |inverse_link: &dyn Fn(f64) -> f64| {
            response
                .iter_mut()
                .zip(scores)
                .for_each(|(value, &score)| *value = inverse_link(score));
        };
        let clip = |probability: f64| probability.clamp(MIN_PROBABILITY, 1.0 - MIN_PROBABILITY);
        match (self.loss.spec().link, self.task) {
            (Link::Probability, Task::Binary) => {
                response.copy_from_slice(&[1.0 - scores[0], scores[0]].map(clip));
            }
            (Link::Probability, _) => map_scores(&clip),
            // A row with no exposure has a score of minus infinity, which our `exp` would clamp.
            (Link::Log, _) => {
                map_scores(&|score| if score == f64::NEG_INFINITY { 0.0 } else { exp(score) });
            }
            (Link::Quantiles, _) => {
                // Sorting never raises the loss (Chernozhukov, Fernández-Val and Galichon 2010).
                response.copy_from_slice(scores);
                response.sort_unstable_by(f64::total_cmp);
            }
            (_, Task::Binary) => {
                response.copy_from_slice(&[-scores[0], scores[0]].map(probability))
            }
            (_, Task::Multilabel) => map_scores(&probability),
            (_, Task::Multiclass) => {
                let max_score = scores.iter().copied().fold(f64::MIN, f64::max);
                map_scores(&|score| exp((score - max_score).max(-MAX_LOG_ODDS)));
            }
            _ => response.copy_from_slice(scores),
        }
        if self.task == Task::Multiclass {
            normalize(response);
        }
    }

    /// [`Self::inverse_link_row`] for many rows. The exponentials of classes are in loops that vectorise.
    #[inline(always)]
    fn inverse_link_rows(&self, scores: &[f64], responses: &mut [f64]) {
        let (outputs, width) = (self.outputs(), self.response_count());
        match (self.loss.spec().link, self.task) {
            (Link::Probability | Link::Log | Link::Quantiles, _) => {}
            (_, Task::Binary) => {
                for (pair, &score) in responses.as_chunks_mut().0.iter_mut().zip(scores) {
                    *pair = [probability(-score), probability(score)];
                }
                return;
            }
            (_, Task::Multiclass) => {
                for (scores, response) in scores.chunks(width).zip(responses.chunks_mut(width)) {
                    let max_score = scores.iter().copied().fold(f64::MIN, f64::max);
                    response
                        .iter_mut()
                        .zip(scores)
                        .for_each(|(out, score)| *out = score - max_score);
                }
                for value in responses.iter_mut() {
                    *value = exp(value.max(-MAX_LOG_ODDS));
                }
                return responses.chunks_mut(width).for_each(normalize);
            }
            _ => {}
        }
        let rows = scores.chunks(outputs).zip(responses.chunks_mut(width));
        rows.for_each(|(scores, response)| self.inverse_link_row(scores, response));
    }

    /// Adds the inverse link to an ONNX `graph`. It mirrors [`Self::inverse_link_row`].
    pub fn export_inverse_link(&self, graph: &Graph, scores: ValueId) -> ValueId {
        let clip =
            |probabilities| graph.clip(probabilities, MIN_PROBABILITY, 1.0 - MIN_PROBABILITY);
        let probability = |log_odds| {
            let negated = graph.op("Neg", &[graph.clip(log_odds, -MAX_LOG_ODDS, MAX_LOG_ODDS)]);
            graph.op(
                "Div",
                &[graph.scalar(1.0), graph.op_scalar("Add", graph.op("Exp", &[negated]), 1.0)],
            )
        };
        let responses = match (self.loss.spec().link, self.task) {
            (Link::Probability, Task::Binary) => {
                clip(graph.concat(&[graph.op("Sub", &[graph.scalar(1.0), scores]), scores]))
            }
            (Link::Probability, _) => clip(scores),
            (Link::Log, _) => graph.op("Exp", &[scores]),
            (Link::Quantiles, _) => graph.sorted(scores, self.outputs()),
            (_, Task::Binary) => probability(graph.concat(&[graph.op("Neg", &[scores]), scores])),
            (_, Task::Multilabel) => probability(scores),
            (_, Task::Multiclass) => {
                let shifted = graph.op("Sub", &[scores, graph.reduce("ReduceMax", scores)]);
                graph.op("Exp", &[graph.clip(shifted, -MAX_LOG_ODDS, 0.0)])
            }
            _ => scores,
        };
        if self.task == Task::Multiclass {
            graph.op("Div", &[responses, graph.reduce_sum(responses)])
        } else {
            responses
        }
    }

    /// The responses of many rows, from their raw scores.
    pub fn inverse_link(&self, scores: &[f64], context: &Context<'_>) -> Result<Vec<f64>> {
        let outputs = self.outputs();
        let width = self.response_count();
        let mut responses = zeros(scores.len() / outputs * width, "the predictions")?;
        let tasks = scores.chunks(ROWS_PER_TASK * outputs);
        context.for_each(
            tasks.zip(responses.chunks_mut(ROWS_PER_TASK * width)),
            |(scores, responses), _| {
                context.simd.run(
                    #[inline(always)]
                    || self.inverse_link_rows(scores, responses),
                );
            },
        )?;
        Ok(responses)
    }
}

/// The mean of the classes' `values` under their `probabilities`.
pub fn expected_value(values: &[f64], probabilities: &[f64]) -> f64 {
    values.iter().zip(probabilities).map(|(value, probability)| value * probability).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Objective;

    #[test]
    fn many_rows_get_the_bits_that_each_gets_alone() {
        let scores = Vec::from_iter((0..300).map(|cell| f64::from(cell * cell % 101 - 50) * 0.83));
        for (task, classes) in [(Task::Binary, 2), (Task::Multiclass, 3)] {
            let classes = (0..classes).map(tabmill_table::Label::Int).collect();
            let target = Target {
                loss: Objective::LogLoss,
                classes,
                ..Target::new(vec!["y".to_owned()], task)
            };
            let context = Context::new(Some(1), &tabmill_base::Silent).unwrap();
            let responses = target.inverse_link(&scores, &context).unwrap();
            let mut alone = vec![0.0; target.response_count()];
            for (scores, found) in
                scores.chunks(target.outputs()).zip(responses.chunks(alone.len()))
            {
                target.inverse_link_row(scores, &mut alone);
                assert_eq!(found, alone);
            }
        }
    }

    #[test]
    fn probabilities_stay_strictly_between_zero_and_one() {
        let mut probabilities = [0.0; 2];
        for (task, scores) in [(Task::Binary, &[1e9][..]), (Task::Multiclass, &[-1e9, 1e9])] {
            for loss in [Objective::LogLoss, Objective::Brier] {
                Target { loss, ..Target::new(vec![], task) }
                    .inverse_link_row(scores, &mut probabilities);
                assert!(probabilities[0] > 0.0 && probabilities[1] < 1.0, "{probabilities:?}");
                assert!((probabilities.iter().sum::<f64>() - 1.0).abs() < 1e-15);
            }
        }
    }
}
