//! The paths among the arguments: `-` for a standard stream, default names, and output checks.

use std::path::{Path, PathBuf};

use tabmill::internal::file::check_writable;
use tabmill::{Error, Input, Result};

pub fn is_dash(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn input(path: &Path) -> Input<'_> {
    if is_dash(path) { Input::StandardInput } else { Input::File(path) }
}

/// Refuses, before any work, an output that cannot be written or would replace one of `inputs`.
pub fn check_output<'a>(
    output: &Path,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<()> {
    if let Ok(real) = output.canonicalize()
        && real.is_file()
        && inputs.into_iter().any(|input| input.canonicalize().is_ok_and(|input| input == real))
    {
        let name = output.display();
        return Err(Error::parameter(format!("{name} is also an input. Choose another output")));
    }
    check_writable(output)
}

/// A path in the current folder that has the file name of `model`, with another `extension`.
pub fn named_after(model: &Path, extension: &str) -> PathBuf {
    Path::new(model.file_name().unwrap_or("model".as_ref())).with_extension(extension)
}
