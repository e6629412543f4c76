//! The estimated time of a search. It is only shown, and decides nothing.

use tabmill_base::Progress;
use tabmill_base::text::{count, duration};

use super::schedule::ScheduledTrial;
use super::study::Study;

/// Tuning costs at most about this many times the presets.
const MAX_TUNING_FACTOR: f64 = 8.0;
/// For the same estimated work, later learners take about this fraction of the first one's time.
const LATER_TIME_FACTOR: f64 = 0.7;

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

    /// Reports the learners that the table's shape allows.
    pub fn report_plan(&self, schedule: &[ScheduledTrial<'_>]) {
        self.runner.context.report(Progress::Planned(&format!(
            "effort {}, about {}{}",
            self.config.effort.name(),
            count(self.remaining_work(schedule).0, "learner"),
            if self.includes_tuning() { " and then tuning" } else { "" },
        )));
    }

    /// Reports the time, once the first learner has shown how hard the table is and how fast the
    /// machine. From the shape alone, it could be wrong by a factor of ten.
    pub fn report_time(&self, remaining: &[ScheduledTrial<'_>]) {
        let (_, work) = self.remaining_work(remaining);
        let seconds = LATER_TIME_FACTOR * work * self.training_seconds
            / self.work_done.max(f64::MIN_POSITIVE);
        let total = self.stopwatch.seconds() + seconds.min(self.runner.deadline.seconds_until(1.0));
        let line = format!("the search is likely to take about {}", duration(total));
        self.runner.context.report(Progress::Planned(&line));
    }
}
