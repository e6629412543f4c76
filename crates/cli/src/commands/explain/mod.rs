//! `tabmill explain`: feature importance, contributions and other explanations of a model.

mod summary;
mod tables;

use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use tabmill::internal::text::count;
use tabmill::internal::{Context, Format};
use tabmill::{Column, Input, Model, Note, PredictOptions, Result, Table};

use crate::flags::{ReadFlag, TrustFlag};
use crate::output::console::Console;
use crate::paths::{check_output, input, is_dash};

#[derive(Args)]
pub struct ExplainArgs {
    /// A file saved by fit
    model: PathBuf,
    /// The rows to explain
    table: Option<PathBuf>,
    /// The file to write, in any format that predict writes. With no table, the model's terms are
    /// written
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    trust: TrustFlag,
    /// Print the trees as indented text
    #[arg(long, conflicts_with_all = ["table", "output"])]
    trees: bool,
    /// List the rules that vote on each row of the table
    #[arg(long, requires = "table", conflicts_with_all = ["permutation", "dependence"])]
    rules: bool,
    /// Give the SHAP interaction values of a booster or forest: a line for each row and feature
    #[arg(long, requires = "table", conflicts_with_all = ["permutation", "dependence", "rules"])]
    interactions: bool,
    /// A column to copy to the output, in addition to identifiers; may be repeated
    #[arg(long, value_name = "COL", requires = "table", conflicts_with_all = ["permutation", "dependence", "rules"])]
    keep: Vec<String>,
    /// Show permutation importance: how much worse the score gets when each column is shuffled
    #[arg(long, requires = "table")]
    permutation: bool,
    /// The metric for --permutation [default: the leaderboard's]
    #[arg(long, value_name = "NAME", requires = "permutation")]
    metric: Option<String>,
    /// How many times to shuffle each column
    #[arg(long, value_name = "N", default_value_t = 5, requires = "permutation")]
    repeats: usize,
    /// Show partial dependence: the mean prediction over the table as this column is varied
    #[arg(long, value_name = "COL", requires = "table", conflicts_with = "permutation")]
    dependence: Option<String>,
    /// The maximum number of values for --dependence
    #[arg(long, value_name = "N", default_value_t = 20, requires = "dependence")]
    points: usize,
    /// As for predict
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    read: ReadFlag,
    /// As for predict
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
}

pub fn run(arguments: &ExplainArgs, console: &Console) -> Result<()> {
    let file = arguments.output.as_deref().filter(|path| !is_dash(path));
    let mut format =
        if console.json { Format::Json } else { Format::Csv { delimiter: b',', raw: false } };
    if let Some(file) = file {
        check_output(file, [&arguments.model].into_iter().chain(&arguments.table))?;
        format = Format::of(file, false)?;
    }
    let mut options = PredictOptions::default();
    options.read = arguments.read.read_options()?;
    options.strict = arguments.strict;
    options.threads = arguments.threads;
    options.keep.clone_from(&arguments.keep);
    options.interactions = arguments.interactions;
    let model = arguments.trust.load(&arguments.model)?;
    if arguments.trees {
        let text = model.dump()?;
        return console.finish(&[], &json!({ "trees": text }), &text);
    }
    let (columns, notes) = match (&arguments.table, &arguments.output) {
        (Some(table), _) => explain_table(&model, input(table), arguments, &options, console)?,
        (None, Some(_)) => (tables::terms(&model.terms()), Vec::new()),
        (None, None) => return summary::print(&model, console),
    };
    let table = Table::new(columns)?;
    let context = Context::new(arguments.threads, console)?;
    let rows = table.rows();
    let mut batches = std::iter::once(Ok(table.into()));
    let write =
        |out: &mut (dyn std::io::Write + Send)| format.write(&mut batches, out, &context).map(drop);
    let Some(file) = file else {
        console.notes(&notes);
        return console.print(write);
    };
    crate::output::file::write(file, write)?;
    let json = json!({ "rows": rows, "output": file.to_string_lossy(), "notes": notes });
    console.finish(&notes, &json, &format!("Wrote {} to {}\n", count(rows, "row"), file.display()))
}

/// Runs the kind of explanation that the flags ask for, and returns its columns and its notes.
fn explain_table(
    model: &Model,
    table: Input<'_>,
    arguments: &ExplainArgs,
    options: &PredictOptions,
    console: &Console,
) -> Result<(Vec<Column<'static>>, Vec<Note>)> {
    if arguments.permutation {
        let metric = arguments.metric.as_deref();
        let permutation =
            model.permutation_importance(table, metric, arguments.repeats, options, console)?;
        Ok((tables::permutation_importance(&permutation), permutation.notes))
    } else if let Some(column) = &arguments.dependence {
        let dependence =
            model.partial_dependence(table, column, arguments.points, options, console)?;
        Ok((tables::partial_dependence(model, &dependence), dependence.notes))
    } else if arguments.rules {
        let fired = model.rules(table, options, console)?;
        Ok((tables::fired_rules(model, &fired), fired.notes))
    } else {
        let explanation = model.explain_with(table, options, console)?;
        let layout =
            if options.interactions { tables::interactions } else { tables::contributions };
        Ok((layout(model, &explanation), explanation.notes))
    }
}
