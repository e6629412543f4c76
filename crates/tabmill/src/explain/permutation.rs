//! Permutation importance: how much a metric worsens when one column is shuffled.

use serde::Serialize;
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Error, Note, Observer, Result, catch_panic};
use tabmill_learn::Metric;
use tabmill_table::{Computed, Features, Rows, Storage};

use crate::data::labelled_table::LabelledTable;
use crate::data::labels::LabelReader;
use crate::{Input, Model, PredictOptions};

/// The result of [`Model::permutation_importance`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Permutation {
    /// The name of the metric.
    pub metric: String,
    /// Its value with no column shuffled.
    pub score: f64,
    /// One for each feature, the most important first.
    pub columns: Vec<Shuffled>,
    /// Notes about the table, as for an evaluation.
    pub notes: Vec<Note>,
}

/// The permutation importance of one feature.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Shuffled {
    /// The feature's name.
    pub column: String,
    /// By how much the metric gets worse, on average.
    pub importance: f64,
    /// The standard deviation of that over the shuffles.
    pub deviation: f64,
}

impl Model {
    /// Shuffles each feature of a labelled table `repeats` times, and measures how much `metric`
    /// worsens. The default metric is the leaderboard's.
    ///
    /// # Errors
    /// As for [`Self::evaluate_with`], and if the metric is undefined on the table.
    pub fn permutation_importance(
        &self,
        input: Input<'_>,
        metric: Option<&str>,
        repeats: usize,
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<Permutation> {
        if repeats == 0 {
            return Err(Error::parameter("the number of repeats is 0. Give 1 or more"));
        }
        catch_panic(|| {
            let target = &self.manifest.target;
            let context = Context::new(options.threads, observer)?;
            let metric = match metric {
                Some(name) => Metric::from_name(name, target)?,
                // A loaded model lacks a metric that was a function.
                None => (self.leaderboard().first())
                    .and_then(|entry| Metric::from_name(&entry.metric, target).ok())
                    .unwrap_or(Metric::defaults_for(target)[0]),
            };
            let label_reader = LabelReader { target, columns: &self.evaluation_columns(options) };
            let table = LabelledTable::read(
                input,
                self.read_plan(options)?,
                &self.encoder,
                label_reader,
                &Storage::Memory,
                &context,
            )?;
            let (features, mut notes) = table.features(options.strict)?;
            let mut measure = |features: &Features<'_>| {
                let labels = &table.labelled.labels;
                let mut raw = self.raw_scores(features, &mut notes, &context)?;
                labels.baseline.add_to(&mut raw);
                let responses = target.inverse_link(&raw, &context)?;
                metric.score(target, labels, &responses, &context)?.ok_or_else(|| {
                    Error::data(format!(
                        "{metric} is undefined on these rows. Choose another metric"
                    ))
                })
            };
            let score = measure(&features)?;
            let sign = if metric.greater_is_better() { -1.0 } else { 1.0 };
            let mut columns = Vec::new();
            for (feature, (column, gain)) in
                self.schema().features().zip(self.predictor.feature_importances()).enumerate()
            {
                // A column that the model does not use cannot matter.
                let streams = (0..repeats as u64)
                    .filter(|_| gain > 0.0)
                    .map(|repeat| Stream::new(0, Purpose::Shuffle).branch(repeat));
                let losses = streams.map(|stream| {
                    with_shuffled(&features, feature, stream, &mut measure)
                        .map(|shuffled_score| sign * (shuffled_score - score))
                });
                let losses: Vec<f64> = losses.collect::<Result<_>>()?;
                // Adding 0.0 turns the -0.0 of an empty sum into 0.0.
                let importance = losses.iter().sum::<f64>() / repeats as f64 + 0.0;
                let deviation =
                    (losses.iter().map(|loss| (loss - importance).powi(2)).sum::<f64>()
                        / repeats as f64
                        + 0.0)
                        .sqrt();
                columns.push(Shuffled { column: column.name.clone(), importance, deviation });
            }
            columns.sort_by(|a, b| b.importance.total_cmp(&a.importance));
            Ok(Permutation { metric: metric.to_string(), score, columns, notes })
        })
    }
}

/// Calls `work` on the features with one of them shuffled.
pub(crate) fn with_shuffled<T>(
    features: &Features<'_>,
    feature: usize,
    stream: Stream,
    work: impl FnOnce(&Features<'_>) -> T,
) -> T {
    let mut values = features.values(feature, features.rows());
    stream.shuffle(&mut values);
    let read = |rows: &Rows<'_>, out: &mut [f64]| {
        out.iter_mut()
            .zip(rows.iter())
            .for_each(|(value, row)| *value = values[features.rows().count_below(row)]);
    };
    work(
        &features.replacing(feature, &Computed { rows: features.rows().span().end, compute: read }),
    )
}
