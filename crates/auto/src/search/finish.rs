//! From the trials of a search to its model: ensemble selection, refits and the residual model.

use std::borrow::Cow;

use tabmill_base::{Context, ErrorKind, Progress, Result, Silent};
use tabmill_device::DeviceHandle;
use tabmill_learn::{
    FitInput, LabelledData, Labels, Task, ValidationScore, balancing_shift, settings,
};

use super::deadline::{ABORT_OPTIONAL_STEPS, Cutoffs};
use super::residual_model;
use super::result::{ResidualModel, SearchResult, TrialSummary};
use super::scoring::timed_rows;
use super::study::{CompletedTrial, Study};
use super::trial::{Trial, TrialResult};
use crate::Splits;
use crate::ensemble::selection::{EnsembleSelection, EnsembleWeights, select_rows};
use crate::ensemble::{Ensemble, Member};

impl Study<'_> {
    pub fn finish(mut self) -> Result<SearchResult> {
        let input = self.runner.input;
        let FitInput { schema, target, .. } = input;
        let centres = input.constant_scores();
        self.runner.deadline.caller.report(Progress::Stage("choosing the ensemble"));
        self.trials.sort_by(|a, b| a.loss.total_cmp(&b.loss));
        let (rows, labels) = self.sort_scores_by_row();
        let (mixture, mut scores) =
            self.select(&self.grouped_by_period(&rows, &labels), &centres)?;

        self.runner.deadline.set(Cutoffs { abort: ABORT_OPTIONAL_STEPS, ..Cutoffs::NONE });
        let is_bagged = self.refit_members(&mixture)?;
        // Later rows need not have the total of the training rows.
        if target.tweedie().is_some() && !self.is_of_later_rows() {
            let shift = self.balance(&mixture)?;
            scores.iter_mut().for_each(|score| *score += shift);
        }
        let labels = labels.with_scoring_weights(target);
        let scored_on = self.describe_trials(labels.rows());
        let method = scored_on.clone() + self.describe_model(&mixture, is_bagged);
        let validation = ValidationScore { labels, rows, scores, method };
        let residual_model = self.fit_residual_model(&validation)?;
        let notes = self.take_notes(&mixture, &validation);
        if let Some(embedding) = &self.generated.embedding {
            embedding.keep_only(input.train.features, &timed_rows(input.train.features));
        }

        let mut members = Vec::new();
        let mut history = Vec::new();
        let mut trials = Vec::new();
        for (completed, &weight) in self.trials.into_iter().zip(&mixture.weights) {
            let CompletedTrial { name, result, .. } = completed;
            let TrialResult { trial, predictor, trend, scores, record } = result;
            if weight > 0.0 {
                members.push(Member {
                    family: trial.family,
                    feature_set: trial.features,
                    weight,
                    predictor,
                    trend,
                });
                history
                    .extend((!record.history.is_empty()).then(|| (name.clone(), record.history)));
            }
            trials.push(TrialSummary {
                name,
                family: trial.family.stored_name(),
                weight: weight / mixture.slope,
                scores,
                scored_on: scored_on.clone(),
                parameters: record
                    .parameters
                    .into_iter()
                    .chain(trial.adaptation.parameters())
                    .collect(),
                fit_time: record.fit_time,
                predict_time: record.predict_time,
            });
        }
        let parameters = settings! {
            "effort": self.config.effort.name(), "members": members.len(),
            "calibration_slope": mixture.slope, "calibration_shift": mixture.shift,
        };
        let offsets = centres.iter().map(|centre| centre + mixture.shift).collect();
        let (family, predictor) =
            Ensemble::new(members, centres, offsets, schema, target).into_predictor();
        Ok(SearchResult {
            family,
            predictor,
            target: target.clone(),
            rows: input.train.labels.rows(),
            validation: Some(validation),
            parameters,
            history,
            trials,
            residual_model,
            placements: self.runner.placements,
            notes,
        })
    }

    /// Puts every trial's scores in the order of the table. Returns those rows, and their labels.
    fn sort_scores_by_row(&mut self) -> (Vec<usize>, Labels) {
        let mut rows = self.splits.scored_rows();
        let mut order: Vec<usize> = (0..self.labels.rows()).collect();
        order.sort_by_key(|&position| rows.get(position).copied());
        rows.sort_unstable();
        let outputs = self.runner.input.target.outputs();
        for CompletedTrial { result, .. } in &mut self.trials {
            result.scores = select_rows(&result.scores, outputs, &order);
        }
        (rows, self.labels.select(&order))
    }

    /// The `labels` of the scored `rows` for cross-fitting. Weights that are chosen within a period
    /// would suit it better than they do the next one.
    fn grouped_by_period<'l>(&self, rows: &[usize], labels: &'l Labels) -> Cow<'l, Labels> {
        match self.splits {
            Splits::TimeSeries(periods) if self.is_of_later_rows() && periods.len() > 1 => {
                let period = |row| {
                    periods
                        .iter()
                        .position(|period| period.test.binary_search(row).is_ok())
                        .unwrap_or(0) as u32
                };
                Cow::Owned(Labels {
                    groups: Some(rows.iter().map(period).collect()),
                    ..labels.clone()
                })
            }
            _ => Cow::Borrowed(labels),
        }
    }

    /// The weights and the calibration of the ensemble, and its validation scores.
    fn select(&mut self, labels: &Labels, centres: &[f64]) -> Result<(EnsembleWeights, Vec<f64>)> {
        if self.config.is_transparent {
            let is_eligible = |trial: &CompletedTrial| self.config.is_eligible(trial.family());
            let best = self.trials.iter().position(is_eligible).unwrap_or(0);
            let weights = (0..self.trials.len()).map(|trial| f64::from(trial == best)).collect();
            let scores = self.trials[best].result.scores.clone();
            return Ok((EnsembleWeights { weights, slope: 1.0, shift: 0.0 }, scores));
        }
        let FitInput { target, metric, seed, .. } = self.runner.input;
        let deadline = self.runner.deadline;
        loop {
            let selection = EnsembleSelection {
                target,
                labels,
                metric,
                candidates: self.trials.iter().map(|trial| &trial.result.scores[..]).collect(),
                centres,
                max_models: self.config.max_models.unwrap_or(usize::MAX),
                is_out_of_time: &|| deadline.fraction_used() > ABORT_OPTIONAL_STEPS,
            };
            match selection.run(seed, deadline.caller) {
                // A first interruption asks for the best model so far, which needs this step.
                Err(error) if error.kind() == ErrorKind::Interrupted => self.recover(error)?,
                outcome => return outcome,
            }
        }
    }

    /// The result of a step that the model can do without; `None` if it fails or is abandoned.
    fn optional<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        match (!self.was_interrupted).then(|| step(self)) {
            Some(Err(error)) if error.kind() == ErrorKind::Interrupted => {
                self.recover(error).map(|()| None)
            }
            outcome => Ok(outcome.and_then(Result::ok)),
        }
    }

    fn is_of_later_rows(&self) -> bool {
        self.config.sub_model.is_some() && matches!(self.splits, Splits::TimeSeries(_))
    }

    /// Refits on all rows each member of a model of later rows, and under `max_models` each that is a
    /// mean of its folds. Returns whether any member is still such a mean.
    fn refit_members(&mut self, mixture: &EnsembleWeights) -> Result<bool> {
        let mut is_any_bagged = false;
        for member in (0..self.trials.len()).filter(|&trial| mixture.weights[trial] > 0.0) {
            let trial = &self.trials[member].result.trial;
            let is_bagged =
                trial.family.is_bagged(&trial.settings) && matches!(self.splits, Splits::Folds(_));
            let mut refitted = None;
            if self.is_of_later_rows()
                || (is_bagged && self.config.max_models.is_some() && self.splits.fits() > 1)
            {
                refitted =
                    self.optional(|study| study.runner.refit(&study.trials[member].result))?;
            }
            match refitted {
                Some(fit) => {
                    let result = &mut self.trials[member].result;
                    result.predictor = fit.fitted.predictor;
                    result.trend = fit.trend;
                }
                None => is_any_bagged |= is_bagged,
            }
        }
        Ok(is_any_bagged)
    }

    /// Shifts the members so that the predicted total of the training rows is the actual one, and
    /// returns the shift. Under a log link their weights add up to 1.
    fn balance(&mut self, mixture: &EnsembleWeights) -> Result<f64> {
        let LabelledData { features, labels } = self.runner.input.train;
        // This step must finish even after an interruption, and takes only one prediction.
        let context = Context::new(Some(self.runner.context.threads()), &Silent)?;
        let results = self.trials.iter_mut().map(|trial| &mut trial.result);
        let members: Vec<_> =
            results.zip(&mixture.weights).filter(|(_, weight)| **weight > 0.0).collect();
        let mut sums = vec![0.0; labels.rows()];
        for (TrialResult { trial, predictor, .. }, weight) in &members {
            let columns = trial.features.transform(features, features.rows(), &context)?;
            let scores = predictor.predict(
                &columns.features(),
                features.rows(),
                &DeviceHandle::default(),
                &context,
            )?;
            sums.iter_mut().zip(scores).for_each(|(sum, score)| *sum += *weight * score);
        }
        let Some(shift) = balancing_shift(self.runner.input.target, labels, &sums) else {
            return Ok(0.0);
        };
        for (member, _) in members {
            member.predictor.shift_scores(shift);
            member.scores.iter_mut().for_each(|score| *score += shift);
        }
        Ok(shift)
    }

    fn fit_residual_model(
        &mut self,
        validation: &ValidationScore,
    ) -> Result<Option<ResidualModel>> {
        if self.runner.input.target.task != Task::Regression
            || self.config.is_transparent
            || self.config.sub_model.is_some()
        {
            return Ok(None);
        }
        let trial = self.config.candidates.iter().find_map(|candidate| {
            let family = candidate.family;
            let settings = family.residual_model_settings()?;
            Some(Trial::new(family, settings, self.generated.clone()))
        });
        let Some(trial) = trial else { return Ok(None) };
        Ok(self.optional(|study| residual_model::fit(&study.runner, trial, validation))?.flatten())
    }
}
