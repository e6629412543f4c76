//! Whether the options ask for one learner or for a search, and among which families.

use std::time::Duration;

use tabmill_auto::{Effort, Entrant, embedder};
use tabmill_base::text::{listed, quoted, suggestion};
use tabmill_base::{Error, Note, Result};
use tabmill_device::Policy;
use tabmill_learn::parameters::Settings;
use tabmill_learn::{Family, Form, Manner};
use tabmill_table::Role;

use crate::FitOptions;
use crate::aims::Aims;
use crate::families::{self, FAMILIES};

pub(super) struct Course {
    /// At least one. The first is the one learner, also if the table allows no search.
    pub entrants: Vec<Entrant>,
    /// None for one learner.
    pub effort: Option<Effort>,
    pub limit: Option<Duration>,
    /// Whether the model is one transparent learner as it is.
    pub is_transparent: bool,
    /// Whether one learner with its family's defaults is asked for, even if a search must run it.
    pub is_plain: bool,
    /// Of the families that stay out.
    pub notes: Vec<Note>,
}

impl Course {
    pub fn new(options: &FitOptions, aims: &Aims) -> Result<Self> {
        let effort: Option<Effort> = options.effort.as_deref().map(str::parse).transpose()?;
        let named: Vec<_> = options.models.iter().map(|name| named(name)).collect::<Result<_>>()?;
        let is_named = |family: &Family| named.iter().any(|own| own.0.name == family.name);
        let settings = |options: &FitOptions, family: &Family| {
            let own =
                named.iter().filter(|own| own.0.name == family.name).flat_map(|own| own.1.clone());
            settings(options, family).into_iter().chain(own).collect::<Settings>()
        };
        let mut all: Vec<_> =
            FAMILIES.into_iter().filter(|own| options.models.is_empty() || is_named(own)).collect();
        for (family, _) in named.iter().filter(|own| own.0.manner.is_guest()) {
            if all.iter().all(|own| own.name != family.name) {
                all.push(family);
            }
        }
        let yardstick = options.transparent.then_some(FAMILIES[0]);
        if options.transparent {
            check_transparent(options, &all)?;
            all.retain(|own| own.manner.is_transparent());
        }
        check_owners(options, &Vec::from_iter(all.iter().copied().chain(yardstick)))?;
        if options.max_models == Some(0) {
            return Err(Error::parameter("max_models is 0. Give 1 or more"));
        }
        let limit = options.time_limit.as_deref().map(parse_duration).transpose()?;
        let effort = effort.unwrap_or(if all.len() == 1 { Effort::Fast } else { Effort::Balanced });
        if options.embed.is_some() && (options.transparent || options.exportable) {
            return Err(Error::parameter(
                "embeddings can be neither read by a person nor exported. Leave embed out",
            ));
        }
        let has_text = options.roles.values().any(|&own| own == Role::Text);
        let needs_grams = options.embed.is_some() || (all[0].manner != Manner::Voting && has_text);
        let is_transparent = options.transparent
            || (all.len() == 1 && all[0].manner.is_transparent() && !needs_grams);
        let is_plain =
            all.len() == 1 && !options.transparent && effort == Effort::Fast && !needs_grams;
        let searches = !is_plain
            || limit.is_some()
            || all[0].manner.is_guest()
            || options.order_by.is_some()
            || options.has_training_splits();
        if searches && !options.classes.is_empty() {
            return Err(Error::parameter(
                "classes are for one Tsetlin machine. Choose only that family (models=), or leave them out",
            ));
        }

        // A search keeps snapshots for its learners.
        let asked = FitOptions {
            checkpoint: options.checkpoint.clone().filter(|_| !searches),
            ..options.clone()
        };
        let mut entrants = Vec::new();
        let mut refusals = Vec::new();
        for family in all {
            let settings = settings(options, family);
            (family.learner)(&settings)?;
            let is_named = is_named(family) || !settings.is_empty();
            match aims.suit(family, &asked) {
                Ok(()) => entrants.push(Entrant { family, settings, is_named }),
                Err(error) => refusals.push((family, error, is_named)),
            }
        }
        if entrants.is_empty() {
            return Err(refusals.remove(0).1);
        }
        if let Some(family) = yardstick {
            let settings = settings(options, family);
            (family.learner)(&settings)?;
            entrants.push(Entrant { family, settings, is_named: true });
        }
        let is_missed = |(family, _, is_named): &(&Family, Error, bool)| {
            let joins_at = match family.manner {
                _ if options.transparent => Effort::Fast,
                Manner::Voting | Manner::Transparent(Form::Points | Form::Rules | Form::Curves) => {
                    Effort::Best
                }
                _ => Effort::Balanced,
            };
            *is_named || effort >= joins_at
        };
        let note = |(_, error, _): (_, Error, _)| {
            let error = error.to_string();
            Note::new(
                "family_left_out",
                format!("{}, and stays out", error.split(". ").next().unwrap_or_default()),
            )
        };
        let notes = refusals.into_iter().filter(is_missed).map(note).collect();
        Ok(Self {
            entrants,
            effort: searches.then_some(effort),
            limit,
            is_transparent,
            is_plain,
            notes,
        })
    }

