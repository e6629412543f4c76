//! Files to tables, whole or batch by batch. The content decides the format, not the name.

mod archive;
pub(crate) mod arrow;
mod bytes;
mod csv;
mod ipc;
mod job;
mod joined;
mod json_lines;
mod libsvm;
mod limits;
mod options;
mod parquet;
mod parquet_footer;
mod parts;
mod pivot;
mod room;
mod text;
mod workbook;

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use tabmill_base::{Context, Error, ErrorKind, Note, Result, catch_panic};

use self::archive::{Packed, Unpacked};
pub use self::arrow::table_of_batches;
use self::bytes::Raw;
use self::csv::Csv;
pub use self::job::{Batch, Job, Original, Want, Wanted};
pub use self::joined::Joined;
pub use self::limits::COLUMNS as MOST_COLUMNS;
pub use self::options::ReadOptions;
use self::text::Text;
use crate::spelling::Reading;
use crate::{Storage, Table};

const FORMATS: &str = "CSV, Parquet, Arrow, JSON Lines, Excel, ods or LIBSVM";
/// How many rows may be joined without a check of memory.
const ROWS_PER_CHECK: usize = 1 << 14;

/// What was detected about a file.
#[derive(Clone, Debug, Default)]
pub struct Dialect {
    /// The name of its format.
    pub format: &'static str,
    /// Its encoding, delimiter and the like.
    pub details: Map<String, Value>,
    /// What was decided for the user.
    pub notes: Vec<Note>,
}

impl Dialect {
    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.details.insert(key.to_owned(), value.into());
    }
}

/// One format.
trait Reader {
    /// The next rows. There is always a first batch, which may have none.
    fn next(
        &mut self,
        job: &Job<'_>,
        reading: &mut Reading,
        context: &Context<'_>,
    ) -> Result<Option<Batch>>;

    /// All rows.
    fn whole(
        &mut self,
        job: &Job<'_>,
        storage: &Storage,
        reading: &mut Reading,
        context: &Context<'_>,
    ) -> Result<Table<'static>> {
        let mut joined = Joined::new([].iter(), storage);
        let mut rows = 0;
        let mut checked_rows = 0;
        while let Some(batch) = self.next(job, reading, context)? {
            rows += batch.table.rows();
            if rows > checked_rows + ROWS_PER_CHECK {
                room::check(0, rows)?;
                checked_rows = rows;
            }
            joined.push(batch.table.into_columns(), context)?;
        }
        joined.finish()
    }

    fn describe(&self, dialect: &mut Dialect);

    /// Notes of the rows below the header that were not taken as data.
    fn rows_left_out(&self) -> Vec<Note> {
        Vec::new()
    }
}

/// Where a table's bytes are.
pub struct Source(Place);

enum Place {
    Bytes(Raw),
    Folder(PathBuf),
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
            return Ok(Self(Place::Folder(path.to_owned())));
        }
        Raw::open(path).map(|raw| Self(Place::Bytes(raw))).map_err(|error| {
            Error::data(format!("cannot read {name}: {error}. Give the path of a {FORMATS} file"))
        })
    }

    /// Standard input.
    pub fn standard_input() -> Self {
        Self(Place::Bytes(Raw::Pipe(Box::new(std::io::stdin()))))
    }

    /// All rows, with their cells kept in `storage`.
    pub fn whole(
        self,
        job: &Job<'_>,
        storage: &Storage,
        reading: &mut Reading,
        context: &Context<'_>,
    ) -> Result<(Table<'static>, Dialect)> {
        // A column whose type shows only far down is read a second time.
        let place = match self.0 {
            Place::Bytes(raw) => Place::Bytes(Raw::Stored(raw.stored(storage, context)?)),
            folder => folder,
        };
        let Batches { mut reader, mut dialect } = place.detect(job, storage, reading, context)?;
        let table = reader.whole(job, storage, reading, context)?;
        reader.describe(&mut dialect);
        dialect.notes.extend(reader.rows_left_out());
        dialect.notes.extend(job.options.ignored_by(dialect.format));
        Ok((table, dialect))
    }

    /// The rows, a batch at a time. Nothing is written to disk.
    pub fn batches(
        self,
        job: &Job<'_>,
        reading: &mut Reading,
        context: &Context<'_>,
    ) -> Result<Batches> {
        self.0.detect(job, &Storage::Memory, reading, context)
    }
}

