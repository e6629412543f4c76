//! Running one trial: a learner on its view and its device, over the splits.

use std::time::Instant;

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Error, Note, Progress, Result, catch_panic};
use tabmill_device::{Demand, Placement, Policy, Seat};
use tabmill_learn::parameters::{Settings, json};
use tabmill_learn::{
    Checkpoint, Clipped, Examples, Family, Fitted, Manner, Predictor, Stored, Training,
};
use tabmill_table::{Features, Rows, Schema};

use super::errands::Errands;
use super::ledger::{self, Ledger, Record};
use super::portfolio;
use super::watch::{LAST_ROUND, LAST_TRIAL, MIN_TRIAL, Watch};
use crate::blend::Link;
use crate::splits::Splits;
use crate::view::embedding::embedder;
use crate::view::{View, hash};

const TIMED_ROWS: usize = 1000;

#[derive(Clone)]
pub struct Trial {
    pub family: &'static Family,
    pub settings: Settings,
    pub view: View,
}

impl Trial {
    /// Tells it from the other trials of its search.
    pub fn key(&self) -> u32 {
        let mut settings = self.settings.clone();
        // An estimator's name tells it apart, and its digest may differ from one process to the next.
        settings.shift_remove("digest");
        hash(0, json!([self.family.name, settings, self.view.added()]).to_string().chars())
    }

    /// Also from itself on fewer folds.
    pub fn key_on(&self, splits: &Splits) -> u32 {
        self.key() ^ splits.fits() as u32
    }
}

pub struct Outcome {
    pub trial: Trial,
    pub predictor: Box<dyn Predictor>,
    /// On the blend's scale, split after split.
    pub scores: Vec<f64>,
    pub record: Record,
}

pub struct Bench<'a> {
    pub training: Training<'a>,
    pub policy: &'a Policy,
    pub watch: &'a Watch<'a>,
    /// It is the watch's.
    pub context: &'a Context<'a>,
    pub ledger: Option<Ledger<'a>>,
    pub errands: Option<Errands<'a>>,
    pub plan: Vec<Placement>,
    /// Whether any model is there to fall back on, so that a trial can be given up.
    pub has_model: bool,
    pub was_hurried: bool,
}

pub fn timed_rows<'a>(features: &Features<'a>) -> Rows<'a> {
    features.rows().slice(0..features.len().min(TIMED_ROWS / 4))
}

/// The seconds that a thousand rows take on the CPU, unless the rows are not there.
pub fn seconds_to_predict(
    predictor: &dyn Predictor,
    features: &Features<'_>,
    context: &Context<'_>,
) -> Result<f64> {
    let seat = predictor.demand(features).home.as_ref().map(Seat::on).unwrap_or_default();
    let started = Instant::now();
    let rows = timed_rows(features);
    predictor.predict(features, &rows, &seat, context)?;
    Ok(started.elapsed().as_secs_f64() * TIMED_ROWS as f64 / rows.len().max(1) as f64)
}

impl<'a> Bench<'a> {
    /// With no ledger and no other machines.
    pub fn new(
        training: Training<'a>,
        policy: &'a Policy,
        watch: &'a Watch<'a>,
        context: &'a Context<'a>,
    ) -> Self {
        let (ledger, errands, plan, has_model, was_hurried) = Default::default();
        Self { training, policy, watch, context, ledger, errands, plan, has_model, was_hurried }
    }

    /// Lets other machines start on the `trials` that are likely to be run next.
    pub fn foresee(&mut self, mut trials: Vec<Trial>, splits: &Splits) -> Result<()> {
        trials
            .retain(|trial| !self.ledger.as_ref().is_some_and(|own| own.has(trial.key_on(splits))));
        self.errands.as_mut().map_or(Ok(()), |own| own.want(&trials, splits, self.training))
    }

    fn loaded(
        &mut self,
        trial: Trial,
        (record, scores, model): (Record, Vec<f64>, Stored),
    ) -> Result<Outcome> {
        let Training { schema, target, .. } = self.training;
        let predictor = trial.family.load_model(
            &model,
            &trial.view.schema(schema),
            &trial.family.target(target),
        )?;
        self.announce(&record.placement);
        Ok(Outcome { trial, predictor, scores, record })
    }

