//! Batched prediction, which holds only one batch of a file in memory at a time.

use std::io::{self, Write};

use indexmap::IndexSet;
use tabmill_auto::RowKind;
use tabmill_base::text::count;
use tabmill_base::{Context, Error, Note, Observer, Result, catch_panic};
use tabmill_learn::{Baseline, Task, read_weights};
use tabmill_table::parse::NotationResolver;
use tabmill_table::read::ReadAs;
use tabmill_table::write::Format;
use tabmill_table::{Column, Features, Role, Rows, Table};

use crate::data::input::Stream;
use crate::data::labels;
use crate::predict::predictions::ExtraOutputs;
use crate::{Input, Model, PredictOptions, Predictions};

/// An iterator over the predictions for consecutive batches of rows, from
/// [`Model::predict_batches`]. It yields at least one batch, and none after an error.
pub struct PredictionBatches<'a> {
    scorer: BatchScorer<'a>,
    context: Context<'a>,
}

/// Reads and scores one batch at a time. It is apart from the [`Context`] so that a writer can
/// borrow the context while batches are still being scored.
struct BatchScorer<'a> {
    model: &'a Model,
    options: &'a PredictOptions,
    stream: Stream<'a>,
    notes: Vec<Note>,
}

impl Model {
    /// Like [`Self::predict_with`], but yields the predictions in batches, so the file may be of
    /// any size.
    ///
    /// # Errors
    /// If the file cannot be opened. An error in a row is returned with that row's batch. If it
    /// shows that an ambiguous number or date was misread, the earlier batches are invalid too.
    pub fn predict_batches<'a>(
        &'a self,
        input: Input<'a>,
        options: &'a PredictOptions,
        observer: &'a dyn Observer,
    ) -> Result<PredictionBatches<'a>> {
        catch_panic(|| {
            let context = Context::new(options.threads, observer)?;
            if !options.times.is_empty() && self.task() != Task::Survival {
                return Err(Error::parameter(format!(
                    "times are for survival, and this is a {} model. Leave them out",
                    self.task()
                )));
            }
            if let Some(time) =
                options.times.iter().find(|time| !(time.is_finite() && **time >= 0.0))
            {
                return Err(Error::parameter(format!(
                    "times has {time}. Give finite numbers, 0 or more"
                )));
            }
            self.check_reasons(options)?;
            let notes = self.check_uncertainty_options(options)?;
            let stream = self.stream_with_kept(input, options, &context)?;
            let scorer = BatchScorer { model: self, options, stream, notes };
            Ok(PredictionBatches { scorer, context })
        })
    }

    /// Calls `visit` on each batch of a table. Returns the merged notes of all batches, including
    /// those that `visit` adds.
    pub(crate) fn for_each_batch(
        &self,
        input: Input<'_>,
        options: &PredictOptions,
        context: &Context<'_>,
        mut visit: impl FnMut(&Features<'_>, &Baseline, &mut Vec<Note>) -> Result<()>,
    ) -> Result<Vec<Note>> {
        let mut plan = self.read_plan(options)?;
        plan.keeps_empty_rows = true;
        let mut notes = Vec::new();
        plan.request(self.offset_columns(), ReadAs::Number);
        let mut stream = input.stream(plan, context)?;
        while let Some(batch_notes) = stream.next(context, |table, resolver, _| {
            let (features, baseline, mut batch_notes) =
                self.encode_batch(table, resolver, options, context)?;
            visit(&features, &baseline, &mut batch_notes).map(|()| batch_notes)
        })? {
            merge_notes(&mut notes, &batch_notes);
        }
        notes.extend(stream.take_notes());
        Ok(notes)
    }

    /// Encodes the features of a batch and reads its baseline. The notes are about suspect values.
    pub(crate) fn encode_batch<'t>(
        &self,
        table: &'t Table<'t>,
        resolver: &NotationResolver,
        options: &PredictOptions,
        context: &Context<'_>,
    ) -> Result<(Features<'t>, Baseline, Vec<Note>)> {
        let lookup = self.encoder.lookup(table);
        let rows = Rows::Span(0..table.rows());
        let (features, notes) = self.encode_rows(table, rows, resolver, options, context)?;
        let columns =
            labels::baseline(&|name| lookup.column(name), self.offset_columns(), resolver)?;

        let baseline =
            Baseline::read(&self.manifest.target, &columns, features.rows(), resolver.rows_before)?;
        Ok((features, baseline, notes))
    }

    /// Encodes the features of some `rows`. The notes are about suspect values.
    pub(crate) fn encode_rows<'t>(
        &self,
        table: &'t Table<'t>,
        rows: Rows<'t>,
        resolver: &NotationResolver,
        options: &PredictOptions,
        context: &Context<'_>,
    ) -> Result<(Features<'t>, Vec<Note>)> {
        let (features, mut notes) =
            Features::new(&self.encoder, table, rows, resolver, options.strict)?;
        // A new entity has a model of its own.
        let is_served = self.routed().is_some_and(|routed| routed.serves(RowKind::NewEntities));
        let entity = self
            .dependence()
            .filter(|_| is_served)
            .and_then(|dependence| dependence.entity.as_ref());
        notes.retain(|note| note.code != "unseen_levels" || note.column.as_ref() != entity);
        notes.extend(self.unit_notes(table, &features, resolver));
        notes.extend(self.range_notes(&features, resolver.rows_before, options.strict, context)?);
        Ok((features, notes))
    }

    /// The weight of each row, from the training weight column, or all 1 if the table lacks it.
    pub(crate) fn row_weights(
        &self,
        table: &Table<'_>,
        resolver: &NotationResolver,
    ) -> Result<Vec<f64>> {
        let lookup = self.encoder.lookup(table);
        match self.weight().filter(|name| lookup.contains(name)) {
            Some(name) => {
                let rows = Rows::Span(0..table.rows());
                read_weights(&labels::as_numbers(lookup.column(name)?, &rows, resolver)?, &rows)
            }
            None => Ok(vec![1.0; table.rows()]),
        }
    }

    pub(crate) fn identifiers(&self) -> impl Iterator<Item = &String> {
        self.schema().columns.iter().filter(|column| column.role == Role::Id).map(|id| &id.name)
    }

    /// Opens a table in which each row gets a result, beside its [kept columns](Self::kept_columns).
    pub(crate) fn stream_with_kept<'a>(
        &'a self,
        input: Input<'a>,
        options: &'a PredictOptions,
        context: &Context<'_>,
    ) -> Result<Stream<'a>> {
        let mut plan = self.read_plan(options)?;
        plan.keeps_empty_rows = true;
        plan.request(self.offset_columns(), ReadAs::Number);
        self.identifiers().chain(&options.keep).for_each(|name| plan.keep(name));
        input.stream(plan, context)
    }

    /// Copies of the identifiers that a batch has, and of the columns to keep.
    pub(crate) fn kept_columns(
        &self,
        table: &Table<'_>,
        options: &PredictOptions,
    ) -> Result<Vec<Column<'static>>> {
        let lookup = self.encoder.lookup(table);
        let mut seen = IndexSet::new();
        let mut kept = Vec::new();
        for name in self.identifiers().filter(|name| lookup.contains(name)).chain(&options.keep) {
            let column = lookup.column(name)?;
            kept.extend(seen.insert(column.name()).then(|| column.to_owned()));
        }
        Ok(kept)
    }
}

