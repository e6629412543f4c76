//! A model with one ensemble for rows like those of training, and sub-models for later rows and
//! new entities. A [`router`] sends each row to one of them, which also gives its interval.

mod explain;
mod export;
mod intervals;
mod router;
mod store;
mod uncertainty;

use std::sync::Arc;

pub use router::{KnownEntities, Router, RowKind, TrainingPeriod};
use serde::{Deserialize, Serialize};
use tabmill_base::{Context, Result, Silent};
use tabmill_device::{DeviceHandle, ResourceEstimate};
use tabmill_learn::onnx::{Graph, ValueId};
use tabmill_learn::{Predictor, Stored};
use tabmill_table::{Column, Features, Rows, Schema};
pub use uncertainty::{ForwardErrors, Uncertainty};

use self::router::Route;
use crate::ensemble::total_resources;
use crate::forecast::{History, LagTable, lag_schema};

/// The name that a model file gives as its family.
pub const ROUTED: &str = "routed";

/// What a model file says of a part.
#[derive(Clone, Serialize, Deserialize)]
pub struct PartSettings {
    pub rows: RowKind,
    /// Without it, the part has the intervals of the whole model.
    pub uncertainty: Option<Uncertainty>,
    /// Whether raw scores below zero are raised to it.
    pub is_non_negative: bool,
    /// Set if the predictor reads a lag table: how much its correction of the smoothed forecast counts.
    pub correction_weight: Option<f64>,
}

#[derive(Clone)]
pub struct Part {
    pub settings: PartSettings,
    /// The family of its predictor.
    pub family: &'static str,
    pub predictor: Arc<dyn Predictor>,
}

/// A predictor for each kind of row.
#[derive(Clone)]
pub struct RoutedEnsemble {
    /// The first is for rows like those of training, and for any kind that has no part.
    parts: Vec<Part>,
    router: Router,
    /// The last values of each series, which route the rows of a forecaster.
    history: Option<History>,
    schema: Schema,
}

/// The rows of a batch that one part predicts.
struct PartRows<'a> {
    part: &'a Part,
    /// Among the batch's rows, and among the table's.
    positions: Vec<usize>,
    table_rows: Vec<usize>,
}

impl Part {
    /// The schema of the lag table that it reads, if it does.
    fn lag_schema(
        settings: &PartSettings,
        history: Option<&History>,
        schema: &Schema,
    ) -> Option<Schema> {
        let history = history.filter(|_| settings.correction_weight.is_some())?;
        Some(lag_schema(&history.layout, schema, settings.rows == RowKind::Later))
    }

    fn clip(&self, scores: &mut [f64]) {
        if self.settings.is_non_negative {
            scores.iter_mut().for_each(|score| *score = score.max(0.0));
        }
    }
}

impl RoutedEnsemble {
    pub(crate) fn new(
        parts: Vec<Part>,
        router: Router,
        history: Option<History>,
        schema: &Schema,
    ) -> Self {
        Self { parts, router, history, schema: schema.clone() }
    }

    /// The last values of each series, if it forecasts.
    pub fn history(&self) -> Option<&History> {
        self.history.as_ref()
    }

    /// The same model with a newer `history`.
    #[must_use]
    pub fn with_history(&self, history: History) -> Self {
        let mut parts = self.parts.clone();
        parts
            .iter_mut()
            .for_each(|part| part.settings.is_non_negative &= history.layout.is_non_negative);
        Self { parts, history: Some(history), ..self.clone() }
    }

    /// Whether it has a sub-model for this kind of `rows`.
    pub fn serves(&self, rows: RowKind) -> bool {
        self.parts.iter().any(|part| part.settings.rows == rows)
    }

    /// How many of all rows of `features` are of a `kind`.
    pub fn count_rows(&self, features: &Features<'_>, kind: RowKind) -> usize {
        self.routes(features, features.rows()).iter().filter(|route| route.kind == kind).count()
    }

    fn part_for(&self, kind: RowKind) -> usize {
        self.parts.iter().position(|part| part.settings.rows == kind).unwrap_or(0)
    }

    fn routes(&self, features: &Features<'_>, rows: &Rows<'_>) -> Vec<Route> {
        match &self.history {
            Some(history) => router::series_routes(history, &self.schema, features, rows),
            None => self.router.routes(features, rows),
        }
    }

