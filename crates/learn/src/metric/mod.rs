//! Computing the metrics that `crate::objective` declares.

mod curves;
mod custom;
mod defaults;
mod lift;

use std::ops::Range;

use tabmill_base::math::ln;
use tabmill_base::{Context, OrderFreeSum, Result};
use tabmill_table::Rows;

pub use self::lift::{Decile, RankedRows, Totals};
use crate::ranking::Queries;
use crate::survival::{RiskSets, aft};
use crate::{Labels, Metric, Objective, Target, expected_value};

const ROWS_PER_TASK: usize = 1 << 16;

/// The weighted counts of one class in a confusion matrix.
#[derive(Clone, Copy, Default)]
struct ClassCounts {
    actual: f64,
    predicted: f64,
    correct: f64,
}

/// The predictions and labels of one target column or quantile.
struct OutputScorer<'a> {
    target: &'a Target,
    labels: &'a Labels,
    responses: &'a [f64],
    width: usize,
    output: usize,
    total_weight: f64,
    context: &'a Context<'a>,
}

impl Metric {
    /// Scores `responses`. `None` where the metric is undefined, as the AUC of one class is.
    pub fn score(
        self,
        target: &Target,
        labels: &Labels,
        responses: &[f64],
        context: &Context<'_>,
    ) -> Result<Option<f64>> {
        if let (Self::Custom { .. }, Some(custom)) = (self, &target.custom_metric) {
            return custom.score(target, labels, responses);
        }
        let width = target.response_count();
        let outputs = if target.task.has_classes() { 1 } else { width };
        let total_weight = |labels: &Labels| {
            let weights = labels.weights.as_ref();
            weights
                .map_or(labels.rows() as f64, |weights| OrderFreeSum::of(weights.iter().copied()))
        };
        let whole = OutputScorer {
            target,
            labels,
            responses,
            width,
            output: 0,
            total_weight: total_weight(labels),
            context,
        };
        let has_missing_targets = labels.has_missing_targets();
        let mut scores = Vec::new();
        for output in 0..outputs {
            if !has_missing_targets {
                scores.push(OutputScorer { output, ..whole }.score(self)?);
                continue;
            }
            let rows: Vec<usize> = labels.rows_with_target(output).collect();
            if !rows.is_empty() {
                let labels = &labels.select(&rows);
                let responses: &Vec<f64> = &rows
                    .iter()
                    .flat_map(|row| &responses[row * width..][..width])
                    .copied()
                    .collect();
                let weight = total_weight(labels);
                scores.push(
                    OutputScorer { labels, responses, output, total_weight: weight, ..whole }
                        .score(self)?,
                );
            }
        }
        let mean = scores.iter().fold(0.0, |total, score| total + score) / scores.len() as f64;
        Ok(mean.is_finite().then_some(mean))
    }
}

