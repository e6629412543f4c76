//! What a family tells the search: which settings to try, and what they cost.

use std::str::FromStr;

use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Error, Result};

use super::cost::{Cost, Shape};
use crate::parameters::Settings;

/// How much work a search does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effort {
    /// One learner of each family that is named, or else one booster.
    Fast,
    /// A portfolio of presets.
    Balanced,
    /// A larger portfolio, and tuning.
    Best,
}

impl Effort {
    const ALL: [Self; 3] = [Self::Fast, Self::Balanced, Self::Best];

    /// The name that users give.
    pub fn name(self) -> &'static str {
        match self {
            Self::Fast => "fast",
            Self::Balanced => "balanced",
            Self::Best => "best",
        }
    }
}

impl FromStr for Effort {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|effort| effort.name() == name).ok_or_else(|| {
            let hint = suggestion(name, Self::ALL.map(Self::name));
            Error::parameter(format!("there is no effort {}. {hint}", quoted(name)))
        })
    }
}

/// Settings that are worth trying on any table.
#[derive(Clone, Copy)]
pub struct Preset {
    /// A search tries the presets of all families in ascending order of this.
    pub order: u32,
    /// The efforts that include it. The first preset of a family that the user names is always tried.
    pub efforts: &'static [Effort],
    /// The order of the keys seeds the trial and names it in snapshots, so it must not change.
    pub settings: fn(&Shape) -> Settings,
    /// Whether it also tests arithmetic and group means of the most important features.
    pub tries_interactions: bool,
    /// Whether it is worth trying. This is asked at its turn, when the first booster's rounds are known.
    pub applies: fn(&Shape) -> bool,
}

impl Preset {
    /// A preset with these `settings`, for this `effort` and higher ones.
    pub const fn new(order: u32, effort: Effort, settings: fn(&Shape) -> Settings) -> Self {
        let efforts: &[Effort] = match effort {
            Effort::Fast => &[Effort::Fast, Effort::Balanced, Effort::Best],
            Effort::Balanced => &[Effort::Balanced, Effort::Best],
            Effort::Best => &[Effort::Best],
        };
        Self { order, efforts, settings, tries_interactions: false, applies: |_| true }
    }

    /// A preset for the effort `fast` alone, which gives up some accuracy for speed.
    pub const fn only_fast(order: u32, settings: fn(&Shape) -> Settings) -> Self {
        Self { efforts: &[Effort::Fast], ..Self::new(order, Effort::Fast, settings) }
    }

    /// The defaults of a family that adds nothing to an ensemble, and is tried only if it is named.
    pub const fn only_if_named(order: u32) -> Self {
        Self { efforts: &[], ..Self::defaults(order, Effort::Best) }
    }

    /// The same, but only for the tables that it `applies` to.
    #[must_use]
    pub const fn only_if(self, applies: fn(&Shape) -> bool) -> Self {
        Self { applies, ..self }
    }

    /// A preset with the family's defaults.
    pub const fn defaults(order: u32, effort: Effort) -> Self {
        Self::new(order, effort, |_| Settings::new())
    }
}

/// The values that tuning draws for one parameter.
pub enum Distribution {
    /// Numbers between two bounds.
    Uniform(f64, f64),
    /// Numbers between two bounds, uniform in their logarithm.
    LogUniform(f64, f64),
    /// Whole numbers between two bounds, uniform in their logarithm.
    IntLogUniform(f64, f64),
    /// One of these words.
    Categorical(&'static [&'static str]),
}

/// The parameters to tune, by name.
pub type SearchSpace = Vec<(&'static str, Distribution)>;

/// What a search needs to know of a family. Only the cost has no default.
pub trait SearchHints {
    /// The estimated cost of a trial with these `settings`.
    fn cost(&self, shape: &Shape, settings: &Settings) -> Cost;

    /// The settings to try; at least one.
    fn presets(&self) -> Vec<Preset> {
        vec![Preset::defaults(u32::MAX, Effort::Balanced)]
    }

    /// What the best effort tunes.
    fn search_space(&self, _shape: &Shape) -> SearchSpace {
        Vec::new()
    }

    /// Settings that keep a trial within `max_steps`, if it could otherwise take far more.
    fn step_limit_settings(&self, _shape: &Shape, _max_steps: f64) -> Settings {
        Settings::new()
    }

    /// Settings that make its model the mean of its folds' models, with no refit.
    fn bagging_settings(&self) -> Settings {
        Settings::new()
    }

    /// Whether its model is the mean of its folds' models, which a refit could replace by one.
    fn is_bagged(&self, _settings: &Settings) -> bool {
        false
    }

    /// Whether even a refit is a mean of several models.
    fn is_always_bagged(&self) -> bool {
        false
    }

    /// Changes to the parameters that a trial used, for one model of all rows.
    fn refit_settings(&self) -> Settings {
        Settings::new()
    }

    /// Settings that keep training rows out of the model file.
    fn private_settings(&self) -> Settings {
        Settings::new()
    }

    /// Whether a trial with these `settings` may be given features that combine two columns.
    fn takes_interactions(&self, _settings: &Settings) -> bool {
        false
    }

    /// From the parameters that a trial `used`, a better value for [`Shape::boosting_rounds`].
    fn boosting_rounds(&self, _used: &Settings) -> Option<f64> {
        None
    }

    /// If it can model the size of an ensemble's errors, for adaptive intervals: the settings for
    /// that.
    fn residual_model_settings(&self) -> Option<Settings> {
        None
    }

    /// The work that a trial needs however short the time limit is; `None` if that is not known.
    fn min_work(&self, shape: &Shape, settings: &Settings) -> Option<f64> {
        Some(self.cost(shape, settings).work())
    }

    /// Ever cheaper settings, for a time limit that is too short for [`Self::min_work`].
    fn cheaper_settings(&self) -> Vec<Settings> {
        Vec::new()
    }

    /// How many of those lose less accuracy than giving up cross-validation does.
    fn cheaper_steps_before_folds(&self) -> usize {
        0
    }

    /// Settings that it always gets under such a limit.
    fn short_limit_settings(&self) -> Settings {
        Settings::new()
    }
}
