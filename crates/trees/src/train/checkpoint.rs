//! Checkpoints of a training job. They hold only the trees that each booster has grown: replaying
//! those restores every score, and so the history and the early-stopping state.

use std::time::{Duration, Instant};

use tabmill_base::{Error, Result};
use tabmill_learn::{Checkpoint, Stored, Tensor};

use crate::config::{LARGE_TABLE_DEFAULTS, has_large_table_defaults};
use crate::predict::{load_trees, store_trees};
use crate::tree::Tree;

const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// After saving a checkpoint, training runs at least this many times as long as the save took.
const TRAIN_TO_SAVE_RATIO: u32 = 20;

pub struct TreeCheckpoint<'a> {
    storage: Option<&'a dyn Checkpoint>,
    /// Whether the trees of finished stages are retained, so that they can still be saved.
    keeps_finished: bool,
    /// The trees of each booster, in the order in which the boosters started.
    boosters: Vec<Vec<Tree>>,
    /// The index of the first booster of the current stage.
    stage_start: usize,
    next_save: Instant,
    /// The number of trees in the latest saved checkpoint.
    saved_trees: usize,
}

impl<'a> TreeCheckpoint<'a> {
    pub fn open(checkpoint: Option<&'a dyn Checkpoint>, outputs: usize) -> Result<Self> {
        let mut boosters = Vec::new();
        if let Some(stored) = checkpoint.and_then(Checkpoint::saved) {
            boosters = read(stored)?;
        }
        if !boosters.iter().all(|trees| trees.len().is_multiple_of(outputs)) {
            return Err(mismatch_error());
        }
        Ok(Self {
            storage: checkpoint,
            keeps_finished: checkpoint.is_some(),
            saved_trees: boosters.iter().map(Vec::len).sum(),
            boosters,
            stage_start: 0,
            next_save: Instant::now(),
        })
    }

    /// An in-memory checkpoint, whose trees a remote fold sends back through [`Self::stored`].
    pub fn for_one_fold() -> Self {
        Self {
            storage: None,
            keeps_finished: true,
            saved_trees: 0,
            boosters: Vec::new(),
            stage_start: 0,
            next_save: Instant::now(),
        }
    }

    /// Starts from the trees that other workers grew for each fold, unless a saved checkpoint was
    /// loaded.
    pub fn adopt(&mut self, folds: &[Stored]) -> Result<()> {
        if self.boosters.is_empty() {
            self.boosters = folds.iter().map(read).collect::<Result<Vec<_>>>()?.concat();
        }
        Ok(())
    }

    pub fn stored(&self) -> Stored {
        let mut stored = store_trees(self.boosters.iter().flatten(), |column| column);
        let counts = self.boosters.iter().map(|trees| trees.len() as u32).collect();
        stored.0.insert("booster_trees".to_owned(), Tensor::U32(counts));
        if has_large_table_defaults(self.storage) {
            stored.0.insert(LARGE_TABLE_DEFAULTS.to_owned(), Tensor::U32(vec![1]));
        }
        stored
    }

    /// The trees grown so far by each of the `count` boosters of the current stage.
    pub fn stage(&mut self, count: usize) -> &mut [Vec<Tree>] {
        self.boosters.resize_with(self.boosters.len().max(self.stage_start + count), Vec::new);
        &mut self.boosters[self.stage_start..][..count]
    }

    /// Fails if a booster's trees split on anything but `columns`, as those of another job would.
    pub fn check(trees: &[Tree], mut columns: Vec<usize>) -> Result<()> {
        columns.sort_unstable();
        let mut splits = trees.iter().flat_map(|tree| &tree.splits);
        if splits.all(|split| columns.binary_search(&(split.column as usize)).is_ok()) {
            Ok(())
        } else {
            Err(mismatch_error())
        }
    }

    /// Ends the current stage, and returns the trees of its `count` boosters.
    pub fn finish(&mut self, count: usize) -> Result<Vec<Vec<Tree>>> {
        self.save()?;
        let keeps_finished = self.keeps_finished;
        let trees = self
            .stage(count)
            .iter_mut()
            .map(|trees| if keeps_finished { trees.clone() } else { std::mem::take(trees) })
            .collect();
        self.stage_start += count;
        Ok(trees)
    }

    pub fn save_if_due(&mut self) -> Result<()> {
        if self.storage.is_some() && Instant::now() >= self.next_save {
            self.save()
        } else {
            Ok(())
        }
    }

    pub fn save(&mut self) -> Result<()> {
        let started = Instant::now();
        let trees = self.boosters.iter().map(Vec::len).sum();
        let Some(checkpoint) = self.storage.filter(|_| trees > self.saved_trees) else {
            return Ok(());
        };
        checkpoint.save(&self.stored())?;
        self.saved_trees = trees;
        self.next_save = Instant::now() + MIN_INTERVAL.max(started.elapsed() * TRAIN_TO_SAVE_RATIO);
        Ok(())
    }
}

fn read(stored: &Stored) -> Result<Vec<Vec<Tree>>> {
    let read = || Ok((load_trees(stored, usize::MAX)?, stored.u32s("booster_trees")?));
    let (trees, counts) = read().map_err(|_: Error| mismatch_error())?;
    let mut trees = trees.into_iter();
    Ok(counts.iter().map(|&count| trees.by_ref().take(count as usize).collect()).collect())
}

fn mismatch_error() -> Error {
    Error::model_file("the trees of the snapshot do not suit this job. Delete it to start afresh")
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Saved(Stored);

    impl Checkpoint for Saved {
        fn saved(&self) -> Option<&Stored> {
            Some(&self.0)
        }

        fn save(&self, _: &Stored) -> Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_job_keeps_its_defaults_however_often_it_is_resumed() {
        let resumed = |saved: &Saved| Saved(TreeCheckpoint::open(Some(saved), 1).unwrap().stored());
        let mut saved = Saved(TreeCheckpoint::for_one_fold().stored());
        assert!(has_large_table_defaults(Some(&resumed(&saved))));
        saved.0.0.retain(|name, _| name != LARGE_TABLE_DEFAULTS);
        assert!(!has_large_table_defaults(Some(&resumed(&saved))));
    }
}
