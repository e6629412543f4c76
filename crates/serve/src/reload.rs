//! Loads the model file, and loads it again when it changes.
//!
//! The file is polled, which also works on network disks and through the symbolic links by which
//! Kubernetes updates a volume.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, SystemTime};

use tabmill::internal::ExternalModelPolicy;
use tabmill::{Model, Result};
use tabmill_base::text::listed;

use crate::model::ServedModel;
use crate::state::State;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// What shows that a file has changed.
#[derive(Clone, Copy, PartialEq)]
struct FileVersion {
    bytes: u64,
    modified: Option<SystemTime>,
    /// The inode and its time of change, since a copy may keep the size and the time of writing.
    #[cfg(unix)]
    inode: (u64, i64, i64),
}

pub struct ModelFile {
    path: PathBuf,
    policy: ExternalModelPolicy,
    /// The last version that was tried, whether or not it could be loaded.
    tried: Option<FileVersion>,
}

impl ModelFile {
    pub fn new(path: PathBuf, policy: ExternalModelPolicy) -> Self {
        Self { path, policy, tried: None }
    }

    pub fn load(&mut self) -> Result<ServedModel> {
        // The version is taken first, so a change during the read causes another.
        self.tried = self.version();
        let model = Model::load_with(&self.path, self.policy)?;
        ServedModel::new(model, self.policy == ExternalModelPolicy::Trusted)
    }

    /// Runs until the sender of `stopped` is dropped.
    pub fn watch(mut self, state: &State, stopped: &Receiver<()>, log: &dyn Fn(&str)) {
        let mut previous = self.tried;
        while stopped.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let current = self.version();
            // A file that is still being written is left for later. If its writer only pauses, the
            // checksum refuses it.
            if current != self.tried && current == previous {
                log(&self.reload(state));
            }
            previous = current;
        }
    }

    /// Returns the line for the log.
    fn reload(&mut self, state: &State) -> String {
        let loaded = self.load();
        state.metrics.count_reload(loaded.is_ok());
        let old = match loaded {
            Ok(served) => state.replace_model(served),
            Err(error) => return format!("kept the previous model: {error}"),
        };
        let new = state.model();
        let mut line =
            format!("loaded {}, fingerprint {}", self.path.display(), new.model.fingerprint());
        let known: HashSet<_> = old.inputs.iter().map(|column| &column.name).collect();
        let names = new.inputs.iter().map(|column| &column.name);
        let added: Vec<_> = names.filter(|name| !known.contains(name)).collect();
        if !added.is_empty() {
            line += &format!(". Requests now also need {}", listed(added));
        }
        if new.outputs != old.outputs {
            line += &format!(". Answers now have {}", listed(&new.outputs));
        }
        line
    }

    fn version(&self) -> Option<FileVersion> {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        let metadata = std::fs::metadata(&self.path).ok().filter(|file| file.is_file())?;
        Some(FileVersion {
            bytes: metadata.len(),
            modified: metadata.modified().ok(),
            #[cfg(unix)]
            inode: (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()),
        })
    }
}
