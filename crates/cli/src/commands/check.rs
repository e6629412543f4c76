//! `tabmill check`: checks a table for signal and leaks, or for drift from a model's training data.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use tabmill::internal::ExternalModelPolicy;
use tabmill::internal::text::count;
use tabmill::{ColumnDrift, FitOptions, Model, PredictOptions, Result};

use crate::flags::{OptionFlag, OptionFlags, OptionSet};
use crate::output::console::Console;
use crate::output::text::grid;
use crate::paths::input;

/// The fit options that `check` takes, in the order of its help.
const OPTIONS: [&str; 16] = [
    "target",
    "models",
    "params",
    "device",
    "task",
    "weight",
    "group",
    "order_by",
    "independent_rows",
    "query",
    "event",
    "drop",
    "roles",
    "read",
    "threads",
    "seed",
];
/// The options that a check of drift takes too.
const DRIFT_OPTIONS: [&str; 2] = ["read", "threads"];
const DRIFT_EXIT_STATUS: u8 = 4;

#[derive(Args)]
pub struct CheckArgs {
    /// A file in any format that fit takes, or - for standard input
    table: PathBuf,
    #[command(flatten)]
    options: OptionFlags<CheckArgs>,
    /// A file saved by fit, to compare the table with its training rows
    #[arg(long, display_order = 1)]
    model: Option<PathBuf>,
    /// With --model, exit with status 4 if a column has drifted
    #[arg(long, requires = "model", display_order = 1)]
    strict: bool,
}

impl OptionSet for CheckArgs {
    fn flags() -> Vec<OptionFlag> {
        let adapt = |(index, name): (usize, &str)| {
            let mut flag = OptionFlag::named(name);
            // The order is doubled to leave room for --model after --target.
            let arg = flag.arg.display_order(2 * index);
            let arg = match name {
                "target" => arg
                    .help("The column that a model would predict; may be repeated")
                    .required_unless_present("model"),
                "models" => arg.help("Families or external models to use in place of a small booster; tabicl needs no training"),
                "roles" | "read" => arg,
                _ => arg.help("As for fit"),
            };
            flag.arg =
                if DRIFT_OPTIONS.contains(&name) { arg } else { arg.conflicts_with("model") };
            flag
        };
        OPTIONS.into_iter().enumerate().map(adapt).collect()
    }
}

fn percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}

/// Returns the exit status.
pub fn run(arguments: CheckArgs, console: &Console) -> Result<u8> {
    let options = arguments.options.apply(FitOptions::default())?;
    if let Some(model) = &arguments.model {
        let has_drifted = check_drift(model, &arguments.table, options, console)?;
        return Ok(if has_drifted && arguments.strict { DRIFT_EXIT_STATUS } else { 0 });
    }
    let check = tabmill::check(input(&arguments.table), &options, &console.for_checking())?;
    let method = match options.models[..] {
        [] => "A small booster was trained".to_owned(),
        _ => format!("It was read with {}", check.models.join(", ")),
    };
    let verdict = match &check.signal {
        Some(signal) if signal.is_found() => {
            format!("There is signal. {method}, and {signal}")
        }
        Some(signal) => format!("No signal was found. {method}, and {signal}"),
        None => "Signal cannot be measured: there are too few rows, or the target is constant"
            .to_owned(),
    };
    let rows = check
        .columns
        .iter()
        .map(|strength| vec![strength.column.clone(), percent(strength.strength)]);
    let header = (!check.columns.is_empty())
        .then(|| vec!["column".to_owned(), "accounts by itself for".to_owned()]);
    let text = format!(
        "{} task, {} looked at\n\n{verdict}.\n\n{}",
        check.task,
        count(check.rows as usize, "row"),
        grid(header.into_iter().chain(rows))
    );
    console.finish(&check.notes, &json!(check), &text).map(|()| 0)
}

/// Returns whether any column has drifted.
fn check_drift(model: &Path, table: &Path, given: FitOptions, console: &Console) -> Result<bool> {
    let mut options = PredictOptions::default();
    options.read = given.read;
    options.threads = given.threads;
    let drift = Model::load_with(model, ExternalModelPolicy::Skip)?.check(
        input(table),
        &options,
        console,
    )?;
    let header = [
        "column",
        "drifted",
        "stability index",
        "missing",
        "in training",
        "unseen",
        "out of range",
    ];
    let row = |column: &ColumnDrift| {
        let first = [
            column.column.clone(),
            if column.drifted { "yes" } else { "no" }.to_owned(),
            format!("{:.3}", column.stability_index),
        ];
        first
            .into_iter()
            .chain(
                [column.missing, column.missing_in_training, column.unseen, column.out_of_range]
                    .map(percent),
            )
            .collect()
    };
    let rows = [header.map(String::from).to_vec()].into_iter().chain(drift.columns.iter().map(row));
    console.finish(
        &drift.notes,
        &json!(drift),
        &format!("{}\nCompared {} with training.\n", grid(rows), count(drift.rows as usize, "row")),
    )?;
    Ok(drift.columns.iter().any(|column| column.drifted))
}
