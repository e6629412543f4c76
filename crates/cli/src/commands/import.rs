//! `tabmill import`: turns a model of LightGBM, XGBoost or CatBoost into a model file.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use tabmill::internal::text::{count, printable, quoted};
use tabmill::{Error, ImportOptions, Label, Result, import_model};

use crate::output::console::Console;
use crate::output::file::write;
use crate::paths::{check_output, is_dash, named_after};

#[derive(Args)]
pub struct ImportArgs {
    /// A model in LightGBM's text format, or in XGBoost's or CatBoost's JSON
    file: PathBuf,
    /// The file to write [default: the file's name with .tabmill, in this folder]
    #[arg(short, long, value_name = "MODEL")]
    output: Option<PathBuf>,
    /// The name of the target column. Repeat it for several [default: target]
    #[arg(long, value_name = "COLUMN")]
    target: Vec<String>,
    /// The class labels, in the library's order [default: the file's, or 0,1,...]
    #[arg(long, value_name = "A,B", allow_hyphen_values = true)]
    classes: Option<String>,
    /// A name for each feature, in the library's order [default: the file's, or x0,x1,...]
    #[arg(long, value_name = "A,B")]
    feature_names: Option<String>,
    /// The levels that a feature's codes 0,1,... stand for. Repeat it for several
    #[arg(long, value_name = "COLUMN=A,B")]
    categories: Vec<String>,
    /// The name of a ranking model's query column [default: query]
    #[arg(long, value_name = "COLUMN")]
    query: Option<String>,
    /// Keep only the first N rounds
    #[arg(long, value_name = "N")]
    rounds: Option<usize>,
    /// Make a regression that predicts the raw scores, whatever the objective
    #[arg(long)]
    raw: bool,
}

/// Items separated by commas; or a JSON array, whose items may hold commas.
fn list(text: &str) -> Vec<Label> {
    serde_json::from_str(text)
        .unwrap_or_else(|_| text.split(',').map(|item| Label::Text(item.to_owned())).collect())
}

impl ImportArgs {
    fn options(&self) -> Result<ImportOptions> {
        let mut options = ImportOptions::default();
        options.target.clone_from(&self.target);
        options.classes = self.classes.as_deref().map(list).unwrap_or_default();
        let names = self.feature_names.as_deref().map(list).unwrap_or_default();
        options.feature_names = names.iter().map(Label::to_string).collect();
        for given in &self.categories {
            let (column, levels) = given.split_once('=').ok_or_else(|| {
                let given = quoted(given);
                Error::parameter(format!("--categories has {given}. Give COLUMN=A,B"))
            })?;
            options.categories.insert(column.to_owned(), list(levels));
        }
        (options.query, options.rounds, options.raw) = (self.query.clone(), self.rounds, self.raw);
        Ok(options)
    }
}

pub fn run(arguments: &ImportArgs, console: &Console) -> Result<()> {
    let ImportArgs { file, output, .. } = arguments;
    let output = output.clone().unwrap_or_else(|| named_after(file, "tabmill"));
    if is_dash(&output) {
        return Err(Error::parameter(
            "a model cannot go to standard output. Give a file name to -o",
        ));
    }
    check_output(&output, [file])?;
    let model = import_model(file, &arguments.options()?)?;
    let bytes = model.to_bytes()?;
    write(&output, |out| out.write_all(&bytes))?;
    let mut json = model.to_json();
    json["output"] = json!(output.to_string_lossy());
    let text = format!(
        "A {}.\nIt has {} and the loss {}.\nSaved to {}\n",
        printable(&model.description()),
        count(model.rounds().unwrap_or(0), "round"),
        model.loss(),
        output.display()
    );
    console.finish(model.notes(), &json, &text)
}
