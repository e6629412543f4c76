//! Contributions and importances. An interaction is divided equally among its features.

use tabmill_base::memory::zeros;
use tabmill_base::{Context, Result};
use tabmill_learn::parameters::Settings;
use tabmill_learn::{
    Contributions, Explainer, LabelledData, Labels, Points, Target, TermKind, TransparentExplainer,
};
use tabmill_table::{Features, Schema};

use super::term::Location;
use super::{ROWS_PER_TASK, TermModel, table};

/// Each row's sample weight times its exposure.
pub fn exposure_weights(target: &Target, labels: &Labels) -> Vec<f64> {
    let labels = labels.clone().with_scoring_weights(target);
    (0..labels.rows()).map(|row| labels.weight(row) * labels.exposure(target, row)).collect()
}

impl TermModel {
    /// Computes from the training rows each cell's row count, each term's mean, and each feature's
    /// importance, which is the variance of its contribution.
    pub fn measure(
        &mut self,
        data: LabelledData<'_>,
        target: &Target,
        context: &Context<'_>,
    ) -> Result<()> {
        let LabelledData { features, labels } = data;
        let outputs = self.base_scores.len();
        let width = features.width();
        let weights = exposure_weights(target, labels);
        let total: f64 = weights.iter().sum();
        let mut terms_by_feature = vec![Vec::new(); width];
        context.for_each(&mut self.terms, |term, _| {
            for (row, Location { cell, multiplier }) in
                term.locate(features, features.rows()).into_iter().enumerate()
            {
                term.row_counts[cell] += 1;
                let values = &term.values[cell * outputs..];
                term.means
                    .iter_mut()
                    .zip(values)
                    .for_each(|(mean, value)| *mean += weights[row] / total * multiplier * value);
            }
        })?;
        for term in self.terms.iter().filter(|term| !term.is_zero()) {
            term.features().into_iter().for_each(|feature| terms_by_feature[feature].push(term));
        }
        let variances = context.map(terms_by_feature, |terms, _| {
            let mut contributions =
                vec![0.0; if terms.is_empty() { 0 } else { labels.rows() * outputs }];
            for term in terms {
                let fraction = 1.0 / term.features().len() as f64;
                let locations = term.locate(features, features.rows()).into_iter();
                for (Location { cell, multiplier }, row) in
                    locations.zip(contributions.chunks_mut(outputs))
                {
                    term.add(Location { cell, multiplier: fraction * multiplier }, row);
                    for (contribution, mean) in row.iter_mut().zip(&term.means) {
                        *contribution -= fraction * mean;
                    }
                }
            }
            contributions
                .iter()
                .enumerate()
                .map(|(index, contribution)| {
                    weights[index / outputs] / total * contribution * contribution
                })
                .sum::<f64>()
                .min(1e300)
        })?;
        let total_variance = variances.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        self.importance =
            variances.iter().map(|variance| variance / total_variance + 0.0).collect();
        Ok(())
    }
}

impl Explainer for TermModel {
    fn feature_importances(&self) -> Vec<f64> {
        self.importance.clone()
    }

    fn terms(&self, schema: &Schema, target: &Target) -> Vec<Settings> {
        table::term_table(self, schema, target)
    }

    fn base_scores(&self) -> &[f64] {
        &self.base_scores
    }

    fn contributions(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        features.require_values("this model")?;
        let outputs = self.base_scores.len();
        let row_length = self.base_scores.len() * features.width();
        let mut values = zeros(features.len() * row_length, "the contributions")?;
        context.for_each(
            features
                .rows()
                .chunks(ROWS_PER_TASK)
                .zip(values.chunks_mut(ROWS_PER_TASK * row_length)),
            |(rows, values), _| {
                for term in &self.terms {
                    let term_features = term.features();
                    for (Location { cell, multiplier }, row) in
                        term.locate(features, &rows).into_iter().zip(values.chunks_mut(row_length))
                    {
                        for (output, mean) in term.means.iter().enumerate() {
                            let contribution = (multiplier * term.values[cell * outputs + output]
                                - mean)
                                / term_features.len() as f64;
                            term_features.iter().for_each(|feature| {
                                row[feature * outputs + output] += contribution
                            });
                        }
                    }
                }
            },
        )?;
        let base = (0..outputs)
            .map(|output| self.terms.iter().map(|term| term.means[output]).sum())
            .collect();
        Ok(Contributions { base, values })
    }

    fn is_exact(&self) -> bool {
        self.terms.iter().all(|term| term.features().len() < 2)
    }

    fn transparent(&self) -> Option<&dyn TransparentExplainer> {
        Some(self)
    }
}

impl TransparentExplainer for TermModel {
    fn term_kind(&self) -> TermKind {
        self.term_kind
    }

    fn points_scale(&self) -> Option<Points> {
        self.points
    }
}
