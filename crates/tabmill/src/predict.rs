use std::cell::RefCell;

use tabmill_base::text::count;
use tabmill_base::{Error, Observer, Result, Silent, catch_panic};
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
        catch_panic(|| self.predict_batches(input, options, observer)?.joined())
    }

    /// Predicts one row on this thread, with the same bits as [`Self::predict`]. After a thread's
    /// first call it allocates nothing, unless a level is misspelt or unseen. The exceptions are
    /// a model of text or of times in a local zone, and a Gaussian process of classes.
    ///
    /// `row` has a cell for each of [`Schema::features`](crate::Schema::features), in order, and
    /// then for each column of the [baseline](Self::baseline), or for the [exposure](Self::exposure).
    /// `responses` receives as many as [`Self::response_count`] says.
    /// Returns how many cells held a level that training did not have, which counts as missing, or a
    /// number far outside its range in training, or a time in a zone that had to be guessed.
    ///
    /// # Errors
    /// If either slice has the wrong length, or a cell does not suit its column's role.
    pub fn predict_row(&self, row: &[Value<'_>], responses: &mut [f64]) -> Result<usize> {
        thread_local! {
            static NUMBERS: RefCell<Vec<f64>> = const { RefCell::new(Vec::new()) };
        }
        let target = &self.manifest.target;
        let width = self.encoder.width();
        let cells = width + self.offsets().len();
        if row.len() != cells || responses.len() != target.responses() {
            return Err(Error::data(format!(
                "got {} and room for {}. Give {cells} and room for {}",
                count(row.len(), "cell"),
                count(responses.len(), "response"),
                target.responses()
            )));
        }
        catch_panic(|| {
            if self.encoder.needs_table() {
                return self.predict_as_table(row, responses);
            }
            NUMBERS.with_borrow_mut(|numbers| {
                numbers.resize(width + target.outputs(), 0.0);
                let (encoded, scores) = numbers.split_at_mut(width);
                let mut unseen = usize::from(self.encoder.has_other_zone(row));
                for (feature, (number, &cell)) in encoded.iter_mut().zip(row).enumerate() {
                    let known = self.encoder.encode(feature, cell)?;
                    let range = self.expected_ranges[feature];
                    unseen += usize::from(known.is_none_or(|value| range.excludes(value)));
                    *number = known.unwrap_or(f64::NAN);
                }
                self.predictor.predict_row(encoded, scores);
                for ((score, name), &cell) in
                    scores.iter_mut().zip(self.offsets()).zip(&row[width..])
                {
                    *score += Baseline::score(target, name, cell, 0)?;
                }
                target.respond_to_row(scores, responses);
                Ok(unseen)
            })
        })
    }

    /// A number cannot stand for a text, or for a time and its offset, outside its table.
    fn predict_as_table(&self, row: &[Value<'_>], responses: &mut [f64]) -> Result<usize> {
        let names = self.schema().features().map(|own| &own.name).chain(self.offsets());
        let table = Table::new(names.zip(row).map(|(name, &cell)| Column::values(name, [cell])))?;
        let alone = Self { policy: Default::default(), ..self.clone() };
        let options = PredictOptions { threads: Some(1), ..Default::default() };
        let predictions = alone.predict_with((&table).into(), &options, &Silent)?;
        let unseen = predictions
            .notes()
            .iter()
            .filter(|note| {
                ["unseen_levels", "out_of_range", "other_time_zone"].contains(&&*note.code)
            })
            .count();
        responses.copy_from_slice(&predictions.into_numbers(false));
        Ok(unseen)
    }
}
