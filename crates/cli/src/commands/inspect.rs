//! `tabmill inspect`: shows what a model holds, or how a table would be read.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use tabmill::internal::text::{listed, printable};
use tabmill::internal::{ExternalModelPolicy, is_model_file};
use tabmill::{Error, FitOptions, Model, Result, describe};

use crate::flags::{OptionFlag, OptionFlags, OptionSet};
use crate::output::console::Console;
use crate::output::text;
use crate::paths::input;

#[derive(Args)]
pub struct InspectArgs {
    /// A model, a table, or - for a table on standard input
    #[arg(value_name = "MODEL|TABLE")]
    file: PathBuf,
    #[command(flatten)]
    options: OptionFlags<InspectArgs>,
}

impl OptionSet for InspectArgs {
    fn flags() -> Vec<OptionFlag> {
        ["roles", "read"].map(OptionFlag::named).into()
    }
}

pub fn run(arguments: InspectArgs, console: &Console) -> Result<()> {
    let InspectArgs { file, options } = arguments;
    if !is_model_file(&file) {
        let FitOptions { roles, read, .. } = options.apply(FitOptions::default())?;
        let table = describe(input(&file), &roles, &read, console)?;
        return console.finish(&table.notes, &json!(table), &text::table(&table));
    }
    if options.is_any_given() {
        return Err(Error::parameter(
            "a saved model's roles and read settings cannot be changed. \
            Give --role and --read only with a table",
        ));
    }
    let model = Model::load_with(&file, ExternalModelPolicy::Skip)?;
    // The model's stored notes are part of the result here, so they go to standard output.
    let mut lines =
        vec![("fingerprint", model.fingerprint().to_owned()), ("loss", model.loss().to_owned())];
    lines.extend((!model.classes().is_empty()).then(|| ("classes", listed(model.classes()))));
    lines.extend(model.weight().map(|column| ("weight", column.to_owned())));
    lines.extend(model.baseline().iter().map(|column| ("baseline", column.clone())));
    lines.extend(model.exposure().map(|column| ("exposure", column.to_owned())));
    lines.extend(
        model
            .monotone()
            .iter()
            .map(|(column, direction)| ("monotone", format!("{column}={direction}"))),
    );
    let json = model.to_json();
    let is_set =
        |(_, value): &(&String, &serde_json::Value)| !value.is_null() && **value != json!([]);
    let read_settings = json["read"].as_object().into_iter().flatten().filter(is_set);
    lines.extend(read_settings.map(|(key, value)| ("read", format!("{key}={value}"))));
    lines.extend(model.plan().iter().map(|placement| ("plan", placement.to_string())));
    lines.extend(model.leaderboard().iter().map(|entry| {
        let settings = entry.params.iter().map(|(name, value)| format!("{name}={value}"));
        let prefix =
            if model.leaderboard().len() > 1 { format!("{}: ", entry.name) } else { String::new() };
        ("parameters", prefix + &settings.collect::<Vec<_>>().join(" "))
    }));
    lines.extend(model.notes().iter().map(|note| ("note", note.message.clone())));
    let details: String =
        lines.iter().map(|(name, value)| format!("{name}: {}\n", printable(value))).collect();
    let text = [text::model(&model), text::schema(model.schema(), &Default::default()), details]
        .join("\n");
    console.finish(&[], &json, &text)
}
