//! A text file as batches of UTF-8, each cut into pieces of whole rows.

use std::ops::Range;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use memchr::memchr_iter;
use tabmill_base::text::grouped;
use tabmill_base::{Context, Error, Result};

use super::bytes::{Stream, read_block};
use super::csv::row_end;
use super::limits::LINE_BYTES;

const SAMPLE_BYTES: Range<usize> = 1 << 18..1 << 22;
const FEWEST_BATCH_BYTES: usize = 1 << 16;
/// A piece and its cells should fit a core's own cache.
const PIECE_BYTES: usize = 1 << 18;

pub(super) struct Text {
    stream: Stream,
    block: Vec<u8>,
    /// `None` while the text is ASCII, which says nothing of its encoding.
    decoder: Option<Decoder>,
    is_at_start: bool,
    has_ended: bool,
    buffer: String,
    /// The start of `buffer` that has been handed out.
    used: usize,
    lines_before: usize,
}

/// Some whole rows.
pub(super) struct Lines<'t> {
    pub text: &'t str,
    pub pieces: Vec<Range<usize>>,
    pub is_last: bool,
    lines_before: usize,
}

impl Lines<'_> {
    /// The number in the file of the line that has the byte at `offset`.
    pub fn line(&self, offset: usize) -> usize {
        self.lines_before + line_ends(&self.text[..offset]) + 1
    }

    /// The lines of one piece that are not blank, each with its offset.
    pub fn of_piece(&self, piece: Range<usize>) -> impl Iterator<Item = (usize, &str)> {
        let lines = self.text[piece].split(['\n', '\r']).map(str::trim);
        let offset = |line: &str| line.as_ptr() as usize - self.text.as_ptr() as usize;
        lines.filter(|line| !line.is_empty()).map(move |line| (offset(line), line))
    }
}

fn line_ends(text: &str) -> usize {
    let bytes = text.as_bytes();
    let lone_returns = memchr_iter(b'\r', bytes).filter(|&at| bytes.get(at + 1) != Some(&b'\n'));
    memchr_iter(b'\n', bytes).count() + lone_returns.count()
}

impl Text {
    pub fn new(stream: Stream, encoding: Option<&str>) -> Self {
        let encoding = encoding.and_then(|name| Encoding::for_label(name.as_bytes()));
        Self {
            stream,
            block: Vec::new(),
            decoder: encoding.map(Encoding::new_decoder),
            is_at_start: true,
            has_ended: false,
            buffer: String::new(),
            used: 0,
            lines_before: 0,
        }
    }

