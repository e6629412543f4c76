//! Which kind of row each row is.

use serde::{Deserialize, Serialize};
use tabmill_table::{Features, Rows, Schema};

use super::Uncertainty;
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
    /// The time outside the training period, or the steps since the end of its series; else 0.
    pub distance: f64,
    /// Whether its entity is new, as that of a later row may be too.
    pub is_new: bool,
    pub is_time_missing: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TrainingPeriod {
    pub axis: TimeAxis,
    pub start: f64,
    pub end: f64,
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
    pub time: Option<TrainingPeriod>,
    pub entity: Option<KnownEntities>,
    /// The errors on rows whose time is missing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing_time: Option<Uncertainty>,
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
        let [before, after] = self.time.map_or([0.0; 2], |period| {
            let time = period.axis.time(value(period.axis.feature));
            // A row with no time may lie anywhere, so it counts as a whole period away.
            let before =
                if time.is_nan() { period.end - period.start } else { period.start - time };
            [before.max(0.0), (time - period.end).max(0.0)]
        });
        let is_new =
            self.entity.as_ref().is_some_and(|entity| !entity.contains(value(entity.feature)));
        let kind = match (after > 0.0, is_new) {
            (true, _) => RowKind::Later,
            (_, true) => RowKind::NewEntities,
            _ => RowKind::LikeTraining,
        };
        let is_time_missing = self.time.is_some_and(|period| value(period.axis.feature).is_nan());
        Route { kind, distance: before.max(after), is_new, is_time_missing }
    }

    pub fn routes(&self, features: &Features<'_>, rows: &Rows<'_>) -> Vec<Route> {
        let columns = Vec::from_iter(
            self.features().map(|feature| (feature, features.values(feature, rows))),
        );
        let value =
            |feature: usize, row: usize| columns[usize::from(columns[0].0 != feature)].1[row];
        (0..rows.len()).map(|row| self.route(|feature| value(feature, row))).collect()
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
    let route = |(row, steps): (usize, Option<f64>)| {
        let kind = match steps {
            None => RowKind::NewEntities,
            Some(1.0..) if lacks_columns(row) => RowKind::LaterFromHistory,
            Some(1.0..) => RowKind::Later,
            Some(_) => RowKind::LikeTraining,
        };
        let distance = steps.unwrap_or(0.0).max(0.0);
        Route { kind, distance, is_new: steps.is_none(), is_time_missing: false }
    };
    history.steps_ahead(features, rows).into_iter().enumerate().map(route).collect()
}
