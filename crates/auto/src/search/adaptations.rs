//! Choosing a sub-model's adaptations, by the loss of a small booster on its splits.

use tabmill_base::{Context, ErrorKind, Result};

use super::config::SubModelConfig;
use super::quiet::Quiet;
use super::runner::TrialRunner;
use super::study::Study;
use super::trial::Trial;
use crate::ensemble::selection::loss;
use crate::time::Adaptation;

/// No further adaptation is tried once this fraction of a time limit is used.
const MAX_TIME_USED: f64 = 0.3;

impl Study<'_> {
    /// The adaptations that were tried, best first.
    pub fn rank_adaptations(&self, config: &SubModelConfig<'_>) -> Result<Vec<Adaptation>> {
        if config.adaptations.len() == 1 && config.recency.is_none() {
            return Ok(config.adaptations.clone());
        }
        let TrialRunner { input, deadline, context, .. } = self.runner;
        let observer = Quiet(context);
        let quiet = Context::new(Some(context.threads()), &observer)?;
        let mut runner = TrialRunner::new(self.config, input, deadline, &quiet);
        let mut score = |adaptation: Adaptation| -> Result<(Adaptation, f64)> {
            if deadline.fraction_used() > MAX_TIME_USED {
                return Ok((adaptation, f64::INFINITY));
            }
            let probe = config.probe;
            let trial = Trial::new(probe.family, probe.settings.clone(), self.generated.clone());
            let loss = match runner
                .run(trial.adapted(adaptation, &config.hidden, input.schema), self.splits)
            {
                Ok(result) => {
                    loss(input.metric, input.target, &self.labels, result.scores, &quiet)?
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
                // As when a trend overflows.
                Err(_) => f64::INFINITY,
            };
            Ok((adaptation, loss))
        };
        let mut scored: Vec<_> =
            config.adaptations.iter().copied().map(&mut score).collect::<Result<_>>()?;
        scored.sort_by(|a, b| a.1.total_cmp(&b.1));
        if config.recency.is_some() {
            let weighted = score(Adaptation { recency: config.recency, ..scored[0].0 })?;
            if weighted.1 < scored[0].1 {
                scored[0] = weighted;
            }
        }
        Ok(scored.into_iter().map(|(adaptation, _)| adaptation).collect())
    }
}
