//! `tabmill distill`: trains one small booster to give a model's predictions.

use std::path::PathBuf;

use clap::Args;
use tabmill::{DistillOptions, Error, FitOptions, Result};

use crate::flags::{OptionFlag, OptionFlags, OptionSet, TrustFlag};
use crate::output::console::Console;
use crate::output::summary;
use crate::paths::{check_output, input, is_dash, named_after};
use crate::process::interrupt;

#[derive(Args)]
pub struct DistillArgs {
    /// A file saved by fit
    model: PathBuf,
    /// Rows like those that will be predicted, such as the training table; it needs no target
    table: PathBuf,
    /// Where to save the booster [default: the model's name with .distilled.tabmill, in this folder]
    #[arg(short, long, value_name = "MODEL")]
    output: Option<PathBuf>,
    /// The longest that predicting one row may take here, such as 20us
    #[arg(long, value_name = "TIME")]
    max_latency: Option<String>,
    #[command(flatten)]
    options: OptionFlags<DistillArgs>,
    #[command(flatten)]
    trust: TrustFlag,
}

impl OptionSet for DistillArgs {
    fn flags() -> Vec<OptionFlag> {
        ["params", "read", "threads", "seed"].map(OptionFlag::named).into()
    }
}

pub fn run(arguments: DistillArgs, console: &Console) -> Result<()> {
    let DistillArgs { model, table, output, max_latency, options, trust } = arguments;
    let output = output.unwrap_or_else(|| named_after(&model, "distilled.tabmill"));
    if is_dash(&output) {
        return Err(Error::parameter(
            "a model cannot go to standard output. Give a file name to -o",
        ));
    }
    check_output(&output, [&model, &table])?;
    let given = options.apply(FitOptions::default())?;
    let mut options = DistillOptions::default();
    options.max_latency = max_latency;
    (options.params, options.read) = (given.params, given.read);
    (options.threads, options.seed) = (given.threads, given.seed);

    let student = trust.load(&model)?.distill(input(&table), &options, console)?;
    interrupt::while_writing(|| student.save(&output))?;
    let mut json = student.to_json();
    json["output"] = output.to_string_lossy().into();
    let text = format!("{}Saved to {}\n", summary::text(&student, &table), output.display());
    console.finish(&summary::warnings(&student), &json, &text)
}
