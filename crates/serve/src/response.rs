//! Builds responses.

use std::fmt::Write;

use bytes::Bytes;
use http_body_util::Full;
use hyper::StatusCode;
use hyper::header::{
    CONTENT_TYPE, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use serde_json::{Value as Json, json};
use tabmill::{Model, Note};

use crate::error::HttpError;

pub type Response = hyper::Response<Full<Bytes>>;

pub const JSON: &str = "application/json";
pub const FINGERPRINT_HEADER: &str = "tabmill-fingerprint";
pub const NOTE_COUNT_HEADER: &str = "tabmill-note-count";
pub const NOTES_HEADER: &str = "tabmill-notes";
/// By default nginx refuses an answer with over 4 kB of headers.
const MAX_NOTES_BYTES: usize = 3000;

pub fn with_body(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

pub fn from_json(json: &Json) -> Response {
    with_body(JSON, format!("{json}\n"))
}

pub fn from_error(HttpError { status, message }: HttpError) -> Response {
    let mut response = from_json(&json!({ "error": message }));
    *response.status_mut() = status;
    response.headers_mut().extend(match status {
        StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
        StatusCode::TOO_MANY_REQUESTS => Some((RETRY_AFTER, 1.into())),
        _ => None,
    });
    response
}

/// Adds the headers that say which model answered, and what it noted.
pub fn with_notes(mut response: Response, model: &Model, notes: &[Note]) -> Response {
    let headers = response.headers_mut();
    if let Ok(fingerprint) = model.fingerprint().parse() {
        headers.insert(FINGERPRINT_HEADER, fingerprint);
    }
    headers.insert(NOTE_COUNT_HEADER, notes.len().into());
    if !notes.is_empty()
        && let Ok(notes) = notes_header(notes).parse()
    {
        headers.insert(NOTES_HEADER, notes);
    }
    response
}

/// A JSON array of as many of the first notes as fit.
fn notes_header(notes: &[Note]) -> String {
    let mut bytes = 0;
    let fits = |note: &String| {
        bytes += note.len() + 1;
        bytes <= MAX_NOTES_BYTES
    };
    let items = notes.iter().map(|note| to_ascii(&json!(note).to_string())).take_while(fits);
    format!("[{}]", items.collect::<Vec<_>>().join(","))
}

/// Escapes what a header cannot hold. In compact JSON such characters are only inside strings.
fn to_ascii(json: &str) -> String {
    let mut ascii = String::new();
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => ascii.push(byte.into()),
            _ => _ = write!(ascii, "\\u{unit:04x}"),
        }
    }
    ascii
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_header_holds_any_text_and_stays_short() {
        let notes = vec![Note::new("unseen_levels", "Zürich 🙂\r\n\u{7f}\"\\"); 100];
        let header = notes_header(&notes);
        assert!(HeaderValue::from_str(&header).is_ok_and(|value| value.to_str().is_ok()));
        assert!(header.len() <= MAX_NOTES_BYTES + 1);
        let parsed: Vec<Note> = serde_json::from_str(&header).unwrap();
        assert!(parsed.len() > 10 && notes.starts_with(&parsed));
    }
}
