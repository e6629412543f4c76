//! `tabmill export`: writes a model as ONNX.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use tabmill::internal::ExternalModelPolicy;
use tabmill::{Error, Model, Result};

use crate::output::console::Console;
use crate::output::file::write;
use crate::paths::{check_output, is_dash, named_after};

#[derive(Args)]
pub struct ExportArgs {
    /// A file saved by fit
    model: PathBuf,
    /// The file to write [default: the model's name with .onnx, in this folder]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(arguments: &ExportArgs, console: &Console) -> Result<()> {
    let ExportArgs { model, output } = arguments;
    let output = output.clone().unwrap_or_else(|| named_after(model, "onnx"));
    if is_dash(&output) {
        return Err(Error::parameter("ONNX cannot go to standard output. Give a file name to -o"));
    }
    check_output(&output, [model])?;
    let bytes = Model::load_with(model, ExternalModelPolicy::Skip)?.to_onnx()?;
    write(&output, |out| out.write_all(&bytes))?;
    console.finish(
        &[],
        &json!({ "output": output.to_string_lossy() }),
        &format!("Wrote {}\n", output.display()),
    )
}
