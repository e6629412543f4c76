//! The mean prediction as one column is set to each of some values in all rows.

use serde::Serialize;
use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Context, Error, Note, Observer, Result, catch_panic};
use tabmill_device::Seat;
use tabmill_table::read::Wanted;
use tabmill_table::spelling::iso_time;
use tabmill_table::{ColumnSchema, Computed, Label, Role, Rows, Storage};

use crate::{Input, Model, PredictOptions};

const MOST_ROWS: usize = 10_000;

/// Which features to run through, and how finely.
#[derive(Clone, Copy)]
pub(crate) struct Sweep<'a> {
    pub features: &'a [usize],
    pub points: usize,
    pub most_rows: usize,
}

/// From [`Model::partial_dependence`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Dependence {
    /// The numbers, times or levels that the column was set to.
    pub values: Vec<Label>,
    /// For each of them, the mean of each of [`Model::responses`].
    pub responses: Vec<f64>,
    /// As for predictions.
    pub notes: Vec<Note>,
    /// The values as numbers.
    #[serde(skip)]
    pub(crate) grid: Vec<f64>,
}

impl Model {
    /// Averages over a table's rows, or a sample of 10,000, at up to so many `points`: the
    /// column's quantiles there, or its most common levels in training.
    ///
    /// # Errors
    /// As for [`Self::predict_with`], and if `column` is not a feature.
    pub fn partial_dependence(
        &self,
        input: Input<'_>,
        column: &str,
        points: usize,
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<Dependence> {
        let respelled = self.encoder.respelled(std::iter::once(column));
        let column = respelled.keys().next().copied().unwrap_or(column);
        let (feature, schema) =
            self.schema().features().enumerate().find(|own| own.1.name == column).ok_or_else(
                || {
                    let cure = suggestion(column, self.schema().features().map(|own| &own.name));
                    Error::parameter(format!("the model has no feature {}. {cure}", quoted(column)))
                },
            )?;
        if points < 2 {
            return Err(Error::parameter(format!(
                "the number of points is {points}. Give 2 or more"
            )));
        }
        catch_panic(|| {
            if schema.role == Role::Text {
                return Err(Error::parameter(format!(
                    "column {} is text, which has no values to run through. Explain some rows instead",
                    quoted(column)
                )));
            }
            let sweep = Sweep { features: &[feature], points, most_rows: MOST_ROWS };
            self.dependences(input, sweep, options, observer)?.remove(0).ok_or_else(|| {
                input.blame(Error::data(format!(
                    "column {} has no values here. Give rows that have some",
                    quoted(column)
                )))
            })
        })
    }

    /// One for each feature that has values in the table.
    pub(crate) fn dependences(
        &self,
        input: Input<'_>,
        sweep: Sweep<'_>,
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<Vec<Option<Dependence>>> {
        let target = &self.manifest.target;
        let context = Context::new(options.threads, observer)?;
        let mut needs = self.needs(options)?;
        needs.want(self.offsets().iter().chain(&self.manifest.uses.weight), Wanted::Number);
        let loaded = input.read(&needs, &Storage::Memory, &context)?;
        let (features, baseline, notes) = self
            .rows_to_score(loaded.table(), &loaded.reading, options, &context)
            .map_err(|error| input.blame(error))?;
        let rows = features.rows().spread(sweep.most_rows);
        let columns: Vec<_> = self.schema().features().collect();
        let weights = self
            .row_weights(loaded.table(), &loaded.reading)
            .map_err(|error| input.blame(error))?;
        let weights: Vec<f64> = rows.iter().map(|&row| weights[row]).collect();
        let total_weight: f64 = weights.iter().sum();
        let of_feature = |&feature: &usize| {
            let schema = columns[feature];
            let mut responses = Vec::new();
            let grid = grid(schema, features.values(feature, features.rows()), sweep.points);
            if grid.is_empty() || total_weight == 0.0 {
                return Ok(None);
            }
            for &value in &grid {
                let constant =
                    Computed(features.len(), |_: &Rows<'_>, out: &mut [f64]| out.fill(value));
                let mut raw = self.predictor.predict(
                    &features.replacing(feature, &constant),
                    &Rows::List(&rows),
                    &Seat::default(),
                    &context,
                )?;
                baseline.select(&rows).add_to(&mut raw);
                let own = target.respond(&raw, &context)?;
                let width = target.responses();
                responses.extend((0..width).map(|place| {
                    let weighted = own[place..].iter().step_by(width).zip(&weights);
                    weighted.map(|(response, weight)| response * weight).sum::<f64>() / total_weight
                }));
            }
            let label = |value: f64| match schema.role {
                _ if schema.has_labels() => Label::Text(schema.labels()[value as usize].clone()),
                role => iso_time(value)
                    .filter(|_| role == Role::Datetime)
                    .map_or(Label::Float(value), Label::Text),
            };
            let values = grid.iter().copied().map(label).collect();
            Ok(Some(Dependence { values, responses, notes: notes.clone(), grid }))
        };
        sweep.features.iter().map(of_feature).collect()
    }
}

/// Encoded values, in rising order.
fn grid(schema: &ColumnSchema, mut seen: Vec<f64>, points: usize) -> Vec<f64> {
    if schema.role == Role::Categorical {
        let mut levels: Vec<usize> = (0..schema.levels.len()).collect();
        levels.sort_by_key(|&level| {
            std::cmp::Reverse(schema.summary.as_ref().and_then(|own| own.counts.get(level)))
        });
        levels.truncate(points);
        levels.sort_unstable();
        return levels.into_iter().map(|level| level as f64).collect();
    }
    seen.retain(|value| value.is_finite());
    seen.sort_unstable_by(f64::total_cmp);
    if seen.chunk_by(|a, b| a == b).count() > points {
        seen = (0..points).map(|point| seen[point * (seen.len() - 1) / (points - 1)]).collect();
    }
    seen.dedup();
    seen
}
