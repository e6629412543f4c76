//! Which metrics suit a target, and what users call them.

use std::fmt;

use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Error, Result};

use super::Metric::{self, *};
use crate::ranking::Ranked::{AveragePrecision as Map, Ndcg, ReciprocalRank};
use crate::{Objective, Target, Task};

const USUAL_CUTOFF: usize = 10;

impl Metric {
    /// The metrics that are reported for a target unasked, the main one first.
    pub fn of(target: &Target) -> Vec<Self> {
        let usual: &[Self] = match target.task {
            Task::Binary | Task::Multilabel => &[LogLoss, Accuracy, RocAuc],
            Task::Multiclass if target.has_numeric_classes => &[LogLoss, Accuracy, Rmse, Mae],
            Task::Multiclass => &[LogLoss, Accuracy],
            Task::Regression => &[Rmse, Mae, R2],
            Task::Ranking => &[Ranking(Ndcg(USUAL_CUTOFF)), Ranking(Map), Ranking(ReciprocalRank)],
            Task::Survival => &[Concordance],
        };
        let own = match target.loss {
            Objective::Quantile { .. } => return vec![Pinball],
            Objective::AbsoluteError => return vec![Mae, Rmse, R2],
            Objective::Huber { delta } => Some(Huber(delta)),
            Objective::Tweedie(link) => Some(Deviance(link)),
            Objective::Cox { .. } => Some(Cox),
            Objective::Aft { .. } => Some(Aft),
            _ => None,
        };
        own.into_iter().chain(usual.iter().copied()).collect()
    }

    /// The metric of this name, if it suits the target.
    pub fn named(name: &str, target: &Target) -> Result<Self> {
        let more: &[Self] = match target.task {
            Task::Binary | Task::Multilabel => &[AveragePrecision, Brier, BalancedAccuracy, F1],
            Task::Multiclass => &[Brier, BalancedAccuracy, F1],
            Task::Regression if !matches!(target.loss, Objective::Quantile { .. }) => &[Mape],
            Task::Ranking => &[Ranking(Ndcg(usize::MAX))],
            _ => &[],
        };
        let suitable = [&Self::of(target), more].concat();
        let cutoff = name.strip_prefix("ndcg@").and_then(|first| first.parse().ok());
        let cut = cutoff
            .filter(|&first| first > 0 && target.task == Task::Ranking)
            .map(Ndcg)
            .map(Ranking);
        cut.or(suitable.iter().copied().find(|own| own.to_string() == name)).ok_or_else(|| {
            let cure = suggestion(name, suitable.iter().map(Self::to_string));
            Error::parameter(format!(
                "a {} model has no metric {}. {cure}",
                target.task,
                quoted(name)
            ))
        })
    }

    /// A `score` with the sign that makes less better, or back.
    pub fn as_loss(self, score: f64) -> f64 {
        if self.rises() { -score } else { score }
    }

    /// Whether it looks only at the class that each row is given.
    pub fn counts_classes(self) -> bool {
        matches!(self, Accuracy | BalancedAccuracy | F1)
    }

    /// The error of a learner that was to stop by it.
    pub fn cannot_stop(self) -> Error {
        Error::data(format!(
            "{self} is undefined on the rows that decide when to stop. Choose another metric or validation table, or set early_stopping to false"
        ))
    }

    /// Whether a better model has more of it.
    pub fn rises(self) -> bool {
        matches!(
            self,
            Accuracy
                | BalancedAccuracy
                | F1
                | RocAuc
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
            RocAuc => "roc_auc",
            AveragePrecision => "average_precision",
            Deviance(link) => return write!(formatter, "{}_deviance", link.name()),
            Rmse => "rmse",
            Mae => "mae",
            Mape => "mape",
            R2 => "r2",
            Huber(_) => "huber_loss",
            Pinball => "pinball_loss",
            Ranking(Ndcg(usize::MAX)) => "ndcg",
            Ranking(Ndcg(first)) => return write!(formatter, "ndcg@{first}"),
            Ranking(Map) => "map",
            Ranking(ReciprocalRank) => "mrr",
            Concordance => "concordance",
            Cox => "cox_loss",
            Aft => "aft_loss",
        })
    }
}
