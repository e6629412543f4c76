use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The result of anything in tabmill that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an [`Error`], which decides the exit status and the Python exception.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A table cannot be read, or does not suit the job.
    Data,
    /// An option or parameter is unknown or out of range.
    Parameter,
    /// A model file is absent, damaged or from a later version.
    ModelFile,
    /// The requested device cannot be used.
    Device,
    /// The caller asked for the work to stop.
    Interrupted,
    /// The operating system refused something, such as a write to a full disk.
    System,
    /// A bug in tabmill.
    Internal,
}

/// A failure, with a message that says what went wrong and how to fix it.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// An error of your own, such as one for a loss to fail with.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

#[doc(hidden)]
impl Error {
    pub fn data(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Data, message)
    }

    pub fn parameter(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Parameter, message)
    }

    pub fn model_file(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::ModelFile, message)
    }

    pub fn interrupted() -> Self {
        Self::new(ErrorKind::Interrupted, "interrupted")
    }

    /// Unwinds to the nearest [`catch_panic`], for code that cannot return an error.
    pub fn unwind(self) -> ! {
        std::panic::resume_unwind(Box::new(self))
    }

    /// Prefixes the message with the location of the failure, such as a file name.
    pub fn within(self, location: impl fmt::Display) -> Self {
        match self.kind {
            ErrorKind::Interrupted => self,
            kind => Self::new(kind, format!("{location}: {}", self.message)),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Runs `work`, and turns a panic in it into an error, so that none crosses the public API.
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        if let Some(error) = panic.downcast_ref::<Error>() {
            return Err(error.clone());
        }
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let cause = text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no detail");
        let message =
            format!("internal error ({cause}). This is a bug in tabmill: please report it");
        Err(Error::new(ErrorKind::Internal, message))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_internal_error_with_its_text() {
        let error = catch_panic::<()>(|| panic!("index {} is out", 7)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Internal);
        assert!(error.to_string().contains("index 7 is out"));
    }
}
