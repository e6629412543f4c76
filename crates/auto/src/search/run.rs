//! One run of a search, on the whole table or on a sample of it.

use tabmill_base::{Context, Error, Result};
use tabmill_learn::FitInput;

use super::checkpoint::SearchCheckpoint;
use super::config::SearchConfig;
use super::deadline::Deadline;
use super::remote::RemoteTrials;
use super::result::SearchResult;
use super::runner::TrialRunner;
use super::single;
use super::study::Study;
use crate::Splits;

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub config: SearchConfig<'a>,
    pub input: FitInput<'a>,
    pub splits: &'a Splits,
    pub context: &'a Context<'a>,
}

pub struct Outcome {
    /// `None` if the run was abandoned before a trial finished.
    pub result: Option<SearchResult>,
    pub was_interrupted: bool,
}

impl Outcome {
    pub fn into_result(self) -> Result<SearchResult> {
        self.result.ok_or_else(Error::interrupted)
    }
}

impl Job<'_> {
    pub fn rows(&self) -> usize {
        self.input.train.labels.rows()
    }

    /// If the caller `has_fallback`, a model of an earlier run, even the first trial may be abandoned.
    pub fn run(self, has_fallback: bool) -> Result<Outcome> {
        let Self { config, input, splits, .. } = self;
        let deadline = Deadline::new(self.context, config.time_limit);
        let context = Context::new(Some(self.context.threads()), &deadline)?;
        let mut runner = TrialRunner::new(config, input, &deadline, &context);
        runner.remote = RemoteTrials::new(config, splits);
        runner.has_fallback = has_fallback;

        if config.is_single() {
            return match single::run(&mut runner, splits) {
                Ok(result) => Ok(Outcome { result: Some(result), was_interrupted: false }),
                Err(error) => {
                    let was_interrupted = runner.recover(error, false)?;
                    Ok(Outcome { result: None, was_interrupted })
                }
            };
        }
        runner.checkpoint = input.checkpoint.map(SearchCheckpoint::open);
        let mut study = Study::new(runner, splits)?;
        study.run()?;
        let was_interrupted = study.was_interrupted;
        let result = (!study.trials.is_empty()).then(|| study.finish()).transpose()?;
        Ok(Outcome { result, was_interrupted })
    }
}
