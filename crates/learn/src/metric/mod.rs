//! How good predictions are.

mod curves;
mod names;

use std::ops::Range;

use tabmill_base::math::ln;
use tabmill_base::{Context, OrderFreeSum, Result};
use tabmill_table::Rows;

use crate::ranking::{Queries, Ranked};
use crate::survival::{RiskSets, aft};
use crate::{LogLink, Objective, Target, Truth, expected_value};

const ROWS_PER_TASK: usize = 1 << 16;

/// A weighted measure, with its natural sign. That of several targets or quantiles is their mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    /// Mean of minus the log of the true class's probability.
    LogLoss,
    /// Mean squared error of the second class's probability, or summed over several classes.
    Brier,
    /// Share of rows whose predicted class is the true one.
    Accuracy,
    /// The mean of that share over the classes.
    BalancedAccuracy,
    /// Harmonic mean of the positive class's precision and recall, or its mean over several classes.
    F1,
    /// Chance that a row of the second class is ranked above one of the first.
    RocAuc,
    /// Mean precision down to each row of the positive class.
    AveragePrecision,
    /// Mean of twice the loss above that of a perfect prediction.
    Deviance(LogLink),
    /// Root of the mean squared error.
    Rmse,
    /// Mean absolute error.
    Mae,
    /// The same as a share of the target.
    Mape,
    /// Share of the variance explained.
    R2,
    /// Huber's loss, which turns at this error.
    Huber(f64),
    /// The loss of quantiles.
    Pinball,
    /// Of the order within each query.
    Ranking(Ranked),
    /// Harrell's index.
    Concordance,
    /// Minus the log partial likelihood, for each event.
    Cox,
    /// Minus the log-likelihood of the log durations.
    Aft,
}

/// The predictions for one target column or quantile.
struct Scored<'a> {
    target: &'a Target,
    truth: &'a Truth,
    responses: &'a [f64],
    width: usize,
    output: usize,
    weight: f64,
    context: &'a Context<'a>,
}

impl Metric {
    /// Scores `responses`. `None` where the metric is undefined, as the AUC of one class is.
    pub fn score(
        self,
        target: &Target,
        truth: &Truth,
        responses: &[f64],
        context: &Context<'_>,
    ) -> Result<Option<f64>> {
        let width = target.responses();
        let outputs = if target.task.has_classes() { 1 } else { width };
        let total_weight = |truth: &Truth| {
            let weights = truth.weights.as_ref();
            weights.map_or(truth.rows() as f64, |weights| OrderFreeSum::of(weights.iter().copied()))
        };
        let whole = Scored {
            target,
            truth,
            responses,
            width,
            output: 0,
            weight: total_weight(truth),
            context,
        };
        let has_missing_targets = truth.has_missing_targets();
        let mut scores = Vec::new();
        for output in 0..outputs {
            if !has_missing_targets {
                scores.push(Scored { output, ..whole }.score(self)?);
                continue;
            }
            let rows: Vec<usize> = truth.rows_with_target(output).collect();
            if !rows.is_empty() {
                let truth = &truth.select(&rows);
                let responses: &Vec<f64> = &rows
                    .iter()
                    .flat_map(|row| &responses[row * width..][..width])
                    .copied()
                    .collect();
                let weight = total_weight(truth);
                scores.push(Scored { truth, responses, output, weight, ..whole }.score(self)?);
            }
        }
        let mean = scores.iter().fold(0.0, |total, score| total + score) / scores.len() as f64;
        Ok(mean.is_finite().then_some(mean))
    }
}

