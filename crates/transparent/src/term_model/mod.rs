//! The predictor of every transparent family: a sum of terms.

mod axis;
mod explain;
mod export;
mod inference;
mod store;
mod table;
mod term;

pub use axis::{Axis, rounded_edge, value_counts, weighted_value_counts};
pub use explain::exposure_weights;
pub use store::load;
use tabmill_base::memory::zeros;
use tabmill_base::{Context, Result};
use tabmill_device::{DeviceHandle, ResourceEstimate};
use tabmill_learn::onnx::{Graph, ValueId};
use tabmill_learn::{Points, Predictor, Stored, TermKind};
use tabmill_table::{Features, Rows};
pub use term::{Location, NumericFactor, Term};

const ROWS_PER_TASK: usize = 2048;

/// A model whose raw score is the sum of its terms.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct TermModel {
    #[serde(rename = "form")]
    pub term_kind: TermKind,
    /// The points scale, if the model is a scorecard.
    pub points: Option<Points>,
    /// The first term is the intercept.
    pub terms: Vec<Term>,
    importance: Vec<f64>,
    /// A zero for each output, since the intercept is a term.
    #[serde(rename = "start")]
    base_scores: Vec<f64>,
}

impl TermModel {
    pub fn new(term_kind: TermKind, terms: Vec<Term>) -> Self {
        Self {
            term_kind,
            points: None,
            base_scores: vec![0.0; terms[0].values.len()],
            terms,
            importance: Vec::new(),
        }
    }

    /// The raw scores of `rows`, in row-major order.
    pub fn scores(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        let outputs = self.base_scores.len();
        let mut scores = zeros(rows.len() * outputs, "the predictions")?;
        context.for_each(
            rows.chunks(ROWS_PER_TASK).zip(scores.chunks_mut(ROWS_PER_TASK * outputs)),
            |(rows, scores), _| {
                for term in &self.terms {
                    let locations = term.locate(features, &rows).into_iter();
                    locations
                        .zip(scores.chunks_mut(outputs))
                        .for_each(|(location, scores)| term.add(location, scores));
                }
            },
        )?;
        Ok(scores)
    }
}

impl Predictor for TermModel {
    fn predict(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        _: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        features.require_values("this model")?;
        self.scores(features, rows, context)
    }

    fn estimate_resources(&self, _: &Features<'_>) -> ResourceEstimate {
        ResourceEstimate::default()
    }

    fn predict_row(&self, row: &[f64], scores: &mut [f64]) {
        scores.fill(0.0);
        self.terms.iter().for_each(|term| term.add(term.locate_row(row), scores));
    }

    fn shift_scores(&mut self, offset: f64) -> bool {
        let Term { values, means, .. } = &mut self.terms[0];
        values.iter_mut().chain(means).for_each(|value| *value += offset);
        true
    }

    fn store(&self) -> Stored {
        store::store(self)
    }

    fn export(&self, graph: &Graph, features: &[ValueId]) -> Option<ValueId> {
        Some(export::sum(graph, &self.terms, features))
    }
}
