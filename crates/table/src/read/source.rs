//! Opens a table, and chooses its reader from the first bytes.

use std::path::{Path, PathBuf};

use tabmill_base::{Context, Error, Note, Result};

use super::archive::{self, Reopenable, Unpacked};
use super::bytes::ByteSource;
use super::csv::CsvReader;
use super::ipc::IpcReader;
use super::json_lines::{self, JsonLinesReader};
use super::libsvm::{self, LibsvmReader};
use super::parquet::ParquetReader;
use super::reader::Reader;
use super::text::{self, TextReader};
use super::{Batch, Dialect, Payload, ReadJob, memory, workbook};
use crate::parse::NotationResolver;
use crate::{Storage, Table};

const FORMATS: &str = "CSV, Parquet, Arrow, JSON Lines, Excel, ods or LIBSVM";

/// A file, a folder or a pipe that holds a table.
pub struct Source(Location);

enum Location {
    Bytes(ByteSource),
    Folder(PathBuf),
    Payload(Payload),
}

impl Source {
    /// A file, or a folder of Parquet files.
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display();
        if path.extension().is_some_and(|extension| extension == "tabmill") {
            return Err(Error::data(format!(
                "{name} is a model, not a table. Give a {FORMATS} file in its place"
            )));
        }
        if path.is_dir() {
            return Ok(Self(Location::Folder(path.to_owned())));
        }
        ByteSource::open(path).map(|bytes| Self(Location::Bytes(bytes))).map_err(|error| {
            Error::data(format!("cannot read {name}: {error}. Give the path of a {FORMATS} file"))
        })
    }

    /// Standard input.
    pub fn standard_input() -> Self {
        Self(Location::Bytes(ByteSource::Pipe(Box::new(std::io::stdin()))))
    }

    /// A table that is in memory already.
    pub fn from_payload(payload: Payload) -> Self {
        Self(Location::Payload(payload))
    }

    /// Reads all rows into one table, whose cells are kept in `storage`.
    pub fn whole(
        self,
        job: &ReadJob<'_>,
        storage: &Storage,
        resolver: &mut NotationResolver,
        context: &Context<'_>,
    ) -> Result<(Table<'static>, Dialect)> {
        // A pipe is buffered, since a column whose type shows only far down is read a second time.
        let location = match self.0 {
            Location::Bytes(bytes) => {
                Location::Bytes(ByteSource::Seekable(bytes.into_seekable(storage, context)?))
            }
            other => other,
        };
        let Batches { mut reader, mut dialect } =
            location.detect(job, storage, resolver, context)?;
        let table = reader.whole(job, storage, resolver, context)?;
        reader.describe(&mut dialect);
        dialect.notes.extend(reader.rows_left_out());
        dialect.notes.extend(job.options.ignored_by(dialect.format));
        Ok((table, dialect))
    }

    /// Opens the table for reading a batch at a time. Nothing is written to disk.
    pub fn batches(
        self,
        job: &ReadJob<'_>,
        resolver: &mut NotationResolver,
        context: &Context<'_>,
    ) -> Result<Batches> {
        self.0.detect(job, &Storage::Memory, resolver, context)
    }
}

/// An open table, which yields its rows a batch at a time.
pub struct Batches {
    reader: Box<dyn Reader>,
    dialect: Dialect,
}

impl Batches {
    /// The next rows. There is always a first batch, which may have none.
    pub fn next(
        &mut self,
        job: &ReadJob<'_>,
        resolver: &mut NotationResolver,
        context: &Context<'_>,
    ) -> Result<Option<Batch>> {
        self.reader.next(job, resolver, context)
    }

    /// Notes of the rows so far that were not taken as data, such as totals.
    pub fn rows_left_out(&self) -> Vec<Note> {
        self.reader.rows_left_out()
    }
}

