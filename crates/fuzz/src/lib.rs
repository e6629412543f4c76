//! Feeds arbitrary bytes to tabmill's parsers, and uses what they accept. Any error is fine but an
//! internal one, for which these functions panic.

mod forgery;
mod jobs;
mod models;
mod tables;

use std::path::{Path, PathBuf};

use tabmill::{ErrorKind, Result};

/// Something that reads what users give.
pub struct Parser {
    /// Also that of its folder of findings.
    pub name: &'static str,
    /// Tries one input.
    pub feed: fn(&[u8]),
    /// Inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// All that tabmill's authors wrote.
pub const PARSERS: [Parser; 5] = [
    Parser { name: "model", feed: models::feed, seeds: models::seeds },
    Parser { name: "table", feed: tables::feed, seeds: tables::seeds },
    Parser { name: "libsvm", feed: tables::feed, seeds: tables::libsvm_seeds },
    Parser { name: "kernel", feed: jobs::feed_kernel, seeds: jobs::kernel_seeds },
    Parser { name: "config", feed: jobs::feed_config, seeds: jobs::config_seeds },
];

#[track_caller]
fn unless_refused<T>(outcome: Result<T>) -> Option<T> {
    if let Err(error) = &outcome {
        assert_ne!(error.kind(), ErrorKind::Internal, "{error}");
    }
    outcome.ok()
}

fn released(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/released").join(name)
}

fn file_of(bytes: &[u8]) -> tempfile::NamedTempFile {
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
