//! The one table inside a tar or zip archive, and what else wraps a file's content.

use std::io::{self, BufReader, Read};
use std::ops::Range;

use tabmill_base::text::listed;
use tabmill_base::{Context, Error, Result};
use zip::ZipArchive;

use super::bytes::{Raw, Stored, read_block, unreadable};
use super::{Dialect, damaged, limits, workbook};
use crate::Storage;

const TAR_MAGIC: Range<usize> = 257..262;
#[rustfmt::skip]
const TABLE_EXTENSIONS: [&str; 15] = [
    "csv", "tsv", "data", "parquet", "arrow", "feather", "jsonl", "ndjson", "libsvm", "svm",
    "xlsx", "xlsm", "xlsb", "xls", "ods",
];

/// A table's bytes, out of any archive and compression.
pub(super) struct Unpacked {
    pub raw: Raw,
    /// `None` for a pipe that is read only once.
    pub again: Option<Packed>,
}

/// A table that can be unpacked any number of times.
#[derive(Clone)]
pub(super) struct Packed {
    stored: Stored,
    /// Where the table lies in a tar archive.
    member: Option<Range<u64>>,
}

impl From<Stored> for Packed {
    fn from(stored: Stored) -> Self {
        Self { stored, member: None }
    }
}

impl Packed {
    pub fn open(&self) -> Result<Raw> {
        let raw = Raw::Stored(self.stored.clone()).gunzipped()?;
        let Some(member) = &self.member else { return Ok(raw) };
        let mut stream = raw.stream();
        io::copy(&mut stream.by_ref().take(member.start), &mut io::sink()).map_err(unreadable)?;
        Raw::Pipe(Box::new(stream.take(member.end - member.start))).gunzipped()
    }
}

pub(super) fn unpack(
    mut raw: Raw,
    dialect: &mut Dialect,
    storage: &Storage,
    context: &Context<'_>,
) -> Result<Unpacked> {
    let stored = if let Raw::Stored(stored) = &raw { Some(stored.clone()) } else { None };
    if raw.is_gzipped()? {
        dialect.set("compression", "gzip");
    }
    let mut raw = raw.gunzipped()?;
    let start = raw.start()?;
    let packed = if start.get(TAR_MAGIC) == Some(b"ustar") {
        let stored = stored.map_or_else(|| raw.stored(storage, context), Ok)?;
        from_tar(stored, dialect, context)?
    } else if start.starts_with(b"PK\x03\x04") {
        from_zip(raw.stored(storage, context)?, dialect, storage, context)?
    } else {
        return Ok(Unpacked { raw, again: stored.map(Packed::from) });
    };
    Ok(Unpacked { raw: packed.open()?, again: Some(packed) })
}

fn from_tar(stored: Stored, dialect: &mut Dialect, context: &Context<'_>) -> Result<Packed> {
    let fault = |error: io::Error| error.downcast().unwrap_or_else(|error| damaged("tar", error));
    let mut archive = tar::Archive::new(Packed::from(stored.clone()).open()?.stream());
    let mut members = Vec::new();
    let mut block = Vec::new();
    for entry in archive.entries().map_err(fault)? {
        let mut entry = entry.map_err(fault)?;
        if entry.header().entry_type().is_file() {
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let start = entry.raw_file_position();
            members.push((name, start..start.saturating_add(entry.size())));
        }
        while read_block(&mut entry, &mut block)? > 0 {
            context.check()?;
        }
    }
    // The checksum of a gzip file comes last.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(fault)?;
    Ok(Packed { stored, member: Some(only_table("tar", members, dialect)?) })
}

/// A workbook is a zip archive too, and is left as it is.
fn from_zip(
    stored: Stored,
    dialect: &mut Dialect,
    storage: &Storage,
    context: &Context<'_>,
) -> Result<Packed> {
    let fault = |error| damaged("zip or workbook", error);
    let mut archive = ZipArchive::new(BufReader::new(stored.clone())).map_err(fault)?;
    let names = archive.file_names().map(|name| name.map(String::from));
    let names = names.collect::<Result<Vec<_>, _>>().map_err(fault)?;
    if workbook::Format::of_members(&names).is_some() {
        return Ok(stored.into());
    }
    let index = only_table("zip", names.into_iter().zip(0..).collect(), dialect)?;
    let mut member = archive.by_index(index).map_err(|error| {
        Error::data(format!("the zip archive cannot be read ({error}). Unpack it first"))
    })?;
    let table = Stored::spool(storage, |write| {
        let mut block = Vec::new();
        let mut unpacked = 0;
        while read_block(&mut member, &mut block)? > 0 {
            context.check()?;
            unpacked += block.len() as u64;
            limits::check_growth("zip", stored.length, unpacked)?;
            write(&block)?;
        }
        Ok(())
    })?;
    Ok(table.into())
}

/// The only file, or else the only one that is named like a table.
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
