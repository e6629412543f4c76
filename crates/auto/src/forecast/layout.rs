//! What all series of a model have in common.

use serde::{Deserialize, Serialize};

use super::step::Step;
use crate::time::TimeAxis;

/// A longer cycle gives lags, but is too slow to smooth.
const MAX_SMOOTHED_CYCLE: usize = 200;
/// A longer one gives nothing, since the model would have to keep too many values.
pub const MAX_CYCLE: usize = 2016;
const MIN_SMOOTHED_STEPS: usize = 140;
/// The values before the longest cycle that a lag is compared with.
pub const COMPARED_STEPS: usize = 28;

/// The columns and the rhythm of some series.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeriesLayout {
    /// The features that together name a series.
    pub keys: Vec<usize>,
    /// The feature that holds the time.
    pub axis: TimeAxis,
    pub(crate) step: Step,
    /// The number of steps to forecast.
    pub horizon: usize,
    /// The lengths of the seasonal cycles in steps, shortest first.
    pub(crate) cycles: Vec<usize>,
    /// The features that do not change within a series.
    pub constant: Vec<usize>,
    /// Those that do, and so must be known ahead.
    pub known_ahead: Vec<usize>,
    /// Those of them whose past values are kept.
    pub(crate) tracked: Vec<usize>,
    /// Whether no training value was negative, so that no forecast is.
    pub is_non_negative: bool,
    /// The usual change from one step to the next: relative to the level, and absolute. These
    /// stand in for the errors of a series that is too short to show its own.
    pub(crate) relative_change: f64,
    pub(crate) absolute_change: f64,
}

impl SeriesLayout {
    /// Such as `1 month`.
    pub fn describe_step(&self) -> String {
        self.step.describe(self.axis)
    }

    pub(crate) fn smoothed_cycles(&self) -> impl Iterator<Item = usize> {
        let cycles = self.cycles.iter().copied().enumerate();
        cycles
            .filter(|&(index, cycle)| {
                cycle <= MAX_SMOOTHED_CYCLE
                    || (cycle <= 400 && (index == 0 || cycle == 7 * self.cycles[0]))
            })
            .map(|(_, cycle)| cycle)
    }

    /// The number of last values that exponential smoothing runs over.
    pub(crate) fn smoothed_steps(&self) -> usize {
        self.smoothed_cycles().map(|cycle| 6 * cycle).fold(MIN_SMOOTHED_STEPS, usize::max)
    }

    /// The number of last values that a forecast depends on.
    pub fn kept_steps(&self) -> usize {
        self.cycles
            .iter()
            .map(|cycle| cycle + COMPARED_STEPS)
            .fold(self.smoothed_steps(), usize::max)
    }

    pub(crate) fn is_valid(&self, width: usize) -> bool {
        let lists = [&self.keys, &self.constant, &self.known_ahead, &self.tracked];
        lists.into_iter().flatten().chain([&self.axis.feature]).all(|&feature| feature < width)
            && self.step.is_valid()
            && (1..=Self::MAX_HORIZON).contains(&self.horizon)
            && self.cycles.iter().all(|cycle| (2..=MAX_CYCLE).contains(cycle))
    }

    /// The most steps that can be forecast.
    pub const MAX_HORIZON: usize = 10_000;
}
