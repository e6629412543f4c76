//! `tabmill predict`: writes a model's predictions for a table.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use tabmill::Result;
use tabmill::internal::Format;
use tabmill::internal::text::count;

use crate::flags::ScoringFlags;
use crate::output::console::Console;
use crate::paths::{check_output, input, is_dash};

#[derive(Args)]
pub struct PredictArgs {
    #[command(flatten)]
    scoring: ScoringFlags,
    /// A .csv, .tsv, .parquet, .arrow or .jsonl file to write [default: CSV on standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// A column to repeat beside the predictions; may be repeated
    #[arg(long, value_name = "COL")]
    keep: Vec<String>,
    /// Add lower and upper, between which a new observation lies with this probability, such as 0.9
    #[arg(long, value_name = "LEVEL")]
    interval: Option<f64>,
    /// Add in_<label> for each class: a set that holds the true one with this probability, such as
    /// 0.9
    #[arg(long, value_name = "LEVEL")]
    label_set: Option<f64>,
    /// Add the N columns that move each row's score the most, each with its effect
    #[arg(long, value_name = "N")]
    reasons: Option<usize>,
    /// Of two classes, give the positive one from this probability [default: the model's]
    #[arg(long, value_name = "P")]
    threshold: Option<f64>,
    /// For survival, times at which to add the survival probability, such as 30,90
    #[arg(long, value_name = "TIMES", value_delimiter = ',')]
    times: Vec<f64>,
    /// Use only the first rounds of a booster
    #[arg(long, value_name = "N")]
    rounds: Option<usize>,
    /// Add the leaf that the row reaches in each tree
    #[arg(long)]
    leaves: bool,
    /// Write CSV text as it is, even if a spreadsheet would run it as a formula
    #[arg(long)]
    no_escape: bool,
}

pub fn run(arguments: PredictArgs, console: &Console) -> Result<()> {
    let PredictArgs {
        scoring,
        output,
        keep,
        interval,
        label_set,
        threshold,
        reasons,
        times,
        rounds,
        leaves,
        no_escape: raw,
    } = arguments;
    let output = output.filter(|path| !is_dash(path));
    let mut format = if console.json { Format::Json } else { Format::Csv { delimiter: b',', raw } };
    if let Some(path) = &output {
        check_output(path, [&scoring.model, &scoring.table])?;
        format = Format::of(path, raw)?;
    }
    let mut options = scoring.options()?;
    options.keep = keep;
    options.times = times;
    options.rounds = rounds;
    options.leaves = leaves;
    options.interval = interval;
    options.label_set = label_set;
    options.threshold = threshold;
    options.reasons = reasons;
    let model = scoring.model()?;
    let mut batches = model.predict_batches(input(&scoring.table), &options, console)?;
    let mut rows = 0;
    let write =
        |out: &mut (dyn Write + Send)| batches.write(format, out).map(|written| rows = written);
    let Some(path) = output else {
        console.print(write)?;
        console.notes(batches.notes());
        return Ok(());
    };
    crate::output::file::write(&path, write)?;
    let json = json!({ "rows": rows, "output": path.to_string_lossy(), "notes": batches.notes() });
    let text = format!("Wrote {} to {}\n", count(rows, "row"), path.display());
    console.finish(batches.notes(), &json, &text)
}
