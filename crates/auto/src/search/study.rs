//! Which trials a search of several runs. Only a time limit makes that depend on the machine.

use tabmill_base::clock::Stopwatch;
use tabmill_base::text::duration;
use tabmill_base::{Error, ErrorKind, Note, Progress, Result};
use tabmill_learn::parameters::Settings;
use tabmill_learn::{Effort, Family, FitInput, Labels, Shape};

use super::budget::WorkBudget;
use super::config::{Candidate, SearchConfig};
use super::deadline::STOP_TRAINING;
use super::runner::TrialRunner;
use super::running_ensemble::RunningEnsemble;
use super::schedule::{ScheduledTrial, schedule};
use super::trial::{Trial, TrialResult, features_for};
use crate::Splits;
use crate::ensemble::selection::loss;
use crate::features::FeatureSet;
use crate::time::Adaptation;

/// About how many columns arithmetic and group means add.
const EXPECTED_INTERACTIONS: usize = 35;
/// The fraction of an effort's budget that a sub-model gets.
const SUB_MODEL_BUDGET: f64 = 0.3;

/// A trial with its validation loss.
pub struct ScoredTrial {
    pub result: TrialResult,
    pub loss: f64,
}

/// A trial that was trained on all splits.
pub struct CompletedTrial {
    pub name: String,
    pub result: TrialResult,
    pub loss: f64,
}

impl CompletedTrial {
    pub fn family(&self) -> &'static dyn Family {
        self.result.trial.family
    }
}

/// The state of a search.
pub struct Study<'a> {
    pub config: SearchConfig<'a>,
    pub runner: TrialRunner<'a>,
    pub splits: &'a Splits,
    /// The labels of the scored rows, split after split.
    pub labels: Labels,
    pub trials: Vec<CompletedTrial>,
    pub notes: Vec<Note>,
    pub was_interrupted: bool,
    /// The calendar and text features.
    pub generated: FeatureSet,
    /// Those with interaction features, once these have lowered the loss.
    with_interactions: Option<FeatureSet>,
    /// In a sub-model, that of the next trial.
    pub adaptation: Adaptation,
    pub shape: Shape,
    /// The estimated work that all trials may cost, and that they have cost so far.
    pub work_allowed: f64,
    pub work_done: f64,
    pub running_ensemble: RunningEnsemble,
    pub training_seconds: f64,
    pub stopwatch: Stopwatch,
    first_error: Option<Error>,
}

impl<'a> Study<'a> {
    pub fn new(mut runner: TrialRunner<'a>, splits: &'a Splits) -> Result<Self> {
        let stopwatch = Stopwatch::start();
        let TrialRunner { config, input, context, .. } = runner;
        let labels = match input.valid.last() {
            Some(table) => table.labels.clone(),
            None => input.train.labels.select(&splits.scored_rows()),
        };
        // A problem with an external library must not wait for the trials before it.
        for Candidate { family, settings, is_named } in config.candidates {
            if *is_named && family.capabilities().is_external {
                let estimate =
                    family.learner(settings)?.estimate_resources(input, context.threads())?;
                config.device_policy.place(family.name(), &estimate, context)?;
            }
        }
        let mut notes = Vec::new();
        let generated = runner.generate_features(&mut notes)?;
        let embedded = generated.embedding_sources().count();
        Ok(Self {
            config,
            runner,
            splits,
            labels,
            trials: Vec::new(),
            notes,
            was_interrupted: false,
            generated,
            with_interactions: None,
            adaptation: Adaptation::default(),
            shape: Shape::new(input, splits.fits()).with_more_columns(embedded),
            work_allowed: 0.0,
            work_done: 0.0,
            running_ensemble: RunningEnsemble::default(),
            training_seconds: 0.0,
            stopwatch,
            first_error: None,
        })
    }

    /// Runs the presets, and then tuning. It fails only if no trial succeeds.
    pub fn run(&mut self) -> Result<()> {
        let schedule = schedule(self.config, self.runner.input.target.task, &self.shape);
        let budget = WorkBudget::for_effort(self.config.effort);
        self.work_allowed = if self.config.is_transparent {
            budget.per_trial
        } else {
            budget.total(self.scheduled_work(&schedule[0]))
        };
        let mut adaptations = Vec::new();
        if let Some(sub_model) = self.config.sub_model {
            self.work_allowed *= SUB_MODEL_BUDGET;
            adaptations = self.rank_adaptations(sub_model)?;
            self.adaptation = adaptations[0];
        }
        self.report_plan(&schedule);

        for (position, next) in schedule.iter().enumerate() {
            if self.trials.is_empty() && !self.config.is_eligible(next.candidate.family) {
                break;
            }
            if self.config.executor.is_some() {
                self.runner.prefetch(self.likely_trials(&schedule[position..]), self.splits)?;
            }
            if !next.is_required && self.has_stalled(next.candidate.family)? {
                continue;
            }
            self.run_scheduled(next)?;
            if position == 0 && self.config.sub_model.is_none() && !self.config.is_transparent {
                // A table that took more rounds than expected has more to gain.
                self.work_allowed = self.work_allowed.max(budget.total(self.work_done));
                self.limit_work_on_simple_table();
                self.screen_features()?;
            }
            // The ensemble can then hedge between the two best adaptations.
            if position == 0 && adaptations.len() > 1 {
                self.adaptation = adaptations[1];
                self.run_scheduled(next)?;
                self.adaptation = adaptations[0];
            }
            if position == 0 && !self.was_interrupted {
                self.report_time(next, &schedule[1..]);
            }
        }
        if self.includes_tuning() {
            self.tune()?;
        }
        self.runner.prefetch(Vec::new(), self.splits)?;
        self.first_error.take().filter(|_| self.trials.is_empty()).map_or(Ok(()), Err)
    }

