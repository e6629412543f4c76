//! Running one trial: a learner on its features and its device, over the splits.

use std::time::Instant;

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Error, ErrorKind, Note, Progress, Result, catch_panic};
use tabmill_device::{DeviceHandle, Placement, ResourceEstimate};
use tabmill_learn::parameters::Settings;
use tabmill_learn::{
    Checkpoint, ClippedPredictor, Family, FitInput, FitResult, LabelledData, Predictor, Stopping,
    Stored, ValidationScore,
};
use tabmill_table::{Features, Schema};

use super::checkpoint::SearchCheckpoint;
use super::config::{SearchConfig, SearchMode};
use super::deadline::{ABORT_TRIAL, Cutoffs, Deadline, MIN_FIRST_TRIAL, STOP_TRAINING};
use super::remote::{HIT_TIME_LIMIT, RemoteTrials};
use super::scoring::seconds_to_predict;
use super::trial::{Trial, TrialRecord, TrialResult, finite_values};
use crate::ensemble::Link;
use crate::features::embedding::embedder;
use crate::features::{FeatureGeneration, FeatureSet};
use crate::splits::{Splits, TrainTest};

pub struct TrialRunner<'a> {
    pub config: SearchConfig<'a>,
    pub input: FitInput<'a>,
    pub deadline: &'a Deadline<'a>,
    /// The context that the deadline observes.
    pub context: &'a Context<'a>,
    pub checkpoint: Option<SearchCheckpoint<'a>>,
    pub remote: Option<RemoteTrials<'a>>,
    /// One for each family and device that was used.
    pub placements: Vec<Placement>,
    /// Whether there is a model to fall back on, so that a trial can be abandoned.
    pub has_fallback: bool,
    pub hit_time_limit: bool,
}

/// A trained learner, and where it ran.
pub struct PlacedFit {
    pub fitted: FitResult,
    pub placement: Placement,
}

impl<'a> TrialRunner<'a> {
    /// A runner with no checkpoint and no other machines.
    pub fn new(
        config: SearchConfig<'a>,
        input: FitInput<'a>,
        deadline: &'a Deadline<'a>,
        context: &'a Context<'a>,
    ) -> Self {
        Self {
            config,
            input,
            deadline,
            context,
            checkpoint: None,
            remote: None,
            placements: Vec::new(),
            has_fallback: false,
            hit_time_limit: false,
        }
    }

    /// Lets other machines start on the `trials` that are likely to be run next.
    pub fn prefetch(&mut self, mut trials: Vec<Trial>, splits: &Splits) -> Result<()> {
        if let Some(checkpoint) = &self.checkpoint {
            trials.retain(|trial| !checkpoint.contains(trial.key_on(splits)));
        }
        self.remote.as_mut().map_or(Ok(()), |remote| remote.prefetch(&trials, splits, self.input))
    }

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
        let PlacedFit { fitted, placement } = self.with_features(&trial, |runner, input| {
            let fit = runner.cross_validate(&trial, FitInput { checkpoint, ..input }, splits)?;
            let features = input.train.features;
            predict_time = seconds_to_predict(&*fit.fitted.predictor, features, runner.context)?;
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
        Ok(TrialResult { trial, predictor, scores, record })
    }

    /// One model of all rows, with the parameters that the trial found by early stopping.
    pub fn refit(&mut self, result: &TrialResult) -> Result<Box<dyn Predictor>> {
        let TrialResult { trial, record, .. } = result;
        let refit = |runner: &mut Self, input: FitInput<'_>| {
            runner.fit_all_rows(trial.family, &record.parameters, input)
        };
        Ok(catch_panic(|| self.with_features(trial, refit))?.fitted.predictor)
    }

    /// Handles an `error` that ended some work. The search can go on if the time was up, or if this
    /// is the user's first interruption and the caller will take the best model so far. Returns
    /// whether it was the user's.
    pub fn recover(&mut self, error: Error, was_interrupted: bool) -> Result<bool> {
        let caller = self.deadline.caller;
        if error.kind() != ErrorKind::Interrupted {
            Err(error)
        } else if caller.check().is_ok() && self.deadline.is_past_abort() {
            self.hit_time_limit = true;
            Ok(false)
        } else if self.has_fallback && !was_interrupted && caller.accepts_best_so_far() {
            Ok(true)
        } else {
            Err(error)
        }
    }

