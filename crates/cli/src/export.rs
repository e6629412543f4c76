use serde_json::json;
use tabmill::internal::Guests;
use tabmill::{Error, Model, Result};

use crate::arguments::Export;
use crate::console::Console;
use crate::output::{named_after, write};
use crate::paths::{check_output, is_dash};

pub fn run(Export { model, output }: &Export, console: &Console) -> Result<()> {
    let output = output.clone().unwrap_or_else(|| named_after(model, "onnx"));
    if is_dash(&output) {
        return Err(Error::parameter("ONNX cannot go to standard output. Give a file name to -o"));
    }
    check_output(&output, [model])?;
    let bytes = Model::load_with(model, Guests::Unopened)?.to_onnx()?;
    write(&output, |out| out.write_all(&bytes))?;
    console.finish(
        &[],
        &json!({ "output": output.to_string_lossy() }),
        &format!("Wrote {}\n", output.display()),
    )
}
