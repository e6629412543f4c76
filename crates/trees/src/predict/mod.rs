//! The trained ensemble and its prediction: bin the row, then add one leaf value from each tree.

mod block;
mod combine;
mod gpu;
mod leaf_values;
mod onnx;
mod packed;
mod ranges;
mod storage;
mod sweep;
mod symmetric;
#[cfg(test)]
mod tests;
mod widen;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use gpu::evict_trees;
pub use storage::{load, load_trees, store, store_trees, stored_rounds};
use tabmill_base::memory::zeros;
use tabmill_base::{Context, Error, PerWorker, Result, Simd};
use tabmill_device::DeviceHandle;
use tabmill_table::bins::Binning;
use tabmill_table::{Features, RowBinner, Rows, StorageKind};

use self::block::{BLOCK_ROWS, BlockBins, BlockScores};
use self::packed::PackedTrees;
use self::sweep::{Masks, SweptTree, Thresholds};
use self::symmetric::SymmetricTree;
pub use self::widen::widen_ensemble;
use crate::tree::Tree;
use crate::tree::derived::DerivedColumn;
use crate::tree::linked::LinkedTree;

/// A sweep costs the same for any number of rows, so a smaller block is traversed.
const MIN_ROWS_TO_SWEEP: usize = 8;
/// A table with fewer rows than this is predicted row by row.
const MIN_ROWS_FOR_BLOCKS: usize = 16;
/// The number of rows times trees and columns that is worth a task, and so perhaps the start of a thread.
const VISITS_PER_TASK: usize = 1 << 17;

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

/// Trees whose values add up to the raw scores.
pub struct TreeEnsemble {
    pub binning: Binning,
    /// The columns that are numbered after the features.
    pub derived: Vec<DerivedColumn>,
    /// The initial score of each output.
    pub base_scores: Vec<f64>,
    /// Tree `k` belongs to output `k % outputs`.
    pub trees: Vec<Tree>,
    /// How many trees there are up to the end of each round.
    pub round_ends: Vec<usize>,
    pub linked_trees: Vec<LinkedTree>,
    symmetric_trees: Vec<Option<SymmetricTree>>,
    /// The other trees, if they are small enough. Built on first use, which one row never is.
    swept_trees: OnceLock<(Thresholds, Vec<Option<SweptTree>>)>,
    /// All trees again, for single rows. Also built on first use.
    packed_trees: OnceLock<PackedTrees>,
    /// The columns that some tree splits on. A split's `column` is a position in this list, so that
    /// the cost of prediction does not grow with the width of the table.
    pub used: Vec<usize>,
    /// Differs from that of any other ensemble in the process, so that a GPU can keep its trees.
    id: u64,
}

/// Where the bins of a used column come from.
pub enum ColumnSource<'a> {
    Feature(usize),
    Derived(&'a DerivedColumn),
}

/// One thread's bins and scores for a block of rows.
#[derive(Default)]
pub struct Workspace {
    pub bins: Vec<BlockBins>,
    pub scores: Vec<BlockScores>,
    masks: Masks,
}

impl TreeEnsemble {
    /// In `rounds`, columns are numbered as the features followed by `derived`. Derived columns
    /// that no tree uses are dropped.
    pub fn new(
        binning: Binning,
        mut derived: Vec<DerivedColumn>,
        base: Vec<f64>,
        rounds: Vec<Vec<Tree>>,
    ) -> Self {
        let round_ends = rounds
            .iter()
            .scan(0, |end, trees| Some(*end + trees.len()).inspect(|next| *end = *next))
            .collect();
        let mut trees: Vec<Tree> = rounds.into_iter().flatten().collect();
        let width = binning.columns.len();
        let mut is_used = vec![false; width + derived.len()];
        trees
            .iter()
            .flat_map(|tree| &tree.splits)
            .for_each(|split| is_used[split.column as usize] = true);
        let mut used: Vec<usize> = (0..is_used.len()).filter(|&column| is_used[column]).collect();
        for split in trees.iter_mut().flat_map(|tree| &mut tree.splits) {
            split.column = used.partition_point(|&column| column < split.column as usize) as u32;
        }
        let mut is_kept = is_used[width..].iter();
        derived.retain(|_| is_kept.next() == Some(&true));
        used.truncate(used.len() - derived.len());
        used.extend(width..width + derived.len());
        let linked_trees: Vec<_> = trees.iter().map(LinkedTree::new).collect();
        let symmetric = trees
            .iter()
            .zip(&linked_trees)
            .map(|(tree, linked)| SymmetricTree::new(tree, linked))
            .collect();
        Self {
            binning,
            derived,
            base_scores: base,
            trees,
            round_ends,
            linked_trees,
            symmetric_trees: symmetric,
            swept_trees: OnceLock::new(),
            packed_trees: OnceLock::new(),
            used,
            id: NEXT_ID.fetch_add(1, Relaxed),
        }
    }