    /// From the ledger, or else by training, here or elsewhere.
    pub fn run(&mut self, trial: Trial, splits: &Splits) -> Result<Outcome> {
        let key = trial.key_on(splits);
        if let Some(entry) = self.ledger.as_ref().map(|own| own.find(key)).transpose()?.flatten() {
            return self.loaded(trial, entry);
        }
        let mut ledger = self.ledger.take();
        let page = ledger.as_ref().map(|own| own.page(key));
        let outcome = catch_panic(|| {
            self.pace(trial.family, 1);
            let Some(errands) = &mut self.errands else {
                return self.train(trial, splits, page.as_ref().map(|own| own as _));
            };
            let (entry, was_hurried) = errands.finish(&trial, splits, self.context)?;
            self.was_hurried |= was_hurried;
            self.loaded(trial, ledger::read(&entry)?)
        });
        self.was_hurried |= self.watch.spent() > LAST_ROUND;
        let entered = match (&mut ledger, &outcome) {
            (Some(ledger), Ok(own)) if !self.was_hurried => {
                ledger.enter(key, &own.record, &own.scores, own.predictor.store())
            }
            _ => Ok(()),
        };
        self.ledger = ledger;
        entered.and(outcome)
    }

    fn train(
        &mut self,
        trial: Trial,
        splits: &Splits,
        checkpoint: Option<&dyn Checkpoint>,
    ) -> Result<Outcome> {
        let started = Instant::now();
        let link = Link::of(trial.family, self.training.target);
        let (fitted, placement, predict_time) = self.with_view(&trial, |bench, training| {
            let (fitted, placement) = match splits {
                Splits::Forward(periods) | Splits::Given(periods) => {
                    bench.forward(&trial, training, periods)?
                }
                _ => {
                    let parts = if let Splits::Folds(folds) = splits { &folds[..] } else { &[] };
                    bench.fit(
                        trial.family,
                        &trial.settings,
                        Training { checkpoint, ..training.with_parts(parts) },
                    )?
                }
            };
            let seconds =
                seconds_to_predict(&*fitted.predictor, training.examples.features, bench.context)?;
            Ok((fitted, placement, seconds))
        })?;
        let Fitted { predictor, held_out, mut history, parameters, notes } = fitted;
        let scores: Vec<f64> =
            held_out.iter().flat_map(|own| &own.scores).map(|&own| link.apply(own)).collect();
        if scores.is_empty() || !scores.iter().all(|own| own.is_finite()) {
            return Err(Error::data("it gave no finite scores for the held-out rows"));
        }
        let history = history
            .pop()
            .into_iter()
            .flat_map(|own| own.1)
            .map(|own| own.is_finite().then_some(own))
            .collect();
        let record = Record {
            placement,
            parameters,
            history,
            notes,
            fit_time: started.elapsed().as_secs_f64(),
            predict_time,
        };
        Ok(Outcome { trial, predictor, scores, record })
    }

