//! Unpacks a table from gzip compression and from tar or zip archives.

use std::io::{self, BufReader, Read};
use std::ops::Range;

use tabmill_base::text::listed;
use tabmill_base::{Context, Error, Result};
use zip::ZipArchive;

use super::bytes::{ByteSource, SeekableBytes, read_block, unreadable};
use super::errors::damaged;
use super::{Dialect, limits, workbook};
use crate::Storage;

const TAR_MAGIC: Range<usize> = 257..262;
#[rustfmt::skip]
const TABLE_EXTENSIONS: [&str; 15] = [
    "csv", "tsv", "data", "parquet", "arrow", "feather", "jsonl", "ndjson", "libsvm", "svm",
    "xlsx", "xlsm", "xlsb", "xls", "ods",
];

/// A table's bytes, after any archive and compression are removed.
pub(super) struct Unpacked {
    pub bytes: ByteSource,
    /// Opens the same bytes again. `None` for a pipe, which can be read only once.
    pub source: Option<Reopenable>,
}

/// A table, possibly compressed or in a tar archive, that can be opened any number of times.
#[derive(Clone)]
pub(super) struct Reopenable {
    stored: SeekableBytes,
    /// Where the table lies in a tar archive.
    member: Option<Range<u64>>,
}

impl From<SeekableBytes> for Reopenable {
    fn from(stored: SeekableBytes) -> Self {
        Self { stored, member: None }
    }
}

impl Reopenable {
    pub fn open(&self) -> Result<ByteSource> {
        let bytes = ByteSource::Seekable(self.stored.clone()).gunzipped()?;
        let Some(member) = &self.member else { return Ok(bytes) };
        let mut stream = bytes.stream();
        io::copy(&mut stream.by_ref().take(member.start), &mut io::sink()).map_err(unreadable)?;
        ByteSource::Pipe(Box::new(stream.take(member.end - member.start))).gunzipped()
    }
}

pub(super) fn unpack(
    mut bytes: ByteSource,
    dialect: &mut Dialect,
    storage: &Storage,
    context: &Context<'_>,
) -> Result<Unpacked> {
    let stored =
        if let ByteSource::Seekable(stored) = &bytes { Some(stored.clone()) } else { None };
    if bytes.is_gzipped()? {
        dialect.set("compression", "gzip");
    }
    let mut bytes = bytes.gunzipped()?;
    let start = bytes.peek()?;
    let packed = if start.get(TAR_MAGIC) == Some(b"ustar") {
        let stored = stored.map_or_else(|| bytes.into_seekable(storage, context), Ok)?;
        from_tar(stored, dialect, context)?
    } else if start.starts_with(b"PK\x03\x04") {
        from_zip(bytes.into_seekable(storage, context)?, dialect, storage, context)?
    } else {
        return Ok(Unpacked { bytes, source: stored.map(Reopenable::from) });
    };
    Ok(Unpacked { bytes: packed.open()?, source: Some(packed) })
}

fn from_tar(
    stored: SeekableBytes,
    dialect: &mut Dialect,
    context: &Context<'_>,
) -> Result<Reopenable> {
    let to_error =
        |error: io::Error| error.downcast().unwrap_or_else(|error| damaged("tar", error));
    let mut archive = tar::Archive::new(Reopenable::from(stored.clone()).open()?.stream());
    let mut members = Vec::new();
    let mut block = Vec::new();
    for entry in archive.entries().map_err(to_error)? {
        let mut entry = entry.map_err(to_error)?;
        if entry.header().entry_type().is_file() {
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let start = entry.raw_file_position();
            members.push((name, start..start.saturating_add(entry.size())));
        }
        while read_block(&mut entry, &mut block)? > 0 {
            context.check()?;
        }
    }
    // Read to the end, so that the checksum of a gzip file is verified.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(to_error)?;
    Ok(Reopenable { stored, member: Some(only_table("tar", members, dialect)?) })
}

/// Extracts the table of a zip archive. A workbook is a zip archive too, and is returned unchanged.
fn from_zip(
    stored: SeekableBytes,
    dialect: &mut Dialect,
    storage: &Storage,
    context: &Context<'_>,
) -> Result<Reopenable> {
    let to_error = |error| damaged("zip or workbook", error);
    let mut archive = ZipArchive::new(BufReader::new(stored.clone())).map_err(to_error)?;
    let names = archive.file_names().map(|name| name.map(String::from));
    let names = names.collect::<Result<Vec<_>, _>>().map_err(to_error)?;
    if workbook::Format::from_members(&names).is_some() {
        return Ok(stored.into());
    }
    let index = only_table("zip", names.into_iter().zip(0..).collect(), dialect)?;
    let mut member = archive.by_index(index).map_err(|error| {
        Error::data(format!("the zip archive cannot be read ({error}). Unpack it first"))
    })?;
    let table = SeekableBytes::spool(storage, |write| {
        let mut block = Vec::new();
        let mut unpacked = 0;
        while read_block(&mut member, &mut block)? > 0 {
            context.check()?;
            unpacked += block.len() as u64;
            limits::check_compression_ratio("zip", stored.length, unpacked)?;
            write(&block)?;
        }
        Ok(())
    })?;
    Ok(table.into())
}

/// Selects the archive's only file, or else the only one that has a table's extension.
fn only_table<T>(format: &str, mut members: Vec<(String, T)>, dialect: &mut Dialect) -> Result<T> {
    // macOS adds a hidden `._name` for every file.
    let is_visible = |path: &str| {
        path.rsplit('/').next().is_some_and(|name| !name.is_empty() && !name.starts_with('.'))
    };
    let is_table = |path: &str| {
        let path = path.to_lowercase();
        let extension = path.trim_end_matches(".gz").rsplit('.').next();
        extension.is_some_and(|extension| TABLE_EXTENSIONS.contains(&extension))
    };
    members.retain(|(path, _)| is_visible(path));
    if members.iter().any(|(path, _)| is_table(path)) {
        members.retain(|(path, _)| is_table(path));
    }
    if members.len() > 1 {
        return Err(Error::data(format!(
            "the {format} archive has several files: {}. Unpack it, and give one of them",
            listed(members.iter().map(|(path, _)| path))
        )));
    }
    let (path, member) = members.pop().ok_or_else(|| {
        Error::data(format!("the {format} archive has no file. Give one that holds a table"))
    })?;
    dialect.set("member", path);
    Ok(member)
}
