//! The description of a fit that the host receives as JSON.

use serde::Serialize;
use tabmill_base::{Error, Result};
use tabmill_learn::parameters::Settings;
use tabmill_learn::{Direction, Target, Task};
use tabmill_table::{Label, Role, Schema};

/// Everything that an external library is told besides the rows. Before the table is read, a job
/// has no task and no columns.
#[derive(Clone, Default, Serialize)]
pub struct Job {
    pub(crate) family: &'static str,
    pub(crate) settings: Settings,
    /// The device as the user asked for it.
    #[serde(rename = "request")]
    pub(crate) device: String,
    pub(crate) is_monotone: bool,
    pub(crate) is_weighted: bool,
    pub(crate) task: Option<Task>,
    pub(crate) classes: usize,
    pub(crate) labels: Vec<Label>,
    pub(crate) columns: Vec<Column>,
    /// The names of the table's columns that the library does not get.
    #[serde(rename = "withheld")]
    pub(crate) unused_columns: Vec<String>,
    pub(crate) rows: usize,
    pub(crate) seed: u64,
    pub(crate) threads: usize,
}

#[derive(Clone, Serialize)]
pub(crate) struct Column {
    name: String,
    /// `None` unless the column is categorical.
    levels: Option<Vec<String>>,
    is_date: bool,
    pub direction: Option<Direction>,
}

impl Job {
    pub(crate) fn new(family: &'static str, schema: &Schema, target: &Target) -> Self {
        let columns = schema.features().map(|column| Column {
            name: column.name.clone(),
            levels: (column.role == Role::Categorical).then(|| column.levels.clone()),
            is_date: column.role == Role::Datetime,
            direction: None,
        });
        let unused_columns = schema
            .columns
            .iter()
            .filter(|column| !column.role.is_feature() || column.role == Role::Text)
            .map(|column| column.name.clone());
        Self {
            family,
            task: Some(target.task),
            classes: target.classes.len(),
            labels: target.classes.clone(),
            columns: columns.collect(),
            unused_columns: unused_columns.collect(),
            ..Self::default()
        }
    }

    /// The number of raw scores for each row.
    pub(crate) fn outputs(&self) -> usize {
        if self.task == Some(Task::Multiclass) { self.classes } else { 1 }
    }

    /// Returns the `values` that a library gave, if there are `expected` many and all are finite.
    pub(crate) fn check_output(&self, values: Vec<f64>, expected: usize) -> Result<Vec<f64>> {
        let problem = match values.len() {
            count if count != expected => format!("gave {count} numbers in place of {expected}"),
            _ if values.iter().all(|value| value.is_finite()) => return Ok(values),
            _ => "gave numbers that are not finite".to_owned(),
        };
        Err(Error::data(format!(
            "{} {problem}. Check its parameters, and the largest values of the table",
            self.family
        )))
    }
}