    /// Shares the remaining time among the `fits` that a trial still has to do.
    pub fn set_cutoffs(&self, family: &dyn Family, fits: usize) {
        let used = self.deadline.fraction_used();
        let left = STOP_TRAINING - used;
        let stop = match family.capabilities().stopping {
            Stopping::Early => used + left / fits as f64,
            // A poor model is better than an overrun.
            Stopping::LastResort if !self.has_fallback => {
                used + left.max(MIN_FIRST_TRIAL) / fits as f64
            }
            _ => f64::INFINITY,
        };
        let abort = if self.has_fallback { ABORT_TRIAL } else { f64::INFINITY };
        self.deadline.set(Cutoffs { stop, abort });
    }

    /// Calls `work` with the input as the trial's learner sees it, with its features and its seed.
    pub fn with_features<T>(
        &mut self,
        trial: &Trial,
        work: impl FnOnce(&mut Self, FitInput<'_>) -> Result<T>,
    ) -> Result<T> {
        let input = self.input;
        let context = self.deadline.caller;
        let sources = trial.features.source_features(input.schema);
        if sources.is_empty() {
            return Err(Error::data(format!(
                "the table has only text, which {} cannot read. Leave the choice of models open, or for an external model embed the text",
                trial.family.name()
            )));
        }
        let tables = || [&input.train].into_iter().chain(input.valid);
        let columns: Vec<_> = tables()
            .map(|table| trial.features.transform(table.features, table.features.rows(), context))
            .collect::<Result<_>>()?;
        let features: Vec<_> = columns.iter().map(|columns| columns.features()).collect();
        let tables: Vec<_> = tables()
            .zip(&features)
            .map(|(table, features)| LabelledData { features, labels: table.labels })
            .collect();
        let directions: Vec<_> =
            sources.iter().filter_map(|source| input.monotone.get(source[0]).copied()).collect();
        let schema = trial.features.schema(input.schema);
        // The members of an ensemble gain from different random choices.
        let seed = match self.config.mode {
            SearchMode::Single => input.seed,
            _ => Stream::new(input.seed, Purpose::Search).bits(trial.key().into()),
        };
        let input = FitInput {
            schema: &with_summaries(schema, &features[0], trial.features.added_columns(), context)?,
            target: &trial.family.target(input.target),
            train: tables[0],
            valid: &tables[1..],
            monotone: &directions,
            checkpoint: None,
            seed,
            ..input
        };
        work(self, input)
    }

    /// Trains a trial on the `splits`, and gives its model with its validation scores.
    pub fn cross_validate(
        &mut self,
        trial: &Trial,
        input: FitInput<'_>,
        splits: &Splits,
    ) -> Result<PlacedFit> {
        match splits {
            Splits::TimeSeries(pairs) | Splits::Predefined(pairs) => {
                self.fit_each_split(trial, FitInput { checkpoint: None, ..input }, pairs)
            }
            _ => self.fit(trial.family, &trial.settings, input.with_folds(splits.folds())),
        }
    }

    /// Scores each split by a model of its training rows, and then trains on all rows.
    fn fit_each_split(
        &mut self,
        trial: &Trial,
        input: FitInput<'_>,
        splits: &[TrainTest],
    ) -> Result<PlacedFit> {
        let mut scores = Vec::new();
        let mut last = None;
        for (done, split) in splits.iter().enumerate() {
            self.set_cutoffs(trial.family, splits.len() + 1 - done);
            let fit = input.with_rows(&split.train, |train| {
                input.with_rows(&split.test, |test| {
                    let input = FitInput { valid: &[test.train], ..train };
                    self.fit(trial.family, &trial.settings, input)
                })
            })?;
            scores.extend(fit.fitted.validation.iter().flat_map(|validation| &validation.scores));
            last = Some(fit.fitted);
        }
        let mut last = last.expect("there is a split");
        self.set_cutoffs(trial.family, 1);
        let PlacedFit { fitted, placement } =
            self.fit_all_rows(trial.family, &last.parameters, input)?;
        for note in fitted.notes {
            if !last
                .notes
                .iter()
                .any(|known| known.code == note.code && known.column == note.column)
            {
                last.notes.push(note);
            }
        }
        let rows: Vec<usize> = splits.iter().flat_map(|split| &split.test).copied().collect();
        let labels = input.train.labels.select(&rows);
        let validation = ValidationScore { labels, rows, scores, method: String::new() };
        let fitted =
            FitResult { predictor: fitted.predictor, validation: Some(validation), ..last };
        Ok(PlacedFit { fitted, placement })
    }

    /// Trains with the parameters that an earlier fit `used`, and holds out only the rows that the
    /// learner cannot do without.
    fn fit_all_rows(
        &mut self,
        family: &'static dyn Family,
        used: &Settings,
        input: FitInput<'_>,
    ) -> Result<PlacedFit> {
        let mut settings = used.clone();
        settings.extend(family.refit_settings());
        let folds =
            family.learner(&settings)?.validation_policy(input).split(input, &mut Vec::new());
        self.fit(family, &settings, input.with_folds(&folds))
    }

    /// Chooses a device, and trains one learner there.
    pub fn fit(
        &mut self,
        family: &'static dyn Family,
        settings: &Settings,
        input: FitInput<'_>,
    ) -> Result<PlacedFit> {
        let learner = family.learner(settings)?;
        let estimate = learner.estimate_resources(input, self.context.threads())?;
        let (placement, device) =
            self.config.device_policy.place(family.name(), &estimate, self.context)?;
        self.record_placement(&placement);
        // A shard may have no row that counts.
        let device = if input.train.features.is_empty() { DeviceHandle::default() } else { device };
        let input = FitInput { time_limit: self.deadline.seconds_until_stop(), ..input };
        let fit = |input: FitInput<'_>| family.fit(&*learner, input, &device, self.context);
        let mut fitted = if input.clips_inputs && family.capabilities().extrapolates {
            ClippedPredictor::fit(input, self.deadline.caller, fit)?
        } else {
            fit(input)?
        };
        let was_cut_short = fitted.notes.iter().any(|note| note.code == "time_limit");
        self.hit_time_limit |= was_cut_short || self.deadline.is_past_stop();
        fitted.notes.extend(device.notes());
        Ok(PlacedFit { fitted, placement })
    }

    /// The calendar and text features of the table, with embeddings if they are asked for.
    pub fn generate_features(&mut self, notes: &mut Vec<Note>) -> Result<FeatureSet> {
        let generation = self.config.feature_generation;
        if generation == FeatureGeneration::Off {
            return Ok(FeatureSet::default());
        }
        let generated = FeatureSet::standard(self.input, generation, self.deadline.caller)?;
        let Some(name) = self.config.embed else { return Ok(generated) };
        if !generated.hides_text {
            return Err(Error::data(
                "embed is given, but no column is text. Give one the role text (--role, or roles=), or leave embed out",
            ));
        }
        let policy = self.config.device_policy;
        let (model, mut choice) = embedder()?.find(name, &policy.request())?;
        let generated = generated.with_embeddings(model);
        notes.append(&mut choice.notes);
        let values = self.input.train.features.len() * generated.embedding_sources().count();
        let estimate = ResourceEstimate {
            cpu_bytes: size_of::<f32>() * values,
            choose_device: Some(Box::new(move |_| Ok(choice.clone()))),
            ..ResourceEstimate::default()
        };
        let (placement, device) = policy.place("embedding", &estimate, self.context)?;
        self.record_placement(&placement);
        if let Some(embedding) = &generated.embedding {
            for LabelledData { features, .. } in self.input.valid.iter().chain([&self.input.train])
            {
                embedding.vectors(
                    features,
                    features.rows(),
                    device.request(),
                    self.deadline.caller,
                )?;
            }
        }
        Ok(generated)
    }

    fn record_placement(&mut self, placement: &Placement) {
        let is_same =
            |known: &Placement| known.name == placement.name && known.device == placement.device;
        if !self.placements.iter().any(is_same) {
            self.context.report(Progress::Planned(&placement.to_string()));
            self.placements.push(placement.clone());
        }
    }
}

/// The `schema` with summaries for its last columns, which are the `generated` ones of `features`.
fn with_summaries(
    mut schema: Schema,
    features: &Features<'_>,
    generated: usize,
    context: &Context<'_>,
) -> Result<Schema> {
    if generated == 0 {
        return Ok(schema);
    }
    let mut added = schema.clone();
    added.columns = schema.columns.split_off(schema.columns.len() - generated);
    let positions = features.width() - generated..features.width();
    added.summarise(
        &features.with_columns(positions.map(|feature| features.column(feature))),
        context,
    )?;
    schema.columns.extend(added.columns);
    Ok(schema)
}
