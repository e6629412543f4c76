//! The bytes of a file or a pipe, which may be gzipped.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use tabmill_base::{Context, Error, Result};

use super::{limits, memory};
use crate::Storage;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const BLOCK_BYTES: usize = 1 << 18;
const START_BYTES: u64 = 4096;

pub(super) type Stream = Box<dyn Read + Send>;

pub(super) fn unreadable(error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|error| {
        Error::data(format!("the file cannot be read ({error}). Write or copy it again"))
    })
}

/// Bytes in a file or in memory, which many threads can read in any order. Each clone has a
/// separate position.
#[derive(Clone)]
pub(super) struct SeekableBytes {
    backing: Backing,
    pub length: u64,
    position: u64,
}

#[derive(Clone)]
enum Backing {
    File(Arc<Mutex<File>>),
    Memory(Bytes),
}

impl SeekableBytes {
    pub fn from_file(file: File) -> io::Result<Self> {
        let length = file.metadata()?.len();
        Ok(Self { backing: Backing::File(Arc::new(Mutex::new(file))), length, position: 0 })
    }

    /// Stores what `fill` writes: in memory, or under a memory budget in a temporary file.
    pub fn spool(
        storage: &Storage,
        fill: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>,
    ) -> Result<Self> {
        let Some(spill) = storage.spill() else {
            let mut buffer = Vec::new();
            fill(&mut |bytes| {
                if bytes.len() > buffer.capacity() - buffer.len() {
                    memory::check(buffer.len() + bytes.len(), 0)?;
                }
                buffer.extend_from_slice(bytes);
                Ok(())
            })?;
            buffer.shrink_to_fit();
            return Ok(Bytes::from(buffer).into());
        };
        let failure = |error: io::Error| spill.failure(&error);
        let mut file = io::BufWriter::new(tempfile::tempfile_in(&spill.folder).map_err(failure)?);
        fill(&mut |bytes| file.write_all(bytes).map_err(failure))?;
        file.into_inner()
            .map_err(|error| error.into_error())
            .and_then(Self::from_file)
            .map_err(failure)
    }

    fn from_stream(mut stream: Stream, storage: &Storage, context: &Context<'_>) -> Result<Self> {
        Self::spool(storage, |write| {
            let mut block = Vec::new();
            while read_block(&mut stream, &mut block)? > 0 {
                context.check()?;
                write(&block)?;
            }
            Ok(())
        })
    }

    pub fn at(&self, position: u64) -> Self {
        Self { position, ..self.clone() }
    }
}

impl From<Bytes> for SeekableBytes {
    fn from(bytes: Bytes) -> Self {
        Self { length: bytes.len() as u64, backing: Backing::Memory(bytes), position: 0 }
    }
}

impl Read for SeekableBytes {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let read = match &self.backing {
            Backing::Memory(buffer) => {
                buffer.get(self.position as usize..).unwrap_or_default().read(out)?
            }
            Backing::File(file) => {
                let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
                file.seek(SeekFrom::Start(self.position))?;
                file.read(out)?
            }
        };
        self.position += read as u64;
        Ok(read)
    }
}

impl Seek for SeekableBytes {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.length.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// Replaces `block` with the next bytes, and returns their number, which is 0 only at the end.
pub(super) fn read_block(stream: &mut impl Read, block: &mut Vec<u8>) -> Result<usize> {
    block.clear();
    block.reserve(BLOCK_BYTES);
    stream.take(BLOCK_BYTES as u64).read_to_end(block).map_err(unreadable)
}

/// A file or a pipe, before anything is read from it.
pub(super) enum ByteSource {
    Seekable(SeekableBytes),
    Pipe(Stream),
}

impl ByteSource {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let is_pipe = !file.metadata()?.is_file();
        if is_pipe {
            Ok(Self::Pipe(Box::new(file)))
        } else {
            SeekableBytes::from_file(file).map(Self::Seekable)
        }
    }

    /// Makes the bytes seekable, by copying them to `storage` if they come from a pipe.
    pub fn into_seekable(self, storage: &Storage, context: &Context<'_>) -> Result<SeekableBytes> {
        match self {
            Self::Seekable(stored) => Ok(stored),
            Self::Pipe(stream) => SeekableBytes::from_stream(stream, storage, context),
        }
    }

    pub fn stream(self) -> Stream {
        match self {
            Self::Seekable(stored) => Box::new(stored),
            Self::Pipe(stream) => stream,
        }
    }

    /// Returns the first bytes without consuming them.
    pub fn peek(&mut self) -> Result<Vec<u8>> {
        let mut start = Vec::new();
        let mut read = |from: &mut dyn Read| from.take(START_BYTES).read_to_end(&mut start);
        match self {
            Self::Seekable(stored) => drop(read(&mut stored.clone()).map_err(unreadable)?),
            Self::Pipe(stream) => {
                read(stream).map_err(unreadable)?;
                let rest = std::mem::replace(stream, Box::new(io::empty()));
                *stream = Box::new(io::Cursor::new(start.clone()).chain(rest));
            }
        }
        Ok(start)
    }

    pub fn is_gzipped(&mut self) -> Result<bool> {
        Ok(self.peek()?.starts_with(GZIP_MAGIC))
    }

    /// Decompresses the bytes if they are gzipped.
    pub fn gunzipped(mut self) -> Result<Self> {
        if !self.is_gzipped()? {
            return Ok(self);
        }
        let packed =
            CountingReader { bytes: BufReader::with_capacity(1 << 16, self.stream()), consumed: 0 };
        Ok(Self::Pipe(Box::new(GzipReader {
            decoder: MultiGzDecoder::new(packed),
            decompressed: 0,
        })))
    }
}

/// Counts the compressed bytes that were consumed, for the limit on the compression ratio.
struct CountingReader {
    bytes: BufReader<Stream>,
    consumed: u64,
}

impl Read for CountingReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(out).inspect(|&read| self.consumed += read as u64)
    }
}

impl BufRead for CountingReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.bytes.fill_buf()
    }

    fn consume(&mut self, bytes: usize) {
        self.consumed += bytes as u64;
        self.bytes.consume(bytes);
    }
}

struct GzipReader {
    decoder: MultiGzDecoder<CountingReader>,
    decompressed: u64,
}

impl Read for GzipReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let read = self.decoder.read(out).map_err(|error| {
            let message = format!("the gzip file is damaged ({error}). Write or copy it again");
            io::Error::other(Error::data(message))
        })?;
        self.decompressed += read as u64;
        limits::check_compression_ratio("gzip", self.decoder.get_ref().consumed, self.decompressed)
            .map_err(io::Error::other)?;
        Ok(read)
    }
}
