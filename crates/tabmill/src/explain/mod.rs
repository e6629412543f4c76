//! Feature importance, the model's terms, and per-row feature contributions (Shapley values).

pub(crate) mod partial_dependence;
pub(crate) mod permutation;
pub(crate) mod rules;
pub(crate) mod transparent;

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Map, Value};
use tabmill_base::{Context, Note, Observer, Result, Silent, catch_panic};
use tabmill_learn::Contributions;
use tabmill_table::read::TableBuilder;
use tabmill_table::{Storage, Table};

use crate::predict::batches::merge_notes;
use crate::{Input, Model, PredictOptions};

/// Each feature's contribution to the raw scores of some rows.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// For each row and output, the score before any feature is known, including any baseline.
    pub base: Vec<f64>,
    /// For each row, feature and output, the feature's contribution. A row's contributions and its
    /// base sum to its raw score.
    pub values: Vec<f64>,
    /// If [asked for](PredictOptions::interactions), the SHAP interaction value for each row, pair of
    /// features and output. A feature's values with all features add up to its contribution.
    pub interactions: Vec<f64>,
    /// The identifiers of the rows, and the columns to [keep](PredictOptions::keep).
    pub kept: Arc<Table<'static>>,
    /// The number of raw scores per row: one for each of [`Model::outputs`].
    pub outputs: usize,
    /// Whether the values are exact Shapley values rather than estimates.
    pub exact: bool,
    /// Notes about the table, as for predictions.
    pub notes: Vec<Note>,
}

impl Model {
    /// The scale of the raw scores: `value`, `log`, `log_odds`, `softmax` or `probability`.
    pub fn scale(&self) -> &'static str {
        self.manifest.target.score_scale()
    }

    /// Each feature's importance as a fraction of the total, in descending order.
    pub fn importance(&self) -> Vec<(&str, f64)> {
        let names = self.schema().features().map(|column| &*column.name);
        let mut importances: Vec<_> = names.zip(self.predictor.feature_importances()).collect();
        importances.sort_by(|a, b| b.1.total_cmp(&a.1));
        importances
    }

    /// The whole model as rows of a table. A row is a tree's node, a rule, a coefficient or a bin.
    pub fn terms(&self) -> Vec<Map<String, Value>> {
        self.predictor.terms(self.schema(), &self.manifest.target)
    }

    /// The intercept of each output: the raw score that the terms are added to.
    pub fn start(&self) -> &[f64] {
        &self.start
    }

    /// Explains every row of a table, on the CPU.
    ///
    /// # Errors
    /// As for [`Self::predict`].
    pub fn explain<'a>(&self, input: impl Into<Input<'a>>) -> Result<Explanation> {
        self.explain_with(input.into(), &PredictOptions::default(), &Silent)
    }

    /// [`Self::explain`] with options.
    ///
    /// # Errors
    /// Also if `observer` interrupts.
    pub fn explain_with(
        &self,
        input: Input<'_>,
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<Explanation> {
        catch_panic(|| {
            let context = Context::new(options.threads, observer)?;
            let trees = options.interactions.then(|| self.trees()).transpose()?;
            let width = self.encoder.width();
            let sources = Vec::from_iter((0..width).map(|feature| [feature; 2]));
            let mut bases = Vec::new();
            let mut all_values = Vec::new();
            let mut interactions = Vec::new();
            let mut notes = Vec::new();
            let mut kept = TableBuilder::new([].iter(), &Storage::Memory);
            let mut stream = self.stream_with_kept(input, options, &context)?;
            while let Some(batch_notes) = stream.next(&context, |table, resolver, _| {
                kept.push(self.kept_columns(table, options)?, &context)?;
                let (features, baseline, batch_notes) =
                    self.encode_batch(table, resolver, options, &context)?;
                let Contributions { base, values } =
                    self.predictor.contributions(&features, &context)?;
                let mut base = base.repeat(features.len());
                baseline.add_to(&mut base);
                bases.extend(base);
                append(&mut all_values, values);
                if let Some(trees) = trees {
                    append(
                        &mut interactions,
                        trees.interactions(&features, &sources, width, &context)?,
                    );
                }
                Ok(batch_notes)
            })? {
                merge_notes(&mut notes, &batch_notes);
            }
            notes.extend(stream.take_notes());
            self.manifest.target.orient_changes(&mut interactions);
            self.manifest.target.orient_scores(&mut bases);
            self.manifest.target.orient_changes(&mut all_values);
            let outputs = self.manifest.target.outputs();
            let exact = self.predictor.is_exact();
            let kept = Arc::new(kept.finish()?);
            Ok(Explanation {
                base: bases,
                values: all_values,
                interactions,
                kept,
                outputs,
                exact,
                notes,
            })
        })
    }

    /// What `tabmill explain --json` prints without a table, except for the terms.
    #[doc(hidden)]
    pub fn summary(&self) -> Value {
        let importance: IndexMap<_, _> = self.importance().into_iter().collect();
        serde_json::json!({ "importance": importance, "scale": self.scale(), "start": self.start() })
    }
}

/// Appends a batch's values. The first, which is often the only one, is not copied.
fn append(all: &mut Vec<f64>, batch: Vec<f64>) {
    if all.is_empty() { *all = batch } else { all.extend(batch) }
}
