//! The trained ensemble and its prediction: bin the row, then add one leaf value from each tree.

mod combine;
mod gpu;
mod onnx;
mod ranges;
mod storage;
mod sweep;
mod symmetric;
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

use self::sweep::{BLOCK_ROWS, BlockBins, Masks, SweptTree, Thresholds};
use self::symmetric::SymmetricTree;
pub use self::widen::widen_ensemble;
use crate::tree::Tree;
use crate::tree::derived::DerivedColumn;
use crate::tree::linked::LinkedTree;

/// A sweep costs the same for any number of rows, so fewer than this are traversed one by one.
const MIN_ROWS_TO_SWEEP: usize = 8;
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
    pub scores: Vec<[f64; BLOCK_ROWS]>,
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
                    workspace
                        .scores
                        .extend(self.base_scores.iter().map(|&base| [base; BLOCK_ROWS]));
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
            let tree = &self.trees[index];
            let scores = &mut scores[index % self.base_scores.len()][..rows];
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

        self.for_blocks(features, rows, &mut scores, context, |workspace, out| {
            self.add_trees(0..self.trees.len(), out.len() / outputs, context.simd, workspace);
            for (row, out) in out.chunks_mut(outputs).enumerate() {
                out.iter_mut().zip(&workspace.scores).for_each(|(out, scores)| *out = scores[row]);
            }
        })?;
        Ok(scores)
    }

    /// Writes the raw scores of one encoded row to `scores`.
    pub fn predict_one(&self, row: &[f64], scores: &mut [f64]) {
        thread_local! {
            static BINS: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
        }
        BINS.with_borrow_mut(|bins| {
            bins.clear();
            let features = self.used_features();
            bins.extend(
                features.iter().map(|&column| self.binning.columns[column].bin(row[column])),
            );
            bins.extend(self.derived.iter().map(|column| column.bin(row)));
            scores.copy_from_slice(&self.base_scores);
            let trees = self.trees.iter().zip(&self.linked_trees).zip(&self.symmetric_trees);
            for (output, ((tree, linked), symmetric)) in (0..scores.len()).cycle().zip(trees) {
                scores[output] += match symmetric {
                    Some(symmetric) => symmetric.value(bins),
                    None => tree.values[linked.leaf(|column| bins[column])],
                };
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use tabmill_base::random::{Purpose, Stream};

    use super::*;
    use crate::tree::Split;
    use crate::tree::rule::{BinSet, SplitRule};

    fn random_tree(stream: Stream, leaves: usize) -> Tree {
        let split = |k: u64| {
            let draw = |index| stream.branch(k).bits(index);
            let rule = match draw(0) % 3 {
                0 => SplitRule::Among(BinSet(std::array::from_fn(|i| draw(9 + i as u64) as u8))),
                side => SplitRule::Above {
                    bin: (draw(1) as u8).max(side as u8 - 1),
                    missing_right: side == 2,
                },
            };
            Split { leaf: (draw(2) % (k + 1)) as u32, column: (draw(3) % 5) as u32, rule }
        };
        Tree {
            splits: (0..leaves as u64 - 1).map(split).collect(),
            values: (0..leaves).map(|l| l as f64).collect(),
            ..Tree::default()
        }
    }

    #[test]
    fn a_symmetric_tree_gives_the_values_of_the_reference() {
        let stream = Stream::new(2, Purpose::RowSample);
        let column =
            |c| BlockBins(std::array::from_fn(|row| stream.branch(c).bits(row as u64) as u8));
        let bins: Vec<BlockBins> = (0..5).map(column).collect();
        for (depth, simd) in (2..=8).zip(Simd::supported().into_iter().cycle()) {
            let mut splits = Vec::new();
            for (level, rule) in
                random_tree(stream.branch(depth), depth as usize + 1).splits.into_iter().enumerate()
            {
                // Some leaves skip a level.
                let leaves =
                    (0..=splits.len() as u32).filter(|leaf| (leaf + level as u32) % 5 != 4);
                splits.extend(leaves.map(|leaf| Split { leaf, ..rule }));
            }
            let tree = Tree {
                values: (0..=splits.len()).map(|leaf| leaf as f64).collect(),
                splits,
                ..Tree::default()
            };
            let symmetric = SymmetricTree::new(&tree, &LinkedTree::new(&tree)).unwrap();
            let mut found = [0.0; BLOCK_ROWS - 3];
            symmetric.add_values(&bins, simd, &mut found);
            for (row, found) in found.into_iter().enumerate() {
                let row_bins: Vec<u8> = bins.iter().map(|column| column.0[row]).collect();
                assert_eq!(
                    [found, symmetric.value(&row_bins)],
                    [tree.leaf(|column| row_bins[column]) as f64; 2]
                );
            }
        }
    }

    #[test]
    fn sweeping_and_traversal_reach_the_leaves_of_the_reference() {
        let stream = Stream::new(1, Purpose::RowSample);
        let column =
            |c| BlockBins(std::array::from_fn(|row| stream.branch(c).bits(row as u64) as u8));
        let bins: Vec<BlockBins> = (0..5).map(column).collect();
        let mut thresholds = Thresholds::default();
        for leaves in (1..40).chain([255, 256, 257, 2000]) {
            let tree = random_tree(stream.branch(leaves as u64), leaves);
            let expected: Vec<f64> =
                (0..BLOCK_ROWS - 3).map(|row| tree.leaf(|c| bins[c].0[row]) as f64).collect();
            let mut walked = vec![0.0; expected.len()];
            LinkedTree::new(&tree).add_values(
                &tree.values,
                |column, row| bins[column].0[row],
                &mut walked,
            );
            assert_eq!(walked, expected);
            let swept_tree = SweptTree::new(&tree, &mut thresholds);
            assert_eq!(swept_tree.is_some(), leaves <= 256);
            let Some(swept_tree) = swept_tree else { continue };
            for simd in Simd::supported() {
                let (mut masks, mut swept) = (Masks::default(), vec![0.0; expected.len()]);
                thresholds.evaluate(&bins, simd, &mut masks);
                swept_tree.add_values(&tree.values, &bins, &mut masks, simd, &mut swept);
                assert_eq!(swept, expected, "{leaves} leaves, SIMD {}", simd.name());
            }
        }
    }
}
