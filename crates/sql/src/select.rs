//! A `SELECT` under construction: the columns that it reads, and those that it gives.

use tabmill_base::text::{grouped, printable, quoted};
use tabmill_base::{Error, Result};
use tabmill_onnx::DataType;
use tabmill_onnx::messages::Graph;
use tabmill_table::{ColumnSchema, Encoder, Role};

use crate::builder::{Builder, Scalar};
use crate::cells::{self, Cell, Feature, Time};
use crate::dialect::Dialect;
use crate::expressions::Expr;
use crate::graph::Values;
use crate::layers::Layout;
use crate::names;
use crate::statement::Statement;

/// SQLite and PostgreSQL take no longer statement.
const MAX_BYTES: usize = 1_000_000_000;

/// A query over one table. Every method that takes a name fails if the database cannot have it.
pub struct Select {
    builder: Builder,
    table: String,
    inputs: Vec<String>,
    outputs: Vec<(Expr, String)>,
}

impl Select {
    /// Starts a query of `table`, whose name may have a schema in front.
    pub fn new(dialect: Dialect, table: &str) -> Result<Self> {
        let table = names::table(dialect, table)?;
        Ok(Self { builder: Builder::new(dialect), table, inputs: Vec::new(), outputs: Vec::new() })
    }

    fn cell<'c>(&mut self, name: &'c str) -> Result<Cell<'c>> {
        self.inputs.push(name.to_owned());
        Cell::new(self.builder.dialect, name)
    }

    /// A column of the table, unchanged.
    pub fn column(&mut self, name: &str) -> Result<Scalar> {
        let cell = self.cell(name)?;
        Ok(Scalar::Expr(self.builder.expressions.source(cell.sql)))
    }

    /// The feature at `index` of `encoder` as an input of the graph, and for a time its own offset
    /// from UTC.
    pub fn feature(
        &mut self,
        column: &ColumnSchema,
        encoder: &Encoder,
        index: usize,
    ) -> Result<(Scalar, Scalar)> {
        let feature = Feature { cell: self.cell(&column.name)?, column, encoder, index };
        let builder = &mut self.builder;
        let value = match column.role {
            _ if column.was_empty() => f64::NAN.into(),
            _ if column.has_labels() => feature.level(builder),
            Role::Datetime => {
                let Time { seconds, own_offset } = feature.time(builder);
                return Ok((seconds, own_offset));
            }
            _ => feature.number(builder),
        };
        Ok((value, f64::NAN.into()))
    }

    /// A baseline or an exposure as an input of the graph.
    pub fn offset(&mut self, name: &str, is_exposure: bool) -> Result<Scalar> {
        let cell = self.cell(name)?;
        Ok(cells::offset(&mut self.builder, &cell, is_exposure))
    }

    /// The outputs of `graph`, in their order. Fails on an operator that has no translation.
    pub fn run(&mut self, graph: &Graph, inputs: Vec<Scalar>) -> Result<Vec<Values>> {
        self.builder.run(graph, inputs)
    }

    /// The integer that is nearest to `(value - origin) / unit`.
    pub fn whole_units(&mut self, value: &Scalar, origin: f64, unit: f64) -> Scalar {
        let builder = &mut self.builder;
        let distance = builder.subtract(value, &origin.into());
        let units = builder.divide(&distance, &unit.into());
        let raised = builder.add(&units, &0.5.into());
        let whole = builder.floor(&raised);
        builder.typed(&whole, DataType::Int64 as i64)
    }

    /// Appends a column to the result.
    pub fn output(&mut self, name: &str, value: &Scalar) -> Result<()> {
        if self.outputs.iter().any(|(_, taken)| taken == name) {
            return Err(Error::parameter(format!(
                "the kept column {} has the name of a result. Rename it",
                quoted(name)
            )));
        }
        self.outputs.push((self.builder.expr(value), name.to_owned()));
        Ok(())
    }

    /// The text of the query, after a line of `comment`. Fails beyond a limit of the database.
    pub fn finish(self, comment: &str) -> Result<String> {
        let Builder { dialect, mut expressions, lists } = self.builder;
        lists.finish(&mut expressions);
        names::check_distinct(dialect, self.inputs.iter().map(String::as_str))?;
        // The others give the columns of a result their names, however alike.
        if dialect == Dialect::Postgres {
            names::check_distinct(dialect, self.outputs.iter().map(|(_, name)| &**name))?;
        }
        let outputs = (self.outputs.iter())
            .map(|(expr, name)| Ok((*expr, names::identifier(dialect, name)?)))
            .collect::<Result<Vec<_>>>()?;
        let results = Vec::from_iter(outputs.iter().map(|&(expr, _)| expr));
        // Its planner counts the cost of the outermost expressions for a thousand rows.
        if dialect == Dialect::Postgres {
            results.iter().for_each(|&result| _ = expressions.column(result));
        }
        let layout = Layout::new(&expressions.list, &results);
        let max_columns = dialect.max_columns();
        let layers = layout.layers(&results, max_columns).filter(|_| results.len() <= max_columns);
        let layers = layers.ok_or_else(|| {
            Error::parameter(format!(
                "the model needs more than the {} columns that {dialect} allows in a SELECT. Fit it \
                 with --max-features, or export it for duckdb",
                grouped(max_columns)
            ))
        })?;
        let mut text = format!("-- {}\n", printable(comment));
        Statement {
            dialect,
            table: &self.table,
            layout: &layout,
            layers: &layers,
            outputs: &outputs,
        }
        .write(&mut text);
        if text.len() > MAX_BYTES {
            return Err(Error::parameter(
                "the query would be over 1 GB, which databases refuse. Use tabmill distill, or fit \
                 with --max-models 1",
            ));
        }
        Ok(text)
    }
}
