//! The estimated time of a search. It is only shown, and decides nothing.

use tabmill_base::Progress;
use tabmill_base::text::{count, duration};

use super::budget::work_per_second;
use super::schedule::ScheduledTrial;
use super::study::Study;

/// Tuning costs at most about this many times the presets.
const MAX_TUNING_FACTOR: f64 = 8.0;

impl Study<'_> {
    /// The number of the `remaining` trials that will probably run, and the work that is left.
    fn remaining_work(&self, remaining: &[ScheduledTrial<'_>]) -> (usize, f64) {
        let mut work = self.work_done;
        let mut learners = 0;
        for next in remaining.iter().filter(|next| (next.applies)(&self.shape)) {
            let cost = self.scheduled_work(next);
            if next.is_required || work + cost <= self.work_allowed {
                work += cost;
                learners += 1;
            }
        }
        if self.includes_tuning() {
            work = work.max(self.work_allowed.min(MAX_TUNING_FACTOR * work));
        }
        (learners, work - self.work_done)
    }

    /// Reports the estimate from the table's shape alone.
    pub fn report_plan(&self, schedule: &[ScheduledTrial<'_>]) {
        let (learners, work) = self.remaining_work(schedule);
        let context = self.runner.context;
        let seconds = work / work_per_second(context.threads());
        context.report(Progress::Planned(&format!(
            "effort {}, about {}{}, likely to take about {}",
            self.config.effort.name(),
            count(learners, "learner"),
            if self.includes_tuning() { " and then tuning" } else { "" },
            duration(seconds.min(self.runner.deadline.seconds_until(1.0)))
        )));
    }

    /// Reports the estimate once the first learner has shown how hard the table is, and how fast the
    /// machine.
    pub fn report_revised_plan(&self, remaining: &[ScheduledTrial<'_>]) {
        let (learners, work) = self.remaining_work(remaining);
        if learners == 0 || self.was_interrupted {
            return;
        }
        let seconds = work * self.training_seconds / self.work_done.max(f64::MIN_POSITIVE);
        self.runner.context.report(Progress::Planned(&format!(
            "about {} more, likely to take about {} in all",
            count(learners, "learner"),
            duration(self.training_seconds + seconds.min(self.runner.deadline.seconds_until(1.0)))
        )));
    }
}
