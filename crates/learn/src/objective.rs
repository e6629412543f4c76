//! The losses as a user chooses them and a model remembers them.

use serde::{Deserialize, Serialize};

use crate::{LogLink, Task};

/// What a model is trained to minimise. It also gives the raw scores their meaning.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "snake_case")]
pub enum Objective {
    /// Of classes or labels, from log odds.
    LogLoss,
    /// The squared error of probabilities, which are then the raw scores. Averages minimise it.
    Brier,
    /// For the mean.
    SquaredError,
    /// For the median.
    AbsoluteError,
    /// Squared near the prediction, and absolute beyond.
    Huber {
        /// Where it turns; 0 until it is taken from the targets.
        delta: f64,
    },
    /// The pinball loss, with an output for each level.
    Quantile {
        /// In rising order.
        levels: Vec<f64>,
    },
    /// Of counts and amounts.
    Tweedie(LogLink),
    /// Pairs within a query, each weighted by what swapping it does to the NDCG (Burges 2010).
    Lambdamart,
    /// Pairs within a query, all alike.
    Pairwise,
    /// The partial likelihood of proportional hazards, or for tied events that of their period.
    Cox {
        /// Rising times, each with the logarithm of the cumulative hazard at a score of 0.
        hazard: Vec<[f64; 2]>,
        /// What a curve multiplies the score by, if held-out rows were there to tell.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        slope: Option<f64>,
    },
    /// A log-logistic duration, whose median is the exponential of minus the score.
    Aft {
        /// Of the logarithm of the duration.
        scale: f64,
        /// If many durations are tied, those at which events are seen, in rising order.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        periods: Vec<f64>,
        /// If those are few, what a curve adds to the logarithm of each.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        shifts: Vec<f64>,
    },
    /// The caller's own, on the task's usual link.
    Custom,
}

impl Objective {
    /// The one for a task if none is chosen.
    pub fn usual(task: Task) -> Self {
        match task {
            Task::Binary | Task::Multiclass | Task::Multilabel => Self::LogLoss,
            Task::Regression => Self::SquaredError,
            Task::Ranking => Self::Lambdamart,
            Task::Survival => Self::Cox { hazard: Vec::new(), slope: None },
        }
    }

    /// Its name for users.
    pub fn name(&self) -> &'static str {
        match self {
            Self::LogLoss => "log_loss",
            Self::Brier => "brier",
            Self::SquaredError => "squared_error",
            Self::AbsoluteError => "absolute_error",
            Self::Huber { .. } => "huber",
            Self::Quantile { .. } => "quantile",
            Self::Tweedie(link) => link.name(),
            Self::Lambdamart => "lambdamart",
            Self::Pairwise => "pairwise",
            Self::Cox { .. } => "cox",
            Self::Aft { .. } => "aft",
            Self::Custom => "custom",
        }
    }

    /// Whether it can serve a task.
    pub fn suits(&self, task: Task) -> bool {
        match self {
            Self::LogLoss | Self::Brier => task.has_probabilities(),
            Self::Lambdamart | Self::Pairwise => task == Task::Ranking,
            Self::Cox { .. } | Self::Aft { .. } => task == Task::Survival,
            Self::Custom => task != Task::Survival,
            _ => task == Task::Regression,
        }
    }

    /// Whether it can serve several target columns, whose units may differ.
    pub fn takes_several(&self) -> bool {
        use Objective::{AbsoluteError, Brier, Custom, LogLoss, SquaredError};
        matches!(self, LogLoss | Brier | SquaredError | AbsoluteError | Custom)
    }

    /// Whether its own numbers make sense.
    pub fn is_sound(&self) -> bool {
        match self {
            Self::Huber { delta } => *delta > 0.0,
            Self::Aft { scale, periods, .. } => {
                *scale > 0.0 && periods.is_sorted_by(|a, b| 0.0 < *a && a < b)
            }
            Self::Quantile { levels } => {
                let is_inside = |level: &f64| *level > 0.0 && *level < 1.0;
                !levels.is_empty()
                    && levels.iter().all(is_inside)
                    && levels.is_sorted_by(|a, b| a < b)
            }
            Self::Tweedie(link) => (1.0..=2.0).contains(&link.power),
            Self::Cox { hazard, slope } => {
                hazard.is_sorted_by(|a, b| a[0] < b[0] && a[1] <= b[1])
                    && slope.is_none_or(|slope| slope > 0.0)
            }
            _ => true,
        }
    }

    /// What is wrong with a value as a target.
    pub(crate) fn problem(&self, target: f64) -> Option<String> {
        let wanted = match self {
            Self::Tweedie(link) if link.power == 2.0 && target <= 0.0 => "above 0",
            Self::Aft { .. } if target < f64::MIN_POSITIVE => "above 0",
            Self::Tweedie(_) | Self::Cox { .. } if target < 0.0 => "0 or more",
            Self::Lambdamart | Self::Pairwise if target < 0.0 => "a relevance of 0 or more",
            _ => return None,
        };
        let name = self.name();
        Some(format!(
            "is not {wanted}, which the loss {name} needs. Correct it, or choose another loss"
        ))
    }
}
