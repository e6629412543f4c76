//! Stopping the search of a large table once further trials gain nothing.

use tabmill_base::Result;
use tabmill_learn::{Effort, Family, FitInput, LARGE_TABLE_ROWS, Metric};

use super::study::{CompletedTrial, Study};
use crate::ensemble::selection::loss;

/// A trial gains if it lowers the ensemble's loss by this fraction.
const MIN_GAIN: f64 = 0.001;
/// The weights at which a trial is tried beside the earlier ones.
const WEIGHTS: [f64; 3] = [0.2, 0.5, 1.0];
/// The search ends when so many families in a row have gained nothing.
const MAX_STALLED_FAMILIES: usize = 2;
const MAX_ROUNDS_OF_SIMPLE_TABLE: f64 = 200.0;
/// As a multiple of the first trial's work.
const SIMPLE_TABLE_BUDGET: f64 = 4.0;

/// A quick ensemble of the trials so far, which each joins if it helps.
#[derive(Default)]
pub struct RunningEnsemble {
    scores: Vec<f64>,
    loss: f64,
    /// For each trial that was offered, its family and whether it gained.
    outcomes: Vec<(&'static str, bool)>,
}

impl RunningEnsemble {
    fn offer(
        &mut self,
        trial: &CompletedTrial,
        loss_of: impl Fn(Vec<f64>) -> Result<f64>,
    ) -> Result<()> {
        let offered = &trial.result.scores;
        let mut best = (self.loss, None);
        if self.outcomes.is_empty() {
            best = (loss_of(offered.clone())?, Some(offered.clone()));
        }
        for weight in WEIGHTS.into_iter().filter(|_| !self.outcomes.is_empty()) {
            let pairs = self.scores.iter().zip(offered);
            let mixed = Vec::from_iter(pairs.map(|(old, new)| old + weight * (new - old)));
            let loss = loss_of(mixed.clone())?;
            if loss < best.0 {
                best = (loss, Some(mixed));
            }
        }
        let has_gained =
            self.outcomes.is_empty() || self.loss - best.0 > MIN_GAIN * self.loss.abs();
        self.outcomes.push((trial.family().name(), has_gained));
        if let (loss, Some(scores)) = best {
            (self.loss, self.scores) = (loss, scores);
        }
        Ok(())
    }

    fn has_stalled(&self, family: &str) -> bool {
        let latest_first = || self.outcomes.iter().rev();
        let since_gain = latest_first().take_while(|(_, has_gained)| !has_gained);
        let mut families = Vec::from_iter(since_gain.map(|&(name, _)| name));
        families.dedup();
        families.len() >= MAX_STALLED_FAMILIES
            || latest_first().find(|(name, _)| *name == family).is_some_and(|(_, gained)| !gained)
    }
}

impl Study<'_> {
    fn may_stall(&self) -> bool {
        self.config.effort == Effort::Balanced
            && !self.config.is_transparent
            && self.runner.input.train.labels.rows() >= LARGE_TABLE_ROWS
    }

    /// Lowers the budget if the first booster soon found all that it could in a large table.
    pub fn limit_work_on_simple_table(&mut self) {
        if self.may_stall() && self.shape.boosting_rounds < MAX_ROUNDS_OF_SIMPLE_TABLE {
            self.work_allowed = self.work_allowed.min(SIMPLE_TABLE_BUDGET * self.work_done);
        }
    }

    /// Whether another trial of this `family` is unlikely to be worth its time.
    pub fn has_stalled(&mut self, family: &dyn Family) -> Result<bool> {
        let FitInput { target, metric, .. } = self.runner.input;
        if !self.may_stall() || self.was_interrupted {
            return Ok(false);
        }
        let context = self.runner.deadline.caller.detached();
        // A good AUC is near 1, where a gain that matters is a tiny fraction of it.
        let metric = if metric == Metric::RocAuc { Metric::LogLoss } else { metric };
        let loss_of = |scores| loss(metric, target, &self.labels, scores, &context);
        for trial in &self.trials[self.running_ensemble.outcomes.len()..] {
            self.running_ensemble.offer(trial, loss_of)?;
        }
        Ok(self.running_ensemble.has_stalled(family.name()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_stalls_by_its_last_trial_and_all_after_two_families_in_a_row() {
        let stalled = |outcomes: &[(&'static str, bool)]| {
            let ensemble = RunningEnsemble { outcomes: outcomes.into(), ..Default::default() };
            ["boost", "mlp", "glm"].map(|family| ensemble.has_stalled(family))
        };
        assert_eq!(stalled(&[("boost", true), ("mlp", false)]), [false, true, false]);
        assert_eq!(
            stalled(&[("mlp", false), ("boost", true), ("boost", false)]),
            [true, true, false]
        );
        assert_eq!(stalled(&[("boost", true), ("mlp", false), ("boost", false)]), [true; 3]);
    }
}
