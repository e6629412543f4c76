//! Scores a model on a labelled table.

use serde::Serialize;

use tabmill_base::{Context, Note, Observer, Result, Silent, catch_panic};
use tabmill_learn::{Labels, Metric, SpecialColumns, Target};
use tabmill_table::read::TableBuilder;
use tabmill_table::{Rows, Storage};

use crate::data::labels::LabelReader;
use crate::predict::batches::merge_notes;
use crate::{Input, Model, PredictOptions, Scores};

/// How well a model predicts a table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The number of rows that were scored.
    pub rows: usize,
    /// The metrics. None is negated: a loss is better when lower, and an accuracy when higher.
    pub scores: Scores,
    /// Notes about rows that were left out, and about unseen levels.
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

    /// The special columns that evaluation reads. Groups and noise matter only in training.
    pub(crate) fn evaluation_columns(&self, options: &PredictOptions) -> SpecialColumns<String> {
        let uses = self.manifest.special_columns.clone();
        SpecialColumns {
            weight: options.weight.clone().or(uses.weight),
            group: None,
            noise: None,
            ..uses
        }
    }

    /// [`Self::evaluate`] with options. It computes only the named `metrics`, or the default ones
    /// if the list is empty.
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
            let uses = &self.evaluation_columns(options);
            let label_reader = LabelReader { target, columns: uses };
            let metrics = self.chosen_metrics(metrics)?;
            let context = Context::new(options.threads, observer)?;

            let mut stream =
                input.stream(self.read_plan(options)?.with_labels(label_reader), &context)?;

            let mut raw = Vec::new();
            let mut feature_notes = Vec::new();
            let mut has_weight = false;
            let mut label_columns = TableBuilder::new([].iter(), &Storage::Memory);
            while let Some(batch_labels) = stream.next(&context, |table, resolver, _| {
                let lookup = self.encoder.lookup(table);
                options.weight.iter().try_for_each(|name| lookup.column(name).map(drop))?;
                let batch_labels = label_reader.read(&lookup, resolver)?;
                // An error in the labels is raised below, with its row number in the whole table.
                let labelled = label_reader.labelled(&batch_labels).ok();
                let rows = labelled.as_ref().map_or(Rows::Span(0..0), |labelled| labelled.rows());
                let (features, mut notes) =
                    self.encode_rows(table, rows, resolver, options, &context)?;
                raw.extend(self.raw_scores(&features, &mut notes, &context)?);
                merge_notes(&mut feature_notes, &notes);
                Ok(batch_labels)
            })? {
                has_weight |= batch_labels.weight.is_some();
                label_columns
                    .push(batch_labels.into_vec(), &context)
                    .map_err(|error| input.add_context(error))?;
            }
            let present_columns = SpecialColumns {
                weight: uses.weight.clone().filter(|_| has_weight),
                ..uses.clone()
            };
            let mut labelled = label_reader
                .labelled(&present_columns.with_values(label_columns.finish()?.into_columns()))
                .map_err(|error| input.add_context(error))?;
            if options.strict {
                labelled =
                    labelled.reject_unseen_classes().map_err(|error| input.add_context(error))?;
            }
            let mut scores = score(&metrics, target, &labelled.labels, raw, &context)?;
            if let Some(unseen) = &labelled.unseen_classes {
                let accuracy = scores.0.get_mut(&Metric::Accuracy.to_string());
                accuracy
                    .into_iter()
                    .flatten()
                    .for_each(|value| *value *= 1.0 - unseen.weight_fraction);
                for note in labelled.notes.iter_mut().filter(|note| note.code == "unseen_classes") {
                    note.message += "; accuracy counts such rows as wrong";
                }
            }
            Ok(Evaluation {
                rows: labelled.rows().len(),
                scores,
                notes: [stream.take_notes(), labelled.notes, feature_notes].concat(),
            })
        })
    }
    /// The metrics with these `names`. The default is the task's standard metrics and the one that
    /// the model was trained for.
    fn chosen_metrics(&self, names: &[String]) -> Result<Vec<Metric>> {
        let target = &self.manifest.target;
        if !names.is_empty() {
            return names.iter().map(|name| Metric::from_name(name, target)).collect();
        }
        let mut metrics = Metric::defaults_for(target);
        let main_metric = self
            .leaderboard()
            .first()
            .and_then(|entry| Metric::from_name(&entry.metric, target).ok());
        metrics.extend(main_metric.filter(|metric| !metrics.contains(metric)));
        Ok(metrics)
    }
}

/// Computes `metrics` from a model's `raw` scores, after adding each row's baseline to them.
pub(crate) fn score(
    metrics: &[Metric],
    target: &Target,
    labels: &Labels,
    mut raw: Vec<f64>,
    context: &Context<'_>,
) -> Result<Scores> {
    labels.baseline.add_to(&mut raw);
    let responses = target.inverse_link(&raw, context)?;
    let score = |metric: &Metric| {
        Ok((metric.to_string(), metric.score(target, labels, &responses, context)?))
    };
    metrics.iter().map(score).collect::<Result<_>>().map(Scores)
}
