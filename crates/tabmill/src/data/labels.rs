//! Reading the label columns: targets, weights and the like, copied with their numbers parsed.

use tabmill_base::text::quoted;
use tabmill_base::{Error, Note, Result, Shard};
use tabmill_learn::{LabelledRows, SpecialColumns, Target, Task};
use tabmill_table::parse::{NotationResolver, parse_plain};
use tabmill_table::{Column, Data, Label, Lookup, Origin, Rows, Table, Value};

use crate::options::task::TaskSpec;

/// A target with no more values like `30 days` than this has classes rather than durations.
const MAX_TERMS: usize = 10;

pub(crate) type LabelColumns = SpecialColumns<Column<'static>>;

/// Reads the labels of a table for a model whose target is known.
#[derive(Clone, Copy)]
pub(crate) struct LabelReader<'a> {
    pub target: &'a Target,
    pub columns: &'a SpecialColumns<String>,
}

/// Reads a training table, and decides the task unless it is given.
pub(crate) fn infer(
    table: &Table<'_>,
    spec: &TaskSpec,
    resolver: &NotationResolver,
) -> Result<(Target, LabelledRows)> {
    if !spec.classes.is_empty() {
        let target = target_from_classes(spec)?;
        let is_numeric = target.classes.iter().all(|class| class.text().is_none());
        let columns =
            copy_columns(&|name| table.column(name), &spec.columns, &|_| is_numeric, resolver)?;
        return LabelledRows::new(&target, &columns)?
            .reject_unseen_classes()
            .map(|labelled| (target, labelled));
    }
    let may_be_quantity = |target: &Column<'_>| match (spec.task, target.data()) {
        (None, Data::Coded(coded)) => {
            // A few terms such as `30 days` are classes, and keep their names.
            let is_term = |label: &Label| label.text().is_some_and(|text| text.ends_with(" days"));
            coded.origin != Origin::Declared
                && !(coded.labels.len() <= MAX_TERMS && coded.labels.iter().any(is_term))
                && (coded.labels.len() > 2 || spec.columns.targets.len() > 1)
        }
        (task, _) => task.is_some_and(|task| !task.has_probabilities()),
    };
    let columns =
        copy_columns(&|name| table.column(name), &spec.columns, &may_be_quantity, resolver)?;
    LabelledRows::infer(&columns, spec.task, spec.loss.clone(), &Shard::default())
}

/// The same for one shard. Numbers in text must be plain, since one shard cannot infer their
/// notation.
pub(crate) fn infer_sharded(
    table: &Table<'_>,
    spec: &TaskSpec,
    shard: &Shard,
) -> Result<(Target, LabelledRows)> {
    let columns = spec.columns.iter().map(|(name, _)| table.column(name).map(Column::borrowed));
    LabelledRows::infer(
        &spec.columns.with_values(columns.collect::<Result<_>>()?),
        spec.task,
        spec.loss.clone(),
        shard,
    )
}

/// The target that has the classes which the options give, whatever rows there are.
pub(crate) fn target_from_classes(spec: &TaskSpec) -> Result<Target> {
    let ([name], None | Some(Task::Binary | Task::Multiclass)) =
        (&spec.columns.targets[..], spec.task)
    else {
        return Err(Error::parameter(
            "the option classes is for classification with one target. \
            Leave it out",
        ));
    };
    let column = Column::values(name, spec.classes.iter().map(Label::value));
    let columns = SpecialColumns {
        targets: vec![column],
        weight: None,
        baseline: Vec::new(),
        event: None,
        query: None,
        group: None,
        noise: None,
    };
    let inferred = LabelledRows::infer(
        &columns,
        spec.task.or(Some(Task::Multiclass)),
        spec.loss.clone(),
        &Shard::default(),
    );
    inferred.map(|(target, _)| target).map_err(|error| error.within("classes"))
}

