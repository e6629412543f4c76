//! Which metrics are available for a target, and which are reported by default.

use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Error, Result};

use crate::objective::Link;
use crate::objective::Metric::{self, *};
use crate::objective::RankingMetric::{AveragePrecision as Map, Ndcg, ReciprocalRank};
use crate::{Target, Task};

const DEFAULT_NDCG_CUTOFF: usize = 10;

impl Metric {
    /// The metrics that are reported by default. The first is the one for early stopping.
    pub fn defaults_for(target: &Target) -> Vec<Self> {
        let of_task: &[Self] = match target.task {
            Task::Binary | Task::Multilabel => &[LogLoss, Accuracy, RocAuc],
            Task::Multiclass if target.has_numeric_classes => &[LogLoss, Accuracy, Rmse, Mae],
            Task::Multiclass => &[LogLoss, Accuracy],
            // The errors of a point prediction do not apply to a set of quantiles.
            Task::Regression if predicts_quantiles(target) => &[],
            Task::Regression => &[Rmse, Mae, R2],
            Task::Ranking => {
                &[Ranking(Ndcg(DEFAULT_NDCG_CUTOFF)), Ranking(Map), Ranking(ReciprocalRank)]
            }
            Task::Survival => &[Concordance],
        };
        let of_loss = target.loss.spec().metric;
        let others = of_task.iter().copied().filter(|&metric| Some(metric) != of_loss);
        of_loss.into_iter().chain(others).collect()
    }

    /// The defaults, followed by the other metrics that suit the target.
    pub fn available_for(target: &Target) -> Vec<Self> {
        let optional: &[Self] = match target.task {
            Task::Binary | Task::Multilabel => {
                &[Gini, Ks, AveragePrecision, Brier, BalancedAccuracy, Precision, Recall, F1]
            }
            Task::Multiclass => &[RocAuc, Gini, Brier, BalancedAccuracy, Precision, Recall, F1],
            Task::Regression if !predicts_quantiles(target) => &[Gini, Mape],
            Task::Ranking => &[Ranking(Ndcg(usize::MAX))],
            _ => &[],
        };
        [&Self::defaults_for(target), optional].concat()
    }

    /// The metric with this name. Fails if it is not available for the target.
    pub fn from_name(name: &str, target: &Target) -> Result<Self> {
        let available = Self::available_for(target);
        let cutoff = name.strip_prefix("ndcg@").and_then(|cutoff| cutoff.parse().ok());
        let ndcg_at_cutoff = cutoff
            .filter(|&cutoff| cutoff > 0 && target.task == Task::Ranking)
            .map(Ndcg)
            .map(Ranking);
        ndcg_at_cutoff
            .or(available.iter().copied().find(|metric| metric.to_string() == name))
            .ok_or_else(|| {
                let hint = suggestion(name, available.iter().map(Self::to_string));
                Error::parameter(format!(
                    "a {} model has no metric {}. {hint}",
                    target.task,
                    quoted(name)
                ))
            })
    }
}

fn predicts_quantiles(target: &Target) -> bool {
    target.loss.spec().link == Link::Quantiles
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{LossOptions, Objective};

    #[test]
    fn each_loss_reports_its_metric_before_those_of_its_task() {
        let tasks = [Task::Binary, Task::Regression, Task::Ranking, Task::Survival];
        let describe = |loss: Objective| {
            let task = tasks.into_iter().find(|&task| loss.supports(task)).unwrap();
            let target = Target { loss, ..Target::new(Vec::new(), task) };
            let metrics: Vec<String> =
                Metric::defaults_for(&target).iter().map(Metric::to_string).collect();
            format!("{}: {}", target.loss.name(), metrics.join(" "))
        };
        let losses = Objective::choices(LossOptions::default());
        let described: Vec<String> = losses.into_iter().map(describe).collect();
        for expected in [
            "log_loss: log_loss accuracy roc_auc",
            "squared_error: rmse mae r2",
            "absolute_error: mae rmse r2",
            "huber: huber_loss rmse mae r2",
            "quantile: pinball_loss",
            "poisson: poisson_deviance rmse mae r2",
            "gamma: gamma_deviance rmse mae r2",
            "tweedie: tweedie_deviance rmse mae r2",
            "lambdamart: ndcg@10 map mrr",
            "pairwise: ndcg@10 map mrr",
            "cox: cox_loss concordance",
            "aft: aft_loss concordance",
        ] {
            assert!(described.iter().any(|line| line == expected), "{expected}: {described:?}");
        }
    }
}
