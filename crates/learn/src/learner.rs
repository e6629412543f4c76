//! The trait for training a model.

use tabmill_base::{Context, Note, Result};
use tabmill_device::{DeviceHandle, ResourceEstimate};
use tabmill_table::TextUse;

use crate::parameters::Settings;
use crate::{FitInput, Predictor, ValidationPolicy, ValidationScore};

/// A trained model, with a record of its training.
pub struct FitResult {
    /// The model.
    pub predictor: Box<dyn Predictor>,
    /// Its predictions on held-out rows, if there were any.
    pub validation: Option<ValidationScore>,
    /// The name of each evaluation set, with its metric after each round.
    pub history: Vec<(String, Vec<f64>)>,
    /// The parameters as they were used, with those chosen from the data filled in.
    pub parameters: Settings,
    /// Warnings and remarks for the user.
    pub notes: Vec<Note>,
}

/// A family's training algorithm, with its parameters checked.
pub trait Learner: Send + Sync {
    /// Estimates the memory and work of training. Fails if the fit is too large to start.
    fn estimate_resources(&self, input: FitInput<'_>, threads: usize) -> Result<ResourceEstimate>;

    /// Which rows to hold out for it, if it is trained alone and the user has not said.
    fn validation_policy(&self, input: FitInput<'_>) -> ValidationPolicy;

    /// Which columns the learner reads as text.
    fn text_use(&self) -> TextUse {
        TextUse::Never
    }

    /// How many of its first folds can be trained as separate tasks, perhaps on other machines.
    fn separable_folds(&self, _input: FitInput<'_>) -> usize {
        0
    }

    /// Trains a model.
    fn fit(
        &self,
        input: FitInput<'_>,
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<FitResult>;
}
