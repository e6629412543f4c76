//! Routing in an ONNX graph. Every part scores every row, and the row's route selects one.

use std::any::Any;

use tabmill_learn::onnx::{DataType, Graph, ValueId};
use tabmill_learn::{Target, normal_critical_value};

use super::intervals::SLOPE_UNCERTAINTY;
use super::{KnownEntities, Part, RoutedEnsemble, Router, RowKind, TrainingPeriod, Uncertainty};
use crate::ensemble::Ensemble;

/// Each row's [`Route`](super::Route). A condition that can never hold is `None`.
struct Routes {
    distance: ValueId,
    is_later: Option<ValueId>,
    is_new: Option<ValueId>,
    is_outside_period: Option<ValueId>,
    is_time_missing: Option<ValueId>,
}

impl Router {
    /// [`Self::route`] in an ONNX graph.
    fn export(&self, graph: &Graph, features: &[ValueId]) -> Routes {
        let is_new = self.entity.as_ref().map(|KnownEntities { feature, values }| match values {
            Some(values) => {
                let position = graph.position_among(features[*feature], values);
                let position = graph.cast(position, DataType::Double);
                graph.op_scalar("GreaterOrEqual", position, values.len() as f64)
            }
            None => graph.op("IsNaN", &[features[*feature]]),
        });
        let mut routes = Routes {
            distance: graph.scalar(0.0),
            is_later: None,
            is_new,
            is_outside_period: None,
            is_time_missing: None,
        };
        if let Some(TrainingPeriod { axis, start, end }) = self.time {
            let time = axis.export(graph, features);
            let is_later = graph.op_scalar("Greater", time, end);
            let before = graph.op("Sub", &[graph.scalar(start), time]);
            let before = graph.clip(graph.fill_missing(before, end - start), 0.0, f64::MAX);
            routes.distance =
                graph.op("Where", &[is_later, graph.op_scalar("Sub", time, end), before]);
            routes.is_later = Some(is_later);
            routes.is_outside_period = Some(graph.op_scalar("Greater", routes.distance, 0.0));
            routes.is_time_missing = Some(graph.op("IsNaN", &[features[axis.feature]]));
        }
        routes
    }
}

impl Part {
    fn export_clip(&self, graph: &Graph, values: ValueId) -> ValueId {
        if self.settings.is_non_negative { graph.clip(values, 0.0, f64::MAX) } else { values }
    }
}

impl RoutedEnsemble {
    /// For each row, the values that `export` gives for its part.
    fn select(
        &self,
        graph: &Graph,
        routes: &Routes,
        export: impl Fn(&Part) -> Option<Vec<ValueId>>,
    ) -> Option<Vec<ValueId>> {
        let by_part: Vec<_> = self.parts.iter().map(export).collect::<Option<_>>()?;
        let mut selected = by_part[0].clone();
        // A row that is both new and later counts as later.
        for (kind, condition) in
            [(RowKind::NewEntities, routes.is_new), (RowKind::Later, routes.is_later)]
        {
            let Some(condition) = condition else { continue };
            for (value, &of_part) in selected.iter_mut().zip(&by_part[self.part_for(kind)]) {
                *value = graph.op("Where", &[condition, of_part, *value]);
            }
        }
        Some(selected)
    }

    /// The raw scores. `None` for a forecaster.
    pub(super) fn export_scores(&self, graph: &Graph, features: &[ValueId]) -> Option<ValueId> {
        self.history.is_none().then_some(())?;
        let scores = |part: &Part| {
            Some(vec![part.export_clip(graph, part.predictor.export(graph, features)?)])
        };
        self.select(graph, &self.router.export(graph, features), scores)?.pop()
    }

    /// [`Self::replace_intervals`] in an ONNX graph, from the point `predictions` of each target.
    /// `None` if a part needs the `ends` of the whole model, and there are none.
    pub fn export_intervals(
        &self,
        graph: &Graph,
        features: &[ValueId],
        target: &Target,
        predictions: &[ValueId],
        ends: Option<&[ValueId]>,
        level: f64,
    ) -> Option<Vec<ValueId>> {
        let routes = self.router.export(graph, features);
        let intervals = |uncertainty: &Uncertainty| {
            uncertainty.export_intervals(graph, target, predictions, routes.distance, level)
        };
        let floor = if target.tweedie().is_some() { 0.0 } else { f64::MIN };
        let widen = |ends: &mut [ValueId], applies: ValueId, margin: &dyn Fn(usize) -> ValueId| {
            for (cell, end) in ends.iter_mut().enumerate() {
                let centre = predictions[cell / 2];
                let (outwards, ordered) = match cell % 2 {
                    0 => ("Sub", [centre, *end]),
                    _ => ("Add", [*end, centre]),
                };
                let known = graph.clip(graph.op("Sub", &ordered), 0.0, f64::MAX);
                let squares = [known, margin(cell)].map(|side| graph.op("Mul", &[side, side]));
                let total = graph.op("Sqrt", &[graph.op("Add", &squares)]);
                let wider = graph.clip(graph.op(outwards, &[centre, total]), floor, f64::MAX);
                *end = graph.op("Where", &[applies, wider, *end]);
            }
        };
        self.select(graph, &routes, |part| {
            let own = part.settings.uncertainty.as_ref().map(intervals);
            let mut ends = own.or_else(|| ends.map(<[_]>::to_vec))?;
            let is_later = part.settings.rows == RowKind::Later;
            let other = match is_later {
                true => self.uncertainty(RowKind::NewEntities).zip(routes.is_new),
                false => self.uncertainty(RowKind::Later).zip(routes.is_outside_period),
            };
            let missing_time = self.router.missing_time.as_ref().zip(routes.is_time_missing);
            for (uncertainty, applies) in other.into_iter().chain(missing_time) {
                let other_ends = intervals(uncertainty);
                widen(&mut ends, applies, &|cell| {
                    graph.op("Sub", &[other_ends[cell], predictions[cell / 2]])
                });
            }
            let ensemble = (&*part.predictor as &dyn Any).downcast_ref::<Ensemble>();
            let is_log_link = target.tweedie().is_some();
            if let Some(extrapolated) = ensemble.filter(|_| is_later).and_then(|ensemble| {
                ensemble.export_extrapolated(graph, features, predictions[0], is_log_link)
            }) {
                let applies = graph.op("Not", &[graph.op_scalar("Equal", extrapolated, 0.0)]);
                let factor = SLOPE_UNCERTAINTY * normal_critical_value(level);
                widen(&mut ends, applies, &|_| graph.op_scalar("Mul", extrapolated, factor));
            }
            Some(ends.into_iter().map(|end| part.export_clip(graph, end)).collect())
        })
    }
}
