//! Explains each row by the part that predicts it, from the base scores of the first part.

use tabmill_base::memory::zeros;
use tabmill_base::{Context, Result};
use tabmill_device::DeviceHandle;
use tabmill_learn::parameters::{Settings, json};
use tabmill_learn::{Contributions, Explainer, Target, settings};
use tabmill_table::{Features, Rows, Schema};

use super::{Part, PartRows, RoutedEnsemble, RowKind};
use crate::ensemble::ENSEMBLE;

impl RoutedEnsemble {
    /// The feature that makes a row one of this `kind`.
    fn routing_feature(&self, kind: RowKind) -> usize {
        let (time, entity) = match &self.history {
            Some(history) => {
                (Some(history.layout.axis.feature), history.layout.keys.first().copied())
            }
            None => (
                self.router.time.map(|time| time.axis.feature),
                self.router.entity.as_ref().map(|entity| entity.feature),
            ),
        };
        if kind == RowKind::NewEntities { entity } else { time }.unwrap_or(0)
    }

    /// The contributions of the table's features in one `part`. A series' difference from the `overall`
    /// level counts for its keys, and other lags are left out.
    fn part_contributions(
        &self,
        part: &Part,
        overall: f64,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        let Some((table, schema)) = self.lags(part, features, features.rows(), context)? else {
            return part.predictor.contributions(features, context);
        };
        let Contributions { base, values } =
            part.predictor.contributions(&table.features(&schema), context)?;
        let weight = part.settings.correction_weight.unwrap_or(0.0);
        let keys = self.history.iter().flat_map(|history| &history.layout.keys);
        let mut scaled = Vec::new();
        for (values, baseline) in values.chunks(schema.columns.len()).zip(&table.baselines) {
            let correction = base[0] + values.iter().sum::<f64>();
            let correction = if correction.abs() < 1e-9 { 1e-9 } else { correction };
            let slope = (baseline.corrected(weight * correction) - baseline.forecast) / correction;
            let mut row =
                Vec::from_iter(values[..features.width()].iter().map(|value| slope * value));
            keys.clone().for_each(|&key| {
                row[key] += (baseline.level - overall) / keys.clone().count() as f64
            });
            scaled.extend(row);
        }
        Ok(Contributions { base, values: scaled })
    }
}

impl Explainer for RoutedEnsemble {
    fn feature_importances(&self) -> Vec<f64> {
        self.parts[0].predictor.feature_importances()
    }

    fn terms(&self, schema: &Schema, target: &Target) -> Vec<Settings> {
        let part_terms = |part: &Part| {
            let mut terms = match part.family {
                ENSEMBLE => part.predictor.terms(schema, target),
                family => vec![settings!("family": family, "weight": 1.0, "made_columns": 0)],
            };
            terms
                .iter_mut()
                .for_each(|term| drop(term.insert("rows".to_owned(), json!(part.settings.rows))));
            terms
        };
        self.parts.iter().flat_map(part_terms).collect()
    }

    fn base_scores(&self) -> &[f64] {
        self.parts[0].predictor.base_scores()
    }

    fn contributions(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        let outputs = self.base_scores().len();
        let row_width = features.width() * outputs;
        // The base is the same for any rows, so one serves.
        let first_row = features.select(features.rows().slice(0..features.len().min(1)));
        let base = self.parts[0].predictor.contributions(&first_row, context)?.base;
        let mut values = zeros(features.len() * row_width, "the contributions")?;
        let routes = self.routes(features, features.rows());
        for PartRows { part, positions, table_rows } in self.divide(&routes, features.rows()) {
            let features = &features.select(Rows::List(&table_rows));
            let mut part_values = self.part_contributions(part, base[0], features, context)?.values;
            if part.settings.rows != RowKind::LikeTraining {
                // The other base, and the rest of a series' history, count for the time or the entity.
                let scores = self.part_scores(
                    part,
                    features,
                    features.rows(),
                    &DeviceHandle::default(),
                    context,
                )?;
                let feature = self.routing_feature(part.settings.rows);
                for (values, scores) in
                    part_values.chunks_mut(row_width).zip(scores.chunks(outputs))
                {
                    for output in 0..outputs {
                        let explained: f64 = values[output..].iter().step_by(outputs).sum();
                        values[feature * outputs + output] +=
                            scores[output] - base[output] - explained;
                    }
                }
            }
            for (position, row_values) in positions.iter().zip(part_values.chunks(row_width)) {
                values[position * row_width..][..row_width].copy_from_slice(row_values);
            }
        }
        Ok(Contributions { base, values })
    }

    fn is_exact(&self) -> bool {
        self.parts.len() == 1 && self.parts[0].predictor.is_exact()
    }
}
