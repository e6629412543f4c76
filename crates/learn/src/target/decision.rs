//! Choosing a class from predicted probabilities, and which class the user sees as positive.

use serde::{Deserialize, Serialize};

use crate::{Objective, Target, Task};

/// The rule that turns probabilities into a class. The default picks the most probable class.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DecisionRule {
    /// With two classes, the index of the positive class, if the user named it.
    pub positive: Option<usize>,
    /// With two classes, the lowest probability at which the positive class is predicted.
    pub threshold: Option<f64>,
    /// With more classes, the cost of misclassifying a row of each class.
    pub costs: Vec<f64>,
    /// Whether users see scores, baselines and monotone constraints in terms of the first class.
    /// Predictors always score the second.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub scores_first_class: bool,
}

impl DecisionRule {
    /// Whether the rule simply picks the most probable class.
    pub fn is_most_probable(&self) -> bool {
        self.threshold.is_none() && self.costs.is_empty()
    }

    /// The rule with the lowest expected cost, given the cost of misclassifying each class.
    pub fn with_costs(self, costs: &[f64]) -> Self {
        match *costs {
            [first, second] => {
                let threshold = costs[1 - self.positive.unwrap_or(1)] / (first + second);
                Self { threshold: Some(threshold), costs: Vec::new(), ..self }
            }
            _ => Self { threshold: None, costs: costs.to_vec(), ..self },
        }
    }

    /// Whether the rule is consistent with a target's task and classes.
    pub fn is_valid_for(&self, target: &Target) -> bool {
        (target.task == Task::Binary || (self.positive.is_none() && self.threshold.is_none()))
            && self.positive.is_none_or(|class| class < 2)
            && (!self.scores_first_class || self.positive == Some(0))
            && [0, target.classes.len()].contains(&self.costs.len())
    }
}

impl Target {
    /// The index of the positive class of a binary target.
    pub fn positive_class(&self) -> usize {
        self.decision.positive.unwrap_or(1)
    }

    /// -1 if users see the scores of the first class, and else 1.
    pub fn score_sign(&self) -> f64 {
        if self.decision.scores_first_class { -1.0 } else { 1.0 }
    }

    /// One additive part of a raw score, with the sign that users see.
    pub fn oriented(&self, part: f64) -> f64 {
        if self.decision.scores_first_class { 0.0 - part } else { part }
    }

    /// Converts a predictor's raw scores to those that users see, or back.
    pub fn orient_scores(&self, scores: &mut [f64]) {
        if self.decision.scores_first_class {
            let total = self.binary_score_sum();
            scores.iter_mut().for_each(|score| *score = total - *score);
        }
    }

    /// Converts differences of raw scores, such as contributions, to the sign that users see.
    pub fn orient_changes(&self, changes: &mut [f64]) {
        if self.decision.scores_first_class {
            changes.iter_mut().for_each(|change| *change = self.oriented(*change));
        }
    }

    /// The sum of the raw scores of two classes: probabilities add up to 1, and log odds to 0.
    pub fn binary_score_sum(&self) -> f64 {
        f64::from(self.loss == Objective::Brier)
    }

    /// The index of the class that is predicted from these probabilities.
    pub fn predict_class(&self, probabilities: &[f64]) -> usize {
        let DecisionRule { threshold, costs, .. } = &self.decision;
        let positive = self.positive_class();
        match threshold {
            Some(threshold) if probabilities[positive] >= *threshold => positive,
            Some(_) => 1 - positive,
            None if costs.is_empty() => argmax(probabilities),
            None => argmax(
                &probabilities
                    .iter()
                    .zip(costs)
                    .map(|(probability, cost)| probability * cost)
                    .collect::<Vec<_>>(),
            ),
        }
    }

    /// The index of the response that is the point prediction of a target `column`. For quantile
    /// regression, that is the level nearest the median.
    pub fn point_output(&self, column: usize) -> usize {
        let Objective::Quantile { levels } = &self.loss else { return column };
        let distance = |&output: &usize| ((levels[output] - 0.5).abs() * 1e12).round() as u64;
        (0..levels.len()).min_by_key(distance).unwrap_or(0)
    }
}

/// The index of the largest probability. The first wins a tie.
pub fn argmax(probabilities: &[f64]) -> usize {
    let better = |best: usize, class: usize| {
        if probabilities[class] > probabilities[best] { class } else { best }
    };
    (1..probabilities.len()).fold(0, better)
}