    /// Fails if a guest cannot come, or if a GPU is asked for and nothing would use it.
    pub fn check_devices(&self, options: &FitOptions, policy: &Policy) -> Result<()> {
        let mut uses_gpu = false;
        for Entrant { family, settings, .. } in &self.entrants {
            uses_gpu |= match family.manner {
                Manner::Guest(_) => {
                    tabmill_guest::admit(
                        family,
                        settings,
                        policy.request(),
                        !options.monotone.is_empty(),
                    )?
                    .device
                        != "cpu"
                }
                manner => !matches!(manner, Manner::Descending | Manner::Transparent(_)),
            };
        }
        if let Some(name) = &options.embed {
            uses_gpu |= embedder()?.find(name, &policy.request())?.1.device != "cpu";
        }
        match self.entrants[0].family {
            _ if uses_gpu => Ok(()),
            own if own.manner.is_guest() => {
                policy.allow_cpu(&format!("with these options {}", own.name))
            }
            own => policy.allow_cpu(own.name),
        }
    }
}

/// The family that an item of `models` stands for, and the settings that it implies. Python gives an
/// estimator as `estimator:DIGEST:NAME`.
fn named(item: &str) -> Result<(&'static Family, Settings)> {
    match item.splitn(3, ':').collect::<Vec<_>>()[..] {
        ["estimator", digest, name] => Ok((
            tabmill_guest::estimator_called(name),
            Settings::from_iter([("digest".to_owned(), digest.into())]),
        )),
        _ => Ok((families::find(item)?, Settings::new())),
    }
}

fn check_transparent(options: &FitOptions, families: &[&Family]) -> Result<()> {
    let problem = match families
        .iter()
        .find(|own| !options.models.is_empty() && !own.manner.is_transparent())
    {
        Some(own) => format!(
            "{} is not transparent. Choose from glm, scorecard, rulefit and additive",
            own.name
        ),
        None => match options.roles.iter().find(|own| *own.1 == Role::Text) {
            Some((name, _)) => format!(
                "a transparent model cannot read the text of column {}. Drop it, or give it the role categorical",
                quoted(name)
            ),
            None => return Ok(()),
        },
    };
    Err(Error::parameter(problem))
}

/// The parameters of `family`, without its name in front.
fn settings(options: &FitOptions, family: &Family) -> Settings {
    let own = |(name, value): (&String, &serde_json::Value)| {
        Some((name.strip_prefix(family.name)?.strip_prefix('.')?.to_owned(), value.clone()))
    };
    options.params.iter().filter_map(own).collect()
}

/// Fails unless every parameter is of one of the `trained` families.
fn check_owners(options: &FitOptions, trained: &[&Family]) -> Result<()> {
    for name in options.params.keys() {
        let problem = match name.split_once('.') {
            Some((owner, _)) if trained.iter().any(|own| own.name == owner) => continue,
            Some((owner, _)) => format!(
                "is not for {}, which is being trained. Choose the family {} (--models, or models=)",
                if let [only] = trained {
                    only.name.to_owned()
                } else {
                    listed(trained.iter().map(|own| own.name))
                },
                families::find(owner)?.name
            ),
            None => {
                let known = trained.iter().flat_map(|own| {
                    (own.parameters)().into_iter().map(|p| format!("{}.{}", own.name, p.name))
                });
                format!(
                    "needs its family in front. {}",
                    suggestion(&format!("{}.{name}", trained[0].name), known)
                )
            }
        };
        return Err(Error::parameter(format!("the parameter {} {problem}", quoted(name))));
    }
    Ok(())
}

fn parse_duration(text: &str) -> Result<Duration> {
    let lower = text.trim().to_lowercase();
    let (number, unit) = lower.split_at(lower.trim_end_matches(char::is_alphabetic).len());
    let unit = [("", 1.0), ("s", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0)]
        .into_iter()
        .find(|own| own.0 == unit);
    let seconds = number.trim().parse::<f64>().ok().zip(unit).map(|(number, unit)| number * unit.1);
    seconds
        .and_then(|own| Duration::try_from_secs_f64(own).ok())
        .filter(|own| !own.is_zero())
        .ok_or_else(|| {
            Error::parameter(format!(
                "the time limit is {}. Give a time above 0, such as 90s, 5m or 1h",
                quoted(text)
            ))
        })
}
