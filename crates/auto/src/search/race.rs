//! Which trials are run. Only a time limit makes that depend on the machine.

use std::time::Instant;

use tabmill_base::text::{count, duration};
use tabmill_base::{Error, ErrorKind, Note, Progress, Result};
use tabmill_learn::parameters::{Setting, Settings};
use tabmill_learn::{Guest, Manner, Training, Truth};

use super::bench::{Bench, Outcome, Trial};
use super::lineup::{Entry, lineup};
use super::portfolio;
use super::watch::LAST_ROUND;
use super::work::Size;
use super::{Brief, Effort, Entrant};
use crate::Splits;
use crate::selection::loss;
use crate::view::View;

/// For each effort: the most work of one trial, and the least and most of all.
const WORK: [[f64; 3]; 3] = [[150.0, 0.0, 0.0], [200.0, 50.0, 500.0], [600.0, 150.0, 2500.0]];
/// Between those, all may be so many times the first booster.
const TIMES_THE_FIRST: [f64; 3] = [1.0, 4.0, 12.0];
/// About how many columns arithmetic and group means add.
const USUALLY_ADDED: usize = 35;

pub struct Tried {
    pub name: String,
    pub outcome: Outcome,
    pub loss: f64,
}

pub struct Race<'a> {
    pub brief: Brief<'a>,
    pub bench: Bench<'a>,
    pub splits: &'a Splits,
    /// Of the rows that are scored, split after split.
    pub truth: Truth,
    pub tried: Vec<Tried>,
    pub notes: Vec<Note>,
    pub was_interrupted: bool,
    pub usual: View,
    /// The view of boosters, once a richer one has done better.
    rich: Option<View>,
    pub size: Size,
    pub allowance: f64,
    pub spent: f64,
    seconds: f64,
    failure: Option<Error>,
}

impl<'a> Race<'a> {
    pub fn new(brief: Brief<'a>, mut bench: Bench<'a>, splits: &'a Splits) -> Result<Self> {
        let training = bench.training;
        let truth = training.valid.last().map_or_else(
            || training.examples.truth.select(&splits.held()),
            |own| own.truth.clone(),
        );
        // What is wrong with a guest must not wait for the learners before it.
        for Entrant { family, settings, .. } in
            brief.entrants.iter().filter(|own| own.family.manner.is_guest())
        {
            let demand = (family.learner)(settings)?.demand(training, bench.context.threads())?;
            brief.policy.place(family.name, &demand, bench.context)?;
        }
        let usual = View::usual(training, bench.watch.outer)?;
        let (usual, notes) = match brief.embed {
            Some(name) => bench.embed(usual, name)?,
            None => (usual, Vec::new()),
        };
        let size = Size::new(training, splits.fits()).wider(usual.of_embeddings().count());
        let (tried, allowance, spent, seconds) = Default::default();
        Ok(Self {
            brief,
            bench,
            splits,
            truth,
            tried,
            notes,
            was_interrupted: false,
            usual,
            rich: None,
            size,
            allowance,
            spent,
            seconds,
            failure: None,
        })
    }