    /// The encoding of what has been read.
    pub fn encoding(&self) -> &'static str {
        self.decoder.as_ref().map_or(UTF_8, Decoder::encoding).name()
    }

    /// The top of the file, with `lines` lines unless they are very long, and whether that is all.
    pub fn sample(&mut self, lines: usize, context: &Context<'_>) -> Result<(&str, bool)> {
        let mut bytes = SAMPLE_BYTES.start;
        loop {
            self.fill(bytes, context)?;
            let found = line_ends(&self.buffer);
            if self.has_ended || found >= lines || (found > 2 && bytes >= SAMPLE_BYTES.end) {
                return Ok((&self.buffer, self.has_ended));
            }
            if bytes > LINE_BYTES * (found + 1) {
                return Err(self.too_long(self.buffer.len()));
            }
            bytes += bytes.min(LINE_BYTES / 4);
        }
    }

    /// Leaves out the first bytes.
    pub fn skip(&mut self, bytes: usize, context: &Context<'_>) -> Result<()> {
        self.fill(bytes, context)?;
        self.used = self.buffer.floor_char_boundary(bytes);
        Ok(())
    }

    /// The next batch, of about `bytes`. With a `delimiter`, a line may end inside a quoted cell.
    /// The last batch has at least a whole piece, so that the foot of a table is all in it.
    pub fn next(
        &mut self,
        bytes: usize,
        delimiter: Option<u8>,
        context: &Context<'_>,
    ) -> Result<Lines<'_>> {
        self.lines_before += line_ends(&self.buffer[..self.used]);
        self.buffer.drain(..self.used);
        let bytes = bytes.max(FEWEST_BATCH_BYTES);
        let (piece_bytes, mut reach) = (PIECE_BYTES.min(bytes / 4), bytes);
        let (mut pieces, mut start) = (Vec::new(), 0);
        let is_last = loop {
            self.fill(reach, context)?;
            let text = &self.buffer.as_bytes()[..reach.min(self.buffer.len())];
            // The last byte may be half of a line end.
            let cut = |start| row_end(text, start, piece_bytes, delimiter);
            while let Some(end) = cut(start).filter(|&end| end < text.len()) {
                pieces.push(std::mem::replace(&mut start, end)..end);
            }
            let is_last = self.has_ended && text.len() == self.buffer.len();
            let rest = start..text.len();
            let is_long = |piece: &&Range<usize>| piece.len() > LINE_BYTES + piece_bytes;
            if let Some(long) = pieces.iter().chain([&rest]).find(is_long) {
                let rows = |&start: &usize| row_end(&text[..long.end - 2], start, 0, delimiter);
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
            reach += reach.min(LINE_BYTES / 4);
        };
        self.used = pieces.last().map_or(0, |piece| piece.end);
        let text = &self.buffer[..self.used];
        Ok(Lines { text, pieces, is_last, lines_before: self.lines_before })
    }

    fn line(&self, offset: usize) -> usize {
        self.lines_before + line_ends(&self.buffer[..offset]) + 1
    }

    fn too_long(&self, offset: usize) -> Error {
        Error::data(format!(
            "line {} is longer than the limit of {} bytes. Check that this is a table, and that \
             every quote is closed",
            self.line(offset),
            grouped(LINE_BYTES)
        ))
    }

    fn fill(&mut self, bytes: usize, context: &Context<'_>) -> Result<()> {
        while self.buffer.len() < bytes && !self.has_ended {
            context.check()?;
            self.has_ended = read_block(&mut self.stream, &mut self.block)? == 0;
            if self.decoder.is_none() {
                self.detect()?;
            }
            self.is_at_start = false;
            self.decode()?;
        }
        Ok(())
    }

    /// A byte-order mark decides, or the zeros of UTF-16, or else the first byte beyond ASCII.
    fn detect(&mut self) -> Result<()> {
        let marked = Encoding::for_bom(&self.block).map(|(encoding, _)| encoding);
        let unmarked = || match self.block[..] {
            [1..=255, 0, 1..=255, 0, ..] => Some(UTF_16LE),
            [0, 1..=255, 0, 1..=255, ..] => Some(UTF_16BE),
            _ => None,
        };
        if let Some(encoding) = marked.or_else(unmarked).filter(|_| self.is_at_start) {
            self.decoder = Some(encoding.new_decoder());
            return Ok(());
        }
        let ascii = Encoding::ascii_valid_up_to(&self.block);
        if ascii < self.block.len() {
            // The character may go on in the next block.
            let mut more = Vec::new();
            read_block(&mut self.stream, &mut more)?;
            self.block.extend(more);
            let is_utf8 = Encoding::utf8_valid_up_to(&self.block[ascii..]) > 0;
            let encoding = if is_utf8 { UTF_8 } else { WINDOWS_1252 };
            self.decoder = Some(encoding.new_decoder_without_bom_handling());
        }
        Ok(())
    }

    fn decode(&mut self) -> Result<()> {
        let Some(decoder) = &mut self.decoder else {
            self.buffer.push_str(&UTF_8.decode_without_bom_handling(&self.block).0);
            return Ok(());
        };
        // A string of its own, since the decoder touches all the room that it is given.
        let room = decoder.max_utf8_buffer_length_without_replacement(self.block.len());
        let mut text = String::with_capacity(room.unwrap_or_default());
        let (outcome, _) =
            decoder.decode_to_string_without_replacement(&self.block, &mut text, self.has_ended);
        self.buffer.push_str(&text);
        if outcome == DecoderResult::InputEmpty {
            return Ok(());
        }
        Err(Error::data(format!(
            "line {} is not valid {} text. Save the table as UTF-8, or name its encoding, as in \
             encoding=windows-1252 (--read, or read=)",
            self.line(self.buffer.len()),
            self.encoding()
        )))
    }
}
