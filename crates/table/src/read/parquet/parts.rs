//! The files of a folder that holds one table.

use std::io;
use std::path::{Path, PathBuf};

use tabmill_base::{Error, Result};

use crate::read::bytes::SeekableBytes;

/// Deeper folders can only come from a cycle of symbolic links.
const MAX_DEPTH: usize = 32;
/// What Hive and Spark call the folder of the rows that have no value.
const NO_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

/// One Parquet file of a table.
pub(super) enum Part {
    Bytes(SeekableBytes),
    /// A file in the table's folder. `name` is its path within that folder.
    File {
        path: PathBuf,
        name: PathBuf,
    },
}

impl Part {
    pub fn open(&self) -> Result<SeekableBytes> {
        match self {
            Self::Bytes(bytes) => Ok(bytes.clone()),
            Self::File { path, .. } => std::fs::File::open(path)
                .and_then(SeekableBytes::from_file)
                .map_err(crate::read::bytes::unreadable),
        }
    }

    /// Puts the part's name in front of an error.
    pub fn add_context(&self, error: Error) -> Error {
        if let Self::File { name, .. } = self { error.within(name.display()) } else { error }
    }

    /// The partition columns, from folders such as `year=2024`, as names and values.
    pub fn partition_values(&self) -> Vec<(String, String)> {
        let Self::File { name, .. } = self else { return Vec::new() };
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
        name.extension().is_some_and(|extension| {
            ["csv", "tsv", "json", "jsonl", "gz"].iter().any(|text| extension == *text)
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
    Ok(names.into_iter().map(|name| Part::File { path: folder.join(&name), name }).collect())
}

fn collect(root: &Path, relative: &Path, names: &mut Vec<PathBuf>) -> io::Result<()> {
    if relative.iter().count() > MAX_DEPTH {
        return Err(io::Error::other(
            "its subfolders are nested too deeply. Remove any symbolic \
            link that makes a loop",
        ));
    }
    for entry in root.join(relative).read_dir()? {
        let entry = entry?;
        let name = entry.file_name();
        // Writers leave markers and checksums, such as `_SUCCESS`, beside the parts.
        let text = name.to_string_lossy();
        if text.starts_with('.') || (text.starts_with('_') && !text.contains('=')) {
            continue;
        }
        if entry.path().is_dir() {
            collect(root, &relative.join(name), names)?;
        } else {
            names.push(relative.join(name));
        }
    }
    Ok(())
}
