//! The losses that a user can choose. [`Objective::spec`] is the table that declares them.

use serde::{Deserialize, Serialize};

use super::{Metric, Task, TweedieLoss};

const DEFAULT_TWEEDIE_POWER: f64 = 1.5;

/// The loss that a model is trained to minimise, with its parameters, as a model file stores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "snake_case")]
pub enum Objective {
    /// Cross-entropy of classes or labels. Raw scores are log odds.
    LogLoss,
    /// The squared error of probabilities, which are then the raw scores. A forest minimises it.
    Brier,
    /// Least squares, which predicts the mean.
    SquaredError,
    /// Least absolute deviations, which predicts the median.
    AbsoluteError,
    /// Squared error for small residuals, and absolute error for large ones.
    Huber {
        /// The residual at which the loss becomes linear; 0 until it is estimated from the targets.
        delta: f64,
    },
    /// The pinball loss, with an output for each level.
    Quantile {
        /// The quantile levels, in increasing order.
        levels: Vec<f64>,
    },
    /// Poisson, gamma or Tweedie deviance, for counts and amounts.
    Tweedie(TweedieLoss),
    /// Logistic loss of pairs in a query, weighted by the NDCG change of a swap (Burges 2010).
    Lambdamart,
    /// Logistic loss of pairs in a query, all with equal weight.
    Pairwise,
    /// Cox's proportional hazards.
    Cox {
        /// The baseline hazard, as sorted pairs of a time and the log cumulative hazard there.
        hazard: Vec<[f64; 2]>,
        /// The calibration slope that survival curves multiply the score by, if there were
        /// held-out rows to estimate it on.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        slope: Option<f64>,
    },
    /// Accelerated failure time: a log-logistic duration whose median is `exp(-score)`.
    Aft {
        /// The scale of the log duration.
        scale: f64,
        /// If many durations are tied, the sorted distinct times at which events are observed.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        periods: Vec<f64>,
        /// If there are few periods, the correction that survival curves add to each log time.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        shifts: Vec<f64>,
    },
    /// A loss function that the caller supplies, with the task's default link.
    Custom,
}

/// The link between a loss's raw scores and the responses that a model predicts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Link {
    /// The task's own: logit for two classes or labels, softmax for more, and otherwise identity.
    TaskDefault,
    /// Raw scores are probabilities already.
    Probability,
    /// Raw scores are the logarithm of the mean.
    Log,
    /// Raw scores are quantiles, which are sorted so that they do not cross.
    Quantiles,
}

/// The target values that a loss accepts.
#[derive(Clone, Copy)]
enum TargetRange {
    Any,
    NonNegative,
    Positive,
    /// Positive and not subnormal, so that the logarithm is accurate.
    PositiveNormal,
    /// Not negative, and called a relevance in messages.
    Relevance,
}

/// All that is declared about a loss, apart from its derivatives.
#[derive(Clone, Copy)]
pub(crate) struct LossSpec {
    name: &'static str,
    tasks: &'static [Task],
    pub link: Link,
    /// The default metric for early stopping and reports. `None` takes the task's.
    pub metric: Option<Metric>,
    target_range: TargetRange,
    /// Whether it can fit several target columns, whose units may differ.
    is_multi_target: bool,
    /// Whether training needs only sums over rows, which the shards of a table can merge.
    is_shardable: bool,
}

impl LossSpec {
    /// A loss of one unrestricted target, with the task's link and metric.
    const fn new(name: &'static str, tasks: &'static [Task]) -> Self {
        Self {
            name,
            tasks,
            link: Link::TaskDefault,
            metric: None,
            target_range: TargetRange::Any,
            is_multi_target: false,
            is_shardable: true,
        }
    }
}

/// The user's options that are parameters of a loss.
#[derive(Clone, Copy, Debug, Default)]
pub struct LossOptions<'a> {
    /// The variance power of `tweedie`.
    pub tweedie_power: Option<f64>,
    /// The residual at which `huber` becomes linear.
    pub huber_delta: Option<f64>,
    /// The levels of `quantile`.
    pub quantiles: &'a [f64],
    /// Whether an exposure column is given.
    pub has_exposure: bool,
}

