//! Stopping the search of a large table once further trials gain nothing.

use tabmill_base::Result;
use tabmill_learn::{Effort, Family, FitInput, LARGE_TABLE_ROWS, Metric};

use super::study::Study;
use crate::ensemble::selection::loss;

const MAX_ROUNDS_OF_SIMPLE_TABLE: f64 = 200.0;
/// As a multiple of the first trial's work.
const SIMPLE_TABLE_BUDGET: f64 = 4.0;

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
        for trial in &self.trials[self.running_ensemble.offered()..] {
            self.running_ensemble.offer(trial.family().name(), &trial.result.scores, loss_of)?;
        }
        Ok(self.running_ensemble.has_stalled(family.name()))
    }
}