/// A file that is being read.
pub struct Batches {
    reader: Box<dyn Reader>,
    dialect: Dialect,
}

impl Batches {
    /// The next rows. There is always a first batch, which may have none.
    pub fn next(
        &mut self,
        job: &Job<'_>,
        reading: &mut Reading,
        context: &Context<'_>,
    ) -> Result<Option<Batch>> {
        self.reader.next(job, reading, context)
    }

    /// Notes of the rows so far that were not taken as data, such as totals.
    pub fn rows_left_out(&self) -> Vec<Note> {
        self.reader.rows_left_out()
    }
}

impl Place {
    fn detect(
        self,
        job: &Job<'_>,
        storage: &Storage,
        reading: &mut Reading,
        context: &Context<'_>,
    ) -> Result<Batches> {
        let mut dialect = Dialect::default();
        let raw = match self {
            Self::Bytes(raw) => raw,
            Self::Folder(folder) => {
                let reader = Box::new(parquet::Parquet::open(parts::in_folder(&folder)?, job)?);
                return Ok(Batches { reader, dialect });
            }
        };
        room::check(0, 0)?;
        let Unpacked { mut raw, again } = archive::unpack(raw, &mut dialect, storage, context)?;
        let reader: Box<dyn Reader> = match raw.start()?[..] {
            // A header may begin with these four letters too, but a Thrift field follows them here.
            [b'P', b'A', b'R', b'1', ..0x09 | 0x0e..0x20, ..] => {
                let part = parts::Part::Bytes(raw.stored(storage, context)?);
                Box::new(parquet::Parquet::open(vec![part], job)?)
            }
            [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0, ..] => {
                Box::new(ipc::Ipc::of_file(raw.stored(storage, context)?, job)?)
            }
            [0xff, 0xff, 0xff, 0xff, ..] => Box::new(ipc::Ipc::of_stream(raw.stream(), job)?),
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
                let sheet = workbook::read(raw.stored(storage, context)?, job, storage, context)?;
                dialect.format = sheet.format.name();
                dialect.set("sheet", sheet.name.as_str());
                Box::new(Csv::of_sheet(sheet, job, reading, context)?)
            }
            _ => text_reader(raw, again, job, reading, context)?,
        };
        Ok(Batches { reader, dialect })
    }
}

fn text_reader(
    mut raw: Raw,
    again: Option<Packed>,
    job: &Job<'_>,
    reading: &mut Reading,
    context: &Context<'_>,
) -> Result<Box<dyn Reader>> {
    let encoding = job.options.encoding.as_deref();
    check_is_text(&raw.start()?, encoding)?;
    let mut text = Text::new(raw.stream(), encoding);
    let (sample, _) = text.sample(2, context)?;
    Ok(if job.options.delimiter.is_none() && json_lines::recognises(sample)? {
        Box::new(json_lines::JsonLines::new(text))
    } else if job.options.delimiter.is_none() && libsvm::recognises(sample) {
        Box::new(libsvm::Libsvm::new(text))
    } else {
        Box::new(Csv::of_text(text, again, job, reading, context)?)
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

/// Runs a library's decoder, some of which panic on a damaged file.
fn decoding<T>(format: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_panic(work).map_err(|error| match error.kind() {
        ErrorKind::Internal => damaged(format, "it cannot be decoded"),
        _ => error,
    })
}

fn damaged(format: &str, cause: impl std::fmt::Display) -> Error {
    Error::data(format!("the {format} file is damaged ({cause}). Write or copy it again"))
}
