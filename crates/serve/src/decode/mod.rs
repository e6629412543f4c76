//! Decodes the body of a request into rows, and refuses too many before any is predicted.

mod arrow;
pub mod json;

use bytes::Bytes;
use hyper::header::CONTENT_TYPE;
use hyper::{HeaderMap, StatusCode};
use tabmill_table::read::Payload;

use crate::error::{HttpError, HttpResult};
use crate::limits::TableLimits;

pub const ARROW_STREAM: &str = "application/vnd.apache.arrow.stream";
pub const ARROW_FILE: &str = "application/vnd.apache.arrow.file";

#[derive(Clone, Copy)]
pub enum MediaType {
    Json,
    Csv,
    Arrow,
}

impl MediaType {
    pub fn of(headers: &HeaderMap) -> HttpResult<Self> {
        let header = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let essence = header.and_then(|header| header.split(';').next()).unwrap_or_default();
        match essence.trim().to_ascii_lowercase().as_str() {
            "application/json" => Ok(Self::Json),
            "text/csv" => Ok(Self::Csv),
            ARROW_STREAM | ARROW_FILE => Ok(Self::Arrow),
            _ => Err(HttpError::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                format!(
                    "the Content-Type is absent or not supported. Give application/json, \
                     text/csv, {ARROW_STREAM} or {ARROW_FILE}"
                ),
            )),
        }
    }

    /// Tells without parsing, so a brace or a line break within a cell gives false.
    pub fn has_at_most_one_row(self, body: &[u8]) -> bool {
        match self {
            Self::Json => body.iter().filter(|&&byte| byte == b'{').nth(1).is_none(),
            Self::Csv => {
                let lines = body.split(|byte| b"\r\n".contains(byte));
                lines.filter(|line| !line.is_empty()).nth(2).is_none()
            }
            Self::Arrow => false,
        }
    }

    pub fn decode(self, body: &Bytes, limits: TableLimits) -> HttpResult<Payload> {
        if body.is_empty() {
            return Err(HttpError::bad_request("the body is empty. Send the rows to predict"));
        }
        match self {
            Self::Json => json::decode(body, limits).map(|cells| Payload::Cells(cells.into())),
            Self::Csv => check_csv(body, limits).map(|()| Payload::Csv(body.clone())),
            Self::Arrow => arrow::decode(body, limits),
        }
    }
}

/// Counts the records without parsing their cells.
fn check_csv(body: &[u8], limits: TableLimits) -> HttpResult<()> {
    let header = body.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    let delimiters = b",;\t|"
        .map(|delimiter| (header.iter().filter(|&&byte| byte == delimiter).count(), delimiter));
    let (_, delimiter) =
        delimiters.into_iter().max().filter(|most| most.0 > 0).unwrap_or((0, b','));
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(body);
    let mut record = csv::ByteRecord::new();
    let mut rows = 0;
    while let Ok(true) = reader.read_byte_record(&mut record) {
        limits.check_columns(record.len())?;
        limits.check_rows(rows)?;
        rows += 1;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn several_rows_are_never_taken_for_one() {
        for (media_type, one, several) in [
            (MediaType::Json, r#"[{"a": 1}]"#, r#"[{"a": 1}, {}]"#),
            (MediaType::Csv, "a,b\r\n1,2\r\n", "a,b\r\n1,2\r\n,"),
            (MediaType::Csv, "a\n1", "a\r1\r2"),
        ] {
            assert!(media_type.has_at_most_one_row(one.as_bytes()), "{one}");
            assert!(!media_type.has_at_most_one_row(several.as_bytes()), "{several}");
        }
    }
}
