//! The search: a [`portfolio`] and then [`tuning`], as far as an effort's [`work`] goes. The [`bench`]
//! runs each trial, and the [`finish`] makes one model of them. A time limit may put a [`ladder`] around it all,
//! or call for [`economy`].

mod bench;
mod economy;
mod errands;
mod finish;
mod halving;
mod ladder;
mod ledger;
mod lineup;
mod portfolio;
mod race;
mod sample;
mod sizer;
mod tuning;
mod watch;
mod work;

use std::str::FromStr;
use std::time::{Duration, Instant};

pub use bench::seconds_to_predict;
pub use errands::{Errand, Hands, folds_elsewhere};
pub use finish::{Found, Rival};
use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Context, Error, Result};
use tabmill_device::Policy;
use tabmill_learn::parameters::Settings;
use tabmill_learn::{Family, Training};

use self::bench::Bench;
use self::economy::Economy;
use self::errands::Errands;
use self::ladder::Ladder;
use self::ledger::Ledger;
use self::race::Race;
use self::watch::Watch;
use crate::Splits;

/// How much work a search does.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Effort {
    /// One learner of each family that is named, or else one booster.
    Fast,
    /// A portfolio.
    Balanced,
    /// A larger one, and tuning.
    Best,
}

impl Effort {
    const ALL: [(&str, Self); 3] =
        [("fast", Self::Fast), ("balanced", Self::Balanced), ("best", Self::Best)];

    /// As users spell it.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }
}

impl FromStr for Effort {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|own| own.0 == name).map(|own| own.1).ok_or_else(|| {
            let cure = suggestion(name, Self::ALL.map(|own| own.0));
            Error::parameter(format!("there is no effort {}. {cure}", quoted(name)))
        })
    }
}

/// A family that may be tried.
pub struct Entrant {
    /// The family.
    pub family: &'static Family,
    /// The user's parameters, which hold in all of its trials.
    pub settings: Settings,
    /// Whether the user asked for it, so that it is tried however much work that is.
    pub is_named: bool,
}

/// What a search is asked to do.
#[derive(Clone, Copy)]
pub struct Brief<'a> {
    /// At least one.
    pub entrants: &'a [Entrant],
    /// How much work.
    pub effort: Effort,
    /// When the run began, and how long it may take.
    pub limit: Option<(Instant, Duration)>,
    /// The most members of the model, each of which is then one model of all rows.
    pub most_members: Option<usize>,
    /// Whether the model is the best transparent learner as it is. Any other is only compared with it.
    pub is_transparent: bool,
    /// Whether the one family has its own defaults, as it would have without a search.
    pub is_plain: bool,
    /// The pretrained model that embeds text, if one does.
    pub embed: Option<&'a str>,
    /// Other machines to run the trials on.
    pub hands: Option<&'a dyn Hands>,
    /// Where learners run.
    pub policy: &'a Policy,
}

impl Brief<'_> {
    /// Whether a `family` can be part of the model, and is not there only to be compared with.
    fn may_serve(&self, family: &Family) -> bool {
        !self.is_transparent || family.manner.is_transparent()
    }
}

/// Trains the learners one after the other, each on all threads, and makes a model of them.
pub fn search(
    brief: Brief<'_>,
    training: Training<'_>,
    splits: &Splits,
    outer: &Context<'_>,
) -> Result<Found> {
    match Economy::if_needed(brief, training, splits, outer) {
        Some(economy) => economy.run(brief, training, splits, outer),
        None => run_in_time(brief, training, splits, outer),
    }
}

fn run_in_time(
    brief: Brief<'_>,
    training: Training<'_>,
    splits: &Splits,
    outer: &Context<'_>,
) -> Result<Found> {
    match Ladder::if_needed(brief, training, splits, outer) {
        Some(ladder) => ladder.climb(),
        None => run(brief, training, splits, false, outer)?.found.ok_or_else(Error::interrupted),
    }
}

/// How a search ended.
struct Ending {
    /// None if it was given up before it had a learner.
    found: Option<Found>,
    was_interrupted: bool,
}

/// If the caller `has_model` to fall back on, even the first learner may be given up.
fn run(
    brief: Brief<'_>,
    training: Training<'_>,
    splits: &Splits,
    has_model: bool,
    outer: &Context<'_>,
) -> Result<Ending> {
    let watch = Watch::new(outer, brief.limit);
    let context = Context::new(Some(outer.threads()), &watch)?;
    let bench = Bench {
        ledger: training.checkpoint.map(Ledger::open),
        errands: Errands::new(brief, splits),
        has_model,
        ..Bench::new(training, brief.policy, &watch, &context)
    };
    let mut race = Race::new(brief, bench, splits)?;
    race.run()?;
    let was_interrupted = race.was_interrupted;
    let found = (!race.tried.is_empty()).then(|| race.finish()).transpose()?;
    Ok(Ending { found, was_interrupted })
}
