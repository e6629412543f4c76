//! The errors of a sub-model, and how they grow with the distance from the end of training.

use serde::{Deserialize, Serialize};
use tabmill_base::math::{exp, ln};
use tabmill_learn::onnx::{Graph, ValueId};
use tabmill_learn::{Labels, Target, Task};

use crate::calibration::conformal::Conformal;

/// The error at no distance is that of this fraction of a period.
const DISTANCE_OFFSET: f64 = 0.1;
const DISTANCE_POWERS: [f64; 9] = [0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0];
/// Beyond the distances that were tested, errors are taken to grow at least so fast.
const MIN_UNTESTED_POWER: f64 = 0.35;
const LEVEL_POWERS: [f64; 5] = [0.0, 0.25, 0.5, 0.75, 1.0];
/// The floor under a prediction that an error is proportional to, as a fraction of the mean.
const LEVEL_FLOOR: f64 = 0.02;
/// The priors of the two powers: a usual value, and the weight of the squared difference from it.
const DISTANCE_PRIOR: [f64; 2] = [0.3, 0.05];
const LEVEL_PRIOR: [f64; 2] = [0.7, 0.05];
/// A few periods show only a few of the ways in which a period can differ. So the errors are widened:
/// by these multiples of the share that is a period's bias, and of how much their size varies.
const WIDENING_FOR_BIAS: f64 = 0.6;
const WIDENING_FOR_VARIATION: f64 = 0.15;
/// The fewer the rows, the more the choice of a trend has fitted them. This is over their square root.
const WIDENING_FOR_CHOICE: f64 = 2.0;

/// An error is proportional to a power of the distance, and to one of the prediction.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct ErrorScale {
    /// The greatest distance that was tested.
    period: f64,
    distance_power: f64,
    level_power: f64,
    level_floor: f64,
}

impl ErrorScale {
    fn at(self, distance: f64, prediction: f64) -> f64 {
        let distance = ln((DISTANCE_OFFSET + distance / self.period) / (DISTANCE_OFFSET + 1.0));
        let power = if distance > 0.0 {
            self.distance_power.max(MIN_UNTESTED_POWER)
        } else {
            self.distance_power
        };
        exp(power * distance + self.level_power * ln(1.0 + prediction.max(0.0) / self.level_floor))
    }

    /// [`Self::at`] in an ONNX graph.
    fn export(self, graph: &Graph, distance: ValueId, prediction: ValueId) -> ValueId {
        let periods = graph.op_scalar("Div", distance, self.period);
        let shifted = graph.op_scalar("Add", periods, DISTANCE_OFFSET);
        let distance = graph.op("Log", &[graph.op_scalar("Div", shifted, DISTANCE_OFFSET + 1.0)]);
        let [untested, tested] = [self.distance_power.max(MIN_UNTESTED_POWER), self.distance_power]
            .map(|power| graph.op_scalar("Mul", distance, power));
        let of_distance =
            graph.op("Where", &[graph.op_scalar("Greater", distance, 0.0), untested, tested]);
        let level = graph.op_scalar("Div", graph.clip(prediction, 0.0, f64::MAX), self.level_floor);
        let level = graph.op("Log", &[graph.op_scalar("Add", level, 1.0)]);
        let of_level = graph.op_scalar("Mul", level, self.level_power);
        graph.op("Exp", &[graph.op("Add", &[of_distance, of_level])])
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Uncertainty {
    pub conformal: Conformal,
    /// Set if the intervals widen with the distance.
    scale: Option<ErrorScale>,
}

/// The held-out rows of forward folds or backtests.
pub struct ForwardErrors<'a> {
    pub labels: &'a Labels,
    pub responses: &'a [f64],
    /// Each row's distance from the end of its model's training, if a new row's will be known.
    pub distances: Option<&'a [f64]>,
    /// The error that each row is expected to have, if a forecaster has that.
    pub scales: Option<&'a [f64]>,
    /// The split that each row was tested in.
    pub splits: &'a [usize],
}

pub fn point_predictions(target: &Target, responses: &[f64]) -> Vec<f64> {
    responses[target.point_output(0)..].iter().step_by(target.response_count()).copied().collect()
}

impl ForwardErrors<'_> {
    fn mean(&self, rows: impl Iterator<Item = usize> + Clone, value: impl Fn(usize) -> f64) -> f64 {
        let weight = |row: usize| self.labels.weight(row);
        rows.clone().map(|row| weight(row) * value(row)).sum::<f64>()
            / rows.map(weight).sum::<f64>()
    }