impl OutputScorer<'_> {
    fn mean(&self, value: impl Fn(usize) -> f64 + Sync) -> Result<f64> {
        let rows = Rows::Span(0..self.labels.rows());
        let mut total = OrderFreeSum::default();
        let parts = self.context.map(rows.chunks(ROWS_PER_TASK), |rows, _| {
            let mut sum = OrderFreeSum::default();
            rows.iter().for_each(|row| sum.add(self.labels.weight(row) * value(row)));
            sum
        })?;
        parts.iter().for_each(|part| total.merge(part));
        Ok(total.value() / self.total_weight)
    }

    fn response(&self, row: usize) -> f64 {
        self.responses[row * self.width + self.output]
    }

    /// The predicted probability of a class. A multilabel column counts as two classes.
    fn probability(&self, row: usize, class: usize) -> f64 {
        match (self.target.task.has_classes(), class) {
            (true, _) => self.responses[row * self.width + class],
            (false, 0) => 1.0 - self.response(row),
            (false, _) => self.response(row),
        }
    }

    fn predicted(&self, row: usize) -> usize {
        match self.target.task.has_classes() {
            true => self.target.predict_class(&self.responses[row * self.width..][..self.width]),
            false => usize::from(self.response(row) > 0.5),
        }
    }

    /// The macro average of `ratio` over those of `classes` for which it is defined.
    fn macro_average(&self, classes: Range<usize>, ratio: fn(ClassCounts) -> f64) -> f64 {
        let mut counts = vec![ClassCounts::default(); self.target.classes.len().max(2)];
        for (row, &actual) in self.labels.output_targets(self.output).iter().enumerate() {
            let actual = actual as usize;
            let predicted = self.predicted(row);
            let weight = self.labels.weight(row);
            counts[actual].actual += weight;
            counts[predicted].predicted += weight;
            counts[actual].correct += weight * f64::from(actual == predicted);
        }
        let ratios = counts[classes].iter().copied().map(ratio).filter(|ratio| ratio.is_finite());
        ratios.clone().sum::<f64>() / ratios.count() as f64
    }

    /// For each distinct probability of a `class`, the weights of the other rows and of its own.
    fn threshold_weights(&self, class: usize) -> Result<Vec<[f64; 2]>> {
        let targets = self.labels.output_targets(self.output);
        let is_positive = |row: usize| targets[row] == class as f64;
        let probability = |row| self.probability(row, class);
        curves::threshold_weights(self.labels, is_positive, probability, self.context)
    }

    /// The mean AUC of one class against the rest, over those of `classes` that occur.
    fn roc_auc(&self, classes: Range<usize>) -> Result<f64> {
        let areas = classes.map(|class| Ok(curves::roc_auc(&self.threshold_weights(class)?)));
        let mut areas: Vec<f64> = areas.collect::<Result<_>>()?;
        areas.retain(|area| area.is_finite());
        Ok(areas.iter().sum::<f64>() / areas.len() as f64)
    }

    fn score(&self, metric: Metric) -> Result<f64> {
        let Self { target, labels, responses, output, context, .. } = *self;
        let targets = labels.output_targets(output);
        let classes = target.classes.len().max(2);
        let class_values = target.class_values();
        let error = |row: usize| match &class_values {
            Some(values) => {
                expected_value(values, &responses[row * self.width..])
                    - values[targets[row] as usize]
            }
            None => self.response(row) - targets[row],
        };
        let first_class = usize::from(classes == 2);
        let averaged_classes = if classes == 2 {
            target.positive_class()..target.positive_class() + 1
        } else {
            0..classes
        };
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
                self.macro_average(0..classes, |class| class.correct / class.actual)
            }
            (Metric::F1, _) => self.macro_average(averaged_classes, |class| {
                2.0 * class.correct / (class.actual + class.predicted)
            }),
            // As in scikit-learn, a class that occurs and is never predicted has a precision of 0.
            (Metric::Precision, _) => self.macro_average(averaged_classes, |class| {
                class.correct / if class.predicted > 0.0 { class.predicted } else { class.actual }
            }),
            (Metric::Recall, _) => {
                self.macro_average(averaged_classes, |class| class.correct / class.actual)
            }
            (Metric::RocAuc, _) => self.roc_auc(first_class..classes)?,
            (Metric::Ks, _) => curves::ks(&self.threshold_weights(1)?),
            (Metric::Gini, _) if target.task.has_probabilities() => {
                2.0 * self.roc_auc(first_class..classes)? - 1.0
            }
            (Metric::Gini, _) => {
                RankedRows::of_output(target, labels, responses, output).gini().unwrap_or(f64::NAN)
            }
            (Metric::AveragePrecision, _) => {
                curves::average_precision(&self.threshold_weights(target.positive_class())?)
            }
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
                let clipped = error(row).abs().min(delta);
                clipped * (error(row).abs() - clipped / 2.0)
            })?,
            (Metric::Pinball, Objective::Quantile { levels }) => {
                self.mean(|row| error(row) * (f64::from(error(row) > 0.0) - levels[output]))?
            }
            (Metric::Aft, Objective::Aft { scale, periods, .. }) => self.mean(|row| {
                aft::Interval::of_row(labels, row, periods).loss(responses[row], *scale)
            })?,
            (Metric::Pinball | Metric::Aft | Metric::Custom { .. }, _) => f64::NAN,
            (Metric::Ranking(metric), _) => {
                Queries::new(labels).score(metric, labels, responses, context)?
            }
            (Metric::Concordance, _) => RiskSets::new(labels).concordance(labels, responses),
            (Metric::Cox, _) => RiskSets::new(labels).loss(labels, responses),
        })
    }
}
