//! A loaded model, with the columns that it takes and gives.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tabmill::{
    ColumnSchema, Input, Label, Model, PredictOptions, Result, Role, Silent, Task, Value,
};
use tabmill_table::read::{CellColumn, Cells, Payload};

use crate::limits::{Limits, TableLimits};

/// About what it takes to wake a worker and be woken by it.
const QUICK_ROW_TIME: Duration = Duration::from_micros(100);

/// The type of a column's cells.
#[derive(Clone, Copy, PartialEq)]
pub enum CellType {
    Bool,
    Integer,
    Float,
    Text,
}

impl CellType {
    pub fn of_input(column: &ColumnSchema) -> Self {
        let is_number = column.role == Role::Numeric && !column.has_labels();
        if is_number { Self::Float } else { Self::Text }
    }
}

pub struct ServedModel {
    pub model: Model,
    /// The columns that every request needs: the features, and any baseline or exposure.
    pub inputs: Vec<ColumnSchema>,
    /// The columns of an answer without options or identifiers.
    pub outputs: Vec<String>,
    /// Whether any row takes so little time that it needs no worker.
    pub is_quick: bool,
}

impl ServedModel {
    /// Fails unless the model can predict.
    pub fn new(model: Model, may_hold_pickle: bool) -> Result<Self> {
        let offsets = model.baseline().iter().map(String::as_str).chain(model.exposure());
        let offsets = offsets.map(|name| ColumnSchema::numeric(name.to_owned()));
        let inputs = model.schema().features().cloned().chain(offsets).collect();
        let mut served = Self { model, inputs, outputs: Vec::new(), is_quick: false };
        served.outputs = served.output_names(PredictOptions::default())?;
        // The time of a text depends on its length, and that of a pickle on anything.
        let has_text = served.inputs.iter().any(|column| column.role == Role::Text);
        served.is_quick = served.warm_up() && !has_text && !may_hold_pickle;
        Ok(served)
    }

    /// Predicts a row of missing values, and returns whether that was quick. Trees are rearranged
    /// for single rows on first use, which no request should wait for.
    fn warm_up(&self) -> bool {
        let row = vec![Value::Missing; self.inputs.len()];
        let mut responses = vec![0.0; self.model.response_count()];
        (0..3).any(|_| {
            let started = Instant::now();
            self.model.predict_row(&row, &mut responses).is_ok()
                && started.elapsed() < QUICK_ROW_TIME
        })
    }

    /// The columns of an answer with `options`. Fails if the model cannot give them.
    pub fn output_names(&self, mut options: PredictOptions) -> Result<Vec<String>> {
        options.threads = Some(1);
        let payload = self.empty_table(&options);
        let predictions = self.model.predict_with(Input::Payload(&payload), &options, &Silent)?;
        Ok(predictions.into_table()?.columns().iter().map(|column| column.name().into()).collect())
    }

    /// The type of a result, which must not depend on the values in one answer.
    pub fn output_type(&self, name: &str) -> CellType {
        let classes = self.model.classes();
        let all = |is_match: fn(&Label) -> bool| classes.iter().all(is_match);
        match name.split('_').next().unwrap_or_default() {
            "prediction" if self.model.task() == Task::Multilabel => CellType::Integer,
            "prediction" if classes.is_empty() => CellType::Float,
            "prediction" if all(|class| matches!(class, Label::Bool(_))) => CellType::Bool,
            "prediction" if all(|class| matches!(class, Label::Int(_))) => CellType::Integer,
            "prediction" if all(|class| class.text().is_none()) => CellType::Float,
            "prediction" | "reason" => CellType::Text,
            "in" => CellType::Bool,
            "points" => CellType::Integer,
            _ => CellType::Float,
        }
    }

    /// The columns that an answer repeats if the request has them.
    pub fn identifiers(&self) -> impl Iterator<Item = &str> {
        let columns = self.model.schema().columns.iter();
        columns.filter(|column| column.role == Role::Id).map(|column| &*column.name)
    }

    pub fn table_limits(&self, limits: Limits) -> TableLimits {
        TableLimits { limits, model_width: self.inputs.len() + self.outputs.len() }
    }

    /// Gives the model's columns to an empty JSON array, which cannot name any.
    pub fn name_empty_table(&self, payload: &mut Payload, options: &PredictOptions) {
        if matches!(payload, Payload::Cells(cells) if cells.rows == 0) {
            *payload = self.empty_table(options);
        }
    }

    fn empty_table(&self, options: &PredictOptions) -> Payload {
        let mut names: Vec<_> = self.inputs.iter().map(|column| column.name.clone()).collect();
        for name in &options.keep {
            if !names.contains(name) {
                names.push(name.clone());
            }
        }
        let columns = vec![CellColumn::default(); names.len()];
        Payload::Cells(Arc::new(Cells { rows: 0, names, columns }))
    }
}
