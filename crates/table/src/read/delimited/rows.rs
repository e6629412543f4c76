//! Delimited text as rows of cells.

use std::borrow::Cow;

use memchr::{memchr, memchr2};

/// The error for a quote that is never closed, so that its cell would take in the lines below.
#[derive(Debug)]
pub(in crate::read) struct OpenQuote;

/// How cells are separated and quoted.
#[derive(Clone, Copy)]
pub(in crate::read) struct Syntax {
    pub delimiter: u8,
    /// Whether `\"` is a quote inside a cell, and `\\` a backslash.
    pub has_backslashes: bool,
}

/// The cells of one row.
pub(in crate::read) struct Row<'t> {
    /// The byte offset of the row in its text.
    pub start: usize,
    pub cells: Vec<Cow<'t, str>>,
}

impl Row<'_> {
    pub fn is_empty(&self) -> bool {
        is_empty(&self.cells)
    }

    /// The number of cells that are not empty.
    pub fn filled_count(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

/// Splits text into rows of cells. Spaces around a cell, or inside its quotes, are trimmed.
pub(in crate::read) struct Rows<'t> {
    text: &'t str,
    delimiter: u8,
    has_backslashes: bool,
    /// The byte offset of the next row.
    pub offset: usize,
}

impl<'t> Rows<'t> {
    pub fn new(text: &'t str, offset: usize, syntax: Syntax) -> Self {
        Self { text, delimiter: syntax.delimiter, has_backslashes: syntax.has_backslashes, offset }
    }

    /// Replaces `cells` by those of the next row, if there is one. A blank line has one cell.
    #[inline]
    pub fn next(&mut self, cells: &mut Vec<Cow<'t, str>>) -> Result<bool, OpenQuote> {
        let bytes = self.text.as_bytes();
        cells.clear();
        let mut start = self.offset;
        if start >= bytes.len() {
            return Ok(false);
        }
        loop {
            #[cfg(target_arch = "x86_64")]
            while let Some(length) = plain_cell_length(&bytes[start..], self.delimiter) {
                cells.push(self.text[start..start + length].into());
                start += length + 1;
            }
            while bytes.get(start) == Some(&b' ') && self.delimiter != b' ' {
                start += 1;
            }
            let end = if bytes.get(start) == Some(&b'"') {
                self.quoted(start + 1, cells)?
            } else {
                let end = cell_end(bytes, start, self.delimiter);
                cells.push(trimmed(&self.text[start..end]).into());
                end
            };
            if bytes.get(end) != Some(&self.delimiter) {
                self.offset = after_line_end(bytes, end).min(bytes.len());
                if self.has_backslashes {
                    unescape_unquoted(cells);
                }
                return Ok(true);
            }
            start = end + 1;
        }
    }

    fn quoted(&self, start: usize, cells: &mut Vec<Cow<'t, str>>) -> Result<usize, OpenQuote> {
        let bytes = self.text.as_bytes();
        let (close, has_escapes) =
            closing_quote(bytes, start, self.has_backslashes).ok_or(OpenQuote)?;
        let end = cell_end(bytes, close + 1, self.delimiter);
        let inside = &self.text[start..close];
        let after = &self.text[close + 1..end];
        if !has_escapes && trimmed(after).is_empty() {
            cells.push(trimmed(inside).into());
        } else if trimmed(after).is_empty() || !inside.contains(['\n', '\r']) {
            cells.push(trimmed(&(self.without_escapes(inside) + after)).to_owned().into());
        } else {
            return Err(OpenQuote);
        }
        Ok(end)
    }

