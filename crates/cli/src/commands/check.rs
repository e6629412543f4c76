//! `tabmill check`: checks a table for signal and leaks, or for drift from a model's training data.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use tabmill::Task;
use tabmill::internal::Guests;
use tabmill::internal::text::count;
use tabmill::{ColumnDrift, FitOptions, Model, PredictOptions, Result};

use crate::flags::{Read, Roles, setting};
use crate::output::console::Console;
use crate::output::text::grid;
use crate::paths::input;

#[derive(Args)]
pub struct CheckArgs {
    /// A file in any format that fit takes, or - for standard input
    table: PathBuf,
    /// The column that a model would predict; may be repeated
    #[arg(long, value_name = "COL", required_unless_present = "model")]
    target: Vec<String>,
    /// A file saved by fit, to compare the table with its training rows
    #[arg(long, conflicts_with_all = ["target", "task", "weight", "group", "order_by", "query", "event", "drop", "role", "seed", "models", "set", "device"])]
    model: Option<PathBuf>,
    /// Families or guests to use in place of a small booster; tabicl needs no training
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    models: Vec<String>,
    /// As for fit
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting)]
    set: Vec<(String, serde_json::Value)>,
    /// As for fit
    #[arg(long)]
    device: Option<String>,
    /// As for fit
    #[arg(long)]
    task: Option<Task>,
    /// As for fit
    #[arg(long, value_name = "COL")]
    weight: Option<String>,
    /// As for fit
    #[arg(long, value_name = "COL")]
    group: Option<String>,
    /// As for fit
    #[arg(long, value_name = "COL")]
    order_by: Option<String>,
    /// As for fit
    #[arg(long, value_name = "COL")]
    query: Option<String>,
    /// As for fit
    #[arg(long, value_name = "COL")]
    event: Option<String>,
    /// As for fit
    #[arg(long, value_name = "COL")]
    drop: Vec<String>,
    #[command(flatten)]
    roles: Roles,
    #[command(flatten)]
    read: Read,
    /// As for fit
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// As for fit
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

fn percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}

pub fn run(flags: CheckArgs, console: &Console) -> Result<()> {
    if let Some(model) = &flags.model {
        return drift(model, &flags, console);
    }
    let mut options = FitOptions::default();
    options.target = flags.target;
    options.task = flags.task;
    options.weight = flags.weight;
    options.group = flags.group;
    options.order_by = flags.order_by;
    options.query = flags.query;
    options.event = flags.event;
    options.drop = flags.drop;
    options.roles = flags.roles.role.into_iter().collect();
    options.read = flags.read.over(options.read)?;
    options.threads = flags.threads;
    options.seed = flags.seed.unwrap_or_default();
    options.models = flags.models;
    options.params = flags.set.into_iter().collect();
    options.device = flags.device;
    let check = tabmill::check(input(&flags.table), &options, &console.without_plans())?;
    let method = match options.models[..] {
        [] => "A small booster was trained".to_owned(),
        _ => format!("It was read with {}", check.models.join(", ")),
    };
    let verdict = match &check.signal {
        Some(signal) if signal.is_found() => {
            format!("There is signal. {method}, and {signal}")
        }
        Some(signal) => format!("No signal was found. {method}, and {signal}"),
        None => "Nothing can be said of signal: the rows are too few, or their targets all alike"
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
    console.finish(&check.notes, &json!(check), &text)
}

fn drift(model: &Path, flags: &CheckArgs, console: &Console) -> Result<()> {
    let mut options = PredictOptions::default();
    options.read = flags.read.over(options.read)?;
    options.threads = flags.threads;
    let drift =
        Model::load_with(model, Guests::Skip)?.check(input(&flags.table), &options, console)?;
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
    )
}
