//! Fuzz targets, which feed arbitrary bytes to tabmill's parsers and use whatever is accepted. They
//! panic on an internal error. Any other error is a valid outcome.

mod forgery;
mod imports;
mod jobs;
mod models;
mod tables;

use std::path::{Path, PathBuf};

use tabmill::{ErrorKind, Result};

/// A fuzz target: one parser of user input.
pub struct Parser {
    /// The target's name, which is also that of its folder under `findings`.
    pub name: &'static str,
    /// Tries one input.
    pub feed: fn(&[u8]),
    /// Returns the seed corpus.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// Every parser that tabmill implements itself.
pub const PARSERS: [Parser; 6] = [
    Parser { name: "model", feed: models::feed, seeds: models::seeds },
    Parser { name: "import", feed: imports::feed, seeds: imports::seeds },
    Parser { name: "table", feed: tables::feed, seeds: tables::seeds },
    Parser { name: "libsvm", feed: tables::feed, seeds: tables::libsvm_seeds },
    Parser { name: "kernel", feed: jobs::feed_kernel, seeds: jobs::kernel_seeds },
    Parser { name: "config", feed: jobs::feed_config, seeds: jobs::config_seeds },
];

/// Discards an ordinary error, and panics on an internal one.
#[track_caller]
fn assert_not_internal<T>(outcome: Result<T>) -> Option<T> {
    if let Err(error) = &outcome {
        assert_ne!(error.kind(), ErrorKind::Internal, "{error}");
    }
    outcome.ok()
}

fn released(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/released").join(name)
}

fn temporary_file(bytes: &[u8]) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().expect("there is a temporary folder");
    std::fs::write(&file, bytes).expect("it has room");
    file
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_seed_and_finding_is_refused_or_harmless() {
        for Parser { name, feed, seeds } in PARSERS {
            seeds().iter().for_each(|seed| feed(seed));
            let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("findings").join(name);
            for finding in std::fs::read_dir(folder).into_iter().flatten() {
                let path = finding.unwrap().path();
                println!("{}", path.display());
                feed(&std::fs::read(path).unwrap());
            }
        }
    }
}
