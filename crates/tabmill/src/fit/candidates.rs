//! Which families the options ask for, and whether that is one learner or a search among several.

use std::time::Duration;

use tabmill_auto::{Candidate, SearchMode, embedder};
use tabmill_base::text::{listed, quoted, suggestion};
use tabmill_base::{Error, Note, Result};
use tabmill_device::Policy;
use tabmill_learn::parameters::Settings;
use tabmill_learn::{Effort, Family, FeatureInput, Learner};
use tabmill_table::Role;

use super::support;
use crate::FitOptions;
use crate::families::{self, FAMILIES};
use crate::options::task::TaskSpec;

#[derive(Clone)]
pub struct Candidates {
    /// At least one. The first is trained alone if the table is too small for a search.
    pub list: Vec<Candidate>,
    pub mode: SearchMode,
    pub effort: Effort,
    pub time_limit: Option<Duration>,
    /// Whether the model is one transparent learner as it is.
    pub is_transparent: bool,
    /// Whether one learner is called once, rather than on several samples or splits.
    pub trains_once: bool,
    /// Notes about the families that are left out.
    pub notes: Vec<Note>,
}

pub fn has_text_role(options: &FitOptions) -> bool {
    options.roles.values().any(|&role| role == Role::Text)
}

impl Candidates {
    pub fn new(options: &FitOptions, task: &TaskSpec) -> Result<Self> {
        let effort: Option<Effort> = options.effort.as_deref().map(str::parse).transpose()?;
        let mut requested = requested(options, effort)?;
        let mut reference = None;
        if options.transparent {
            check_transparent(options, &requested)?;
            requested.retain(|candidate| candidate.family.capabilities().is_transparent);
            // A booster is trained too, to show what transparency costs.
            let family = FAMILIES[0];
            reference =
                Some(Candidate { family, settings: settings(options, family), is_named: true });
        }
        check_parameter_names(options, &Vec::from_iter(requested.iter().chain(&reference)))?;
        if options.max_models == Some(0) {
            return Err(Error::parameter("max_models is 0. Give 1 or more"));
        }
        let time_limit = options.time_limit.as_deref().map(parse_duration).transpose()?;
        if options.embed.is_some() && (options.transparent || options.exportable) {
            return Err(Error::parameter(
                "a model with embeddings cannot be transparent or exported. Leave embed out",
            ));
        }

        let is_one_family = requested.len() == 1;
        let effort = effort.unwrap_or(if is_one_family { Effort::Fast } else { Effort::Balanced });
        let first = requested[0].family.capabilities();
        // A linear model needs its preset's penalty for so many columns, and a kernel cannot use them.
        let takes_text = first.features != FeatureInput::RawWithoutText && !first.is_transparent;
        let needs_preset = options.embed.is_some()
            || options.horizon.is_some()
            || (has_text_role(options) && !takes_text);
        let is_one_learner =
            is_one_family && effort == Effort::Fast && !options.transparent && !needs_preset;
        let mode = match is_one_learner {
            // Another library's probabilities may be poorly calibrated.
            true if first.is_external => SearchMode::Calibrated,
            true => SearchMode::Single,
            false => SearchMode::Portfolio,
        };
        if mode != SearchMode::Single && !options.classes.is_empty() {
            return Err(Error::parameter(
                "the option classes is only for a single Tsetlin machine. Choose only that family \
                 (models=), or leave it out",
            ));
        }
        let mut candidates = Self {
            list: Vec::new(),
            mode,
            effort,
            time_limit,
            is_transparent: options.transparent
                || (is_one_family && first.is_transparent && !needs_preset),
            trains_once: mode == SearchMode::Single
                && time_limit.is_none()
                && options.order_by.is_none()
                && !options.has_training_splits(),
            notes: Vec::new(),
        };
        candidates.admit(requested, options, task)?;
        if let Some(reference) = reference {
            reference.family.learner(&reference.settings)?;
            candidates.list.push(reference);
        }
        Ok(candidates)
    }

    /// Keeps the `requested` families that support the options. It fails if none does.
    fn admit(
        &mut self,
        requested: Vec<Candidate>,
        options: &FitOptions,
        task: &TaskSpec,
    ) -> Result<()> {
        let needs_checkpoint = options.checkpoint.is_some() && self.trains_once;
        let mut first_problem = None;
        for candidate in requested {
            let family = candidate.family;
            family.learner(&candidate.settings)?;
            let Some(problem) = support::unsupported(family, task, options, needs_checkpoint)
            else {
                self.list.push(candidate);
                continue;
            };
            let has_preset =
                family.presets().iter().any(|preset| preset.efforts.contains(&self.effort));
            if candidate.is_named
                || options.transparent
                || (has_preset && self.effort > Effort::Fast)
            {
                let message = format!("{}, so it is skipped", problem.cause);
                self.notes.push(Note::new("family_left_out", message));
            }
            first_problem.get_or_insert(problem);
        }
        first_problem.filter(|_| self.list.is_empty()).map_or(Ok(()), |problem| Err(problem.into()))
    }

    pub fn first_learner(&self) -> Result<Box<dyn Learner>> {
        self.list[0].family.learner(&self.list[0].settings)
    }

