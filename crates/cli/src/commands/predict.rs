//! `tabmill predict`: writes a model's predictions for a table.

use clap::Args;
use tabmill::Result;

use crate::flags::ScoringFlags;
use crate::output::console::Console;
use crate::output::rows::RowsOutput;
use crate::paths::input;

#[derive(Args)]
pub struct PredictArgs {
    #[command(flatten)]
    scoring: ScoringFlags,
    #[command(flatten)]
    output: RowsOutput,
    /// A column to copy to the output; may be repeated
    #[arg(long, value_name = "COL")]
    keep: Vec<String>,
    /// Add lower and upper: a prediction interval with this coverage, such as 0.9
    #[arg(long, value_name = "LEVEL")]
    interval: Option<f64>,
    /// Add in_<label> for each class: a prediction set that holds the true class with this
    /// probability, such as 0.9
    #[arg(long, value_name = "LEVEL")]
    label_set: Option<f64>,
    /// Add up to N columns that push each row furthest towards the positive class, or its
    /// prediction away from the average, each with its effect
    #[arg(long, value_name = "N")]
    reasons: Option<usize>,
    /// The probability threshold for predicting the positive class [default: the model's]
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
    } = arguments;
    let format = output.format([&scoring.model, &scoring.table], console)?;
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
    let rows = output.write(console, |out| batches.write(format, out))?;
    output.finish(rows, batches.notes(), console)
}
