use serde_json::json;
use tabmill::{PredictOptions, Result};

use crate::arguments::Report;
use crate::console::Console;
use crate::paths::{check_output, input, is_dash};

pub fn run(
    Report { model, table, output, read, threads, trust }: &Report,
    console: &Console,
) -> Result<()> {
    let output = output.clone().unwrap_or_else(|| crate::output::named_after(model, "html"));
    if !is_dash(&output) {
        check_output(&output, [model].into_iter().chain(table))?;
    }
    let mut options = PredictOptions::default();
    (options.read, options.threads) = (read.over(options.read)?, *threads);
    let page = trust.load(model)?.report(table.as_deref().map(input), &options, console)?;
    if is_dash(&output) {
        return console.finish(&[], &json!({ "html": page }), &page);
    }
    crate::output::write(&output, |out| out.write_all(page.as_bytes()))?;
    console.finish(
        &[],
        &json!({ "output": output.to_string_lossy() }),
        &format!("Wrote {}\n", output.display()),
    )
}