    /// The cells of the next row with their outer spaces, or for a quoted cell those inside its quotes.
    pub fn untrimmed(self) -> Vec<Cow<'t, str>> {
        let bytes = self.text.as_bytes();
        let mut cells = Vec::new();
        let mut start = self.offset;
        loop {
            let is_padding = |&&byte: &&u8| byte == b' ' && self.delimiter != b' ';
            let first = start + bytes[start..].iter().take_while(is_padding).count();
            let quote = (bytes.get(first) == Some(&b'"'))
                .then(|| closing_quote(bytes, first + 1, self.has_backslashes))
                .flatten();
            let end = cell_end(bytes, quote.map_or(first, |(close, _)| close + 1), self.delimiter);
            cells.push(match quote {
                Some((close, true)) => self.without_escapes(&self.text[first + 1..close]).into(),
                Some((close, false)) => self.text[first + 1..close].into(),
                None => self.text[start..end].into(),
            });
            if bytes.get(end) != Some(&self.delimiter) {
                return cells;
            }
            start = end + 1;
        }
    }

    fn without_escapes(&self, inside: &str) -> String {
        if self.has_backslashes { unescaped(inside) } else { inside.replace("\"\"", "\"") }
    }

    /// Iterates over the remaining rows, and stops at an unclosed quote.
    pub fn all(mut self) -> impl Iterator<Item = Row<'t>> {
        std::iter::from_fn(move || {
            let start = self.offset;
            let mut cells = Vec::new();
            self.next(&mut cells).ok()?.then_some(Row { start, cells })
        })
    }
}

pub(in crate::read) fn is_empty(cells: &[Cow<'_, str>]) -> bool {
    cells.iter().all(|cell| cell.is_empty())
}

#[inline(always)]
fn trimmed(cell: &str) -> &str {
    match cell.as_bytes() {
        [] | [b'!'..=b'~'] | [b'!'..=b'~', .., b'!'..=b'~'] => cell,
        // Fixed-width exports pad with zero bytes, and DOS ends a file with Ctrl-Z.
        _ => cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\0' | '\x1a')),
    }
}

/// The length of the cell that `bytes` start with, if it is short, is followed by another, and has
/// nothing to unquote or trim.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
#[allow(unsafe_code)]
fn plain_cell_length(bytes: &[u8], delimiter: u8) -> Option<usize> {
    use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_cmplt_epi8, _mm_movemask_epi8};

    use bytemuck::cast;
    let chunk = cast(*bytes.first_chunk::<16>()?);
    // SAFETY: every x86-64 processor has SSE2.
    let [delimiters, spaces, specials] = unsafe {
        let equal = |byte: u8| _mm_movemask_epi8(_mm_cmpeq_epi8(chunk, cast([byte; 16])));
        // The comparison is signed, so this also finds every byte beyond ASCII.
        let specials = _mm_movemask_epi8(_mm_cmplt_epi8(chunk, cast([b'"' + 1; 16])));
        [equal(delimiter), equal(b' '), specials]
    };
    let cell = (delimiters - 1) & !delimiters;
    let inner_spaces = spaces & (cell >> 1) & !1;
    (delimiters != 0 && specials & cell & !inner_spaces == 0)
        .then(|| delimiters.trailing_zeros() as usize)
}

/// The offset of the next delimiter or line end, or else of the end of `bytes`. Cells are too short
/// for `memchr` to pay off, so this compares eight bytes at a time in a `u64`.
#[inline(always)]
fn cell_end(bytes: &[u8], mut offset: usize, delimiter: u8) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    while let Some(&word) = bytes[offset..].first_chunk() {
        // A matching byte becomes 0, and so is the first to borrow when 1 is subtracted from each.
        let equal = |byte: u8| {
            let difference = u64::from_le_bytes(word) ^ (ONES * u64::from(byte));
            difference.wrapping_sub(ONES) & !difference & (ONES << 7)
        };
        match equal(delimiter) | equal(b'\n') | equal(b'\r') {
            0 => offset += 8,
            found => return offset + found.trailing_zeros() as usize / 8,
        }
    }
    offset
        + bytes[offset..]
            .iter()
            .take_while(|byte| ![delimiter, b'\n', b'\r'].contains(byte))
            .count()
}

#[inline]
fn after_line_end(bytes: &[u8], end: usize) -> usize {
    end + 1 + usize::from(bytes[end..].starts_with(b"\r\n"))
}

/// The offset of the quote that closes a cell, and whether the cell contains any escape.
#[inline]
pub(super) fn closing_quote(
    bytes: &[u8],
    start: usize,
    has_backslashes: bool,
) -> Option<(usize, bool)> {
    let mut offset = start;
    loop {
        let rest = bytes.get(offset..)?;
        let mark =
            offset + if has_backslashes { memchr2(b'"', b'\\', rest) } else { memchr(b'"', rest) }?;
        if bytes[mark] == b'"' && bytes.get(mark + 1) != Some(&b'"') {
            return Some((mark, offset > start));
        }
        offset = mark + 2;
    }
}

