//! The target column: its task and classes, and its cells as numbers.

mod spellings;

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use tabmill_base::text::{count, listed, quoted};
use tabmill_base::{Error, Note, Result};
use tabmill_table::census::Counted;
use tabmill_table::{Coded, Column, Data, Encoded, Label, Levels, Origin, Rows, Value, spelling};

use crate::{Decision, LogLink, Objective, Task, Truth, quantile, survival};

/// Whole numbers with more distinct values than this are taken as a quantity.
const MOST_INFERRED_CLASSES: usize = 10;
const MOST_CLASSES: usize = 1000;
/// Squared errors must not overflow.
const LARGEST_VALUE: f64 = 1e140;

/// What a model predicts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    /// The names of its columns; usually one.
    pub names: Vec<String>,
    /// The task.
    pub task: Task,
    /// The classes in sorted order, if a row is of exactly one.
    pub classes: Vec<Label>,
    /// Each class as the training table spelled it.
    pub class_names: Vec<String>,
    /// What training minimises.
    pub loss: Objective,
    /// How a class is chosen.
    #[serde(default)]
    pub decision: Decision,
    /// Whether the classes are the few values of a quantity, so that a row has an expected value.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_numeric_classes: bool,
}

impl Target {
    /// One that has no classes yet, and the task's usual loss.
    pub fn new(names: Vec<String>, task: Task) -> Self {
        let (classes, class_names, decision) = Default::default();
        let loss = Objective::usual(task);
        Self { names, task, classes, class_names, loss, decision, has_numeric_classes: false }
    }