impl Objective {
    /// The table of losses.
    #[inline]
    pub(crate) fn spec(&self) -> LossSpec {
        use Task::{Binary, Multiclass, Multilabel, Ranking, Regression, Survival};
        match *self {
            Self::LogLoss => LossSpec {
                is_multi_target: true,
                ..LossSpec::new("log_loss", &[Binary, Multiclass, Multilabel])
            },
            Self::Brier => LossSpec {
                link: Link::Probability,
                is_multi_target: true,
                ..LossSpec::new("brier", &[Binary, Multiclass, Multilabel])
            },
            Self::SquaredError => {
                LossSpec { is_multi_target: true, ..LossSpec::new("squared_error", &[Regression]) }
            }
            Self::AbsoluteError => LossSpec {
                metric: Some(Metric::Mae),
                is_multi_target: true,
                is_shardable: false,
                ..LossSpec::new("absolute_error", &[Regression])
            },
            Self::Huber { delta } => LossSpec {
                metric: Some(Metric::Huber(delta)),
                ..LossSpec::new("huber", &[Regression])
            },
            Self::Quantile { .. } => LossSpec {
                link: Link::Quantiles,
                metric: Some(Metric::Pinball),
                is_shardable: false,
                ..LossSpec::new("quantile", &[Regression])
            },
            Self::Tweedie(tweedie) => LossSpec {
                link: Link::Log,
                metric: Some(Metric::Deviance(tweedie)),
                target_range: if tweedie.power == 2.0 {
                    TargetRange::Positive
                } else {
                    TargetRange::NonNegative
                },
                ..LossSpec::new(tweedie.name(), &[Regression])
            },
            Self::Lambdamart => LossSpec {
                target_range: TargetRange::Relevance,
                ..LossSpec::new("lambdamart", &[Ranking])
            },
            Self::Pairwise => LossSpec {
                target_range: TargetRange::Relevance,
                ..LossSpec::new("pairwise", &[Ranking])
            },
            Self::Cox { .. } => LossSpec {
                metric: Some(Metric::Cox),
                target_range: TargetRange::NonNegative,
                is_shardable: false,
                ..LossSpec::new("cox", &[Survival])
            },
            Self::Aft { .. } => LossSpec {
                metric: Some(Metric::Aft),
                target_range: TargetRange::PositiveNormal,
                ..LossSpec::new("aft", &[Survival])
            },
            Self::Custom => LossSpec {
                is_multi_target: true,
                is_shardable: false,
                ..LossSpec::new("custom", &[Binary, Multiclass, Multilabel, Regression, Ranking])
            },
        }
    }

    /// Every loss that a user can choose by name, with its parameters taken from `options`.
    pub fn choices(options: LossOptions<'_>) -> Vec<Self> {
        let tweedie =
            |power| Self::Tweedie(TweedieLoss { power, has_exposure: options.has_exposure });
        vec![
            Self::LogLoss,
            Self::SquaredError,
            Self::AbsoluteError,
            Self::Huber { delta: options.huber_delta.unwrap_or(0.0) },
            Self::Quantile { levels: options.quantiles.to_vec() },
            tweedie(1.0),
            tweedie(2.0),
            tweedie(options.tweedie_power.unwrap_or(DEFAULT_TWEEDIE_POWER)),
            Self::Lambdamart,
            Self::Pairwise,
            Self::Cox { hazard: Vec::new(), slope: None },
            Self::Aft { scale: 1.0, periods: Vec::new(), shifts: Vec::new() },
        ]
    }

    /// The loss of a task if the user chooses none.
    pub fn default_for(task: Task) -> Self {
        match task {
            Task::Binary | Task::Multiclass | Task::Multilabel => Self::LogLoss,
            Task::Regression => Self::SquaredError,
            Task::Ranking => Self::Lambdamart,
            Task::Survival => Self::Cox { hazard: Vec::new(), slope: None },
        }
    }

    /// The name that users give.
    pub fn name(&self) -> &'static str {
        self.spec().name
    }

    /// Whether the loss can be used for a task.
    pub fn supports(&self, task: Task) -> bool {
        self.spec().tasks.contains(&task)
    }

    /// Whether the loss can fit several target columns at once.
    pub fn supports_multiple_targets(&self) -> bool {
        self.spec().is_multi_target
    }

    /// Whether the loss can be trained on a table whose rows are spread over several workers.
    pub fn is_shardable(&self) -> bool {
        self.spec().is_shardable
    }

    /// Whether the loss's parameters are in range.
    pub fn is_valid(&self) -> bool {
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
            Self::Tweedie(tweedie) => (1.0..=2.0).contains(&tweedie.power),
            Self::Cox { hazard, slope } => {
                hazard.is_sorted_by(|a, b| a[0] < b[0] && a[1] <= b[1])
                    && slope.is_none_or(|slope| slope > 0.0)
            }
            _ => true,
        }
    }

    /// The end of an error message, if the loss cannot take `value` as a target.
    pub(crate) fn target_error(&self, value: f64) -> Option<String> {
        let expected = match self.spec().target_range {
            TargetRange::Positive if value <= 0.0 => "above 0",
            TargetRange::PositiveNormal if value < f64::MIN_POSITIVE => "above 0",
            TargetRange::NonNegative if value < 0.0 => "0 or more",
            TargetRange::Relevance if value < 0.0 => "a relevance of 0 or more",
            _ => return None,
        };
        let name = self.name();
        Some(format!(
            "is not {expected}, which the loss {name} needs. Correct it, or choose another loss"
        ))
    }
}
