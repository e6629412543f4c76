//! Adding the arithmetic features that the first booster's held-out residuals call for.

use tabmill_base::Result;
use tabmill_learn::{Effort, FitInput, Objective, Task};
use tabmill_table::Rows;

use super::study::{CompletedTrial, Study};
use super::trial::Trial;
use crate::Splits;
use crate::ensemble::selection::select_rows;
use crate::features::{FeatureGeneration, Residuals};

const MIN_ROWS: usize = 200;
const MAX_ROWS: usize = 20_000;

impl Study<'_> {
    /// Trains the first trial again with the features that screening finds. All later trials get
    /// those that lowered its loss.
    pub fn screen_features(&mut self) -> Result<()> {
        let rounds = match self.config.effort {
            Effort::Fast => 1,
            Effort::Balanced => 2,
            Effort::Best => 4,
        };
        for _ in 0..rounds {
            let Some(last) = self.trials.last().filter(|last| self.can_screen(last)) else { break };
            let input = self.runner.input;
            let context = self.runner.deadline.caller;
            let importance = self.importance(&last.result);
            let screened = self.residuals(last).and_then(|residuals| {
                self.generated.with_screened(input, &importance, &residuals, context)
            });
            let (trial, loss) = (last.result.trial.clone(), last.loss);
            let features = match screened {
                Ok(features) if features != self.generated => features,
                Ok(_) => break,
                Err(error) => return self.recover(error),
            };
            let trial = Trial { features: features.clone(), ..trial };
            let work = self.work(&trial);
            if !self.reserve(work, true) || self.complete(trial)? >= loss {
                break;
            }
            // The other learners keep their budget.
            self.work_allowed += work;
            let added = features.added_columns() - self.generated.added_columns();
            self.shape = self.shape.with_more_columns(added);
            self.generated = features;
        }
        Ok(())
    }

    /// Residuals need a prediction of the mean, for rows of the training table.
    fn can_screen(&self, completed: &CompletedTrial) -> bool {
        let target = self.runner.input.target;
        let predicts_mean = match target.task {
            Task::Regression => {
                target.loss == Objective::SquaredError || target.tweedie().is_some()
            }
            task => task.has_probabilities(),
        };
        predicts_mean
            && self.config.feature_generation == FeatureGeneration::Standard
            && !self.was_interrupted
            && matches!(self.splits, Splits::Folds(_))
            && self.labels.rows() >= MIN_ROWS
            && completed.family().takes_interactions(&completed.result.trial.settings)
    }

    fn residuals(&self, completed: &CompletedTrial) -> Result<Residuals> {
        let FitInput { target, train, .. } = self.runner.input;
        let scored_rows = self.splits.scored_rows();
        let mut positions = Rows::Span(0..scored_rows.len()).stratified_sample(MAX_ROWS);
        positions.sort_by_key(|&position| scored_rows[position]);
        let labels = self.labels.select(&positions);
        let outputs = target.outputs();
        let mut scores = select_rows(&completed.result.scores, outputs, &positions);
        labels.baseline.add_to(&mut scores);
        let responses = target.inverse_link(&scores, self.runner.deadline.caller)?;
        // Of two classes, only the second has an output.
        let width = target.response_count();
        let of_output = |output: usize| {
            let response = width - outputs + output;
            let residual = |row: usize| {
                let actual = match target.task.has_classes() {
                    true => f64::from(labels.targets[row] == response as f64),
                    false => labels.output_targets(output)[row],
                };
                labels.weight(row) * (actual - responses[row * width + response])
            };
            let residuals = (0..labels.rows()).map(residual);
            residuals.map(|value| if value.is_finite() { value } else { 0.0 }).collect()
        };
        let in_table = |&position: &usize| train.features.rows().at(scored_rows[position]);
        Ok(Residuals {
            rows: positions.iter().map(in_table).collect(),
            of_outputs: (0..outputs).map(of_output).collect(),
        })
    }
}
