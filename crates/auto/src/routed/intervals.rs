//! The intervals and label sets of rows that are not like those of training.

use std::any::Any;

use tabmill_base::{Context, Result};
use tabmill_learn::{Target, normal_critical_value};
use tabmill_table::{Features, Rows};

use super::uncertainty::point_predictions;
use super::{PartRows, RoutedEnsemble, RowKind, Uncertainty};
use crate::ensemble::Ensemble;
use crate::ensemble::selection::select_rows;

/// A slope that held in every tested period can still change. This is its relative standard deviation.
pub(super) const SLOPE_UNCERTAINTY: f64 = 0.5;

impl RoutedEnsemble {
    /// Replaces the `ends` of the intervals of each row whose part has its own.
    pub fn replace_intervals(
        &self,
        ends: &mut [f64],
        features: &Features<'_>,
        target: &Target,
        responses: &[f64],
        level: f64,
        context: &Context<'_>,
    ) -> Result<()> {
        let routes = self.routes(features, features.rows());
        let width = 2 * target.names.len();
        for PartRows { part, positions, table_rows } in self.divide(&routes, features.rows()) {
            let rows = &Rows::List(&table_rows);
            let responses = select_rows(responses, target.response_count(), &positions);
            let predictions = point_predictions(target, &responses);
            let routes = Vec::from_iter(positions.iter().map(|&position| routes[position]));
            let distances = Vec::from_iter(routes.iter().map(|route| route.distance));
            let scales = match self.lags(part, features, rows, context)? {
                Some((table, _)) => table
                    .baselines
                    .iter()
                    .zip(&predictions)
                    .map(|(baseline, &forecast)| baseline.error_scale(forecast))
                    .collect(),
                None => vec![1.0; positions.len()],
            };
            let intervals = |uncertainty: &Uncertainty| {
                uncertainty.intervals(target, &responses, &distances, &scales, level)
            };
            let mut part_ends = part
                .settings
                .uncertainty
                .as_ref()
                .map_or_else(|| select_rows(ends, width, &positions), intervals);

            // Further sources of error are independent, so their margins add as squares.
            let floor = if target.tweedie().is_some() { 0.0 } else { f64::MIN };
            let centre = |cell: usize| {
                responses
                    [cell / width * target.response_count() + target.point_output(cell % width / 2)]
            };
            let mut widen = |cell: usize, margin: f64| {
                let side = if cell.is_multiple_of(2) { -1.0 } else { 1.0 };
                let known = (side * (part_ends[cell] - centre(cell))).max(0.0);
                part_ends[cell] = (centre(cell) + side * libm::hypot(known, margin)).max(floor);
            };
            let cells = |applies: &dyn Fn(usize) -> bool| {
                Vec::from_iter((0..positions.len() * width).filter(|cell| applies(cell / width)))
            };
            // A later row may be of a new entity, and any other may lie before the training period.
            let is_later = part.settings.rows == RowKind::Later;
            let (other, other_cells) = match is_later {
                true => (RowKind::NewEntities, cells(&|row| routes[row].is_new)),
                false => (
                    RowKind::Later,
                    cells(&|row| self.history.is_none() && routes[row].distance > 0.0),
                ),
            };
            let further = [
                (self.uncertainty(other), other_cells),
                (self.router.missing_time.as_ref(), cells(&|row| routes[row].is_time_missing)),
            ];
            for (uncertainty, other_cells) in further {
                let Some(uncertainty) = uncertainty.filter(|_| !other_cells.is_empty()) else {
                    continue;
                };
                let other_ends = intervals(uncertainty);
                other_cells
                    .into_iter()
                    .for_each(|cell| widen(cell, other_ends[cell] - centre(cell)));
            }
            if let Some(ensemble) = (&*part.predictor as &dyn Any)
                .downcast_ref::<Ensemble>()
                .filter(|_| is_later && self.history.is_none())
            {
                let extrapolated =
                    ensemble.extrapolated(features, rows, &predictions, target.tweedie().is_some());
                let factor = SLOPE_UNCERTAINTY * normal_critical_value(level);
                cells(&|row| extrapolated[row] != 0.0)
                    .into_iter()
                    .for_each(|cell| widen(cell, factor * extrapolated[cell / width]));
            }
            part.clip(&mut part_ends);
            for (position, row_ends) in positions.iter().zip(part_ends.chunks(width)) {
                ends[position * width..][..width].copy_from_slice(row_ends);
            }
        }
        Ok(())
    }

    pub(super) fn uncertainty(&self, kind: RowKind) -> Option<&Uncertainty> {
        self.parts[self.part_for(kind)].settings.uncertainty.as_ref()
    }

    /// The same for label `sets` of so many `classes`.
    pub fn replace_sets(
        &self,
        sets: &mut [bool],
        features: &Features<'_>,
        classes: usize,
        responses: &[f64],
        level: f64,
    ) {
        let routes = self.routes(features, features.rows());
        let [like_training, later, new, missing_time] = [
            self.uncertainty(RowKind::LikeTraining),
            self.uncertainty(RowKind::Later),
            self.uncertainty(RowKind::NewEntities),
            self.router.missing_time.as_ref(),
        ]
        .map(|uncertainty| Some(uncertainty?.conformal.sets(classes, responses, level)));
        for (cell, is_in_set) in sets.iter_mut().enumerate() {
            let route = routes[cell / classes];
            let applying = [
                (&like_training, true),
                (&later, route.distance > 0.0),
                (&new, route.is_new),
                (&missing_time, route.is_time_missing),
            ];
            let memberships = applying
                .into_iter()
                .filter_map(|(sets, applies)| Some(sets.as_ref().filter(|_| applies)?[cell]));
            *is_in_set = memberships.reduce(|a, b| a || b).unwrap_or(*is_in_set);
        }
    }
}