    fn run_scheduled(&mut self, next: &ScheduledTrial<'_>) -> Result<()> {
        let mut trial = self.trial(next.candidate, &next.settings);
        let is_required = next.is_required || self.trials.is_empty();
        let applies = next.is_required || (next.applies)(&self.shape);
        let work = self.scheduled_work(next);
        // An installed pretrained model takes nothing from the other learners' budget.
        let is_pretrained = !next.candidate.is_named && trial.family.capabilities().is_external;
        if applies && is_pretrained {
            self.work_allowed = self.work_allowed.max(self.work_done) + work;
        }
        if !(applies && self.reserve(work, is_required || is_pretrained)) {
            return Ok(());
        }
        if !next.tries_interactions {
            return self.complete(trial).map(drop);
        }
        let Some(features) = self.interaction_features(&trial) else { return Ok(()) };
        trial.features = features.clone();
        let loss_without = self
            .trials_of(trial.family)
            .find(|first| first.result.trial.features == self.generated)
            .map(|first| first.loss);
        let loss = self.complete(trial)?;
        if loss_without.is_some_and(|without| loss < without) {
            self.with_interactions = Some(features);
        }
        Ok(())
    }

    /// The trials of the remaining `schedule` that will probably run, as far as they are known now.
    fn likely_trials(&self, schedule: &[ScheduledTrial<'_>]) -> Vec<Trial> {
        let mut work_done = self.work_done;
        let mut trials = Vec::new();
        let mut are_interactions_pending = false;
        for next in schedule.iter().filter(|next| (next.applies)(&self.shape)) {
            let work = self.scheduled_work(next);
            if self.was_interrupted || !(next.is_required || work_done + work <= self.work_allowed)
            {
                continue;
            }
            work_done += work;
            let trial = self.trial(next.candidate, &next.settings);
            if next.tries_interactions {
                are_interactions_pending = true;
                let features = self.interaction_features(&trial);
                trials.extend(features.map(|features| Trial { features, ..trial }));
            } else if !(are_interactions_pending
                && trial.family.takes_interactions(&trial.settings))
            {
                trials.push(trial);
            }
        }
        trials
    }

    pub fn includes_tuning(&self) -> bool {
        self.config.effort == Effort::Best
            && !self.config.is_transparent
            && self.config.sub_model.is_none()
    }

    pub fn trials_of(&self, family: &dyn Family) -> impl Iterator<Item = &CompletedTrial> {
        self.trials.iter().filter(|trial| trial.family().name() == family.name())
    }

    /// The trial of a `candidate` with these `preset` settings, which the user's override.
    pub fn trial(&self, candidate: &Candidate, preset: &Settings) -> Trial {
        let family = candidate.family;
        let mut settings = preset.clone();
        if self.splits.fits() > 1 || self.config.effort > Effort::Fast {
            settings.extend(family.bagging_settings());
        }
        // A parameter for one family counts as naming it, but does not choose the families.
        if !self.config.candidates.iter().all(|candidate| candidate.is_named) {
            settings.extend(family.private_settings());
        }
        settings
            .extend(candidate.settings.clone().into_iter().filter(|(_, value)| !value.is_null()));
        let max_work = WorkBudget::for_effort(self.config.effort).per_trial;
        let max_steps = (max_work / family.cost(&self.shape, &settings).step_work).floor();
        for (name, value) in family.step_limit_settings(&self.shape, max_steps) {
            settings.entry(name).or_insert(value);
        }
        let features = match &self.with_interactions {
            _ if self.config.is_transparent && family.capabilities().is_transparent => {
                FeatureSet::default()
            }
            Some(features) if family.takes_interactions(&settings) => features.clone(),
            _ => features_for(family, &settings, &self.generated, self.runner.input.schema),
        };
        let hidden = self.config.sub_model.map_or(&[][..], |sub_model| &sub_model.hidden);
        Trial::new(family, settings, features).adapted(
            self.adaptation,
            hidden,
            self.runner.input.schema,
        )
    }

    /// The estimated work of a trial on all splits.
    pub fn work(&self, trial: &Trial) -> f64 {
        let interactions =
            trial.features.added_columns().saturating_sub(self.generated.added_columns());
        trial.family.cost(&self.shape.with_more_columns(interactions), &trial.settings).work()
    }

    pub fn scheduled_work(&self, next: &ScheduledTrial<'_>) -> f64 {
        let trial = self.trial(next.candidate, &next.settings);
        if !next.tries_interactions {
            return self.work(&trial);
        }
        trial
            .family
            .cost(&self.shape.with_more_columns(EXPECTED_INTERACTIONS), &trial.settings)
            .work()
    }

    /// Whether the budget and the time limit allow so much `work`. If so, it counts as done.
    pub fn reserve(&mut self, work: f64, is_required: bool) -> bool {
        if self.was_interrupted || !(is_required || self.work_done + work <= self.work_allowed) {
            return false;
        }
        // Half of its rounds give most of a learner's accuracy.
        let seconds = 0.5 * work * self.training_seconds / self.work_done.max(f64::MIN_POSITIVE);
        if !self.trials.is_empty() && seconds > self.runner.deadline.seconds_until(STOP_TRAINING) {
            self.runner.hit_time_limit = true;
            return false;
        }
        self.work_done += work;
        true
    }

    /// The generated features with interactions of those that the first trial found important.
    /// `None` if there are none, or if `trial` cannot take them.
    fn interaction_features(&self, trial: &Trial) -> Option<FeatureSet> {
        let input = self.runner.input;
        let importance = self.importance(&self.trials.first()?.result);
        let features = self.generated.with_interactions(input, &importance);
        (features != self.generated && trial.family.takes_interactions(&trial.settings))
            .then_some(features)
    }

    /// The importance of each of the table's features to a trial.
    pub fn importance(&self, result: &TrialResult) -> Vec<f64> {
        let input = self.runner.input;
        let sources = result.trial.features.source_features(input.schema);
        let mut importance = vec![0.0; input.train.features.width()];
        for (value, source) in result.predictor.feature_importances().iter().zip(sources) {
            importance[source[0]] += value;
        }
        importance
    }

    /// Trains and scores a trial. `None` if it fails or is abandoned.
    pub fn evaluate(&mut self, trial: Trial, splits: &Splits) -> Result<Option<ScoredTrial>> {
        let stopwatch = Stopwatch::start();
        let family = trial.family.name();
        let FitInput { target, metric, .. } = self.runner.input;
        let scored = self.runner.run(trial, splits).and_then(|result| {
            let rows = Vec::from_iter(0..result.scores.len() / target.outputs());
            let labels = self.labels.select(&rows);
            let loss =
                loss(metric, target, &labels, result.scores.clone(), self.runner.deadline.caller)?;
            Ok(ScoredTrial { result, loss })
        });
        self.training_seconds += stopwatch.seconds();
        match scored {
            Ok(scored) => return Ok(Some(scored)),
            Err(error) if error.kind() == ErrorKind::Interrupted => self.recover(error)?,
            Err(error) if error.kind() == ErrorKind::ModelFile => return Err(error),
            Err(error) => {
                let message = format!("{family} failed, and the others went on: {error}");
                self.notes.push(Note::new("learner_failed", message));
                self.first_error.get_or_insert(error);
            }
        }
        Ok(None)
    }

    /// After an interruption, goes on with the finished trials if that is allowed.
    pub fn recover(&mut self, error: Error) -> Result<()> {
        self.was_interrupted |= self.runner.recover(error, self.was_interrupted)?;
        Ok(())
    }

    /// Runs a trial on all splits and keeps it, unless it was run before. Returns its loss.
    pub fn complete(&mut self, trial: Trial) -> Result<f64> {
        if self.trials.iter().any(|done| done.result.trial.key() == trial.key()) {
            return Ok(f64::INFINITY);
        }
        let family = trial.family;
        let estimate = self.work(&trial);
        let Some(ScoredTrial { result, loss }) = self.evaluate(trial, self.splits)? else {
            return Ok(f64::INFINITY);
        };
        if self.trials.is_empty()
            && let Some(rounds) = family.boosting_rounds(&result.record.parameters)
        {
            self.shape.boosting_rounds = rounds;
            self.work_done += self.work(&result.trial) - estimate;
        }
        let name = match self.trials_of(family).count() {
            0 => family.name().to_owned(),
            earlier => format!("{}_{}", family.name(), earlier + 1),
        };
        let metric = self.runner.input.metric;
        let seconds = duration(result.record.fit_time);
        let line = format!("{name}: {metric} {:.5} in {seconds}", metric.as_loss(loss));
        self.trials.push(CompletedTrial { name, result, loss });
        self.runner.has_fallback = true;
        self.runner.context.report(Progress::Tried(&line));
        Ok(loss)
    }
}
