//! Turning the cells of a target column into numbers.

use tabmill_base::text::{listed, quoted};
use tabmill_base::{Error, Result};
use tabmill_table::{Column, Encoded, Label, Levels, Rows, Value, parse};

use super::cells::{flag, number};
use super::{Target, spellings};
use crate::Task;

/// The limit on a target's magnitude, so that squared errors do not overflow.
const MAX_TARGET: f64 = 1e140;

impl Target {
    /// The value or class index of each of `rows`, or NaN where the target is missing.
    pub(crate) fn encode(&self, column: &Column<'_>, rows: &Rows<'_>) -> Result<Vec<f64>> {
        let cell_error = |row: usize, problem: &str| {
            let cell = column.value(row).label().map(quoted).unwrap_or_default();
            Error::data(format!(
                "column {}, row {}: {cell} {problem}",
                quoted(column.name()),
                row + 1
            ))
        };
        if self.task == Task::Multilabel {
            let problem = "is not 0 or 1, which each target of a multilabel task must be. Fit a \
                model for each column that has other classes";
            let read = |row| flag(column.value(row)).ok_or_else(|| cell_error(row, problem));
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
            let is_usable = |number: &f64| number.is_nan() || number.abs() < MAX_TARGET;
            let read = |row| {
                let cell = column.value(row);
                let value =
                    number(cell).filter(is_usable).ok_or_else(|| cell_error(row, problem(cell)))?;
                self.loss
                    .target_error(value)
                    .map_or(Ok(value), |problem| Err(cell_error(row, &problem)))
            };
            return rows.iter().map(read).collect();
        }
        let levels = Levels::new(&self.classes.iter().map(Label::level).collect::<Vec<_>>());
        let has_words = self.classes.iter().any(|class| matches!(class, Label::Text(_)));
        let coded = column.to_coded();
        let position = |label: &Label| {
            let value = match label {
                Label::Text(text) if !has_words => {
                    parse::parse_plain(text).or_else(|| parse::parse_bool(text).map(Value::Bool))?
                }
                other => other.value(),
            };
            match levels.encode(value, coded.origin) {
                Encoded::Number(position) => Some(position),
                _ => spellings::position(&self.classes, value).map(|position| position as f64),
            }
        };
        let positions: Vec<Option<f64>> = coded.labels.iter().map(position).collect();
        let advice = match !has_words && positions.iter().all(Option::is_none) {
            true => {
                "Write the classes as in training. To name those of an imported model, import it \
                     with --classes, or classes="
            }
            false => "Correct or remove the row",
        };
        let problem =
            format!("is not one of the training classes {}. {advice}", listed(&self.class_names));
        if positions.contains(&None)
            && let Some((row, _)) = coded.first(rows, |code| positions[code].is_none())
        {
            return Err(cell_error(row, &problem));
        }
        let mut targets = Vec::with_capacity(rows.len());
        let position = |code: u32| positions.get(code as usize).copied().flatten();
        coded.codes.visit(rows, |code| targets.push(position(code).unwrap_or(f64::NAN)));
        Ok(targets)
    }
}
