//! Exports a model as one SQL `SELECT` with the columns of `predict`. See docs/deployment/sql.md.

use indexmap::IndexSet;
use tabmill_base::text::quoted;
use tabmill_base::{Error, Result, catch_panic};
use tabmill_learn::onnx::messages::Graph;
use tabmill_learn::{Objective, Task};
use tabmill_sql::{Dialect, Scalar, Select, Values};
use tabmill_table::Role;

use crate::model::export::ExportOptions;
use crate::predict::predictions::{interval_names, response_names};
use crate::{Model, families};

/// The families whose graphs are small enough to be written term by term.
const SQL_FAMILIES: [&str; 6] = ["boost", "forest", "glm", "scorecard", "rulefit", "additive"];

/// What a query reads and gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SqlOptions {
    /// The database that runs the query.
    pub dialect: Dialect,
    /// The table or view with the rows, such as `orders` or `sales.orders`. A part that has a dot
    /// is given in double quotes.
    pub table: String,
    /// Columns to copy to the result, in addition to those with the role `id`.
    pub keep: Vec<String>,
    /// Leave out the columns with the role `id`, for a table that lacks them.
    pub no_ids: bool,
    /// For regression, the level of prediction intervals, such as 0.9.
    pub interval: Option<f64>,
}

impl SqlOptions {
    /// The options for a query of `table` with no further columns.
    pub fn new(dialect: Dialect, table: impl Into<String>) -> Self {
        Self { dialect, table: table.into(), keep: Vec::new(), no_ids: false, interval: None }
    }
}

impl Model {
    /// Writes one `SELECT` that gives the columns of [`Predictions::into_table`](crate::Predictions::into_table)
    /// for each row of a table.
    ///
    /// # Errors
    /// If the model reads free text, is a forecast, or has a family other than trees and the
    /// transparent ones. The error names each such part. Also if a name or the model's size is
    /// beyond what the database allows.
    pub fn to_sql(&self, options: &SqlOptions) -> Result<String> {
        catch_panic(|| {
            let mut select = Select::new(options.dialect, &options.table)?;
            self.check_fits_sql(options.dialect)?;
            let identifiers = self.identifiers().filter(|_| !options.no_ids);
            for name in IndexSet::<&String>::from_iter(identifiers.chain(&options.keep)) {
                let column = select.column(name)?;
                select.output(name, &column)?;
            }
            let graph = self
                .to_graph(&ExportOptions { interval: options.interval, with_utc_offsets: true })?;
            let inputs = self.sql_inputs(&mut select, &graph)?;
            let outputs = select.run(&graph, inputs)?;
            for (name, value) in self.sql_results(&mut select, &graph, &outputs) {
                select.output(&name, &value)?;
            }
            select.finish(&format!(
                "The predictions of the tabmill model {}, for {}",
                self.fingerprint(),
                options.dialect
            ))
        })
    }

    fn sql_inputs(&self, select: &mut Select, graph: &Graph) -> Result<Vec<Scalar>> {
        let (mut inputs, mut utc_offsets) = (Vec::new(), Vec::new());
        for (index, column) in self.schema().features().enumerate() {
            let (value, utc_offset) = select.feature(column, &self.encoder, index)?;
            inputs.push(value);
            utc_offsets.push((format!("{}_utc_offset", column.name), utc_offset));
        }
        for name in self.offset_columns() {
            inputs.push(select.offset(name, self.exposure().is_some())?);
        }
        // The graph's other inputs are the offsets from UTC of some times.
        let others = &graph.input[inputs.len()..];
        let is_input =
            |name: &str| others.iter().any(|input| input.name.trim_end_matches('_') == name);
        inputs.extend(
            utc_offsets.into_iter().filter(|(name, _)| is_input(name)).map(|(_, offset)| offset),
        );
        Ok(inputs)
    }

    /// The results of `predict` with their names, in its order.
    fn sql_results(
        &self,
        select: &mut Select,
        graph: &Graph,
        outputs: &[Values],
    ) -> Vec<(String, Scalar)> {
        let output = |name: &str| {
            // An output that has the name of an input ends in underscores.
            let position =
                graph.output.iter().position(|port| port.name.trim_end_matches('_') == name);
            position.map_or(&[][..], |position| &outputs[position])
        };
        let target = &self.manifest.target;
        let mut results = Vec::new();
        let mut add = |names: Vec<String>, values: &[Scalar]| {
            results.extend(names.into_iter().zip(values.iter().cloned()));
        };
        let (predictions, single) = (output("prediction"), || vec!["prediction".to_owned()]);
        match (target.task, &target.loss) {
            (Task::Binary | Task::Multiclass, _) => add(single(), predictions),
            (Task::Multilabel, _) => {
                add(
                    target.names.iter().map(|name| format!("prediction_{name}")).collect(),
                    predictions,
                );
            }
            (_, Objective::Quantile { .. }) => {
                add(single(), &predictions[target.point_output(0)..])
            }
            _ => {}
        }
        let responses =
            if target.task.has_probabilities() { output("probabilities") } else { predictions };
        add(response_names(target), responses);
        add(vec!["expected".to_owned()], output("expected"));
        let ends =
            output("lower").iter().zip(output("upper")).flat_map(|(lower, upper)| [lower, upper]);
        add(interval_names(target), &Vec::from_iter(ends.cloned()));
        if let Some(scale) = self.points() {
            let [origin, unit] = [scale.score_at_zero(), scale.score_per_point()]
                .map(|score| target.score_sign() * score);
            add(vec!["points".to_owned()], &[select.whole_units(&output("raw")[0], origin, unit)]);
        }
        results
    }

    /// Fails if the model has a part that is not written as SQL.
    fn check_fits_sql(&self, dialect: Dialect) -> Result<()> {
        if self.dependence().is_some_and(|dependence| dependence.horizon.is_some()) {
            return Err(Error::parameter(
                "SQL cannot hold the history of a forecast. Use tabmill forecast, or train without a horizon",
            ));
        }
        if let Some(class) =
            self.manifest.target.class_names.iter().find(|class| class.contains('\0'))
        {
            return Err(Error::parameter(format!(
                "{dialect} cannot name a column after the class {}. Rename it, and fit again",
                quoted(class)
            )));
        }
        let (mut parts, mut remedies) = (Vec::new(), Vec::new());
        let members = self.predictor.member_families();
        for family in families::nameable().chain([&tabmill_external::ESTIMATOR as _]) {
            let name = family.name();
            if !SQL_FAMILIES.contains(&name)
                && (name == self.manifest.family || members.contains(&name))
            {
                parts.push(format!("the family {name}"));
            }
        }
        remedies.extend(parts.first().map(|_| "--models boost,forest,glm,additive".to_owned()));
        for column in self.schema().features().filter(|column| column.role == Role::Text) {
            parts.push(format!("the free text of column {}", quoted(&column.name)));
            remedies.push(format!("--drop {}", quoted(&column.name)));
        }
        if parts.is_empty() {
            return Ok(());
        }
        Err(Error::parameter(format!(
            "SQL cannot hold {}. Fit again with {}, or use tabmill distill",
            parts.join(", or "),
            remedies.join(" ")
        )))
    }
}