impl BatchScorer<'_> {
    fn next(&mut self, context: &Context<'_>) -> Option<Result<Predictions>> {
        let Self { model, options, stream, notes } = self;
        let score_batch = || {
            stream.next(context, |table, resolver, originals| {
                let kept = model.kept_columns(table, options)?;
                let (features, baseline, mut batch_notes) =
                    model.encode_batch(table, resolver, options, context)?;
                let mut raw = match options.rounds {
                    Some(rounds) => {
                        model.booster(&[rounds])?.staged_scores(&features, &[rounds], context)?
                    }
                    None => model.raw_scores(&features, &mut batch_notes, context)?,
                };
                let leaves = if options.leaves {
                    model.trees()?.leaf_indices(&features, context)?
                } else {
                    Vec::new()
                };
                baseline.add_to(&mut raw);
                let target = model.target_with_threshold(options.threshold)?;
                let mut predictions = Predictions::new(target.clone(), raw, context)?;
                let responses = predictions.responses();
                let intervals = options
                    .interval
                    .map(|level| model.intervals(&features, responses, level, context));
                let sets =
                    options.label_set.map(|level| model.label_sets(&features, responses, level));
                let reasons = options
                    .reasons
                    .map(|count| model.reasons(count, &features, responses, &target, context));
                let trees = if options.leaves { model.trees()?.tree_count() } else { 0 };
                merge_notes(notes, &batch_notes);
                predictions.extras = ExtraOutputs {
                    times: options.times.clone(),
                    trees,
                    leaves,
                    intervals: intervals.transpose()?,
                    sets: sets.transpose()?,
                    reasons: reasons.transpose()?.unwrap_or_default(),
                    points: model.points(),
                    kept,
                    originals,
                    notes: batch_notes,
                };
                Ok(predictions)
            })
        };
        let batch = catch_panic(score_batch).transpose();
        notes.extend(stream.take_notes());
        batch
    }
}

impl PredictionBatches<'_> {
    /// The notes of all batches so far, with their counts added up.
    pub fn notes(&self) -> &[Note] {
        &self.scorer.notes
    }

    /// Scores all remaining batches and concatenates them.
    pub(crate) fn concatenate(mut self) -> Result<Predictions> {
        let batches = std::iter::from_fn(|| self.scorer.next(&self.context));
        Predictions::join(batches, &self.context)
            .map(|predictions| predictions.with_notes(self.scorer.notes))
    }

    /// Writes all remaining batches, and returns the number of rows written.
    #[doc(hidden)]
    pub fn write(&mut self, format: Format, out: &mut (dyn Write + Send)) -> io::Result<usize> {
        let batches = std::iter::from_fn(|| self.scorer.next(&self.context));
        let as_text = matches!(format, Format::Csv { .. });
        format.write(&mut batches.map(|batch| batch?.into_batch(as_text)), out, &self.context)
    }
}

impl Iterator for PredictionBatches<'_> {
    type Item = Result<Predictions>;

    fn next(&mut self) -> Option<Self::Item> {
        self.scorer.next(&self.context)
    }
}

/// Merges one batch's notes into `merged`. Notes with the same code and column become one: their
/// row counts are added, and the message keeps the example from the earliest batch.
pub(crate) fn merge_notes(merged: &mut Vec<Note>, batch_notes: &[Note]) {
    for note in batch_notes {
        let is_same =
            |earlier: &&mut Note| (&earlier.code, &earlier.column) == (&note.code, &note.column);
        let Some(earlier) = merged.iter_mut().find(is_same) else {
            merged.push(note.clone());
            continue;
        };
        let row_count_text =
            |note: &Note| format!(" {} ", count(note.count.unwrap_or(0) as usize, "row"));
        let old_count_text = row_count_text(earlier);
        earlier.count = earlier.count.zip(note.count).map(|(earlier, later)| earlier + later);
        earlier.message = earlier.message.replacen(&old_count_text, &row_count_text(earlier), 1);
    }
}
