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
const SLOPE_UNCERTAINTY: f64 = 0.5;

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
        let later = self.parts[self.part_for(RowKind::Later)].settings.uncertainty.as_ref();
        for PartRows { part, positions, table_rows } in self.divide(&routes, features.rows()) {
            let Some(uncertainty) = &part.settings.uncertainty else { continue };
            let responses = select_rows(responses, target.response_count(), &positions);
            let distances =
                Vec::from_iter(positions.iter().map(|&position| routes[position].distance));
            let scales = match self.lags(part, features, &Rows::List(&table_rows), context)? {
                Some((table, _)) => table.baselines.iter().map(|baseline| baseline.scale).collect(),
                None => vec![1.0; positions.len()],
            };
            let intervals = |uncertainty: &Uncertainty| {
                uncertainty.intervals(target, &responses, &distances, &scales, level)
            };
            let mut part_ends = intervals(uncertainty);
            // A new entity's row may be later too.
            if let Some(later) = later.filter(|_| part.settings.rows == RowKind::NewEntities) {
                let pairs = part_ends
                    .chunks_mut(2)
                    .zip(intervals(later).as_chunks().0.to_vec())
                    .enumerate();
                for (_, (pair, [lower, upper])) in
                    pairs.filter(|(pair, _)| distances[2 * pair / width] > 0.0)
                {
                    pair.copy_from_slice(&[pair[0].min(lower), pair[1].max(upper)]);
                }
            }
            if let Some(ensemble) = (&*part.predictor as &dyn Any)
                .downcast_ref::<Ensemble>()
                .filter(|_| self.history.is_none() && width == 2)
            {
                let predictions = point_predictions(target, &responses);
                let is_log_link = target.tweedie().is_some();
                let extrapolated = ensemble.extrapolated(
                    features,
                    &Rows::List(&table_rows),
                    &predictions,
                    is_log_link,
                );
                let factor = SLOPE_UNCERTAINTY * normal_critical_value(level);
                for ((ends, prediction), extrapolated) in
                    part_ends.chunks_mut(2).zip(predictions).zip(extrapolated)
                {
                    let widened = |margin: f64| {
                        (margin.max(0.0).powi(2) + (factor * extrapolated).powi(2)).sqrt()
                    };
                    let floor = if is_log_link { 0.0 } else { f64::MIN };
                    if extrapolated != 0.0 {
                        ends[0] = (prediction - widened(prediction - ends[0])).max(floor);
                        ends[1] = prediction + widened(ends[1] - prediction);
                    }
                }
            }
            part.clip(&mut part_ends);
            for (position, row_ends) in positions.iter().zip(part_ends.chunks(width)) {
                ends[position * width..][..width].copy_from_slice(row_ends);
            }
        }
        Ok(())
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
        for PartRows { part, positions, .. } in
            self.divide(&self.routes(features, features.rows()), features.rows())
        {
            let Some(uncertainty) = &part.settings.uncertainty else { continue };
            let part_sets = uncertainty.conformal.sets(
                classes,
                &select_rows(responses, classes, &positions),
                level,
            );
            for (position, set) in positions.iter().zip(part_sets.chunks(classes)) {
                sets[position * classes..][..classes].copy_from_slice(set);
            }
        }
    }
}
