//! A damped trend beyond the end of training, which trees cannot learn.

use serde::{Deserialize, Serialize};
use tabmill_base::math::exp;
use tabmill_learn::onnx::{Graph, ValueId};
use tabmill_table::{Features, Rows};

use super::axis::TimeAxis;

/// A level at the end of training, and how far it moves in all time to come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extrapolation {
    pub level: f64,
    pub total_change: f64,
}

/// What is added to a model's raw scores of later rows, or the logarithm of a factor on them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trend {
    pub axis: TimeAxis,
    /// The last time of training.
    pub end: f64,
    /// The time in which the slope falls by a factor of e.
    pub damping_time: f64,
    pub is_multiplicative: bool,
    /// That of all rows together, and of a group that training did not have.
    pub common: Extrapolation,
    /// The feature whose values have trends of their own, if there is one.
    pub group: Option<usize>,
    /// Those values, sorted.
    pub keys: Vec<f64>,
    pub by_key: Vec<Extrapolation>,
}

impl Trend {
    pub fn is_valid(&self, width: usize) -> bool {
        self.axis.feature < width
            && self.group.is_none_or(|group| group < width)
            && self.keys.len() == self.by_key.len()
    }

    /// Its value for a row that has these values of the time's column and of the group's.
    pub fn at(&self, time_value: f64, key: f64) -> f64 {
        let position = self.keys.binary_search_by(|known| known.total_cmp(&key));
        let Extrapolation { level, total_change } =
            position.map_or(self.common, |position| self.by_key[position]);
        let distance = (self.axis.time(time_value) - self.end).max(0.0);
        level + total_change * (1.0 - exp(-distance / self.damping_time))
    }

    pub fn at_row(&self, row: &[f64]) -> f64 {
        self.at(row[self.axis.feature], self.group.map_or(f64::NAN, |group| row[group]))
    }

    /// Its value for each of `rows`.
    pub fn values(&self, features: &Features<'_>, rows: &Rows<'_>) -> Vec<f64> {
        let keys =
            self.group.map_or(vec![f64::NAN; rows.len()], |group| features.values(group, rows));
        let times = features.values(self.axis.feature, rows);
        times.into_iter().zip(keys).map(|(time, key)| self.at(time, key)).collect()
    }

    /// For each of `rows`, how far it has moved since the end of training.
    pub fn changes(&self, features: &Features<'_>, rows: &Rows<'_>) -> Vec<f64> {
        let level_only = |line: &Extrapolation| Extrapolation { total_change: 0.0, ..*line };
        let levels = Self {
            common: level_only(&self.common),
            by_key: self.by_key.iter().map(level_only).collect(),
            ..self.clone()
        };
        self.values(features, rows)
            .into_iter()
            .zip(levels.values(features, rows))
            .map(|(value, level)| value - level)
            .collect()
    }

    /// A raw `score` with a `value` of the trend put back.
    pub fn restore(&self, score: f64, value: f64) -> f64 {
        if self.is_multiplicative { score * exp(value) } else { score + value }
    }

    /// Puts the trend back into the row-major `scores` of `rows`.
    pub fn restore_all(&self, scores: &mut [f64], features: &Features<'_>, rows: &Rows<'_>) {
        let outputs = (scores.len() / rows.len().max(1)).max(1);
        for (scores, value) in scores.chunks_mut(outputs).zip(self.values(features, rows)) {
            scores.iter_mut().for_each(|score| *score = self.restore(*score, value));
        }
    }

    /// One `part` of each row's extrapolation, in an ONNX graph.
    fn export_part(
        &self,
        graph: &Graph,
        features: &[ValueId],
        part: fn(&Extrapolation) -> f64,
    ) -> ValueId {
        let Some(group) = self.group else { return graph.scalar(part(&self.common)) };
        let table = Vec::from_iter(self.by_key.iter().chain([&self.common]).map(part));
        graph.look_up(&table, 1, graph.position_among(features[group], &self.keys))
    }

    /// [`Self::changes`] in an ONNX graph.
    pub fn export_changes(&self, graph: &Graph, features: &[ValueId]) -> ValueId {
        let time = graph.fill_missing(self.axis.export(graph, features), self.end);
        let distance = graph.clip(graph.op_scalar("Sub", time, self.end), 0.0, f64::MAX);
        let left = graph.op("Exp", &[graph.op_scalar("Div", distance, -self.damping_time)]);
        let done = graph.op("Sub", &[graph.scalar(1.0), left]);
        graph.op("Mul", &[done, self.export_part(graph, features, |line| line.total_change)])
    }

    /// [`Self::restore_all`] in an ONNX graph.
    pub fn export(&self, graph: &Graph, features: &[ValueId], scores: ValueId) -> ValueId {
        let level = self.export_part(graph, features, |line| line.level);
        let value = graph.op("Add", &[self.export_changes(graph, features), level]);
        match self.is_multiplicative {
            true => graph.op("Mul", &[scores, graph.op("Exp", &[value])]),
            false => graph.op("Add", &[scores, value]),
        }
    }
}
