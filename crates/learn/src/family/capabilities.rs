//! What a family supports. Options are checked against this before any data is read.

use crate::Objective;

/// The options that a family supports, and how its training behaves.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// What it is, to complete "NAME ..., so it cannot take an option".
    pub summary: &'static str,
    /// The losses that it can minimise.
    pub losses: Losses,
    /// Whether it is only for two classes.
    pub binary_only: bool,
    /// Whether it takes several targets.
    pub multi_target: bool,
    /// Whether one model can skip the missing values of some of several targets.
    pub missing_targets: bool,
    /// Whether it takes `class_weight`.
    pub class_weight: bool,
    /// Whether it takes `classes`, which may name some that no training row has.
    pub declared_classes: bool,
    /// Whether it takes a `baseline` or an `exposure`.
    pub baseline: bool,
    /// Whether it takes a `noise` column.
    pub noise: bool,
    /// Whether it takes `monotone` constraints.
    pub monotone: bool,
    /// Whether it can save its progress, and resume.
    pub checkpoint: bool,
    /// Whether it can continue training from one of its models.
    pub warm_start: WarmStart,
    /// Whether it can train on rows that are spread over several machines.
    pub sharding: bool,
    /// Whether its models can be written as ONNX.
    pub export: bool,
    /// Whether its models can predict from only their first rounds.
    pub staged_predict: bool,
    /// The features that it is given.
    pub features: FeatureInput,
    /// What happens when the time is up.
    pub stopping: Stopping,
    /// Whether its scores may grow without bound as a number leaves its range in training.
    pub extrapolates: bool,
    /// Whether its models are made of terms that a person can read.
    pub is_transparent: bool,
    /// Whether another library trains it.
    pub is_external: bool,
}

impl Capabilities {
    /// Classification and regression under the default loss, with no further option.
    pub const fn basic(summary: &'static str) -> Self {
        Self {
            summary,
            losses: Losses::Default,
            binary_only: false,
            multi_target: true,
            missing_targets: false,
            class_weight: false,
            declared_classes: false,
            baseline: false,
            noise: false,
            monotone: false,
            checkpoint: false,
            warm_start: WarmStart::Unsupported,
            sharding: false,
            export: false,
            staged_predict: false,
            features: FeatureInput::Generated,
            stopping: Stopping::Never,
            extrapolates: true,
            is_transparent: false,
            is_external: false,
        }
    }
}

/// The losses that a family can minimise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Losses {
    /// Only the squared error. For classes it averages indicators, so its scores are probabilities.
    SquaredError,
    /// The log loss and the squared error.
    Default,
    /// Those, and the Poisson, gamma and Tweedie deviances.
    ExponentialFamily,
    /// Every loss, including those of ranking and survival, and a user's function.
    Any,
}

impl Losses {
    /// Whether a user may ask for `loss`.
    pub fn contains(self, loss: &Objective) -> bool {
        match loss {
            Objective::SquaredError => true,
            Objective::LogLoss => self != Self::SquaredError,
            Objective::Tweedie(_) => matches!(self, Self::ExponentialFamily | Self::Any),
            _ => self == Self::Any,
        }
    }
}

/// What a family can learn when it continues training from one of its models.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WarmStart {
    /// It cannot continue training from a model.
    Unsupported,
    /// New rows and new levels.
    SameClasses,
    /// New classes too.
    NewClasses,
}

/// The features that a family is given.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FeatureInput {
    /// The table's columns as they are. It reads text itself.
    Raw,
    /// The table's columns, without text.
    RawWithoutText,
    /// Also calendar features and embeddings, but not the many sparse columns of n-grams.
    GeneratedDense,
    /// Also calendar features, n-grams and embeddings.
    Generated,
}

/// What a family's training does when the time is up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stopping {
    /// It runs to its end, or is abandoned.
    Never,
    /// It can be cut short, but gives a poor model then.
    LastResort,
    /// It has short rounds or epochs, and gives a usable model after any of them.
    Early,
}
