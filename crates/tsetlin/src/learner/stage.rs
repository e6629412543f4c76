//! One stage of a fit: the epochs of some machines, with scoring and early stopping.

use tabmill_base::clock::Stopwatch;
use tabmill_base::{Context, Progress, Result};
use tabmill_device::DeviceHandle;
use tabmill_learn::{FitInput, Labels};

use super::plan::FitPlan;
use super::reference::ReferenceSample;
use crate::automata::Automata;
use crate::bits::PackedRows;
use crate::machine::Machine;
use crate::model::{Calibration, vote_spreads};
use crate::training::TrainingRun;

/// Rows that are scored after each epoch: one fold for each machine, and the labels of all folds.
pub struct EvalSet {
    pub name: String,
    pub folds: Vec<PackedRows>,
    pub labels: Labels,
}

/// How the machines did on the last evaluation set after one epoch.
pub struct EpochResult {
    pub epochs: usize,
    pub votes: Vec<i32>,
    pub calibration: Calibration,
    /// The mean of the machines' [`vote_spreads`] on the reference sample.
    pub vote_spreads: Vec<f64>,
    /// Each voter's mean vote on the rows of the reference sample that were trained on.
    pub mean_votes: Vec<f64>,
    loss: f64,
}

#[derive(Default)]
pub struct StageResult {
    /// The best epoch, or without early stopping the last.
    pub best: Option<EpochResult>,
    /// A copy of the machine at that epoch, if it is to be kept and training may go beyond it.
    pub snapshot: Option<Automata>,
    pub history: Vec<(String, Vec<f64>)>,
    pub epochs: usize,
    pub hit_time_limit: bool,
}
/// The machines' votes after one epoch.
struct EpochVotes {
    /// For each evaluation set, the votes on its rows, fold after fold.
    votes: Vec<Vec<i32>>,
    /// See [`EpochResult::vote_spreads`].
    mean_spreads: Vec<f64>,
    /// See [`EpochResult::mean_votes`].
    mean_votes: Vec<f64>,
}

/// The settings of one stage: choosing the epochs on folds, or training on all rows.
pub struct Stage<'a> {
    pub name: &'a str,
    pub plan: &'a FitPlan,
    pub input: FitInput<'a>,
    pub epochs: usize,
    pub eval_sets: &'a [EvalSet],
    /// Set if the machines will be replaced by a refit, which is compared with them on these rows.
    pub reference: Option<&'a ReferenceSample>,
    /// The time limit.
    pub seconds: f64,
}

impl Stage<'_> {
    pub fn run(
        &self,
        runs: &mut [TrainingRun<'_>],
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<StageResult> {
        let FitInput { target, metric, .. } = self.input;
        let FitPlan { arch, params, .. } = self.plan;
        let history =
            self.eval_sets.iter().map(|eval_set| (eval_set.name.clone(), Vec::new())).collect();
        let mut result = StageResult { history, ..StageResult::default() };
        let stopwatch = Stopwatch::start();
        for epochs in 1..=self.epochs {
            let EpochVotes { votes, mean_spreads, mean_votes } =
                self.train_epoch(runs, device, context)?;
            result.epochs = epochs;
            if let Some((eval_set, last_votes)) = self.eval_sets.last().zip(votes.last()) {
                let calibration =
                    Calibration::fit(arch.output_kind, last_votes, &eval_set.labels, context)?;
                let mut score = None;
                for ((eval_set, votes), (_, history)) in
                    self.eval_sets.iter().zip(&votes).zip(&mut result.history)
                {
                    score = metric.score(
                        target,
                        &eval_set.labels,
                        &target.inverse_link(&calibration.scores(votes), context)?,
                        context,
                    )?;
                    history.push(score.unwrap_or(f64::NAN));
                }
                // Where the metric is undefined, every epoch is taken to be better than the last.
                let loss =
                    score.map_or(
                        f64::NAN,
                        |score| if metric.greater_is_better() { -score } else { score },
                    );
                if !params.early_stopping
                    || !result.best.as_ref().is_some_and(|best| best.loss <= loss)
                {
                    result.best = Some(EpochResult {
                        epochs,
                        votes: last_votes.clone(),
                        calibration,
                        vote_spreads: mean_spreads,
                        mean_votes,
                        loss,
                    });
                    result.snapshot = None;
                    if self.reference.is_none() && params.early_stopping && epochs < self.epochs {
                        result.snapshot = Some(runs[0].automata(device, context)?.clone());
                    }
                }
            }
            let latest: Vec<_> =
                result.history.iter().map(|(name, scores)| (&**name, scores[epochs - 1])).collect();
            context.report(Progress::round(
                self.name,
                epochs,
                self.epochs,
                &metric.to_string(),
                &latest,
            ));
            let has_stalled =
                result.best.as_ref().is_some_and(|best| epochs - best.epochs >= self.plan.patience);
            let seconds_after_next = stopwatch.seconds() * (epochs + 1) as f64 / epochs as f64;
            result.hit_time_limit =
                seconds_after_next > self.seconds && !has_stalled && epochs < self.epochs;
            if context.has_enough() || has_stalled || result.hit_time_limit {
                break;
            }
        }
        Ok(result)
    }

    /// Trains each fold's machine for one epoch, and collects its votes.
    fn train_epoch(
        &self,
        runs: &mut [TrainingRun<'_>],
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<EpochVotes> {
        let arch = &self.plan.arch;
        let folds = runs.len() as f64;
        let mut votes = vec![Vec::new(); self.eval_sets.len()];
        let mut mean_spreads = vec![0.0; arch.voters];
        let mut mean_votes = vec![0.0; arch.voters];
        for (fold, run) in runs.iter_mut().enumerate() {
            run.train_epoch(device, context)?;
            if self.eval_sets.is_empty() {
                continue;
            }
            let machine = Machine::new(arch, run.automata(device, context)?)?;
            for (eval_set, votes) in self.eval_sets.iter().zip(&mut votes) {
                votes.extend(machine.votes(&eval_set.folds[fold], device, context)?);
            }
            if let Some(reference) = self.reference {
                let votes = machine.votes(&reference.rows, device, context)?;
                reference.add_mean_votes(fold, &votes, &mut mean_votes);
                let spreads = vote_spreads(arch.output_kind, &votes, arch.voters);
                for (mean, spread) in mean_spreads.iter_mut().zip(spreads) {
                    *mean += spread / folds;
                }
            }
        }
        Ok(EpochVotes { votes, mean_spreads, mean_votes })
    }
}
