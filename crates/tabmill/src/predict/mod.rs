//! Predicts a whole table or a single row, and gives the out-of-fold predictions.

pub(crate) mod batches;
pub(crate) mod binning;
mod device_arrays;
pub(crate) mod forecast;
pub(crate) mod intervals;
pub(crate) mod metadata;
pub(crate) mod out_of_range;
pub(crate) mod posterior;
pub(crate) mod predictions;
pub(crate) mod reasons;
pub(crate) mod trees;
pub(crate) mod units;

use std::cell::RefCell;

use tabmill_base::text::count;
use tabmill_base::{Context, Error, Observer, Result, Silent, catch_panic};
use tabmill_learn::Baseline;
use tabmill_table::{Column, Table, Value};

use crate::{Input, Model, PredictOptions, Predictions};

impl Model {
    /// Predicts every row of a table. Columns are matched by name, and others are ignored. A file
    /// is read in batches, so only the results are held.
    ///
    /// # Errors
    /// If a feature is absent or there twice, or a cell does not suit its column's role.
    pub fn predict<'a>(&self, input: impl Into<Input<'a>>) -> Result<Predictions> {
        self.predict_with(input.into(), &PredictOptions::default(), &Silent)
    }

    /// [`Self::predict`] with options.
    ///
    /// # Errors
    /// Also if a column to keep is absent, or `observer` interrupts.
    pub fn predict_with(
        &self,
        input: Input<'_>,
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<Predictions> {
        catch_panic(|| self.predict_batches(input, options, observer)?.concatenate())
    }

    /// Predicts one row on this thread, with bit-identical results to [`Self::predict`]. After a
    /// thread's first call it allocates nothing, unless a level is misspelt or unseen. Models that
    /// read text or times in a local zone, forecasters and Gaussian process classifiers, always allocate.
    ///
    /// `row` has a cell for each of [`Schema::features`](crate::Schema::features), in order, and
    /// then for each column of the [baseline](Self::baseline), or for the
    /// [exposure](Self::exposure).
    /// `responses` receives [`Self::response_count`] values.
    ///
    /// Returns the number of suspect cells: unseen levels, which count as missing, numbers far
    /// outside the training range, and times whose zone had to be guessed.
    ///
    /// # Errors
    /// If either slice has the wrong length, or a cell does not suit its column's role.
    pub fn predict_row(&self, row: &[Value<'_>], responses: &mut [f64]) -> Result<usize> {
        thread_local! {
            static ROW_BUFFER: RefCell<Vec<f64>> = const { RefCell::new(Vec::new()) };
        }
        let target = &self.manifest.target;
        let width = self.encoder.width();
        let cells = width + self.offset_columns().len();
        if row.len() != cells || responses.len() != target.response_count() {
            return Err(Error::data(format!(
                "got {} and room for {}. Give {cells} and room for {}",
                count(row.len(), "cell"),
                count(responses.len(), "response"),
                target.response_count()
            )));
        }
        catch_panic(|| {
            if self.encoder.needs_table() {
                return self.predict_as_table(row, responses);
            }
            ROW_BUFFER.with_borrow_mut(|numbers| {
                numbers.resize(width + target.outputs(), 0.0);
                let (encoded, scores) = numbers.split_at_mut(width);
                let mut suspect_cells = usize::from(self.encoder.has_other_zone(row));
                for (feature, (number, &cell)) in encoded.iter_mut().zip(row).enumerate() {
                    let encoded = self.encoder.encode(feature, cell)?;
                    let range = self.expected_ranges[feature];
                    suspect_cells += usize::from(encoded.is_none_or(|value| range.excludes(value)));
                    *number = encoded.unwrap_or(f64::NAN);
                }
                self.predictor.predict_row(encoded, scores);
                for ((score, name), &cell) in
                    scores.iter_mut().zip(self.offset_columns()).zip(&row[width..])
                {
                    *score += Baseline::parse_score(target, name, cell, 0)?;
                }
                target.inverse_link_row(scores, responses);
                Ok(suspect_cells)
            })
        })
    }

    /// Predicts one row as a table. Text, and a time with its UTC offset, cannot be encoded as one
    /// number without a table behind it.
    fn predict_as_table(&self, row: &[Value<'_>], responses: &mut [f64]) -> Result<usize> {
        let names =
            self.schema().features().map(|column| &column.name).chain(self.offset_columns());
        let table = Table::new(names.zip(row).map(|(name, &cell)| Column::values(name, [cell])))?;
        let on_cpu = Self { policy: Default::default(), ..self.clone() };
        let options = PredictOptions { threads: Some(1), ..Default::default() };
        let predictions = on_cpu.predict_with((&table).into(), &options, &Silent)?;
        let suspect_cells = predictions
            .notes()
            .iter()
            .filter(|note| {
                ["unseen_levels", "out_of_range", "other_time_zone"].contains(&&*note.code)
            })
            .count();
        responses.copy_from_slice(&predictions.into_numbers(false));
        Ok(suspect_cells)
    }

    /// The out-of-fold prediction of each row of the training table, which the leaderboard's first
    /// score was computed from. A row that was never held out has NaN.
    ///
    /// # Errors
    /// If no training row was held out, or the model was loaded: a model file keeps no rows.
    pub fn oof(&self) -> Result<Predictions> {
        let Some(out_of_fold) = &self.out_of_fold else {
            return Err(Error::parameter(
                "there are no out-of-fold predictions. Only a new model has them, and only if it \
                 held out training rows: give cv, and no max_latency",
            ));
        };
        let target = &self.manifest.target;
        let raw = out_of_fold.raw_scores(target.outputs());
        catch_panic(|| {
            let mut predictions =
                Predictions::new(target.clone(), raw, &Context::new(Some(1), &Silent)?)?;
            predictions.extras.kept = out_of_fold.kept.iter().map(Column::to_owned).collect();
            Ok(predictions.with_missing_responses())
        })
    }
}
