//! Scoring with a custom metric.

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Error, Result};

use crate::{Labels, Metric, MetricInput, SharedMetric, Target};

/// The probability that a nearly perfect prediction leaves to the wrong classes.
const DOUBT: f64 = 0.01;

impl SharedMetric {
    pub(super) fn score(
        &self,
        target: &Target,
        labels: &Labels,
        responses: &[f64],
    ) -> Result<Option<f64>> {
        let row_targets = |row: usize| {
            (0..target.names.len()).map(move |output| labels.output_targets(output)[row])
        };
        let rows = responses.chunks(target.response_count()).filter(|_| target.task.has_classes());
        let score = self.0.score(&MetricInput {
            targets: &Vec::from_iter((0..labels.rows()).flat_map(row_targets)),
            responses,
            predicted_classes: &Vec::from_iter(rows.map(|row| target.predict_class(row))),
            weights: labels.weights.as_deref(),
            rows: labels.rows(),
            classes: &target.classes,
            positive: target.positive_class(),
        })?;
        Ok(score.is_finite().then_some(score))
    }

    /// Finds whether higher is better, by scoring right predictions and shuffled ones.
    pub fn as_metric(&self, target: &Target, labels: &Labels) -> Result<Metric> {
        let labels = &labels.sample(0..labels.rows());
        let width = target.response_count();
        let response = |row: usize, column: usize| match labels.output_targets(column)[row] {
            class if target.task.has_classes() && class == column as f64 => 1.0 - DOUBT,
            _ if target.task.has_classes() => DOUBT / (width - 1) as f64,
            label if target.task.has_probabilities() => label.clamp(DOUBT, 1.0 - DOUBT),
            // A deviance needs a positive prediction.
            amount if target.tweedie().is_some() => amount.max(DOUBT),
            value => value,
        };
        let score = |rows: &[usize]| {
            let cells = rows.iter().flat_map(|&row| (0..width).map(move |column| (row, column)));
            let responses = Vec::from_iter(cells.map(|(row, column)| response(row, column)));
            self.score(target, labels, &responses)
        };
        let mut rows = Vec::from_iter(0..labels.rows());
        let right = score(&rows)?;
        Stream::new(0, Purpose::Shuffle).shuffle(&mut rows);
        match (right, score(&rows)?) {
            (Some(right), Some(shuffled)) if right != shuffled => {
                Ok(Metric::Custom { greater_is_better: right > shuffled })
            }
            _ => Err(Error::parameter(
                "the metric does not distinguish correct predictions from shuffled ones. Give a \
                 function that returns a finite number, which differs between the two",
            )),
        }
    }
}