    pub fn run(&mut self) -> Result<()> {
        let effort = self.brief.effort;
        let ideas = lineup(self.brief, self.bench.training.target.task, &self.size);
        let [of_one, least, most] = WORK[effort as usize];
        let work = |Entry { entrant, idea, .. }: &Entry<'_>| {
            self.work(&self.trial(entrant, &idea.settings), idea.enriches)
        };
        let works: Vec<f64> = ideas.iter().map(work).collect();
        self.allowance = match self.brief.is_transparent {
            true => of_one,
            false => (TIMES_THE_FIRST[effort as usize] * works[0]).clamp(least, most),
        };
        self.forecast(&ideas, &works);
        for (number, Entry { entrant, idea, is_owed }) in ideas.iter().enumerate() {
            let is_owed = *is_owed || self.tried.is_empty();
            if self.tried.is_empty() && !self.brief.may_serve(entrant.family) {
                break;
            }
            if self.brief.hands.is_some() {
                self.bench.foresee(self.likely(&ideas[number..]), self.splits)?;
            }
            let mut trial = self.trial(entrant, &idea.settings);
            if !self.admits(self.work(&trial, idea.enriches), is_owed)
                || (idea.enriches && !self.enrich(&mut trial))
            {
                continue;
            }
            let rival = self
                .tried
                .iter()
                .find(|own| own.outcome.trial.family.name == idea.family)
                .map(|own| own.loss);
            let view = trial.view.clone();
            let loss = self.enter(trial)?;
            if idea.enriches && rival.is_some_and(|rival| loss < rival) {
                self.rich = Some(view);
            }
        }
        if self.is_tuned() {
            self.tune()?;
        }
        self.bench.foresee(Vec::new(), self.splits)?;
        self.failure.take().filter(|_| self.tried.is_empty()).map_or(Ok(()), Err)
    }

    /// The trials of the `ideas` that are left, as far as they can be told now.
    fn likely(&self, ideas: &[Entry<'_>]) -> Vec<Trial> {
        let mut spent = self.spent;
        let mut trials = Vec::new();
        let mut awaits_view = false;
        for Entry { entrant, idea, is_owed } in ideas {
            let mut trial = self.trial(entrant, &idea.settings);
            let work = self.work(&trial, idea.enriches);
            if self.was_interrupted || !(*is_owed || spent + work <= self.allowance) {
                continue;
            }
            let is_known = match idea.enriches {
                true => self.enrich(&mut trial),
                false => !(awaits_view && trial.family.manner == Manner::Boosting),
            };
            (spent, awaits_view) = (spent + work, awaits_view || idea.enriches);
            trials.extend(is_known.then_some(trial));
        }
        trials
    }

    fn is_tuned(&self) -> bool {
        self.brief.effort == Effort::Best && !self.brief.is_transparent
    }

    fn forecast(&self, ideas: &[Entry<'_>], works: &[f64]) {
        let mut work = 0.0;
        let mut learners = 0;
        for (entry, own) in ideas.iter().zip(works) {
            if entry.is_owed || work + own <= self.allowance {
                (work, learners) = (work + own, learners + 1);
            }
        }
        let context = self.bench.context;
        let is_tuned = self.is_tuned();
        let work = if is_tuned { work.max(self.allowance.min(8.0 * work)) } else { work };
        let seconds =
            (work / Size::speedup(context.threads())).min(self.bench.watch.seconds_to(1.0));
        let effort = self.brief.effort.name();
        let tuning = if is_tuned { " and then tuning" } else { "" };
        let line = format!(
            "effort {effort}, about {}{tuning}, likely to take about {}",
            count(learners, "learner"),
            duration(seconds)
        );
        context.report(Progress::Planned(&line));
    }

    pub fn trial(
        &self,
        Entrant { family, settings: given, .. }: &Entrant,
        idea: &Settings,
    ) -> Trial {
        let mut settings = idea.clone();
        if self.splits.fits() > 1 || self.brief.effort > Effort::Fast {
            settings.extend(portfolio::to_average(family));
        }
        // An option for one family also counts as naming it, but does not choose the families.
        if !self.brief.entrants.iter().all(|entrant| entrant.is_named) {
            settings.extend(portfolio::without_rows(family));
        }
        settings.extend(
            given
                .iter()
                .filter(|own| !own.1.is_null())
                .map(|(name, own)| (name.clone(), own.clone())),
        );
        self.size.bound(family, &mut settings, WORK[self.brief.effort as usize][0]);
        let view = match (family.manner, &self.rich) {
            (Manner::Voting, _) => View::default(),
            (Manner::Transparent(_), _) if self.brief.is_transparent => View::default(),
            (Manner::Conditioning, _) => View::without_text(self.bench.training.schema),
            (Manner::Guest(Guest::Network | Guest::InContext), _) => self.usual.without_grams(),
            (Manner::Boosting, Some(rich)) => rich.clone(),
            _ => self.usual.clone(),
        };
        Trial { family, settings, view }
    }

    pub fn work(&self, trial: &Trial, enriches: bool) -> f64 {
        let added = if enriches {
            USUALLY_ADDED
        } else {
            trial.view.added().saturating_sub(self.usual.added())
        };
        self.size.wider(added).work(trial.family, &trial.settings)
    }

    /// Whether there is work and time left for so much. If so, it counts as spent.
    pub fn admits(&mut self, work: f64, is_owed: bool) -> bool {
        if self.was_interrupted || !(is_owed || self.spent + work <= self.allowance) {
            return false;
        }
        // Half of its rounds give most of what a learner has to give.
        let seconds = 0.5 * work * self.seconds / self.spent.max(f64::MIN_POSITIVE);
        if !self.tried.is_empty() && seconds > self.bench.watch.seconds_to(LAST_ROUND) {
            self.bench.was_hurried = true;
            return false;
        }
        self.spent += work;
        true
    }

    /// Gives a trial the richer view, if there is one to make.
    fn enrich(&self, trial: &mut Trial) -> bool {
        let (training, Some(Tried { outcome: first, .. })) =
            (self.bench.training, self.tried.first())
        else {
            return false;
        };
        let mut importance = vec![0.0; training.examples.features.width()];
        for (share, owners) in
            first.predictor.importance().iter().zip(first.trial.view.owners(training.schema))
        {
            importance[owners[0]] += share;
        }
        trial.view = self.usual.enriched(training, &importance);
        // A pair would make columns interact that must not.
        trial.view != self.usual && !trial.settings.contains_key("interaction_cst")
    }

    /// A trial's outcome and loss, unless it fails or is stopped.
    pub fn attempt(&mut self, trial: Trial, splits: &Splits) -> Result<Option<(Outcome, f64)>> {
        let started = Instant::now();
        let family = trial.family.name;
        let outer = self.bench.watch.outer;
        let outcome = self.bench.run(trial, splits).and_then(|own| {
            let Training { target, metric, .. } = self.bench.training;
            let truth =
                self.truth.select(&(0..own.scores.len() / target.outputs()).collect::<Vec<_>>());
            loss(metric, target, &truth, own.scores.clone(), outer).map(|loss| (own, loss))
        });
        self.seconds += started.elapsed().as_secs_f64();
        match outcome {
            Ok(own) => return Ok(Some(own)),
            Err(error) if error.kind() == ErrorKind::Interrupted => self.stop(error)?,
            Err(error) if error.kind() == ErrorKind::ModelFile => return Err(error),
            Err(error) => {
                self.notes.push(Note::new(
                    "learner_failed",
                    format!("{family} failed, and the others went on: {error}"),
                ));
                self.failure.get_or_insert(error);
            }
        }
        Ok(None)
    }

    /// Goes on with what there is, if the time is up or the caller will take that.
    pub fn stop(&mut self, error: Error) -> Result<()> {
        let watch = self.bench.watch;
        if watch.outer.check().is_ok() && watch.has_passed(1) {
            self.bench.was_hurried = true;
        } else if self.bench.has_model && !self.was_interrupted && watch.outer.settles() {
            self.was_interrupted = true;
        } else {
            return Err(error);
        }
        Ok(())
    }

    /// Runs a trial on all splits, for the leaderboard. Returns its loss.
    pub fn enter(&mut self, trial: Trial) -> Result<f64> {
        if self.tried.iter().any(|own| own.outcome.trial.key() == trial.key()) {
            return Ok(f64::INFINITY);
        }
        let family = trial.family;
        let estimate = self.work(&trial, false);
        let Some((outcome, loss)) = self.attempt(trial, self.splits)? else {
            return Ok(f64::INFINITY);
        };
        let name = match self
            .tried
            .iter()
            .filter(|own| own.outcome.trial.family.name == family.name)
            .count()
        {
            0 => family.name.to_owned(),
            earlier => format!("{}_{}", family.name, earlier + 1),
        };
        let rounds = outcome.record.parameters.get("n_estimators").and_then(Setting::as_f64);
        if let Some(rounds) =
            rounds.filter(|_| self.tried.is_empty() && family.manner == Manner::Boosting)
        {
            self.size.rounds = rounds;
            self.spent += self.work(&outcome.trial, false) - estimate;
        }
        let metric = self.bench.training.metric;
        let line = format!(
            "{name}: {metric} {:.5} in {}",
            metric.as_loss(loss),
            duration(outcome.record.fit_time)
        );
        self.tried.push(Tried { name, outcome, loss });
        self.bench.has_model = true;
        self.bench.context.report(Progress::Tried(&line));
        Ok(loss)
    }
}
