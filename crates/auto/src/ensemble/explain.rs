//! Combines the members' importances and contributions, in terms of the original features.
//!
//! Each column of a member has two source features, which get half of its credit each. For most
//! columns the two are the same feature.

use tabmill_base::memory::zeros;
use tabmill_base::{Context, Result};
use tabmill_learn::parameters::{Settings, json};
use tabmill_learn::{Contributions, Explainer, Target};
use tabmill_table::{Features, Rows, Schema};

use super::{Ensemble, Link};
use crate::time::Trend;

/// Limits memory: a member's contributions are computed for this many rows times columns at a time.
const CELLS_PER_CHUNK: usize = 1 << 22;

impl Explainer for Ensemble {
    fn feature_importances(&self) -> Vec<f64> {
        let mut importances = vec![0.0; self.width];
        for (member, sources) in self.members.iter().zip(&self.source_features) {
            for (importance, sources) in
                member.predictor.feature_importances().into_iter().zip(sources)
            {
                sources
                    .iter()
                    .for_each(|&feature| importances[feature] += member.weight * importance / 2.0);
            }
        }
        let total = importances.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        importances.iter().map(|importance| importance / total).collect()
    }

    fn terms(&self, _: &Schema, _: &Target) -> Vec<Settings> {
        let term = |member: &super::Member| {
            let fields = [
                ("family", json!(member.family.name())),
                ("weight", json!(member.weight)),
                ("made_columns", json!(member.feature_set.added_columns())),
            ];
            fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
        };
        self.members.iter().map(term).collect()
    }

    fn base_scores(&self) -> &[f64] {
        &self.offsets
    }

    fn contributions(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        let outputs = self.offsets.len();
        let mut base = self.offsets.clone();
        let mut values = zeros(features.len() * self.width * outputs, "the contributions")?;
        for (index, (member, sources)) in self.members.iter().zip(&self.source_features).enumerate()
        {
            let member_columns =
                member.feature_set.transform(features, features.rows(), context)?;
            let link = self.links[index];
            let member_features = member_columns.features();
            let mut sums = values.chunks_mut(self.width * outputs);
            for (chunk, rows) in features
                .rows()
                .chunks(CELLS_PER_CHUNK.div_ceil(sources.len() * outputs))
                .enumerate()
            {
                let mut contributions = member
                    .predictor
                    .contributions(&member_features.select(rows.clone()), context)?;
                let mut trend_parts = Vec::new().into_iter();
                if let Some(trend) = &member.trend {
                    trend_parts =
                        restore_trend(trend, &mut contributions, features, &rows).into_iter();
                }
                if chunk == 0 {
                    self.accumulate(index, &contributions.base, &mut base);
                }
                for (row_values, sums) in
                    contributions.values.chunks(sources.len() * outputs).zip(&mut sums)
                {
                    for output in 0..outputs {
                        for (feature, part) in trend_parts.next().into_iter().flatten() {
                            sums[feature * outputs + output] += member.weight * part;
                        }
                        let column_values = row_values[output..].iter().step_by(outputs);
                        let factor = member.weight
                            * secant_slope(
                                link,
                                contributions.base[output],
                                column_values.clone().sum(),
                            )
                            / 2.0;
                        for (value, sources) in column_values.zip(sources) {
                            sources.iter().for_each(|feature| {
                                sums[feature * outputs + output] += factor * value
                            });
                        }
                    }
                }
            }
        }
        Ok(Contributions { base, values })
    }

    fn is_exact(&self) -> bool {
        let members = self.members.iter().zip(&self.links);
        members.into_iter().all(|(member, &link)| {
            member.predictor.is_exact()
                && link == Link::Identity
                && member.trend.is_none()
                && member.feature_set.added_columns() == 0
        })
    }
}

/// Puts a trend back into a member's `contributions` to some `rows`. For each row and output, returns
/// the trend's own parts: that of the time, and that of the group.
fn restore_trend(
    trend: &Trend,
    contributions: &mut Contributions,
    features: &Features<'_>,
    rows: &Rows<'_>,
) -> Vec<[(usize, f64); 2]> {
    let Contributions { base, values } = contributions;
    let time = trend.axis.feature;
    let row_width = values.len() / rows.len();
    let common = features.values(time, rows).into_iter().map(|time| trend.at(time, f64::NAN));
    let mut parts = Vec::new();
    for ((values, full), common) in
        values.chunks_mut(row_width).zip(trend.values(features, rows)).zip(common)
    {
        let factor = trend.restore(1.0, full) - trend.restore(0.0, full);
        values.iter_mut().for_each(|value| *value *= factor);
        parts.extend(base.iter().map(|&base| {
            let [at_end, common, full] =
                [trend.common.level, common, full].map(|value| trend.restore(base, value));
            [(time, common - at_end), (trend.group.unwrap_or(time), full - common)]
        }));
    }
    base.iter_mut().for_each(|base| *base = trend.restore(*base, trend.common.level));
    parts
}

/// The slope of the link's secant from `base` to `base + change`. Scaling a member's contributions
/// by it makes them add up on the ensemble's scale.
fn secant_slope(link: Link, base: f64, change: f64) -> f64 {
    let change = if change.abs() < 1e-9 { 1e-9 } else { change };
    if link == Link::Identity {
        1.0
    } else {
        (link.apply(base + change) - link.apply(base)) / change
    }
}
