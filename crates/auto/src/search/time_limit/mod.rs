//! Making sure that the first trial ends within a time limit.
//!
//! Most learners simply stop after the round in which the time is up. One without short rounds is
//! trained on ever larger samples ([`progressive`]). If even the least that it must do is estimated
//! to take too long, the job is first [`reduced`].

mod progressive;
mod reduced;
mod sample;

use tabmill_base::{ErrorKind, Result};

use self::progressive::ProgressiveSampling;
use self::reduced::ReducedJob;
use super::config::SearchConfig;
use super::deadline::TimeLimit;
use super::result::SearchResult;
use super::run::Job;

pub fn run(job: Job<'_>, limit: TimeLimit) -> Result<SearchResult> {
    let Some(reduced) = ReducedJob::if_needed(job, limit) else { return run_in_time(job, limit) };
    let candidates = reduced.candidates(job.config.candidates);
    let mut job = Job {
        // Other machines would compute the usual splits.
        config: SearchConfig { candidates: &candidates, executor: None, ..job.config },
        splits: reduced.single_split.as_ref().unwrap_or(job.splits),
        ..job
    };
    // A snapshot must not mix the rounds of different settings.
    job.input.checkpoint = job.input.checkpoint.filter(|_| !job.config.is_single());
    let on_sample = (reduced.rows < job.rows()).then(|| sample::run(job, reduced.rows, false));
    let mut result = match on_sample {
        Some(Ok(outcome)) => {
            let was_interrupted = outcome.was_interrupted;
            let mut result = outcome.into_result()?;
            sample::add_note(&mut result, job.rows(), was_interrupted);
            result
        }
        Some(Err(error)) if error.kind() == ErrorKind::Interrupted => return Err(error),
        // A sample can lack what the table has, such as a rare class.
        _ => run_in_time(job, limit)?,
    };
    reduced.add_note(&mut result.notes);
    Ok(result)
}

fn run_in_time(job: Job<'_>, limit: TimeLimit) -> Result<SearchResult> {
    match ProgressiveSampling::if_needed(job, limit) {
        Some(sampling) => sampling.run(),
        None => job.run(false)?.into_result(),
    }
}
