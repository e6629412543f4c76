//! Which trials are run. Only a time limit makes that depend on the machine.

use std::time::Instant;

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::text::{count, duration};
use tabmill_base::{Error, ErrorKind, Note, Progress, Result};
use tabmill_learn::parameters::{Setting, Settings};
use tabmill_learn::{Family, Form, Guest, Manner, Task, Training, Truth};

use super::bench::{Bench, Outcome, Trial};
use super::portfolio::{self, Idea};
use super::tuning::Tuner;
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
/// In each bracket of successive halving: the settings that are drawn, and the share that goes on.
const DRAWN: usize = 6;
const GOING_ON: usize = 3;
const MOST_BRACKETS: usize = 8;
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
    size: Size,
    allowance: f64,
    spent: f64,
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
        let (effort, ideas) = (self.brief.effort, self.ideas());
        let [of_one, least, most] = WORK[effort as usize];
        let work = |(entrant, idea): &(&Entrant, Idea)| {
            self.work(&self.trial(entrant, &idea.settings), idea.enriches)
        };
        let works: Vec<f64> = ideas.iter().map(work).collect();
        self.allowance = match self.brief.is_transparent {
            true => of_one,
            false => (TIMES_THE_FIRST[effort as usize] * works[0]).clamp(least, most),
        };
        self.forecast(&ideas, &works);
        for (number, (entrant, idea)) in ideas.iter().enumerate() {
            let is_owed = Self::is_owed(&ideas, number) || self.tried.is_empty();
            if self.tried.is_empty() && !self.may_serve(entrant.family) {
                break;
            }
            if self.brief.hands.is_some() {
                self.bench.foresee(self.likely(&ideas, number), self.splits)?;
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
            let (view, loss) = (trial.view.clone(), self.enter(trial)?);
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

    /// The trials of the `ideas` from the `next` on, as far as they can be told now.
    fn likely(&self, ideas: &[(&Entrant, Idea)], next: usize) -> Vec<Trial> {
        let (mut spent, mut trials, mut awaits_view) = (self.spent, Vec::new(), false);
        for (number, (entrant, idea)) in ideas.iter().enumerate().skip(next) {
            let mut trial = self.trial(entrant, &idea.settings);
            let work = self.work(&trial, idea.enriches);
            if self.was_interrupted
                || !(Self::is_owed(ideas, number) || spent + work <= self.allowance)
            {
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

    /// Whether a `family` can be part of the model, and is not there only to be compared with.
    pub fn may_serve(&self, family: &Family) -> bool {
        !self.brief.is_transparent || family.manner.is_transparent()
    }

    /// Those of the effort, and the first of each family that the user named or that stands alone.
    fn ideas(&self) -> Vec<(&'a Entrant, Idea)> {
        let (Brief { entrants, effort, .. }, mut all) =
            (self.brief, Vec::<(&Entrant, Idea)>::new());
        let guests = entrants.iter().filter(|own| own.family.manner.is_guest());
        for idea in portfolio::ideas(&self.size)
            .into_iter()
            .chain(guests.map(|own| Idea::usual(own.family)))
        {
            let Some(entrant) = entrants.iter().find(|own| own.family.name == idea.family) else {
                continue;
            };
            let is_first = all.iter().all(|own| own.1.family != idea.family);
            let is_wanted = match self.brief.is_transparent {
                true => is_first,
                false => {
                    idea.effort <= effort || (is_first && (entrant.is_named || all.is_empty()))
                }
            };
            let suits = entrant.family.manner != Manner::Transparent(Form::Points)
                || self.bench.training.target.task == Task::Binary;
            if is_wanted && (suits || entrant.is_named) {
                all.push((entrant, idea));
            }
        }
        all.sort_by_key(|own| !self.may_serve(own.0.family));
        all
    }

    fn is_owed(ideas: &[(&Entrant, Idea)], number: usize) -> bool {
        let (entrant, idea) = &ideas[number];
        number == 0
            || (entrant.is_named && ideas[..number].iter().all(|own| own.1.family != idea.family))
    }

    fn forecast(&self, ideas: &[(&Entrant, Idea)], works: &[f64]) {
        let (mut work, mut learners) = (0.0, 0);
        for (number, own) in works.iter().enumerate() {
            if Self::is_owed(ideas, number) || work + own <= self.allowance {
                (work, learners) = (work + own, learners + 1);
            }
        }
        let (context, is_tuned) = (self.bench.context, self.is_tuned());
        let work = if is_tuned { work.max(self.allowance.min(8.0 * work)) } else { work };
        // Threads help less and less.
        let seconds =
            (work / (context.threads() as f64).powf(0.8)).min(self.bench.watch.seconds_to(1.0));
        let (effort, tuning) =
            (self.brief.effort.name(), if is_tuned { " and then tuning" } else { "" });
        let line = format!(
            "effort {effort}, about {}{tuning}, likely to take about {}",
            count(learners, "learner"),
            duration(seconds)
        );
        context.report(Progress::Planned(&line));
    }

    fn trial(&self, Entrant { family, settings: given, .. }: &Entrant, idea: &Settings) -> Trial {
        let mut settings = idea.clone();
        if self.splits.fits() > 1 || self.brief.effort > Effort::Fast {
            settings.extend(portfolio::to_average(family));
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

    fn work(&self, trial: &Trial, enriches: bool) -> f64 {
        let added = if enriches {
            USUALLY_ADDED
        } else {
            trial.view.added().saturating_sub(self.usual.added())
        };
        self.size.wider(added).work(trial.family, &trial.settings)
    }

    /// Whether there is work and time left for so much. If so, it counts as spent.
    fn admits(&mut self, work: f64, is_owed: bool) -> bool {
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
    fn attempt(&mut self, trial: Trial, splits: &Splits) -> Result<Option<(Outcome, f64)>> {
        let (started, family, outer) = (Instant::now(), trial.family.name, self.bench.watch.outer);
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
    fn enter(&mut self, trial: Trial) -> Result<f64> {
        if self.tried.iter().any(|own| own.outcome.trial.key() == trial.key()) {
            return Ok(f64::INFINITY);
        }
        let (family, estimate) = (trial.family, self.work(&trial, false));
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

    /// Brackets of successive halving over the folds (Jamieson and Talwalkar 2016), for each family in turn.
    fn tune(&mut self) -> Result<()> {
        let draws = Stream::new(self.bench.training.seed, Purpose::Search);
        let tuner = |(entrant, number): (&'a Entrant, u64)| {
            let ranges = portfolio::ranges(entrant.family, &self.size);
            let was_tried =
                self.tried.iter().any(|own| own.outcome.trial.family.name == entrant.family.name);
            (was_tried && !ranges.is_empty())
                .then(|| (entrant, Tuner::new(ranges, draws.branch(number))))
        };
        let mut tuners: Vec<_> = self.brief.entrants.iter().zip(0..).filter_map(tuner).collect();
        for turn in (0..tuners.len()).cycle().take(MOST_BRACKETS) {
            let (entrant, tuner) = &mut tuners[turn];
            self.bracket(entrant, tuner)?;
        }
        Ok(())
    }

    fn bracket(&mut self, entrant: &Entrant, tuner: &mut Tuner) -> Result<()> {
        let folds = if let Splits::Folds(folds) = self.splits { &folds[..] } else { &[] };
        let mut rungs = vec![1, folds.len() / 2];
        rungs.retain(|&own| own > 0 && own < folds.len());
        rungs.dedup();
        let mut field: Vec<(f64, Trial)> = Vec::new();
        let usual = self.work(&self.trial(entrant, &Settings::new()), false);
        // All are drawn before any has run, so that a cluster can run them at once.
        let points: Vec<_> =
            (0..if rungs.is_empty() { 1 } else { DRAWN }).map(|_| tuner.ask()).collect();
        let trials: Vec<_> =
            points.iter().map(|own| self.trial(entrant, &tuner.settings(own))).collect();
        if self.spent + 2.0 * usual <= self.allowance {
            self.foresee(trials.clone(), rungs.first().map(|&own| &folds[..own]))?;
        }
        for (point, trial) in points.into_iter().zip(trials) {
            // Work on a part of the folds is wasted unless the winner can run on all.
            if self.spent + 2.0 * usual > self.allowance {
                break;
            }
            let loss = self.heat(&trial, rungs.first().map(|&own| &folds[..own]))?;
            tuner.tell(point, loss);
            field.push((loss, trial));
        }
        for rung in (1..=rungs.len()).map(|own| rungs.get(own)) {
            field.sort_by(|a, b| a.0.total_cmp(&b.0));
            field.truncate(if rung.is_some() { field.len().div_ceil(GOING_ON) } else { 1 });
            let going_on = field.iter().filter(|own| own.0.is_finite()).map(|own| own.1.clone());
            self.foresee(going_on.collect(), rung.map(|&own| &folds[..own]))?;
            for (loss, trial) in field.iter_mut().filter(|own| own.0.is_finite()) {
                *loss = self.heat(trial, rung.map(|&own| &folds[..own]))?;
            }
        }
        Ok(())
    }

    fn foresee(&mut self, trials: Vec<Trial>, folds: Option<&[Vec<usize>]>) -> Result<()> {
        let fewer = folds.map(|own| Splits::Folds(own.to_vec()));
        self.bench.foresee(trials, fewer.as_ref().unwrap_or(self.splits))
    }

    /// The loss on some `folds`, or else on all splits.
    fn heat(&mut self, trial: &Trial, folds: Option<&[Vec<usize>]>) -> Result<f64> {
        let share = folds.map_or(1.0, |own| own.len() as f64 / self.size.fits);
        match folds {
            _ if !self.admits(share * self.work(trial, false), false) => Ok(f64::INFINITY),
            None => self.enter(trial.clone()),
            Some(folds) => Ok(self
                .attempt(trial.clone(), &Splits::Folds(folds.to_vec()))?
                .map_or(f64::INFINITY, |own| own.1)),
        }
    }
}
