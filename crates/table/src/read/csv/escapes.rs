//! Whether a file writes a quote inside a cell as `\"`, as Spark and MySQL do, or as `""`.

use memchr::{memchr, memmem};

use super::header::DELIMITERS;
use super::rows::closing_quote;
use crate::read::options::Escape;

/// How far the text is judged beyond its first `\"`.
const JUDGED_BYTES: usize = 1 << 18;

/// What `text`, which starts at a row, shows. Under the wrong rule its quotes do not pair up, while
/// a path such as `"C:\"` pairs up only under the usual one.
pub(in crate::read) fn detect(text: &str, delimiter: Option<u8>) -> Option<Escape> {
    let bytes = text.as_bytes();
    let reach = memmem::find(bytes, b"\\\"")? + JUDGED_BYTES;
    let line_end = bytes.get(reach..).and_then(|rest| memchr(b'\n', rest));
    let bytes = &bytes[..line_end.map_or(bytes.len(), |offset| reach + offset)];
    let [doubled, escaped] = [false, true].map(|escapes| stray_quotes(bytes, delimiter, escapes));
    if escaped * 2 < doubled {
        Some(Escape::Backslash)
    } else {
        (escaped > doubled).then_some(Escape::Quote)
    }
}

/// How many quotes neither open nor close a cell.
fn stray_quotes(bytes: &[u8], delimiter: Option<u8>, has_backslashes: bool) -> usize {
    let is_edge = |byte: Option<&u8>| {
        byte.is_none_or(|byte| {
            b"\r\n".contains(byte) || delimiter.map_or(DELIMITERS.contains(byte), |d| d == *byte)
        })
    };
    let is_text = |byte: &&u8| **byte != b' ' || delimiter == Some(b' ');
    let mut strays = 0;
    let mut at = 0;
    while let Some(offset) = memchr(b'"', &bytes[at..]) {
        let quote = at + offset;
        at = quote + 1;
        if !is_edge(bytes[..quote].iter().rfind(is_text)) {
            strays += usize::from(!(has_backslashes && bytes[quote - 1] == b'\\'));
            continue;
        }
        let Some((close, _)) = closing_quote(bytes, at, has_backslashes) else { return strays + 1 };
        at = close + 1;
        strays += usize::from(!is_edge(bytes[at..].iter().find(is_text)));
    }
    strays
}
