use serde::Serialize;

use tabmill_base::{Context, Note, Observer, Result, Silent, catch_panic};
use tabmill_learn::{Metric, Target, Truth, Uses};
use tabmill_table::read::Joined;
use tabmill_table::{Features, Rows, Storage};

use crate::answers::Known;
use crate::batches::merge_notes;
use crate::{Input, Model, PredictOptions, Scores};

/// How well a model predicts a table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The rows that were scored.
    pub rows: usize,
    /// The metrics, with their natural signs.
    pub scores: Scores,
    /// Rows that were left out, and levels that the model did not know.
    pub notes: Vec<Note>,
}

impl Model {
    /// Scores the model on a table that has its target. If the table has the column that weighted
    /// the training rows, it weights these too.
    ///
    /// # Errors
    /// As for [`Self::predict`], and if a target is not of the kind that the model predicts.
    pub fn evaluate<'a>(&self, input: impl Into<Input<'a>>) -> Result<Evaluation> {
        self.evaluate_with(input.into(), &[], &PredictOptions::default(), &Silent)
    }

    /// The columns that a table needs to be scored.
    pub(crate) fn uses_to_score(&self, options: &PredictOptions) -> Uses<String> {
        let uses = self.manifest.uses.clone();
        Uses { weight: options.weight.clone().or(uses.weight), group: None, noise: None, ..uses }
    }

    /// [`Self::evaluate`] with options, and only the named `metrics` unless there are none.
    ///
    /// # Errors
    /// Also if a metric does not suit the task, or `observer` interrupts.
    pub fn evaluate_with(
        &self,
        input: Input<'_>,
        metrics: &[String],
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<Evaluation> {
        catch_panic(|| {
            let target = &self.manifest.target;
            let uses = &self.uses_to_score(options);
            let known = Known { target, uses };
            let metrics = self.chosen_metrics(metrics)?;
            let context = Context::new(options.threads, observer)?;

            let mut stream = input.stream(self.needs(options)?.and_answers(known), &context)?;

            let mut raw = Vec::new();
            let mut unseen = Vec::new();
            let mut has_weight = false;
            let mut columns = Joined::new([].iter(), &Storage::Memory);
            while let Some(answers) = stream.next(&context, |table, reading, _| {
                let lookup = self.encoder.lookup(table);
                options.weight.iter().try_for_each(|name| lookup.column(name).map(drop))?;
                let answers = known.read(&lookup, reading)?;
                // What is wrong with a batch's answers is told below, with its row in the whole table.
                let labelled = known.labelled(&answers).ok();
                let rows = labelled.as_ref().map_or(Rows::Span(0..0), |labelled| labelled.rows());
                let (features, mut notes) =
                    Features::new(&self.encoder, table, rows, reading, options.strict)?;
                notes.extend(self.unit_notes(table, &features, reading));
                notes.extend(self.range_notes(
                    &features,
                    reading.rows_before,
                    options.strict,
                    &context,
                )?);
                raw.extend(self.scores(&features, &mut notes, &context)?);
                merge_notes(&mut unseen, &notes);
                Ok(answers)
            })? {
                has_weight |= answers.weight.is_some();
                columns.push(answers.into_vec(), &context).map_err(|error| input.blame(error))?;
            }
            let present =
                Uses { weight: uses.weight.clone().filter(|_| has_weight), ..uses.clone() };
            let mut labelled = known
                .labelled(&present.filled(columns.finish()?.into_columns()))
                .map_err(|error| input.blame(error))?;
            if options.strict {
                labelled = labelled.without_unseen_classes().map_err(|error| input.blame(error))?;
            }
            let mut scores = score(&metrics, target, &labelled.truth, raw, &context)?;
            if let Some(unseen) = &labelled.unseen_classes {
                let accuracy = scores.0.get_mut(&Metric::Accuracy.to_string());
                accuracy.into_iter().flatten().for_each(|value| *value *= 1.0 - unseen.share);
                for note in labelled.notes.iter_mut().filter(|note| note.code == "unseen_classes") {
                    note.message += "; accuracy counts such rows as wrong";
                }
            }
            Ok(Evaluation {
                rows: labelled.rows().len(),
                scores,
                notes: [stream.take_notes(), labelled.notes, unseen].concat(),
            })
        })
    }
}

impl Model {
    /// By default the one that it was trained for, and the usual ones.
    fn chosen_metrics(&self, names: &[String]) -> Result<Vec<Metric>> {
        let target = &self.manifest.target;
        if !names.is_empty() {
            return names.iter().map(|name| Metric::named(name, target)).collect();
        }
        let mut all = Metric::of(target);
        let own =
            self.leaderboard().first().and_then(|own| Metric::named(&own.metric, target).ok());
        all.extend(own.filter(|own| !all.contains(own)));
        Ok(all)
    }
}

/// The metrics of a model's `raw` scores, to which the rows' baseline is added.
pub(crate) fn score(
    metrics: &[Metric],
    target: &Target,
    truth: &Truth,
    mut raw: Vec<f64>,
    context: &Context<'_>,
) -> Result<Scores> {
    truth.baseline.add_to(&mut raw);
    let responses = target.respond(&raw, context)?;
    let score = |metric: &Metric| {
        Ok((metric.to_string(), metric.score(target, truth, &responses, context)?))
    };
    metrics.iter().map(score).collect::<Result<_>>().map(Scores)
}
