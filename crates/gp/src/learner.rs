//! Gaussian processes as a learner: the plan, the held-out score, and the fit on all rows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tabmill_base::text::count;
use tabmill_base::{Context, Error, Note, Result};
use tabmill_device::{Demand, Seat};
use tabmill_learn::parameters::{Setting, json};
use tabmill_learn::{
    Fitted, HeldOut, Learner, PerTarget, Predictor, Task, Tensor, Training, Truth, parts_to_score,
};

use crate::covariance::Space;
use crate::fit::{Data, Hyperparameters, Job};
use crate::inputs::{Inputs, Points, select};
use crate::machine::Machine;
use crate::mean::Mean;
use crate::model::Process;
use crate::parameters::Recipe;
use crate::plan::Plan;
use crate::solver::Kind;

/// Of a fit's time. The rest is for conditioning on the rows.
const SEARCH_SHARE: f64 = 0.6;

impl Learner for Recipe {
    fn demand(&self, training: Training<'_>, _: usize) -> Result<Demand> {
        let inputs = Inputs::new(training.schema);
        Ok(crate::gpu::demand(self, Plan::new(self, training, &inputs)?, training))
    }

    /// The fit on all rows starts from what the last fold found, so that one stays with it.
    fn separable_folds(&self, training: Training<'_>) -> usize {
        training.folds.filter(|_| !self.fits_targets_apart(training)).map_or(0, |own| own - 1)
    }

    fn fit(&self, training: Training<'_>, seat: &Seat, context: &Context<'_>) -> Result<Fitted> {
        if self.fits_targets_apart(training) {
            return PerTarget::fit(self, training, seat, context);
        }
        let started = Instant::now();
        let machine = Machine { context, seat };
        let Training { target, examples, .. } = training;
        let mut inputs = Inputs::new(training.schema);
        let truth = examples.truth;
        let has_classes = target.task.has_probabilities();
        if has_classes && (self.given.noise.is_some() || !truth.noises.is_empty()) {
            return Err(Error::parameter(
                "noise is for regression, since classes have none. Leave it out",
            ));
        }
        let mut plan = Plan::new(self, training, &inputs)?;
        plan.method.is_single |= plan.method.kind == Kind::Sparse && seat.gpu().is_some();
        let weights: Vec<f64> = (0..truth.rows()).map(|row| truth.weight(row)).collect();
        let points = Arc::new(inputs.learn(examples.features, &weights, context)?);
        let space = Space { inputs, is_normalized: self.given.normalize };
        let mean = match Mean::named(&self.given.mean) {
            Mean::Zero if has_classes && self.given.normalize => Mean::Constant,
            mean => mean,
        };
        let fit = |points: Arc<Points>,
                   truth: &Truth,
                   earlier: Option<&Hyperparameters>,
                   fits_left: usize,
                   notes: &mut Vec<Note>| {
            let seconds = (training.seconds - started.elapsed().as_secs_f64()) / fits_left as f64;
            let allowed = Duration::try_from_secs_f64(SEARCH_SHARE * seconds.max(0.0)).ok();
            let mut data = Data::new(points, target, truth, &self.given);
            data.detrend(mean, &space, context)?;
            let job = Job {
                recipe: self,
                plan: &plan,
                space: &space,
                mean,
                data: &data,
                machine,
                modes: Default::default(),
                deadline: allowed.and_then(|allowed| Instant::now().checked_add(allowed)),
            };
            let (found, inference) = job.run(earlier, notes)?;
            let process = Process::new(&job, target.task, &found, inference);
            let process =
                if self.given.store_rows { process } else { process.distilled(&data, machine)? };
            Ok::<_, Error>((process, found))
        };

        let mut notes = Vec::new();
        let mut scores = Vec::new();
        let mut last = None;
        let parts = parts_to_score(training, self.given.validation_fraction, &mut notes)?;
        let of_part = |part: usize, notes: &mut Vec<Note>| {
            let held = &parts[part];
            let rest = tabmill_learn::others(held, truth.rows());
            let [own, others] = [&rest, held].map(|rows| select((*points).as_ref(), rows));
            let (process, found) =
                fit(Arc::new(own), &truth.select(&rest), None, parts.len() + 1 - part, notes)?;
            Ok::<_, Error>((process.scores(others.as_ref(), machine)?, found))
        };
        let done = training.division.results(|fold| {
            Ok([("scores", Tensor::F64(of_part(fold, &mut Vec::new())?.0))].into())
        })?;
        for own in done {
            scores.extend(own.numbers("scores")?);
        }
        let mut of_parts = Vec::new();
        for part in done.len()..parts.len() {
            let (own, found) = of_part(part, &mut of_parts)?;
            scores.extend(own);
            last = Some(found);
        }
        notes.extend(of_parts.into_iter().find(|note| note.code == "time_limit"));
        let (process, _) = fit(points, truth, last.as_ref(), 1, &mut notes)?;

        let held_out = if let Some(valid) = training.valid.last() {
            let method = format!("{} of the validation table", count(valid.features.len(), "row"));
            let scores = process.predict(valid.features, valid.features.rows(), seat, context)?;
            Some(HeldOut { truth: valid.truth.clone(), rows: Vec::new(), scores, method })
        } else {
            let rows = parts.concat();
            let folds =
                if parts.len() > 1 { format!(" in {} folds", parts.len()) } else { String::new() };
            let method = format!(
                "{}{folds}; the model was then refitted on all rows",
                count(rows.len(), "held-out row")
            );
            (!rows.is_empty()).then(|| HeldOut { truth: truth.select(&rows), rows, scores, method })
        };
        notes.extend(held_out.as_ref().and_then(|own| own.doubt(target)));
        notes.extend(self.given.store_rows.then(|| rows_note(plan.method.kind)));
        let Setting::Object(mut parameters) = json!(self.given) else {
            unreachable!("a struct is an object")
        };
        parameters.insert("solver".to_owned(), json!(plan.method.kind));
        Ok(Fitted {
            predictor: Box::new(process),
            held_out,
            history: Vec::new(),
            parameters,
            notes,
        })
    }
}

impl Recipe {
    /// One learned kernel and noise would be wrong for all targets but those that are alike.
    fn fits_targets_apart(&self, Training { target, examples, .. }: Training<'_>) -> bool {
        let learns_noise = self.given.noise.is_none() && examples.truth.noises.is_empty();
        target.task == Task::Regression
            && target.names.len() > 1
            && (self.given.optimize || learns_noise)
    }
}

fn rows_note(solver: Kind) -> Note {
    let held = match solver {
        Kind::Cholesky | Kind::Cg => "the features of all training rows",
        Kind::Sparse => "the features of some training rows, as inducing points",
        Kind::Ski => "the features of some training rows, and the places of all on its grid",
    };
    let message = format!(
        "the Gaussian process stores {held}, so whoever has the model file has those too. With \
         gp.store_rows=false it stores made-up points instead"
    );
    Note::new("stores_training_rows", message)
}
