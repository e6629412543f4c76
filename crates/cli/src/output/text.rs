//! Formats results as plain text.

use std::collections::BTreeMap;

use tabmill::internal::parse::iso_time;
use tabmill::internal::text::{count, grouped, number, printable};
use tabmill::{ColumnSchema, Description, Model, Role, Schema};
use unicode_width::UnicodeWidthStr;

/// Pads rows of cells into aligned columns.
pub fn grid(lines: impl IntoIterator<Item = Vec<String>>) -> String {
    let lines: Vec<Vec<String>> =
        lines.into_iter().map(|line| line.iter().map(|cell| printable(cell)).collect()).collect();
    let columns = lines.iter().map(Vec::len).max().unwrap_or(0);
    let widest = |column: usize| {
        lines.iter().filter_map(|line| line.get(column)).map(|cell| cell.width()).max()
    };
    let widths: Vec<usize> = (0..columns).filter_map(widest).collect();
    let render = |line: &Vec<String>| {
        let cells = line
            .iter()
            .zip(&widths)
            .map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.width()));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    lines.iter().map(render).collect()
}

/// The model's description, its leaderboard, and how it was scored.
pub fn model(model: &Model) -> String {
    let mut text = format!("{}\n", printable(&model.description()));
    if !model.leaderboard().is_empty() {
        text += &format!("\n{}", grid(model.leaderboard_rows()));
    }
    if let Some(process) = model.process() {
        text +=
            &format!("\nkernel: {}\n", printable(process["kernel"].as_str().unwrap_or_default()));
        for name in ["noise", "log_marginal_likelihood"] {
            text.extend(
                process[name]
                    .as_f64()
                    .map(|value| format!("{}: {}\n", name.replace('_', " "), number(Some(value)))),
            );
        }
    }
    format!("{text}\n{}\n", printable(&model.validation_summary()))
}

/// A file's format and dialect, and how each of its columns is read.
pub fn table(table: &Description) -> String {
    let dialect = table.dialect.iter().map(|(key, value)| format!("{key}={value}"));
    let format = table.format.iter().cloned().chain(dialect).collect::<Vec<_>>().join(" ");
    let rows = count(table.rows, "row");
    let columns = count(table.schema.columns.len(), "column");
    format!(
        "{}\n{rows}, {columns}\n\n{}",
        printable(&format),
        schema(&table.schema, &table.read_as)
    )
}

pub fn schema(schema: &Schema, read_as: &BTreeMap<String, String>) -> String {
    let line = |column: &ColumnSchema| {
        let missing = column.summary.as_ref().map(|summary| grouped(summary.missing as usize));
        vec![
            column.name.clone(),
            column.role.to_string(),
            missing.unwrap_or_default(),
            values(column),
            (read_as.get(&column.name).cloned())
                .or_else(|| column.metadata.as_ref().map(ToString::to_string))
                .unwrap_or_default(),
        ]
    };
    // Only a file has notations, and only a model has metadata.
    let last = match schema.columns.iter().any(|column| column.metadata.is_some()) {
        true => "metadata",
        false if read_as.is_empty() => "",
        false => "read with",
    };
    let header = ["column", "role", "missing", "values", last].map(String::from).to_vec();
    grid([header].into_iter().chain(schema.columns.iter().map(line)))
}

fn values(column: &ColumnSchema) -> String {
    const SHOWN_LEVELS: usize = 4;
    let range = column.summary.as_ref().and_then(|summary| Some([summary.min?, summary.max?]));
    match (column.role, range) {
        _ if column.has_labels() => {
            let shown = column
                .labels()
                .iter()
                .take(SHOWN_LEVELS)
                .map(|level| level.chars().take(20).collect());
            let more = (column.labels().len() > SHOWN_LEVELS).then(|| "...".to_owned());
            format!(
                "{}: {}",
                count(
                    column.labels().len(),
                    if column.order.is_empty() { "level" } else { "ordered level" }
                ),
                shown.chain(more).collect::<Vec<_>>().join(", ")
            )
        }
        (Role::Datetime, Some(range)) => {
            range.map(|end| iso_time(end).unwrap_or_default()).join(" to ")
        }
        (_, Some([0.0, 1.0])) if column.is_boolean => "no (0) or yes (1)".to_owned(),
        (_, Some(range)) => range.map(|end| number(Some(end))).join(" to "),
        _ => String::new(),
    }
}
