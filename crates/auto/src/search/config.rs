//! What a search is asked to do.

use tabmill_base::Result;
use tabmill_device::Policy;
use tabmill_learn::parameters::Settings;
use tabmill_learn::{Effort, Family};

use super::deadline::TimeLimit;
use crate::features::FeatureGeneration;
use crate::time::{Adaptation, TimeAxis};

/// A family that may be tried.
#[derive(Clone)]
pub struct Candidate {
    /// The family.
    pub family: &'static dyn Family,
    /// The user's parameters, which hold in all of its trials.
    pub settings: Settings,
    /// Whether the user asked for it, so that it is tried whatever it costs.
    pub is_named: bool,
}

impl Candidate {
    /// Whether the user gave the parameter `name` a value.
    pub(super) fn is_given(&self, name: &str) -> bool {
        self.settings.get(name).is_some_and(|value| !value.is_null())
    }
}

/// Which trials a search runs, and what its model is.
#[derive(Clone, Copy, PartialEq)]
pub enum SearchMode {
    /// One trial of the first candidate, with its family's defaults. The model is that learner's.
    Single,
    /// The same trial, calibrated on the validation rows.
    Calibrated,
    /// The candidates' presets, and at the best effort tuning.
    Portfolio,
}

/// What a search is asked to do.
#[derive(Clone, Copy)]
pub struct SearchConfig<'a> {
    /// The families to try; at least one.
    pub candidates: &'a [Candidate],
    /// Which trials to run.
    pub mode: SearchMode,
    /// How much work to do.
    pub effort: Effort,
    /// The longest that the whole fit may take.
    pub time_limit: Option<TimeLimit>,
    /// The most members of the ensemble, each of which is then refitted on all rows.
    pub max_models: Option<usize>,
    /// Whether the model must be one transparent learner. Any other is only a reference.
    pub is_transparent: bool,
    /// Which calendar and text features are generated.
    pub feature_generation: FeatureGeneration,
    /// Whether the user left the choice of the splits to the fit.
    pub has_default_splits: bool,
    /// The pretrained model that embeds text.
    pub embed: Option<&'a str>,
    /// Other machines to run trials on.
    pub executor: Option<&'a dyn Executor>,
    /// Chooses each trial's device.
    pub device_policy: &'a Policy,
    /// Set in the smaller search for one kind of row, which tries one preset of each family.
    pub sub_model: Option<&'a SubModelConfig<'a>>,
}

/// What the search for a model of later rows or of new entities does differently.
pub struct SubModelConfig<'a> {
    /// Features that no learner sees.
    pub(crate) hidden: Vec<usize>,
    /// The time whose cycles become features.
    pub(crate) cycles: Option<TimeAxis>,
    /// The adaptations to choose from; at least one.
    pub(crate) adaptations: Vec<Adaptation>,
    /// The time by which the best of them is also tried with more weight on recent rows.
    pub(crate) recency: Option<TimeAxis>,
    /// Whether learners stop on held-out groups of the training rows, and not on the scored rows.
    pub(crate) stops_within_training: bool,
    /// The small booster that they are compared with.
    pub(crate) probe: &'a Candidate,
}

impl SearchConfig<'_> {
    /// Whether the model is one learner's, as it is.
    pub fn is_single(&self) -> bool {
        self.mode == SearchMode::Single
    }

    /// Whether a `family` can be part of the model, rather than only a reference to compare with.
    pub(super) fn is_eligible(&self, family: &dyn Family) -> bool {
        !self.is_transparent || family.capabilities().is_transparent
    }
}

/// Runs tasks on other machines. A task that was submitted is known by its id.
pub trait Executor: Sync {
    /// How many tasks can run at once.
    fn workers(&self) -> usize;

    /// Starts a `task`, which will be given the results of its `dependencies`.
    fn submit(&self, task: &[u8], dependencies: &[u64]) -> Result<u64>;

    /// Waits a moment for the task's result.
    fn poll(&self, id: u64) -> Result<Option<Vec<u8>>>;

    /// Cancels the task, or frees its result.
    fn release(&self, id: u64);
}
