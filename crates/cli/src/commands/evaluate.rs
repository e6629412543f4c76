//! `tabmill evaluate`: scores a model on a labelled table.

use clap::Args;
use serde_json::json;
use tabmill::Result;
use tabmill::internal::text::count;

use crate::flags::ScoringFlags;
use crate::output::console::Console;
use crate::output::text;
use crate::paths::input;

#[derive(Args)]
pub struct EvaluateArgs {
    #[command(flatten)]
    scoring: ScoringFlags,
    /// A metric to print; may be repeated [default: all that suit the task]
    #[arg(long, value_name = "NAME")]
    metric: Vec<String>,
    /// A column of row weights [default: the one that training had, if it is there]
    #[arg(long, value_name = "COL")]
    weight: Option<String>,
}

pub fn run(arguments: &EvaluateArgs, console: &Console) -> Result<()> {
    let EvaluateArgs { scoring, metric, weight } = arguments;
    let model = scoring.model()?;
    let mut options = scoring.options()?;
    options.weight.clone_from(weight);
    let evaluation = model.evaluate_with(input(&scoring.table), metric, &options, console)?;
    let text = format!(
        "{}\nScored on {}.\n",
        text::scores(&evaluation.scores),
        count(evaluation.rows, "row")
    );
    console.finish(&evaluation.notes, &json!(evaluation), &text)
}
