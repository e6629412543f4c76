//! Running one trial over the splits, and refitting it on all rows.

use std::time::Instant;

use tabmill_base::{Error, Result, catch_panic};
use tabmill_learn::parameters::Settings;
use tabmill_learn::{
    Checkpoint, FitInput, FitResult, LabelledData, Stored, ValidationPolicy, ValidationScore,
};

use super::deadline::STOP_TRAINING;
use super::remote::HIT_TIME_LIMIT;
use super::runner::{PlacedFit, TrialRunner};
use super::scoring::{predict_in_place, seconds_to_predict};
use super::trial::{Trial, TrialRecord, TrialResult, finite_values};
use crate::ensemble::Link;
use crate::splits::{Splits, TrainTest};

const STOPPING_FRACTION: f64 = 0.2;

impl TrialRunner<'_> {
    /// A trial's result: from the checkpoint, or else by training it, here or on another machine.
    pub fn run(&mut self, trial: Trial, splits: &Splits) -> Result<TrialResult> {
        let key = trial.key_on(splits);
        if let Some(stored) = self.checkpoint.as_ref().and_then(|checkpoint| checkpoint.get(key)) {
            return self.load(trial, &stored);
        }
        let mut checkpoint = self.checkpoint.take();
        let state = checkpoint.as_ref().map(|checkpoint| checkpoint.for_trial(key));
        let result = catch_panic(|| {
            self.set_cutoffs(trial.family, 1);
            let Some(remote) = &mut self.remote else {
                return self.train(trial, splits, state.as_ref().map(|state| state as _));
            };
            let stored = remote.result(&trial, splits, self.context)?;
            self.hit_time_limit |= stored.json::<bool>(HIT_TIME_LIMIT)?;
            self.load(trial, &stored)
        });
        self.hit_time_limit |= self.deadline.fraction_used() > STOP_TRAINING;
        let saved = match (&mut checkpoint, &result) {
            (Some(checkpoint), Ok(result)) if !self.hit_time_limit => {
                checkpoint.insert(key, result.store(result.predictor.store()))
            }
            _ => Ok(()),
        };
        self.checkpoint = checkpoint;
        saved.and(result)
    }

    fn load(&mut self, trial: Trial, stored: &Stored) -> Result<TrialResult> {
        let result = TrialResult::load(trial, stored, self.input.schema, self.input.target)?;
        self.record_placement(&result.record.placement);
        Ok(result)
    }

    fn train(
        &mut self,
        trial: Trial,
        splits: &Splits,
        checkpoint: Option<&dyn Checkpoint>,
    ) -> Result<TrialResult> {
        let started = Instant::now();
        let mut predict_time = 0.0;
        let PlacedFit { fitted, placement, trend } =
            self.with_features(&trial, |runner, input| {
                let fit =
                    runner.cross_validate(&trial, FitInput { checkpoint, ..input }, splits)?;
                let features = input.train.features;
                predict_time =
                    seconds_to_predict(&*fit.fitted.predictor, features, runner.context)?;
                Ok(fit)
            })?;
        let FitResult { predictor, validation, mut history, parameters, notes } = fitted;
        let link = Link::of(trial.family, self.input.target);
        let raw_scores = validation.iter().flat_map(|validation| &validation.scores);
        let scores: Vec<f64> = raw_scores.map(|&score| link.apply(score)).collect();
        if scores.is_empty() || !scores.iter().all(|score| score.is_finite()) {
            return Err(Error::data("it gave no finite scores for the held-out rows"));
        }
        let history = history.pop().map(|(_, scores)| finite_values(scores)).unwrap_or_default();
        let fit_time = started.elapsed().as_secs_f64();
        let record = TrialRecord { placement, parameters, history, notes, fit_time, predict_time };
        Ok(TrialResult { trial, predictor, trend, scores, record })
    }

    /// One model of all rows, with the parameters that the trial found by early stopping.
    pub fn refit(&mut self, result: &TrialResult) -> Result<PlacedFit> {
        let TrialResult { trial, record, .. } = result;
        let refit = |runner: &mut Self, input: FitInput<'_>| {
            runner.fit_all_rows(trial, &record.parameters, input)
        };
        catch_panic(|| self.with_features(trial, refit))
    }

    /// Trains a trial on the `splits`, and gives its model with its validation scores.
    pub fn cross_validate(
        &mut self,
        trial: &Trial,
        input: FitInput<'_>,
        splits: &Splits,
    ) -> Result<PlacedFit> {
        match splits {
            Splits::TimeSeries(periods)
                if self
                    .config
                    .sub_model
                    .is_some_and(|sub_model| sub_model.stops_within_training) =>
            {
                self.fit_each_period(trial, input, periods)
            }
            Splits::TimeSeries(pairs) | Splits::Predefined(pairs) => {
                self.fit_each_split(trial, FitInput { checkpoint: None, ..input }, pairs)
            }
            _ => self.fit(trial.family, &trial.settings, input.with_folds(splits.folds())),
        }
    }

    /// Scores each split by a model of its training rows, and then trains on all rows. A sub-model
    /// keeps the last split's model instead, and refits only the trials that its ensemble uses.
    fn fit_each_split(
        &mut self,
        trial: &Trial,
        input: FitInput<'_>,
        splits: &[TrainTest],
    ) -> Result<PlacedFit> {
        let mut scores = Vec::new();
        let mut parameters = Vec::new();
        let mut last = None;
        for (done, split) in splits.iter().enumerate() {
            self.set_cutoffs(trial.family, splits.len() + 1 - done);
            let fit = input.with_rows(&split.train, |train| {
                input.with_rows(&split.test, |test| {
                    self.fit_adapted(
                        trial,
                        &trial.settings,
                        FitInput { valid: &[test.train], ..train },
                    )
                })
            })?;
            let FitResult { validation, history, .. } = &fit.fitted;
            scores.extend(validation.iter().flat_map(|validation| &validation.scores));
            parameters.push((
                history.last().map_or(0, |(_, rounds)| rounds.len()),
                fit.fitted.parameters.clone(),
            ));
            last = Some(fit);
        }
        let mut fit = last.expect("there is a split");
        if self.config.sub_model.is_some() {
            // One unusual period can stop a learner far too early or too late.
            parameters.sort_by_key(|(rounds, _)| *rounds);
            fit.fitted.parameters = parameters.swap_remove(splits.len() / 2).1;
        } else {
            self.set_cutoffs(trial.family, 1);
            let refit = self.fit_all_rows(trial, &fit.fitted.parameters, input)?;
            let notes = &mut fit.fitted.notes;
            for note in refit.fitted.notes {
                if !notes.iter().any(|known| known.code == note.code && known.column == note.column)
                {
                    notes.push(note);
                }
            }
            fit.fitted.predictor = refit.fitted.predictor;
            fit.placement = refit.placement;
        }
        fit.fitted.validation = Some(validation_of(splits, scores, input));
        Ok(fit)
    }

    /// The same for a model of later rows, which stops on stretches of time that are held out within
    /// the table. Stopping on a later period would fit the model to that period's drift.
    fn fit_each_period(
        &mut self,
        trial: &Trial,
        input: FitInput<'_>,
        periods: &[TrainTest],
    ) -> Result<PlacedFit> {
        let folds = ValidationPolicy::holdout(STOPPING_FRACTION).split(input, &mut Vec::new());
        self.set_cutoffs(trial.family, periods.len() + 2);
        let mut fit = self.fit_adapted(trial, &trial.settings, input.with_folds(&folds))?;
        let original = self.input.train.features;
        let mut scores = Vec::new();
        for (done, period) in periods.iter().enumerate() {
            self.set_cutoffs(trial.family, periods.len() + 1 - done);
            let earlier = input.with_rows(&period.train, |train| {
                self.fit_all_rows(trial, &fit.fitted.parameters, train)
            })?;
            input.with_rows(&period.test, |test| -> Result<()> {
                let features = test.train.features;
                let mut predicted = predict_in_place(
                    &*earlier.fitted.predictor,
                    features,
                    features.rows(),
                    self.context,
                )?;
                earlier
                    .trend
                    .iter()
                    .for_each(|trend| trend.restore_all(&mut predicted, original, features.rows()));
                scores.extend(predicted);
                Ok(())
            })?;
        }
        fit.fitted.validation = Some(validation_of(periods, scores, input));
        Ok(fit)
    }

    /// Trains with the parameters that an earlier fit `used`, and holds out only the rows that the
    /// learner cannot do without.
    fn fit_all_rows(
        &mut self,
        trial: &Trial,
        used: &Settings,
        input: FitInput<'_>,
    ) -> Result<PlacedFit> {
        let mut settings = used.clone();
        settings.extend(trial.family.refit_settings());
        let policy = trial.family.learner(&settings)?.validation_policy(input);
        self.fit_adapted(trial, &settings, input.with_folds(&policy.split(input, &mut Vec::new())))
    }

    /// Trains on the labels of the trial's adaptation. The scores of a validation set are those of
    /// the labels as they were given.
    fn fit_adapted(
        &mut self,
        trial: &Trial,
        settings: &Settings,
        input: FitInput<'_>,
    ) -> Result<PlacedFit> {
        if !trial.adaptation.changes_labels() {
            return self.fit(trial.family, settings, input);
        }
        let original = self.input.train.features;
        let labels = trial.adaptation.labels(original, input.train, input.valid);
        let tables = input.valid.iter().zip(&labels.valid);
        let valid = Vec::from_iter(tables.map(|(data, labels)| LabelledData { labels, ..*data }));
        let train = LabelledData { labels: &labels.train, ..input.train };
        let mut fit =
            self.fit(trial.family, settings, FitInput { train, valid: &valid, ..input })?;
        if let (Some(trend), Some(validation), Some(data)) =
            (&labels.trend, &mut fit.fitted.validation, input.valid.last())
        {
            trend.restore_all(&mut validation.scores, original, data.features.rows());
        }
        Ok(PlacedFit { trend: labels.trend, ..fit })
    }
}

/// The `scores` of the tested rows of some `splits`.
fn validation_of(splits: &[TrainTest], scores: Vec<f64>, input: FitInput<'_>) -> ValidationScore {
    let rows: Vec<usize> = splits.iter().flat_map(|split| &split.test).copied().collect();
    ValidationScore {
        labels: input.train.labels.select(&rows),
        rows,
        scores,
        method: String::new(),
    }
}
