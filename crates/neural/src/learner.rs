//! Networks as a learner: which rows are held out, and the model that is made of their networks.

use std::collections::BTreeMap;

use tabmill_base::memory::size;
use tabmill_base::text::count;
use tabmill_base::{Context, Error, Note, Result};
use tabmill_device::{Demand, Seat};
use tabmill_learn::parameters::{Setting, json};
use tabmill_learn::{
    Examples, Fitted, HeldOut, Learner, Training, Truth, full_folds, others, parts_to_score,
};
use tabmill_table::{Keeping, Rows};

use crate::calibration::Calibration;
use crate::course::{Course, Exam, Outcome, scales};
use crate::inputs::{Encoded, Inputs};
use crate::model::Perceptron;
use crate::parameters::Parameters;
use crate::shape::Shape;

/// Below this, one held-out part costs too many rows and is a noisy guide.
const ROWS_FOR_FOLDS: std::ops::Range<usize> = 20..20_000;
const USUAL_FOLDS: usize = 4;
const HELD_OUT_SHARE: f64 = 0.1;
/// Weights are unequal if their effective sample size is below this share of the rows.
const EQUAL_SHARE: f64 = 0.8;
/// Of the weights: themselves, their gradient, moments and mean, and the best so far.
const COPIES: usize = 10;
const MOST_BYTES_OF_WEIGHTS: usize = 16 << 30;
/// The rows and outputs that importance is measured on.
const EXPLAINED_SCORES: usize = 200;

/// The result of one training run, before calibration.
struct Trained {
    model: Perceptron,
    held_out: Option<HeldOut>,
    history: Vec<(String, Vec<f64>)>,
    epochs: usize,
    stopped_early: bool,
    notes: Vec<Note>,
}

impl Parameters {
    fn shape(&self, Training { examples, target, .. }: Training<'_>) -> Shape {
        Shape::new(
            examples.features.width(),
            [self.width, self.n_layers, self.n_members],
            target.outputs(),
        )
    }

    fn held_out(&self, training: Training<'_>, notes: &mut Vec<Note>) -> Result<Vec<Vec<usize>>> {
        let Training { target, folds, valid, seed, .. } = training;
        let truth = training.examples.truth;
        let is_free = self.early_stopping && folds.is_none() && valid.is_empty();
        if is_free
            && ROWS_FOR_FOLDS.contains(&truth.rows())
            && let Ok(folds) = full_folds(target, truth, USUAL_FOLDS, seed)
        {
            return Ok(folds);
        }
        parts_to_score(training, if self.early_stopping { HELD_OUT_SHARE } else { 0.0 }, notes)
    }

    /// Calibrates on the run's held-out training rows. If it has none, further networks are trained
    /// on folds for the purpose. Returns `None` if the weights are about equal, or the rows too few.
    fn calibration(
        &self,
        training: Training<'_>,
        trained: &Trained,
        context: &Context<'_>,
    ) -> Result<Option<Calibration>> {
        let target = training.target;
        let truth = training.examples.truth;
        let is_unequal = truth.effective_rows() < EQUAL_SHARE * truth.rows() as f64
            || truth.is_sampled_by_class(target);
        if trained.stopped_early || !target.task.has_classes() || !is_unequal {
            return Ok(None);
        }
        let calibrate = |held_out: &HeldOut| {
            Calibration::fit(held_out, &trained.model.offsets, target, context)
        };
        if let Some(held_out) = trained.held_out.as_ref().filter(|_| training.valid.is_empty()) {
            return calibrate(held_out).map(Some);
        }
        let Ok(mut folds) = full_folds(target, truth, USUAL_FOLDS, training.seed) else {
            return Ok(None);
        };
        folds.truncate(if truth.rows() < ROWS_FOR_FOLDS.end { USUAL_FOLDS } else { 1 });
        let on_folds = Training { valid: &[], ..training.with_parts(&folds) };
        self.train(on_folds, context)?.held_out.as_ref().map(calibrate).transpose()
    }

    fn train(&self, training: Training<'_>, context: &Context<'_>) -> Result<Trained> {
        let Training { schema, target, examples, valid, .. } = training;
        let mut notes = Vec::new();
        let features = examples.features;
        let truth = examples.truth;
        let held = self.held_out(training, &mut notes)?;
        let inputs = Inputs::fit(schema, features, self.n_pieces, context)?;
        let encoded = inputs.encode_all(features, context)?;
        let tables = valid.iter().map(|own| inputs.encode_all(own.features, context));
        let tables: Vec<Encoded> = tables.collect::<Result<_>>()?;

        let parts = held.iter().map(|rows| (rows.clone(), truth.select(rows))).collect();
        let mut exams = Vec::from_iter((!held.is_empty()).then(|| Exam {
            name: "held_out".to_owned(),
            encoded: &encoded,
            parts,
        }));
        exams.extend(valid.iter().zip(&tables).enumerate().map(|(number, (own, encoded))| {
            let parts = vec![((0..encoded.rows()).collect(), own.truth.clone())];
            Exam { name: format!("valid_{number}"), encoded, parts }
        }));
        let lists = match held.is_empty() {
            true => vec![(0..truth.rows()).collect()],
            false => held.iter().map(|rows| others(rows, truth.rows())).collect(),
        };
        let patience =
            (self.early_stopping && !exams.is_empty()).then(|| self.patience(truth.rows()));
        let (offsets, units) = scales(training);
        let shape = self.shape(training);
        let course = Course {
            given: self,
            training,
            context,
            shape,
            inputs: &inputs,
            encoded: &encoded,
            offsets,
            units,
        };
        let Outcome { networks, epochs, scores, history } = course.run(lists, &exams, patience)?;
        let Course { offsets, units, .. } = course;

        let role = if patience.is_some() { ", which also chose the number of epochs" } else { "" };
        let held_out = match (valid.last(), held.concat()) {
            (Some(own), _) => {
                let method =
                    format!("{} of the validation table{role}", count(own.truth.rows(), "row"));
                Some(HeldOut { truth: own.truth.clone(), rows: Vec::new(), scores, method })
            }
            (None, rows) if rows.is_empty() => None,
            (None, rows) => {
                let all = count(rows.len(), "held-out row");
                let folds = held.len();
                let method = match folds {
                    1 => format!("{all}{role}"),
                    _ => {
                        format!("{all} in {folds} folds{role}; the model is the mean of the folds")
                    }
                };
                Some(HeldOut { truth: truth.select(&rows), rows, scores, method })
            }
        };
        notes.extend(held_out.as_ref().and_then(|own| own.doubt(target)));
        let shares = shares(&inputs, &encoded, truth);
        let model =
            Perceptron { inputs, shape, networks, offsets, units, shares, importance: Vec::new() };
        Ok(Trained { model, held_out, history, epochs, stopped_early: patience.is_some(), notes })
    }
}

