//! Lays out predictions as the table that `tabmill predict` writes.

use std::io;

use tabmill_base::text::quoted;
use tabmill_base::{Context, Error, Result};
use tabmill_learn::{Objective, Target, Task};
use tabmill_table::read::Batch;
use tabmill_table::write::Format;
use tabmill_table::{Coded, Column, Label, Origin, Table, Value};

use super::{ExtraOutputs, Predictions};
use crate::predict::reasons::Reasons;

const PREDICTION: &str = "prediction";

impl Predictions {
    /// The table that `tabmill predict` writes: identifiers and kept columns, `prediction`, and
    /// `p_<label>` for each class or the other outputs of the task.
    ///
    /// # Errors
    /// If a kept column has the name of a result column.
    pub fn into_table(self) -> Result<Table<'static>> {
        let labels = self.target.classes.clone();
        self.into_table_with_labels(labels)
    }

    /// Writes [`Self::into_table`], and returns the number of rows written.
    #[doc(hidden)]
    pub fn write(
        self,
        format: Format,
        out: &mut (dyn io::Write + Send),
        context: &Context<'_>,
    ) -> io::Result<usize> {
        let as_text = matches!(format, Format::Csv { .. });
        format.write(&mut std::iter::once(self.into_batch(as_text)), out, context)
    }

    /// The table as a batch for a writer. With `as_text`, each class is written exactly as it was
    /// in the training file.
    pub(crate) fn into_batch(mut self, as_text: bool) -> Result<Batch> {
        let names = self.target.class_names.iter().cloned().map(Label::Text);
        let labels = if as_text { names.collect() } else { self.target.classes.clone() };
        let originals = std::mem::take(&mut self.extras.originals);
        Ok(Batch { table: self.into_table_with_labels(labels)?, originals })
    }

    fn into_table_with_labels(self, labels: Vec<Label>) -> Result<Table<'static>> {
        let mut results = self.decision_columns(labels);
        results.extend(self.response_columns());
        results.extend(self.optional_columns());
        let is_result = |name: &str| results.iter().any(|result| result.name() == name);
        if let Some(clash) = self.extras.kept.iter().find(|kept| is_result(kept.name())) {
            let name = quoted(clash.name());
            return Err(Error::data(format!(
                "the kept column {name} has the name of a result. Rename it"
            )));
        }
        Table::new(self.extras.kept.into_iter().chain(results))
    }

    fn response(&self, index: usize) -> Vec<f64> {
        matrix_column(&self.responses, self.target.response_count(), index)
    }

    /// The predicted class, labels or central quantile. Empty if the responses are themselves the
    /// prediction.
    fn decision_columns(&self, labels: Vec<Label>) -> Vec<Column<'static>> {
        let target = &self.target;
        match (target.task, &target.loss) {
            (Task::Binary | Task::Multiclass, _) => {
                let codes: Vec<u32> = self
                    .responses
                    .chunks(target.response_count())
                    .map(|row| self.class(row).map_or(Coded::MISSING, |class| class as u32))
                    .collect();
                vec![Column::coded(PREDICTION, Coded::new(codes, labels, Origin::Typed))]
            }
            (Task::Multilabel, _) => {
                let decide = |probability: f64| match probability.is_nan() {
                    true => Value::Missing,
                    false => i64::from(probability > 0.5).into(),
                };
                let column = |(index, name): (usize, &String)| {
                    let decisions = self.response(index).into_iter().map(decide);
                    Column::values(format!("{PREDICTION}_{name}"), decisions)
                };
                target.names.iter().enumerate().map(column).collect()
            }
            (_, Objective::Quantile { .. }) => {
                vec![Column::numbers(PREDICTION, self.response(target.point_output(0)))]
            }
            _ => Vec::new(),
        }
    }

    fn response_columns(&self) -> Vec<Column<'static>> {
        let names = response_names(&self.target).into_iter().enumerate();
        names
            .map(|(index, name)| Column::numbers(name, self.response(index)))
            .chain(self.expected().map(|values| Column::numbers("expected", values)))
            .collect()
    }

    /// Prediction sets, intervals, points, reasons, survival probabilities and leaves.
    fn optional_columns(&self) -> Vec<Column<'static>> {
        let target = &self.target;
        let ExtraOutputs { times, trees, leaves, intervals, sets, reasons, .. } = &self.extras;
        let mut columns = Vec::new();
        if let Some(sets) = sets {
            for (class, name) in target.class_names.iter().enumerate() {
                let is_in_set = matrix_column(sets, target.response_count(), class);
                columns.push(Column::numbers(format!("in_{name}"), is_in_set));
            }
        }
        if let Some(intervals) = intervals {
            let width = 2 * target.names.len();
            for (index, name) in interval_names(target).into_iter().enumerate() {
                columns.push(Column::numbers(name, matrix_column(intervals, width, index)));
            }
        }
        columns.extend(self.points().map(|points| Column::numbers("points", points)));
        let Reasons { names, per_row, top } = reasons;
        for rank in 0..*per_row {
            let at_rank = matrix_column(top, *per_row, rank);
            let features =
                at_rank.iter().map(|reason| reason.map(|reason| &*names[reason.feature]));
            let contributions = Vec::from_iter(
                at_rank.iter().map(|reason| reason.map_or(f64::NAN, |reason| reason.contribution)),
            );
            columns.push(Column::values(format!("reason_{}", rank + 1), features));
            columns.push(Column::numbers(format!("effect_{}", rank + 1), contributions));
        }
        let survival = self.survival();
        for (index, time) in times.iter().enumerate() {
            if !times[..index].contains(time) {
                let probabilities = matrix_column(&survival, times.len(), index);
                columns.push(Column::numbers(format!("s_{time}"), probabilities));
            }
        }
        for tree in 0..*trees {
            let nodes = matrix_column(leaves, *trees, tree);
            columns.push(Column::numbers(format!("leaf_{tree}"), nodes));
        }
        columns
    }
}

/// Copies one column out of a row-major matrix.
fn matrix_column<T: Copy>(matrix: &[T], width: usize, column: usize) -> Vec<T> {
    matrix.iter().skip(column).step_by(width).copied().collect()
}

/// The column name of each response.
pub(crate) fn response_names(target: &Target) -> Vec<String> {
    let (prefix, names) = match (target.task, &target.loss) {
        (Task::Binary | Task::Multiclass, _) => ("p", target.class_names.clone()),
        (Task::Multilabel, _) => ("p", target.names.clone()),
        (_, Objective::Quantile { .. }) => ("q", target.output_names()),
        _ if target.response_count() > 1 => (PREDICTION, target.names.clone()),
        _ => return vec![PREDICTION.to_owned()],
    };
    names.iter().map(|name| format!("{prefix}_{name}")).collect()
}

/// The column names of the lower and upper end of each target's interval.
pub(crate) fn interval_names(target: &Target) -> Vec<String> {
    const ENDS: [&str; 2] = ["lower", "upper"];
    match &target.names[..] {
        [_] => ENDS.map(String::from).to_vec(),
        names => names.iter().flat_map(|name| ENDS.map(|end| format!("{end}_{name}"))).collect(),
    }
}
