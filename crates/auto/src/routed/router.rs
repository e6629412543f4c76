//! Which kind of row each row is.

use serde::{Deserialize, Serialize};
use tabmill_learn::onnx::{DataType, Graph, ValueId};
use tabmill_table::{Features, Rows, Schema};

use crate::forecast::History;
use crate::time::TimeAxis;

/// How a row relates to the training rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RowKind {
    /// It lies within the training period, and is of a known entity.
    LikeTraining,
    /// It lies after the end of training.
    Later,
    /// It is a later row of a series, and lacks the columns that should be known ahead.
    LaterFromHistory,
    /// It is of an entity or a series that training did not have.
    NewEntities,
}

impl RowKind {
    /// Such rows, in plain words.
    pub fn describe(self) -> &'static str {
        match self {
            Self::LikeTraining => "rows like training",
            Self::Later => "later rows",
            Self::LaterFromHistory => "later rows, from history alone",
            Self::NewEntities => "new entities",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Route {
    pub kind: RowKind,
    /// The time since the end of training, or the steps since that of its series; 0 for an earlier row.
    pub distance: f64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TrainingEnd {
    pub axis: TimeAxis,
    pub end: f64,
    /// Whether most rows of the forward folds were of new entities, so that their model suits a row
    /// that is both later and new.
    pub covers_new_entities: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KnownEntities {
    pub feature: usize,
    /// The sorted values of a column of numbers. A category needs none: an unseen level is missing.
    pub values: Option<Vec<f64>>,
}

impl KnownEntities {
    fn contains(&self, value: f64) -> bool {
        !value.is_nan()
            && self.values.as_ref().is_none_or(|values| {
                values.get(values.partition_point(|&known| known < value)) == Some(&value)
            })
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Router {
    pub time: Option<TrainingEnd>,
    pub entity: Option<KnownEntities>,
}

impl Router {
    /// The features that it reads.
    pub fn features(&self) -> impl Iterator<Item = usize> {
        self.time
            .map(|time| time.axis.feature)
            .into_iter()
            .chain(self.entity.as_ref().map(|entity| entity.feature))
    }

    /// The route of a row that has this `value` of each feature.
    pub fn route(&self, value: impl Fn(usize) -> f64) -> Route {
        let distance = self
            .time
            .map_or(0.0, |time| (time.axis.time(value(time.axis.feature)) - time.end).max(0.0));
        let is_new =
            self.entity.as_ref().is_some_and(|entity| !entity.contains(value(entity.feature)));
        let is_later =
            distance > 0.0 && (!is_new || self.time.is_some_and(|time| time.covers_new_entities));
        let kind = match (is_later, is_new) {
            (true, _) => RowKind::Later,
            (_, true) => RowKind::NewEntities,
            _ => RowKind::LikeTraining,
        };
        Route { kind, distance }
    }

    pub fn routes(&self, features: &Features<'_>, rows: &Rows<'_>) -> Vec<Route> {
        let columns = Vec::from_iter(
            self.features().map(|feature| (feature, features.values(feature, rows))),
        );
        let value =
            |feature: usize, row: usize| columns[usize::from(columns[0].0 != feature)].1[row];
        (0..rows.len()).map(|row| self.route(|feature| value(feature, row))).collect()
    }

    /// For an ONNX graph, each kind of row with its condition. A later one overrides an earlier one.
    pub fn export(&self, graph: &Graph, features: &[ValueId]) -> Vec<(RowKind, ValueId)> {
        let mut conditions = Vec::new();
        if let Some(TrainingEnd { axis, end, .. }) = self.time {
            conditions.push((
                RowKind::Later,
                graph.op_scalar("Greater", features[axis.feature], axis.value(end)),
            ));
        }
        if let Some(KnownEntities { feature, values }) = &self.entity {
            let is_new = match values {
                Some(values) => {
                    let matches =
                        graph.op("Equal", &[features[*feature], graph.row_vector(values)]);
                    graph.op_scalar(
                        "Less",
                        graph.reduce_sum(graph.cast(matches, DataType::Double)),
                        0.5,
                    )
                }
                None => graph.op("IsNaN", &[features[*feature]]),
            };
            conditions.push((RowKind::NewEntities, is_new));
        }
        if self.time.is_some_and(|time| time.covers_new_entities) {
            conditions.reverse();
        }
        conditions
    }
}

/// The routes of a forecaster's `rows`.
pub fn series_routes(
    history: &History,
    schema: &Schema,
    features: &Features<'_>,
    rows: &Rows<'_>,
) -> Vec<Route> {
    let columns = Vec::from_iter(schema.features());
    let known_ahead = history.layout.known_ahead.iter();
    let known_ahead = Vec::from_iter(
        known_ahead
            .map(|&feature| (features.values(feature, rows), columns[feature].has_missing())),
    );
    let lacks_columns = |row: usize| {
        known_ahead.iter().any(|(values, may_be_missing)| values[row].is_nan() && !may_be_missing)
            || (!known_ahead.is_empty()
                && known_ahead.iter().all(|(values, _)| values[row].is_nan()))
    };
    let route = |(row, steps): (usize, Option<f64>)| match steps {
        None => Route { kind: RowKind::NewEntities, distance: 0.0 },
        Some(distance @ 1.0..) if lacks_columns(row) => {
            Route { kind: RowKind::LaterFromHistory, distance }
        }
        Some(distance @ 1.0..) => Route { kind: RowKind::Later, distance },
        Some(_) => Route { kind: RowKind::LikeTraining, distance: 0.0 },
    };
    history.steps_ahead(features, rows).into_iter().enumerate().map(route).collect()
}