impl Learner for Parameters {
    fn demand(&self, training: Training<'_>, _: usize) -> Result<Demand> {
        let features = training.examples.features;
        let networks = training.folds.unwrap_or(USUAL_FOLDS);
        features.require_values("mlp")?;
        let cells = |feature| match features.keeping(feature) {
            Keeping::Sparse(stored) => 2 * stored,
            _ => features.len(),
        };
        let of_weights = 4 * COPIES * networks * self.shape(training).weights();
        let cpu_bytes = of_weights
            + 4 * (0..features.width()).map(cells).sum::<usize>()
            + 8 * networks * features.len();
        let budget =
            training.storage.spill().map(|spill| spill.budget).filter(|&own| own < cpu_bytes);
        match budget {
            Some(budget) => Err(Error::parameter(format!(
                "the networks and their rows need {}, and the budget is {}. Raise memory, or choose boost",
                size(cpu_bytes),
                size(budget)
            ))),
            None if of_weights > MOST_BYTES_OF_WEIGHTS => Err(Error::parameter(format!(
                "the networks need {}. Lower width, n_layers or cv",
                size(of_weights)
            ))),
            None => Ok(Demand { cpu_bytes, ..Demand::default() }),
        }
    }

    fn fit(&self, training: Training<'_>, _: &Seat, context: &Context<'_>) -> Result<Fitted> {
        let examples = training.examples;
        let truth = examples.truth;
        let trained = self.train(training, context)?;
        let calibration = self.calibration(training, &trained, context)?;
        let Trained { mut model, mut held_out, history, epochs, notes, .. } = trained;
        if let Some(calibration) = calibration {
            calibration.apply(&mut model.offsets);
            model.units.iter_mut().for_each(|unit| *unit *= calibration.factor);
            if let Some(held_out) = &mut held_out {
                calibration.apply(&mut held_out.scores);
            }
        }
        model.importance = importance(&model, examples, context)?;
        let used = Self {
            epochs: Some(epochs),
            batch_size: Some(self.batch(truth.rows())),
            ..self.clone()
        };
        let Setting::Object(parameters) = json!(used) else {
            unreachable!("a struct is an object")
        };
        Ok(Fitted { predictor: Box::new(model), held_out, history, parameters, notes })
    }
}

fn shares(inputs: &Inputs, rows: &Encoded, truth: &Truth) -> Vec<f32> {
    let weight: f64 = (0..truth.rows()).map(|row| truth.weight(row)).sum();
    let totals = inputs.totals(rows, |row, share| truth.weight(row) * f64::from(share));
    totals.iter().map(|total| (total / weight) as f32).collect()
}

/// Up to `count` rows, evenly spread over the sum of the weights, with how often each was drawn.
fn weighted_sample(truth: &Truth, count: usize) -> BTreeMap<usize, f64> {
    let total: f64 = (0..truth.rows()).map(|row| truth.weight(row)).sum();
    let mut sample = BTreeMap::new();
    let mut sum = 0.0;
    let mut drawn = 0.0;
    for row in 0..truth.rows() {
        sum += truth.weight(row);
        let due = (sum / total * count as f64).round();
        if due > drawn {
            sample.insert(row, due - drawn);
            drawn = due;
        }
    }
    sample
}

/// Each feature's share of the squared contributions on some rows, by their weights.
fn importance(
    model: &Perceptron,
    Examples { features, truth }: Examples<'_>,
    context: &Context<'_>,
) -> Result<Vec<f64>> {
    let outputs = model.shape.outputs;
    let sample = weighted_sample(truth, EXPLAINED_SCORES.div_ceil(outputs));
    let rows: Vec<usize> = sample.keys().map(|&row| features.rows().at(row)).collect();
    let weights: Vec<f64> = sample.into_values().collect();
    let mut squares = vec![0.0; features.width()];
    for (place, value) in
        model.explain(features, &Rows::List(&rows), context)?.values.iter().enumerate()
    {
        squares[place / outputs % features.width()] += weights[place / outputs / features.width()]
            * (value / model.units[place % outputs].max(f64::MIN_POSITIVE)).powi(2);
    }
    let total = squares.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    Ok(squares.iter().map(|own| own / total).collect())
}