    /// The parts that have some of these `rows`.
    fn divide(&self, routes: &[Route], rows: &Rows<'_>) -> Vec<PartRows<'_>> {
        let empty = |part| PartRows { part, positions: Vec::new(), table_rows: Vec::new() };
        let mut divided = Vec::from_iter(self.parts.iter().map(empty));
        for (position, (route, row)) in routes.iter().zip(rows.iter()).enumerate() {
            let part_rows = &mut divided[self.part_for(route.kind)];
            part_rows.positions.push(position);
            part_rows.table_rows.push(row);
        }
        divided.retain(|part_rows| !part_rows.positions.is_empty());
        divided
    }

    /// The lag table of some `rows` and its schema, if the `part` reads one.
    fn lags(
        &self,
        part: &Part,
        features: &Features<'_>,
        rows: &Rows<'_>,
        context: &Context<'_>,
    ) -> Result<Option<(LagTable, Schema)>> {
        let schema = Part::lag_schema(&part.settings, self.history(), &self.schema);
        let Some((history, schema)) = self.history().zip(schema) else { return Ok(None) };
        Ok(Some((LagTable::of_future(history, &self.schema, features, rows, context)?, schema)))
    }

    fn part_scores(
        &self,
        part: &Part,
        features: &Features<'_>,
        rows: &Rows<'_>,
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        let mut scores = match self.lags(part, features, rows, context)? {
            Some((table, schema)) => {
                let features = table.features(&schema);
                let corrections =
                    part.predictor.predict(&features, features.rows(), device, context)?;
                let weight = part.settings.correction_weight.unwrap_or(0.0);
                table
                    .baselines
                    .iter()
                    .zip(corrections)
                    .map(|(baseline, correction)| baseline.corrected(weight * correction))
                    .collect()
            }
            None => part.predictor.predict(features, rows, device, context)?,
        };
        part.clip(&mut scores);
        Ok(scores)
    }
}

impl Predictor for RoutedEnsemble {
    fn load_external_models(&self) -> Result<()> {
        self.parts.iter().try_for_each(|part| part.predictor.load_external_models())
    }

    fn predict(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        features.require_values("this model")?;
        let outputs = self.parts[0].predictor.base_scores().len();
        let mut scores = vec![0.0; rows.len() * outputs];
        for PartRows { part, positions, table_rows } in
            self.divide(&self.routes(features, rows), rows)
        {
            let part_rows =
                if positions.len() == rows.len() { rows.clone() } else { Rows::List(&table_rows) };
            let part_scores = self.part_scores(part, features, &part_rows, device, context)?;
            for (position, row_scores) in positions.iter().zip(part_scores.chunks(outputs)) {
                scores[position * outputs..][..outputs].copy_from_slice(row_scores);
            }
        }
        Ok(scores)
    }

    fn estimate_resources(&self, features: &Features<'_>) -> ResourceEstimate {
        total_resources(self.parts.iter().map(|part| part.predictor.estimate_resources(features)))
    }

    fn predict_row(&self, row: &[f64], scores: &mut [f64]) {
        if self.history.is_some() {
            let columns = Vec::from_iter(row.iter().map(|&value| Column::numbers("", vec![value])));
            let features = Features::from_columns_of_numbers(&columns, 1);
            let predicted = Context::new(Some(1), &Silent).and_then(|context| {
                self.predict(&features, features.rows(), &DeviceHandle::default(), &context)
            });
            return scores.copy_from_slice(&predicted.unwrap_or_else(|error| error.unwind()));
        }
        let part = &self.parts[self.part_for(self.router.route(|feature| row[feature]).kind)];
        part.predictor.predict_row(row, scores);
        part.clip(scores);
    }

    fn store(&self) -> Stored {
        store::store(self)
    }

    fn export(&self, graph: &Graph, features: &[ValueId]) -> Option<ValueId> {
        self.export_scores(graph, features)
    }

    fn member_families(&self) -> Vec<&'static str> {
        self.parts
            .iter()
            .flat_map(|part| part.predictor.member_families().into_iter().chain([part.family]))
            .collect()
    }
}