impl Location {
    /// Unpacks the bytes, and opens the reader that their first bytes call for.
    fn detect(
        self,
        job: &ReadJob<'_>,
        storage: &Storage,
        resolver: &mut NotationResolver,
        context: &Context<'_>,
    ) -> Result<Batches> {
        let mut dialect = Dialect::default();
        let bytes = match self {
            Self::Bytes(bytes) => bytes,
            Self::Folder(folder) => {
                let reader = Box::new(ParquetReader::from_folder(&folder, job)?);
                return Ok(Batches { reader, dialect });
            }
            Self::Payload(payload) => {
                return Ok(Batches { reader: payload.reader(job, resolver, context)?, dialect });
            }
        };
        memory::check(0, 0)?;
        let Unpacked { mut bytes, source } =
            archive::unpack(bytes, &mut dialect, storage, context)?;
        let reader: Box<dyn Reader> = match bytes.peek()?[..] {
            // A CSV header may start with `PAR1` too, but only Parquet has a control byte next.
            [b'P', b'A', b'R', b'1', ..0x09 | 0x0e..0x20, ..] => {
                Box::new(ParquetReader::from_file(bytes.into_seekable(storage, context)?, job)?)
            }
            [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0, ..] => {
                Box::new(IpcReader::from_file(bytes.into_seekable(storage, context)?, job)?)
            }
            [0xff, 0xff, 0xff, 0xff, ..] => Box::new(IpcReader::from_stream(bytes.stream(), job)?),
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
                let sheet =
                    workbook::read(bytes.into_seekable(storage, context)?, job, storage, context)?;
                dialect.format = sheet.format.name();
                dialect.set("sheet", sheet.name.as_str());
                Box::new(CsvReader::from_sheet(sheet, job, resolver, context)?)
            }
            _ => text_reader(bytes, source, job, resolver, context)?,
        };
        Ok(Batches { reader, dialect })
    }
}

fn text_reader(
    mut bytes: ByteSource,
    source: Option<Reopenable>,
    job: &ReadJob<'_>,
    resolver: &mut NotationResolver,
    context: &Context<'_>,
) -> Result<Box<dyn Reader>> {
    let encoding = job.options.encoding.as_deref();
    check_is_text(&bytes.peek()?, encoding)?;
    let mut text = TextReader::new(bytes.stream(), encoding);
    let (sample, _) = text.sample(2, context)?;
    Ok(if job.options.delimiter.is_none() && json_lines::recognises(sample)? {
        Box::new(JsonLinesReader::new(text))
    } else if job.options.delimiter.is_none() && libsvm::recognises(sample) {
        Box::new(LibsvmReader::new(text))
    } else {
        Box::new(CsvReader::from_text(text, source, job, resolver, context)?)
    })
}

/// Refuses a file whose first bytes are of no known format.
fn check_is_text(start: &[u8], encoding: Option<&str>) -> Result<()> {
    let refuse = |what| Err(Error::data(format!("this is {what}. Save the table as {FORMATS}")));
    if let [0x28, 0xb5, 0x2f, 0xfd, ..]
    | [0xfd, b'7', b'z', ..]
    | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] = start
    {
        return refuse("compressed, but not with gzip or zip");
    }
    let top = text::named_encoding(encoding).decode(start).0;
    let top = top.as_bytes();
    // Half of the bytes of UTF-16 are zeros, which UTF-8 would take for characters.
    if let [1..=127, 0, 1..=127, 0, ..] | [0, 1..=127, 0, 1..=127, ..] = top {
        let order = if top[0] == 0 { "be" } else { "le" };
        return Err(Error::data(format!(
            "line 1 has zero bytes, as in UTF-16 with no byte-order mark. If it is that, say --read \
             encoding=utf-16{order} (or read=)"
        )));
    }
    // Text may be padded with zeros, but has hardly any other control characters.
    let controls = top.iter().filter(|byte| matches!(byte, 1..=8 | 14..=25)).count();
    if controls * 100 > top.len() || top.first() == Some(&0) {
        return refuse("not text, or a table in a known format");
    }
    Ok(())
}
