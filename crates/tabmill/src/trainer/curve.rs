//! What a survival curve needs besides the score.
//!
//! That rests on held-out rows, because a model's scores of its own rows know too well which of them lasted.

use tabmill_base::{Context, Observer, Result};
use tabmill_device::Seat;
use tabmill_learn::{
    Examples, Objective, Predictor, Target, Task, Training, Truth, hold_out, others,
};
use tabmill_table::Features;

use super::Trainer;
use super::learn::Learned;

const HELD_OUT_SHARE: f64 = 0.25;
const MIN_HELD_OUT_EVENTS: usize = 10;

/// Some training rows, with their scores without the baseline.
struct Sample {
    truth: Truth,
    scores: Vec<f64>,
    is_held_out: bool,
}

/// Passes on an interruption, but no rounds.
struct Quiet<'a>(&'a Context<'a>);

impl Observer for Quiet<'_> {
    fn interrupted(&self) -> bool {
        self.0.check().is_err()
    }
}

fn predict(
    predictor: &dyn Predictor,
    features: &Features<'_>,
    context: &Context<'_>,
) -> Result<Vec<f64>> {
    let seat = predictor.demand(features).home.as_ref().map(Seat::on).unwrap_or_default();
    predictor.predict(features, features.rows(), &seat, context)
}

impl Trainer {
    /// The target of what was `learned`, with its curve if it is of survival.
    pub(super) fn with_curve(
        &self,
        training: Training<'_>,
        learned: &Learned,
        context: &Context<'_>,
    ) -> Result<Target> {
        let mut target = learned.target.clone();
        if target.task != Task::Survival {
            return Ok(target);
        }
        let Examples { features, truth } = training.examples;
        let is_cox = matches!(target.loss, Objective::Cox { .. });
        // Only some of the training rows stand for all; later ones were followed for less long.
        let is_typical = self.options.order_by.is_none()
            && learned.held_out.as_ref().is_none_or(|held| !held.rows.is_empty());
        let held_out = learned
            .held_out
            .as_ref()
            .filter(|held| held.truth.events.contains(&true) && (is_typical || !is_cox));
        let sample = match held_out {
            Some(held) => Some(Sample {
                truth: held.truth.clone(),
                scores: held.scores.clone(),
                is_held_out: true,
            }),
            None if is_cox => self.fit_without_some(training, learned, context)?,
            None => None,
        };
        let Sample { truth: sampled, mut scores, is_held_out } = match sample {
            Some(sample) => sample,
            None => Sample {
                truth: truth.clone(),
                scores: predict(&*learned.predictor, features, context)?,
                is_held_out: false,
            },
        };
        sampled.baseline.add_to(&mut scores);
        let truth = if is_typical || is_cox { truth } else { &sampled };
        // A model that was gone on from may have learned from any row.
        target.fit_curve(truth, &sampled, &scores, is_held_out && self.earlier.is_none());
        Ok(target)
    }

    /// Trains a booster like the one that was `learned`, only to score the rows that it goes without.
    fn fit_without_some(
        &self,
        training: Training<'_>,
        learned: &Learned,
        context: &Context<'_>,
    ) -> Result<Option<Sample>> {
        let truth = training.examples.truth;
        if !learned.rivals.is_empty() || !truth.shard.is_alone() {
            return Ok(None);
        }
        let held = hold_out(training.target, truth, HELD_OUT_SHARE, training.seed);
        if held.iter().filter(|&&row| truth.events[row]).count() < MIN_HELD_OUT_EVENTS {
            return Ok(None);
        }
        let mut parameters = learned.parameters.clone();
        parameters.insert("early_stopping".to_owned(), false.into());
        let learner = (self.family.learner)(&parameters)?;
        let observer = Quiet(context);
        let quiet = Context::new(Some(context.threads()), &observer)?;
        let fitted = training.on_rows(&others(&held, truth.rows()), |rest| {
            let demand = learner.demand(rest, quiet.threads())?;
            let (_, seat) = self.policy.place(self.family.name, &demand, &quiet)?;
            learner.fit(rest, &seat, &quiet)
        })?;
        let scores = training
            .on_rows(&held, |held| predict(&*fitted.predictor, held.examples.features, context))?;
        Ok(Some(Sample { truth: truth.select(&held), scores, is_held_out: true }))
    }
}
