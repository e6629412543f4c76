//! The trees that each booster of a job has grown, which are all that a snapshot needs: replaying
//! them brings back every score, and with those the history and the decision to stop.

use std::time::{Duration, Instant};

use tabmill_base::{Error, Result};
use tabmill_learn::{Checkpoint, Stored, Tensor};

use crate::predict::{load_trees, store_trees};
use crate::tree::Tree;

const LEAST_INTERVAL: Duration = Duration::from_secs(1);
/// Between two snapshots, training goes on for so many times as long as the first took.
const WORK_PER_SAVE: u32 = 20;

pub struct Journal<'a> {
    checkpoint: Option<&'a dyn Checkpoint>,
    /// Whether the trees of a finished stage stay in it.
    is_kept: bool,
    /// In the order in which they started.
    boosters: Vec<Vec<Tree>>,
    /// The first that belongs to the present stage.
    first: usize,
    due: Instant,
    /// The trees in the latest snapshot.
    saved: usize,
}

impl<'a> Journal<'a> {
    pub fn open(checkpoint: Option<&'a dyn Checkpoint>, outputs: usize) -> Result<Self> {
        let mut boosters = Vec::new();
        if let Some(stored) = checkpoint.and_then(Checkpoint::saved) {
            boosters = read(stored)?;
        }
        if !boosters.iter().all(|trees| trees.len().is_multiple_of(outputs)) {
            return Err(damaged());
        }
        Ok(Self {
            checkpoint,
            is_kept: checkpoint.is_some(),
            saved: boosters.iter().map(Vec::len).sum(),
            boosters,
            first: 0,
            due: Instant::now(),
        })
    }

    /// One that keeps its trees for [`Self::stored`].
    pub fn for_one_fold() -> Self {
        Self {
            checkpoint: None,
            is_kept: true,
            saved: 0,
            boosters: Vec::new(),
            first: 0,
            due: Instant::now(),
        }
    }

    /// Starts from the trees that were grown elsewhere for each fold, unless it has its own.
    pub fn adopt(&mut self, folds: &[Stored]) -> Result<()> {
        if self.boosters.is_empty() {
            self.boosters = folds.iter().map(read).collect::<Result<Vec<_>>>()?.concat();
        }
        Ok(())
    }

    pub fn stored(&self) -> Stored {
        let mut stored = store_trees(self.boosters.iter().flatten(), |column| column);
        let counts = self.boosters.iter().map(|own| own.len() as u32).collect();
        stored.0.insert("booster_trees".to_owned(), Tensor::U32(counts));
        stored
    }

    /// The trees so far of the `count` boosters of the present stage.
    pub fn stage(&mut self, count: usize) -> &mut [Vec<Tree>] {
        self.boosters.resize_with(self.boosters.len().max(self.first + count), Vec::new);
        &mut self.boosters[self.first..][..count]
    }

    /// Fails unless the trees of a booster split only on its `columns`.
    pub fn check(trees: &[Tree], mut columns: Vec<usize>) -> Result<()> {
        columns.sort_unstable();
        let mut splits = trees.iter().flat_map(|tree| &tree.splits);
        if splits.all(|split| columns.binary_search(&(split.column as usize)).is_ok()) {
            Ok(())
        } else {
            Err(damaged())
        }
    }

    /// Ends the stage, and hands over its trees.
    pub fn finish(&mut self, count: usize) -> Result<Vec<Vec<Tree>>> {
        self.save()?;
        let is_kept = self.is_kept;
        let trees = self
            .stage(count)
            .iter_mut()
            .map(|own| if is_kept { own.clone() } else { std::mem::take(own) })
            .collect();
        self.first += count;
        Ok(trees)
    }

    pub fn save_if_due(&mut self) -> Result<()> {
        if self.checkpoint.is_some() && Instant::now() >= self.due { self.save() } else { Ok(()) }
    }

    pub fn save(&mut self) -> Result<()> {
        let started = Instant::now();
        let trees = self.boosters.iter().map(Vec::len).sum();
        let Some(checkpoint) = self.checkpoint.filter(|_| trees > self.saved) else {
            return Ok(());
        };
        checkpoint.save(&self.stored())?;
        (self.saved, self.due) =
            (trees, Instant::now() + LEAST_INTERVAL.max(started.elapsed() * WORK_PER_SAVE));
        Ok(())
    }
}

fn read(stored: &Stored) -> Result<Vec<Vec<Tree>>> {
    let read = || Ok((load_trees(stored, usize::MAX)?, stored.counts("booster_trees")?));
    let (trees, counts) = read().map_err(|_: Error| damaged())?;
    let mut trees = trees.into_iter();
    Ok(counts.iter().map(|&count| trees.by_ref().take(count as usize).collect()).collect())
}

fn damaged() -> Error {
    Error::model_file("the trees of the snapshot do not suit this job. Delete it to start afresh")
}
