//! Prediction: bin the row, then add one leaf value from each tree.

mod gpu;
mod storage;
mod sweep;
mod walk;

use std::cell::RefCell;

pub use storage::load;
use tabmill_base::memory::zeros;
use tabmill_base::{Context, PerWorker, Result, Simd};
use tabmill_device::{Demand, Seat};
use tabmill_learn::{Predictor, Stored};
use tabmill_table::bins::Binning;
use tabmill_table::{Features, Keeping, Rows};

use self::sweep::{BLOCK_ROWS, BlockBins};
use self::walk::Walker;
use crate::tree::Tree;

/// A sweep costs the same for any number of rows, so so few are quicker to walk.
const FEWEST_ROWS_TO_SWEEP: usize = 8;
/// Visits of a tree by a row that are worth a task, and so perhaps the start of a thread.
const VISITS_PER_TASK: usize = 1 << 17;

/// Trees whose values add up to the raw scores.
pub struct Ensemble {
    pub binning: Binning,
    /// The starting score of each output.
    pub base: Vec<f64>,
    /// Round after round, one for each output.
    pub trees: Vec<Tree>,
    pub walkers: Vec<Walker>,
    /// The features that some tree splits on. The trees' splits have positions in this list, so
    /// that the cost of prediction does not follow the width of the table.
    pub used: Vec<usize>,
}

#[derive(Default)]
struct Workspace {
    bins: Vec<BlockBins>,
    scores: Vec<[f64; BLOCK_ROWS]>,
}

impl Ensemble {
    pub fn new(binning: Binning, base: Vec<f64>, mut trees: Vec<Tree>) -> Self {
        let mut is_used = vec![false; binning.columns.len()];
        trees
            .iter()
            .flat_map(|tree| &tree.splits)
            .for_each(|split| is_used[split.column as usize] = true);
        let used: Vec<usize> = (0..is_used.len()).filter(|&column| is_used[column]).collect();
        for split in trees.iter_mut().flat_map(|tree| &mut tree.splits) {
            split.column = used.partition_point(|&column| column < split.column as usize) as u32;
        }
        Self { walkers: trees.iter().map(Walker::new).collect(), binning, base, trees, used }
    }

    pub fn rounds(&self) -> usize {
        self.trees.len() / self.base.len()
    }

    pub fn is_constant(&self) -> bool {
        self.used.is_empty()
    }

    /// The bins of the columns that are used, for up to a block of rows.
    pub fn bin_block(&self, features: &Features<'_>, rows: &Rows<'_>, bins: &mut Vec<BlockBins>) {
        bins.resize(self.used.len(), BlockBins([0; _]));
        let is_sparse = |column| matches!(features.keeping(column), Keeping::Sparse(_));
        for (&column, bins) in self.used.iter().zip(&mut *bins).filter(|(c, _)| is_sparse(**c)) {
            let rule = &self.binning.columns[column];
            bins.0.fill(rule.bin(0.0));
            features.visit_stored(column, rows, |row, value| bins.0[row] = rule.bin(value));
        }
        let mut values = [0.0; BLOCK_ROWS];
        let chunk_rows = features.chunk_rows(self.used.iter().copied());
        for (start, rows) in (0..).step_by(chunk_rows).zip(rows.chunks(chunk_rows)) {
            for (&column, bins) in self.used.iter().zip(&mut *bins).filter(|(c, _)| !is_sparse(**c))
            {
                let rule = &self.binning.columns[column];
                features.bin(column, rule, &rows, &mut values, &mut bins.0[start..]);
            }
        }
    }

    fn predict_block(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        simd: Simd,
        space: &mut Workspace,
        out: &mut [f64],
    ) {
        let Workspace { bins, scores } = space;
        self.bin_block(features, rows, bins);
        scores.clear();
        scores.extend(self.base.iter().map(|&base| [base; BLOCK_ROWS]));
        for (number, (tree, walker)) in self.trees.iter().zip(&self.walkers).enumerate() {
            let scores = &mut scores[number % self.base.len()][..rows.len()];
            if tree.values.len() <= sweep::MOST_LEAVES && rows.len() >= FEWEST_ROWS_TO_SWEEP {
                sweep::add_values(tree, bins, simd, scores);
            } else {
                walker.add_values(&tree.values, |column, row| bins[column].0[row], scores);
            }
        }
        for (row, out) in out.chunks_mut(self.base.len()).enumerate() {
            out.iter_mut().zip(&*scores).for_each(|(out, scores)| *out = scores[row]);
        }
    }
}

