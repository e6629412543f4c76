use serde_json::json;
use tabmill::Result;
use tabmill::internal::text::count;

use crate::arguments::Evaluate;
use crate::console::Console;
use crate::layout;
use crate::paths::input;

pub fn run(Evaluate { scoring, metric, weight }: &Evaluate, console: &Console) -> Result<()> {
    let model = scoring.model()?;
    let mut options = scoring.options()?;
    options.weight.clone_from(weight);
    let evaluation = model.evaluate_with(input(&scoring.table), metric, &options, console)?;
    let text = format!(
        "{}\nScored on {}.\n",
        layout::scores(&evaluation.scores),
        count(evaluation.rows, "row")
    );
    console.finish(&evaluation.notes, &json!(evaluation), &text)
}
