//! `tabmill report`: writes a model's HTML report.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use tabmill::{PredictOptions, Result};

use crate::flags::{EvaluationFlags, ReadFlag, TrustFlag};
use crate::output::console::Console;
use crate::paths::{check_output, input, is_dash, named_after};

#[derive(Args)]
pub struct ReportArgs {
    /// A file saved by fit
    model: PathBuf,
    /// Rows for partial dependence, which are also scored if they have the target
    table: Option<PathBuf>,
    #[command(flatten)]
    trust: TrustFlag,
    /// The page to write [default: the model's name with .html, in this folder]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    read: ReadFlag,
    #[command(flatten)]
    evaluation: EvaluationFlags,
    /// As for predict
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
}

pub fn run(arguments: &ReportArgs, console: &Console) -> Result<()> {
    let ReportArgs { model, table, output, read, threads, trust, evaluation } = arguments;
    let output = output.clone().unwrap_or_else(|| named_after(model, "html"));
    if !is_dash(&output) {
        check_output(&output, [model].into_iter().chain(table).chain(&evaluation.compare))?;
    }
    let mut options = evaluation.apply(PredictOptions::default())?;
    options.read = read.read_options()?;
    options.threads = *threads;
    let other = evaluation.other_model(trust)?;
    let page = trust.load(model)?.report_beside(
        other.as_ref(),
        table.as_deref().map(input),
        &options,
        console,
    )?;
    if is_dash(&output) {
        return console.finish(&[], &json!({ "html": page }), &page);
    }
    crate::output::file::write(&output, |out| out.write_all(page.as_bytes()))?;
    console.finish(
        &[],
        &json!({ "output": output.to_string_lossy() }),
        &format!("Wrote {}\n", output.display()),
    )
}
