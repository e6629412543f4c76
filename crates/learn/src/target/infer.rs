//! Inferring the task and the classes from the target columns.

use std::collections::HashMap;

use tabmill_base::text::{count, listed, quoted};
use tabmill_base::{Error, Note, Result};
use tabmill_table::census::ShardRows;
use tabmill_table::{Coded, Column, Data, Label, Origin, Rows, Value, parse};

use super::cells::{flag, number};
use super::{Target, spellings};
use crate::Task;

/// A column of whole numbers with more distinct values than this is a regression target.
const MAX_INFERRED_CLASSES: usize = 10;
const MAX_CLASSES: usize = 1000;

impl Target {
    /// Finds the classes among the counted rows, and infers the task unless it is given.
    pub(crate) fn infer(
        columns: &[&Column<'_>],
        counted @ ShardRows { rows, shard }: ShardRows<'_>,
        task: Option<Task>,
    ) -> Result<(Self, Option<Note>)> {
        if let Some(column) = columns.iter().find(|column| matches!(column.data(), Data::Times(_)))
        {
            let name = quoted(column.name());
            return Err(Error::data(format!(
                "the target {name} holds times. Convert them to numbers"
            )));
        }
        let names = || columns.iter().map(|column| column.name().to_owned()).collect();
        let has_flags =
            |column: &&Column<'_>| rows.iter().all(|row| flag(column.value(row)).is_some());
        let task = match (columns, task) {
            ([column], None | Some(Task::Binary | Task::Multiclass)) => {
                if task.is_none() && shard.any(has_many_numbers(column, rows)) {
                    Task::Regression
                } else if shard.is_single_process() {
                    return Self::infer_from_column(column, rows, task);
                } else {
                    return Self::infer_from_column(
                        &counted.proxy_column(column, true)?,
                        &counted.all_rows(),
                        task,
                    );
                }
            }
            (_, None) if shard.any(!columns.iter().all(has_flags)) => Task::Regression,
            (_, None | Some(Task::Binary | Task::Multiclass)) => Task::Multilabel,
            (_, Some(task)) => task,
        };
        Ok((Self::new(names(), task), None))
    }

    fn infer_from_column(
        column: &Column<'_>,
        rows: &Rows<'_>,
        task: Option<Task>,
    ) -> Result<(Self, Option<Note>)> {
        let quoted_name = quoted(column.name());
        let regression = Self::new(vec![column.name().to_owned()], Task::Regression);
        let coded = column.to_coded();
        let mut classes = distinct_classes(&coded, rows, task.is_some());
        let spelling_note = spellings::merge(column.name(), &mut classes, &coded, rows);
        let (classes, class_names): (Vec<_>, Vec<_>) = classes.into_iter().unzip();
        let mut note = None;
        if task.is_none() && classes.len() > 2 && coded.origin != Origin::Declared {
            let numbers: Vec<f64> = classes.iter().filter_map(class_number).collect();
            let is_quantity = numbers.len() > MAX_INFERRED_CLASSES
                || numbers.iter().any(|number| number.fract() != 0.0)
                || numbers.len() * 2 > rows.len();
            // A few words among many numbers are bad cells, which encoding reports with their row.
            if is_quantity && numbers.len() * 2 > classes.len() {
                return Ok((regression, None));
            }
            note = (numbers.len() == classes.len()).then(|| {
                let message = format!(
                    "the target {quoted_name} has only {} distinct whole numbers, so they are taken as \
                     classes, with an expected value. To predict only a quantity, set the task to regression (--task, or task=)",
                    classes.len()
                );
                Note::new("task_inferred", message).with_column(column.name())
            });
        }
        let task = task_of_classes(&quoted_name, &class_names, task)?;
        if classes.iter().any(|class| class.value().number().is_some_and(f64::is_infinite)) {
            return Err(Error::data(format!(
                "the target {quoted_name} holds infinity. Correct those rows"
            )));
        }
        let has_numeric_classes = note.is_some();
        let target = Self::new(regression.names, task);
        Ok((Self { classes, class_names, has_numeric_classes, ..target }, note.or(spelling_note)))
    }
}

/// The number that a class stands for. A code such as `007` is not a number.
fn class_number(class: &Label) -> Option<f64> {
    match class {
        Label::Text(text) if parse::is_code(text) => None,
        other => number(other.value()).filter(|number| !number.is_nan()),
    }
}

/// Recognises a typical regression target quickly, since listing its distinct values would be slow.
fn has_many_numbers(column: &Column<'_>, rows: &Rows<'_>) -> bool {
    let mut seen = Vec::new();
    let Data::Numbers(numbers) = column.data() else { return false };
    rows.iter().map(|row| numbers.value(row)).any(|value| {
        if value != Value::Missing && !seen.contains(&value) {
            seen.push(value);
        }
        seen.len() > MAX_INFERRED_CLASSES
    })
}

/// The distinct labels in sorted order, converted to one type, each with its original text.
fn distinct_classes(coded: &Coded, rows: &Rows<'_>, is_task_given: bool) -> Vec<(Label, String)> {
    let used = coded.used_codes(rows).into_iter().map(|(code, _)| &coded.labels[code]);
    let mut classes: Vec<_> = used.map(|label| (label.clone(), label.to_string())).collect();
    if coded.origin.is_file() {
        classes.retain(|(_, text)| !coded.origin.is_missing(text));
        let parse = |(_, text): &(Label, String)| {
            let value = parse::parse_plain(text).filter(|_| !parse::is_code(text))?;
            Some(value.label().map(|label| (label, text.clone())))
        };
        if let Some(parsed) = classes.iter().map(parse).collect::<Option<Vec<_>>>()
            && parsed.iter().flatten().count() > 1
            // If the user asked for classification, `None` beside `1` and `2` is a class.
            && !(is_task_given && classes.iter().any(|(_, text)| text.eq_ignore_ascii_case("none")))
            && !merges_spellings(parsed.iter().flatten())
        {
            classes = parsed.into_iter().flatten().collect();
        }
    }
    let kind = |(label, _): &(Label, String)| std::mem::discriminant(label);
    if classes.iter().any(|class| kind(class) != kind(&classes[0])) {
        let are_numbers = classes.iter().all(|(label, _)| label.value().number().is_some());
        for (label, text) in &mut classes {
            let number = label.value().number().filter(|_| are_numbers);
            *label = number.map_or_else(|| Label::Text(text.clone()), Label::Float);
        }
    }
    classes.sort_by(|a, b| a.0.order(&b.0));
    classes.dedup_by(|a, b| a.0 == b.0);
    classes
}

/// Whether parsing would merge labels such as `1.1` and `1.10`. Merging `1` and `1.0` is fine.
fn merges_spellings<'c>(parsed: impl Iterator<Item = &'c (Label, String)>) -> bool {
    let mut spellings = HashMap::new();
    parsed.filter(|(label, _)| matches!(label, Label::Float(number) if number.fract() != 0.0)).any(
        |(label, text)| spellings.insert(label.level(), text).is_some_and(|other| other != text),
    )
}

fn task_of_classes(target: &str, classes: &[String], requested: Option<Task>) -> Result<Task> {
    let problem = match classes.len() {
        0 => "has no values. Choose another column".to_owned(),
        1 => format!(
            "has only one class or value, {}. Add rows of another, or choose another column",
            quoted(&classes[0])
        ),
        2 => return Ok(Task::Binary),
        class_count if requested == Some(Task::Binary) => format!(
            "has {} ({}), but a binary task has two. Set the task to multiclass or regression",
            count(class_count, "class"),
            listed(classes)
        ),
        3..=MAX_CLASSES => return Ok(Task::Multiclass),
        class_count => format!(
            "has {}, and the limit is {}. Merge the rare ones, or choose another column",
            count(class_count, "class"),
            tabmill_base::text::grouped(MAX_CLASSES)
        ),
    };
    Err(Error::data(format!("the target {target} {problem}")))
}
