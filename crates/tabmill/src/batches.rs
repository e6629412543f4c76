//! Predicting a table a batch at a time.

use std::io::{self, Write};

use indexmap::IndexSet;
use tabmill_base::text::count;
use tabmill_base::{Context, Error, Note, Observer, Result, catch_panic};
use tabmill_learn::{Baseline, Task, read_weights};
use tabmill_table::read::Wanted;
use tabmill_table::spelling::Reading;
use tabmill_table::write::Format;
use tabmill_table::{Features, Role, Rows, Table};

use crate::input::Stream;
use crate::predictions::Besides;
use crate::{Input, Model, PredictOptions, Predictions, answers};

/// The predictions for consecutive batches of rows, from [`Model::predict_batches`]. There is at
/// least one, and none after an error.
pub struct PredictionBatches<'a> {
    scorer: BatchScorer<'a>,
    context: Context<'a>,
}

struct BatchScorer<'a> {
    model: &'a Model,
    options: &'a PredictOptions,
    stream: Stream<'a>,
    notes: Vec<Note>,
}

impl Model {
    /// [`Self::predict_with`] for a file of any size, of which it holds one batch at a time.
    ///
    /// # Errors
    /// If the file cannot be opened. Errors in its rows come with their batch; one that shows an
    /// ambiguous number or date to have been misread makes the earlier batches void.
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
            let notes = self.check_ranges(options)?;
            let mut needs = self.needs(options)?;
            needs.want(self.offsets(), Wanted::Number);
            self.identifiers().chain(&options.keep).for_each(|name| needs.keep(name));
            let stream = input.stream(needs, &context)?;
            let scorer = BatchScorer { model: self, options, stream, notes };
            Ok(PredictionBatches { scorer, context })
        })
    }

    /// Shows `visit` each batch of a table, and returns the notes of all, with any that it adds.
    pub(crate) fn for_each_batch(
        &self,
        input: Input<'_>,
        options: &PredictOptions,
        context: &Context<'_>,
        mut visit: impl FnMut(&Features<'_>, &Baseline, &mut Vec<Note>) -> Result<()>,
    ) -> Result<Vec<Note>> {
        let mut needs = self.needs(options)?;
        let mut notes = Vec::new();
        needs.want(self.offsets(), Wanted::Number);
        let mut stream = input.stream(needs, context)?;
        while let Some(own) = stream.next(context, |table, reading, _| {
            let (features, baseline, mut own) =
                self.rows_to_score(table, reading, options, context)?;
            visit(&features, &baseline, &mut own).map(|()| own)
        })? {
            merge_notes(&mut notes, &own);
        }
        notes.extend(stream.take_notes());
        Ok(notes)
    }

    /// The features and the baseline of all rows of a batch.
    pub(crate) fn rows_to_score<'t>(
        &self,
        table: &'t Table<'t>,
        reading: &Reading,
        options: &PredictOptions,
        context: &Context<'_>,
    ) -> Result<(Features<'t>, Baseline, Vec<Note>)> {
        let lookup = self.encoder.lookup(table);
        let rows = Rows::Span(0..table.rows());
        let (features, mut notes) =
            Features::new(&self.encoder, table, rows, reading, options.strict)?;
        notes.extend(self.unit_notes(table, &features, reading));
        notes.extend(self.range_notes(&features, reading.rows_before, options.strict, context)?);
        let columns = answers::baseline(&|name| lookup.column(name), self.offsets(), reading)?;

        let baseline =
            Baseline::read(&self.manifest.target, &columns, features.rows(), reading.rows_before)?;
        Ok((features, baseline, notes))
    }

    /// The weight of each row of a table, if it has the column that weighted the training rows; else 1.
    pub(crate) fn row_weights(&self, table: &Table<'_>, reading: &Reading) -> Result<Vec<f64>> {
        let lookup = self.encoder.lookup(table);
        match self.weight().filter(|name| lookup.contains(name)) {
            Some(name) => {
                let rows = Rows::Span(0..table.rows());
                read_weights(&answers::plain(lookup.column(name)?, &rows, reading)?, &rows)
            }
            None => Ok(vec![1.0; table.rows()]),
        }
    }

    fn identifiers(&self) -> impl Iterator<Item = &String> {
        self.schema().columns.iter().filter(|column| column.role == Role::Id).map(|id| &id.name)
    }
}

