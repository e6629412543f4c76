//! The metrics that a user can choose, and their names.

use std::fmt;

use tabmill_base::Error;

use self::Metric::*;
use self::RankingMetric::{AveragePrecision as Map, Ndcg, ReciprocalRank};
use super::TweedieLoss;

/// A weighted measure of predictions, with its natural sign. With several targets or quantiles, it
/// is the mean over them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    /// Mean negative log probability of the true class.
    LogLoss,
    /// Mean squared error of the second class's probability, or summed over several classes.
    Brier,
    /// Fraction of rows whose predicted class is the true one.
    Accuracy,
    /// Mean recall over the classes.
    BalancedAccuracy,
    /// Harmonic mean of precision and recall: of the positive class, or macro-averaged.
    F1,
    /// Fraction of the predicted positives that are right: of the positive class, or macro-averaged.
    Precision,
    /// Fraction of the positives that are found: of the positive class, or macro-averaged.
    Recall,
    /// Probability that a row of the second class is ranked above one of the first. With more
    /// classes, the macro average of one against the rest.
    RocAuc,
    /// The Kolmogorov-Smirnov distance between the scores of the two classes.
    Ks,
    /// For classes, twice the AUC minus 1. For amounts, twice the area between the Lorenz curve and
    /// the diagonal.
    Gini,
    /// Mean precision down to each row of the positive class.
    AveragePrecision,
    /// Mean Poisson, gamma or Tweedie deviance.
    Deviance(TweedieLoss),
    /// Root of the mean squared error.
    Rmse,
    /// Mean absolute error.
    Mae,
    /// Mean absolute error as a fraction of the target.
    Mape,
    /// Fraction of the variance that is explained.
    R2,
    /// Huber loss with this delta.
    Huber(f64),
    /// Pinball loss of the predicted quantiles.
    Pinball,
    /// A measure of the order within each query.
    Ranking(RankingMetric),
    /// Harrell's concordance index.
    Concordance,
    /// Negative log partial likelihood per event.
    Cox,
    /// Negative log-likelihood of the log durations.
    Aft,
    /// The function in [`Target::custom_metric`](crate::Target::custom_metric).
    Custom {
        /// Whether a higher value is better.
        greater_is_better: bool,
    },
}

/// A measure of the order within one query.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RankingMetric {
    /// Normalised discounted cumulative gain of this many top rows.
    Ndcg(usize),
    /// Mean of the precision down to each relevant row.
    AveragePrecision,
    /// The reciprocal of the rank of the first relevant row.
    ReciprocalRank,
}

impl Metric {
    /// The name of a user's function.
    pub const CUSTOM: &str = "custom";

    /// Flips the sign of `score` if needed so that lower is better. It is its own inverse.
    pub fn as_loss(self, score: f64) -> f64 {
        if self.greater_is_better() { -score } else { score }
    }

    /// Whether the metric depends only on the predicted class, and not on probabilities.
    pub fn uses_predicted_class(self) -> bool {
        matches!(self, Accuracy | BalancedAccuracy | F1 | Precision | Recall)
    }

    /// The error for when the metric is undefined on the rows that drive early stopping.
    pub fn undefined_error(self) -> Error {
        Error::data(format!(
            "{self} is undefined on the validation rows used for early stopping. Choose another \
             metric or validation table, or set early_stopping to false"
        ))
    }

    /// Whether a higher value is better.
    pub fn greater_is_better(self) -> bool {
        matches!(
            self,
            Accuracy
                | BalancedAccuracy
                | F1
                | Precision
                | Recall
                | RocAuc
                | Ks
                | Gini
                | Custom { greater_is_better: true }
                | AveragePrecision
                | R2
                | Ranking(_)
                | Concordance
        )
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            LogLoss => "log_loss",
            Brier => "brier",
            Accuracy => "accuracy",
            BalancedAccuracy => "balanced_accuracy",
            F1 => "f1",
            Precision => "precision",
            Recall => "recall",
            RocAuc => "roc_auc",
            Ks => "ks",
            Gini => "gini",
            Custom { .. } => Self::CUSTOM,
            AveragePrecision => "average_precision",
            Deviance(link) => return write!(formatter, "{}_deviance", link.name()),
            Rmse => "rmse",
            Mae => "mae",
            Mape => "mape",
            R2 => "r2",
            Huber(_) => "huber_loss",
            Pinball => "pinball_loss",
            Ranking(Ndcg(usize::MAX)) => "ndcg",
            Ranking(Ndcg(cutoff)) => return write!(formatter, "ndcg@{cutoff}"),
            Ranking(Map) => "map",
            Ranking(ReciprocalRank) => "mrr",
            Concordance => "concordance",
            Cox => "cox_loss",
            Aft => "aft_loss",
        })
    }
}