    /// Finds the classes in `rows`, and the task unless it is given.
    pub(crate) fn infer(
        columns: &[&Column<'_>],
        counted @ Counted { rows, shard }: Counted<'_>,
        task: Option<Task>,
    ) -> Result<(Self, Option<Note>)> {
        if let Some(column) = columns.iter().find(|own| matches!(own.data(), Data::Times(_))) {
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
                } else if shard.is_alone() {
                    return Self::of_one(column, rows, task);
                } else {
                    return Self::of_one(&counted.stand_in(column, true)?, &counted.all(), task);
                }
            }
            (_, None) if shard.any(!columns.iter().all(has_flags)) => Task::Regression,
            (_, None | Some(Task::Binary | Task::Multiclass)) => Task::Multilabel,
            (_, Some(task)) => task,
        };
        Ok((Self::new(names(), task), None))
    }

    fn of_one(
        column: &Column<'_>,
        rows: &Rows<'_>,
        task: Option<Task>,
    ) -> Result<(Self, Option<Note>)> {
        let shown = quoted(column.name());
        let regression = Self::new(vec![column.name().to_owned()], Task::Regression);
        let coded = column.to_coded();
        let mut classes = classes(&coded, rows, task.is_some());
        let respelled = spellings::merge(column.name(), &mut classes, &coded, rows);
        let (classes, class_names): (Vec<_>, Vec<_>) = classes.into_iter().unzip();
        let mut note = None;
        if task.is_none() && classes.len() > 2 && coded.origin != Origin::Declared {
            let numbers: Vec<f64> = classes.iter().filter_map(number_in).collect();
            let is_quantity = numbers.len() > MOST_INFERRED_CLASSES
                || numbers.iter().any(|number| number.fract() != 0.0)
                || numbers.len() * 2 > rows.len();
            // A few words among many numbers are errors, which encoding will point out.
            if is_quantity && numbers.len() * 2 > classes.len() {
                return Ok((regression, None));
            }
            note = (numbers.len() == classes.len()).then(|| {
                let message = format!(
                    "the target {shown} has only {} distinct whole numbers, so they are taken as \
                     classes, with an expected value. To predict only a quantity, set the task to regression (--task, or task=)",
                    classes.len()
                );
                Note::new("task_inferred", message).about(column.name())
            });
        }
        let task = task_of_classes(&shown, &class_names, task)?;
        if classes.iter().any(|class| class.value().number().is_some_and(f64::is_infinite)) {
            return Err(Error::data(format!(
                "the target {shown} holds infinity. Correct those rows"
            )));
        }
        let has_numeric_classes = note.is_some();
        let target = Self::new(regression.names, task);
        Ok((Self { classes, class_names, has_numeric_classes, ..target }, note.or(respelled)))
    }

    /// Takes from the training rows what the loss leaves to them.
    pub fn settle(&mut self, truth: &Truth) {
        let sample = || truth.sample(0..truth.rows());
        match &mut self.loss {
            Objective::Huber { delta } if *delta == 0.0 => {
                *delta = quantile::huber_delta(&sample())
            }
            Objective::Aft { scale, periods, .. } => {
                let sample = sample();
                *periods = survival::aft::periods(&sample);
                *scale = survival::aft::first_scale(&sample, periods);
            }
            _ => {}
        }
    }

    /// Raw scores for each row.
    pub fn outputs(&self) -> usize {
        match &self.loss {
            Objective::Quantile { levels } => levels.len(),
            _ if self.task == Task::Multiclass => self.classes.len(),
            _ => self.names.len(),
        }
    }

    /// What tells its outputs apart: their classes, levels or columns.
    pub fn output_names(&self) -> Vec<String> {
        match &self.loss {
            Objective::Quantile { levels } => levels.iter().map(f64::to_string).collect(),
            _ if self.task == Task::Multiclass => self.class_names.clone(),
            _ => self.names.clone(),
        }
    }

    /// Responses for each row: a probability for each class, or else one for each output.
    pub fn responses(&self) -> usize {
        if self.task == Task::Binary { 2 } else { self.outputs() }
    }

    /// That of a count or an amount.
    pub fn link(&self) -> Option<LogLink> {
        if let Objective::Tweedie(link) = self.loss { Some(link) } else { None }
    }

    /// Whether the baseline's column is an exposure.
    pub fn has_exposure(&self) -> bool {
        self.link().is_some_and(|link| link.has_exposure)
    }

    /// For each of `rows` its value or the position of its class; NaN if it has none.
    pub(crate) fn encode(&self, column: &Column<'_>, rows: &Rows<'_>) -> Result<Vec<f64>> {
        let refuse = |row: usize, problem: &str| {
            let cell = column.value(row).label().map(quoted).unwrap_or_default();
            Error::data(format!(
                "column {}, row {}: {cell} {problem}",
                quoted(column.name()),
                row + 1
            ))
        };
        if self.task == Task::Multilabel {
            let problem = "is not 0 or 1, which each of several labels must be. Fit a model for \
                           each column that has other classes";
            let read = |row| flag(column.value(row)).ok_or_else(|| refuse(row, problem));
            return rows.iter().map(read).collect();
        }
        if !self.task.has_classes() {
            let problem = |cell: Value<'_>| match number(cell) {
                Some(_) => {
                    "is not a finite number below 1e140. Correct the cell, or leave it empty"
                }
                None if self.task == Task::Regression && self.names.len() == 1 => {
                    "is not a number, which a regression needs. Correct the cell, or set the task \
                     to binary or multiclass (--task, or task=) if the column holds classes"
                }
                None => "is not a number, which this target must be. Correct the cell",
            };
            let is_usable = |number: &f64| number.is_nan() || number.abs() < LARGEST_VALUE;
            let read = |row| {
                let cell = column.value(row);
                let value =
                    number(cell).filter(is_usable).ok_or_else(|| refuse(row, problem(cell)))?;
                self.loss.problem(value).map_or(Ok(value), |own| Err(refuse(row, &own)))
            };
            return rows.iter().map(read).collect();
        }
        let levels = Levels::new(&self.classes.iter().map(Label::level).collect::<Vec<_>>());
        let has_words = self.classes.iter().any(|class| matches!(class, Label::Text(_)));
        let coded = column.to_coded();
        let position = |label: &Label| {
            let value = match label {
                Label::Text(text) if !has_words => {
                    spelling::plain_value(text).or_else(|| spelling::flag(text).map(Value::Bool))?
                }
                other => other.value(),
            };
            match levels.encode(value, coded.origin) {
                Encoded::Number(position) => Some(position),
                _ => spellings::position(&self.classes, value).map(|position| position as f64),
            }
        };
        let positions: Vec<Option<f64>> = coded.labels.iter().map(position).collect();
        let problem = format!(
            "is not one of the training classes {}. Correct or remove the row",
            listed(&self.class_names)
        );
        if positions.contains(&None)
            && let Some((row, _)) = coded.first(rows, |code| positions[code].is_none())
        {
            return Err(refuse(row, &problem));
        }
        let mut targets = Vec::with_capacity(rows.len());
        let position = |code: u32| positions.get(code as usize).copied().flatten();
        coded.codes.visit(rows, |code| targets.push(position(code).unwrap_or(f64::NAN)));
        Ok(targets)
    }
}

