//! The estimated time of a search. It is only shown, and decides nothing.

use tabmill_base::Progress;
use tabmill_base::text::{count, duration};
use tabmill_table::Role;

use super::budget::work_per_second;
use super::schedule::ScheduledTrial;
use super::study::Study;

/// Tuning costs at most about this many times the presets.
const MAX_TUNING_FACTOR: f64 = 8.0;
/// For the same estimated work, later learners take about this fraction of the first one's time.
const LATER_TIME_FACTOR: f64 = 0.7;

impl Study<'_> {
    /// The `remaining` trials that will probably run, each with its work.
    fn likely_work<'s>(
        &self,
        remaining: &'s [ScheduledTrial<'s>],
    ) -> Vec<(&'s ScheduledTrial<'s>, f64)> {
        let mut total = self.work_done;
        let applicable = remaining.iter().filter(|next| (next.applies)(&self.shape));
        let fits = |&(next, work): &(&ScheduledTrial<'_>, f64)| {
            let fits = next.is_required || total + work <= self.work_allowed;
            total += if fits { work } else { 0.0 };
            fits
        };
        applicable.map(|next| (next, self.scheduled_work(next))).filter(fits).collect()
    }

    /// Reports the learners that the table's shape allows.
    pub fn report_plan(&self, schedule: &[ScheduledTrial<'_>]) {
        self.runner.context.report(Progress::Planned(&format!(
            "effort {}, about {}{}",
            self.config.effort.name(),
            count(self.likely_work(schedule).len(), "learner"),
            if self.includes_tuning() { " and then tuning" } else { "" },
        )));
    }

    /// Reports the time, once the first learner has shown how hard the table is and how fast the
    /// machine. From the shape alone, it could be wrong by a factor of ten.
    pub fn report_time(&self, first: &ScheduledTrial<'_>, remaining: &[ScheduledTrial<'_>]) {
        let measured = self.training_seconds / self.work_done.max(f64::MIN_POSITIVE);
        let typical = 1.0 / work_per_second(self.runner.context.threads());
        // A booster skips most n-grams, so on text its speed says nothing of other families.
        let has_text = self.runner.input.schema.features().any(|column| column.role == Role::Text);
        let (mut work, mut seconds) = (self.work_done, 0.0);
        for (next, next_work) in self.likely_work(remaining) {
            let is_alike = next.candidate.family.name() == first.candidate.family.name();
            work += next_work;
            seconds += next_work * if is_alike || !has_text { measured } else { typical };
        }
        if self.includes_tuning() {
            seconds += measured * (self.work_allowed.min(MAX_TUNING_FACTOR * work) - work).max(0.0);
        }
        let seconds = (LATER_TIME_FACTOR * seconds).min(self.runner.deadline.seconds_until(1.0));
        let total = duration(self.stopwatch.seconds() + seconds);
        let line = format!("the search is likely to take about {total}");
        self.runner.context.report(Progress::Planned(&line));
    }
}
