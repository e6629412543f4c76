//! Running one learner, or a search.

use std::time::{Duration, Instant};

use indexmap::IndexMap;
use tabmill_auto::checks::{Copies, Signal};
use tabmill_auto::{
    Arrangement, Brief, Conformal, Effort, Found, Hands, Rival, Splits, folds_elsewhere,
};
use tabmill_base::{Context, Error, Note, Progress, Result, Shard, Silent};
use tabmill_device::{Placement, Seat};
use tabmill_learn::parameters::Settings;
use tabmill_learn::{
    Division, Examples, Fitted, HeldOut, Manner, Metric, Objective, Predictor, Target, Training,
    Truth, balancing_shift, full_folds, rounded_weight,
};
use tabmill_table::Role;

use super::{Trainer, inherited};

const VERDICT_FOLDS: usize = 5;

pub(super) struct Learned {
    pub family: &'static str,
    /// As the predictor's raw scores have it.
    pub target: Target,
    pub predictor: Box<dyn Predictor>,
    /// Fewer than the table's, if a time limit allowed only a sample.
    pub rows: usize,
    pub held_out: Option<HeldOut>,
    pub parameters: Settings,
    pub history: IndexMap<String, Vec<Option<f64>>>,
    /// None unless there was a search.
    pub rivals: Vec<Rival>,
    pub sizes: Option<(Conformal, Box<dyn Predictor>)>,
    pub plan: Vec<Placement>,
    pub notes: Vec<Note>,
    pub fit_time: f64,
}

/// Those that can be told without a pass over the disk or the network.
fn copies(training: Training<'_>, context: &Context<'_>) -> Result<Option<Copies>> {
    let is_needless = training.storage.spill().is_some()
        || !training.valid.is_empty()
        || !training.examples.truth.shard.is_alone();
    if is_needless { Ok(None) } else { Copies::find(training.examples.features, context) }
}

/// Under a log link, shifts a model so that the predicted total of the training rows is the actual one.
fn balance(
    training: Training<'_>,
    predictor: &mut dyn Predictor,
    held_out: Option<&mut HeldOut>,
    seat: &Seat,
    context: &Context<'_>,
) -> Result<()> {
    if training.target.link().is_none() {
        return Ok(());
    }
    let Examples { features, truth } = training.examples;
    let scores = predictor.predict(features, features.rows(), seat, context)?;
    if let Some(shift) = balancing_shift(training.target, truth, &scores)
        && predictor.shift(shift)
    {
        held_out.into_iter().flat_map(|held| &mut held.scores).for_each(|score| *score += shift);
    }
    Ok(())
}

/// One line for each device that some shard has, this one's first.
fn of_each_device(shard: &Shard, own: Placement) -> Vec<Placement> {
    let mut plan = vec![own.clone()];
    for other in shard.gathered(vec![own]) {
        if plan.iter().all(|own| own.device != other.device) {
            plan.push(other);
        }
    }
    plan
}

impl Trainer {
    /// The run has `started` with the reading of the table.
    pub(super) fn learn(
        &self,
        training: Training<'_>,
        arrangement: &Arrangement,
        (started, hands): (Instant, Option<&dyn Hands>),
        context: &Context<'_>,
    ) -> Result<Learned> {
        let now = Instant::now();
        self.with_splits(training, arrangement, context, |training, search| {
            let Some((effort, splits, of_copies)) = search else {
                let mut alone = self.learn_alone(training, hands, context)?;
                let message = format!(
                    "there are too few rows or groups for a search, so only {} is trained",
                    alone.family
                );
                let is_missed = training.examples.features.binned().is_none()
                    && self.course.entrants[1..].iter().any(|own| own.is_named);
                alone.notes.extend(is_missed.then(|| Note::new("family_left_out", message)));
                return Ok(alone);
            };
            let brief = self.brief(effort, self.course.limit.map(|own| (started, own)), hands);
            let Found {
                family,
                mut predictor,
                rows,
                mut held_out,
                rivals,
                parameters,
                sizes,
                plan,
                notes,
            } = tabmill_auto::search(brief, training, splits, context)?;
            // The search has balanced only the sample that the time limit allowed.
            if rows < training.examples.truth.rows() {
                let context = Context::new(Some(context.threads()), &Silent)?;
                balance(
                    training,
                    &mut *predictor,
                    Some(&mut held_out),
                    &Seat::default(),
                    &context,
                )?;
            }
            let members = rivals.iter().filter(|own| own.weight > 0.0 && !own.history.is_empty());
            Ok(Learned {
                family,
                target: training.target.clone(),
                predictor,
                rows,
                held_out: Some(held_out),
                parameters,
                history: members.map(|own| (own.name.clone(), own.history.clone())).collect(),
                rivals,
                sizes,
                plan,
                notes: self.course.notes.iter().cloned().chain(of_copies).chain(notes).collect(),
                fit_time: now.elapsed().as_secs_f64(),
            })
        })
    }