/// A cell as a number, parsing text; NaN for a gap.
pub(crate) fn number(value: Value<'_>) -> Option<f64> {
    match value {
        Value::Text(text) => spelling::plain_value(text)?.number(),
        other => other.number(),
    }
}

/// A cell as 0 or 1, from a number or a word such as `yes`; NaN for a gap.
pub(crate) fn flag(value: Value<'_>) -> Option<f64> {
    let word =
        || if let Value::Text(text) = value { spelling::flag(text).map(f64::from) } else { None };
    word().or_else(|| number(value)).filter(|own| own.is_nan() || *own == 0.0 || *own == 1.0)
}

fn number_in(class: &Label) -> Option<f64> {
    match class {
        Label::Text(text) if spelling::is_code(text) => None,
        other => number(other.value()).filter(|number| !number.is_nan()),
    }
}

/// A quick answer for the usual regression target, which is dear to code.
fn has_many_numbers(column: &Column<'_>, rows: &Rows<'_>) -> bool {
    let mut seen = Vec::new();
    let Data::Numbers(numbers) = column.data() else { return false };
    rows.iter().map(|row| numbers.value(row)).any(|value| {
        if value != Value::Missing && !seen.contains(&value) {
            seen.push(value);
        }
        seen.len() > MOST_INFERRED_CLASSES
    })
}

/// The distinct labels in sorted order, each with its spelling. All have one type.
fn classes(coded: &Coded, rows: &Rows<'_>, are_asked_for: bool) -> Vec<(Label, String)> {
    let used = coded.used(rows).into_iter().map(|(code, _)| &coded.labels[code]);
    let mut classes: Vec<_> = used.map(|label| (label.clone(), label.to_string())).collect();
    if coded.origin.is_file() {
        classes.retain(|(_, text)| !coded.origin.is_missing(text));
        let parse = |(_, text): &(Label, String)| {
            let value = spelling::plain_value(text).filter(|_| !spelling::is_code(text))?;
            Some(value.label().map(|label| (label, text.clone())))
        };
        if let Some(parsed) = classes.iter().map(parse).collect::<Option<Vec<_>>>()
            && parsed.iter().flatten().count() > 1
            // Where classes are asked for, `None` beside `1` and `2` is one of them.
            && !(are_asked_for && classes.iter().any(|(_, text)| text.eq_ignore_ascii_case("none")))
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

/// Whether labels such as `1.1` and `1.10` would become one number. `1` and `1.0` may.
fn merges_spellings<'c>(parsed: impl Iterator<Item = &'c (Label, String)>) -> bool {
    let mut spellings = HashMap::new();
    parsed.filter(|(label, _)| matches!(label, Label::Float(number) if number.fract() != 0.0)).any(
        |(label, text)| spellings.insert(label.level(), text).is_some_and(|other| other != text),
    )
}

fn task_of_classes(target: &str, classes: &[String], asked: Option<Task>) -> Result<Task> {
    let problem = match classes.len() {
        0 => "has no values. Choose another column".to_owned(),
        1 => format!(
            "has only one class or value, {}. Add rows of another, or choose another column",
            quoted(&classes[0])
        ),
        2 => return Ok(Task::Binary),
        many if asked == Some(Task::Binary) => format!(
            "has {} ({}), but a binary task has two. Set the task to multiclass or regression",
            count(many, "class"),
            listed(classes)
        ),
        3..=MOST_CLASSES => return Ok(Task::Multiclass),
        many => format!(
            "has {}, and the limit is {}. Merge the rare ones, or choose another column",
            count(many, "class"),
            tabmill_base::text::grouped(MOST_CLASSES)
        ),
    };
    Err(Error::data(format!("the target {target} {problem}")))
}
