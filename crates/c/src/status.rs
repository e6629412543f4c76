//! Status codes, the message of the last error, and the guard that every exported function runs in.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::sync::Once;

use tabmill::internal::catch_panic;
use tabmill::{Error, ErrorKind};

use crate::strings::c_string;

/// The outcome of a call. After any but `TABMILL_STATUS_OK`, `tabmill_last_error` has the message.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    /// The call succeeded.
    Ok = 0,
    /// A pointer is NULL where that is not allowed.
    NullPointer = 1,
    /// A string is not UTF-8.
    InvalidUtf8 = 2,
    /// A buffer is too short for the result.
    ShortBuffer = 3,
    /// Another argument is wrong, such as a malformed Arrow array.
    InvalidArgument = 4,
    /// A column is absent, or a cell does not suit its column.
    Data = 5,
    /// The model is absent, damaged, from a later version, or needs Python.
    ModelFile = 6,
    /// The operating system refused something.
    System = 7,
    /// A bug in tabmill.
    Internal = 8,
}

/// A status other than `Ok`, with its message.
pub(crate) struct Failure {
    status: Status,
    message: String,
}

pub(crate) type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    pub fn new(status: Status, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    /// Prefixes the message with the location of the failure.
    pub fn within(self, location: impl std::fmt::Display) -> Self {
        Self::new(self.status, format!("{location}: {}", self.message))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Data => Status::Data,
            ErrorKind::Parameter => Status::InvalidArgument,
            ErrorKind::ModelFile => Status::ModelFile,
            ErrorKind::System | ErrorKind::Device => Status::System,
            _ => Status::Internal,
        };
        Self::new(status, error.to_string())
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Runs `work`, and turns its failure or panic into a status and this thread's last error.
pub(crate) fn guard(work: impl FnOnce() -> Result<()>) -> Status {
    // A shared library has its own copy of Rust's runtime, so the host's hook stays as it is.
    static SILENCE_PANICS: Once = Once::new();
    if !cfg!(test) {
        SILENCE_PANICS.call_once(|| std::panic::set_hook(Box::new(|_| {})));
    }
    let Err(failure) = catch_panic(|| Ok(work())).unwrap_or_else(|error| Err(error.into())) else {
        return Status::Ok;
    };
    // A call from the destructor of a thread's own data may come after this storage is gone.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&failure.message)));
    failure.status
}

/// The message of the last call that failed on this thread, or "" if none has.
///
/// It is valid until another call fails on this thread, or the thread ends. Do not free it.
#[unsafe(no_mangle)]
pub extern "C" fn tabmill_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last_error() -> String {
        LAST_ERROR.with_borrow(|last| last.to_str().unwrap().to_owned())
    }

    #[test]
    fn a_panic_becomes_a_status_with_its_text() {
        assert_eq!(guard(|| panic!("index 7 is out")), Status::Internal);
        assert!(last_error().contains("index 7 is out"));
    }

    #[test]
    fn a_zero_byte_does_not_cut_a_message_short() {
        assert_eq!(guard(|| Err(Error::data("a\0b").into())), Status::Data);
        assert_eq!(last_error(), "a\u{fffd}b");
    }
}
