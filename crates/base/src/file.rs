//! Atomic file writes: the file is either complete or untouched.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, ErrorKind, Result};

/// Writes to a temporary file beside `path`, and renames it only once `fill` has succeeded.
pub fn write_atomically(
    path: &Path,
    fill: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
) -> Result<()> {
    let write = || {
        if is_stream(path) {
            return write_buffered(&File::options().write(true).open(path)?, fill);
        }
        let destination = resolve_links(path);
        let temporary = temporary_beside(&destination)?;
        write_buffered(temporary.as_file(), fill)?;
        temporary.as_file().sync_all()?;
        temporary.persist(&destination).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(|error| write_error(path, error))
}

/// Fails now if [`write_atomically`] could not start, so that no long run is lost to a typo.
pub fn check_writable(path: &Path) -> Result<()> {
    if is_stream(path) {
        return Ok(());
    }
    temporary_beside(&resolve_links(path)).map(drop).map_err(|error| write_error(path, error))
}

/// A pipe or a device such as `/dev/null` must be written to, not replaced.
fn is_stream(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// Resolves symbolic links, so that a link keeps pointing at the file after it is replaced.
fn resolve_links(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.to_owned())
}

fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    if path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator) {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    // `File::create_new` obeys the umask, where tempfile's own default is private to the owner.
    let temporary = tempfile::Builder::new()
        .prefix(".tabmill-")
        .make_in(folder.unwrap_or(Path::new(".")), |name| File::create_new(name))?;
    if let Ok(existing) = fs::metadata(path) {
        temporary.as_file().set_permissions(existing.permissions())?;
    }
    Ok(temporary)
}

fn write_buffered(
    file: &File,
    fill: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
) -> io::Result<()> {
    let mut writer = BufWriter::new(file);
    fill(&mut writer)?;
    writer.flush()
}

fn write_error(path: &Path, error: io::Error) -> Error {
    use io::ErrorKind as Io;
    let error = match error.downcast::<Error>() {
        Ok(inner) => return inner,
        Err(error) => error,
    };
    let (kind, cause) = match error.kind() {
        Io::NotFound | Io::NotADirectory => {
            (ErrorKind::Parameter, "its folder does not exist. Create the folder first".to_owned())
        }
        Io::IsADirectory => (ErrorKind::Parameter, "it is a folder. Give a file name".to_owned()),
        Io::PermissionDenied | Io::ReadOnlyFilesystem => {
            (ErrorKind::Parameter, format!("{error}. Choose a folder that you may write to"))
        }
        _ => (ErrorKind::System, format!("{error}. Free some space or choose another place")),
    };
    Error::new(kind, format!("cannot write {}: {cause}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model");
        write_atomically(&path, |out| out.write_all(b"old")).unwrap();
        let error = write_atomically(&path, |out| {
            out.write_all(&[0; 100_000])?;
            Err(io::ErrorKind::StorageFull.into())
        });
        assert_eq!(error.unwrap_err().kind(), ErrorKind::System);
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[cfg(unix)]
    #[test]
    fn a_link_and_the_permissions_of_its_file_survive() {
        use std::os::unix::fs::{PermissionsExt, symlink};
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("file");
        let link = folder.path().join("link");
        fs::write(&file, "old").unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
        symlink(&file, &link).unwrap();
        write_atomically(&link, |out| out.write_all(b"new")).unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(&file).unwrap(), b"new");
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o640);
    }
}
