//! Continuing training from a model (`init_model`): the training table is read and encoded in that model's
//! terms, which are extended by the levels and classes that are new.

mod extend;
mod options;

use tabmill_auto::WithFeatures;
use tabmill_base::text::listed;
use tabmill_base::{Context, Error, Note, Result};
use tabmill_learn::{LabelledRows, Signature, Stored, Target, Task, WarmStart};
use tabmill_table::{Encoder, Features, Schema};

pub use self::options::{check_options, inherit_decision, inherit_options, read_note};
use super::spec::FitSpec;
use crate::Model;
use crate::data::input::LoadedTable;
use crate::data::labelled_table::encode_like;
use crate::data::labels::{LabelReader, target_from_classes};
use crate::data::read_plan::ReadSettings;

/// How the model read its table, with any further words for missing values.
pub fn read_settings(spec: &FitSpec, model: &Model) -> ReadSettings {
    let mut read = model.manifest.read.clone();
    read.missing.extend_from_slice(spec.options.read.missing());
    read
}

/// The model's target with any new classes, and the table's labels in terms of that.
pub fn labels(
    spec: &FitSpec,
    model: &Model,
    loaded: &LoadedTable<'_>,
) -> Result<(Target, LabelledRows)> {
    let mut target = model.manifest.target.clone();
    let known = LabelReader { target: &model.manifest.target, columns: &spec.task.columns };
    let columns = known.read(&model.encoder.lookup(loaded.table()), &loaded.resolver)?;
    let mut labelled = known.labelled(&columns)?;
    let may_add_classes = spec.family().capabilities().warm_start == WarmStart::NewClasses
        && spec.task.task != Some(Task::Binary);
    if may_add_classes
        && labelled.unseen_classes.is_some()
        && let Some((extended, note)) = extend::target(model, &columns)
    {
        target = extended;
        labelled = LabelReader { target: &target, ..known }.labelled(&columns)?;
        labelled.notes.push(note);
    }
    let labelled = labelled.reject_unseen_classes()?;
    labelled.check_learnable(&target)?;
    if !spec.task.classes.is_empty() && target_from_classes(&spec.task)?.classes != target.classes {
        return Err(Error::parameter(format!(
            "the initial model has the classes {}. Give those, or leave classes out",
            listed(&target.class_names)
        )));
    }
    Ok((target, labelled))
}

/// The model's schema with any new levels, the table's features in terms of that, and notes.
pub fn features<'t>(
    spec: &FitSpec,
    model: &Model,
    loaded: &'t LoadedTable<'t>,
    labelled: &'t LabelledRows,
    context: &Context<'_>,
) -> Result<(Schema, Features<'t>, Vec<Note>)> {
    let (mut features, mut notes) = encode_like(&model.encoder, loaded, labelled, false)?;
    if features.binned().is_some() {
        return Ok((model.schema().clone(), features, notes));
    }
    let mut schema = extend::schema(model, loaded, features.rows(), &notes, context)?;
    if schema != *model.schema() {
        let special_columns = spec.task.columns.iter().map(|(name, _)| name.clone());
        let encoder = Encoder::for_model(&schema, model.manifest.read.notation, special_columns);
        (features, notes) = encode_like(&encoder, loaded, labelled, false)?;
    }
    schema.summarise(&features, context)?;
    for (column, earlier) in schema.columns.iter_mut().zip(&model.schema().columns) {
        if column.was_empty() {
            // A column that only these rows lack must stay in use.
            column.clone_from(earlier);
        } else if let Some((summary, earlier)) =
            column.summary.as_mut().zip(earlier.summary.as_ref())
        {
            // The model knows the values of both tables.
            summary.min = summary.min.into_iter().chain(earlier.min).reduce(f64::min);
            summary.max = summary.max.into_iter().chain(earlier.max).reduce(f64::max);
        }
    }
    Ok((schema, features, notes))
}

/// The model's arrays in terms of the extended schema and target, which `features` have.
pub fn arrays(
    spec: &FitSpec,
    model: &Model,
    after: Signature<'_>,
    features: &Features<'_>,
    context: &Context<'_>,
) -> Result<Stored> {
    let before = Signature { schema: model.schema(), target: &model.manifest.target };
    WithFeatures::extend_model(spec.family(), model.stored(), before, after, features, context)
}
