//! `tabmill export`: writes a model as ONNX or SQL.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use tabmill::internal::ExternalModelPolicy;
use tabmill::{Error, ExportOptions, Model, Note, Result, SqlOptions};

use crate::output::console::Console;
use crate::output::file::write;
use crate::paths::{check_output, is_dash, named_after};

/// A database needs seconds and gigabytes to plan a query of this size.
const LARGE_QUERY_BYTES: usize = 20_000_000;

#[derive(Args)]
pub struct ExportArgs {
    /// A file saved by fit
    model: PathBuf,
    /// The file to write; SQL may go to - [default: the model's name with .onnx or .sql, in this
    /// folder]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Add lower and upper: a prediction interval with this coverage, such as 0.9
    #[arg(long, value_name = "LEVEL")]
    interval: Option<f64>,
    /// Write SQL for this database: duckdb, postgres or sqlite
    #[arg(long, value_name = "NAME", help_heading = "SQL")]
    dialect: Option<String>,
    /// The table or view whose rows are predicted, such as orders or sales.orders
    #[arg(long, value_name = "NAME", help_heading = "SQL")]
    table: Option<String>,
    /// A column to copy to the result; may be repeated
    #[arg(long, value_name = "COL", help_heading = "SQL")]
    keep: Vec<String>,
    /// Do not copy the identifier columns of training, for a table that lacks them
    #[arg(long, help_heading = "SQL")]
    no_ids: bool,
}

fn has_extension(path: Option<&Path>, extension: &str) -> bool {
    path.and_then(Path::extension).is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

impl ExportArgs {
    /// The options for SQL, or `None` for ONNX.
    fn sql_options(&self) -> Result<Option<SqlOptions>> {
        let output = self.output.as_deref();
        let has_sql_flag = self.table.is_some() || !self.keep.is_empty() || self.no_ids;
        if has_extension(output, "onnx") && (has_sql_flag || self.dialect.is_some()) {
            return Err(Error::parameter(
                "--dialect, --table, --keep and --no-ids are for SQL, and the output ends in .onnx. \
                 Leave them out, or write a .sql file",
            ));
        }
        let dialect = match &self.dialect {
            Some(name) => name.parse()?,
            None if has_sql_flag || has_extension(output, "sql") => {
                return Err(Error::parameter(
                    "SQL differs between databases. Give --dialect duckdb, postgres or sqlite",
                ));
            }
            None => return Ok(None),
        };
        let table = self.table.as_ref().ok_or_else(|| {
            Error::parameter("the query needs a table to read. Give its name to --table")
        })?;
        let mut options = SqlOptions::new(dialect, table);
        options.keep.clone_from(&self.keep);
        options.no_ids = self.no_ids;
        options.interval = self.interval;
        Ok(Some(options))
    }
}

fn size_note(bytes: usize) -> Option<Note> {
    let message = format!(
        "the query has {} MB, which the database must parse for every run. For a smaller one, use \
         tabmill distill, or fit with --models boost",
        bytes / 1_000_000
    );
    (bytes > LARGE_QUERY_BYTES).then(|| Note::new("large_query", message))
}

pub fn run(arguments: &ExportArgs, console: &Console) -> Result<()> {
    let sql_options = arguments.sql_options()?;
    let extension = if sql_options.is_some() { "sql" } else { "onnx" };
    let output =
        arguments.output.clone().unwrap_or_else(|| named_after(&arguments.model, extension));
    if !is_dash(&output) {
        check_output(&output, [&arguments.model])?;
    } else if sql_options.is_none() {
        return Err(Error::parameter("ONNX cannot go to standard output. Give a file name to -o"));
    } else if console.json {
        return Err(Error::parameter(
            "SQL and --json cannot share standard output. Give a file name to -o",
        ));
    }
    let model = Model::load_with(&arguments.model, ExternalModelPolicy::Skip)?;
    let bytes = match &sql_options {
        Some(options) => model.to_sql(options)?.into_bytes(),
        None => {
            let mut options = ExportOptions::default();
            options.interval = arguments.interval;
            model.to_onnx_with(&options)?
        }
    };
    let notes = Vec::from_iter(sql_options.and_then(|_| size_note(bytes.len())));
    if is_dash(&output) {
        console.notes(&notes);
        return console.print(|out| out.write_all(&bytes));
    }
    write(&output, |out| out.write_all(&bytes))?;
    console.finish(
        &notes,
        &json!({ "output": output.to_string_lossy() }),
        &format!("Wrote {}\n", output.display()),
    )
}