    /// The powers that are most likely if the `errors` have a Laplace distribution.
    fn fit_scale(&self, errors: &[f64], distances: &[f64], predictions: &[f64]) -> ErrorScale {
        let rows = 0..errors.len();
        let level = self.mean(rows.clone(), |row| predictions[row]);
        let follows_level = self.scales.is_none()
            && self.labels.extra_targets.is_empty()
            && level > 0.0
            && self.labels.targets.iter().all(|&value| value >= 0.0);
        let level_powers = &LEVEL_POWERS[..if follows_level { LEVEL_POWERS.len() } else { 1 }];
        let period = distances.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        let level_floor = if follows_level { LEVEL_FLOOR * level } else { 1.0 };
        let sample = rows.step_by(errors.len().div_ceil(20_000));
        let loss = |scale: ErrorScale| {
            let size = |row: usize| scale.at(distances[row], predictions[row]);
            let prior = |[usual, weight]: [f64; 2], power: f64| weight * (power - usual).powi(2);
            ln(self
                .mean(sample.clone(), |row| errors[row].abs() / size(row))
                .max(f64::MIN_POSITIVE))
                + self.mean(sample.clone(), |row| ln(size(row)))
                + prior(DISTANCE_PRIOR, scale.distance_power)
                + prior(LEVEL_PRIOR, scale.level_power)
        };
        let scales = DISTANCE_POWERS.iter().flat_map(|&distance_power| {
            level_powers.iter().map(move |&level_power| ErrorScale {
                period,
                distance_power,
                level_power,
                level_floor,
            })
        });
        scales
            .map(|scale| (scale, loss(scale)))
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .expect("there are powers")
            .0
    }

    /// The factor that allows for the next period being unlike those that were tested.
    fn widening(&self, errors: &[f64]) -> f64 {
        let mut biases = Vec::new();
        let mut log_sizes = Vec::new();
        for split in 0..=self.splits.iter().copied().max().unwrap_or(0) {
            let rows = (0..errors.len()).filter(|&row| self.splits[row] == split);
            let size = self.mean(rows.clone(), |row| errors[row].abs());
            if size > 0.0 {
                biases.push((self.mean(rows, |row| errors[row]) / size).powi(2));
                log_sizes.push(ln(size));
            }
        }
        let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len().max(1) as f64;
        let variance =
            mean(&Vec::from_iter(log_sizes.iter().map(|size| (size - mean(&log_sizes)).powi(2))));
        1.0 + WIDENING_FOR_CHOICE / (errors.len() as f64).sqrt()
            + WIDENING_FOR_BIAS * mean(&biases)
            + WIDENING_FOR_VARIATION * variance.sqrt().min(1.0)
    }
}

impl Uncertainty {
    /// From errors that are like those of the rows to come.
    pub fn new(target: &Target, labels: &Labels, responses: &[f64]) -> Option<Self> {
        Some(Self { conformal: Conformal::new(target, labels, responses)?, scale: None })
    }

    /// From the errors of forward folds.
    pub fn of_later_rows(target: &Target, held_out: &ForwardErrors<'_>) -> Option<Self> {
        let ForwardErrors { labels, responses, distances, scales, .. } = *held_out;
        if target.task != Task::Regression {
            return Self::new(target, labels, responses);
        }
        let predictions = point_predictions(target, responses);
        let mut factors = scales.map_or(vec![1.0; labels.rows()], <[f64]>::to_vec);
        let errors = |factors: &[f64]| {
            Vec::from_iter(
                (0..labels.rows())
                    .map(|row| (labels.targets[row] - predictions[row]) / factors[row]),
            )
        };
        let scale = distances
            .map(|distances| held_out.fit_scale(&errors(&factors), distances, &predictions));
        if let Some((scale, distances)) = scale.zip(distances) {
            (0..labels.rows())
                .for_each(|row| factors[row] *= scale.at(distances[row], predictions[row]));
        }
        let widening = held_out.widening(&errors(&factors));
        Some(Self {
            conformal: Conformal::symmetric(target, labels, responses, &factors, widening)?,
            scale,
        })
    }

    /// The ends of the intervals of rows with these `distances`, and these `scales` of a forecaster.
    pub fn intervals(
        &self,
        target: &Target,
        responses: &[f64],
        distances: &[f64],
        scales: &[f64],
        level: f64,
    ) -> Vec<f64> {
        let predictions = point_predictions(target, responses);
        let factor = |row: usize| {
            scales[row] * self.scale.map_or(1.0, |scale| scale.at(distances[row], predictions[row]))
        };
        self.conformal.intervals(
            target,
            responses,
            Some(&Vec::from_iter((0..scales.len()).map(factor))),
            level,
        )
    }

    /// [`Self::intervals`] in an ONNX graph, for a model that is not a forecaster.
    pub(super) fn export_intervals(
        &self,
        graph: &Graph,
        target: &Target,
        predictions: &[ValueId],
        distance: ValueId,
        level: f64,
    ) -> Vec<ValueId> {
        let factor = self.scale.map(|scale| scale.export(graph, distance, predictions[0]));
        self.conformal.export_intervals(graph, target, predictions, factor, level)
    }
}
