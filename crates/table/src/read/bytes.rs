//! The bytes of a file or a pipe, which may be gzipped.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use tabmill_base::{Context, Error, Result};

use super::{limits, room};
use crate::Storage;

const GZIP: &[u8] = b"\x1f\x8b";
const BLOCK_BYTES: usize = 1 << 18;
const START_BYTES: u64 = 4096;

pub(super) type Stream = Box<dyn Read + Send>;

pub(super) fn unreadable(error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|error| {
        Error::data(format!("the file cannot be read ({error}). Write or copy it again"))
    })
}

/// Bytes that can be read again, in any order, by many threads. Each clone has its own position.
#[derive(Clone)]
pub(super) struct Stored {
    place: Place,
    pub length: u64,
    position: u64,
}

#[derive(Clone)]
enum Place {
    File(Arc<Mutex<File>>),
    Memory(Bytes),
}

impl Stored {
    pub fn of_file(file: File) -> io::Result<Self> {
        let length = file.metadata()?.len();
        Ok(Self { place: Place::File(Arc::new(Mutex::new(file))), length, position: 0 })
    }

    /// Keeps what `fill` writes: in memory, or under a budget in a file that has no name.
    pub fn spool(
        storage: &Storage,
        fill: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>,
    ) -> Result<Self> {
        let Some(spill) = storage.spill() else {
            let mut all = Vec::new();
            fill(&mut |bytes| {
                if bytes.len() > all.capacity() - all.len() {
                    room::check(all.len() + bytes.len(), 0)?;
                }
                all.extend_from_slice(bytes);
                Ok(())
            })?;
            all.shrink_to_fit();
            return Ok(Self {
                length: all.len() as u64,
                place: Place::Memory(all.into()),
                position: 0,
            });
        };
        let failure = |error: io::Error| spill.failure(&error);
        let mut file = io::BufWriter::new(tempfile::tempfile_in(&spill.folder).map_err(failure)?);
        fill(&mut |bytes| file.write_all(bytes).map_err(failure))?;
        file.into_inner()
            .map_err(|error| error.into_error())
            .and_then(Self::of_file)
            .map_err(failure)
    }

    fn copy_of(mut stream: Stream, storage: &Storage, context: &Context<'_>) -> Result<Self> {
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

impl Read for Stored {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let read = match &self.place {
            Place::Memory(all) => {
                all.get(self.position as usize..).unwrap_or_default().read(out)?
            }
            Place::File(file) => {
                let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
                file.seek(SeekFrom::Start(self.position))?;
                file.read(out)?
            }
        };
        self.position += read as u64;
        Ok(read)
    }
}

impl Seek for Stored {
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

/// Replaces `block` by the next bytes, of which there are none only at the end.
pub(super) fn read_block(stream: &mut impl Read, block: &mut Vec<u8>) -> Result<usize> {
    block.clear();
    block.reserve(BLOCK_BYTES);
    stream.take(BLOCK_BYTES as u64).read_to_end(block).map_err(unreadable)
}

/// A file or a pipe, before anything is read from it.
pub(super) enum Raw {
    Stored(Stored),
    Pipe(Stream),
}

impl Raw {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let is_pipe = !file.metadata()?.is_file();
        if is_pipe {
            Ok(Self::Pipe(Box::new(file)))
        } else {
            Stored::of_file(file).map(Self::Stored)
        }
    }

    pub fn stored(self, storage: &Storage, context: &Context<'_>) -> Result<Stored> {
        match self {
            Self::Stored(stored) => Ok(stored),
            Self::Pipe(stream) => Stored::copy_of(stream, storage, context),
        }
    }

    pub fn stream(self) -> Stream {
        match self {
            Self::Stored(stored) => Box::new(stored),
            Self::Pipe(stream) => stream,
        }
    }

    /// The first bytes, which are not used up.
    pub fn start(&mut self) -> Result<Vec<u8>> {
        let mut start = Vec::new();
        let mut read = |from: &mut dyn Read| from.take(START_BYTES).read_to_end(&mut start);
        match self {
            Self::Stored(stored) => drop(read(&mut stored.clone()).map_err(unreadable)?),
            Self::Pipe(stream) => {
                read(stream).map_err(unreadable)?;
                let rest = std::mem::replace(stream, Box::new(io::empty()));
                *stream = Box::new(io::Cursor::new(start.clone()).chain(rest));
            }
        }
        Ok(start)
    }

    pub fn is_gzipped(&mut self) -> Result<bool> {
        Ok(self.start()?.starts_with(GZIP))
    }

    /// The content, whether it is gzipped or not.
    pub fn gunzipped(mut self) -> Result<Self> {
        if !self.is_gzipped()? {
            return Ok(self);
        }
        let packed = Counted { bytes: BufReader::with_capacity(1 << 16, self.stream()), used: 0 };
        Ok(Self::Pipe(Box::new(Gunzipped { decoder: MultiGzDecoder::new(packed), made: 0 })))
    }
}

struct Counted {
    bytes: BufReader<Stream>,
    used: u64,
}

impl Read for Counted {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(out).inspect(|&read| self.used += read as u64)
    }
}

impl BufRead for Counted {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.bytes.fill_buf()
    }

    fn consume(&mut self, bytes: usize) {
        self.used += bytes as u64;
        self.bytes.consume(bytes);
    }
}

struct Gunzipped {
    decoder: MultiGzDecoder<Counted>,
    made: u64,
}

impl Read for Gunzipped {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let read = self.decoder.read(out).map_err(|error| {
            let message = format!("the gzip file is damaged ({error}). Write or copy it again");
            io::Error::other(Error::data(message))
        })?;
        self.made += read as u64;
        limits::check_growth("gzip", self.decoder.get_ref().used, self.made)
            .map_err(io::Error::other)?;
        Ok(read)
    }
}
