//! Whether a file writes a quote inside a cell as `\"`, as Spark and MySQL do, or as `""`.

use memchr::{memchr, memmem};

use super::DELIMITERS;
use super::rows::closing_quote;
use crate::read::options::Escape;

/// How much text after the first `\"` is examined.
const EXAMINED_BYTES: usize = 1 << 18;

/// Detects the escape style of `text`, which starts at a row, or `None` if nothing shows it.
/// Quotes do not pair up under the wrong style: a path such as `"C:\"` pairs up only under `""`.
pub(in crate::read) fn detect(text: &str, delimiter: Option<u8>) -> Option<Escape> {
    let bytes = text.as_bytes();
    let limit = memmem::find(bytes, b"\\\"")? + EXAMINED_BYTES;
    let line_end = bytes.get(limit..).and_then(|rest| memchr(b'\n', rest));
    let bytes = &bytes[..line_end.map_or(bytes.len(), |offset| limit + offset)];
    let doubled = stray_quotes(bytes, delimiter, false);
    let escaped = stray_quotes(bytes, delimiter, true);
    if escaped * 2 < doubled {
        Some(Escape::Backslash)
    } else {
        (escaped > doubled).then_some(Escape::Quote)
    }
}

/// Counts the quotes that neither open nor close a cell.
fn stray_quotes(bytes: &[u8], delimiter: Option<u8>, has_backslashes: bool) -> usize {
    let is_edge = |byte: Option<&u8>| {
        byte.is_none_or(|byte| {
            b"\r\n".contains(byte)
                || delimiter.map_or(DELIMITERS.contains(byte), |delimiter| delimiter == *byte)
        })
    };
    let is_text = |byte: &&u8| **byte != b' ' || delimiter == Some(b' ');
    let mut strays = 0;
    let mut offset = 0;
    while let Some(distance) = memchr(b'"', &bytes[offset..]) {
        let quote = offset + distance;
        offset = quote + 1;
        if !is_edge(bytes[..quote].iter().rfind(is_text)) {
            strays += usize::from(!(has_backslashes && bytes[quote - 1] == b'\\'));
            continue;
        }
        let Some((close, _)) = closing_quote(bytes, offset, has_backslashes) else {
            return strays + 1;
        };
        offset = close + 1;
        strays += usize::from(!is_edge(bytes[offset..].iter().find(is_text)));
    }
    strays
}