impl Scored<'_> {
    fn mean(&self, of: impl Fn(usize) -> f64 + Sync) -> Result<f64> {
        let rows = Rows::Span(0..self.truth.rows());
        let mut total = OrderFreeSum::default();
        let parts = self.context.map(rows.chunks(ROWS_PER_TASK), |rows, _| {
            let mut sum = OrderFreeSum::default();
            rows.iter().for_each(|row| sum.add(self.truth.weight(row) * of(row)));
            sum
        })?;
        parts.iter().for_each(|part| total.merge(part));
        Ok(total.value() / self.weight)
    }

    fn response(&self, row: usize) -> f64 {
        self.responses[row * self.width + self.output]
    }

    /// A label counts as two classes.
    fn probability(&self, row: usize, class: usize) -> f64 {
        match (self.target.task.has_classes(), class) {
            (true, _) => self.responses[row * self.width + class],
            (false, 0) => 1.0 - self.response(row),
            (false, _) => self.response(row),
        }
    }

    fn predicted(&self, row: usize) -> usize {
        match self.target.task.has_classes() {
            true => self.target.decide(&self.responses[row * self.width..][..self.width]),
            false => usize::from(self.response(row) > 0.5),
        }
    }

    /// The mean of a ratio of each class's true, predicted and rightly predicted weight, over those
    /// of `some` for which it is defined.
    fn by_class(&self, some: Range<usize>, ratio: fn([f64; 3]) -> f64) -> f64 {
        let mut classes = vec![[0.0; 3]; self.target.classes.len().max(2)];
        for (row, &own) in self.truth.of_output(self.output).iter().enumerate() {
            let own = own as usize;
            let predicted = self.predicted(row);
            let weight = self.truth.weight(row);
            classes[own][0] += weight;
            classes[predicted][1] += weight;
            classes[own][2] += weight * f64::from(own == predicted);
        }
        let ratios = classes[some].iter().copied().map(ratio).filter(|own| own.is_finite());
        ratios.clone().sum::<f64>() / ratios.count() as f64
    }

    fn score(&self, metric: Metric) -> Result<f64> {
        let Self { target, truth, responses, output, context, .. } = *self;
        let targets = truth.of_output(output);
        let classes = target.classes.len().max(2);
        let class_values = target.class_values();
        let error = |row: usize| match &class_values {
            Some(values) => {
                expected_value(values, &responses[row * self.width..])
                    - values[targets[row] as usize]
            }
            None => self.response(row) - targets[row],
        };
        let steps = || curves::steps(truth, output, |row| self.probability(row, 1), context);
        let first_class = usize::from(classes == 2);
        let scored =
            if classes == 2 { target.positive()..target.positive() + 1 } else { 0..classes };
        Ok(match (metric, &target.loss) {
            (Metric::LogLoss, _) => {
                self.mean(|row| -ln(self.probability(row, targets[row] as usize)))?
            }
            (Metric::Brier, _) => self.mean(|row| {
                let error =
                    |class| self.probability(row, class) - f64::from(targets[row] == class as f64);
                (first_class..classes).map(|class| error(class) * error(class)).sum()
            })?,
            (Metric::Accuracy, _) => {
                self.mean(|row| f64::from(self.predicted(row) == targets[row] as usize))?
            }
            (Metric::BalancedAccuracy, _) => {
                self.by_class(0..classes, |[own, _, right]| right / own)
            }
            (Metric::F1, _) => {
                self.by_class(scored, |[own, predicted, right]| 2.0 * right / (own + predicted))
            }
            (Metric::RocAuc, _) => curves::roc_auc(&steps()?),
            (Metric::AveragePrecision, _) if target.positive() == 0 => {
                let mirrored: Vec<_> = steps()?.into_iter().rev().map(|[a, b]| [b, a]).collect();
                curves::average_precision(&mirrored)
            }
            (Metric::AveragePrecision, _) => curves::average_precision(&steps()?),
            (Metric::Deviance(link), _) => {
                self.mean(|row| link.deviance(responses[row], targets[row]))?
            }
            (Metric::Rmse, _) => self.mean(|row| error(row) * error(row))?.sqrt(),
            (Metric::Mae, _) => self.mean(|row| error(row).abs())?,
            (Metric::Mape, _) => self.mean(|row| (error(row) / targets[row]).abs())?,
            (Metric::R2, _) => {
                let offset = |row: usize| targets[row] - targets[0];
                let centre = self.mean(offset)?;
                let variance = self.mean(|row| (offset(row) - centre) * (offset(row) - centre))?;
                1.0 - self.mean(|row| error(row) * error(row))? / variance
            }
            (Metric::Huber(delta), _) => self.mean(|row| {
                let near = error(row).abs().min(delta);
                near * (error(row).abs() - near / 2.0)
            })?,
            (Metric::Pinball, Objective::Quantile { levels }) => {
                self.mean(|row| error(row) * (f64::from(error(row) > 0.0) - levels[output]))?
            }
            (Metric::Aft, Objective::Aft { scale, periods, .. }) => self.mean(|row| {
                aft::Interval::of_row(truth, row, periods).loss(responses[row], *scale)
            })?,
            (Metric::Pinball | Metric::Aft, _) => f64::NAN,
            (Metric::Ranking(measure), _) => {
                Queries::new(truth).score(measure, truth, responses, context)?
            }
            (Metric::Concordance, _) => RiskSets::new(truth).concordance(truth, responses),
            (Metric::Cox, _) => RiskSets::new(truth).loss(truth, responses),
        })
    }
}