    /// One model of all rows, with what its trial found by stopping early.
    pub fn refit(&mut self, Outcome { trial, record, .. }: &Outcome) -> Result<Box<dyn Predictor>> {
        let settings = portfolio::to_refit(trial.family, &record.parameters);
        let fit = |bench: &mut Self, training: Training<'_>| {
            bench.fit(trial.family, &settings, training.with_parts(&[]))
        };
        catch_panic(|| self.with_view(trial, fit)).map(|own| own.0.predictor)
    }

    /// Sets the watch for one of so many `fits` that are left of a trial.
    fn pace(&self, family: &Family, fits: usize) {
        let spent = self.watch.spent();
        let can_stop = family.manner.stops_early();
        // Cut short, these have little to give, but more than an overrun.
        let is_last_resort = !self.has_model
            && matches!(
                family.manner,
                Manner::Conditioning | Manner::Voting | Manner::Transparent(_)
            );
        let left = (LAST_ROUND - spent).max(if is_last_resort { MIN_TRIAL } else { f64::MIN });
        let last_round =
            if can_stop || is_last_resort { spent + left / fits as f64 } else { f64::INFINITY };
        self.watch.set([last_round, if self.has_model { LAST_TRIAL } else { f64::INFINITY }]);
    }

    pub fn with_view<T>(
        &mut self,
        trial: &Trial,
        work: impl FnOnce(&mut Self, Training<'_>) -> Result<T>,
    ) -> Result<T> {
        let Training { schema, target, examples, valid, directions, seed, .. } = self.training;
        let context = self.watch.outer;
        let tables = || [&examples].into_iter().chain(valid);
        let seen: Vec<_> = tables()
            .map(|own| trial.view.of(own.features, own.features.rows(), context))
            .collect::<Result<_>>()?;
        let features: Vec<_> = seen.iter().map(|own| own.features()).collect();
        let all: Vec<_> = tables()
            .zip(&features)
            .map(|(own, features)| Examples { features, truth: own.truth })
            .collect();
        let owners = trial.view.owners(schema);
        let added = trial.view.added();
        if owners.is_empty() {
            return Err(Error::data(format!(
                "the table has only text, which {} cannot read. Add boost to the models, or for a guest embed the text",
                trial.family.name
            )));
        }
        let directions: Vec<_> =
            owners.iter().filter_map(|own| directions.get(own[0]).copied()).collect();
        let training = Training {
            schema: &summarised(trial.view.schema(schema), &features[0], added, context)?,
            target: &trial.family.target(target),
            examples: all[0],
            valid: &all[1..],
            directions: &directions,
            checkpoint: None,
            seed: Stream::new(seed, Purpose::Search).bits(trial.key().into()),
            ..self.training
        };
        work(self, training)
    }

    pub fn fit(
        &mut self,
        family: &Family,
        settings: &Settings,
        training: Training<'_>,
    ) -> Result<(Fitted, Placement)> {
        let learner = (family.learner)(settings)?;
        let demand = learner.demand(training, self.context.threads())?;
        let (placement, seat) = self.policy.place(family.name, &demand, self.context)?;
        self.announce(&placement);
        let training = Training { seconds: self.watch.seconds_of_rounds(), ..training };
        let fit = |training: Training<'_>| family.fit(&*learner, training, &seat, self.context);
        let mut fitted = if training.clips_inputs && family.manner.extrapolates() {
            Clipped::fit(training, self.watch.outer, fit)?
        } else {
            fit(training)?
        };
        self.was_hurried |=
            self.watch.has_passed(0) || fitted.notes.iter().any(|note| note.code == "time_limit");
        fitted.notes.extend(seat.notes());
        Ok((fitted, placement))
    }

    /// The `usual` view, with the vectors that the model `name` gives for its texts.
    pub fn embed(&mut self, usual: View, name: &str) -> Result<(View, Vec<Note>)> {
        if !usual.hides_text {
            return Err(Error::data(
                "embed is given, but no column is text. Give one the role text (--role, or roles=), or leave embed out",
            ));
        }
        let (model, mut berth) = embedder()?.find(name, &self.policy.request())?;
        let view = usual.embedded(model);
        let notes = std::mem::take(&mut berth.notes);
        let Training { examples, valid, .. } = self.training;
        let cpu_bytes = size_of::<f32>() * examples.features.len() * view.of_embeddings().count();
        let demand = Demand {
            cpu_bytes,
            own_choice: Some(Box::new(move |_| Ok(berth.clone()))),
            ..Demand::default()
        };
        let (placement, seat) = self.policy.place("embedding", &demand, self.context)?;
        self.announce(&placement);
        for (Examples { features, .. }, own) in
            valid.iter().chain([&examples]).zip(view.embedding.iter().cycle())
        {
            own.vectors(features, features.rows(), seat.request(), self.watch.outer)?;
        }
        Ok((view, notes))
    }

    /// A family has one line of the plan for each device that it uses.
    fn announce(&mut self, placement: &Placement) {
        if !self
            .plan
            .iter()
            .any(|own| (&own.name, &own.device) == (&placement.name, &placement.device))
        {
            self.context.report(Progress::Planned(&placement.to_string()));
            self.plan.push(placement.clone());
        }
    }

    /// Scores each period by a model of the rows before it, and then trains on all rows.
    fn forward(
        &mut self,
        trial: &Trial,
        training: Training<'_>,
        periods: &[[Vec<usize>; 2]],
    ) -> Result<(Fitted, Placement)> {
        let Examples { features, truth } = training.examples;
        let training = training.with_parts(&[]);
        let mut scores = Vec::new();
        let mut last = None;
        for (number, period) in periods.iter().enumerate() {
            let in_table = period
                .each_ref()
                .map(|rows| rows.iter().map(|&row| features.rows().at(row)).collect::<Vec<_>>());
            let features = in_table.each_ref().map(|rows| features.select(Rows::List(rows)));
            let truths = period.each_ref().map(|rows| truth.select(rows));
            let [examples, later] =
                [0, 1].map(|own| Examples { features: &features[own], truth: &truths[own] });
            self.pace(trial.family, periods.len() + 1 - number);
            let (own, _) = self.fit(
                trial.family,
                &trial.settings,
                Training { examples, valid: &[later], ..training },
            )?;
            scores.extend(own.held_out.iter().flat_map(|own| &own.scores));
            last = Some(own);
        }
        let mut last = last.expect("there is a period");
        self.pace(trial.family, 1);
        let (whole, placement) =
            self.fit(trial.family, &portfolio::to_refit(trial.family, &last.parameters), training)?;
        last.held_out.iter_mut().for_each(|own| own.scores = std::mem::take(&mut scores));
        Ok((Fitted { predictor: whole.predictor, ..last }, placement))
    }
}

/// With summaries for the last so many of the `features`.
fn summarised(
    mut schema: Schema,
    features: &Features<'_>,
    added: usize,
    context: &Context<'_>,
) -> Result<Schema> {
    let mut more = schema.clone();
    more.columns = schema.columns.split_off(schema.columns.len() - added);
    more.summarise(
        &features
            .with((features.width() - added..features.width()).map(|own| features.column(own))),
        context,
    )?;
    schema.columns.extend(more.columns);
    Ok(schema)
}
