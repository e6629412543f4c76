//! What a model with sub-models reports first: the score that is least kind.

use tabmill_auto::{RowKind, SubModel, SubModels};
use tabmill_base::text::listed;
use tabmill_base::{Context, Note, Result};
use tabmill_learn::{FitInput, ValidationScore};

use super::spec::FitSpec;
use crate::model::RowDependence;

/// Puts the sub-model with the worst score first. New entities come last if they are unlikely,
/// or if the user has named the time.
pub fn sort(
    SubModels { models, has_fixed_entities, .. }: &mut SubModels,
    spec: &FitSpec,
    input: FitInput<'_>,
    context: &Context<'_>,
) -> Result<()> {
    let FitInput { target, metric, .. } = input;
    let is_about_time =
        *has_fixed_entities || spec.options.order_by.is_some() || spec.options.horizon.is_some();
    let mut scored = Vec::new();
    for model in models.drain(..) {
        let validation = model.result.validation.as_ref().expect("a sub-model has scores");
        let score = metric.score(
            target,
            &validation.labels,
            &validation.responses(target, context)?,
            context,
        )?;
        let is_last = is_about_time && model.rows() == RowKind::NewEntities;
        scored.push((
            score.filter(|_| !is_last).map_or(f64::MIN, |score| metric.as_loss(score)),
            model,
        ));
    }
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    models.extend(scored.into_iter().map(|(_, model)| model));
    Ok(())
}

/// Adds the notes of the sub-models that say something new, and those about the `dependence`.
pub fn add_notes(
    notes: &mut Vec<Note>,
    sub_models: &mut SubModels,
    dependence: Option<&RowDependence>,
) {
    notes.append(&mut sub_models.notes);
    for note in sub_models.models.iter_mut().flat_map(|model| model.result.notes.drain(..)) {
        if notes.iter().all(|known| (&known.code, &known.column) != (&note.code, &note.column)) {
            notes.push(note);
        }
    }
    let Some(dependence) = dependence else { return };
    if !dependence.is_given {
        let message = format!(
            "{}. To shuffle the rows anyway, give --independent-rows, or independent_rows=True",
            dependence.description
        );
        notes.push(Note::new("dependent_rows", message));
    }
    if dependence.horizon.is_some() {
        // The backtests give a score even so.
        notes.retain(|note| note.code != "too_few_rows");
        let message = "the model keeps the last values of each series, so whoever has the model file has those too";
        notes.push(Note::new("stores_training_rows", message));
    }
    if !dependence.known_ahead.is_empty() {
        let message = format!(
            "a forecast uses {} if its table has them for the steps to come, and else the history alone. Drop any that will not be known ahead",
            listed(&dependence.known_ahead)
        );
        notes.push(Note::new("known_ahead", message));
    }
}

/// The out-of-fold scores of the `first` sub-model. Those of a time that was only found are not
/// taken, since they cover half of the rows, and those of a forecaster have each row many times.
pub fn out_of_fold(first: &mut SubModel, spec: &FitSpec) -> Option<ValidationScore> {
    let is_taken = spec.options.horizon.is_none()
        && (first.rows() == RowKind::NewEntities || spec.options.order_by.is_some());
    first.result.validation.take().filter(|_| is_taken)
}
