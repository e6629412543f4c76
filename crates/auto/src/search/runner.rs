//! Training one learner, on its features and its device.

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Error, ErrorKind, Note, Progress, Result};
use tabmill_device::{DeviceHandle, Placement, ResourceEstimate};
use tabmill_learn::parameters::Settings;
use tabmill_learn::{ClippedPredictor, Family, FitInput, FitResult, LabelledData, Stopping};
use tabmill_table::{Features, Schema};

use super::checkpoint::SearchCheckpoint;
use super::config::{SearchConfig, SearchMode};
use super::deadline::{ABORT_TRIAL, Cutoffs, Deadline, MIN_FIRST_TRIAL, STOP_TRAINING};
use super::remote::RemoteTrials;
use super::trial::Trial;
use crate::features::embedding::embedder;
use crate::features::{FeatureGeneration, FeatureSet};
use crate::splits::Splits;
use crate::time::Trend;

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
    /// What must be put back into the predictor's scores.
    pub trend: Option<Trend>,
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
                "the table has only text, which {} cannot read. Leave models out, or for an \
                 external model embed the text (--embed, or embed=)",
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
        Ok(PlacedFit { fitted, placement, trend: None })
    }

    /// The calendar and text features of the table, with embeddings if they are asked for.
    pub fn generate_features(&mut self, notes: &mut Vec<Note>) -> Result<FeatureSet> {
        let generation = self.config.feature_generation;
        if generation == FeatureGeneration::Off {
            return Ok(FeatureSet::default());
        }
        let mut generated = FeatureSet::standard(self.input, generation, self.deadline.caller)?;
        if let Some(axis) = self.config.sub_model.and_then(|sub_model| sub_model.cycles) {
            generated = generated.with_cycles(self.input, axis);
        }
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

    pub fn record_placement(&mut self, placement: &Placement) {
        let is_same =
            |known: &Placement| known.name == placement.name && known.device == placement.device;
        if !self.placements.iter().any(is_same) {
            self.context.report(Progress::Planned(&placement.to_string()));
            self.placements.push(placement.clone());
        }
    }
}

/// The `schema` with summaries for its last columns, which are the `generated` ones of `features`.
pub fn with_summaries(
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
