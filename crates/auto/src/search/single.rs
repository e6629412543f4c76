//! A search of one trial. There is nothing to choose or to weigh, so the model is the learner's.

use tabmill_base::{Error, Note, Result, Shard};
use tabmill_device::Placement;
use tabmill_learn::{
    FeatureInput, FitInput, FitResult, FoldTask, ValidationScore, checked_kfold_split,
};

use super::result::SearchResult;
use super::runner::{PlacedFit, TrialRunner};
use super::trial::{Trial, features_for, finite_values};
use crate::checks::Signal;
use crate::features::FeatureSet;
use crate::{Splits, WithFeatures};

const FOLDS_TO_CONFIRM_NO_SIGNAL: usize = 5;
/// Those folds take about five times as long as the first fit, which must leave time for them.
const MAX_TIME_USED_TO_CONFIRM: f64 = 0.1;

pub fn run(runner: &mut TrialRunner<'_>, splits: &Splits) -> Result<SearchResult> {
    let input = runner.input;
    let caller = runner.deadline.caller;
    let mut notes = Vec::new();
    let trial = trial(runner, &mut notes)?;
    let remote = runner.remote.as_ref();
    let fold_results =
        remote.map(|remote| remote.fold_results(&trial, splits, input, caller)).transpose()?;

    runner.set_cutoffs(trial.family, 1);
    let PlacedFit { fitted, placement, .. } =
        runner.with_features(&trial, |runner, trial_input| {
            let fold_task = fold_results.as_deref().map_or(FoldTask::WHOLE, FoldTask::Finish);
            let whole = FitInput {
                checkpoint: input.checkpoint,
                fold_task,
                has_default_folds: runner.config.has_default_splits,
                ..trial_input
            };
            let mut fit = runner.cross_validate(&trial, whole, splits)?;
            if let Some(validation) = &fit.fitted.validation
                && let Some(folds) = folds_to_confirm_no_signal(runner, trial_input, validation)?
            {
                let folded = trial_input.with_folds(&folds);
                fit.fitted.validation =
                    runner.fit(trial.family, &trial.settings, folded)?.fitted.validation;
            }
            Ok(fit)
        })?;

    let FitResult { predictor, mut validation, history, parameters, .. } = fitted;
    let target = trial.family.target(input.target);
    notes.extend(fitted.notes);
    let fits_each_split = matches!(splits, Splits::TimeSeries(_) | Splits::Predefined(_));
    if input.checkpoint.is_some() && (fits_each_split || !trial.family.capabilities().checkpoint) {
        let message = format!(
            "with these options {} cannot save its progress, so no snapshot was written",
            trial.family.name()
        );
        notes.push(Note::new("no_snapshot", message));
    }
    if let Some(validation) = validation.as_mut().filter(|_| fits_each_split) {
        let rows = splits.describe(validation.rows.len());
        validation.method = format!("{rows} with early stopping; refitted on all rows");
        // The learner's doubt was about the last split alone.
        notes.retain(|note| note.code != "doubtful_score");
        notes.extend(validation.reliability_note(&target));
    }
    // Each fold may have noted the limit, and a model has one such note.
    let (of_limit, mut notes): (Vec<_>, Vec<_>) =
        notes.into_iter().partition(|note| note.code == "time_limit");
    if runner.hit_time_limit {
        let message = "the time limit cut training short. Another run may get further, and so give another model";
        notes.push(
            of_limit.into_iter().next_back().unwrap_or_else(|| Note::new("time_limit", message)),
        );
    }
    Ok(SearchResult {
        family: trial.family.stored_name(),
        predictor: WithFeatures::wrap(predictor, trial.features, input.schema),
        rows: input.train.labels.total_rows(),
        validation: validation.map(|validation| ValidationScore {
            labels: validation.labels.with_scoring_weights(&target),
            ..validation
        }),
        target,
        parameters,
        history: history.into_iter().map(|(name, scores)| (name, finite_values(scores))).collect(),
        trials: Vec::new(),
        residual_model: None,
        placements: placements_of_all_shards(&input.train.labels.shard, placement),
        notes,
    })
}

/// The first candidate with the user's settings. A warm start keeps its model's features.
fn trial(runner: &mut TrialRunner<'_>, notes: &mut Vec<Note>) -> Result<Trial> {
    let FitInput { schema, init_model, .. } = runner.input;
    let candidates = runner.config.candidates;
    let family = candidates[0].family;
    let features = match init_model {
        Some(stored) => WithFeatures::stored_features(stored, schema)?,
        None if family.capabilities().is_transparent => FeatureSet::default(),
        None => {
            features_for(family, &candidates[0].settings, &runner.generate_features(notes)?, schema)
        }
    };
    let takes_generated = family.features(&candidates[0].settings) != FeatureInput::RawWithoutText;
    if features.added_columns() > 0 && !takes_generated {
        return Err(Error::parameter(
            "the initial model has calendar or text features, which interaction constraints cannot cover. \
             Give the constraints in the first fit, or leave them out",
        ));
    }
    if features.hides_text && features.added_columns() == 0 {
        let message =
            format!("with these parameters {} does not use the columns of text", family.name());
        notes.push(Note::new("text_unused", message));
    }
    let mut settings = candidates[0].settings.clone();
    if !candidates.iter().all(|candidate| candidate.is_named) {
        for (name, value) in family.private_settings() {
            settings.entry(name).or_insert(value);
        }
    }
    Ok(Trial::new(family, settings, features))
}

/// Folds to score a linear model on again, if it shows no skill on a small hold-out set. A weak
/// effect that is significant in the whole table can hide there, and such a model is cheap.
fn folds_to_confirm_no_signal(
    runner: &TrialRunner<'_>,
    input: FitInput<'_>,
    validation: &ValidationScore,
) -> Result<Option<Vec<Vec<usize>>>> {
    let labels = input.train.labels;
    let applies = runner.config.has_default_splits
        && runner.config.is_transparent
        && 2 * validation.rows.len() < labels.rows()
        && runner.deadline.fraction_used() < MAX_TIME_USED_TO_CONFIRM;
    let context = runner.deadline.caller;
    if !applies
        || Signal::measure(input, validation, context)?.is_none_or(|signal| signal.is_found())
    {
        return Ok(None);
    }
    Ok(checked_kfold_split(input.target, labels, FOLDS_TO_CONFIRM_NO_SIGNAL, input.seed).ok())
}

/// One placement for each device that some shard uses, this shard's first.
fn placements_of_all_shards(shard: &Shard, local: Placement) -> Vec<Placement> {
    let mut placements = vec![local.clone()];
    for other in shard.all_gather(vec![local]) {
        if placements.iter().all(|known| known.device != other.device) {
            placements.push(other);
        }
    }
    placements
}
