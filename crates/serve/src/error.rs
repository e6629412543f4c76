//! Why a request was refused.

use hyper::StatusCode;
use tabmill::{Error, ErrorKind};

pub type HttpResult<T> = Result<T, HttpError>;

/// A status, with a message that says what went wrong and how to fix it.
#[derive(Debug)]
pub struct HttpError {
    pub status: StatusCode,
    pub message: String,
}

impl HttpError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn too_large(message: impl Into<String>) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    }

    pub fn busy(cause: &str) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, format!("{cause}. Try again in a moment"))
    }
}

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Data | ErrorKind::Parameter => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}
