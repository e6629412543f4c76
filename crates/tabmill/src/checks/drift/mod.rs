//! Data drift: how far a new table's columns are from those that a model was trained on.

mod column;

use serde::Serialize;
use tabmill_base::text::quoted;
use tabmill_base::{Context, Error, Note, Observer, Result, catch_panic};
use tabmill_table::parse::{self, NotationResolver};
use tabmill_table::read::ReadAs;
use tabmill_table::{Column, ColumnSchema, Features, Role, Rows, Summary, Table, Value};

pub use self::column::ColumnDrift;
use self::column::ExpectedChange;
use crate::data::histogram::Histogram;
use crate::predict::batches::merge_notes;
use crate::{Input, Model, PredictOptions};

/// The result of [`Model::check`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Drift {
    /// The number of rows in the new table.
    pub rows: u64,
    /// The drift of each feature, the least stable first.
    pub columns: Vec<ColumnDrift>,
    /// A note for each column that has drifted, and the notes from reading the table.
    pub notes: Vec<Note>,
}

impl Model {
    /// Compares each feature of a table, which needs no target, with its training distribution.
    ///
    /// # Errors
    /// As for [`Self::predict_with`], and if the table has no rows.
    pub fn check(
        &self,
        input: Input<'_>,
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<Drift> {
        if let Some(library) = self.imported_from() {
            return Err(Error::parameter(format!(
                "the model was imported from {library}, whose file does not describe the training \
                 table. To check for drift, use a model that tabmill fitted on that table"
            )));
        }
        catch_panic(|| {
            let context = Context::new(options.threads, observer)?;
            let summaries = self.training_summaries();
            let mut histograms = Vec::from_iter(summaries.iter().map(|_| Histogram::default()));
            let mut plan = self.read_plan(options)?;
            plan.request(&self.manifest.special_columns.weight, ReadAs::Number);
            let mut stream = input.stream(plan, &context)?;
            let mut notes = Vec::new();
            let mut rows = 0;
            while let Some(batch_notes) = stream.next(&context, |table, resolver, _| {
                rows += table.rows() as u64;
                self.add_to_histograms(table, resolver, &summaries, &mut histograms, &context)
            })? {
                merge_notes(&mut notes, &batch_notes);
            }
            notes.extend(stream.take_notes());
            if rows == 0 {
                return Err(input.add_context(Error::data(
                    "the table has no rows. Give one with rows below the column names",
                )));
            }
            let mut columns = Vec::new();
            for (feature, column) in self.schema().features().enumerate() {
                columns.push(ColumnDrift::measure(
                    column,
                    self.expected_change(column, &histograms[feature]),
                    &summaries[feature],
                    &histograms[feature],
                    rows,
                ));
                if column.role == Role::Text {
                    let name = quoted(&column.name);
                    let message =
                        format!("column {name} is text, so only its missing values are compared");
                    notes.push(Note::new("words_not_compared", message).with_column(&column.name));
                }
            }
            columns.sort_by(|a, b| b.stability_index.total_cmp(&a.stability_index));
            notes.extend(columns.iter().filter(|column| column.drifted).map(ColumnDrift::note));
            Ok(Drift { rows, columns, notes })
        })
    }

    /// The model's time is expected to move on, and so is any other column of dates or years that has.
    fn expected_change(&self, column: &ColumnSchema, histogram: &Histogram) -> ExpectedChange {
        let name = Some(&column.name);
        let dependence = self.dependence();
        let time = dependence.and_then(|dependence| dependence.time.as_ref()).or(self
            .manifest
            .validation
            .order_by
            .as_ref());
        let is_year =
            |value: Option<f64>| value.is_some_and(|value| (1800.0..=2100.0).contains(&value));
        let has_years = column
            .summary
            .as_ref()
            .is_some_and(|summary| is_year(summary.min) && is_year(summary.max));
        // The last bins have the end of training and all that is later.
        let latest: f64 = histogram.counts.iter().rev().take(2).sum();
        let total: f64 = histogram.counts.iter().sum();
        let is_later = histogram.above_range > 0.5 * total || latest > 0.9 * total;
        if name == time
            || ((column.role == Role::Datetime || (has_years && time.is_some())) && is_later)
        {
            ExpectedChange::LaterTimes
        } else if name == dependence.and_then(|dependence| dependence.entity.as_ref()) {
            ExpectedChange::NewEntities
        } else {
            ExpectedChange::None
        }
    }

    /// Each feature's training distribution, weighted if training had row weights.
    pub(crate) fn training_summaries(&self) -> Vec<Summary> {
        match &self.manifest.weighted_summaries[..] {
            [] => self
                .schema()
                .features()
                .map(|column| column.summary.clone().unwrap_or_default())
                .collect(),
            weighted => weighted.to_vec(),
        }
    }

    /// Adds one batch to each feature's histogram, and returns the batch's notes. Unseen levels are
    /// counted instead of noted.
    fn add_to_histograms(
        &self,
        table: &Table<'_>,
        resolver: &NotationResolver,
        summaries: &[Summary],
        histograms: &mut [Histogram],
        context: &Context<'_>,
    ) -> Result<Vec<Note>> {
        let columns: Vec<_> = self.schema().features().collect();
        let rows = Rows::Span(0..table.rows());
        let (features, mut notes) = Features::new(&self.encoder, table, rows, resolver, false)?;
        features.require_values("a check of drift")?;
        notes.extend(self.unit_notes(table, &features, resolver));
        let weights = self.row_weights(table, resolver)?;
        for note in notes.extract_if(.., |note| note.code == "unseen_levels") {
            let noted =
                columns.iter().position(|column| note.column.as_ref() == Some(&column.name));
            let Some(feature) = noted else { continue };
            histograms[feature].unseen += if weights.iter().all(|&weight| weight == 1.0) {
                note.count.unwrap_or(0) as f64
            } else {
                let column = self.encoder.lookup(table).column(&columns[feature].name)?;
                self.unseen_weight(column, &features, feature, &weights)
            };
        }
        context.for_each(histograms.iter_mut().enumerate(), |(feature, histogram), _| {
            let values = features.values(feature, features.rows());
            for (value, &weight) in values.into_iter().zip(&weights) {
                histogram.add(columns[feature].role, &summaries[feature], value, weight);
            }
        })?;
        Ok(notes)
    }

    /// Sums the weights of the rows in which `column` has a level that training did not have.
    ///
    /// The encoder turns both unseen levels and missing values into NaN, so the cells behind the
    /// NaNs are looked at again.
    fn unseen_weight(
        &self,
        column: &Column<'_>,
        features: &Features<'_>,
        feature: usize,
        weights: &[f64],
    ) -> f64 {
        let coded = column.to_coded();
        let is_unseen = |cell: Value<'_>| match cell {
            Value::Text(text) if coded.origin.is_file() && parse::is_missing(text) => false,
            _ => matches!(self.encoder.encode(feature, cell), Ok(None)),
        };
        let encoded = features.values(feature, features.rows());
        (0..weights.len())
            .filter(|&row| encoded[row].is_nan() && is_unseen(coded.value(row)))
            .map(|row| weights[row])
            .sum()
    }
}
