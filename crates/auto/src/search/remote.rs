//! Trials and folds that other machines run. Each has the table and the options, so a task only says
//! which work to do. A search submits the trials that it expects to need, and goes on as it would alone.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use tabmill_base::wire::{decode, encode};
use tabmill_base::{Context, Result};
use tabmill_learn::parameters::Settings;
use tabmill_learn::{FitInput, Stored};

use super::config::{Executor, SearchConfig};
use super::trial::Trial;
use crate::Splits;
use crate::features::FeatureSet;

/// The array of a task's result that says whether the time limit cut it short.
pub const HIT_TIME_LIMIT: &str = "hit_time_limit";

/// Work for another machine.
#[derive(Serialize, Deserialize)]
pub struct RemoteTask {
    pub(super) trial: RemoteTrial,
    /// The fold to train, or `None` for the rest of the trial.
    pub(super) fold: Option<usize>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RemoteTrial {
    /// A position among the search's candidates.
    pub candidate: usize,
    pub settings: Settings,
    pub features: FeatureSet,
    /// The number of leading folds that it is scored on, if not all.
    pub fold_count: Option<usize>,
    /// How much of the time limit had passed when it was submitted.
    pub seconds_used: f64,
}

/// The tasks that a search has submitted.
pub struct RemoteTrials<'a> {
    executor: &'a dyn Executor,
    config: SearchConfig<'a>,
    /// The number of models of a trial on all splits.
    fits: usize,
    /// By a trial's key, the ids of its folds, if those are separate tasks, and last its own.
    submitted: HashMap<u32, Vec<u64>>,
}

impl<'a> RemoteTrials<'a> {
    /// `None` without an executor.
    pub fn new(config: SearchConfig<'a>, splits: &Splits) -> Option<Self> {
        let executor = config.executor?;
        Some(Self { executor, config, fits: splits.fits(), submitted: HashMap::new() })
    }

    /// Submits these `trials`, and cancels all others.
    pub fn prefetch(
        &mut self,
        trials: &[Trial],
        splits: &Splits,
        input: FitInput<'_>,
    ) -> Result<()> {
        let keys: Vec<u32> = trials.iter().map(|trial| trial.key_on(splits)).collect();
        let unwanted = self.submitted.extract_if(|key, _| !keys.contains(key));
        unwanted.flat_map(|(_, ids)| ids).for_each(|id| self.executor.release(id));
        let has_idle_workers = trials.len() < self.executor.workers();
        for trial in trials {
            let folds =
                if has_idle_workers { self.separable_folds(trial, splits, input)? } else { 0 };
            self.submit(trial, splits, folds)?;
        }
        Ok(())
    }

    /// Waits for a trial's stored result.
    pub fn result(
        &mut self,
        trial: &Trial,
        splits: &Splits,
        context: &Context<'_>,
    ) -> Result<Stored> {
        self.submit(trial, splits, 0)?;
        let ids = self.submitted.remove(&trial.key_on(splits)).unwrap_or_default();
        let result = self.wait(ids[ids.len() - 1], context);
        ids.into_iter().for_each(|id| self.executor.release(id));
        result
    }

    /// Trains the separable folds of a trial remotely. The caller does the rest with their results.
    pub fn fold_results(
        &self,
        trial: &Trial,
        splits: &Splits,
        input: FitInput<'_>,
        context: &Context<'_>,
    ) -> Result<Vec<Stored>> {
        let folds = self.separable_folds(trial, splits, input)?;
        let ids = self.submit_folds(&self.describe(trial, splits), folds)?;
        ids.into_iter().map(|id| self.wait(id, context)).collect()
    }

    /// Folds that run apart repeat some work, and could not share a time limit.
    fn separable_folds(
        &self,
        trial: &Trial,
        splits: &Splits,
        input: FitInput<'_>,
    ) -> Result<usize> {
        if splits.folds().len() < 2 || self.config.time_limit.is_some() {
            return Ok(0);
        }
        Ok(trial.family.learner(&trial.settings)?.separable_folds(input.with_folds(splits.folds())))
    }

    fn describe(&self, trial: &Trial, splits: &Splits) -> RemoteTrial {
        let mut names = self.config.candidates.iter().map(|candidate| candidate.family.name());
        RemoteTrial {
            candidate: names.position(|name| name == trial.family.name()).unwrap_or(0),
            settings: trial.settings.clone(),
            features: trial.features.clone(),
            fold_count: Some(splits.fits()).filter(|&fits| fits < self.fits),
            seconds_used: self.config.time_limit.map_or(0.0, |limit| limit.seconds_used()),
        }
    }

    /// Submits a trial, with so many `folds` as separate tasks, unless it was submitted before.
    fn submit(&mut self, trial: &Trial, splits: &Splits, folds: usize) -> Result<()> {
        let key = trial.key_on(splits);
        if !self.submitted.contains_key(&key) {
            let trial = self.describe(trial, splits);
            let mut ids = self.submit_folds(&trial, folds)?;
            ids.push(self.executor.submit(&encode(&RemoteTask { trial, fold: None }), &ids)?);
            self.submitted.insert(key, ids);
        }
        Ok(())
    }

    fn submit_folds(&self, trial: &RemoteTrial, folds: usize) -> Result<Vec<u64>> {
        let task = |fold| encode(&RemoteTask { trial: trial.clone(), fold: Some(fold) });
        (0..folds).map(|fold| self.executor.submit(&task(fold), &[])).collect()
    }

    fn wait(&self, id: u64, context: &Context<'_>) -> Result<Stored> {
        loop {
            context.check()?;
            if let Some(bytes) = self.executor.poll(id)? {
                return decode(&bytes);
            }
        }
    }
}