impl BatchScorer<'_> {
    fn next(&mut self, context: &Context<'_>) -> Option<Result<Predictions>> {
        let Self { model, options, stream, notes } = self;
        let next = || {
            stream.next(context, |table, reading, originals| {
                let lookup = model.encoder.lookup(table);
                let target = &model.manifest.target;
                let names =
                    model.identifiers().filter(|name| lookup.contains(name)).chain(&options.keep);
                let mut seen = IndexSet::new();
                let mut kept = Vec::new();
                for name in names {
                    let column = lookup.column(name)?;
                    kept.extend(seen.insert(column.name()).then(|| column.to_owned()));
                }
                let (features, baseline, mut own_notes) =
                    model.rows_to_score(table, reading, options, context)?;
                let mut raw = match options.rounds {
                    Some(rounds) => {
                        model.booster(&[rounds])?.staged(&features, &[rounds], context)?
                    }
                    None => model.scores(&features, &mut own_notes, context)?,
                };
                let leaves = if options.leaves {
                    model.trees()?.leaves(&features, context)?
                } else {
                    Vec::new()
                };
                baseline.add_to(&mut raw);
                let mut target = target.clone();
                target.decision.threshold = options.threshold.or(target.decision.threshold);
                let mut predictions = Predictions::new(target.clone(), raw, context)?;
                let responses = predictions.responses();
                let intervals = options
                    .interval
                    .map(|level| model.intervals((&features, responses), level, context));
                let sets = options.label_set.map(|level| model.label_sets(responses, level));
                let reasons = options
                    .reasons
                    .map(|count| model.reasons(count, (&features, responses), &target, context));
                let trees = if options.leaves { model.trees()?.count() } else { 0 };
                merge_notes(notes, &own_notes);
                let intervals = intervals.transpose()?;
                let sets = sets.transpose()?;
                let times = options.times.clone();
                predictions.besides = Besides {
                    times,
                    trees,
                    leaves,
                    intervals,
                    sets,
                    reasons: reasons.transpose()?.unwrap_or_default(),
                    points: model.points(),
                    kept,
                    originals,
                    notes: own_notes,
                };
                Ok(predictions)
            })
        };
        let batch = catch_panic(next).transpose();
        notes.extend(stream.take_notes());
        batch
    }
}

impl PredictionBatches<'_> {
    /// The notes of all batches so far, with their counts added up.
    pub fn notes(&self) -> &[Note] {
        &self.scorer.notes
    }

    /// All remaining batches as one.
    pub(crate) fn joined(mut self) -> Result<Predictions> {
        let batches = std::iter::from_fn(|| self.scorer.next(&self.context));
        Predictions::join(batches, &self.context).map(|all| all.with_notes(self.scorer.notes))
    }

    /// Writes all remaining batches, and counts their rows.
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

/// Adds one batch's notes, each of which counts rows. The first example of a finding stands.
pub(crate) fn merge_notes(all: &mut Vec<Note>, more: &[Note]) {
    for note in more {
        let is_same = |old: &&mut Note| (&old.code, &old.column) == (&note.code, &note.column);
        let Some(old) = all.iter_mut().find(is_same) else {
            all.push(note.clone());
            continue;
        };
        let words = |note: &Note| format!(" {} ", count(note.count.unwrap_or(0) as usize, "row"));
        let before = words(old);
        old.count = old.count.zip(note.count).map(|(earlier, later)| earlier + later);
        old.message = old.message.replacen(&before, &words(old), 1);
    }
}
