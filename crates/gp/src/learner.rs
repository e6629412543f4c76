//! Gaussian processes as a learner: the plan, the held-out score, and the fit on all rows.

use std::sync::Arc;

use tabmill_base::text::count;
use tabmill_base::{Context, Error, Note, Result};
use tabmill_device::{Demand, Seat};
use tabmill_learn::parameters::{Setting, json};
use tabmill_learn::{Fitted, HeldOut, Learner, Predictor, Tensor, Training, Truth, parts_to_score};

use crate::covariance::Space;
use crate::fit::{Data, Hyperparameters, Job};
use crate::inputs::{Inputs, Points, select};
use crate::machine::Machine;
use crate::mean::Mean;
use crate::model::Process;
use crate::parameters::Recipe;
use crate::plan::Plan;
use crate::solver::Kind;

impl Learner for Recipe {
    fn demand(&self, training: Training<'_>, _: usize) -> Result<Demand> {
        let inputs = Inputs::new(training.schema);
        Ok(crate::gpu::demand(self, Plan::new(self, training, &inputs)?, training))
    }

    /// The fit on all rows starts from what the last fold found, so that one stays with it.
    fn separable_folds(&self, training: Training<'_>) -> usize {
        training.folds.map_or(0, |own| own - 1)
    }

    fn fit(&self, training: Training<'_>, seat: &Seat, context: &Context<'_>) -> Result<Fitted> {
        let (Training { target, examples, .. }, mut inputs) =
            (training, Inputs::new(training.schema));
        let (truth, has_classes, machine) =
            (examples.truth, target.task.has_probabilities(), Machine { context, seat });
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
                   notes: &mut Vec<Note>| {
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
            };
            let (found, inference) = job.run(earlier, notes)?;
            Ok::<_, Error>((Process::new(&job, target.task, &found, inference), found))
        };

        let (mut notes, mut scores, mut last) = (Vec::new(), Vec::new(), None);
        let parts = parts_to_score(training, self.given.validation_fraction, &mut notes)?;
        let of_part = |held: &[usize]| {
            let rest = tabmill_learn::others(held, truth.rows());
            let [own, others] = [&rest, held].map(|rows| select((*points).as_ref(), rows));
            let (process, found) = fit(Arc::new(own), &truth.select(&rest), None, &mut Vec::new())?;
            Ok::<_, Error>((process.scores(others.as_ref(), machine)?, found))
        };
        let done = training
            .division
            .results(|fold| Ok([("scores", Tensor::F64(of_part(&parts[fold])?.0))].into()))?;
        for own in done {
            scores.extend(own.numbers("scores")?);
        }
        for held in &parts[done.len()..] {
            let (own, found) = of_part(held)?;
            scores.extend(own);
            last = Some(found);
        }
        let (process, _) = fit(points, truth, last.as_ref(), &mut notes)?;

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
