//! Progressive sampling: a first learner that has no short rounds to stop after is trained on ever
//! larger samples, so that there is always a model to fall back on.

use tabmill_base::clock::Stopwatch;
use tabmill_base::{Error, ErrorKind, Result};
use tabmill_learn::{Effort, Shape, Stopping};

use super::sample::{self, MIN_ROWS};
use crate::search::config::{Candidate, SearchConfig};
use crate::search::deadline::{STOP_TRAINING, TimeLimit};
use crate::search::result::SearchResult;
use crate::search::run::{Job, Outcome};
use crate::search::schedule::schedule;

/// The usual factor from one sample to the next, and the smallest that is worth another run.
const GROWTH: usize = 4;
const MIN_GROWTH: f64 = 1.3;
/// A sample is the last unless there would be time for one so many times as large.
const MIN_GROWTH_AFTER_NEXT: f64 = 2.5;
/// The fraction of the remaining time that the next sample is sized to take.
const TARGET_FRACTION: f64 = 0.75;
/// No sample is taken if all rows are estimated to need less than this fraction of the remaining time.
const SAFE_FRACTION: f64 = 0.25;
/// Time grows at least linearly with the rows, and at most with this power.
const MAX_EXPONENT: f64 = 3.0;

pub struct ProgressiveSampling<'a> {
    job: Job<'a>,
    limit: TimeLimit,
    first: &'a Candidate,
    first_rows: usize,
}

/// How long the run on one sample took.
#[derive(Clone, Copy)]
struct Timing {
    rows: f64,
    seconds: f64,
}

/// The rows that could be trained on in so many `seconds`, extrapolated from the `timings`.
fn affordable_rows(timings: &[Timing], seconds: f64) -> f64 {
    let exponent = match *timings {
        [.., earlier, last] => (last.seconds / earlier.seconds).log(last.rows / earlier.rows),
        _ => 1.0,
    };
    let exponent = if exponent > 1.0 { exponent.min(MAX_EXPONENT) } else { 1.0 };
    timings
        .last()
        .map_or(0.0, |last| last.rows * (seconds.max(0.0) / last.seconds).powf(1.0 / exponent))
}

impl<'a> ProgressiveSampling<'a> {
    pub fn if_needed(job: Job<'a>, limit: TimeLimit) -> Option<Self> {
        let shape = Shape::new(job.input, job.splits.fits());
        let first = schedule(job.config, job.input.target.task, &shape).first()?.candidate;
        let capabilities = first.family.capabilities();
        // A call to another library cannot be abandoned, so too large a sample would overrun anyway.
        let benefits = capabilities.stopping != Stopping::Early && !capabilities.is_external;
        let budget = SAFE_FRACTION * limit.seconds_until(STOP_TRAINING);
        let is_slow =
            |rows| first.family.cost(&shape.with_rows(rows), &first.settings).work() > budget;
        if !benefits || job.rows() < 2 * MIN_ROWS || !is_slow(job.rows()) {
            return None;
        }
        let mut rows = job.rows();
        while rows >= GROWTH * MIN_ROWS {
            rows = rows.div_ceil(GROWTH);
        }
        let first_rows = if is_slow(rows) { MIN_ROWS } else { rows };
        Some(Self { job, limit, first, first_rows })
    }

    pub fn run(self) -> Result<SearchResult> {
        let all_rows = self.job.rows();
        let mut rows = self.first_rows;
        let mut best = None::<SearchResult>;
        let mut timings = Vec::new();
        let mut is_last = false;
        let was_interrupted = loop {
            let stopwatch = Stopwatch::start();
            let Outcome { result, was_interrupted } =
                match self.run_on(rows, is_last, best.is_some()) {
                    Ok(outcome) => outcome,
                    Err(error) if error.kind() == ErrorKind::Interrupted || rows == all_rows => {
                        return Err(error);
                    }
                    // A sample can lack what the table has, such as a rare class in every fold.
                    Err(_) if best.is_none() => {
                        rows = all_rows.min(GROWTH * rows);
                        is_last = rows == all_rows;
                        continue;
                    }
                    Err(_) => break false,
                };
            let Some(result) = result else { break was_interrupted };
            // With many classes a sample is larger than was asked for.
            rows = result.rows.max(rows);
            best = Some(result);
            timings.push(Timing { rows: rows as f64, seconds: stopwatch.seconds() });

            let seconds = TARGET_FRACTION * self.limit.seconds_until(STOP_TRAINING);
            let max_rows = affordable_rows(&timings, seconds);
            let is_worthwhile = max_rows >= (MIN_GROWTH * rows as f64).min(all_rows as f64);
            if is_last || rows == all_rows || was_interrupted || !is_worthwhile {
                break was_interrupted;
            }
            let next = GROWTH * rows;
            is_last = next >= all_rows
                || max_rows < (MIN_GROWTH_AFTER_NEXT * next as f64).min(all_rows as f64);
            rows = all_rows.min(if is_last { max_rows as usize } else { next });
        };
        let mut best = best.ok_or_else(Error::interrupted)?;
        sample::add_note(&mut best, all_rows, was_interrupted);
        Ok(best)
    }

    /// Only the last sample gets more than the first learner.
    fn run_on(&self, rows: usize, is_last: bool, has_fallback: bool) -> Result<Outcome> {
        if rows == self.job.rows() {
            return self.job.run(has_fallback);
        }
        let mut config = SearchConfig { executor: None, ..self.job.config };
        if !is_last {
            config.candidates = std::slice::from_ref(self.first);
            config.effort = Effort::Fast;
        }
        sample::run(Job { config, ..self.job }, rows, has_fallback)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_sample_is_sized_by_how_time_has_grown() {
        let timing = |rows, seconds| Timing { rows, seconds };
        let affords = |timings: &[Timing], rows: f64| {
            (affordable_rows(timings, 64.0) / rows - 1.0).abs() < 1e-9
        };
        assert!(affords(&[timing(100.0, 2.0)], 3200.0));
        assert!(affords(&[timing(100.0, 1.0), timing(400.0, 16.0)], 800.0));
        // Fixed costs make small samples look better than they are.
        assert!(affords(&[timing(100.0, 1.0), timing(400.0, 1.0)], 25_600.0));
        assert_eq!(affordable_rows(&[timing(100.0, 2.0)], -1.0), 0.0);
    }
}
