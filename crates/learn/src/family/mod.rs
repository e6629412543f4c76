//! A kind of model: what it can do, how a search should try it, and how to train and load it.

mod capabilities;
mod cost;
mod hints;

pub use capabilities::{Capabilities, FeatureInput, Losses, Stopping, WarmStart};
pub use cost::{Cost, Shape};
pub use hints::{Distribution, Effort, Preset, SearchHints, SearchSpace};
use tabmill_base::{Context, Result};
use tabmill_device::{DeviceHandle, KernelSet};
use tabmill_table::{Features, Schema};

use crate::parameters::{Parameter, Settings};
use crate::{
    ClippedPredictor, FitInput, FitResult, Learner, Objective, PerTargetPredictor, Predictor,
    Stored, Target,
};

/// What the features and the outputs of a model stand for.
#[derive(Clone, Copy)]
pub struct Signature<'a> {
    /// Describes the features.
    pub schema: &'a Schema,
    /// Describes the outputs.
    pub target: &'a Target,
}

/// A kind of model. The search and the fit know a family only through this trait.
pub trait Family: SearchHints + Send + Sync {
    /// The name that users give.
    fn name(&self) -> &'static str;

    /// The options that it supports, and how its training behaves.
    fn capabilities(&self) -> Capabilities;

    /// The declarations of its parameters.
    fn parameters(&self) -> Vec<Parameter>;

    /// Checks `settings`, and makes a learner of them.
    fn learner(&self, settings: &Settings) -> Result<Box<dyn Learner>>;

    /// Reads what [`Predictor::store`] gave. It must refuse arrays that could make prediction fail.
    fn load(&self, stored: &Stored, schema: &Schema, target: &Target)
    -> Result<Box<dyn Predictor>>;

    /// Its name in a model file.
    fn stored_name(&self) -> &'static str {
        self.name()
    }

    /// The features that a learner with these `settings` is given.
    fn features(&self, _settings: &Settings) -> FeatureInput {
        self.capabilities().features
    }

    /// The GPU kernels that it trains and predicts with.
    fn kernels(&self) -> Option<&'static KernelSet> {
        None
    }

    /// Whether it would train on a GPU when the device `request` names one. It fails if the family
    /// cannot run with these settings at all.
    fn uses_gpu(&self, _settings: &Settings, _request: String, _is_monotone: bool) -> Result<bool> {
        Ok(self.kernels().is_some())
    }

    /// For a warm start, converts a model to a signature with more levels or classes.
    fn extend_model(
        &self,
        stored: Stored,
        _before: Signature<'_>,
        _after: Signature<'_>,
        _new_rows: &Features<'_>,
    ) -> Result<Stored> {
        Ok(stored)
    }

    /// A setting whose value differs between processes that run the same job.
    fn process_local_setting(&self) -> Option<&'static str> {
        None
    }
}

impl dyn Family {
    /// Trains one of its learners; once for each target, if some have missing values that it cannot
    /// skip.
    pub fn fit(
        &self,
        learner: &dyn Learner,
        input: FitInput<'_>,
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<FitResult> {
        let mut tables = input.valid.iter().chain([&input.train]);
        let was_per_target = input.init_model.is_some_and(PerTargetPredictor::is_stored_in);
        if !self.capabilities().missing_targets
            && (was_per_target || tables.any(|table| table.labels.has_missing_targets()))
        {
            PerTargetPredictor::fit(learner, input, device, context)
        } else {
            learner.fit(input, device, context)
        }
    }

    /// Reads any of its models, with the wrappers that training put around it.
    pub fn load_model(
        &self,
        stored: &Stored,
        schema: &Schema,
        target: &Target,
    ) -> Result<Box<dyn Predictor>> {
        let predictor = if PerTargetPredictor::is_stored_in(stored) {
            PerTargetPredictor::load(
                |stored, target| self.load(stored, schema, target),
                stored,
                target,
            )?
        } else {
            self.load(stored, schema, target)?
        };
        ClippedPredictor::load(predictor, stored, schema)
    }

    /// The `target` with the loss that gives this family's raw scores their meaning.
    pub fn target(&self, target: &Target) -> Target {
        let is_averaged =
            self.capabilities().losses == Losses::SquaredError && target.task.has_probabilities();
        let loss = if is_averaged { Objective::Brier } else { target.loss.clone() };
        Target { loss, ..target.clone() }
    }
}
