use std::path::Path;

use serde_json::json;
use tabmill::internal::Guests;
use tabmill::internal::text::count;
use tabmill::{ColumnDrift, FitOptions, Model, PredictOptions, Result};

use crate::arguments::Check;
use crate::console::Console;
use crate::layout::grid;
use crate::paths::input;

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

pub fn run(flags: Check, console: &Console) -> Result<()> {
    if let Some(model) = &flags.model {
        return drift(model, &flags, console);
    }
    let mut options = FitOptions::default();
    (options.target, options.task, options.weight, options.group) =
        (flags.target, flags.task, flags.weight, flags.group);
    (options.order_by, options.query, options.event, options.drop) =
        (flags.order_by, flags.query, flags.event, flags.drop);
    (options.roles, options.read) =
        (flags.roles.role.into_iter().collect(), flags.read.over(options.read)?);
    (options.threads, options.seed) = (flags.threads, flags.seed.unwrap_or_default());
    (options.models, options.params, options.device) =
        (flags.models, flags.set.into_iter().collect(), flags.device);
    let found = tabmill::check(input(&flags.table), &options, &console.without_plans())?;
    let how = match options.models[..] {
        [] => "A small booster was trained".to_owned(),
        _ => format!("It was read with {}", found.models.join(", ")),
    };
    let verdict = match &found.signal {
        Some(own) if own.is_found() => {
            format!("There is signal. {how}, and {own}")
        }
        Some(own) => format!("No signal was found. {how}, and {own}"),
        None => "Nothing can be said of signal: the rows are too few, or their targets all alike"
            .to_owned(),
    };
    let lines = found.columns.iter().map(|own| vec![own.column.clone(), percent(own.strength)]);
    let head = (!found.columns.is_empty())
        .then(|| vec!["column".to_owned(), "accounts by itself for".to_owned()]);
    let text = format!(
        "{} task, {} looked at\n\n{verdict}.\n\n{}",
        found.task,
        count(found.rows as usize, "row"),
        grid(head.into_iter().chain(lines))
    );
    console.finish(&found.notes, &json!(found), &text)
}

fn drift(model: &Path, flags: &Check, console: &Console) -> Result<()> {
    let mut options = PredictOptions::default();
    (options.read, options.threads) = (flags.read.over(options.read)?, flags.threads);
    let found =
        Model::load_with(model, Guests::Unopened)?.check(input(&flags.table), &options, console)?;
    let head = [
        "column",
        "drifted",
        "stability index",
        "missing",
        "in training",
        "unseen",
        "out of range",
    ];
    let line = |own: &ColumnDrift| {
        let first = [
            own.column.clone(),
            if own.drifted { "yes" } else { "no" }.to_owned(),
            format!("{:.3}", own.stability_index),
        ];
        first
            .into_iter()
            .chain(
                [own.missing, own.missing_in_training, own.unseen, own.out_of_range].map(percent),
            )
            .collect()
    };
    let lines = [head.map(String::from).to_vec()].into_iter().chain(found.columns.iter().map(line));
    console.finish(
        &found.notes,
        &json!(found),
        &format!(
            "{}\nCompared {} with training.\n",
            grid(lines),
            count(found.rows as usize, "row")
        ),
    )
}
