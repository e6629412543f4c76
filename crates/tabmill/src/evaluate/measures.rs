//! The scores that an evaluation gives: the metrics, and two measures that no fit can follow.

use indexmap::IndexMap;
use tabmill_base::{Context, Result};
use tabmill_learn::{Metric, Target, Task, Totals};

use super::bootstrap::Bootstrap;
use super::scored_rows::ScoredRows;
use crate::fit::classes::costs;
use crate::{Model, PredictOptions, Scores};

const EXPECTED_COST: &str = "expected_cost";
const ACTUAL_OVER_EXPECTED: &str = "actual_over_expected";
/// The AUC sorts the rows once for each class, so with more classes it is given only on request.
const MAX_CLASSES_FOR_AUC: usize = 20;

pub type Intervals = IndexMap<String, Option<[f64; 2]>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    Metric(Metric),
    /// The mean cost of a row's decision.
    ExpectedCost,
    ActualOverExpected,
}

impl Measure {
    fn from_name(name: &str, target: &Target) -> Result<Self> {
        let has_amounts = target.names.len() == 1 && Metric::from_name("gini", target).is_ok();
        match (name, target.task) {
            (EXPECTED_COST, Task::Binary | Task::Multiclass) => Ok(Self::ExpectedCost),
            (ACTUAL_OVER_EXPECTED, Task::Binary | Task::Regression) if has_amounts => {
                Ok(Self::ActualOverExpected)
            }
            _ => Metric::from_name(name, target).map(Self::Metric),
        }
    }

    pub fn name(self) -> String {
        match self {
            Self::Metric(metric) => metric.to_string(),
            Self::ExpectedCost => EXPECTED_COST.to_owned(),
            Self::ActualOverExpected => ACTUAL_OVER_EXPECTED.to_owned(),
        }
    }

    /// A number that is lower for a better `score`.
    pub fn as_loss(self, score: f64) -> f64 {
        match self {
            Self::Metric(metric) => metric.as_loss(score),
            Self::ExpectedCost => score,
            Self::ActualOverExpected => (score - 1.0).abs(),
        }
    }
}

#[derive(Clone)]
pub struct Measures {
    pub list: Vec<Measure>,
    are_defaults: bool,
    /// The cost of misclassifying a row of each class. If it is empty, each costs 1.
    costs: Vec<f64>,
    /// The accuracy is multiplied by this, since a row of an unknown class is always wrong.
    pub known_class_fraction: f64,
}

impl Measures {
    /// The measures with these `names`, or else the defaults.
    pub fn new(model: &Model, names: &[String], options: &PredictOptions) -> Result<Self> {
        let target = &model.manifest.target;
        let costs = match options.cost.is_empty() {
            true => model.manifest.validation.costs.clone(),
            false => costs(&options.cost, target)?,
        };
        let named = names.iter().map(|name| Measure::from_name(name, target));
        let mut list = named.collect::<Result<Vec<_>>>()?;
        if names.is_empty() {
            list.extend(default_metrics(model).into_iter().map(Measure::Metric));
            list.extend((!costs.is_empty()).then_some(Measure::ExpectedCost));
            let of_amounts = Measure::from_name(ACTUAL_OVER_EXPECTED, target).ok();
            list.extend(of_amounts.filter(|_| target.task == Task::Regression));
        }
        Ok(Self { list, are_defaults: names.is_empty(), costs, known_class_fraction: 1.0 })
    }

    /// Leaves out the default measures of amounts if a target is negative.
    pub fn adapt_to(&mut self, scored: &ScoredRows) {
        let targets = scored.labels.extra_targets.iter().flatten().chain(&scored.labels.targets);
        if self.are_defaults && targets.copied().any(|target| target < 0.0) {
            self.list.retain(|measure| {
                !matches!(measure, Measure::ActualOverExpected | Measure::Metric(Metric::Gini))
            });
        }
    }

    /// The value of each measure.
    pub fn values(&self, scored: &ScoredRows, context: &Context<'_>) -> Result<Vec<Option<f64>>> {
        let ScoredRows { target, labels, responses } = scored;
        let value = |&measure: &Measure| {
            let value = match measure {
                Measure::Metric(Metric::Accuracy) => Metric::Accuracy
                    .score(target, labels, responses, context)?
                    .map(|accuracy| accuracy * self.known_class_fraction),
                Measure::Metric(metric) => metric.score(target, labels, responses, context)?,
                Measure::ExpectedCost => Some(self.expected_cost(scored)),
                Measure::ActualOverExpected => {
                    let total = scored.amounts().as_deref().map(Totals::sum);
                    total.map(|total| total.actual / total.expected)
                }
            };
            Ok(value.filter(|value| value.is_finite()))
        };
        self.list.iter().map(value).collect()
    }

    fn expected_cost(&self, scored: &ScoredRows) -> f64 {
        let mut total_cost = 0.0;
        let mut total_weight = 0.0;
        for (actual, predicted, weight) in scored.decisions() {
            let cost = self.costs.get(actual).unwrap_or(&1.0);
            total_cost += weight * cost * f64::from(actual != predicted);
            total_weight += weight;
        }
        total_cost / total_weight
    }

    pub fn named<T>(&self, values: impl IntoIterator<Item = T>) -> IndexMap<String, T> {
        self.list.iter().map(|measure| measure.name()).zip(values).collect()
    }

    pub fn with_intervals(
        &self,
        scored: &ScoredRows,
        bootstrap: Bootstrap,
        context: &Context<'_>,
    ) -> Result<(Scores, Intervals)> {
        let values = self.values(scored, context)?;
        let statistic =
            |[resample]: &[ScoredRows; 1], context: &Context<'_>| self.values(resample, context);
        let intervals = bootstrap.intervals([scored], &values, statistic, context)?;
        Ok((Scores(self.named(values)), self.named(intervals)))
    }
}

/// The task's standard metrics, those that decisions rest on, and the one that training followed.
fn default_metrics(model: &Model) -> Vec<Metric> {
    use Metric::{F1, Gini, Ks, Precision, Recall, RocAuc};
    let target = &model.manifest.target;
    let available = Metric::available_for(target);
    let is_quick = |metric: &Metric| {
        target.classes.len() <= MAX_CLASSES_FOR_AUC || !matches!(metric, RocAuc | Gini)
    };
    let further = [RocAuc, Gini, Ks, Precision, Recall, F1].into_iter().filter(is_quick);
    let main = model.leaderboard().first().map(|entry| Metric::from_name(&entry.metric, target));
    let mut metrics = Metric::defaults_for(target);
    for metric in
        further.filter(|metric| available.contains(metric)).chain(main.and_then(Result::ok))
    {
        if !metrics.contains(&metric) {
            metrics.push(metric);
        }
    }
    metrics
}
