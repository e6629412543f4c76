//! Extending a model's schema and target by the levels, columns and classes that are new in a warm start.

use tabmill_base::text::{count, listed};
use tabmill_base::{Context, Note, Result, Shard};
use tabmill_learn::{LabelledRows, Objective, Target, Task};
use tabmill_table::parse::{bool_pair, parse_bool};
use tabmill_table::{
    Column, ColumnSchema, Declared, Encoded, Encoder, Label, Levels, Origin, Role, Rows, Schema,
    Table, Value,
};

use crate::Model;
use crate::data::input::LoadedTable;
use crate::data::labels::LabelColumns;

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
pub fn schema(
    model: &Model,
    loaded: &LoadedTable<'_>,
    rows: &Rows<'_>,
    notes: &[Note],
    context: &Context<'_>,
) -> Result<Schema> {
    let mut schema = model.schema().clone();
    let columns = columns(&schema, &model.encoder, loaded.table())?;
    let features = schema.columns.iter_mut().filter(|column| column.role.is_feature());
    for (known, column) in features.zip(columns) {
        let is_unseen_level =
            |note: &Note| note.code == "unseen_levels" && note.column.as_ref() == Some(&known.name);
        if !known.was_empty() && !notes.iter().any(is_unseen_level) {
            continue;
        }
        // An empty column and one of yes and no are numeric, so their role is inferred again.
        let role = (known.role != Role::Numeric).then(|| (column.name().to_owned(), known.role));
        let declared = Declared { roles: role.into_iter().collect(), ..Declared::default() };
        let (found, ..) =
            Schema::infer(&[column], rows.clone(), &declared, &loaded.resolver, context)?;
        found.features().for_each(|found| adopt(known, found));
    }
    Ok(schema)
}

/// Adds the levels that were `found` in the new rows to a `known` column.
fn adopt(known: &mut ColumnSchema, found: &ColumnSchema) {
    if known.was_empty() {
        let earlier = std::mem::replace(known, found.clone());
        known.name = earlier.name;
        known.metadata = earlier.metadata;
        return;
    }
    if !known.has_labels() {
        return add_third_answers(known, found);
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

/// Makes a column of yes and no an ordered category that starts with those two, so that they keep
/// their codes 0 and 1.
fn add_third_answers(known: &mut ColumnSchema, found: &ColumnSchema) {
    let (booleans, others): (Vec<_>, Vec<_>) =
        found.levels.iter().cloned().partition(|level| parse_bool(level).is_some());
    if others.is_empty() {
        return;
    }
    let pair = booleans.first().and_then(|word| bool_pair(word)).unwrap_or(["no", "yes"]);
    let spelling =
        |word: &str| booleans.iter().find(|level| parse_bool(level) == parse_bool(word)).cloned();
    let order = pair.map(|word| spelling(word).unwrap_or_else(|| word.to_owned()));
    known.order = order.into_iter().chain(others).collect();
}

/// The target of `model` with the further classes of some `answers`, and a note of them. `None` if
/// the model has anything that is only for its own classes, or the labels are of another type.
pub fn target(model: &Model, answers: &LabelColumns) -> Option<(Target, Note)> {
    let manifest = &model.manifest;
    let known = &manifest.target;
    let is_only_for_two = known.decision.positive.is_some()
        || known.decision.threshold.is_some()
        || !manifest.monotone.is_empty();
    if known.loss != Objective::LogLoss
        || is_only_for_two
        || !manifest.special_columns.baseline.is_empty()
    {
        return None;
    }
    let (found, _) =
        LabelledRows::infer(answers, Some(Task::Multiclass), None, &Shard::default()).ok()?;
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
        "added {} that the initial model did not have: {}",
        count(added.len(), "class"),
        listed(&added)
    );
    let note =
        Note::new("new_classes", message).with_column(&known.names[0]).with_count(added.len());
    (!added.is_empty()).then_some(())?;
    classes.sort_by(|a, b| a.0.order(&b.0));
    let (classes, class_names) = classes.into_iter().unzip();
    Some((Target { task: Task::Multiclass, classes, class_names, ..known.clone() }, note))
}
