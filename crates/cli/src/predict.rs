use std::io::Write;

use serde_json::json;
use tabmill::Result;
use tabmill::internal::Format;
use tabmill::internal::text::count;

use crate::arguments::Predict;
use crate::console::Console;
use crate::paths::{check_output, input, is_dash};

pub fn run(arguments: Predict, console: &Console) -> Result<()> {
    let Predict {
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
    (options.keep, options.times, options.rounds, options.leaves) = (keep, times, rounds, leaves);
    (options.interval, options.label_set, options.threshold) = (interval, label_set, threshold);
    options.reasons = reasons;
    let model = scoring.model()?;
    let mut batches = model.predict_batches(input(&scoring.table), &options, console)?;
    let mut rows = 0;
    let write = |out: &mut (dyn Write + Send)| batches.write(format, out).map(|all| rows = all);
    let Some(path) = output else {
        console.print(write)?;
        console.notes(batches.notes());
        return Ok(());
    };
    crate::output::write(&path, write)?;
    let json = json!({ "rows": rows, "output": path.to_string_lossy(), "notes": batches.notes() });
    let text = format!("Wrote {} to {}\n", count(rows, "row"), path.display());
    console.finish(batches.notes(), &json, &text)
}
