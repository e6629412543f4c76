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
}

impl Decision {
    /// Whether it gives the most probable class.
    pub fn is_most_probable(&self) -> bool {
        self.threshold.is_none() && self.costs.is_empty()
    }

    /// Whether it makes sense for a target.
    pub fn suits(&self, target: &Target) -> bool {
        (target.task == Task::Binary || (self.positive.is_none() && self.threshold.is_none()))
            && self.positive.is_none_or(|own| own < 2)
            && [0, target.classes.len()].contains(&self.costs.len())
    }
}

impl Target {
    /// The position of the positive one of two classes.
    pub fn positive(&self) -> usize {
        self.decision.positive.unwrap_or(1)
    }

    /// The position of the class that a row with these probabilities is given.
    pub fn decide(&self, probabilities: &[f64]) -> usize {
        let (Decision { threshold, costs, .. }, positive) = (&self.decision, self.positive());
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
