//! Decodes a text file into batches of UTF-8, each cut into pieces of whole rows.

use std::ops::Range;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use memchr::{memchr, memchr_iter};
use tabmill_base::text::grouped;
use tabmill_base::{Context, Error, Result};

use super::bytes::{Stream, read_block};
use super::delimited::{Rows, Syntax, detect_escape, row_end};
use super::limits::MAX_LINE_BYTES;
use super::memory;
use super::options::Escape;

const SAMPLE_BYTES: Range<usize> = 1 << 18..1 << 22;
const MIN_BATCH_BYTES: usize = 1 << 16;
/// A piece and its parsed cells should fit in one core's private cache.
const PIECE_BYTES: usize = 1 << 18;

pub(super) struct TextReader {
    stream: Stream,
    block: Vec<u8>,
    decoder: Decoder,
    /// One decoded block. The decoder touches all the spare capacity of its output, so it does not
    /// write straight into the much larger `buffer`.
    decoded: String,
    /// `None` until a `\"` in the text decides it.
    pub escape: Option<Escape>,
    has_ended: bool,
    buffer: String,
    /// The length of the prefix of `buffer` that has been returned already.
    consumed: usize,
    bytes_before: usize,
    /// The number of line ends that were decoded. They are counted while in the cache.
    lines: usize,
    has_backslash: bool,
}

/// A batch of whole rows.
pub(super) struct TextBatch<'t> {
    pub text: &'t str,
    pub pieces: Vec<Range<usize>>,
    pub is_last: bool,
    /// Where `text` starts in the whole decoded file.
    pub bytes_before: usize,
    lines_before: usize,
    has_backslashes: bool,
}

impl<'t> TextBatch<'t> {
    /// Wraps the sample from the start of a file.
    pub fn from_sample(text: &'t str, has_backslashes: bool) -> Self {
        let pieces = Vec::new();
        Self { text, pieces, is_last: false, bytes_before: 0, lines_before: 0, has_backslashes }
    }

    /// The delimited rows that lie in `span`.
    pub fn rows(&self, span: Range<usize>, delimiter: u8) -> Rows<'t> {
        let syntax = Syntax { delimiter, has_backslashes: self.has_backslashes };
        Rows::new(&self.text[..span.end], span.start, syntax)
    }

    /// The file's line number, from 1, for the byte at `offset`.
    pub fn line(&self, offset: usize) -> usize {
        self.lines_before + line_ends(&self.text[..offset]) + 1
    }

    /// The lines of one piece that are not blank, each with its offset.
    pub fn piece_lines(&self, piece: Range<usize>) -> impl Iterator<Item = (usize, &str)> {
        let lines = self.text[piece].split(['\n', '\r']).map(str::trim);
        let offset = |line: &str| line.as_ptr() as usize - self.text.as_ptr() as usize;
        lines.filter(|line| !line.is_empty()).map(move |line| (offset(line), line))
    }
}

/// Counts the line ends of any style in `text`.
pub(super) fn line_ends(text: &str) -> usize {
    let bytes = text.as_bytes();
    let lone_returns =
        memchr_iter(b'\r', bytes).filter(|&offset| bytes.get(offset + 1) != Some(&b'\n'));
    memchr_iter(b'\n', bytes).count() + lone_returns.count()
}

/// The encoding of a file that has no byte-order mark.
pub(super) fn named_encoding(name: Option<&str>) -> &'static Encoding {
    name.and_then(|name| Encoding::for_label(name.as_bytes())).unwrap_or(UTF_8)
}

impl TextReader {
    /// A byte-order mark decides the encoding, else `encoding`, else it is UTF-8.
    pub fn new(stream: Stream, encoding: Option<&str>) -> Self {
        Self {
            stream,
            block: Vec::new(),
            decoder: named_encoding(encoding).new_decoder(),
            decoded: String::new(),
            escape: None,
            has_ended: false,
            buffer: String::new(),
            consumed: 0,
            bytes_before: 0,
            lines: 0,
            has_backslash: false,
        }
    }