    pub(super) fn brief<'a>(
        &'a self,
        effort: Effort,
        limit: Option<(Instant, Duration)>,
        hands: Option<&'a dyn Hands>,
    ) -> Brief<'a> {
        Brief {
            entrants: &self.course.entrants,
            effort,
            limit,
            most_members: self.options.max_models,
            is_transparent: self.course.is_transparent,
            is_plain: self.course.is_plain,
            embed: self.options.embed.as_deref(),
            hands,
            policy: &self.policy,
        }
    }

    /// Lends `work` the job, and if it is a search its effort, its splits and any note on copied rows.
    pub(super) fn with_splits<T>(
        &self,
        training: Training<'_>,
        arrangement: &Arrangement,
        context: &Context<'_>,
        work: impl FnOnce(Training<'_>, Option<(Effort, &Splits, Option<Note>)>) -> Result<T>,
    ) -> Result<T> {
        let tables = [&[training.examples], training.valid].concat();
        let truths: Vec<_> =
            tables.iter().map(|table| table.truth.for_fitting(training.target)).collect();
        let reweighted = tables.iter().zip(&truths).map(|(table, truth)| Examples {
            features: table.features,
            truth: truth.as_ref().unwrap_or(table.truth),
        });
        let tables: Vec<_> = reweighted.collect();
        let class_weights: Vec<f64> =
            training.class_weights.iter().copied().map(rounded_weight).collect();
        let training = Training {
            examples: tables[0],
            valid: &tables[1..],
            class_weights: &class_weights,
            ..training
        };
        let Examples { features, truth } = training.examples;
        let Some(effort) = self.course.effort.filter(|_| features.binned().is_none()) else {
            return work(training, None);
        };
        let copies = copies(training, context)?;
        let is_free = truth.groups.is_none() && matches!(arrangement, Arrangement::Free);
        let grouped = copies
            .as_ref()
            .filter(|_| is_free)
            .map(|own| Truth { groups: Some(own.groups.clone()), ..truth.clone() });
        let training = Training {
            examples: Examples { features, truth: grouped.as_ref().unwrap_or(truth) },
            // Good probabilities come first, and the threshold follows.
            metric: if training.metric.counts_classes() {
                Metric::LogLoss
            } else {
                training.metric
            },
            ..training
        };
        let splits = Splits::new(training, arrangement, effort)?;
        let note = copies.map(|own| own.note(is_free));
        work(training, splits.as_ref().map(|own| (effort, own, note)))
    }

    pub(super) fn learn_alone(
        &self,
        training: Training<'_>,
        hands: Option<&dyn Hands>,
        context: &Context<'_>,
    ) -> Result<Learned> {
        if self.family.manner != Manner::Voting
            && training.schema.features().any(|own| own.role == Role::Text)
        {
            return Err(Error::data(
                "there are too few rows or groups to learn from text. Add rows, or give the column another role",
            ));
        }
        if self.options.order_by.is_some() {
            training.examples.features.require_values("order_by")?;
        }
        let target = self.family.target(training.target);
        let training = Training { target: &target, ..training };
        let demand = self.learner.demand(training, context.threads())?;
        let (placement, seat) = self.policy.place(self.family.name, &demand, context)?;
        context.report(Progress::Planned(&placement.to_string()));

        let started = Instant::now();
        // A shard may have no row that counts.
        let seat = if training.examples.features.is_empty() { Seat::default() } else { seat };
        let done = hands
            .map(|own| folds_elsewhere(own, self.learner.separable_folds(training), context))
            .transpose()?;
        let training = Training {
            division: done.as_deref().map_or(training.division, Division::After),
            ..training
        };
        let Fitted { mut predictor, mut held_out, history, parameters, mut notes } =
            self.family.fit(&*self.learner, training, &seat, context)?;
        if self.needs_folds_for_verdict(training, held_out.as_ref(), context)? {
            let folded = Training { folds: Some(VERDICT_FOLDS), ..training };
            held_out = self.family.fit(&*self.learner, folded, &seat, context)?.held_out;
        }
        balance(training, &mut *predictor, held_out.as_mut(), &seat, context)?;
        let held_out =
            held_out.map(|held| HeldOut { truth: held.truth.for_scoring(&target), ..held });
        let fit_time = started.elapsed().as_secs_f64();
        notes.extend(seat.notes());
        notes.extend(
            self.earlier.as_ref().and_then(|model| inherited::read_note(&self.options.read, model)),
        );
        if held_out.is_some() {
            notes.extend(
                self.doubt(training)
                    .into_iter()
                    .chain(copies(training, context)?.map(|own| own.note(false))),
            );
        }
        let defined =
            |all: Vec<f64>| all.into_iter().map(|own| own.is_finite().then_some(own)).collect();
        let history = history.into_iter().map(|(name, all)| (name, defined(all))).collect();
        let family = self.family.name;
        let plan = of_each_device(&training.examples.truth.shard, placement);
        let (rivals, sizes) = Default::default();
        Ok(Learned {
            family,
            rows: training.examples.truth.all_rows(),
            target,
            predictor,
            held_out,
            parameters,
            history,
            rivals,
            sizes,
            plan,
            notes,
            fit_time,
        })
    }

    /// Whether a linear model shows no skill on a small share of the rows. A weak effect that is
    /// significant in the whole table can hide there, and folds of such a model are cheap.
    fn needs_folds_for_verdict(
        &self,
        training: Training<'_>,
        held_out: Option<&HeldOut>,
        context: &Context<'_>,
    ) -> Result<bool> {
        let truth = training.examples.truth;
        let is_free = training.folds.is_none() && training.valid.is_empty();
        let Some(held) = held_out.filter(|held| {
            is_free && self.family.manner.is_transparent() && 2 * held.rows.len() < truth.rows()
        }) else {
            return Ok(false);
        };
        let is_in_doubt =
            Signal::measure(training, held, context)?.is_some_and(|signal| !signal.is_found());
        Ok(is_in_doubt && full_folds(training.target, truth, VERDICT_FOLDS, training.seed).is_ok())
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
