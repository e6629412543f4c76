//! `tabmill forecast`: writes the next steps of each series.

use std::path::PathBuf;

use clap::Args;
use tabmill::internal::Context;
use tabmill::{PredictOptions, Result};

use crate::flags::{ReadFlag, TrustFlag};
use crate::output::console::Console;
use crate::output::rows::RowsOutput;
use crate::paths::input;

#[derive(Args)]
pub struct ForecastArgs {
    /// A file saved by fit --horizon
    model: PathBuf,
    /// Newer history, and future rows with the features that are known in advance
    table: Option<PathBuf>,
    #[command(flatten)]
    output: RowsOutput,
    /// The probability that a value lies between lower and upper [default: 0.9]
    #[arg(long, value_name = "LEVEL")]
    interval: Option<f64>,
    #[command(flatten)]
    read: ReadFlag,
    /// How many threads to use [default: TABMILL_THREADS, or all cores]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    #[command(flatten)]
    trust: TrustFlag,
}

pub fn run(arguments: ForecastArgs, console: &Console) -> Result<()> {
    let ForecastArgs { model, table, output, interval, read, threads, trust } = arguments;
    let format = output.format(table.iter().chain([&model]), console)?;
    let mut options = PredictOptions::default();
    options.interval = interval;
    options.read = read.read_options()?;
    options.threads = threads;
    let forecast = trust.load(&model)?.forecast(table.as_deref().map(input), &options, console)?;
    let notes = forecast.notes.clone();
    let context = Context::new(threads, console)?;
    let rows = output.write(console, |out| forecast.write(format, out, &context))?;
    output.finish(rows, &notes, console)
}
