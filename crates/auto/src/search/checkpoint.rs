//! The snapshot of a search: each finished trial, and the state of the one that is running. A search
//! that is run again makes the same choices, and takes from here the results that it finds.

use tabmill_base::Result;
use tabmill_learn::{Checkpoint, Stored};

pub struct SearchCheckpoint<'a> {
    file: &'a dyn Checkpoint,
    finished: Stored,
}

/// Where the running trial keeps its state.
pub struct TrialCheckpoint<'a> {
    search: &'a SearchCheckpoint<'a>,
    prefix: String,
    saved: Stored,
}

impl<'a> SearchCheckpoint<'a> {
    pub fn open(file: &'a dyn Checkpoint) -> Self {
        let mut finished = file.saved().cloned().unwrap_or_default();
        finished.0.retain(|name, _| !name.starts_with("running."));
        Self { file, finished }
    }

    /// The stored result of the trial with this `key`, if it was finished.
    pub fn get(&self, key: u32) -> Option<Stored> {
        Some(self.finished.nested(&format!("{key}."))).filter(|result| !result.0.is_empty())
    }

    pub fn contains(&self, key: u32) -> bool {
        self.finished.0.contains_key(&format!("{key}.record"))
    }

    pub fn insert(&mut self, key: u32, result: Stored) -> Result<()> {
        self.finished.nest(&format!("{key}."), result);
        self.file.save(&self.finished)
    }

    pub fn for_trial(&self, key: u32) -> TrialCheckpoint<'_> {
        let prefix = format!("running.{key}.");
        let saved = self.file.saved().map(|all| all.nested(&prefix)).unwrap_or_default();
        TrialCheckpoint { search: self, prefix, saved }
    }
}

impl Checkpoint for TrialCheckpoint<'_> {
    fn saved(&self) -> Option<&Stored> {
        Some(&self.saved).filter(|state| !state.0.is_empty())
    }

    fn save(&self, state: &Stored) -> Result<()> {
        let mut all = self.search.finished.clone();
        all.nest(&self.prefix, state.clone());
        self.search.file.save(&all)
    }
}
