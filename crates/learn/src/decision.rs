//! From probabilities to a class.

use serde::{Deserialize, Serialize};

use crate::{Objective, Target, Task, most_probable};

/// The default is the most probable class.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Decision {
    /// Of two classes, the position of the one that thresholds and metrics are about, if it was named.
    pub positive: Option<usize>,
    /// The probability from which that one is given.
    pub threshold: Option<f64>,
    /// Of more classes, the cost of missing each.
    pub costs: Vec<f64>,
    /// Whether users see scores, baselines and monotone constraints in terms of the first class.
    /// Predictors always score the second.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub scores_first_class: bool,
}

impl Decision {
    /// Whether it gives the most probable class.
    pub fn is_most_probable(&self) -> bool {
        self.threshold.is_none() && self.costs.is_empty()
    }

    /// The one that gives the class of least expected cost, where missing each class has its cost.
    pub fn with_costs(self, costs: &[f64]) -> Self {
        match *costs {
            [first, second] => {
                let threshold = costs[1 - self.positive.unwrap_or(1)] / (first + second);
                Self { threshold: Some(threshold), costs: Vec::new(), ..self }
            }
            _ => Self { threshold: None, costs: costs.to_vec(), ..self },
        }
    }

    /// Whether it makes sense for a target.
    pub fn suits(&self, target: &Target) -> bool {
        (target.task == Task::Binary || (self.positive.is_none() && self.threshold.is_none()))
            && self.positive.is_none_or(|own| own < 2)
            && (!self.scores_first_class || self.positive == Some(0))
            && [0, target.classes.len()].contains(&self.costs.len())
    }
}

impl Target {
    /// The position of the positive one of two classes.
    pub fn positive(&self) -> usize {
        self.decision.positive.unwrap_or(1)
    }

    /// -1 if users see the scores of the first class, and else 1.
    pub fn score_sign(&self) -> f64 {
        if self.decision.scores_first_class { -1.0 } else { 1.0 }
    }

    /// A part of a raw score as users see it.
    pub fn oriented(&self, part: f64) -> f64 {
        if self.decision.scores_first_class { 0.0 - part } else { part }
    }

    /// Turns a predictor's raw scores into those that users see, or back.
    pub fn orient_scores(&self, scores: &mut [f64]) {
        if self.decision.scores_first_class {
            let total = self.total_of_both_scores();
            scores.iter_mut().for_each(|score| *score = total - *score);
        }
    }

    /// The same for differences of raw scores, such as contributions.
    pub fn orient_changes(&self, changes: &mut [f64]) {
        if self.decision.scores_first_class {
            changes.iter_mut().for_each(|change| *change = self.oriented(*change));
        }
    }

    /// The sum of the raw scores of two classes: probabilities add up to 1, and log odds to 0.
    pub fn total_of_both_scores(&self) -> f64 {
        f64::from(self.loss == Objective::Brier)
    }

    /// The position of the class that a row with these probabilities is given.
    pub fn decide(&self, probabilities: &[f64]) -> usize {
        let Decision { threshold, costs, .. } = &self.decision;
        let positive = self.positive();
        match threshold {
            Some(threshold) if probabilities[positive] >= *threshold => positive,
            Some(_) => 1 - positive,
            None if costs.is_empty() => most_probable(probabilities),
            None => most_probable(
                &probabilities.iter().zip(costs).map(|(a, b)| a * b).collect::<Vec<_>>(),
            ),
        }
    }

    /// The response that is the prediction of a target `column`: of quantiles, that nearest the median.
    pub fn point(&self, column: usize) -> usize {
        let Objective::Quantile { levels } = &self.loss else { return column };
        let distance = |&place: &usize| ((levels[place] - 0.5).abs() * 1e12).round() as u64;
        (0..levels.len()).min_by_key(distance).unwrap_or(0)
    }
}
