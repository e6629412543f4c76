use serde::Serialize;
use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Context, Error, Note, Observer, Result, Silent, catch_panic};
use tabmill_learn::{Labelled, Metric, Target, Truth};
use tabmill_table::{Column, Features, Table};

use crate::trainer::wanted_for;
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
            let (target, weight) = (&self.manifest.target, self.weight());
            let metrics = chosen_metrics(target, metrics)?;
            let context = Context::new(options.threads, observer)?;
            input.with(
                &wanted_for(self.schema(), target, weight, self.baseline()),
                &context,
                |table| {
                    let labelled = labelled_rows(table, target, weight, self.baseline())?;
                    let (features, unseen) =
                        Features::new(&self.encoder, table, labelled.rows(), options.strict)?;
                    let raw = self.predictor.predict(&features, features.rows(), &context)?;
                    let scores = score(&metrics, target, &labelled.truth, raw, &context)?;
                    Ok(Evaluation {
                        rows: features.len(),
                        scores,
                        notes: [labelled.notes.clone(), unseen].concat(),
                    })
                },
            )
        })
    }
}

fn chosen_metrics(target: &Target, names: &[String]) -> Result<Vec<Metric>> {
    let suitable = Metric::of(target.task);
    let find = |name: &String| {
        suitable.iter().copied().find(|metric| metric.name() == name).ok_or_else(|| {
            let cure = suggestion(name, suitable.iter().map(|metric| metric.name()));
            Error::parameter(format!(
                "a {} model has no metric {}. {cure}",
                target.task,
                quoted(name)
            ))
        })
    };
    if names.is_empty() { Ok(suitable.to_vec()) } else { names.iter().map(find).collect() }
}

/// The rows of a further table that can be scored.
pub(crate) fn labelled_rows(
    table: &Table<'_>,
    target: &Target,
    weight: Option<&str>,
    baseline: &[String],
) -> Result<Labelled> {
    let weights =
        weight.filter(|name| table.contains(name)).map(|name| table.column(name)).transpose()?;
    let mut labelled = Labelled::new(target, table.column(&target.name)?, weights)?;
    labelled.read_baseline(target, &baseline_columns(table, baseline)?)?;
    if let (Some(name), None) = (weight, weights) {
        let message =
            format!("there is no weight column {} here, so all rows count equally", quoted(name));
        labelled.notes.push(Note::new("unweighted", message).about(name));
    }
    Ok(labelled)
}

/// The columns that hold a model's baseline.
pub(crate) fn baseline_columns<'t>(
    table: &'t Table<'t>,
    names: &[String],
) -> Result<Vec<&'t Column<'t>>> {
    let column = |name: &String| table.column(name).map_err(|error| error.within("the baseline"));
    names.iter().map(column).collect()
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
        Ok((metric.name().to_owned(), metric.score(target, truth, &responses, context)?))
    };
    metrics.iter().map(score).collect::<Result<_>>().map(Scores)
}