    /// The encoding of what has been read.
    pub fn encoding(&self) -> &'static str {
        self.decoder.encoding().name()
    }

    /// Returns the start of the file, with at least `lines` lines unless they are very long, and
    /// whether that is the whole file.
    pub fn sample(&mut self, lines: usize, context: &Context<'_>) -> Result<(&str, bool)> {
        let mut bytes = SAMPLE_BYTES.start;
        loop {
            self.fill(bytes, context)?;
            let found = line_ends(&self.buffer);
            if self.has_ended || found >= lines || (found > 2 && bytes >= SAMPLE_BYTES.end) {
                return Ok((&self.buffer, self.has_ended));
            }
            if bytes > MAX_LINE_BYTES * (found + 1) {
                return Err(self.too_long(self.buffer.len()));
            }
            bytes += bytes.min(MAX_LINE_BYTES / 4);
        }
    }

    /// Skips the first `bytes` of the decoded text.
    pub fn skip(&mut self, bytes: usize, context: &Context<'_>) -> Result<()> {
        self.fill(bytes, context)?;
        self.consumed = self.buffer.floor_char_boundary(bytes);
        Ok(())
    }

    /// The next batch, of about `bytes`. With a `delimiter`, a line may end inside a quoted cell.
    /// The last batch has at least one whole piece, so that it holds all of a table's footer.
    pub fn next(
        &mut self,
        bytes: usize,
        delimiter: Option<u8>,
        context: &Context<'_>,
    ) -> Result<TextBatch<'_>> {
        self.bytes_before += self.consumed;
        self.buffer.drain(..self.consumed);
        let lines_before = self.line(0) - 1;
        let bytes = bytes.max(MIN_BATCH_BYTES);
        let piece_bytes = PIECE_BYTES.min(bytes / 4);
        let mut limit = bytes;
        let mut pieces = Vec::new();
        let mut start = 0;
        let is_last = loop {
            self.fill(limit, context)?;
            if self.escape.is_none() && self.has_backslash && delimiter.is_some() {
                self.escape = detect_escape(&self.buffer, delimiter);
            }
            let has_backslashes = self.escape == Some(Escape::Backslash);
            let syntax = delimiter.map(|delimiter| Syntax { delimiter, has_backslashes });
            let text = &self.buffer.as_bytes()[..limit.min(self.buffer.len())];
            // The last byte may be half of a line end.
            let cut = |start| row_end(text, start, piece_bytes, syntax);
            while let Some(end) = cut(start).filter(|&end| end < text.len()) {
                pieces.push(std::mem::replace(&mut start, end)..end);
            }
            let is_last = self.has_ended && text.len() == self.buffer.len();
            let rest = start..text.len();
            let is_long = |piece: &&Range<usize>| piece.len() > MAX_LINE_BYTES + piece_bytes;
            if let Some(long) = pieces.iter().chain([&rest]).find(is_long) {
                let rows = |&start: &usize| row_end(&text[..long.end - 2], start, 0, syntax);
                let last_row = std::iter::successors(Some(long.start), rows).last();
                return Err(self.too_long(last_row.unwrap_or(long.start)));
            }
            if is_last {
                pieces.push(rest);
                break true;
            }
            if pieces.len() > 1 {
                pieces.pop();
                break false;
            }
            limit += limit.min(MAX_LINE_BYTES / 4);
        };
        self.consumed = pieces.last().map_or(0, |piece| piece.end);
        let text = &self.buffer[..self.consumed];
        Ok(TextBatch {
            text,
            pieces,
            is_last,
            bytes_before: self.bytes_before,
            lines_before,
            has_backslashes: self.escape == Some(Escape::Backslash),
        })
    }

    fn line(&self, offset: usize) -> usize {
        self.lines - line_ends(&self.buffer[offset..]) + 1
    }

    fn too_long(&self, offset: usize) -> Error {
        Error::data(format!(
            "line {} is longer than the limit of {} bytes. Check that this is a table, and that \
             every quote is closed",
            self.line(offset),
            grouped(MAX_LINE_BYTES)
        ))
    }

    fn fill(&mut self, bytes: usize, context: &Context<'_>) -> Result<()> {
        while self.buffer.len() < bytes && !self.has_ended {
            context.check()?;
            self.has_ended = read_block(&mut self.stream, &mut self.block)? == 0;
            self.decode()?;
        }
        Ok(())
    }

    fn decode(&mut self) -> Result<()> {
        let Self { decoder, block, decoded, buffer, has_ended, lines, has_backslash, .. } = self;
        decoded.clear();
        decoded
            .reserve(decoder.max_utf8_buffer_length_without_replacement(block.len()).unwrap_or(0));
        let (outcome, _) = decoder.decode_to_string_without_replacement(block, decoded, *has_ended);
        buffer.try_reserve(decoded.len()).map_err(|_| memory::exhausted())?;
        *lines += line_ends(decoded);
        *lines -= usize::from(buffer.ends_with('\r') && decoded.starts_with('\n'));
        *has_backslash |= memchr(b'\\', decoded.as_bytes()).is_some();
        buffer.push_str(decoded);
        if outcome == DecoderResult::InputEmpty {
            return Ok(());
        }
        let hint = match self.decoder.encoding() == UTF_8 {
            true => {
                "Name the file's encoding, most likely with --read encoding=windows-1252 (or \
                 read=); others are shift_jis, gbk and windows-1251"
            }
            false => "Name its real encoding (--read encoding=NAME, or read=)",
        };
        Err(Error::data(format!(
            "line {} is not valid {} text. {hint}. Or save the table as UTF-8",
            self.line(self.buffer.len()),
            self.encoding()
        )))
    }
}
