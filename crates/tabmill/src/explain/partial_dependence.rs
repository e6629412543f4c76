//! Partial dependence: the mean prediction when one column is set to the same value in all rows.

use serde::Serialize;
use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Context, Error, Note, Observer, Result, catch_panic};
use tabmill_device::DeviceHandle;
use tabmill_table::parse::iso_time;
use tabmill_table::read::ReadAs;
use tabmill_table::{ColumnSchema, Computed, Label, Role, Rows, Storage};

use crate::{Input, Model, PredictOptions};

const MAX_ROWS: usize = 10_000;

/// The features to compute partial dependence on, with the limits on grid points and rows.
#[derive(Clone, Copy)]
pub(crate) struct DependenceRequest<'a> {
    pub features: &'a [usize],
    pub points: usize,
    /// The number of further, evenly spaced points, so that a plot shows the shape between quantiles.
    pub even_points: usize,
    pub max_rows: usize,
}

/// The result of [`Model::partial_dependence`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Dependence {
    /// The numbers, times or levels that the column was set to.
    pub values: Vec<Label>,
    /// For each value, the mean of each response. See [`Model::response_count`].
    pub responses: Vec<f64>,
    /// Notes about the table, as for predictions.
    pub notes: Vec<Note>,
    /// The values as the model encodes them.
    #[serde(skip)]
    pub(crate) grid: Vec<f64>,
}

impl Model {
    /// Computes the partial dependence on `column`, averaged over at most 10,000 rows of a table.
    /// The grid has up to `points` values: the column's quantiles in that table, or its most common
    /// levels in training.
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
        let matches = self.encoder.inexact_matches(std::iter::once(column));
        let column = matches.keys().next().copied().unwrap_or(column);
        let (feature, schema) = self
            .schema()
            .features()
            .enumerate()
            .find(|(_, feature)| feature.name == column)
            .ok_or_else(|| {
                let hint =
                    suggestion(column, self.schema().features().map(|feature| &feature.name));
                Error::parameter(format!("the model has no feature {}. {hint}", quoted(column)))
            })?;
        if points < 2 {
            return Err(Error::parameter(format!(
                "the number of points is {points}. Give 2 or more"
            )));
        }
        catch_panic(|| {
            if schema.role == Role::Text {
                return Err(Error::parameter(format!(
                    "column {} is text, which has no partial dependence. Explain some rows \
                     instead",
                    quoted(column)
                )));
            }
            let sweep = DependenceRequest {
                features: &[feature],
                points,
                even_points: 0,
                max_rows: MAX_ROWS,
            };
            self.dependences(input, sweep, options, observer)?.remove(0).ok_or_else(|| {
                input.add_context(Error::data(format!(
                    "column {} has no values here. Give rows that have some",
                    quoted(column)
                )))
            })
        })
    }

    /// The partial dependence on each requested feature, or `None` for one that has no values in
    /// the table.
    pub(crate) fn dependences(
        &self,
        input: Input<'_>,
        sweep: DependenceRequest<'_>,
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<Vec<Option<Dependence>>> {
        let target = &self.manifest.target;
        let context = Context::new(options.threads, observer)?;
        let mut plan = self.read_plan(options)?;
        plan.request(
            self.offset_columns().iter().chain(&self.manifest.special_columns.weight),
            ReadAs::Number,
        );
        let loaded = input.read(&plan, &Storage::Memory, &context)?;
        let (features, baseline, notes) = self
            .encode_batch(loaded.table(), &loaded.resolver, options, &context)
            .map_err(|error| input.add_context(error))?;
        let rows = features.rows().stratified_sample(sweep.max_rows);
        let columns: Vec<_> = self.schema().features().collect();
        let weights = self
            .row_weights(loaded.table(), &loaded.resolver)
            .map_err(|error| input.add_context(error))?;
        let weights: Vec<f64> = rows.iter().map(|&row| weights[row]).collect();
        let total_weight: f64 = weights.iter().sum();
        let dependence_on = |&feature: &usize| {
            let schema = columns[feature];
            let mut responses = Vec::new();
            let mut grid = grid(schema, features.values(feature, features.rows()), sweep.points);
            if schema.role == Role::Numeric && !schema.has_labels() {
                add_even_points(&mut grid, sweep.even_points);
            }
            if grid.is_empty() || total_weight == 0.0 {
                return Ok(None);
            }
            for &value in &grid {
                let constant = Computed {
                    rows: features.len(),
                    compute: |_: &Rows<'_>, out: &mut [f64]| out.fill(value),
                };
                let mut raw = self.predictor.predict(
                    &features.replacing(feature, &constant),
                    &Rows::List(&rows),
                    &DeviceHandle::default(),
                    &context,
                )?;
                baseline.select(&rows).add_to(&mut raw);
                let row_responses = target.inverse_link(&raw, &context)?;
                let width = target.response_count();
                responses.extend((0..width).map(|response| {
                    let weighted = row_responses[response..].iter().step_by(width).zip(&weights);
                    weighted.map(|(value, weight)| value * weight).sum::<f64>() / total_weight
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
        sweep.features.iter().map(dependence_on).collect()
    }
}

/// Chooses up to `points` encoded values to evaluate a feature at, in ascending order.
fn grid(schema: &ColumnSchema, mut values: Vec<f64>, points: usize) -> Vec<f64> {
    if schema.role == Role::Categorical {
        let mut levels: Vec<usize> = (0..schema.levels.len()).collect();
        levels.sort_by_key(|&level| {
            std::cmp::Reverse(schema.summary.as_ref().and_then(|summary| summary.counts.get(level)))
        });
        levels.truncate(points);
        levels.sort_unstable();
        return levels.into_iter().map(|level| level as f64).collect();
    }
    values.retain(|value| value.is_finite());
    values.sort_unstable_by(f64::total_cmp);
    if values.chunk_by(|a, b| a == b).count() > points {
        values =
            (0..points).map(|point| values[point * (values.len() - 1) / (points - 1)]).collect();
    }
    values.dedup();
    values
}

/// Adds `count` points within the range of a sorted `grid`. Among whole numbers, they are whole too.
fn add_even_points(grid: &mut Vec<f64>, count: usize) {
    let &[first, .., last] = &grid[..] else { return };
    let is_whole = grid.iter().all(|value| value.fract() == 0.0);
    grid.extend((1..=count).map(|point| {
        let fraction = point as f64 / (count + 1) as f64;
        let value = first * (1.0 - fraction) + last * fraction;
        if is_whole { value.round() } else { value }
    }));
    grid.sort_unstable_by(f64::total_cmp);
    grid.dedup();
}