impl Predictor for Ensemble {
    fn predict(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        seat: &Seat,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        features.binned().map_or(Ok(()), |binned| binned.require(&self.binning))?;
        let outputs = self.base.len();
        let mut scores = zeros(rows.len() * outputs, "the predictions")?;
        if seat.attempt(|gpu| self.predict_on(gpu, features, rows, context, &mut scores))?.is_some()
        {
            return Ok(scores);
        }
        let task_rows =
            (VISITS_PER_TASK / self.trees.len().max(16)).max(1).next_multiple_of(BLOCK_ROWS);
        let workspaces = PerWorker::<Workspace>::new(context);
        context.for_each(
            rows.chunks(task_rows).zip(scores.chunks_mut(task_rows * outputs)),
            |(rows, scores), worker| {
                for (rows, scores) in
                    rows.chunks(BLOCK_ROWS).zip(scores.chunks_mut(BLOCK_ROWS * outputs))
                {
                    self.predict_block(
                        features,
                        &rows,
                        context.simd,
                        &mut workspaces.get(worker),
                        scores,
                    );
                }
            },
        )?;
        Ok(scores)
    }

    fn demand(&self, features: &Features<'_>) -> Demand {
        crate::gpu::of_prediction(features, self.trees.len())
    }

    fn binning(&self) -> Option<&Binning> {
        Some(&self.binning)
    }

    fn predict_row(&self, row: &[f64], scores: &mut [f64]) {
        thread_local! {
            static BINS: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
        }
        BINS.with_borrow_mut(|bins| {
            bins.clear();
            bins.extend(
                self.used.iter().map(|&column| self.binning.columns[column].bin(row[column])),
            );
            scores.copy_from_slice(&self.base);
            for (output, (tree, walker)) in
                (0..scores.len()).cycle().zip(self.trees.iter().zip(&self.walkers))
            {
                scores[output] += tree.values[walker.leaf(|column| bins[column])];
            }
        });
    }

    fn store(&self) -> Stored {
        storage::store(self)
    }
}

#[cfg(test)]
mod tests {
    use tabmill_base::random::{Purpose, Stream};

    use super::*;
    use crate::rule::{BinSet, Rule};
    use crate::tree::Split;

    fn random_tree(draws: Stream, leaves: usize) -> Tree {
        let split = |k: u64| {
            let draw = |index| draws.branch(k).bits(index);
            let rule = match draw(0) % 3 {
                0 => Rule::Among(BinSet(std::array::from_fn(|i| draw(9 + i as u64) as u8))),
                side => Rule::Above {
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
    fn sweeping_and_walking_reach_the_leaves_of_the_definition() {
        let draws = Stream::new(1, Purpose::RowSample);
        let column =
            |c| BlockBins(std::array::from_fn(|row| draws.branch(c).bits(row as u64) as u8));
        let bins: Vec<BlockBins> = (0..5).map(column).collect();
        for leaves in (1..40).chain([255, 256, 257, 2000]) {
            let tree = random_tree(draws.branch(leaves as u64), leaves);
            let plain: Vec<f64> =
                (0..BLOCK_ROWS - 3).map(|row| tree.leaf(|c| bins[c].0[row]) as f64).collect();
            let mut walked = vec![0.0; plain.len()];
            Walker::new(&tree).add_values(
                &tree.values,
                |column, row| bins[column].0[row],
                &mut walked,
            );
            assert_eq!(walked, plain);
            for simd in Simd::supported().into_iter().filter(|_| leaves <= sweep::MOST_LEAVES) {
                let mut swept = vec![0.0; plain.len()];
                sweep::add_values(&tree, &bins, simd, &mut swept);
                assert_eq!(swept, plain, "{leaves} leaves, SIMD {}", simd.name());
            }
        }
    }
}
