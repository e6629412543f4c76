//! Running a remote task on the machine that was given it.

use tabmill_base::{Context, Result};
use tabmill_learn::{FitInput, FoldTask, Stored, Tensor};

use super::config::SearchConfig;
use super::deadline::{Deadline, TimeLimit};
use super::remote::{HIT_TIME_LIMIT, RemoteTask, RemoteTrial};
use super::runner::TrialRunner;
use super::trial::Trial;
use crate::Splits;

impl RemoteTask {
    /// Runs the task, given the results of the folds that it depends on.
    pub fn run(
        self,
        config: SearchConfig<'_>,
        input: FitInput<'_>,
        splits: &Splits,
        fold_results: &[Stored],
        caller: &Context<'_>,
    ) -> Result<Stored> {
        let RemoteTrial { candidate, mut settings, features, fold_count, seconds_used } =
            self.trial;
        let candidate = &config.candidates[candidate];
        if let Some(name) = candidate.family.process_local_setting()
            && let Some(value) = candidate.settings.get(name)
        {
            settings.insert(name.to_owned(), value.clone());
        }
        let trial = Trial::new(candidate.family, settings, features);
        let leading_folds = fold_count.map(|count| Splits::Folds(splits.folds()[..count].to_vec()));

        let limit =
            config.time_limit.map(|limit| TimeLimit { seconds_before: seconds_used, ..limit });
        let deadline = Deadline::new(caller, limit);
        let context = Context::new(Some(caller.threads()), &deadline)?;
        let run = |division: FoldTask<'_>| {
            let input = FitInput { fold_task: division, ..input };
            let mut runner = TrialRunner::new(config, input, &deadline, &context);
            let result = runner.run(trial, leading_folds.as_ref().unwrap_or(splits))?;
            let mut model = result.predictor.store();
            model.0.extend(result.predictor.store_for_training().0);
            let mut stored = result.store(model);
            stored.0.insert(HIT_TIME_LIMIT.to_owned(), Tensor::json(&runner.hit_time_limit));
            Ok(stored)
        };
        match self.fold {
            Some(fold) => FoldTask::run_fold(fold, run),
            None => run(FoldTask::Finish(fold_results)),
        }
    }
}
