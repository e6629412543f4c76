//! Running the learner, and making a model of what it returns.

use std::time::Instant;

use tabmill_base::{Context, Error, Note, Progress, Result};
use tabmill_device::Seat;
use tabmill_learn::{
    Examples, Fitted, HeldOut, Metric, Objective, Predictor, Target, Task, Training, Uses,
};
use tabmill_table::{Encoder, Features, Rows, Storage};

use super::Trainer;
use super::checkpoint::Snapshots;
use super::tables::First;
use crate::answers::Known;
use crate::evaluate::score;
use crate::further::Further;
use crate::model::Manifest;
use crate::needs::{Needs, Remembered};
use crate::{Entry, Input, Model, aims, file};

const TIMED_ROWS: usize = 1000;

impl Trainer {
    pub(super) fn train(
        &self,
        first: First<'_>,
        valid: &[Input<'_>],
        storage: &Storage,
        context: &Context<'_>,
    ) -> Result<Model> {
        let (First { schema, target, examples, read, mut notes }, options) = (first, &self.options);
        let metric = options
            .metric
            .as_ref()
            .map_or(Ok(Metric::of(&target)[0]), |name| Metric::named(name, &target))?;
        let (directions, class_weights) = (
            aims::directions(options, &schema, &target)?,
            aims::class_weights(options, &target, examples.truth)?,
        );

        let encoder = Encoder::of_model(
            &schema,
            read.notation,
            self.aims.uses.iter().map(|own| own.0.clone()),
        );
        let known = Known {
            target: &target,
            uses: &Uses { group: None, noise: None, ..self.aims.uses.clone() },
        };
        let place = |number: usize| {
            if valid.len() > 1 {
                format!("validation table {}", number + 1)
            } else {
                "validation table".to_owned()
            }
        };
        let (mut tables, mut features) = (Vec::new(), Vec::new());
        for (number, &input) in valid.iter().enumerate() {
            let mut needs = Needs::to_predict((&schema, &encoder), &read, &options.read);
            needs.budget = self.budget;
            tables.push(
                Further::read(input, needs, (&encoder, known), storage, context)
                    .map_err(|error: Error| error.within(place(number)))?,
            );
        }
        for (number, table) in tables.iter().enumerate() {
            let (own, more) = table.features(false).map_err(|error| error.within(place(number)))?;
            features.push(own);
            notes.extend(more.into_iter().map(|mut note| {
                note.message = format!("{}: {}", place(number), note.message);
                note
            }));
        }
        let valid: Vec<_> = features
            .iter()
            .zip(&tables)
            .map(|(features, own)| Examples { features, truth: &own.labelled.truth })
            .collect();

        let earlier = self.earlier.as_ref().map(|model| model.stored());
        let training = Training {
            valid: &valid,
            folds: options.cv,
            metric,
            class_weights: &class_weights,
            custom_loss: self.custom_loss.as_deref(),
            earlier: earlier.as_ref(),
            directions: &directions,
            seed: options.seed,
            storage,
            ..Training::new(&schema, &target, examples)
        };
        let snapshots = options
            .checkpoint
            .as_ref()
            .map(|folder| Snapshots::open(folder, self, training, context))
            .transpose()?;
        notes.extend(snapshots.as_ref().and_then(Snapshots::note));
        let checkpoint = snapshots.as_ref().map(|own| own as _);
        self.run(Training { checkpoint, ..training }, read, notes, context)
    }

    fn run(
        &self,
        training: Training<'_>,
        read: Remembered,
        mut notes: Vec<Note>,
        context: &Context<'_>,
    ) -> Result<Model> {
        let Training { schema, examples: Examples { features, .. }, seed, metric, .. } = training;
        let demand = self.learner.demand(training, context.threads())?;
        let (placement, seat) = self.policy.place(self.family.name, &demand, context)?;
        context.report(Progress::Planned(&placement.to_string()));

        let started = Instant::now();
        let Fitted { predictor, held_out, history, parameters, notes: more } =
            self.learner.fit(training, &seat, context)?;
        let target = with_curve(training, &*predictor, held_out.as_ref(), context)?;
        let fit_time = started.elapsed().as_secs_f64();
        notes.extend(
            more.into_iter()
                .chain(seat.note())
                .chain(held_out.as_ref().and_then(|_| self.doubt(training))),
        );

        let (started, timed) =
            (Instant::now(), features.rows().slice(0..features.len().min(TIMED_ROWS)));
        predict_at_home(&*predictor, features, &timed, context)?;
        let predict_time = started.elapsed().as_secs_f64() * TIMED_ROWS as f64 / timed.len() as f64;

        let metrics = [vec![metric], Metric::of(&target)].concat();
        let (scored_on, scores) = match held_out {
            Some(HeldOut { truth, scores, method }) => {
                (Some(method), score(&metrics, &target, &truth, scores, context)?)
            }
            None => Default::default(),
        };
        let (name, metric) = (self.family.name.to_owned(), metric.to_string());
        let entry = Entry {
            name,
            score: scores.get(&metric),
            metric,
            scores,
            scored_on,
            fit_time,
            predict_time,
            params: parameters,
        };
        let defined = |all: Vec<f64>| {
            all.into_iter().map(|score| Some(score).filter(|own| own.is_finite())).collect()
        };
        let manifest = Manifest {
            written_by: concat!("tabmill ", env!("CARGO_PKG_VERSION")).to_owned(),
            fingerprint: file::fingerprint(self.family.name, &target, schema, &predictor.store()),
            family: self.family.name.to_owned(),
            target,
            uses: self.aims.uses.clone(),
            monotone: self.options.monotone.clone(),
            class_weights: training.class_weights.to_vec(),
            rows: features.len() as u64,
            seed,
            schema: schema.clone(),
            read,
            plan: vec![placement],
            leaderboard: vec![entry],
            history: history.into_iter().map(|(name, all)| (name, defined(all))).collect(),
            notes,
        };
        Ok(Model::new(manifest, predictor))
    }

    /// What the options give to doubt of a held-out score.
    fn doubt(&self, training: Training<'_>) -> Option<Note> {
        let message = if self.earlier.is_some() && training.valid.is_empty() {
            "if the earlier model learned from these rows, the score is hopeful and early stopping is \
             misled. Give a validation table".to_owned()
        } else if training.target.loss == Objective::Custom && self.options.metric.is_none() {
            format!(
                "the score and early stopping follow {}, not the loss function. Choose a metric that suits it",
                training.metric
            )
        } else {
            return None;
        };
        Some(Note::new("doubtful_score", message))
    }
}

/// A new model predicts on the CPU, unless the rows are not there.
fn predict_at_home(
    predictor: &dyn Predictor,
    features: &Features<'_>,
    rows: &Rows<'_>,
    context: &Context<'_>,
) -> Result<Vec<f64>> {
    let seat = predictor.demand(features).home.as_ref().map(Seat::on).unwrap_or_default();
    predictor.predict(features, rows, &seat, context)
}

/// The target, with what a survival curve needs. A spread is taken from rows that the model has not
/// learned if there are any; a baseline hazard needs the events of all.
fn with_curve(
    training: Training<'_>,
    predictor: &dyn Predictor,
    held_out: Option<&HeldOut>,
    context: &Context<'_>,
) -> Result<Target> {
    let (mut target, Examples { features, truth }) = (training.target.clone(), training.examples);
    let (truth, mut scores) = match (held_out, &target.loss) {
        _ if target.task != Task::Survival => return Ok(target),
        (Some(own), Objective::Aft { .. }) if own.truth.events.contains(&true) => {
            (&own.truth, own.scores.clone())
        }
        _ => (truth, predict_at_home(predictor, features, features.rows(), context)?),
    };
    truth.baseline.add_to(&mut scores);
    target.fit_curve(truth, &scores);
    Ok(target)
}
