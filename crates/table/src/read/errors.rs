//! The errors for a file that a library cannot decode.

use tabmill_base::{Error, ErrorKind, Result, catch_panic};

/// Runs a library's decoder, and turns a panic on a damaged file into an error.
pub(super) fn catch_decoder_panic<T>(
    format: &str,
    decode: impl FnOnce() -> Result<T>,
) -> Result<T> {
    catch_panic(decode).map_err(|error| match error.kind() {
        ErrorKind::Internal => damaged(format, "it cannot be decoded"),
        _ => error,
    })
}

pub(super) fn damaged(format: &str, cause: impl std::fmt::Display) -> Error {
    Error::data(format!("the {format} file is damaged ({cause}). Write or copy it again"))
}
