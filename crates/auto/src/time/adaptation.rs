//! How a trial's data is changed so that its model suits later rows or new entities.

use serde::Serialize;
use tabmill_base::math::exp;
use tabmill_learn::parameters::Settings;
use tabmill_learn::{Family, LabelledData, Labels};
use tabmill_table::Features;

use super::axis::TimeAxis;
use super::trend::Trend;
use super::trend_fit::{TrendKind, TrendOptions};

/// The weight of a row falls by a factor of e so many times over the training period.
const WEIGHT_DECAY: f64 = 3.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Adaptation {
    /// A feature that the learner does not see.
    pub hidden: Option<usize>,
    /// A trend that is taken out of the labels.
    pub trend: Option<TrendOptions>,
    /// The time by which recent rows get more weight.
    pub recency: Option<TimeAxis>,
}

/// The labels that a learner gets.
pub struct AdaptedLabels {
    pub train: Labels,
    pub valid: Vec<Labels>,
    /// What must be put back into its scores.
    pub trend: Option<Trend>,
}

impl Adaptation {
    /// As much of it as a `family` supports.
    pub fn for_family(self, family: &dyn Family) -> Self {
        let is_baseline =
            |trend: TrendOptions| matches!(trend.kind, TrendKind::LogLink | TrendKind::LogitLink);
        match self.trend {
            Some(trend) if is_baseline(trend) && !family.capabilities().baseline => {
                Self { recency: self.recency, ..Self::default() }
            }
            _ => self,
        }
    }

    /// What the leaderboard shows of it.
    pub fn parameters(self) -> Settings {
        let mut parameters = Settings::new();
        if let Some(TrendOptions { kind, has_slope, .. }) = self.trend {
            let scale =
                if kind == TrendKind::Multiplicative { "multiplicative" } else { "additive" };
            let shape = if has_slope { "damped" } else { "level" };
            parameters.insert("trend".to_owned(), format!("{scale} {shape}").into());
        }
        parameters.extend(self.recency.map(|_| ("favours_recent_rows".to_owned(), true.into())));
        parameters
    }

    pub fn changes_labels(self) -> bool {
        self.trend.is_some() || self.recency.is_some()
    }

    /// The labels of `train` and `valid`, whose rows are among those of the `original` features.
    pub fn labels(
        self,
        original: &Features<'_>,
        train: LabelledData<'_>,
        valid: &[LabelledData<'_>],
    ) -> AdaptedLabels {
        let rows = train.features.rows();
        let mut adapted = AdaptedLabels {
            train: train.labels.clone(),
            valid: valid.iter().map(|data| data.labels.clone()).collect(),
            trend: None,
        };
        if let Some(options) = self.trend {
            let (trend, values) = options.fit(original, rows, train.labels);
            adapted.train = options.kind.remove(train.labels, values);
            for (labels, data) in adapted.valid.iter_mut().zip(valid) {
                *labels = options.kind.remove(labels, trend.values(original, data.features.rows()));
            }
            adapted.trend = Some(trend);
        }
        if let Some(axis) = self.recency {
            let times = axis.times(original, rows);
            let end = times.iter().copied().fold(f64::MIN, f64::max);
            let span = (end - times.iter().copied().fold(end, f64::min)).max(f64::MIN_POSITIVE);
            let weight = |(row, time): (usize, &f64)| {
                train.labels.weight(row) * exp(-WEIGHT_DECAY * (end - time) / span)
            };
            let weights: Vec<f64> = times.iter().enumerate().map(weight).collect();
            let mean = weights.iter().sum::<f64>() / weights.len() as f64;
            adapted.train.weights = Some(weights.iter().map(|weight| weight / mean).collect());
        }
        adapted
    }
}
