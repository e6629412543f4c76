//! `tabmill evaluate`: scores a model on a labelled table.

use clap::Args;
use serde_json::json;
use tabmill::internal::DEFAULT_RESAMPLES;
use tabmill::internal::text::{count, printable};
use tabmill::{Evaluation, Result};

use crate::flags::{EvaluationFlags, ScoringFlags};
use crate::output::console::Console;
use crate::output::text::grid;
use crate::paths::input;

#[derive(Args)]
pub struct EvaluateArgs {
    #[command(flatten)]
    scoring: ScoringFlags,
    /// A metric to print; may be repeated [default: the usual ones for the task]
    #[arg(long, value_name = "NAME")]
    metric: Vec<String>,
    /// A column of row weights [default: the one that training had, if it is there]
    #[arg(long, value_name = "COL")]
    weight: Option<String>,
    #[command(flatten)]
    evaluation: EvaluationFlags,
    /// The number of bootstrap resamples for the 95% intervals, or 0 for none
    #[arg(long, value_name = "N", default_value_t = DEFAULT_RESAMPLES)]
    resamples: usize,
}

pub fn run(arguments: &EvaluateArgs, console: &Console) -> Result<()> {
    let EvaluateArgs { scoring, metric, weight, evaluation: flags, resamples } = arguments;
    let model = scoring.model()?;
    let mut options = flags.apply(scoring.options()?)?;
    options.weight.clone_from(weight);
    options.resamples = Some(*resamples);
    let table = input(&scoring.table);
    let evaluation = match flags.other_model(&scoring.trust)? {
        Some(other) => model.compare(&other, table, metric, &options, console)?,
        None => model.evaluate_with(table, metric, &options, console)?,
    };
    console.finish(&evaluation.notes, &json!(evaluation), &text(&evaluation))
}

fn text(evaluation: &Evaluation) -> String {
    let mut text = grid(evaluation.score_rows());
    for (title, rows) in evaluation.tables() {
        text += &format!("\n{}\n{}", printable(&title), grid(rows));
    }
    let mut sentences = vec![format!("Scored on {}.", count(evaluation.rows, "row"))];
    sentences.extend(evaluation.conclusions());
    format!("{text}\n{}\n", sentences.join(" "))
}