impl LabelReader<'_> {
    /// Reads a further table, which may lack the weight and the group.
    pub fn read(self, table: &Lookup<'_, '_>, resolver: &NotationResolver) -> Result<LabelColumns> {
        let weight = self.columns.weight.clone().filter(|name| table.contains(name));
        let group = self.columns.group.clone().filter(|name| table.contains(name));
        let is_numeric = self.target.task != Task::Multilabel
            && self.target.classes.iter().all(|class| class.text().is_none());
        copy_columns(
            &|name| table.column(name),
            &SpecialColumns { weight, group, ..self.columns.clone() },
            &|_| is_numeric,
            resolver,
        )
    }

    /// The rows that can be scored.
    pub fn labelled(self, columns: &LabelColumns) -> Result<LabelledRows> {
        let mut labelled = LabelledRows::new(self.target, columns)?;
        if let (Some(name), None) = (&self.columns.weight, &columns.weight) {
            let message = format!(
                "there is no weight column {} here, so all rows count equally",
                quoted(name)
            );
            labelled.notes.push(Note::new("unweighted", message).with_column(name));
        }
        if let (Some(name), None) = (&self.columns.group, &columns.group) {
            let message = format!(
                "there is no group column {} here, so rows are split without groups",
                quoted(name)
            );
            labelled.notes.push(Note::new("doubtful_score", message).with_column(name));
        }
        Ok(labelled)
    }
}

fn copy_columns<'t>(
    find: &dyn Fn(&str) -> Result<&'t Column<'t>>,
    names: &SpecialColumns<String>,
    is_numeric: &dyn Fn(&Column<'_>) -> bool,
    resolver: &NotationResolver,
) -> Result<LabelColumns> {
    let all = |column: &Column<'_>| Rows::Span(0..column.len());
    let numbers = |name: &Option<String>| {
        name.as_ref()
            .map(|name| find(name).and_then(|column| as_numbers(column, &all(column), resolver)))
            .transpose()
    };
    let weight = numbers(&names.weight)?;
    let target = |name: &String| match (find(name)?, &weight) {
        (target, _) if !is_numeric(target) => Ok(target.to_owned()),
        (target, Some(weight)) if matches!(target.data(), Data::Coded(_)) => {
            let counted: Vec<_> =
                (0..target.len()).filter(|&row| !is_zero(weight.value(row))).collect();
            as_numbers(target, &Rows::List(&counted), resolver)
        }
        (target, _) => as_numbers(target, &all(target), resolver),
    };
    let label = |name: &Option<String>| {
        name.as_ref().map(|name| find(name).map(Column::to_owned)).transpose()
    };
    Ok(SpecialColumns {
        targets: names.targets.iter().map(target).collect::<Result<_>>()?,
        baseline: baseline(find, &names.baseline, resolver)?,
        event: label(&names.event)?,
        query: label(&names.query)?,
        group: label(&names.group)?,
        noise: numbers(&names.noise)?,
        weight,
    })
}

/// The columns that hold a model's baseline.
pub(crate) fn baseline<'t>(
    find: &dyn Fn(&str) -> Result<&'t Column<'t>>,
    names: &[String],
    resolver: &NotationResolver,
) -> Result<Vec<Column<'static>>> {
    let read = |name: &String| {
        let column = find(name).map_err(|error| error.within("the baseline or exposure"))?;
        as_numbers(column, &Rows::Span(0..column.len()), resolver)
    };
    names.iter().map(read).collect()
}

pub(crate) fn as_numbers(
    column: &Column<'_>,
    rows: &Rows<'_>,
    resolver: &NotationResolver,
) -> Result<Column<'static>> {
    Ok(resolver.to_plain_numbers(column, rows)?.unwrap_or_else(|| column.to_owned()))
}

fn is_zero(cell: Value<'_>) -> bool {
    let cell = if let Value::Text(text) = cell { parse_plain(text) } else { Some(cell) };
    cell.and_then(Value::number) == Some(0.0)
}
