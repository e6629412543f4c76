//! The files of a folder that holds one table.

use std::io;
use std::path::{Path, PathBuf};

use tabmill_base::{Error, Result};

use super::bytes::Stored;

/// Deeper folders can only come from a link that leads in a circle.
const DEEPEST: usize = 32;
/// What Hive and Spark call the folder of the rows that have no value.
const NO_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

pub(super) enum Part {
    Bytes(Stored),
    /// A file, and its path within the table's folder.
    File(PathBuf, PathBuf),
}

impl Part {
    pub fn open(&self) -> Result<Stored> {
        match self {
            Self::Bytes(bytes) => Ok(bytes.clone()),
            Self::File(path, _) => std::fs::File::open(path)
                .and_then(Stored::of_file)
                .map_err(super::bytes::unreadable),
        }
    }

    /// Puts the part's name in front of an error.
    pub fn blame(&self, error: Error) -> Error {
        if let Self::File(_, name) = self { error.within(name.display()) } else { error }
    }

    /// The columns that folders such as `year=2024` give to all its rows.
    pub fn constants(&self) -> Vec<(String, String)> {
        let Self::File(_, name) = self else { return Vec::new() };
        let constant = |folder: &std::ffi::OsStr| {
            let (name, value) = folder.to_str()?.split_once('=')?;
            let decoded =
                |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into();
            Some((decoded(name), decoded(if value == NO_VALUE { "" } else { value })))
        };
        name.parent().into_iter().flatten().filter_map(constant).collect()
    }
}

/// The parts in order of their names, in which `part-2` comes before `part-10`.
pub(super) fn in_folder(folder: &Path) -> Result<Vec<Part>> {
    if [".hoodie", "_delta_log"].iter().any(|log| folder.join(log).is_dir()) {
        return Err(Error::data(
            "this is a Delta or Hudi table, whose folder keeps rows that were replaced. Export it \
             as plain Parquet",
        ));
    }
    let mut names = Vec::new();
    collect(folder, Path::new(""), &mut names)
        .map_err(|error| Error::data(format!("the folder cannot be read: {error}")))?;
    if names.is_empty() {
        return Err(Error::data(
            "the folder has no files. Give a file, or a folder of Parquet parts",
        ));
    }
    let is_text = |name: &&PathBuf| {
        name.extension().is_some_and(|own| {
            ["csv", "tsv", "json", "jsonl", "gz"].iter().any(|text| own == *text)
        })
    };
    if let Some(name) = names.iter().find(is_text) {
        return Err(Error::data(format!(
            "a folder may hold only Parquet parts, but this has {}. Give one file",
            name.display()
        )));
    }
    names.sort_by_cached_key(|name| {
        let name = name.as_os_str().as_encoded_bytes();
        let runs = name.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
        let key = |run: &[u8]| {
            (if run[0].is_ascii_digit() { b'0' } else { run[0] }, run.len(), run.to_vec())
        };
        runs.map(key).collect::<Vec<_>>()
    });
    Ok(names.into_iter().map(|name| Part::File(folder.join(&name), name)).collect())
}

fn collect(top: &Path, inner: &Path, names: &mut Vec<PathBuf>) -> io::Result<()> {
    if inner.iter().count() > DEEPEST {
        return Err(io::Error::other("its folders nest without end. Remove the link that does so"));
    }
    for entry in top.join(inner).read_dir()? {
        let entry = entry?;
        let name = entry.file_name();
        // Writers leave markers and checksums, such as `_SUCCESS`, beside the parts.
        let text = name.to_string_lossy();
        if text.starts_with('.') || (text.starts_with('_') && !text.contains('=')) {
            continue;
        }
        if entry.path().is_dir() {
            collect(top, &inner.join(name), names)?;
        } else {
            names.push(inner.join(name));
        }
    }
    Ok(())
}
