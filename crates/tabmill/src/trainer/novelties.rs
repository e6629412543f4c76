//! What the rows that a booster goes on with have, and its earlier ones lacked: levels, columns and classes.

use tabmill_base::text::{count, listed};
use tabmill_base::{Context, Note, Result, Shard};
use tabmill_learn::{Labelled, Objective, Target, Task};
use tabmill_table::{
    Column, ColumnSchema, Declared, Encoded, Encoder, Label, Levels, Origin, Role, Rows, Schema,
    Table, Value,
};

use crate::Model;
use crate::answers::Answers;
use crate::input::Loaded;

/// The column of a `table` for each feature, by name or else by position.
fn columns<'t>(
    schema: &Schema,
    encoder: &Encoder,
    table: &'t Table<'t>,
) -> Result<Vec<&'t Column<'t>>> {
    let Some(columns) = table.unnamed_columns() else {
        let lookup = encoder.lookup(table);
        return schema.features().map(|column| lookup.column(&column.name)).collect();
    };
    let has_unused = columns.len() > encoder.width();
    let used = columns
        .iter()
        .zip(&schema.columns)
        .filter(|(_, known)| !has_unused || known.role.is_feature());
    Ok(used.map(|(column, _)| column).collect())
}

/// The schema of `model` with all that some `rows` add, given the `notes` of reading them in its terms.
pub(super) fn wider_schema(
    model: &Model,
    loaded: &Loaded<'_>,
    rows: &Rows<'_>,
    notes: &[Note],
    context: &Context<'_>,
) -> Result<Schema> {
    let mut schema = model.schema().clone();
    let columns = columns(&schema, &model.encoder, loaded.table())?;
    let features = schema.columns.iter_mut().filter(|column| column.role.is_feature());
    for (known, column) in features.zip(columns) {
        let is_about_it =
            |note: &Note| note.code == "unseen_levels" && note.column.as_ref() == Some(&known.name);
        if !known.was_empty() && !notes.iter().any(is_about_it) {
            continue;
        }
        // A column that had no value was numeric for want of anything better.
        let role = (known.role != Role::Numeric).then(|| (column.name().to_owned(), known.role));
        let declared = Declared { roles: role.into_iter().collect(), ..Declared::default() };
        let (found, ..) =
            Schema::infer(&[column], rows.clone(), &declared, &loaded.reading, context)?;
        found.features().for_each(|found| adopt(known, found));
    }
    Ok(schema)
}

fn adopt(known: &mut ColumnSchema, found: &ColumnSchema) {
    if known.was_empty() {
        let earlier = std::mem::replace(known, found.clone());
        known.name = earlier.name;
        known.metadata = earlier.metadata;
        return;
    }
    if !known.order.is_empty() {
        // Only an order that has all earlier levels, in their order, tells where a new one belongs.
        let mut labels = found.order.iter();
        if known.order.iter().all(|level| labels.any(|label| label == level)) {
            known.order.clone_from(&found.order);
        }
        return;
    }
    let levels = Levels::new(&known.levels);
    let is_new =
        |level: &&String| levels.encode(Value::Text(level), Origin::Typed) == Encoded::Unseen;
    known.levels.extend(found.levels.iter().filter(is_new).cloned());
    known.levels.sort_unstable();
}

/// The target of `model` with the further classes of some `answers`, and a note of them. `None` if
/// the model has anything that is only for its own classes, or the labels are of another type.
pub(super) fn wider_target(model: &Model, answers: &Answers) -> Option<(Target, Note)> {
    let manifest = &model.manifest;
    let known = &manifest.target;
    let is_only_for_two = known.decision.positive.is_some()
        || known.decision.threshold.is_some()
        || !manifest.monotone.is_empty();
    if known.loss != Objective::LogLoss || is_only_for_two || !manifest.uses.baseline.is_empty() {
        return None;
    }
    let (found, _) =
        Labelled::infer(answers, Some(Task::Multiclass), None, &Shard::default()).ok()?;
    let levels = Levels::new(&known.classes.iter().map(Label::level).collect::<Vec<_>>());
    let mut classes: Vec<_> =
        known.classes.iter().cloned().zip(known.class_names.clone()).collect();
    for (class, name) in found.classes.into_iter().zip(found.class_names) {
        if levels.encode(class.value(), Origin::Typed) != Encoded::Unseen {
            continue;
        }
        let class = match (&known.classes[0], class) {
            (Label::Text(_), _) => Label::Text(name.clone()),
            (Label::Float(_), class) => Label::Float(class.value().number()?),
            (Label::Int(_), Label::Int(whole)) => Label::Int(whole),
            (Label::Int(_), Label::Float(number)) if number.fract() == 0.0 => {
                Label::Int(number as i64)
            }
            _ => return None,
        };
        classes.push((class, name));
    }
    let added: Vec<&String> = classes[known.classes.len()..].iter().map(|class| &class.1).collect();
    let message = format!(
        "added {} that the model to go on from did not have: {}",
        count(added.len(), "class"),
        listed(&added)
    );
    let note = Note::new("new_classes", message).about(&known.names[0]).counting(added.len());
    (!added.is_empty()).then_some(())?;
    classes.sort_by(|a, b| a.0.order(&b.0));
    let (classes, class_names) = classes.into_iter().unzip();
    Some((Target { task: Task::Multiclass, classes, class_names, ..known.clone() }, note))
}
