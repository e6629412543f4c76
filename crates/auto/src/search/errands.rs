//! Trials and folds that other machines run. Each has the table and the options, so an errand only says
//! which work to do. A search starts those that it expects to want, and goes on as it would alone.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tabmill_base::wire::{decode, encode};
use tabmill_base::{Context, Result};
use tabmill_learn::parameters::Settings;
use tabmill_learn::{Division, Stored, Tensor, Training};

use super::Brief;
use super::bench::{Bench, Trial};
use super::ledger;
use super::watch::Watch;
use crate::Splits;
use crate::view::View;

/// Other machines. A ticket stands for an errand that was started.
pub trait Hands: Sync {
    /// How many errands can run at once.
    fn count(&self) -> usize;

    /// The errand will be given the results of those that it comes `after`.
    fn start(&self, errand: &[u8], after: &[u64]) -> Result<u64>;

    /// Waits a moment for the result.
    fn poll(&self, ticket: u64) -> Result<Option<Vec<u8>>>;

    /// The errand is no longer wanted.
    fn release(&self, ticket: u64);
}

/// One piece of work.
#[derive(Serialize, Deserialize)]
pub struct Errand {
    /// None for the one learner of a fit that is no search.
    trial: Option<Order>,
    /// None for all the rest.
    pub fold: Option<usize>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    entrant: usize,
    settings: Settings,
    view: View,
    /// If it is scored on only the first so many.
    folds: Option<usize>,
    /// How much of a time limit is spent, and that limit.
    limit: Option<(Duration, Duration)>,
}

fn result(hands: &dyn Hands, ticket: u64, context: &Context<'_>) -> Result<Stored> {
    loop {
        context.check()?;
        if let Some(bytes) = hands.poll(ticket)? {
            return decode(&bytes);
        }
    }
}

fn start_folds(hands: &dyn Hands, trial: Option<&Order>, folds: usize) -> Result<Vec<u64>> {
    (0..folds)
        .map(|fold| hands.start(&encode(&Errand { trial: trial.cloned(), fold: Some(fold) }), &[]))
        .collect()
}

/// The results of so many `folds` of a fit that is no search.
pub fn folds_elsewhere(
    hands: &dyn Hands,
    folds: usize,
    context: &Context<'_>,
) -> Result<Vec<Stored>> {
    start_folds(hands, None, folds)?.into_iter().map(|own| result(hands, own, context)).collect()
}

/// The errands that a search has started.
pub(super) struct Errands<'a> {
    hands: &'a dyn Hands,
    brief: Brief<'a>,
    /// Of all splits.
    fits: usize,
    /// By a trial's key: its folds, if they are errands of their own, and then the rest.
    started: HashMap<u32, Vec<u64>>,
}

impl<'a> Errands<'a> {
    pub fn new(brief: Brief<'a>, splits: &Splits) -> Option<Self> {
        brief.hands.map(|hands| Self { hands, brief, fits: splits.fits(), started: HashMap::new() })
    }

    /// Starts these `trials`, and gives up all others.
    pub fn want(
        &mut self,
        trials: &[Trial],
        splits: &Splits,
        training: Training<'_>,
    ) -> Result<()> {
        let keys: Vec<u32> = trials.iter().map(|own| own.key_on(splits)).collect();
        let unwanted = self.started.extract_if(|key, _| !keys.contains(key));
        unwanted.flat_map(|own| own.1).for_each(|own| self.hands.release(own));
        // Folds that run apart repeat some work, and could not share a time limit.
        let has_spare = trials.len() < self.hands.count() && self.brief.limit.is_none();
        trials.iter().try_for_each(|own| self.start(own, splits, has_spare.then_some(training)))
    }

    /// With the `training`, its folds are errands of their own.
    fn start(
        &mut self,
        trial: &Trial,
        splits: &Splits,
        training: Option<Training<'_>>,
    ) -> Result<()> {
        if self.started.contains_key(&trial.key_on(splits)) {
            return Ok(());
        }
        let order = Order {
            entrant: self
                .brief
                .entrants
                .iter()
                .position(|own| own.family.name == trial.family.name)
                .unwrap_or(0),
            settings: trial.settings.clone(),
            view: trial.view.clone(),
            folds: Some(splits.fits()).filter(|&own| own < self.fits),
            limit: self.brief.limit.map(|(start, limit)| (start.elapsed(), limit)),
        };
        let folds = match (splits, training) {
            (Splits::Folds(folds), Some(training)) if folds.len() > 1 => {
                (trial.family.learner)(&trial.settings)?.separable_folds(training.with_parts(folds))
            }
            _ => 0,
        };
        let mut tickets = start_folds(self.hands, Some(&order), folds)?;
        tickets
            .push(self.hands.start(&encode(&Errand { trial: Some(order), fold: None }), &tickets)?);
        self.started.insert(trial.key_on(splits), tickets);
        Ok(())
    }

    /// The trial as a ledger has it, and whether a time limit cut it short.
    pub fn finish(
        &mut self,
        trial: &Trial,
        splits: &Splits,
        context: &Context<'_>,
    ) -> Result<(Stored, bool)> {
        self.start(trial, splits, None)?;
        let tickets = self.started.remove(&trial.key_on(splits)).unwrap_or_default();
        let found = result(self.hands, tickets[tickets.len() - 1], context);
        tickets.into_iter().for_each(|own| self.hands.release(own));
        found.and_then(|own| own.json("was_hurried").map(|was_hurried| (own, was_hurried)))
    }
}

impl Errand {
    /// Does it, given the results of the folds that are `done`.
    pub fn perform(
        self,
        brief: Brief<'_>,
        (training, splits): (Training<'_>, &Splits),
        done: &[Stored],
        outer: &Context<'_>,
    ) -> Result<Stored> {
        let Order { entrant, mut settings, view, folds, limit } =
            self.trial.expect("a search gives orders");
        let limit = limit.map(|(spent, limit)| {
            (Instant::now().checked_sub(spent).unwrap_or_else(Instant::now), limit)
        });
        let entrant = &brief.entrants[entrant];
        let watch = Watch::new(outer, limit);
        // What an estimator is known by may differ from one process to the next.
        settings.extend(
            entrant.settings.get_key_value("digest").map(|own| (own.0.clone(), own.1.clone())),
        );
        let trial = Trial { family: entrant.family, settings, view };
        let context = Context::new(Some(outer.threads()), &watch)?;
        let fewer = match (folds, splits) {
            (Some(count), Splits::Folds(all)) => Some(Splits::Folds(all[..count].to_vec())),
            _ => None,
        };
        let run = |division: Division<'_>| {
            let mut bench =
                Bench::new(Training { division, ..training }, brief.policy, &watch, &context);
            let outcome = bench.run(trial, fewer.as_ref().unwrap_or(splits))?;
            let mut model = outcome.predictor.store();
            model.0.extend(outcome.predictor.store_for_training().0);
            let mut entry = ledger::entry(&outcome.record, &outcome.scores, model);
            entry.0.insert("was_hurried".to_owned(), Tensor::json(&bench.was_hurried));
            Ok(entry)
        };
        match self.fold {
            Some(fold) => Division::only(fold, run),
            None => run(Division::After(done)),
        }
    }
}
