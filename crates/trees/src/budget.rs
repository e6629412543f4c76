//! How a memory budget is shared between the rows' state, the histograms and the bins.

use tabmill_base::Note;
use tabmill_base::memory::size;
use tabmill_learn::Training;
use tabmill_table::bins::{BinMatrix, Room};

use crate::job::Fold;
use crate::parameters::Growth;
use crate::recipe::Recipe;

/// Beyond this, a leaf's histogram is dropped and both of its children are summed from their rows.
const MOST_HISTOGRAM_BYTES: usize = 1 << 30;
/// A row's target, weights, packed word and places in the partition.
const BYTES_PER_ROW: usize = 36;
/// A row's score and derivatives for one output.
const BYTES_PER_OUTPUT: usize = 16;
/// A tile in each of its two forms.
const BYTES_PER_THREAD: usize = 8 << 20;
/// The rest is left for labels, the trees, and what the allocator keeps after reading.
const PLANNED_SHARE: f64 = 0.85;

pub struct Budget<'a> {
    pub histogram_bytes: usize,
    /// For the bins of the training rows. Those of a validation table go to disk if these do.
    pub bins: Room<'a>,
    pub state_bytes: usize,
}

impl<'a> Budget<'a> {
    pub fn new(training: Training<'a>, boosters: usize, threads: usize) -> Self {
        let rows = training.examples.features.len()
            + training.valid.iter().map(|own| own.features.len()).sum::<usize>();
        let state_bytes =
            boosters * rows * (BYTES_PER_ROW + BYTES_PER_OUTPUT * training.target.outputs());
        let spill = training.storage.spill();
        let total =
            spill.map_or(usize::MAX, |spill| (spill.budget as f64 * PLANNED_SHARE) as usize);
        let histogram_bytes = (total / 6).min(MOST_HISTOGRAM_BYTES);
        let bytes =
            total.saturating_sub(state_bytes + histogram_bytes + threads * BYTES_PER_THREAD);
        Self { histogram_bytes, bins: Room { bytes, spill }, state_bytes }
    }

    pub fn notes(&self, recipe: &Recipe, folds: &[Fold<'_>]) -> Vec<Note> {
        let Some(spill) = self.bins.spill else { return Vec::new() };
        let budget = size(spill.budget);
        let mut notes = Vec::new();
        if let Some([resident, spilled @ (1..)]) =
            folds[0].binned.tables[0].host.as_ref().map(BinMatrix::bytes)
        {
            let message = format!(
                "to stay within {budget}, {} of the {} of bins were kept on disk",
                size(spilled),
                size(resident + spilled)
            );
            notes.push(Note::new("bins_on_disk", message));
        }
        let level = (recipe.shape.growth == Growth::Symmetric)
            .then(|| 1usize << (recipe.shape.most_depth - 1));
        let histograms = level.unwrap_or(0).min(recipe.shape.most_leaves)
            * 3
            * size_of::<i64>()
            * folds[0].binned.layout.cells();
        let needed = self.state_bytes + folds.len() * histograms;
        if needed > spill.budget {
            let message = format!(
                "the rows' targets, scores and gradients stay in memory, as do the histograms of a \
                 symmetric level. They took up to {}, which is over the budget of {budget}",
                size(needed)
            );
            notes.push(Note::new("over_budget", message));
        }
        notes
    }
}
