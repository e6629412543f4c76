//! Where a table's cells and bins go: into memory, or beyond a budget into a spill file.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tabmill_base::memory::format_size;
use tabmill_base::{Error, ErrorKind, Result};

const MAX_BATCH_BYTES: usize = 32 << 20;

/// Where cells and bins are stored.
#[derive(Clone, Debug, Default)]
pub enum Storage {
    /// Everything stays in memory.
    #[default]
    Memory,
    /// What does not fit a budget goes to disk.
    Disk(Arc<Spill>),
}

impl Storage {
    /// Storage within `budget` bytes if there is one, spilling to `folder` or the temporary folder.
    pub fn new(budget: Option<usize>, folder: Option<&Path>) -> Result<Self> {
        let Some(budget) = budget else { return Ok(Self::Memory) };
        let folder = folder.map_or_else(std::env::temp_dir, Path::to_owned);
        match tempfile::tempfile_in(&folder) {
            Ok(file) => Ok(Self::Disk(Arc::new(Spill { budget, folder, file, end: 0.into() }))),
            Err(error) => Err(Error::parameter(format!(
                "cannot spill to {}: {error}. Choose a folder that exists and that you may write to",
                folder.display()
            ))),
        }
    }

    /// The spill file, if there is one.
    pub fn spill(&self) -> Option<&Arc<Spill>> {
        if let Self::Disk(spill) = self { Some(spill) } else { None }
    }

    /// The bytes of raw input that a reader may hold at once.
    pub fn batch_bytes(&self) -> usize {
        Self::batch_bytes_within(self.spill().map(|spill| spill.budget))
    }

    /// [`Self::batch_bytes`] for work that has a budget but spills nothing.
    pub fn batch_bytes_within(budget: Option<usize>) -> usize {
        budget.map_or(MAX_BATCH_BYTES, |budget| (budget / 32).min(MAX_BATCH_BYTES))
    }
}

/// A file that has no name, so the system removes it however the process ends.
#[derive(Debug)]
pub struct Spill {
    /// The bytes that may stay in memory.
    pub budget: usize,
    /// Where the file is.
    pub folder: PathBuf,
    file: File,
    end: AtomicU64,
}

impl Spill {
    /// Adds `bytes` to the file, from any thread, and returns where they start.
    pub fn append(&self, bytes: &[u8]) -> Result<u64> {
        let offset = self.end.fetch_add(bytes.len() as u64, Relaxed);
        positioned::write(&self.file, bytes, offset).map_err(|error| self.failure(&error))?;
        Ok(offset)
    }

    /// Fills `bytes` with what was written at `offset`.
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        positioned::read(&self.file, bytes, offset).map_err(|error| self.failure(&error))
    }

    /// The error for a failed write or read in the spill folder.
    pub fn failure(&self, error: &io::Error) -> Error {
        let message = format!(
            "spilling to {} failed after {}: {error}. Free some space there, or choose another \
             folder to spill to",
            self.folder.display(),
            format_size(self.end.load(Relaxed) as usize)
        );
        Error::new(ErrorKind::System, message)
    }
}

#[cfg(unix)]
mod positioned {
    use std::fs::File;
    use std::io::Result;
    use std::os::unix::fs::FileExt;

    pub fn write(file: &File, bytes: &[u8], offset: u64) -> Result<()> {
        file.write_all_at(bytes, offset)
    }

    pub fn read(file: &File, bytes: &mut [u8], offset: u64) -> Result<()> {
        file.read_exact_at(bytes, offset)
    }
}

/// Elsewhere a read or write moves the file's only cursor, so a lock serializes them.
#[cfg(not(unix))]
mod positioned {
    use std::fs::File;
    use std::io::{Read, Result, Seek, SeekFrom, Write};

    static CURSOR: std::sync::Mutex<()> = std::sync::Mutex::new(());

    pub fn write(mut file: &File, bytes: &[u8], offset: u64) -> Result<()> {
        let _turn = CURSOR.lock();
        file.seek(SeekFrom::Start(offset)).and_then(|_| file.write_all(bytes))
    }

    pub fn read(mut file: &File, bytes: &mut [u8], offset: u64) -> Result<()> {
        let _turn = CURSOR.lock();
        file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(bytes))
    }
}
