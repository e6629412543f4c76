//! The model of every transparent family: a sum of terms, and nothing else.

mod axis;
mod explain;
mod export;
mod lines;
mod store;
mod term;

pub use axis::{Axis, runs, tidied, weighted_runs};
pub use store::load;
use tabmill_base::memory::zeros;
use tabmill_base::{Context, Result};
use tabmill_device::{Demand, Seat};
use tabmill_learn::onnx::{Graph, Wire};
use tabmill_learn::{Form, Points, Predictor, Stored};
use tabmill_table::bins::Binning;
use tabmill_table::{Features, Rows};
pub use term::{Number, Term};

const ROWS_PER_TASK: usize = 2048;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Sheet {
    pub form: Form,
    pub points: Option<Points>,
    /// The first is the constant.
    pub terms: Vec<Term>,
    importance: Vec<f64>,
    /// A zero for each output, since the constant is a term.
    start: Vec<f64>,
}

impl Sheet {
    pub fn new(form: Form, terms: Vec<Term>) -> Self {
        Self {
            form,
            points: None,
            start: vec![0.0; terms[0].values.len()],
            terms,
            importance: Vec::new(),
        }
    }

    pub fn scores(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        let outputs = self.start.len();
        let mut scores = zeros(rows.len() * outputs, "the predictions")?;
        context.for_each(
            rows.chunks(ROWS_PER_TASK).zip(scores.chunks_mut(ROWS_PER_TASK * outputs)),
            |(rows, scores), _| {
                for term in &self.terms {
                    let places = term.locate(features, &rows).into_iter();
                    places
                        .zip(scores.chunks_mut(outputs))
                        .for_each(|(place, scores)| term.add(place, scores));
                }
            },
        )?;
        Ok(scores)
    }
}

impl Predictor for Sheet {
    fn predict(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        _: &Seat,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        features.require_values("this model")?;
        self.scores(features, rows, context)
    }

    fn demand(&self, _: &Features<'_>) -> Demand {
        Demand::default()
    }

    fn binning(&self) -> Option<&Binning> {
        None
    }

    fn predict_row(&self, row: &[f64], scores: &mut [f64]) {
        scores.fill(0.0);
        self.terms.iter().for_each(|term| term.add(term.locate_row(row), scores));
    }

    fn shift(&mut self, by: f64) -> bool {
        let Term { values, means, .. } = &mut self.terms[0];
        values.iter_mut().chain(means).for_each(|value| *value += by);
        true
    }

    fn store(&self) -> Stored {
        store::store(self)
    }

    fn export(&self, graph: &Graph, features: &[Wire]) -> Option<Wire> {
        Some(graph.op(
            "Sum",
            &Vec::from_iter(self.terms.iter().map(|own| export::term(graph, own, features))),
        ))
    }
}