/// Unescapes the unquoted cells. Quoted cells with an escape are `Cow::Owned`, and already done.
#[inline(never)]
fn unescape_unquoted(cells: &mut [Cow<'_, str>]) {
    for cell in cells {
        if matches!(cell, Cow::Borrowed(text) if text.contains("\\\"")) {
            *cell = unescaped(cell).into();
        }
    }
}

/// Resolves `\"`, `\\` and `""`. Any other backslash is literal, as in an unescaped Windows path.
fn unescaped(cell: &str) -> String {
    let mut text = String::with_capacity(cell.len());
    let mut chars = cell.chars().peekable();
    while let Some(c) = chars.next() {
        let escaped = chars.next_if(|&next| matches!((c, next), ('\\', '"' | '\\') | ('"', '"')));
        text.push(escaped.unwrap_or(c));
    }
    text
}

/// The end of the first row that extends `length` bytes past `start`, which is the start of a row.
/// It looks only at quotes and line ends, and so is much faster than [`Rows`].
pub(in crate::read) fn row_end(
    bytes: &[u8],
    start: usize,
    length: usize,
    syntax: Option<Syntax>,
) -> Option<usize> {
    let mut outside = start;
    loop {
        let from = outside.max(start + length);
        let end = from + memchr2(b'\n', b'\r', bytes.get(from..)?)?;
        while let Some(Syntax { delimiter, has_backslashes }) = syntax
            && let Some(offset) = bytes.get(outside..end).and_then(|rest| memchr(b'"', rest))
        {
            let quote = outside + offset;
            let before = bytes[start..quote].iter().rfind(|&&b| b != b' ' || delimiter == b' ');
            let opens = before.is_none_or(|byte| [delimiter, b'\n', b'\r'].contains(byte));
            outside =
                1 + if opens { closing_quote(bytes, quote + 1, has_backslashes)?.0 } else { quote };
        }
        if outside <= end {
            return Some(after_line_end(bytes, end));
        }
    }
}

#[cfg(test)]
mod tests {
    use tabmill_base::random::{Purpose, Stream};

    use super::*;

    const COMMAS: Syntax = Syntax { delimiter: b',', has_backslashes: false };

    fn random_texts(parts: &'static [&str]) -> impl Iterator<Item = String> {
        let random = Stream::new(1, Purpose::ValueSample);
        let part = move |draw| parts[(random.unit(draw) * parts.len() as f64) as usize];
        (0..3000).map(move |text| (0..30).map(|place| part(text * 30 + place)).collect())
    }

    #[test]
    fn rows_are_those_of_the_csv_library() {
        let parts =
            &["a", "é", "long cell of text", ",", ",", "\n", "\r\n", "\r", ",\"x,\n\"\"y\","];
        for text in random_texts(parts) {
            let mut builder = csv::ReaderBuilder::new();
            let reference = builder.has_headers(false).flexible(true).from_reader(text.as_bytes());
            let expected: Vec<Vec<String>> =
                reference.into_deserialize().map(Result::unwrap).collect();
            let rows = Rows::new(&text, 0, COMMAS).all().map(|row| row.cells);
            assert_eq!(rows.filter(|cells| cells[..] != [""]).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn row_end_agrees_with_the_full_parser() {
        let parts = &["a", "bc", " ", ",", ",", "\n", "\r\n", "\"", "\"\"", "\\"];
        for (text, has_backslashes) in random_texts(parts).zip([false, true].into_iter().cycle()) {
            let syntax = Syntax { has_backslashes, ..COMMAS };
            let starts: Vec<usize> =
                Rows::new(&text, 0, syntax).all().map(|row| row.start).collect();
            for length in 0..starts.last().copied().unwrap_or(0) {
                let expected = starts.iter().copied().find(|&start| start > length);
                assert_eq!(row_end(text.as_bytes(), 0, length, Some(syntax)), expected, "{text:?}");
            }
        }
    }

    #[test]
    fn a_quote_may_follow_spaces() {
        let rows: Vec<_> = Rows::new("1, \"a, b\" ,5\" disk", 0, COMMAS).all().collect();
        assert_eq!(rows[0].cells, ["1", "a, b", "5\" disk"]);
    }
}