    fn swept_trees(&self) -> &(Thresholds, Vec<Option<SweptTree>>) {
        self.swept_trees.get_or_init(|| {
            let mut thresholds = Thresholds::default();
            let trees = self.trees.iter().zip(&self.symmetric_trees).map(|(tree, symmetric)| {
                symmetric.is_none().then(|| SweptTree::new(tree, &mut thresholds))?
            });
            let trees = trees.collect();
            (thresholds, trees)
        })
    }

    fn used_features(&self) -> &[usize] {
        &self.used[..self.used.len() - self.derived.len()]
    }

    /// The source of the column at `position` in [`Self::used`].
    pub fn source(&self, position: usize) -> ColumnSource<'_> {
        let column = self.used[position];
        let derived = self.derived.get(column.wrapping_sub(self.binning.columns.len()));
        derived.map_or(ColumnSource::Feature(column), ColumnSource::Derived)
    }

    /// Fails if `features` is pre-binned, and its bins are not enough to evaluate the trees.
    pub fn check_bins(&self, features: &Features<'_>) -> Result<()> {
        match features.binned() {
            Some(_) if !self.derived.is_empty() => Err(Error::data(
                "the table has only bins, and the model splits on statistics of levels or on other bins too. \
                 Give the values, or a model that was trained on these bins",
            )),
            binned => binned.map_or(Ok(()), |binned| binned.require(&self.binning)),
        }
    }

    pub fn is_constant(&self) -> bool {
        self.used.is_empty()
    }

    /// Bins the used columns for up to one block of rows.
    pub fn bin_block(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        simd: Simd,
        bins: &mut Vec<BlockBins>,
    ) {
        bins.resize(self.used.len(), BlockBins([0; _]));
        let used = self.used_features();
        let rule = |position: usize| &self.binning.columns[used[position]];
        let (sparse, dense): (Vec<_>, Vec<_>) = (0..used.len()).partition(|&position| {
            matches!(features.storage_kind(used[position]), StorageKind::Sparse(_))
        });
        sparse.iter().for_each(|&position| bins[position].0.fill(rule(position).bin(0.0)));
        let columns = Vec::from_iter(sparse.iter().map(|&position| used[position]));
        features.visit_all_stored(&columns, rows, |index, row, value| {
            bins[sparse[index]].0[row] = rule(sparse[index]).bin(value);
        });
        let chunk_rows = features.chunk_rows(dense.iter().map(|&position| used[position]));
        for (start, rows) in (0..).step_by(chunk_rows).zip(rows.chunks(chunk_rows)) {
            let mut binner = RowBinner::new(features, rows, simd);
            for &position in &dense {
                binner.bin(used[position], rule(position), &mut bins[position].0[start..]);
            }
        }
        for (derived, bins) in self.derived.iter().zip(&mut bins[self.used_features().len()..]) {
            derived.bin_all(features, rows, simd, &mut bins.0);
        }
    }

    /// Calls `work` for each block of `rows`, with the block binned, its scores set to the initial
    /// ones, and its part of `out`.
    pub fn for_blocks<T: Send>(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        out: &mut [T],
        context: &Context<'_>,
        work: impl Fn(&mut Workspace, &mut [T]) + Sync,
    ) -> Result<()> {
        let Some(per_row @ 1..) = out.len().checked_div(rows.len()) else { return Ok(()) };
        let task_rows = (VISITS_PER_TASK / (self.trees.len() + self.used.len()).max(16))
            .max(1)
            .next_multiple_of(BLOCK_ROWS);
        let workspaces = PerWorker::<Workspace>::new(context);
        context.for_each(
            rows.chunks(task_rows).zip(out.chunks_mut(task_rows * per_row)),
            |(rows, out), worker| {
                let workspace = &mut *workspaces.get(worker);
                for (rows, out) in rows.chunks(BLOCK_ROWS).zip(out.chunks_mut(BLOCK_ROWS * per_row))
                {
                    self.bin_block(features, &rows, context.simd, &mut workspace.bins);
                    if rows.len() >= MIN_ROWS_TO_SWEEP {
                        let (thresholds, _) = self.swept_trees();
                        thresholds.evaluate(&workspace.bins, context.simd, &mut workspace.masks);
                    }
                    workspace.scores.clear();
                    workspace.scores.extend(
                        self.base_scores.iter().map(|&base| BlockScores([base; BLOCK_ROWS])),
                    );
                    work(workspace, out);
                }
            },
        )
    }

    /// Adds a range of trees to the scores of a block that has `rows` rows.
    pub fn add_trees(
        &self,
        trees: Range<usize>,
        rows: usize,
        simd: Simd,
        workspace: &mut Workspace,
    ) {
        let Workspace { bins, scores, masks } = workspace;
        let swept_trees = (rows >= MIN_ROWS_TO_SWEEP).then(|| &self.swept_trees().1);
        for index in trees {
            // A large ensemble does not fit the cache.
            let next = index + 2;
            match swept_trees.and_then(|swept| self.symmetric_trees.get(next).zip(swept.get(next)))
            {
                Some((Some(symmetric), _)) => symmetric.prefetch(),
                Some((_, Some(swept))) => swept.prefetch(&self.trees[next].values),
                _ => {}
            }
            let tree = &self.trees[index];
            let scores = &mut scores[index % self.base_scores.len()].0[..rows];
            match swept_trees.map(|swept| (&self.symmetric_trees[index], &swept[index])) {
                Some((Some(symmetric), _)) => symmetric.add_values(bins, simd, scores),
                Some((_, Some(swept))) => swept.add_values(&tree.values, bins, masks, simd, scores),
                _ => self.linked_trees[index].add_values(
                    &tree.values,
                    |column, row| bins[column].0[row],
                    scores,
                ),
            }
        }
    }

    /// The raw scores of `rows`, row after row, from the GPU if `device` has one.
    pub fn predict_batch(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        self.check_bins(features)?;
        let outputs = self.base_scores.len();
        let mut scores = zeros(rows.len() * outputs, "the predictions")?;
        if device
            .try_on_gpu(|gpu| self.predict_on((device, gpu), features, rows, context, &mut scores))?
            .is_some()
        {
            return Ok(scores);
        }
        if rows.len() < MIN_ROWS_FOR_BLOCKS {
            let mut columns = Vec::new();
            self.bin_block(features, rows, context.simd, &mut columns);
            for (row, scores) in scores.chunks_mut(outputs).enumerate() {
                self.predict_bins(columns.iter().map(|bins| bins.0[row]), scores);
            }
            return Ok(scores);
        }

        self.for_blocks(features, rows, &mut scores, context, |workspace, out| {
            self.add_trees(0..self.trees.len(), out.len() / outputs, context.simd, workspace);
            for (row, out) in out.chunks_mut(outputs).enumerate() {
                out.iter_mut()
                    .zip(&workspace.scores)
                    .for_each(|(out, scores)| *out = scores.0[row]);
            }
        })?;
        Ok(scores)
    }

    /// Writes the raw scores of one encoded row to `scores`.
    pub fn predict_one(&self, row: &[f64], scores: &mut [f64]) {
        let features = self.used_features().iter();
        let bins = features.map(|&column| self.binning.columns[column].bin(row[column]));
        self.predict_bins(bins.chain(self.derived.iter().map(|column| column.bin(row))), scores);
    }

    /// Writes the raw scores of the row that has these bins in the used columns.
    fn predict_bins(&self, row_bins: impl Iterator<Item = u8>, scores: &mut [f64]) {
        thread_local! {
            static BUFFERS: RefCell<[Vec<u8>; 2]> = RefCell::default();
        }
        let trees = self.packed_trees.get_or_init(|| {
            PackedTrees::new(&self.trees, &self.linked_trees, &self.symmetric_trees)
        });
        BUFFERS.with_borrow_mut(|[bins, outcomes]| {
            bins.clear();
            bins.extend(row_bins);
            scores.copy_from_slice(&self.base_scores);
            trees.add_values(bins, outcomes, scores);
        });
    }
}
