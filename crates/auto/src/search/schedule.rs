//! The presets that a search is to try, in order.

use tabmill_learn::parameters::Settings;
use tabmill_learn::{Effort, Preset, Shape, Task};

use super::config::{Candidate, SearchConfig, SearchMode};
use crate::features::FeatureGeneration;

pub struct ScheduledTrial<'a> {
    pub candidate: &'a Candidate,
    /// The preset's settings for this table.
    pub settings: Settings,
    pub tries_interactions: bool,
    pub applies: fn(&Shape) -> bool,
    /// Whether it is tried whatever it costs.
    pub is_required: bool,
}

/// The presets of the effort, and the first of each family that the user named.
pub fn schedule<'a>(
    config: SearchConfig<'a>,
    task: Task,
    shape: &Shape,
) -> Vec<ScheduledTrial<'a>> {
    let scheduled = |candidate, preset: Preset, is_required| ScheduledTrial {
        candidate,
        settings: (preset.settings)(shape),
        tries_interactions: preset.tries_interactions,
        applies: preset.applies,
        is_required,
    };
    if config.mode != SearchMode::Portfolio {
        return vec![scheduled(&config.candidates[0], Preset::defaults(0, Effort::Fast), true)];
    }
    let mut presets = Vec::new();
    for candidate in config.candidates {
        presets.extend(candidate.family.presets().into_iter().map(|preset| (candidate, preset)));
    }
    // A snapshot of the first release has no trial of the quicker presets, and would be of no use.
    let is_fast = config.effort == Effort::Fast
        && config.feature_generation != FeatureGeneration::FirstRelease;
    presets.retain(|(_, preset)| is_fast || preset.efforts != [Effort::Fast]);
    presets.sort_by_key(|(_, preset)| preset.order);

    let mut trials = Vec::<ScheduledTrial<'a>>::new();
    for (candidate, preset) in presets {
        let is_first_of_family =
            trials.iter().all(|trial| !std::ptr::eq(trial.candidate, candidate));
        let is_required = is_first_of_family && candidate.is_named;
        let is_wanted = match config.is_transparent {
            true => is_first_of_family,
            false if config.sub_model.is_some() && !is_first_of_family => false,
            false => preset.efforts.contains(&config.effort) || is_required || trials.is_empty(),
        };
        let suits_task = !candidate.family.capabilities().binary_only || task == Task::Binary;
        if is_wanted && (suits_task || candidate.is_named) {
            trials.push(scheduled(candidate, preset, is_required));
        }
    }
    trials.sort_by_key(|trial| !config.is_eligible(trial.candidate.family));
    if let Some(first) = trials.first_mut() {
        first.is_required = true;
    }
    trials
}