    /// Fails if an external library cannot run, or if a GPU is asked for and nothing would use it.
    pub fn check_devices(&self, options: &FitOptions, policy: &Policy) -> Result<()> {
        let mut uses_gpu = false;
        for Candidate { family, settings, .. } in &self.list {
            uses_gpu |=
                family.uses_gpu(settings, policy.request(), !options.monotone.is_empty())?
                    && !family.kernels().is_some_and(|kernels| policy.lacks(kernels));
        }
        if let Some(name) = &options.embed {
            let (_, choice) = embedder()?.find(name, &policy.request())?;
            uses_gpu |= choice.device != "cpu";
        }
        let first = self.list[0].family;
        if uses_gpu {
            Ok(())
        } else if first.capabilities().is_external {
            policy.check_allows_cpu(&format!("with these options {}", first.name()))
        } else if first.kernels().is_some() {
            policy.check_allows_cpu(&format!("except on CUDA, {}", first.name()))
        } else {
            policy.check_allows_cpu(first.name())
        }
    }
}

/// The families of the option `models`, or else all built-in ones and under `best` the installed
/// pretrained ones, with their settings. Built-in families come first, in the order of the registry.
fn requested(options: &FitOptions, effort: Option<Effort>) -> Result<Vec<Candidate>> {
    let named: Vec<_> =
        options.models.iter().map(|item| families::parse(item)).collect::<Result<_>>()?;
    let mut candidates = Vec::<Candidate>::new();
    let mut further = Vec::from_iter(named.iter().map(|(family, _)| *family));
    if named.is_empty() && effort == Some(Effort::Best) {
        further.extend(tabmill_external::installed_pretrained());
    }
    for family in FAMILIES.iter().copied().chain(further) {
        let implied = named.iter().rfind(|(other, _)| other.name() == family.name());
        let is_new = candidates.iter().all(|known| known.family.name() != family.name());
        if is_new && (named.is_empty() || implied.is_some()) {
            let mut settings = settings(options, family);
            settings.extend(implied.into_iter().flat_map(|(_, settings)| settings.clone()));
            let is_named = implied.is_some() || !settings.is_empty();
            // A model that holds training rows is not exported.
            if options.exportable {
                for (name, value) in family.private_settings() {
                    settings.entry(name).or_insert(value);
                }
            }
            candidates.push(Candidate { family, settings, is_named });
        }
    }
    Ok(candidates)
}

/// The parameters of `family`, without its name in front.
fn settings(options: &FitOptions, family: &dyn Family) -> Settings {
    let prefix = format!("{}.", family.name());
    let parameters = options.params.iter();
    parameters
        .filter_map(|(name, value)| Some((name.strip_prefix(&prefix)?.to_owned(), value.clone())))
        .collect()
}

fn check_transparent(options: &FitOptions, requested: &[Candidate]) -> Result<()> {
    let mut named = requested.iter().filter(|_| !options.models.is_empty());
    if let Some(opaque) = named.find(|candidate| !candidate.family.capabilities().is_transparent) {
        return Err(Error::parameter(format!(
            "{} is not transparent. Choose from glm, scorecard, rulefit and additive",
            opaque.family.name()
        )));
    }
    match options.roles.iter().find(|(_, role)| **role == Role::Text) {
        Some((name, _)) => Err(Error::parameter(format!(
            "a transparent model cannot read the text of column {}. Drop it, or give it the role categorical",
            quoted(name)
        ))),
        None => Ok(()),
    }
}

/// Fails unless every parameter starts with the name of one of the `trained` families.
fn check_parameter_names(options: &FitOptions, trained: &[&Candidate]) -> Result<()> {
    let names: Vec<&str> = trained.iter().map(|candidate| candidate.family.name()).collect();
    for parameter in options.params.keys() {
        let problem = match parameter.split_once('.') {
            Some((family, _)) if names.contains(&family) => continue,
            Some((family, _)) => format!(
                "is not for {}, which is being trained. Choose the family {} (--models, or models=)",
                if let [only] = names[..] { only.to_owned() } else { listed(&names) },
                families::find(family)?.name()
            ),
            None => {
                let known = trained.iter().flat_map(|Candidate { family, .. }| {
                    let declared = family.parameters().into_iter();
                    declared.map(|declared| format!("{}.{}", family.name(), declared.name))
                });
                let hint = suggestion(&format!("{}.{parameter}", names[0]), known);
                format!("needs its family in front. {hint}")
            }
        };
        return Err(Error::parameter(format!("the parameter {} {problem}", quoted(parameter))));
    }
    Ok(())
}

fn parse_duration(text: &str) -> Result<Duration> {
    let lower = text.trim().to_lowercase();
    let (number, unit) = lower.split_at(lower.trim_end_matches(char::is_alphabetic).len());
    let unit_seconds = match unit {
        "" | "s" => 1.0,
        "m" | "min" => 60.0,
        "h" => 3600.0,
        _ => f64::NAN,
    };
    let seconds = number.trim().parse().unwrap_or(f64::NAN) * unit_seconds;
    Duration::try_from_secs_f64(seconds).ok().filter(|limit| !limit.is_zero()).ok_or_else(|| {
        Error::parameter(format!(
            "the time limit is {}. Give a time above 0, such as 90s, 5m or 1h",
            quoted(text)
        ))
    })
}
